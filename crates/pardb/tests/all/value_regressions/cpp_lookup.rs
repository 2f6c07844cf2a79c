//! Name lookup and overload resolution in C++.

use super::Program;
use crate::harness::*;

const COMPILERS: [&str; 2] = ["g++ -std=c++17", "clang++ -std=c++17 -fstandalone-debug"];

#[test]
fn calls_select_the_overload_that_the_compiler_selects() {
    for compiler in COMPILERS {
        let program = Program::compile(compiler, "overloads.cpp");
        let mut debugger = program.run_to("ready");
        program.check_compiled_results(&mut debugger);
        debugger.check(
            "scale_value(1.0) !> may have default arguments
            mix(1, 1) !> ambiguous
            get_code(3ul) !> ambiguous
            grid.resize(1.5) !> no copy of `Grid::resize`
            get_size(2.5) !> instance for these argument types
            get_normal(&grid) !> no symbol `get_normal`
            mesh::get_normal(&grid) !> fit none of",
        );
        debugger.check(if compiler.starts_with("clang") {
            "leaf.hidden(1) !> Clang does not record\nleaf.merged(1) !> Clang does not record"
        } else {
            "leaf.hidden(1) => 2\nleaf.merged(1) => 1"
        });
        program.continue_to(&mut debugger, "method");
        debugger.check(
            "inherited(1) => 1
            ::inherited(1) => 2
            Root::get_kind() => 1
            get_other() => 1",
        );
    }
}

#[test]
fn functions_without_debug_information_are_called_only_if_their_arguments_are_known() {
    Program::compile("clang++", "no_debug.cpp").run_to("ready").check(
        "tile.expand() !> does not declare it
        get_code(1) !> cast the call
        (int)get_code(1) => 1
        (int)get_code(1.0f) => 2
        (float)halve(5.0f) => 2.5",
    );
}

#[test]
fn a_virtual_call_works_where_clang_only_declares_the_class() {
    Program::compile("clang++ -std=c++17", "overloads.cpp").run_to("ready").check("base->get_kind() => 6");
}

#[test]
fn a_demangled_template_signature_is_a_location() {
    for compiler in COMPILERS {
        let program = Program::compile(compiler, "overloads.cpp");
        let mut debugger = Debugger::start(&program.path);
        let stop = debugger.run("break 'double* relax<double>(int)'\nrun");
        assert_eq!(stop.line(), program.get_line("relax"));
        debugger.check("sweep_count => 3");
    }
}

#[test]
fn usings_apply_in_their_scopes_and_from_their_lines() {
    let expectations = [
        ("nested", "depth => 30\nwidth => 400\nlevel => 1\n::width => 300"),
        ("first_directive", "level => 1\nrefine(1.0) => 1\nwidth => 300"),
        ("both_directives", "level !> ambiguous\nrefine(1) => 1\nrefine(1.0) => 2\nfine::level => 2"),
        ("before_declaration", "width => 300\nlevel !> no symbol"),
        ("inner_declaration", "depth => 10\nwidth => 200"),
        ("transitive", "level => 2\nheight => 7\ndepth => 5\nchained::level => 2\nchained::height => 7"),
        ("after_blocks", "depth => 5\nlevel !> no symbol\nalias::level => 1\nalias::refine(1) => 1"),
    ];
    for compiler in COMPILERS {
        let program = Program::compile(compiler, "using.cpp");
        let mut debugger = Debugger::start(&program.path);
        debugger.run("break main\nrun");
        for (marker, table) in expectations {
            program.continue_to(&mut debugger, marker);
            debugger.check(table);
        }
    }
}

/// GCC before version 13 does not record the line of a using, and here the source cannot supply it.
#[test]
fn usings_without_source_are_right_or_refused() {
    let program =
        Program::compile(&format!("g++ -fdebug-prefix-map={}=/missing", source("").display()), "using.cpp");
    let mut debugger = Debugger::start(&program.path);
    debugger.run(&format!("break using.cpp:{}\nrun", program.get_line("first_directive")));
    debugger.check("level => 1");
    debugger.run(&format!("break using.cpp:{}\ncontinue", program.get_line("before_declaration")));
    let version = run(command("g++").arg("-dumpversion"));
    let has_lines = version.trim().split('.').next().unwrap().parse::<u32>().unwrap() >= 13;
    debugger.check(if has_lines { "width => 300" } else { "width !> write ::fine::width or ::width" });
}
