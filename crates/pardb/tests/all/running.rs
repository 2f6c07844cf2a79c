//! Run control under threads, signals, children and recursion.

use super::BACKEND;
use crate::harness::*;

fn start(build: &Build, arguments: &str) -> Debugger {
    BACKEND.load_program(format!("{} {arguments}", build.path()).trim_end())
}

fn hits(debugger: &mut Debugger) -> String {
    debugger.run("info breakpoints 1").only("hits")
}

#[test]
fn next_and_finish_keep_to_their_own_call_of_a_recursive_function() {
    for build in Build::all_of("flow.c") {
        let mut debugger = start(&build, "");
        debugger.run(&format!("tbreak {} if n == 3\nrun", build.at("recurse")));
        let depth = debugger.run("bt").functions().len();
        assert_eq!(debugger.run("next").line(), build.line("recursed"), "{build:?}");
        assert_eq!((debugger.print("rest").as_str(), debugger.run("bt").functions().len()), ("2", depth));
        assert_eq!(debugger.run("finish").only("returned/0/value"), "6");
        assert_eq!(debugger.run("bt").functions().len(), depth - 1);
    }
}

#[test]
fn until_and_advance_run_past_loops_and_into_calls() {
    let build = Build::of("flow.c");
    let mut debugger = start(&build, "");
    debugger.run(&format!("tbreak {}\nrun", build.at("loop_end")));
    assert_eq!(debugger.run("next").line(), build.line("loop"));
    assert_eq!(debugger.run("until").line(), build.line("after_loop"));
    assert_eq!(debugger.run(&format!("advance {}", build.at("recurse"))).line(), build.line("recurse"));
    // `until` passes the deeper calls that reach the line first.
    debugger.run(&format!("until {}", build.line("recursed")));
    assert_eq!(debugger.print("n"), "4");
    assert_eq!(debugger.run("advance leaf").only("frame/function"), "main");
}

#[test]
fn a_loop_on_one_line_runs_at_full_speed() {
    let build = Build::of("flow.c");
    let mut debugger = start(&build, "300000000");
    debugger.run(&format!("tbreak {}\nrun", build.at("one_line_loop")));
    assert_eq!(debugger.run("next").line(), build.line("after_one_line_loop"));
    assert_eq!(debugger.print("total"), "300000000");
}

#[test]
fn stepi_enters_a_call_and_nexti_does_not() {
    let build = Build::of("flow.c");
    for (command, function) in [("stepi", "factorial"), ("nexti", "main")] {
        let mut debugger = start(&build, "");
        debugger.run(&format!("break {}\nrun", build.at("indirect")));
        while !debugger.run("x/i $pc").only("text").contains("call") {
            debugger.run("stepi");
        }
        // With a breakpoint on it, pardb makes the call itself.
        assert_eq!(debugger.run(&format!("break *$pc\n{command}")).only("frame/function"), function);
        assert_eq!(debugger.run("continue").stops(), ["0 exit 0"]);
    }
}

#[test]
fn no_hit_is_lost_among_threads() {
    let build = Build::of("threads.c");
    // A stub takes ten times as long for a hit.
    let rounds = if BACKEND != Backend::Native { 1000 } else { 10000 };
    let mut debugger = start(&build, &format!("count {rounds}"));
    debugger.run(&format!("break bump\nignore 1 1000000\nbreak {}\nrun", build.at("end")));
    assert_eq!(hits(&mut debugger), (8 * rounds).to_string());
    debugger.assert_runs_on_unharmed();
}

#[test]
fn a_trap_on_any_instruction_is_passed_rightly() {
    for build in [Build::of("threads.c"), Build::of("threads.c").with("-O2")] {
        let mut debugger = start(&build, "count 20");
        // A division cannot be run elsewhere, and so many copies need more room than there may be.
        let listing =
            debugger.run("disassemble count").only("text") + &debugger.run("disassemble bump").only("text");
        assert!(listing.contains("div"));
        let addresses = listing.lines().map(|line| line.split_whitespace().next().unwrap());
        let commands: Vec<_> = addresses.map(|address| format!("break *{address} if counter < 0")).collect();
        debugger.run(&format!(
            "break bump\nignore 1 1000\n{}\nbreak {}\nrun",
            commands.join("\n"),
            build.at("end")
        ));
        assert_eq!(hits(&mut debugger), "160");
        debugger.assert_runs_on_unharmed();
    }
}

