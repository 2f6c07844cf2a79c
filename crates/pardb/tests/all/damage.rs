//! Damaged files and seeded nonsense go through the real commands, under a cap on memory and time.
//! `PARDB_FUZZ_SCALE=20` makes twenty times as many cases.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use crate::harness::*;

fn cases(usual: usize) -> std::ops::Range<usize> {
    0..usual * std::env::var("PARDB_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// pardb may refuse anything, but it has to end by itself, and with its agent alive.
fn assert_survives(folder: &Path, arguments: &[&str], input: &[u8]) {
    let mut pardb = command("prlimit");
    pardb.env("PARDB_DEBUG_DIRS", folder);
    pardb
        .args(["--data=1000000000", "timeout", "-s", "KILL", "100", PARDB])
        .args(arguments)
        .current_dir(folder);
    let mut child = pardb.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(input));
        child.wait_with_output().unwrap()
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    let has_broken = ["panicked", "agent has died", "allocation of", "overflowed"]
        .iter()
        .any(|sign| errors.contains(sign));
    let is_whole = !has_broken && output.status.code().is_some_and(|code| code != 137);
    assert!(
        is_whole,
        "{arguments:?}: {}\n{}",
        output.status,
        errors.lines().rev().take(30).collect::<Vec<_>>().join("\n")
    );
}

/// Changes bytes in `range`, and now and then cuts the file short.
fn write_damaged(path: &Path, whole: &[u8], range: std::ops::Range<usize>, random: &mut Random) {
    let mut bytes = whole.to_vec();
    for _ in 0..[3, 30, 100][random.below(3)] {
        bytes[range.start + random.below(range.len())] =
            [0, 0xff, 0x7f, random.below(256) as u8][random.below(4)];
    }
    bytes.truncate(if random.below(8) == 0 { range.start + random.below(range.len()) } else { whole.len() });
    // A file that this process has open for writing could not be run.
    let draft = path.with_extension("draft");
    std::fs::write(&draft, bytes).unwrap();
    run(command("install").arg(draft).arg(path));
}

const SESSION: &[u8] = b"break leaf if n > 2\nbreak flow.c:30\nrun\nbt full\nstep\nnext\nfinish\ninfo locals\ninfo breakpoints\n\
    ptype main\nlist\ndisassemble\ninfo sharedlibrary\ndoctor\n";

#[test]
fn damaged_programs_and_debug_files() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(6));
    let (folder, program) = (folder.path(), Build::of("flow.c").with("-O2").path());
    let whole = std::fs::read(&program).unwrap();
    for case in cases(45) {
        // The headers, or the debug information and the symbols, which come after all that runs.
        let range = if case % 3 == 0 { 0..1024 } else { whole.len() * 2 / 3..whole.len() };
        write_damaged(&folder.join("flow"), &whole, range, &mut random);
        assert_survives(folder, &["--timeout", "5", "./flow"], SESSION);
    }
    let split = format!(
        "objcopy --only-keep-debug {program} whole; objcopy --compress-debug-sections whole packed; strip -o flow {program}"
    );
    run(command("sh").args(["-ec", &split]).current_dir(folder));
    let notes = run(command("readelf").args(["-n", &program]));
    let id = notes.split("Build ID: ").nth(1).unwrap().split_whitespace().next().unwrap();
    let place = folder.join(format!(".build-id/{}/{}.debug", &id[..2], &id[2..]));
    std::fs::create_dir_all(place.parent().unwrap()).unwrap();
    for case in cases(30) {
        let whole = std::fs::read(folder.join(["whole", "packed"][case % 2])).unwrap();
        write_damaged(&place, &whole, 1024..whole.len(), &mut random);
        assert_survives(folder, &["--timeout", "5", "./flow"], SESSION);
    }
}

