//! pardb against GDB: the same commands must give the same stops, frames and values.

use std::process::Stdio;

use crate::harness::*;

/// GDB's output for each command.
pub fn gdb(commands: &[String], line: &[String]) -> Vec<String> {
    let settings = ["debug-file-directory /nowhere", "width 0", "breakpoint pending on", "auto-load off"];
    let mut gdb = command("gdb");
    gdb.args(["-nx", "-batch"])
        .args(settings.iter().flat_map(|setting| ["-iex".into(), format!("set {setting}")]));
    gdb.args(commands.iter().flat_map(|one| ["-ex", "echo @@@", "-ex", one])).arg("--args").args(line);
    String::from_utf8_lossy(&gdb.output().unwrap().stdout).split("@@@").skip(1).map(str::to_owned).collect()
}

/// As `leaf:22`, from GDB's backtrace. Frames without lines are left out.
pub fn gdb_frames(backtrace: &str) -> Vec<String> {
    let frame = |line: &str| {
        let function = line.split(" (").next()?.rsplit(' ').next()?;
        Some(format!("{function}:{}", line.rsplit_once(" at ")?.1.rsplit(':').next()?))
    };
    backtrace.lines().filter(|line| line.starts_with('#')).filter_map(frame).collect()
}

pub fn own_frames(stacks: &Report) -> Vec<String> {
    let frames = stacks.frames(0).iter().filter(|frame| frame["line"].is_u64());
    frames.map(|frame| format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"])).collect()
}

/// GDB does not understand how Clang records a tail call.
fn comparable_frames(build: &Build, stacks: &Report) -> Vec<String> {
    let mut stacks = stacks.clone();
    stacks.0["groups"][0]["frames"]
        .as_array_mut()
        .unwrap()
        .retain(|frame| build.compiler != "clang" || frame["tail_call"].is_null());
    own_frames(&stacks)
}

/// Runs the steps in both, and compares the whole stack after each, until `main` is left.
fn compare_walk(build: &Build, steps: &[&str]) -> usize {
    let mut commands = vec!["break main".to_owned(), "run".to_owned()];
    commands.extend(steps.iter().flat_map(|step| [step, "bt"].map(str::to_owned)));
    let theirs = gdb(&commands, &[build.path()]);
    let mut own = command(PARDB);
    let mut own = Debugger::spawn(
        own.args(["--json", &build.path()]).env("PARDB_DEBUG_DIRS", "/nowhere").stdin(Stdio::piped()),
    );
    own.run("break main\nrun");
    let expected = theirs[2..].chunks(2).map(|pair| gdb_frames(&pair[1]));
    let (mut compared, mut depth) = (0, 1);
    for (step, expected) in steps.iter().zip(expected).take_while(|(_, frames)| !frames.is_empty()) {
        // GDB's `next` enters a function that is reached by a tail call, and pardb's does not.
        let is_deeper = std::mem::replace(&mut depth, expected.len()) < expected.len();
        if is_deeper
            && step.starts_with("next")
            && ["passes_on", "leaf"].iter().any(|name| expected[0].starts_with(name))
        {
            break;
        }
        // `finish` in `main` fails in both.
        own.all(step);
        compared += 1;
        assert_eq!(
            comparable_frames(build, &own.run("bt")),
            expected,
            "{build:?}, after {:?}",
            &steps[..compared]
        );
    }
    compared
}

/// In what Clang optimised, GDB's `step` stops in a prologue that its own `break` skips. pardb's skips it too.
fn can_compare_step(build: &Build) -> bool {
    build.compiler == "gcc" || !build.is_optimised()
}

#[test]
fn stepping_through_a_whole_program_stops_where_gdb_does() {
    for build in Build::all_of("flow.c") {
        assert!(!can_compare_step(&build) || compare_walk(&build, &["step"; 250]) > 50);
        let compared = compare_walk(&build, &["next"; 60]);
        assert!(compared > 15, "{build:?}: {compared}");
    }
}

#[test]
fn random_walks_stop_where_gdb_does() {
    let seeds = std::env::var("PARDB_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    for build in Build::all_of("flow.c") {
        let mut kinds = vec!["next", "next", "next 2", "finish"];
        kinds.extend(if can_compare_step(&build) {
            ["step"; 3]
        } else {
            ["advance leaf", "advance factorial", "next"]
        });
        // Where several inlined calls interleave, the two may show one line at different instructions.
        kinds.extend((!build.is_optimised()).then_some("nexti"));
        let walk = |seed| {
            let mut random = Random(seed);
            compare_walk(&build, &(0..60).map(|_| kinds[random.below(kinds.len())]).collect::<Vec<_>>())
        };
        assert!((0..seeds).map(walk).sum::<usize>() > 10 * seeds as usize);
    }
}

#[test]
fn breakpoints_stop_as_often_and_where_gdb_s_do() {
    for build in Build::all_of("flow.c") {
        let mut commands = vec![
            "break leaf".to_owned(),
            "break factorial".into(),
            format!("break {}", build.at("recursed")),
            "run".into(),
        ];
        commands.extend(["bt", "continue"].repeat(14).into_iter().map(str::to_owned));
        let theirs = gdb(&commands, &[build.path()]);
        let expected: Vec<_> =
            theirs.iter().map(|output| gdb_frames(output)).filter(|frames| !frames.is_empty()).collect();
        let own = batch(&commands.iter().map(String::as_str).collect::<Vec<_>>(), &build.path());
        assert_eq!(
            own.of_kind("stacks")
                .into_iter()
                .map(|stacks| comparable_frames(&build, stacks))
                .collect::<Vec<_>>(),
            expected,
            "{build:?}"
        );
        assert!(expected.len() >= 9);
    }
}

#[test]
fn values_print_as_in_gdb() {
    let expressions = "grid;grid.head;*grid.head->next;&grid.size;grid.name;grid.level;grid.as_float;matrix;matrix[1];&matrix[1][2];\
        zeros;ramp;ramp[10]@4;*ramp@3;padded;greeting;*greeting;bytes;huge;access;truth;third;infinite;private_value;operation;add;\
        *operation;n;squares;row[1];copy.size;copy.colour;GREEN;(enum colour)6;(enum colour)9;sizeof(struct grid);sizeof squares;\
        (char)grid.size[1];(node_t *)grid.head;((struct node *)&second)->key;*(unsigned char *)&third;matrix[0][1] * 2 + n;\
        &ramp[7] - ramp;huge / 3 > 1 ? 'y' : 'n';-n % 5;1.0 / 4;third * 3;/x grid.size;/x private_value;/t 10;/o 8;/c 65;\
        /d bytes;/u (short)-1;/z 255;/a &first;'data.c'::private_value;&padded[1]";
    for compiler in ["gcc", "clang"] {
        let build = Build { compiler, ..Build::of("data.c") };
        let prints = expressions.split(';').map(|expression| format!("print {expression}"));
        let commands: Vec<_> =
            [format!("break {}", build.at("inspect")), "run".into()].into_iter().chain(prints).collect();
        let mut own = Debugger::start(&build.path());
        own.run(&commands[..2].join("\n"));
        for (command, theirs) in commands.iter().zip(gdb(&commands, &[build.path()])).skip(2) {
            let expected =
                theirs.trim_end().split_once(" = ").unwrap_or_else(|| panic!("GDB cannot {command}")).1;
            assert_eq!(own.run(command).only("value"), expected, "{compiler}: {command}");
        }
    }
}
