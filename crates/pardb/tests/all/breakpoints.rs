//! Setting breakpoints, and what decides whether they stop.

use super::BACKEND;
use crate::harness::*;

#[test]
fn conditions_ignore_counts_and_switches_decide_a_stop() {
    let build = Build::of("flow.c");
    let mut debugger = BACKEND.load_program(&build.path());
    debugger.run("break choose if kind % 2 == 1\nignore 1 1\nrun");
    assert_eq!(debugger.print("kind"), "3");
    assert_eq!(debugger.run("info breakpoints").only("hits"), "2");
    debugger.run("condition 1\ncontinue");
    assert_eq!(debugger.print("kind"), "4");
    assert_eq!(debugger.run("disable 1\ntbreak factorial\ncontinue").only("frame/function"), "factorial");
    assert_eq!(debugger.run("continue").stops(), ["0 exit 0"]);
    assert_eq!(debugger.run("info breakpoints").table("id enabled"), ["0 1 false"]);
    assert_eq!(debugger.run("enable\nrun").only("frame/function"), "choose");
    assert_eq!(debugger.run("clear choose\ncontinue").stops(), ["0 exit 0"]);
}

#[test]
fn every_spelling_of_a_location_finds_it() {
    let build = Build::of("flow.c");
    let (line, whole_path) = (build.line("leaf"), source("flow.c").display().to_string());
    for command in [
        "b leaf".to_owned(),
        "break flow.c:leaf".into(),
        format!("break programs/flow.c:{line}"),
        format!("break '{whole_path}':{line}"),
        format!("break {line}"),
        format!("breakpoint set -f flow.c -l {line}"),
        "breakpoint set -n leaf".into(),
    ] {
        assert_eq!(
            BACKEND.run_batch(&[&command, "r"], &build.path()).stops(),
            [[format!("0 breakpoint leaf {line}")]],
            "{command}"
        );
    }
    let mut debugger = BACKEND.load_program(&build.path());
    assert_eq!(debugger.run("break *leaf\nrun").only("frame/function"), "leaf");
    assert_eq!(debugger.print("$pc == leaf"), "1");
    let address = debugger.run("print/x (long)$pc + 1").only("value");
    assert_eq!(debugger.run(&format!("delete\nkill\nbreak *{address}\nrun")).only("instruction"), "leaf+1");
    assert_eq!(debugger.run("break +2\ncontinue").line(), line + 1);
}

#[test]
fn a_breakpoint_that_cannot_be_right_is_refused() {
    let mut debugger = BACKEND.load_program(&Build::of("flow.c").path());
    assert!(debugger.error("break *leaf+2").contains("no instruction"));
    assert!(debugger.error("break *&sink").contains("no code"));
    assert!(debugger.error("break leaf if scael > 1").contains("did you mean `scale`"));
    assert!(debugger.error("break leaf if n = 1").contains("=="));
    assert!(debugger.error("break leaf if n >").contains("syntax error"));
    assert!(debugger.error("delete 7").contains("no breakpoint 7"));
    assert_eq!(debugger.run("break factorail").get("similar"), "factorial");
    assert_eq!(debugger.run("break flw.c:3").get("similar"), "flow.c:3");
}

#[test]
fn a_condition_that_fails_stops_and_says_why() {
    let outcome = BACKEND.run_batch(&["break leaf if *(int *)0", "run"], &Build::of("flow.c").path());
    assert_eq!(outcome.of_kind("stop")[0].only("reason"), "breakpoint");
    assert!(outcome.of_kind("note")[0].get("message").contains("cannot access memory at address 0x0"));
}

#[test]
fn a_breakpoint_finds_every_inlined_copy() {
    // The copies in an unrolled loop are one to the debug information.
    for build in Build::all_of("flow.c").map(|build| build.with("-fno-unroll-loops")) {
        let mut debugger = BACKEND.load_program(&build.path());
        debugger.run("break square\nrun");
        assert_eq!(debugger.run("bt").functions(), ["square", "sum_of_squares", "main"], "{build:?}");
        debugger.run(&format!("ignore 1 100\nbreak {}\ncontinue", build.at("print")));
        assert_eq!(debugger.run("info breakpoints 1").only("hits"), "12", "{build:?}");
    }
}

#[test]
fn a_function_that_the_loader_chooses_can_be_stopped_in() {
    let mut debugger = BACKEND.load_program(&format!("{} longjmp", Build::of("signals.c").path()));
    debugger.run("start\nbreak strcmp\ncontinue");
    assert_eq!(debugger.run("bt").functions()[1], "main");
    assert!(debugger.print("(char *)$rdi").ends_with("\"longjmp\""));
}

#[test]
fn cpp_functions_go_by_their_source_names() {
    for build in Build::all_of("shapes.cpp") {
        let outcome = BACKEND.run_batch(
            &["break Grid::area", "break halve", "break scale(double)", "run", "c", "c", "c", "c"],
            &build.path(),
        );
        let mut stops: Vec<_> =
            outcome.of_kind("stop").iter().map(|stop| stop.table("frame/function?").concat()).collect();
        stops.sort();
        assert_eq!(
            stops,
            ["0", "0 mesh::Grid::area", "0 mesh::halve<double>", "0 mesh::halve<int>", "0 scale"],
            "{build:?}"
        );
    }
}

#[test]
fn fortran_names_work_in_any_case() {
    let build = Build::of("solver.f90");
    let mut debugger = BACKEND.load_program(&build.path());
    assert_eq!(debugger.run("start").line(), build.line("first"));
    assert_eq!(debugger.run("break DIFFUSE\ncontinue").only("frame/function"), "diffuse");
    debugger.run(&format!("break {} if RATE .gt. 0.1d0\ncontinue", build.at("sweep")));
    assert_eq!(
        [debugger.print("Rate"), debugger.print("cells(1,2)"), debugger.print("SWEEPS")],
        ["0.25", "3", "0"]
    );
}

#[test]
fn other_kinds_of_build_have_the_same_breakpoints_and_frames() {
    for flags in [
        "-static",
        "-no-pie",
        "-gdwarf-4",
        "-gdwarf-3",
        "-gz",
        "-O2 -flto",
        "-O2 -ffunction-sections -Wl,--gc-sections",
    ] {
        let mut debugger = BACKEND.load_program(&Build::of("flow.c").with(flags).path());
        debugger.run("break square\nrun");
        assert_eq!(debugger.run("bt").functions(), ["square", "sum_of_squares", "main"], "{flags}");
        debugger.run("delete\nbreak factorial\ncontinue");
        assert_eq!(debugger.print("n"), "4", "{flags}");
    }
}
