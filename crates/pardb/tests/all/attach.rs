//! Joining a running job, and leaving it as it was.

use crate::harness::*;
use crate::launch::script;

fn stacks(job: &str) -> Outcome {
    Debugger::spawn(command(PARDB).args(words(&format!("stacks --json {job}")))).finish()
}

fn assert_finds(job: &RunningJob, selector: &str) {
    let mut debugger = Debugger::start(&format!("attach {selector}"));
    assert_eq!(debugger.pids(), job.ranks.values().copied().collect::<Vec<_>>(), "{selector}");
    assert_eq!(debugger.run("print rank == $_rank && size == $_size").only("value"), "1");
    assert_eq!(debugger.finish().status, 0);
}

#[test]
fn the_whole_job_is_found_from_any_of_its_processes_under_every_mpi() {
    for mpi in Mpi::ALL {
        let (job, other) = (RunningJob::mpi(mpi, 3), RunningJob::mpi(mpi, 2));
        assert_finds(&job, &job.pid().to_string());
        assert_finds(&job, &job.ranks[&2].to_string());
        assert_finds(&other, &format!("-p {}", other.ranks[&0]));
        let outcome = stacks(&job.pid().to_string());
        let report = outcome.of_kind("stacks")[0];
        let in_main = (0..report.groups().len())
            .filter(|&group| report.frames(group).last().unwrap()["function"] == "main");
        let ranks: Vec<_> = in_main.map(|group| report.get(&format!("groups/{group}/ranks"))).collect();
        assert_eq!(ranks.join(",").parse::<::ranks::RankSet>().unwrap().to_string(), "0-2", "{mpi:?}");
        stacks(&format!("{} {}", job.ranks[&0], other.ranks[&1])).assert_one_error("2 jobs");
        job.assert_unharmed();
        other.assert_unharmed();
    }
}

#[test]
fn a_name_finds_one_job_behind_wrappers_and_refuses_two() {
    let (folder, mpi) = (tempfile::tempdir().unwrap(), Mpi::OpenMpi4);
    let name = format!("a_long_program_name_{}", std::process::id());
    let program = folder.path().join(&name).display().to_string();
    run(command("cp").args([&Build::of("job.c").under(mpi).path(), &program]));
    let wrapper = script(folder.path(), "wrapper", &format!("{program} endure $1; true"));
    let start = || RunningJob::of_line(2, |stop| format!("{} -n 2 {wrapper} {stop}", mpi.launcher()));
    let job = start();
    assert_finds(&job, &format!("--name {name}"));
    assert_finds(&job, &job.pid().to_string());
    assert_eq!(Debugger::start(&format!("attach --ranks 1 {}", job.pid())).pids(), [job.ranks[&1]]);
    let other = start();
    stacks(&format!("--name {name}")).assert_one_error(&other.pid().to_string());
    job.assert_unharmed();
    other.assert_unharmed();
    stacks(&format!("--name {name}")).assert_one_error("no process named");
}

#[test]
fn a_job_at_breakpoints_survives_every_way_of_leaving() {
    let job = RunningJob::mpi(Mpi::OpenMpi4, 3);
    for way in ["detach", "quit", "end of input", "KILL", "ABRT", "TERM of the agent"] {
        for running in [false, true] {
            let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
            let stop = debugger.run("set settle 0.1\nbreak work\nbreak usleep if 0\ncontinue");
            assert!(stop.table("reason").concat().contains("breakpoint"));
            if running {
                debugger.run("condition 1 token < 0\ncontinue &");
            }
            match way {
                "detach" | "quit" => debugger.send(way),
                "KILL" | "ABRT" => signal(debugger.pid(), way),

                "TERM of the agent" => {
                    signal(status_of(job.ranks[&0], "TracerPid").unwrap().parse().unwrap(), "TERM")
                }
                _ => {}
            }
            debugger.finish();
            until("no rank is traced", || {
                job.ranks.values().all(|&pid| status_of(pid, "TracerPid").unwrap() == "0").then_some(())
            });
        }
    }
    job.assert_unharmed();
}

#[test]
fn threads_that_come_and_go_survive_many_attaches_with_a_hot_breakpoint() {
    let job = RunningJob::serial(&Build::of("threads.c"), "churn");
    let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
    debugger.run("break bump if id < 0\ndetach");
    let mut random = Random(5);
    for _ in 0..300 {
        let toggle = ["disable 1\nenable 1", "info threads", "wait 0.002"][random.below(3)];
        debugger.run(&format!("attach {}\ncontinue &\n{toggle}\ndetach", job.pid()));
    }
    job.assert_unharmed();
}

#[test]
fn blocked_system_calls_do_not_notice() {
    for call in ["read", "poll", "epoll"] {
        let job = RunningJob::serial(&Build::of("signals.c"), call);
        until("it is blocked", || status_of(job.pid(), "State").filter(|state| state.starts_with('S')));
        for _ in 0..3 {
            assert!(
                stacks(&job.pid().to_string()).of_kind("stacks")[0]
                    .functions()
                    .ends_with(&["blocks", "main"])
            );
        }
        assert_eq!(
            batch(&["continue &", "bt", "interrupt", "next &"], &format!("attach {}", job.pid())).status,
            0
        );
        job.assert_unharmed();
    }
}

#[test]
fn a_process_whose_first_thread_has_ended_can_be_joined() {
    let mut job = RunningJob::serial(&Build::of("threads.c"), "outlive wait");
    let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
    debugger.run("break bump");
    job.ask_to_finish();
    assert_eq!(debugger.run("continue").only("frame/function"), "bump");
    assert_eq!(debugger.run("continue").stops(), ["0 exit 0"]);
    job.assert_unharmed();
}

#[test]
fn a_stopped_process_stays_stopped_unless_the_user_continues_it() {
    let mut job = RunningJob::serial(&Build::of("signals.c"), "read");
    let pid = job.pid();
    let is_stopped = || status_of(pid, "State").filter(|state| state.starts_with('T'));
    signal(pid, "STOP");
    until("it is stopped", is_stopped);
    assert_eq!(stacks(&pid.to_string()).status, 0);
    until("it is stopped again", is_stopped);
    job.ask_to_finish();
    assert_eq!(batch(&["continue"], &format!("attach {pid}")).stops()[1], ["0 exit 0"]);
    job.assert_unharmed();
}

#[test]
fn of_two_programs_in_the_shell_of_one_rank_the_named_one_is_taken() {
    let program = Build::of("card.c").path();
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "touch ready; for name in 1 2; do {program} wait stop >> ready & until sed -n ${{name}}p ready | grep -q .; do sleep 0.01; done; done
        {PARDB} --json --batch -ex \"echo $!\" -ex 'info processes' attach $!; touch stop; wait"
    );
    std::fs::write(folder.path().join("shell"), script).unwrap();
    let outcome = Debugger::spawn(
        command(Mpi::Mpich4.launcher()).args(["-n", "1", "sh", "shell"]).current_dir(&folder),
    )
    .finish();
    assert_eq!(outcome.one("processes").only("pid"), outcome.one("text").get("text"));
}
