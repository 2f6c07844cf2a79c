//! `stats` and `plot` of values that differ only in their last digits.

use super::Program;
use crate::harness::*;

fn run_as_text(program: &Program, line: &str) -> String {
    let breakpoint = format!("break {}", program.get_location("ready"));
    let commands = [&breakpoint, "run", "echo start\\n", line];
    let output = run(command(PARDB)
        .arg("--batch")
        .args(commands.iter().flat_map(|line| ["-ex", line]))
        .arg(&program.path));
    output.split_once("start\n").unwrap().1.to_owned()
}

#[test]
fn stats_prints_different_values_differently() {
    let program = Program::compile("gcc", "precision.c");
    for (array, expected) in [
        ("field", "3 1 1.00000000003 1.00000000001 0 0"),
        ("tenths", "3 0.1 0.1 0.1 0 0"),
        ("singles", "2 0.100000001 0.5 0.300000001 0 0"),
    ] {
        let table = run_as_text(&program, &format!("stats {array}"));
        let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
        assert!(row.join(" ").ends_with(expected), "{table}");
    }
}

#[test]
fn plot_labels_different_values_differently() {
    let program = Program::compile("gcc", "precision.c");
    let line_plot = run_as_text(&program, "plot field");
    assert!(line_plot.contains("1.00000000003 │") && line_plot.contains("            1 │"), "{line_plot}");
    let heat_map = run_as_text(&program, "plot plane");
    assert!(heat_map.contains("█ 1.0000000000003"), "{heat_map}");

    let directory = tempfile::tempdir().unwrap();
    for array in ["field", "plane"] {
        let path = directory.path().join(format!("{array}.svg"));
        run_as_text(&program, &format!("plot {array} {}", path.display()));
        let image = std::fs::read_to_string(path).unwrap();
        let labels: Vec<_> = image.lines().filter(|line| line.starts_with("1.0000000000")).collect();
        let distinct: std::collections::BTreeSet<_> = labels.iter().collect();
        assert!(labels.len() >= 3 && distinct.len() == labels.len(), "{array}: {labels:?}");
    }
}
