//! Breakpoints in a file that was compiled in another directory.

use super::Program;
use crate::harness::*;

#[test]
fn a_local_path_binds_after_substitute_path() {
    let programs = source("").display().to_string();
    let local_directory = programs.trim_end_matches('/');
    let program =
        Program::compile(&format!("gcc -fdebug-prefix-map={local_directory}=/build/tree"), "precision.c");
    let line = program.get_line("ready");
    for location in [
        format!("{local_directory}/values/precision.c:{line}"),
        format!("tests/programs/values/precision.c:{line}"),
        format!("/build/tree/values/precision.c:{line}"),
        format!("precision.c:{line}"),
    ] {
        let mut debugger = Debugger::start(&program.path);
        let stop = debugger
            .run(&format!("set substitute-path /build/tree {local_directory}\nbreak {location}\nrun"));
        assert_eq!(stop.stops(), [format!("0 breakpoint main {line}")], "{location}");
    }
}
