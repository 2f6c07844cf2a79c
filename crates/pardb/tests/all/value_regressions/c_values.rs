//! SIMD vectors, conversions, variable-length arrays, protected memory and GDB's variables.

use super::Program;
use crate::harness::*;

#[test]
fn vector_operators_and_calls_agree_with_the_compiler() {
    for compiler in ["gcc", "clang"] {
        let program = Program::compile(compiler, "simd.c");
        let mut debugger = program.run_to("ready");
        program.check_compiled_results(&mut debugger);
        debugger.check(
            "upper - lower => {9, 18}
            upper + 1 => {11, 21}
            get_variadic(1, weights) => {1, 2, 3, 4}
            lower *= upper => {10, 40}
            upper + weights !> vectors of one type
            counts + 0.5 !> cannot combine double
            weights * 0.1 !> would change its value
            upper % lower !> needs integers
            upper[2] !> outside the array
            *upper !> is not a pointer
            upper ? 1 : 0 !> a vector is not one number
            (long)upper !> cannot convert
            counts = weights !> cannot convert
            get_first(wrapped) !> does not pass or return",
        );
    }
}

#[test]
fn conversions_keep_values_and_not_bits() {
    for compiler in ["gcc", "clang"] {
        let program = Program::compile(compiler, "conversions.c");
        let mut debugger = program.run_to("ready");
        program.check_compiled_results(&mut debugger);
        debugger.check(
            "pair = weight !> cannot convert
            weight = 2.5 !> cannot convert
            pair => {first = 1, second = 2}",
        );
        for (expression, expected) in [("bit_pattern", "2.5"), ("0x40200000", "2.5"), ("small", "3")] {
            assert_eq!(debugger.run(&format!("print/f {expression}")).only("value"), expected);
        }
    }
}

#[test]
fn decimal_floats_are_decoded() {
    Program::compile("gcc", "conversions.c").run_to("ready").check(
        "price => 2.5
        cents => 0.07
        rate => 1.250
        debt => -9.999999999999999E+18
        converted = price => 2.5
        (float)cents => 0.0700000003
        (long double)rate => 1.25
        small = price => 2
        double_price(price) => 5.0
        price + 1 !> does not compute with _Decimal64
        price = 1.5 !> does not convert double to _Decimal64",
    );
}

#[test]
fn variable_length_members_have_their_bounds_and_offsets() {
    Program::compile("gcc", "vla_member.c").run_to("ready").check(
        "packet => {tag = 1, payload = {5, 6, 7}, weight = 0.5, grid = {{0, 0}, {1, -1}, {2, -2}}}
        pointer->payload => {5, 6, 7}
        pointer->grid[2][1] => -2
        sizeof(packet) == size => 1",
    );
}

#[test]
fn memory_without_read_permission_is_readable() {
    Program::compile("gcc", "protected_page.c").run_to("ready").check(
        "*page => 42
        (page[0]@1024)[1023] => 7
        page[1024] !> cannot access memory",
    );
}

#[test]
fn breakpoint_numbers_and_the_exit_code_are_variables() {
    let program = Program::compile("gcc", "protected_page.c");
    let mut debugger = program.run_to("ready");
    debugger.check(
        "$bpnum => 1
        break main
        $bpnum => 2
        $_hit_bpnum => 1
        $_exitcode => void
        $_hit_locno !> not supported
        $bpnum = 4 !> cannot be changed
        continue
        $_exitcode => 3",
    );
}

#[test]
fn a_clang_region_sees_shared_variable_length_arrays_and_its_loop_index() {
    let program = Program::compile("clang -fopenmp", "shared_vla.c");
    let location = program.get_location("body");
    let outcome = batch(&[&format!(r#"dprintf {location},"%d\n", i"#), "run"], &program.path);
    let mut indexes: Vec<u32> =
        outcome.output_of(0, "log").lines().map(|line| line.parse().unwrap()).collect();
    indexes.sort_unstable();
    assert_eq!(indexes, Vec::from_iter(0..8));

    let mut debugger = Debugger::start(&program.path);
    let stop = debugger.run(&format!("break {location} if i == 5 && values[4] == 18\nrun"));
    assert_eq!(stop.line(), program.get_line("body"));
    debugger.check(
        "i => 5
        values => {*, *, *, *, 18, -1, -1, -1}
        grid => {{0, 1, 2, 3, 4, 5, 6, 7}, {0, 1, 2, 3, 4, 5, 6, 7}}
        offset => 10",
    );
}
