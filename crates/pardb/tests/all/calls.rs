//! Calling the program's functions, and the commands that act at each stop.

use super::BACKEND;
use crate::across::spread;
use crate::harness::*;

#[test]
fn arguments_and_results_of_every_class_are_passed() {
    for compiler in ["gcc", "clang"] {
        let build = Build { compiler, ..Build::of("kinds.c") };
        let mut debugger = BACKEND.run_to_marker(&build, "ready");
        debugger.check(
            r#"break bump
            bump(2) + bump(3) => 7
            calls ? bump(-5) : bump(100) => 0
            third(1) => 0.333333333333333333342
            scaled(mixed, 2) => {count = 2, weight = 5}
            shifted(shifted(large, -1), 10) => {cells = {1, 2, 3, 4, 14}}
            turned(wave) => -4 + 3i
            doubled(lanes) => {2, 4, 6, 8}
            many(1, 1, 1, 1, 1, 1, 2, 0.5, -4) => 204
            sum(3, 1.0, 2.0f, table[1][0]) => 7
            (int)atoi("12") + (long)strspn("aab", "a") => 14
            (&bump)(1) => 1
            bump() !> fit none of: bump(int)
            first(0) !> got SIGSEGV in first
            
            call reset()
            calls => 0"#,
        );
        assert!(debugger.error("break main if bump(1)").contains("only `print`"));
        assert_eq!(debugger.run("info ranks").only("state"), "breakpoint 1");
        debugger.send("delete\ncontinue");
        debugger.send("x");
        // The program's own check needs that line of input.
        assert!(debugger.finish().output().contains(if BACKEND != Backend::Native {
            "reading\n"
        } else {
            "reading\nok\n"
        }));
    }
}

#[test]
fn overloads_methods_and_virtual_functions_are_resolved() {
    each_in_parallel(crate::kinds::containers(), |build| {
        BACKEND.run_to_marker(&build, "ready").check(
            r#"twice(2) => 4
            physics::twice(2.0) => 5
            twice('a') => 194
            disc < disc => false
            shape->area() + same.area() + disc(3) => 30
            greet(words[0]) => "hi one"
            twice(greet(word).size() > 0 ? 1 : 2) => 2
            look(field, ages) => 6
            disc.volume() !> has no method `volume`"#,
        );
    });
}

#[test]
fn ranks_make_a_collective_call_together() {
    for mpi in Mpi::FAMILIES {
        let mut debugger = spread(mpi, 4, "advance");
        debugger.check("everyones(rank) => 6\nset settle 0.3");
        assert!(debugger.error("[0-2] print everyones(1)").contains("has not returned"));
        assert_eq!(debugger.run("[3] print everyones(1)").only("value"), "4");
        debugger.run("wait\nwait");
        assert_eq!(debugger.run("frame").only("frame/function"), "advance");
        assert_eq!(debugger.run("delete\ncontinue").stops(), ["0-3 exit 0"]);
    }
}

#[test]
fn finish_and_display_show_values_at_stops() {
    let mut debugger = BACKEND.run_to_marker(&Build::of("kinds.c"), "rows");
    debugger.run("display/x height\ndisplay calls");
    let reports = debugger.all("finish");
    assert_eq!([reports[0].only("returned/0/value"), reports[0].only("history")], ["4", "1"]);
    assert_eq!(
        (reports[1].get("display"), reports[1].only("value"), reports.len()),
        ("2".into(), "0".into(), 2)
    );
    debugger.check("$1 + 1 => 5\nundisplay 2");
    assert_eq!(debugger.run("info display").only("expression"), "height");
    assert_eq!(debugger.all("next").len(), 1);
}