#[test]
fn damaged_cores() {
    let (folder, mut random, build) = (tempfile::tempdir().unwrap(), Random(7), Build::of("flow.c"));
    let folder = folder.path();
    scripted(folder, &format!("pardb -ex 'break leaf' -ex run -ex 'gcore whole' {}", build.path()));
    let whole = std::fs::read(std::fs::read_dir(folder).unwrap().next().unwrap().unwrap().path()).unwrap();
    for case in cases(45) {
        // The headers and the notes, anything, or the stack.
        let range = [0..6000, 0..whole.len(), whole.len() - 30_000..whole.len()][case % 3].clone();
        write_damaged(&folder.join("core"), &whole, range, &mut random);
        let commands = b"thread apply all bt full\ninfo registers\ninfo sharedlibrary\nwhy\nx/9i $pc\n";
        assert_survives(folder, &["core", &build.path(), "core"], commands);
    }
}

#[test]
fn damaged_debug_information_of_cpp_and_fortran_and_of_split_units() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(11));
    let session = b"break visit if i == 9 && next->u > samples[1]\nbreak visit\nrun\nbt full\nprint *this\nprint swarm\nprint u\n\
        print samples\nptype other\nstats table\nstep\nfinish\ninfo breakpoints\n";
    let folder = folder.path();
    let damaged = "unit.dwo";
    for (compile, name) in [("g++", "conditions.cpp"), ("gfortran", "conditions.f90")] {
        let script = format!(
            "{compile} -g -gsplit-dwarf -c {} -o unit.o; {compile} unit.o -o program",
            source(name).display()
        );
        run(command("sh").args(["-ec", &script]).current_dir(folder));
        let whole = std::fs::read(folder.join(damaged)).unwrap();
        for _ in cases(15) {
            write_damaged(&folder.join(damaged), &whole, 64..whole.len() / 2, &mut random);
            assert_survives(folder, &["--timeout", "5", "./program", "values"], session);
        }
    }
}

/// Containers, Python's frames, the recorder's record and the loader's list, after a program has written all over them.
#[test]
fn damaged_memory() {
    let containers = Build::of("containers.cpp").with("-std=c++20");
    let hello = Build::of("hello.c").under(Mpi::Debug);
    let programs = [
        (containers.path(), containers.at("ready"), containers.path()),
        (hello.path(), "PMPI_Barrier".into(), hello.launched(1, "")),
        (
            "/usr/bin/python3".into(),
            "getppid".into(),
            "/usr/bin/python3 -S -c 'import os; (lambda: os.getppid())()'".into(),
        ),
    ];
    each_in_parallel(programs.into_iter().zip(12..), |((program, place, line), seed)| {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(seed));
        let folder = folder.path();
        scripted(folder, &format!("pardb -ex 'break {place}' -ex run -ex 'gcore whole' {line}"));
        let whole = std::fs::read(folder.join("whole.0")).unwrap();
        let words = whole.as_chunks::<8>().0;
        // The headers and the notes stay as they are.
        let used = Vec::from_iter((8192..words.len()).filter(|&index| words[index] != [0; 8]));
        for case in cases(12) {
            let mut damaged = words.to_vec();
            for _ in 0..used.len() / [10, 100, 1000][case % 3] {
                let [place, other] = [(); 2].map(|()| used[random.below(used.len())]);
                damaged[place] = [words[other], [0xff; 8], [0; 8], [1, 1, 1, 1, 0, 0, 0, 0]][random.below(4)];
            }
            std::fs::write(folder.join("core"), damaged.as_flattened()).unwrap();
            assert_survives(
                folder,
                &["core", &program, "core"],
                b"bt full\ninfo locals\nwhy\ninfo mpi\ninfo sharedlibrary\n",
            );
        }
    });
}

fn nonsense(random: &mut Random, pieces: &str, most: usize) -> String {
    let pieces: Vec<_> = pieces.split('|').collect();
    (0..random.below(most + 1)).map(|_| pieces[random.below(pieces.len())]).collect()
}

const PIECES: &str = " | | |0|1|-1|4294967296|99999999999999999999|0x|1e9|n|leaf|flow.c|:|::|'|\"|\\|,|*|/|/3xg|/s|[|]|(|)|-|$|%|%s|%9d|é|if |all|workitem |=|@|<|.";