#[test]
fn threads_that_hit_together_are_each_reported_and_steps_keep_their_thread() {
    for build in Build::all_of("openmp.c").map(|build| build.with("-fopenmp")) {
        let (mut debugger, mut ids) = (start(&build, ""), Vec::new());
        let mut stop = debugger.run(&format!("break {}\nrun", build.at("doubled")));
        while stop.only("reason") == "breakpoint" {
            let id: u32 = debugger.print("value").parse().unwrap();
            let stepped = debugger.run("next");
            assert_eq!(
                (stepped.line(), stepped.only("thread")),
                (build.line("odd"), stop.only("thread")),
                "{build:?}"
            );
            assert_eq!(debugger.print("value"), (2 * id).to_string());
            ids.push(id);
            stop = debugger.run("continue");
        }
        ids.sort_unstable();
        assert_eq!((ids, stop.stops()), (vec![0, 1, 2, 3], vec!["0 exit 0".to_owned()]));
    }
}

#[test]
fn a_step_that_needs_threads_at_a_breakpoint_reports_them() {
    let build = Build::of("threads.c");
    let mut debugger = start(&build, "count 1");
    let first = debugger.run(&format!("break {}\nrun", build.at("barrier"))).only("thread");
    let next = debugger.run("next");
    assert_eq!(next.only("reason"), "breakpoint");
    assert_ne!(next.only("thread"), first);
    debugger.assert_runs_on_unharmed();
}

#[test]
fn scheduler_locking_holds_the_other_threads() {
    let build = Build::of("threads.c");
    let mut debugger = start(&build, "count 100000");
    debugger.run("break bump\nrun\nset scheduler-locking on\ncontinue");
    let (before, own_id) = (debugger.print("counter").parse::<u64>().unwrap(), debugger.print("own_id"));
    debugger.run("continue\ncontinue\ncontinue");
    assert_eq!((debugger.print("counter"), debugger.print("id")), ((before + 3).to_string(), own_id));
    debugger.run("set scheduler-locking off");
    debugger.assert_runs_on_unharmed();
}

#[test]
fn threads_may_be_cancelled_outlive_main_and_exec() {
    let build = Build::of("threads.c");
    assert_eq!(BACKEND.run_batch(&["run"], &format!("{} cancel", build.path())).stops(), [["0 exit 0"]]);
    // An exec that crosses another thread's stop may come from gdbserver as a SIGTRAP.
    for mode in ["outlive", "exec"].into_iter().filter(|&mode| mode != "exec" || BACKEND == Backend::Native) {
        let mut debugger = start(&build, mode);
        assert_eq!(debugger.run("break bump\nrun").line(), build.line("bump"));
        assert_eq!(debugger.run("bt").functions()[1], if mode == "exec" { "count" } else { "outlive" });
        debugger.assert_runs_on_unharmed();
    }
}

#[test]
fn steps_and_hits_are_exact_under_a_fast_timer() {
    let build = Build::of("signals.c");
    let mut debugger = start(&build, "timer");
    debugger.run(&format!("break visit\nbreak {}\nrun\ndisable 1", build.at("end")));
    for _ in 0..60 {
        assert_ne!(debugger.run("step").only("frame/function"), "handler");
        assert_ne!(debugger.run("stepi").only("frame/function"), "handler");
    }
    debugger.run("enable 1\ncontinue");
    let before: u64 = debugger.print("value").parse().unwrap();
    debugger.run("ignore 1 100000000\ncontinue");
    assert_eq!(debugger.print(&format!("value - {before} + 1")), hits(&mut debugger));
    debugger.assert_runs_on_unharmed();
}

#[test]
fn every_queued_signal_arrives_once() {
    let build = Build::of("signals.c");
    let mut debugger = start(&build, "queue");
    debugger.run(&format!(
        "handle SIG34 nostop noprint\nbreak visit\nignore 1 100000000\nbreak {}\nrun",
        build.at("end")
    ));
    assert_eq!(debugger.print("value"), hits(&mut debugger));
    debugger.assert_runs_on_unharmed();
}

