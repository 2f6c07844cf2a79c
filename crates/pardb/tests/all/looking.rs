//! Backtraces, frames, values and memory.

use super::BACKEND;
use crate::harness::*;

fn ends_with(functions: &[&str], tail: &str) -> bool {
    functions.join(" ").ends_with(tail)
}

#[test]
fn an_optimised_stack_has_its_tail_calls_and_lost_arguments() {
    for build in Build::all_of("flow.c").iter().filter(|build| build.is_optimised()) {
        let mut debugger = BACKEND.load_program(&build.path());
        debugger.run("break leaf\nignore 1 2\nrun");
        let stack = debugger.run("bt");
        assert_eq!(stack.functions(), ["leaf", "passes_on", "main"]);
        assert_eq!(
            (stack.only("frames/1/tail_call"), stack.only("frames/1/line")),
            ("true".into(), build.line("tail").to_string())
        );
        assert_eq!(debugger.print("scale"), "2.5");
        // Its register has been used again, so either the caller tells what it passed, or nothing is shown.
        let (inner, outer): (i32, _) =
            (debugger.print("n").parse().unwrap(), stack.only("frames/1/args/0/groups/0/value"));
        assert!(outer == (inner - 1).to_string() || outer == "<optimized out>", "{outer}");
    }
}

#[test]
fn stacks_are_followed_through_handlers_the_vdso_and_wild_calls() {
    for (build, debug_files) in
        Build::all_of("signals.c").iter().zip(["/usr/lib/debug", "/nowhere"].iter().cycle())
    {
        let stack = |mode: &str| {
            let mut pardb = command(PARDB);
            pardb.env("PARDB_DEBUG_DIRS", debug_files);
            let mut debugger = BACKEND.load_program_with(pardb, &format!("{} {mode}", build.path()));
            debugger.run("handle SIGUSR1 noprint\nbreak handler\nrun\nbt")
        };
        let handler = stack("altstack");
        assert_eq!(handler.functions()[..2], ["handler", "<signal handler called>"]);
        assert!(ends_with(&handler.functions(), "raise on_own_stack main"), "{handler:?}");
        let time = stack("vdso");
        assert!(
            time.only("frames/0/module") == "[vdso]"
                && ends_with(&time.functions(), "clock_gettime asks_the_time main"),
            "{time:?}"
        );
        assert_eq!(stack("wild").functions(), ["??", "calls_nothing", "main"]);
    }
}

#[test]
fn a_library_that_was_rebuilt_since_it_was_loaded_is_not_mistaken_for_it() {
    let (plugin, folder) = (Build::of("plugin.c").with("-shared -fPIC"), tempfile::tempdir().unwrap());
    let library = folder.path().join("plugin.so");
    std::fs::copy(plugin.path(), &library).unwrap();
    let mut debugger =
        BACKEND.load_program(&format!("{} {}", Build::of("children.c").path(), library.display()));
    debugger.run(&format!("break children.c:{}\nrun", line_of("children.c", "use_plugin")));
    std::fs::remove_file(&library).unwrap();
    std::fs::copy(plugin.clone().with("-O2").path(), &library).unwrap();
    assert_eq!(debugger.run("step").line(), plugin.line("twice"));
    assert_eq!(debugger.print("n"), "2");
}

#[test]
fn frames_can_be_selected_and_have_their_own_variables() {
    let build = Build::of("flow.c");
    let mut debugger = BACKEND.load_program(&build.path());
    debugger.run("break factorial if n == 1\nrun");
    assert_eq!(debugger.run("up 2").only("args/0/groups/0/value"), "3");
    assert_eq!(debugger.run("down").line(), build.line("recurse"));
    assert_eq!(debugger.print("n"), "2");
    assert_eq!(debugger.run("frame main").line(), build.line("indirect"));
    assert_eq!(debugger.run("info locals").only("variables/0/name"), "total");
    assert!(debugger.error("up").contains("outermost"));
    assert!(debugger.error("frame 99").contains("no frame 99"));
    assert_eq!(debugger.run("bt 2").functions().len(), 2);
    assert_eq!(debugger.run("bt -1").functions(), ["main"]);
    assert_eq!(debugger.run("bt full").only("frames/4/locals/0/name"), "total");
    // A step from an outer frame runs back out to it.
    assert_eq!(debugger.run("frame 2\nnext").line(), build.line("recursed"));
    assert_eq!(debugger.print("n"), "3");
}