#[test]
fn nonsense_at_the_prompt() {
    let commands = "break|tbreak|dprintf|condition|ignore|delete|clear|enable|watch|catch|handle|print|printf|x|display|ptype|list|\
        disassemble|frame|up|thread|thread apply|bt|focus|info|info line|info registers|set|set print|show|skip|stats|diff|help|\
        breakpoint set -n|breakpoint set -f|frame select|frame variable|expression|image lookup|memory read|plot|save|set args|[0]|[";
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(8));
    for _ in cases(3) {
        let line =
            |_| format!("{} {}\n", nonsense(&mut random, commands, 1), nonsense(&mut random, PIECES, 7));
        let lines = (0..3000).map(line).filter(|own| !own.starts_with(' '));
        let script = format!("break leaf\nrun\n{}", String::from_iter(lines));
        assert_survives(folder.path(), &[&Build::of("flow.c").path()], script.as_bytes());
    }
}

#[test]
fn nonsense_after_run() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(15));
    let line = |_| format!("start {}\n", nonsense(&mut random, " | |a|é|2|>|>>|<|&|'|\"|\\|&1", 7));
    assert_survives(
        folder.path(),
        &[&Build::of("flow.c").path()],
        String::from_iter(cases(100).map(line)).as_bytes(),
    );
}

#[test]
fn nonsense_in_launcher_lines_and_host_files() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(9));
    let pieces = "-n |-np |--host |--hostfile hosts |-f hosts |--app hosts |--multi-prog hosts |-x |-env |: |--mca |-N|--nodes=|--|-|2 |\
        localhost|,|:|[|]|1-3|=|é|/bin/true |env |apptainer exec |bwrap |\n|\r\n|#|slots=| | ";
    std::fs::write(folder.path().join("srun"), "").unwrap();
    for _ in cases(150) {
        std::fs::write(folder.path().join("hosts"), nonsense(&mut random, pieces, 20)).unwrap();
        let line = format!(
            "{} {}",
            ["mpirun.openmpi", "mpiexec.mpich", "srun"][random.below(3)],
            nonsense(&mut random, pieces, 9)
        );
        // The line is read, and nothing is launched.
        assert_survives(folder.path(), &Vec::from_iter(line.split(' ')), b"break main\n");
    }
}

#[test]
fn nonsense_from_an_editor() {
    let requests = "setBreakpoints|setFunctionBreakpoints|setDataBreakpoints|dataBreakpointInfo|stackTrace|source|exceptionInfo|\
        scopes|variables|setVariable|evaluate|disassemble|completions|threads";
    let names = "threadId frameId variablesReference start count levels startFrame line column text expression name value \
        memoryReference offset instructionOffset instructionCount sourceReference";
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(10));
    let framed = |command: &str, arguments: serde_json::Value| {
        let body = serde_json::json!({"seq": 1, "command": command, "arguments": arguments}).to_string();
        format!("Content-Length: {}\r\n\r\n{body}", body.len())
    };
    let mut input = framed(
        "launch",
        serde_json::json!({"command": [Build::of("flow.c").path()], "options": ["-ex", "start"]}),
    );
    for _ in cases(2000) {
        let field = |name: &str| {
            let number = [0, 1, 1, 2, 5000, u64::from(u32::MAX), u64::MAX][random.below(7)];
            (
                name.to_owned(),
                if random.below(3) == 0 { nonsense(&mut random, PIECES, 4).into() } else { number.into() },
            )
        };
        let mut arguments: serde_json::Map<_, _> = names.split_whitespace().map(field).collect();
        arguments.insert("breakpoints".into(), serde_json::json!([arguments]));
        arguments.insert("source".into(), serde_json::json!({"path": "flow.c"}));
        input += &framed(&nonsense(&mut random, requests, 1), arguments.into());
    }
    assert_survives(folder.path(), &["dap"], input.as_bytes());
    for _ in cases(20) {
        let frames = nonsense(
            &mut random,
            "Content-Length:| |2|-1|99999999999999999999|999999999999|\r\n|\r\n|\n|{}|{|[|é",
            60,
        );
        assert_survives(folder.path(), &["dap"], frames.as_bytes());
    }
}
