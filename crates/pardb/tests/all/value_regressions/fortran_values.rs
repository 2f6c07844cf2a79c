//! Fortran's bounds, associate names, strings, copies and calls.

use super::Program;
use crate::harness::*;

#[test]
fn a_procedure_with_a_continued_header_stops_with_its_bounds_set() {
    let program = Program::compile("gfortran", "procedures.f90");
    let header_line = program.get_line("smooth") - 4;
    for commands in [
        "break smooth_field if any(isnan(energy))\nrun".to_owned(),
        format!("break procedures.f90:{header_line}\nrun"),
        format!("break {}\nrun\nstep", program.get_location("call")),
    ] {
        let mut debugger = Debugger::start(&program.path);
        assert_eq!(debugger.run(&commands).line(), program.get_line("smooth"), "{commands}");
        debugger.check("shape(energy) => (4, 4)\nubound(density) => (3, 3)\nenergy(2,2) => nan");
        let stats = debugger.run("stats energy");
        assert_eq!([stats.only("count"), stats.only("nan")], ["16", "1"]);
        assert_eq!(debugger.run("break use_workspace\ncontinue").line(), program.get_line("workspace"));
        debugger.check(
            "size(given) => 3\nshape(work) => (3, 6)\nshape(shaped) => (4, 4)\nallocated(unused) => .FALSE.",
        );
    }
    let mut debugger = Debugger::start(&program.path);
    debugger.run("break *smooth_field\nrun");
    debugger.check("energy => <not set up yet>\nany(isnan(energy)) !> not set up yet");
}

#[test]
fn associate_names_are_set_at_each_statement_of_the_construct() {
    let program = Program::compile("gfortran", "procedures.f90");
    let mut debugger = program.run_to("only_statement");
    debugger.check("row => (19, 20, 21, 22, 23)");
    program.continue_to(&mut debugger, "last_statement");
    debugger.check("column => (1, 21, 41)\nnext => 13\ntotal => 1");
    program.continue_to(&mut debugger, "scalar");
    debugger.check("twice => 24\ntotal => 77");
    program.continue_to(&mut debugger, "block");
    debugger.check("total => 24\nset var total = 30\nnext\nlocal => 30");

    let mut debugger = program.run_to("first_statement");
    debugger.check("column => (1, 21, 41)\ntotal => 105");
}

#[test]
fn a_region_takes_the_bounds_of_a_shared_array_from_its_host() {
    let program = Program::compile("gfortran -fopenmp", "shared_bounds.f90");
    let mut debugger = Debugger::start(&program.path);
    let stop = debugger.run(&format!("break {} if $_thread == 2\nrun", program.get_location("body")));
    assert_eq!(stop.line(), program.get_line("body"));
    debugger
        .check("lbound(field) => (0, 1)\nshape(field) => (3, 2)\nfield(:, 2) => (3, 3, 3)\nwork => (7, 7)");
}

#[test]
fn copies_substrings_and_calls_have_their_values() {
    Program::compile("gfortran", "procedures.f90").run_to("ready").check(
        "pressure => (1.5, 1.5, 1.5, 1.5)
        $1(2) = 0 !> history value
        set $saved = pressure
        set $saved(2) = 99
        set $saved(3:4) = 7
        $saved(1:3:2) = 0 !> not a contiguous part
        $saved => (1.5, 99, 7, 7)
        pressure => (1.5, 1.5, 1.5, 1.5)
        set $points = points
        set $points(2)%x = 9
        $points%x => (1, 9)
        points%x => (1, 3)
        set $target = handle
        set $target = 0
        counter => 12

        label(1:6:2) => 'uwy'
        label(6:1:-1) => 'zyxwvu'
        label(1:6:2) == 'uwy' => .TRUE.

        read_target(handle) => 12
        read_target(unset) => -1
        read_target(counter) !> must be a pointer
        sum_three(three) => 6
        sum_three(short) !> must be a variable of type
        sum_three(1) !> must be a variable of type
        add_to_host(2) => 102",
    );
}

#[test]
fn strings_that_the_compiler_misdescribes_are_refused() {
    Program::compile("gfortran", "strings.f90").run_to("ready").check(
        "title => 'grid'
        names !> does not describe the type of `names`
        names(2) !> does not describe the type of `names`",
    );
    Program::compile("flang-new-19 -L/usr/lib/llvm-19/lib", "strings.f90").run_to("ready").check(
        "count => 2
        title => <not described by the compiler>
        names !> does not describe the array's elements",
    );
}
