//! Ranks that differ: focus, prefixes, and when the prompt comes back.

use crate::harness::*;

fn at(marker: &str) -> u64 {
    line_of("job.c", marker)
}

#[test]
fn focus_and_prefixes_choose_ranks() {
    let mut debugger = Debugger::start(&Build::job(Mpi::OpenMpi4, 4, "ring"));
    debugger.run("break work\nrun");
    assert_eq!(debugger.run("[1,3] print rank % 2").table("value"), ["1,3 1"]);
    assert_eq!(debugger.run("focus where token >= 2\nprint $_rank").table("value"), ["0 0", "3 3"]);
    assert_eq!(debugger.run("next").stops(), [format!("0,3 step work {}", at("work_more"))]);
    assert_eq!(debugger.run("break main").get("ranks"), "0-3");
    assert_eq!(
        debugger.run("focus all\nbt").table("frames/0/line"),
        [format!("0,3 {}", at("work_more")), format!("1-2 {}", at("work"))]
    );
    assert_eq!(
        debugger.run("print 6 / rank").table("value? error?"),
        ["0 division by zero", "1 6", "2 3", "3 2"]
    );
    assert_eq!(debugger.run("info ranks").table("state"), ["0,3 stepped", "1-2 breakpoint 1"]);
    for (line, cause) in [
        ("[4] bt", "no rank 4"),
        ("focus 2-1", "backwards"),
        ("[1 bt", "]"),
        ("focus where rank > 9", "no rank"),
    ] {
        assert!(debugger.error(line).contains(cause), "{line}");
    }
}

#[test]
fn counts_and_temporary_breakpoints_are_kept_for_each_rank() {
    let folder = tempfile::tempdir().unwrap();
    let mut debugger =
        Debugger::start(&Build::job(Mpi::Mpich5, 2, &format!("endure {}/stop", folder.path().display())));
    debugger.run("break work\nignore 1 5\nrun");
    assert_eq!(debugger.run("print token").table("value"), ["0-1 5"]);
    assert_eq!(debugger.run("info breakpoints").table("hits"), ["0-1 6"]);
    debugger.run(&format!("tbreak {}\n[0] continue", at("work_more")));
    assert_eq!(debugger.run("info breakpoints 2").table("hits"), ["1 0"]);
    assert_eq!(debugger.run("[1] continue").stops(), [format!("1 breakpoint work {}", at("work_more"))]);
    assert_eq!(debugger.run("info breakpoints").table("id"), ["0-1 1"]);
}

#[test]
fn the_prompt_comes_back_when_the_others_wait_for_a_held_rank() {
    for mpi in Mpi::ALL {
        let commands = [
            "set settle 0.3",
            &format!("break job.c:{}", at("send")),
            "run",
            "print message",
            "[1] bt",
            "next",
            "continue",
        ];
        let outcome = batch(&commands, &Build::job(mpi, 3, "send"));
        let (stops, held) = (outcome.of_kind("stop"), format!("0 breakpoint {}", at("send")));
        let waiting = [
            held,
            format!("1 running MPI_Recv {}", at("receive")),
            format!("2 running MPI_Barrier {}", at("barrier")),
        ];
        assert_eq!(stops[0].table("reason call? frame/line"), waiting, "{mpi:?}");
        assert_eq!(outcome.of_kind("value")[0].table("value running"), ["0-2 42 1-2"]);
        assert!(outcome.of_kind("stacks")[0].functions().ends_with(&["MPI_Recv", "hand_over", "main"]));
        assert_eq!(stops[1].stops()[0], format!("0 step hand_over {}", at("barrier")));
        assert_eq!(
            (outcome.of_kind("note")[0].get("ranks").as_str(), stops[2].stops()),
            ("1-2", vec!["0-2 exit 0".to_owned()])
        );
    }
}

#[test]
fn a_rank_that_polls_is_waiting_and_one_that_makes_progress_is_not() {
    let polling = batch(
        &["set settle 0.3", &format!("break job.c:{}", at("send")), "run"],
        &Build::job(Mpi::OpenMpi4, 2, "poll"),
    );
    // It is seen in the call, or at the head of the loop around that.
    let places = [at("poll") - 1, at("poll")].map(|line| format!("1 running hand_over {line}"));
    assert!(places.contains(&polling.stops()[0][1]), "{:?}", polling.stops());
    let commands = ["start", "set settle 0.3", "[0] break rally", "break work", "continue"];
    let busy = batch(&commands, &Build::job(Mpi::OpenMpi4, 3, "rally"));
    assert_eq!(busy.stops()[1][1], format!("1-2 breakpoint work {}", at("work")));
}