#[test]
fn types_memory_and_registers_can_be_looked_at() {
    let build = Build::of("data.c");
    let mut debugger = BACKEND.load_program(&build.path());
    debugger.run(&format!("break {}\nrun", build.at("inspect")));
    let mut text = |line: &str| debugger.run(line).only("text");
    assert_eq!(text("whatis operation"), "int (*)(int, int)");
    assert_eq!(text("whatis &matrix"), "double (*)[2][3]");
    assert_eq!(text("ptype node_t"), "struct node {\n    int key;\n    struct node *next;\n}");
    assert_eq!(text("ptype enum colour"), "enum colour {RED, GREEN = 5, BLUE}");
    assert!(text("x/3dw &ramp[2]").ends_with("<ramp+8>:  2  3  4\n"));
    assert!(text("x/3dw &ramp[2]\n").ends_with("<ramp+20>:  5  6  7\n"));
    assert!(text("x/2xb bytes").ends_with(":  0x01  0x80\n"));
    assert!(text("x/2fg matrix").ends_with(":  1  2.5\n"));
    assert!(text("x/s grid.name").ends_with(":  \"coarse\"\n"));
    assert!(text("disassemble").lines().any(|line| line.starts_with("=>") && line.contains("<inspect+")));
    assert_eq!(text(r#"printf "%s: %.1f, %d\n", grid.name, row[1], n"#), "coarse: 2.5, 42\n");
    assert!(debugger.run("info registers rip").only("value").contains("<inspect+"));
    assert!(debugger.error("x/4x 0").contains("cannot access memory at address 0x0"));
    assert!(debugger.error("print *grid.head->next->next").contains("cannot access memory"));
    assert!(debugger.error("print grid.spcing").contains("it has size, spacing"));
    assert!(debugger.error("print matirx").contains("did you mean `matrix`"));
    // The C library has a private variable of this name.
    assert!(debugger.error("print buffer").contains("no symbol"));
}

#[test]
fn assignments_change_the_program_and_history_keeps_the_past() {
    let build = Build::of("data.c");
    let mut debugger = BACKEND.load_program(&build.path());
    debugger.run(&format!(
        "set $three = 3\nbreak {}\nrun\nprint grid.size\nset var grid.size[0] += $three\nset grid.level = -9",
        build.at("inspect")
    ));
    assert_eq!(
        [debugger.print("$1[0]"), debugger.print("grid.size[0] + $"), debugger.print("$$1")],
        ["4", "11", "4"]
    );
    assert_eq!(
        [debugger.print("grid.level"), debugger.print("grid.flag"), debugger.print("$unset")],
        ["-9", "1", "void"]
    );
    assert_eq!(debugger.run("set print elements 3\nprint ramp").only("value"), "{0, 1, 2...}");
    assert_eq!(debugger.run("continue").stops(), ["0 exit 3"]);
    assert_eq!(debugger.finish().status, 3);
}

#[test]
fn members_and_namespaces_are_in_scope_in_cpp() {
    for build in Build::all_of("shapes.cpp").iter().filter(|build| !build.is_optimised()) {
        let mut debugger = BACKEND.load_program(&build.path());
        debugger.run(&format!("break {}\nrun", build.at("area")));
        assert_eq!(debugger.print("*this"), "{<mesh::Shape> = {sides = 4}, width = 1.5}");
        assert_eq!(
            [debugger.print("sides * width"), debugger.print("created"), debugger.print("mesh::created")],
            ["6", "0", "0"]
        );
        debugger
            .check("area => *Grid::area*\n$_caller_is(\"main\") + 2 * $_any_caller_is(\"scale\", 5) => 1");
        debugger.run("break halve<int>\ncontinue");
        // Neither the program's method nor one of the C++ library is in sight here.
        debugger.check("area !> no symbol\nlength !> no symbol\n$_regex(1) !> only $_caller_is");
        assert!(debugger.run("disassemble area").only("text").contains("<mesh::Grid::area+"));
        assert!(debugger.print("value").ends_with(": 8"));
    }
}

#[test]
fn functions_and_variables_are_found_by_pattern() {
    let mut debugger = BACKEND.load_program(&Build::of("shapes.cpp").path());
    let names = |report: Report| Vec::from_iter(report.groups().iter().map(|own| own["name"].clone()));
    assert_eq!(
        names(debugger.run("info functions al[ev]")),
        ["mesh::halve<double>", "mesh::halve<int>", "scale"]
    );
    assert_eq!(names(debugger.run("info variables ^mesh")), ["mesh::created"]);
    assert!(debugger.error("info functions (").contains("no pattern"));
    debugger.run("rbreak ^mesh::");
    let reached = ["run", "continue", "continue"].map(|command| debugger.run(command).only("frame/function"));
    assert_eq!(reached, ["mesh::Grid::area", "mesh::halve<int>", "mesh::halve<double>"]);
}

#[test]
fn c_s_rules_hold_for_bit_fields_and_a_member_is_taken_of_all_elements() {
    let folder = tempfile::tempdir().unwrap();
    let program = "#include <vector>\n\
        struct Body { char tag; struct { double x; } at; unsigned kind : 3; static int made; };\n\
        int round(int, int) { return 77; }\n\
        std::vector<Body> bodies{{1, {0.5}, 1}, {2, {1.5}, 2}, {3, {4}, 3}};\n\
        int main() { return round(1, 2); }\n";
    std::fs::write(folder.path().join("app.cpp"), program).unwrap();
    let other = "struct Body { static int made; }; int Body::made = 9;";
    std::fs::write(folder.path().join("other.cpp"), other).unwrap();
    run(command("g++").args(["-g", "-o", "app", "app.cpp", "other.cpp"]).current_dir(&folder));
    let mut debugger = BACKEND.load_program(&format!("{}/app", folder.path().display()));
    debugger.check(
        "start
        bodies[0].kind - 2 => -1
        -bodies[0].kind => -1
        bodies.at.x => {0.5, 1.5, 4}
        (bodies[1]@2).at.x => {1.5, 4}
        bodies.at.x + 1 !> gaps
        bodies.end() - bodies.begin() => 3
        bodies[0].made => 9
        round(1, 2) + std::round(1.5) => 79
        M_PI > 3 and INT_MAX + 1L => 1",
    );
    assert_eq!(debugger.run("stats bodies.at.x").only("mean"), "2.0");
}

#[test]
fn list_shows_source_from_wherever_it_has_moved() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "mkdir 'first é' && sed 's/$/\\r/' {} > 'first é/my flow.c' && cd first* && gcc -g 'my flow.c' -o ../flow",
        source("flow.c").display()
    );
    run(command("sh").args(["-ec", &script]).current_dir(&folder));
    let mut debugger = BACKEND.load_program(&format!("{}/flow", folder.path().display()));
    let line = line_of("flow.c", "leaf");
    debugger.run(&format!("break my flow.c:{line}\nrun"));
    let listing = debugger.run("list");
    assert_eq!(
        (listing.get("lines/5/text").as_str(), listing.get("lines/5/ranks").as_str()),
        ("    sink += n; /* @leaf */", "0")
    );
    assert_eq!(debugger.run("list .\n").get("lines/0/line"), (line + 5).to_string());
    assert_eq!(debugger.run("list 2,3").get("lines/1/text"), "#include <stdlib.h>");
    std::fs::rename(folder.path().join("first é"), folder.path().join("second é")).unwrap();
    assert!(debugger.error("directory\nlist main").contains("cannot read"));
    assert!(
        debugger
            .run(&format!("directory {}/second é\nlist main", folder.path().display()))
            .get("lines/5/text")
            .contains("int main")
    );
    let moved = format!(
        "directory\nset substitute-path '{0}/first é' '{0}/second é'\ninfo source",
        folder.path().display()
    );
    assert!(debugger.run(&moved).only("found").ends_with("second é/my flow.c"));
}

#[test]
fn a_cast_between_a_class_and_its_base_moves_the_address() {
    let build = Build::of("bases.cpp");
    let mut debugger = BACKEND.load_program(&build.path());
    debugger.run(&format!("break {}\nrun", build.at("look")));
    let casts = [
        "((Second *)&both)->weight",
        "((Both *)second)->radius",
        "((Second &)both).weight",
        "(Second)both",
        "(long)(Second *)(Both *)0",
    ];
    assert_eq!(casts.map(|cast| debugger.print(cast)), ["2.5", "3", "2.5", "{weight = 2.5}", "0"]);
}

#[test]
fn finish_shows_each_kind_of_result() {
    let build = Build::of("results.c");
    for (function, value) in [
        ("mixed", "{x = 1.5, y = 2.5, count = 7}"),
        ("large", "{words = {1, 2, 3}}"),
        ("extended", "0.333333333333333333342"),
        ("imaginary", "1 + 2i"),
        ("wide", "1180591620717411303424"),
    ] {
        let outcome = BACKEND.run_batch(&[&format!("break {function}"), "run", "finish"], &build.path());
        assert_eq!(outcome.of_kind("stop")[1].only("returned/0/value"), value);
    }
}
