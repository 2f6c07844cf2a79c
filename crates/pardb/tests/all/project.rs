//! The documents against the project that they describe.

use std::collections::BTreeSet;

use crate::harness::*;

#[test]
fn the_crates_use_each_other_as_the_architecture_says() {
    let page = std::fs::read_to_string(xtask::root().join("docs/architecture.md")).unwrap();
    let crates: BTreeSet<_> = std::fs::read_dir(xtask::root().join("crates"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    for name in &crates {
        let row = page
            .lines()
            .find(|line| line.starts_with(&format!("| `{name}` |")))
            .unwrap_or_else(|| panic!("{name} has no row"));
        let documented: BTreeSet<_> = row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        let manifest =
            std::fs::read_to_string(xtask::root().join(format!("crates/{name}/Cargo.toml"))).unwrap();
        let used = manifest
            .lines()
            .take_while(|line| *line != "[dev-dependencies]")
            .filter_map(|line| line.strip_suffix(".workspace = true"))
            .filter(|used| crates.contains(*used));
        assert_eq!(used.collect::<BTreeSet<_>>(), documented, "{name}");
    }
}

#[test]
fn the_demo_finds_its_bug() {
    let (folder, mpi) = (tempfile::tempdir().unwrap(), Mpi::OpenMpi4);
    let [source, script] = ["examples/heat.c", "examples/heat.pardb"].map(|path| xtask::root().join(path));
    run(mpi.compiler("gcc").arg(source).args(["-g", "-lm", "-o", "heat"]).current_dir(&folder));
    let mut pardb = command(PARDB);
    pardb
        .args(["--json", "--batch", "-x"])
        .arg(script)
        .args([&mpi.launcher(), "-n", "4", "./heat"])
        .current_dir(&folder);
    let outcome = Debugger::spawn(&mut pardb).finish();
    let values: Vec<_> = outcome.of_kind("value").iter().map(|report| report.table("value")).collect();
    assert_eq!(values[1..], [&["0-2 0.25", "3 inf"][..], &["0-2 1", "3 0"], &["3 0"]]);
    assert_eq!((outcome.output_of(0, "stdout").as_str(), outcome.status), ("total heat nan\n", 0));
    let shown = block("../README.md", "print rate");
    let (line, session) = shown.trim_start_matches("$ pardb mpirun").split_once('\n').unwrap();
    assert_transcript(session, command(PARDB).current_dir(&folder), &(mpi.launcher() + line));
}

#[test]
fn the_demo_explains_its_deadlock() {
    let (folder, mpi) = (tempfile::tempdir().unwrap(), Mpi::OpenMpi4);
    run(mpi
        .compiler("gcc")
        .arg(xtask::root().join("examples/halo.c"))
        .args(["-g", "-o", "halo"])
        .current_dir(&folder));
    let outcome = unattended(&format!("{} -n 4 {}/halo", mpi.launcher(), folder.path().display()));
    assert_eq!(outcome.one("hang").verdict(), "deadlock 2-3");
    outcome.one("hang").assert_says("message", &["with tag 1"]);
    let line = ["run", &mpi.launcher(), "-n", "4", "./halo"];
    assert_shown(&block("hangs.md", "cycle of waits"), command(PARDB).args(line).current_dir(&folder));
}

/// The block of a page that has this text.
fn block(page: &str, part: &str) -> String {
    let page = std::fs::read_to_string(xtask::root().join("docs").join(page)).unwrap();
    page.split("```").skip(1).step_by(2).find(|block| block.contains(part)).unwrap().trim_start().into()
}

/// In the transcript, `...` stands for any text. `pardb` has its options and its first commands.
fn assert_transcript(transcript: &str, pardb: &mut std::process::Command, line: &str) {
    for typed in transcript.lines().filter(|line| line.starts_with("(pardb")) {
        pardb.args(["-ex", &format!("echo {typed}"), "-ex", typed.split_once(") ").unwrap().1]);
    }
    assert_shown(transcript, pardb.arg("--batch").args(words(line)));
}

/// A page may wrap a long line.
fn assert_shown(transcript: &str, pardb: &mut std::process::Command) {
    let said =
        String::from_utf8(pardb.output().map(|own| [own.stdout, own.stderr].concat()).unwrap()).unwrap();
    let [wanted, flat] = [transcript, &said].map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    let pattern = format!("*{}*", wanted.replace(" ... ", " *").replace("...", "*"));
    assert!(wildmatch::WildMatch::new(&pattern).matches(&flat), "{said}");
}

#[test]
fn the_transcript_about_offloaded_code_is_what_pardb_says() {
    let (folder, offload) = (tempfile::tempdir().unwrap(), Offload::Sycl(Device::IntelCpu));
    let block = block("offload.md", "$ pardb ./blur");
    let (compile, session) = block.split_once("\n$ pardb ./blur\n").unwrap();
    std::fs::copy(xtask::root().join("examples/blur.cpp"), folder.path().join("blur.cpp")).unwrap();
    run(command(xtask::offload::sycl_compiler())
        .args(compile.split_whitespace().skip(2))
        .current_dir(&folder));
    assert_transcript(session, offload.command(PARDB).current_dir(&folder), "./blur");
    assert!(run(offload.command("./blur").current_dir(&folder)).contains("pixel 1,5 is 40, not 30"));
}

#[test]
fn the_other_transcripts_are_what_pardb_says() {
    let folder = tempfile::tempdir().unwrap();
    run(command("gcc").args(["-g", "-o", "hot"]).arg(xtask::root().join("bench/hot.c")).current_dir(&folder));
    assert_transcript(
        &block("commands.md", "i == 50000000"),
        command(PARDB).current_dir(&folder),
        "./hot 60000000",
    );
    let after = |commands: &[&str]| {
        let mut pardb = command(PARDB);
        pardb.args(commands.iter().flat_map(|own| ["-ex", own]));
        pardb
    };
    let spread = Build::of("spread.c").under(Mpi::OpenMpi4);
    let stop = format!("break {}", spread.at("advance"));
    assert_transcript(
        &block("values.md", "print first"),
        &mut after(&[&stop, "run"]),
        &spread.launched(12, ""),
    );
    let hello = Build::of("hello.c").under(Mpi::Debug).launched(2, "");
    assert_transcript(&block("inside-mpi.md", "breakpoint set"), &mut after(&[]), &hello);

    let packaged = Build::of("hello.c").under(Mpi::OpenMpi4).launched(2, "");
    assert_transcript(&block("inside-mpi.md", "dbgsym"), &mut after(&["break meet", "run"]), &packaged);
    let (stop, prefix) = (format!("break {}", Build::of("hello.c").at("name")), Mpi::Debug.prefix());
    assert_transcript(
        &block("inside-mpi.md", "RUNPATH").replace("/opt/mpich-debug", &prefix.to_string_lossy()),
        after(&[&stop, "run"]).env("LD_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu"),
        &hello,
    );
    let shown = block("inside-mpi.md", "$ pardb doctor");
    let (line, said) = shown.trim_start_matches("$ pardb ").split_once('\n').unwrap();
    let program = std::path::PathBuf::from(Build::of("hello.c").under(Mpi::Mpich4).path());
    let folder = program.parent().unwrap();
    assert_shown(
        &said.replace("/home/u", &folder.to_string_lossy()),
        command(PARDB).args(words(line)).current_dir(folder),
    );
}

#[test]
fn the_man_page_and_the_completions_have_the_options_and_commands() {
    let shell = |script: &str| run(command("bash").args(["-c", script, PARDB]));
    let page = shell("$0 --man | groff -man -Tascii -ww -P-cbou 2>&1");
    for part in ["pardb stacks [OPTIONS] JOB", "--gpu-ranks", "info breakpoints", "set scheduler-locking"] {
        assert!(page.contains(part) && !page.contains("troff:"), "{page}");
    }
    for (typed, word) in [("--sysr", "--sysroot\n"), ("doct", "doctor\n"), ("mpirun.op", "mpirun.openmpi\n")]
    {
        let script = format!(
            "COMP_WORDS=(pardb {typed}) COMP_CWORD=1; _pardb_or_launcher pardb {typed} pardb; echo $COMPREPLY"
        );
        assert_eq!(shell(&format!("eval \"$($0 --completions bash)\"; {script}")), word);
    }
}

#[test]
fn a_slip_on_the_command_line_is_explained_and_costs_no_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("solver.c"), "int main;").unwrap();
    for (line, hint) in [
        ("atach 1", "did you mean `pardb attach`?"),
        ("run --report solver.c true", "would overwrite solver.c"),
        ("--timeout 5m true", "without a unit"),
        ("help", "Usage:"),
    ] {
        assert_shown(hint, command(PARDB).args(words(line)).current_dir(&folder));
    }
    assert_eq!(std::fs::read(folder.path().join("solver.c")).unwrap(), b"int main;");
}
