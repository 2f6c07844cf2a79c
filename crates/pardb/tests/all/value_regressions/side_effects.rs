//! What must leave the program as it is: unevaluated operands, and assignments to copies.

use super::Program;

#[test]
fn unevaluated_operands_have_no_side_effects() {
    let program = Program::compile("gcc", "side_effects.c");
    let mut debugger = program.run_to("ready");
    debugger.check(
        "set $count = 0
        sizeof(samples[cursor++]) => 8
        sizeof(cursor = 5) => 4
        sizeof(cell.flag += 1) => 4
        sizeof(advance()) => 4
        sizeof(copy_cell().corners) => 12
        sizeof(samples[advance()] + 1 / cursor) => 8
        sizeof($count++) + sizeof($rbx = 1) => 12
        sizeof(null_cell->next->next->mass) => 8
        sizeof(samples[0]@(cursor += 2)) => 16
        sizeof(samples[0]@advance()) !> depends on the result of a call
        _Alignof(samples[cursor++]) => 8
        alignof(struct cell) + __alignof__(header) => 9
        alignof(aligned_int) => 32
        (typeof(samples[cursor++]))1 / 2 => 0.5
        1 ? 2 : cursor++ => 2
        0 ? advance() : 3 => 3
        0 && cursor++ => 0
        1 || advance() => 1
        misspelt(cursor++) !> no symbol `misspelt`
        $count => 0
        cursor => 0",
    );
    for (question, expected) in [
        ("whatis cursor++", "int"),
        ("whatis $count = 2.5", "double"),
        ("whatis advance() + 1.0", "double"),
        ("whatis null_cell->next->corners", "int [3]"),
        ("ptype samples[cursor = 2]", "double"),
    ] {
        let text = debugger.run(question).only("text");
        assert!(text.ends_with(expected), "{question}: {text}");
    }
    debugger.check("$count => 0");
    debugger.assert_runs_on_unharmed();
}

#[test]
fn assignments_to_copies_do_not_reach_the_program() {
    let program = Program::compile("gcc", "side_effects.c");
    let mut debugger = program.run_to("ready");
    debugger.check(
        "cell => {mass = 2.5, owner = 3, *
        samples => {1, 2, 3, 4}
        $1.owner = 9 !> history value
        $1.flag++ !> history value
        $2[1] = 9 !> history value
        *$2 = 9 !> history value
        $2[0]@2 = samples[2]@2 !> history value
        clear_first($2) => 1
        &$1 == &cell => 1

        set $saved = cell
        set $saved.owner = 99
        set $saved.flag = 14
        set $saved.corners[1] += 10
        $saved.mass++ => 2.5
        *$saved.corners = 0 => 0
        (1 ? $saved : cell).corners[2] = 8 => 8
        $saved => {mass = 3.5, owner = 99, flag = 6, corners = {0, 15, 8}, next = * <neighbour>}
        $saved.corners[3] = 1 !> outside the array
        (&$saved)->owner = 1 !> has no address
        *($saved.corners + 1) = 1 !> has no address
        ($saved.corners[0]@2)[1] = 1 !> has no address
        set $second = $saved
        set $second.owner = 1
        $saved.owner => 99
        set $array = samples
        set $array[1] = 7
        clear_first($array) => 1
        $array => {1, 7, 3, 4}
        $large = large !> limit of 1 MiB

        $saved.next->owner = 8 => 8
        set $pointer = &neighbour
        set $pointer->mass = 4
        neighbour.owner + neighbour.mass => 12",
    );
    debugger.assert_runs_on_unharmed();
}

#[test]
fn copies_of_cpp_objects_do_not_reach_the_program() {
    let program = Program::compile("g++", "copies.cpp");
    let mut debugger = program.run_to("ready");
    debugger.check(
        r#"alias => (Counter &) @*: {count = 5}
        sizes => *{1, 2, 3}
        *shape => *side = 2}
        $1.count = 0 !> history value
        $1.increment() => 6
        $2[0] = 0 !> history value
        $2.front() = 0 !> history value
        $3.get_sides() => 4
        set var counter.count = 6
        set var square.side = 3
        $1.count + $3.side => 7
        set var counter.count = 5

        sizeof(sizes[7]) => 4
        set $counter = counter
        call reset($counter)
        $counter.increment() => 6
        static_cast<Counter &>($counter).count = 2 => 2
        $counter.get() => 2
        set $sizes = sizes
        $sizes.size() => 3
        $sizes[0] = 0 !> shallow copy
        $sizes.at(0) = 0 !> shallow copy
        set $name = file_name
        $name[0] = 'x' !> shallow copy
        $name.clear() !> cannot be passed
        set $owned = owned
        $owned->count = 9 => 9

        file_name.substr(0, 4) => "mesh"
        file_name.substr(5) !> default arguments
        file_name.compare("mesh.h5") => 0"#,
    );
    debugger.assert_runs_on_unharmed();
}
