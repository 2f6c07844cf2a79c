//! One job is joined again and again, and pardb is ended in every way. `cargo xtask soak` makes 1,000 rounds of it.

use std::time::Duration;

use crate::harness::*;

fn rounds() -> usize {
    std::env::var("PARDB_SOAK_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap())
}

fn start() -> RunningJob {
    RunningJob::of_line(3, |stop| Build::of("soak.c").with("-O2").under(Mpi::OpenMpi4).launched(3, stop))
}

fn agent_of(debugger: &Debugger) -> u32 {
    run(command("pgrep").args(["-P", &debugger.pid().to_string()])).trim().parse().unwrap()
}

fn await_release(job: &RunningJob) {
    for &pid in job.ranks.values() {
        until("the rank is let go", || {
            (status_of(pid, "TracerPid").expect("a rank is lost") == "0").then_some(())
        });
    }
}

#[test]
fn no_way_and_no_moment_of_leaving_harms_the_job() {
    let (job, mut random) = (start(), Random(10));
    let activities = [
        "continue\nnext\nstep\nnext 3\ncontinue\nstepi 5\nfinish\ncontinue\nnext 9",
        "set breakpoint condition-evaluation host\ncondition 1 index < 0\ncontinue",
        "condition 1 index == 390 && round % 3 == 0\ncontinue\ncontinue\ncondition 1 index < 0\ncontinue",
        "ignore 1 3000\ncontinue\nignore 1 1000000000\ncontinue",
    ];
    for round in 0..rounds() {
        let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
        debugger.run("break term");
        let agent = agent_of(&debugger);
        debugger.send(activities[random.below(activities.len())]);
        // The moment is the test's input, and nothing is expected to have happened by then.
        std::thread::sleep(Duration::from_micros(random.below(30_000) as u64));
        match round % 4 {
            0 => signal(debugger.pid(), "KILL"),
            1 => signal(agent, "TERM"),
            _ => signal(agent, "KILL"),
        }
        await_release(&job);
    }
    // A patch that has never trapped stays until pardb comes again.
    assert_eq!(batch(&["break term"], &format!("attach {}", job.pid())).status, 0);
    assert!(job.ranks.values().all(|&pid| has_own_code(pid)));
    job.assert_unharmed();
}

/// Whether the program's functions are in memory as they are in its file.
fn has_own_code(pid: u32) -> bool {
    use std::os::unix::fs::FileExt;
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).expect("a rank is lost");
    let start = u64::from_str_radix(
        maps.lines().find(|line| line.ends_with("/soak")).expect("a rank is lost").split('-').next().unwrap(),
        16,
    );
    let symbols = run(command("nm").arg(format!("/proc/{pid}/exe")));
    let offset =
        symbols.lines().find_map(|line| u64::from_str_radix(line.strip_suffix(" T term")?, 16).ok()).unwrap();
    let [loaded, stored] = [("mem", start.unwrap() + offset), ("exe", offset)].map(|(name, at)| {
        let mut code = [0; 16];
        std::fs::File::open(format!("/proc/{pid}/{name}")).unwrap().read_exact_at(&mut code, at).unwrap();
        code
    });
    loaded == stored
}

#[test]
fn the_agent_and_the_ranks_stay_level_over_many_attaches() {
    let (job, mut debugger) = (start(), Debugger::start("--nx"));
    // A rank that is past its hit waits in MPI for the others.
    debugger.run("set settle 0.01");
    let mut levels = Vec::new();
    for _ in 0..rounds() {
        debugger.run(&format!("attach {}", job.pid()));
        // The thread may be in the middle of starting another.
        assert_eq!(debugger.print("term(2, 3)"), "7");
        debugger.run("break term if index == 390\ncontinue\nnext\ndelete\ndetach");
        let agent = agent_of(&debugger);
        let kibibytes: u64 = status_of(agent, "RssAnon").unwrap().trim_end_matches(" kB").parse().unwrap();
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.ranks[&0])).unwrap();
        assert!(!maps.lines().any(|line| line.contains("r-xp") && line.ends_with(" 0 ")), "{maps}");
        levels.push((kibibytes, std::fs::read_dir(format!("/proc/{agent}/fd")).unwrap().count()));
    }
    let (early, late) = (levels[19], levels[levels.len() - 1]);
    println!("after 20 rounds {early:?}, at the end {late:?}");
    assert!(late.0 <= early.0 + 4096 && late.1 <= early.1);
    job.assert_unharmed();
}

#[test]
fn a_job_that_is_killed_as_pardb_leaves_does_not_hold_it_up() {
    let (build, mut random) = (Build::of("conditions.cpp").with("-O2"), Random(3));
    for _ in 0..rounds().min(100) {
        let job = RunningJob::of_line(1, |stop| format!("{} wait {stop}", build.path()));
        let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
        debugger.run("break work if i % 1000 == 999\ncontinue");
        let agent = agent_of(&debugger);
        let killer = command("sh").args(["-c", &format!("kill -KILL {}", job.pid())]).spawn();
        std::thread::sleep(Duration::from_micros(random.below(1500) as u64));
        debugger.send("detach");
        killer.unwrap().wait().unwrap();
        debugger.finish();
        until("the agent has ended", || (!is_alive(agent)).then_some(()));
    }
}

#[test]
fn a_trap_of_the_program_s_own_still_ends_it() {
    let job = RunningJob::of_line(1, |stop| format!("{} wait {stop}", Build::of("card.c").path()));
    let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
    debugger.run("break work\ncontinue\ndelete\nhandle SIGTRAP nostop pass");
    signal(job.pid(), "TRAP");
    assert!(debugger.run("continue").stops()[0].contains("SIGTRAP"));
}

/// Each does so while it starts another.
#[test]
fn a_thread_that_blocks_all_signals_survives_a_kill_of_the_agent() {
    let job = RunningJob::of_line(1, |stop| {
        format!("env --block-signal {} wait {stop}", Build::of("card.c").path())
    });
    let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
    debugger.run("break main");
    signal(agent_of(&debugger), "KILL");
    await_release(&job);
    job.assert_unharmed();
}

/// Every program that gfortran has built has one.
#[test]
fn a_handler_of_the_program_s_own_is_no_danger_and_is_kept() {
    for endings in [&["KILL"][..], &["TERM"], &["KILL", "KILL", "TERM"]] {
        let build = Build::of("conditions.cpp").with("-O2");
        let job = RunningJob::of_line(1, |stop| format!("{} wait {stop} handles", build.path()));
        for ending in endings {
            let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
            debugger.run("break work\ncontinue");
            signal(agent_of(&debugger), ending);
            await_release(&job);
        }
        job.assert_unharmed();
    }
}

#[test]
fn a_watchpoint_or_a_suspended_rank_leaves_no_danger_after_a_kill() {
    let job = RunningJob::of_line(1, |stop| {
        format!("{} wait {stop}", Build::of("conditions.cpp").with("-O2").path())
    });
    for (is_suspended, commands) in [(false, "watch ticks._M_i\ncontinue"), (true, "break work\ncontinue")] {
        if is_suspended {
            signal(job.pid(), "STOP");
            until("it is suspended", || status_of(job.pid(), "State")?.starts_with('T').then_some(()));
        }
        let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
        debugger.run(commands);
        signal(agent_of(&debugger), "KILL");
        await_release(&job);
        let visit =
            batch(&["break tick", "continue", "continue", "continue"], &format!("attach {}", job.pid()));
        assert_eq!(visit.of_kind("stop")[3].only("reason"), "breakpoint");
    }
    job.assert_unharmed();
}
