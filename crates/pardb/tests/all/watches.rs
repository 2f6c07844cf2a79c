//! Watchpoints.

use crate::across::spread;
use crate::harness::*;

/// As `work: 1 to 2`.
fn change(stop: &Report) -> String {
    assert_eq!(stop.only("reason"), "watchpoint");
    let side =
        |name: &str| stop.0["groups"][0]["watched"][0][name][0]["value"].as_str().unwrap_or("-").to_owned();
    format!("{}: {} to {}", stop.only("frame/function"), side("old"), side("new"))
}

#[test]
fn every_thread_trips_a_watchpoint_even_one_that_starts_later() {
    let line = format!("{} count 1", Build::of("threads.c").path());
    let mut debugger = Debugger::start(&line);
    let (mut stop, mut last) = (debugger.run("watch counter\nrun"), "0".to_owned());
    // Threads that add at the same moment may show as one change, but the changes join up.
    while stop.only("reason") != "exit" {
        assert!(change(&stop).starts_with(&format!("bump: {last} to ")) && stop.only("thread") != "1");
        last = stop.only("watched/0/new/0/value");
        stop = debugger.run("continue");
    }
    assert_eq!(last, "8");
    let outcome = batch(&["watch counter if counter >= 8", "run", "delete", "continue"], &line);
    assert!(change(outcome.of_kind("stop")[0]).ends_with(" to 8") && outcome.output().ends_with("ok\n"));
}

#[test]
fn an_access_that_is_still_to_be_told_goes_with_its_watchpoint() {
    let mut debugger = Debugger::start(&format!("{} busy", Build::of("conditions.cpp").path()));
    debugger.run("start\nawatch sink");
    (0..200).for_each(|_| drop(debugger.run("continue")));
    assert_eq!(debugger.run("delete\nawatch colour\ncontinue").stops(), ["0 exit 0"]);
}

#[test]
fn a_watchpoint_follows_its_expression_and_ends_with_its_frame() {
    let mut debugger = Debugger::at(&Build::of("kinds.c"), "ready");
    debugger.run("watch ring.next->value\nset var ring.value = 5\nrwatch table[1][2]");
    assert_eq!(change(&debugger.run("continue")), "rows: - to 6");
    debugger.run("delete\nwatch i > 2\nwatch -l line[2]");
    assert_eq!(change(&debugger.run("continue")).rsplit(' ').next(), Some("6"));
    assert_eq!(change(&debugger.run("delete 5\nnext 5")), "rows: 0 to 1");
    assert_eq!(change(&debugger.run("continue")), "main: - to -");
    assert!(debugger.run("info watchpoints").groups().is_empty());
    assert!(
        debugger.error("watch table").contains("at most 4 places")
            && debugger.error("watch 3").contains("no memory")
    );
    debugger.run("watch result\ninput x\ndetach");
    assert!(debugger.finish().output().ends_with("ok\n"));
}

#[test]
fn elements_of_containers_and_of_fortran_arrays_are_watched() {
    let build = crate::fortran::arrays();
    let mut debugger = Debugger::at(&build, "ready");
    assert_eq!(change(&debugger.run("awatch grid(2, -1)\ncontinue")), "smooth: - to 19");
    assert_eq!(change(&debugger.run("delete\nup\nwatch high\ncontinue")), "legacy: 20 to 22");
    let mut debugger = Debugger::at(&crate::kinds::containers()[0], "ready");
    assert!(change(&debugger.run("awatch field[1]\ncontinue")).ends_with("main: - to 2.5"));
}

#[test]
fn what_an_mpi_receive_writes_is_noticed_on_every_mpi() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let mut debugger = spread(mpi, 2, "posted");
        let stop = debugger.run("[1] watch inbox[60000]\ncontinue").of_rank(1);
        assert_eq!(
            ["reason", "frame/function", "watched/0/old/0/value", "watched/0/new/0/value"]
                .map(|path| stop.get(path)),
            ["watchpoint", "exchange", "0", "2.5"]
        );
        assert!(stop.get("frame/line").parse::<u64>().unwrap() <= line_of("spread.c", "received"));
        // Open MPI has the kernel copy so large a message.
        assert!(mpi != Mpi::OpenMpi4 || stop.get("watched/0/by").contains("another process or the kernel"));
        assert_eq!(debugger.run("delete\ncontinue").stops(), ["0-1 exit 0"]);
    });
}