#[test]
fn a_step_under_way_stays_armed_and_is_reported_when_it_ends() {
    let mut debugger = Debugger::start(&Build::job(Mpi::OpenMpi4, 2, "send"));
    debugger.run(&format!("break job.c:{}\nbreak job.c:{}\nrun\nset settle 0.2", at("send"), at("receive")));
    assert_eq!(debugger.run("[1] next").table("reason call"), ["1 running MPI_Recv"]);
    assert!(debugger.error("[1] next").contains("running"));
    debugger.send("[0] next");
    let stepped = debugger.expect(|report| {
        report.kind() == "stop" && report.stops().iter().any(|stop| stop.contains("1 step"))
    });
    assert!(
        stepped.stops().iter().any(|stop| stop.ends_with(&format!("1 step hand_over {}", at("barrier"))))
    );
}

#[test]
fn interrupt_stops_ranks_in_the_user_s_own_frame() {
    let mut debugger = Debugger::start(&Build::job(Mpi::Mpich4, 2, "send"));
    debugger.run(&format!("set settle 0.3\nbreak job.c:{}\nrun", at("send")));
    assert_eq!(debugger.run("wait 0.1").table("reason"), ["1 running"]);
    assert_eq!(debugger.run("interrupt").stops(), [format!("1 interrupt hand_over {}", at("receive"))]);
    assert_eq!(debugger.run("next").stops(), [format!("0-1 step hand_over {}", at("barrier"))]);
}

#[test]
fn a_crash_stops_every_rank_before_the_launcher_can_end_them() {
    for mpi in Mpi::ALL {
        let outcome = batch(&["run", "focus all", "print rank"], &Build::job(mpi, 3, "crash"));
        let stops = &outcome.stops()[0];
        assert!(stops.contains(&format!("1 signal SIGSEGV fail {}", at("crash"))), "{stops:?}");
        assert_eq!(stops.iter().filter(|stop| stop.contains(" interrupt ")).count(), stops.len() - 1);
        assert_eq!(
            (outcome.of_kind("value")[0].table("value"), outcome.status),
            (vec!["0 0".to_owned(), "1 1".into(), "2 2".into()], 139)
        );
    }
}

#[test]
fn a_timeout_interrupts_the_job_and_shows_in_the_status() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = batch(
        &["run"],
        &format!(
            "--timeout 1 {}",
            Build::job(Mpi::Mpich4, 2, &format!("endure {}/stop", folder.path().display()))
        ),
    );
    assert!(outcome.stops()[0].iter().all(|stop| stop.contains("interrupt")));
    assert_eq!(outcome.status, 124);
}

#[test]
fn the_text_is_a_tree_with_mpi_folded_away() {
    let line = Build::job(Mpi::OpenMpi4, 4, "send");
    let commands = [
        "set settle 0.3",
        &format!("break job.c:{}", at("send")),
        "run",
        "interrupt",
        "thread apply all bt",
        "echo @",
        "thread apply all bt -all",
    ];
    let text = run(command(PARDB)
        .arg("--batch")
        .args(commands.iter().flat_map(|one| ["-ex", one]))
        .args(words(&line)));
    let (folded, whole) = text.rsplit_once("@\n").unwrap();
    let tree = folded.lines().skip_while(|line| !line.starts_with("[0-3]"));
    let shape: Vec<_> = tree
        .map(|line| {
            line.split(' ')
                .filter(|word| !word.is_empty() && !word.starts_with(['#', '(', 'a', 'j']))
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect();
    let expected = [
        "[0-3] main",
        "├─ [0] hand_over",
        "├─ [1] hand_over",
        "│ MPI_Recv",
        "└─ [2-3] hand_over",
        "MPI_Barrier",
    ];
    assert_eq!(shape[..6], expected, "{text}");
    assert!(
        !folded.contains("thread 2") && whole.contains("thread 2") && whole.contains("libopen-pal"),
        "{text}"
    );
}