#[test]
fn handle_decides_whether_a_signal_stops_and_arrives() {
    let (build, received) = (Build::of("signals.c"), |outcome: &Outcome| outcome.output().contains("ok"));
    let line = format!("{} altstack", build.path());
    let by_default = BACKEND.run_batch(&["run", "continue"], &line);
    assert_eq!(by_default.stops()[0], [format!("0 signal SIGUSR1 on_own_stack {}", build.line("raise"))]);
    assert!(received(&by_default));
    let told = BACKEND.run_batch(&["handle SIGUSR1 nostop", "run"], &line);
    assert!(received(&told) && told.of_kind("note")[0].get("message").contains("SIGUSR1"));
    assert!(!received(&BACKEND.run_batch(&["handle usr1 nopass", "run", "continue"], &line)));
    assert_eq!(
        BACKEND.run_batch(&["run", "next"], &line).stops()[1],
        [format!("0 step on_own_stack {}", build.line("raised"))]
    );
    // pardb ends a process that it traces itself, and detaches from one that a stub has started.
    assert_eq!(BACKEND.run_batch(&["run"], &line).status, if BACKEND == Backend::Native { 138 } else { 0 });
}

#[test]
fn next_follows_a_longjmp_and_an_exception() {
    for build in Build::all_of("signals.c") {
        let mut debugger = start(&build, "longjmp");
        debugger.run(&format!("break {}\nrun", build.at("leave")));
        let landed = debugger.run("next");
        assert_eq!(landed.only("reason"), "step");
        assert!([build.line("leave") - 1, build.line("landed")].contains(&landed.line()), "{build:?}");
    }
    for build in Build::all_of("shapes.cpp") {
        let mut debugger = start(&build, "");
        debugger.run(&format!("break {}\nrun", build.at("throw")));
        let landed = debugger.run("next");
        assert_eq!(
            (landed.only("reason"), landed.only("frame/function")),
            ("step".into(), "main".into()),
            "{build:?}"
        );
        assert!(landed.line() >= build.line("catch"));
        let mut debugger = start(&build, "");
        debugger.run(&format!("break {}\nrun", build.at("throw")));
        assert_eq!(
            debugger.run(&format!("advance {}", build.at("after"))).line(),
            build.line("after"),
            "{build:?}"
        );
    }
}

#[test]
fn children_run_unharmed_and_breakpoints_follow_libraries_and_exec() {
    let plugin = Build::of("plugin.c").with("-shared -fPIC");
    for build in Build::all_of("children.c") {
        let mut debugger = start(&build, &plugin.path());
        assert_eq!(debugger.run("break reach\nbreak execve\nbreak prepare").get("pending"), "true");
        let mut stop = debugger.run(&format!("break {}\nrun", plugin.at("twice")));
        let mut seen = Vec::new();
        while stop.only("reason") == "breakpoint" {
            let function = stop.only("frame/function");
            seen.push(if function == "reach" { debugger.print("next") } else { function });
            stop = debugger.run("continue");
        }
        assert_eq!(seen, ["1", "2", "prepare", "twice", "prepare", "twice", "3", "execve", "4"], "{build:?}");
        let output = debugger.finish().output();
        assert!(
            output.lines().filter(|line| !line.starts_with("Detaching from process")).eq(["ok"]),
            "{output}"
        );
    }
}

#[test]
fn next_steps_over_fork_and_system() {
    let (build, plugin) = (Build::of("children.c"), Build::of("plugin.c").with("-shared -fPIC"));
    let mut debugger = start(&build, &plugin.path());
    assert_eq!(debugger.run(&format!("break {}\nrun\nnext", build.at("fork"))).line(), build.line("forked"));
    assert_eq!(
        debugger.run(&format!("advance {}\nnext", build.at("system"))).line(),
        build.line("after_system")
    );
    assert_eq!((debugger.print("stage"), debugger.print("status >> 8")), ("1".into(), "5".into()));
    debugger.assert_runs_on_unharmed();
}

#[test]
fn step_enters_a_library_however_the_call_is_bound() {
    let plugin = Build::of("plugin.c").with("-shared -fPIC");
    for binding in
        ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-fcf-protection -Wl,-z,ibtplt,-z,lazy", "-no-pie"]
    {
        let build = Build::of("linked.c").with(&format!("{binding} {}", plugin.path()));
        let mut debugger = start(&build, "");
        assert_eq!(debugger.run("start\nstep").line(), plugin.line("twice"), "{binding}");
        assert_eq!(debugger.run("next 3").line(), build.line("second_call"));
        assert_eq!(debugger.run("step").only("args/0/groups/0/value"), "2");
        // The program has its own copy of the library's variable, and that is the one that counts.
        assert_eq!(debugger.print("loads"), "1");
    }
}
