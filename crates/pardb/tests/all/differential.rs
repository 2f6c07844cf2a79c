//! Every frame, argument and local of real optimised programs against GDB's, at seeded places. pardb reads the live
//! process, and GDB a core of the same moment. `PARDB_STOPS=300` takes more places than the usual.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::{Child, Stdio};

use crate::harness::*;

/// Both show raw members, and each array up to this length.
const SHARED_SETTINGS: [&str; 3] =
    ["set print elements 60", "set print repeats unlimited", "set print raw-values on"];

struct Gdb {
    child: Child,
    lines: Lines,
    program: String,
    core: Option<String>,
}

impl Gdb {
    fn start(program: &str) -> Self {
        let own = [
            "set auto-load off",
            "set debug-file-directory /nowhere",
            "set width 0",
            "set print static-members off",
            "set print max-depth 20",
            "set max-value-size unlimited",
            "set print frame-arguments none",
            "set prompt",
        ];
        let mut gdb = command("gdb");
        gdb.args(["-nx", "-q"])
            .args(own.iter().chain(&SHARED_SETTINGS).flat_map(|setting| ["-iex", setting]))
            .arg(program);
        let mut child =
            gdb.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = Lines::silent(child.stdout.take().unwrap());
        Self { child, lines, program: program.into(), core: None }
    }

    fn load_core(&mut self, core: &str) {
        self.core = None;
        self.run(&format!("core-file {core}")).expect("GDB crashed while loading the core");
        self.core = Some(core.into());
    }

    /// Returns the output of a command, or `None` if it crashed GDB, which is then restarted on the same core.
    fn run(&mut self, line: &str) -> Option<Vec<String>> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}\necho \\n@@@\\n").unwrap();
        let lines = std::iter::repeat_with(|| self.lines.next());
        let output: Option<Vec<_>> = lines.take_while(|line| line.as_deref() != Some("@@@")).collect();
        if output.is_none() {
            let core = self.core.take()?;
            *self = Self::start(&self.program);
            self.load_core(&core);
        }
        output
    }

    /// Returns the value of the variable `name` in a frame. `format` is empty, or as in `print/d`.
    fn print(&mut self, level: &str, format: &str, name: &str) -> Option<String> {
        let value = self.run(&format!("frame apply level {level} -q output{format} {name}"))?.concat();
        // Unlike `info locals`, `output` puts a pointer's type in parentheses before it.
        let mut depth = 0;
        let type_length = value.find(|character| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            depth == 0 && character == ' '
        });
        let pointer = type_length.filter(|_| value.starts_with('(')).map(|length| &value[length + 1..]);
        let is_address = |text: &&str| text.trim_start_matches('@').starts_with("0x");
        Some(pointer.filter(is_address).unwrap_or(&value).to_owned())
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

#[derive(Debug, Default)]
struct Counts {
    stops: usize,
    variables: usize,
    /// The variables that crash GDB, as some without a value yet do. All others of their frames are compared.
    gdb_crashes: Vec<String>,
    frames: usize,
    /// Of scalars, also those inside records and arrays.
    shown_by_gdb: usize,
    equal: usize,
    only_pardb: usize,
    wrong: Vec<String>,
    missing: Vec<String>,
}

/// The scalars of a value by their places in it, with nothing for one that is not shown.
fn scalars(text: &str, is_fortran: bool) -> BTreeMap<Vec<u32>, Option<String>> {
    let (mut found, mut place, mut own) = (BTreeMap::new(), vec![0], String::new());
    let (mut quote, mut is_escaped, mut angles) = (None, false, 0);
    let mut end = |place: &[u32], own: &mut String| {
        let text = std::mem::take(own);
        // What is left out: a member's name, a symbol, and the end of a string, where the two cut at different lengths.
        let value = text
            .split_once(" = ")
            .filter(|own| !own.0.contains('"'))
            .map_or(&*text, |own| own.1)
            .trim()
            .trim_end_matches("...");
        let value = value.rsplit_once(": ").filter(|own| own.0.starts_with('@')).map_or(value, |own| own.1);
        let is_absent = value.starts_with('<') || value.contains("<optimized out>");
        let plain = value.split(" <").next().unwrap().split(" \"").next().unwrap();
        let plain: String = plain
            .replace("std::", "")
            .chars()
            .take_while(|next| next.is_ascii() && *next != '\\')
            .take(40)
            .collect();
        if !plain.is_empty() && !text.trim_end().ends_with(['=', ':']) {
            found.insert(place.to_vec(), (!is_absent).then_some(plain));
        }
    };
    // GDB adds the bits of a NaN, in what would pass for a list of Fortran's.
    let mut pieces = text.split("nan(0x");
    let first = pieces.next().unwrap().to_owned();
    let text = pieces.fold(first, |all, own| all + "nan" + own.split_once(')').map_or("", |own| own.1));
    for next in text.chars() {
        let (open, close) = if is_fortran { ('(', ')') } else { ('{', '}') };
        match next {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != next),
            '"' | '\'' if angles == 0 => quote = Some(next),
            '<' => angles += 1,
            '>' if angles > 0 && !own.ends_with('-') => angles -= 1,
            _ if angles > 0 => {}
            _ if next == open || next == close || next == ',' => {
                end(&place, &mut own);
                if next == open {
                    place.push(0);
                } else if next == ',' || place.len() > 1 && place.pop().is_some() && is_fortran {
                    *place.last_mut().unwrap() += 1;
                }
                continue;
            }
            _ => {}
        }
        own.push(next);
    }
    end(&place, &mut own);
    found
}

impl Counts {
    /// `their_integers` is GDB's value with each logical as an integer, if it has any that is true.
    fn compare_value(&mut self, what: &str, own: &str, theirs: &str, their_integers: &str, is_fortran: bool) {
        self.variables += 1;
        let their_integers = scalars(their_integers, is_fortran);
        let (own_scalars, their_scalars) =
            (scalars(own, is_fortran), scalars(&theirs.replace(", <No data fields>", ""), is_fortran));

        for (place, their) in &their_scalars {
            // A reference that leads nowhere has no value.
            let Some(their) = their.as_ref().filter(|their| !their.starts_with('@')) else { continue };
            let describe = || {
                format!(
                    "{what}: at {place:?} {:?} against {their}, in {own:.500} against {theirs:.500}",
                    own_scalars.get(place)
                )
            };
            self.shown_by_gdb += 1;
            match own_scalars.get(place).and_then(Option::as_ref) {
                // Where one has stopped at an escape or a limit, the other may go on.
                Some(own)
                    if own == their
                        // GDB prints each logical but 0 as true, where pardb prints an invalid one as an integer.
                        || their == ".TRUE." && own != "1" && their_integers.get(place) == Some(&Some(own.clone()))
                        || own.contains(['"', '\''])
                            && (own.starts_with(their) || their.starts_with(own)) =>
                {
                    self.equal += 1
                }
                Some(_) => self.wrong.push(describe()),
                None => self.missing.push(describe()),
            }
        }
        self.only_pardb += own_scalars
            .iter()
            .filter(|own| own.1.is_some() && their_scalars.get(own.0).is_none_or(Option::is_none))
            .count();
    }

    fn compare_stop(&mut self, debugger: &mut Debugger, gdb: &mut Gdb, core: &str, is_fortran: bool) {
        let stacks = debugger.run("[0] bt full");
        debugger.run(&format!("[0] gcore {core}"));
        gdb.load_core(&format!("{core}.0"));
        let backtrace = gdb.run("bt").expect("GDB crashed in `bt`");
        let (mut own, mut theirs) = (
            stacks
                .frames(0)
                .iter()
                .filter(|frame| frame["line"].is_u64() && !(is_fortran && frame["function"] == "main"))
                .collect::<Vec<_>>(),
            Vec::new(),
        );
        for line in backtrace.iter().filter(|line| line.starts_with('#') && line.contains(") at ")) {
            theirs.push((
                line[1..].split(' ').next().unwrap().to_owned(),
                line.rsplit(':').next().unwrap().to_owned(),
                line.clone(),
            ));
        }
        // Only a live stop tells how many of the inlined calls that begin at its address have been entered.
        let surplus = |one: usize, other: usize| one.saturating_sub(other);
        theirs.truncate(
            theirs.iter().position(|own| own.2.contains(" main (")).map_or(theirs.len(), |main| main + 1),
        );
        let (own_surplus, their_surplus) =
            (surplus(own.len(), theirs.len()), surplus(theirs.len(), own.len()));
        own.drain(..own_surplus);
        theirs.drain(..their_surplus);
        self.stops += 1;
        for (depth, (frame, (level, line, heading))) in own.into_iter().zip(theirs).enumerate() {
            let function = frame["function"].as_str().unwrap();
            let last = function.split('<').next().unwrap().rsplit("::").next().unwrap();
            let is_innermost = depth == 0 && own_surplus + their_surplus > 0;
            if !heading.contains(last) && frame["region"].is_null()
                || frame["line"].as_u64() != line.parse().ok() && !is_innermost
            {
                self.wrong.push(format!("{function}:{} against {heading}", frame["line"]));
                continue;
            }
            self.frames += 1;
            for (kind, field) in [("args", "args"), ("locals", "locals")] {
                let mut variables: Vec<_> = frame[field].as_array().into_iter().flatten().collect();
                let listing = gdb.run(&format!("frame apply level {level} -q info {kind}"));
                let listing =
                    listing.unwrap_or_else(|| self.print_one_by_one(gdb, &level, function, &variables));
                for shown in listing {
                    let Some((name, theirs)) = shown.split_once(" = ") else { continue };
                    let found =
                        variables.iter().position(|own| own["name"] == name).map(|at| variables.remove(at));
                    let own = found.map_or("<absent>", |own| own["groups"][0]["value"].as_str().unwrap());
                    // A stack leaves out an argument that is a record.
                    let whole = (own == "...").then(|| {
                        debugger
                            .run(&format!(
                                "frame {}\nprint {name}",
                                stacks.frames(0).iter().position(|own| std::ptr::eq(own, frame)).unwrap()
                            ))
                            .only("value")
                    });
                    let their_integers = match theirs.contains(".TRUE.") {
                        true => gdb
                            .print(&level, "/d", name)
                            .expect("GDB crashed on a variable that it has printed"),
                        false => String::new(),
                    };
                    self.compare_value(
                        &format!("{name} in {function}:{line}"),
                        whole.as_deref().unwrap_or(own),
                        theirs,
                        &their_integers,
                        is_fortran,
                    );
                }
            }
        }
    }

    /// Replaces an `info locals` that crashed GDB. Returns its lines without those of the variables that cause the crash.
    fn print_one_by_one(
        &mut self,
        gdb: &mut Gdb,
        level: &str,
        function: &str,
        variables: &[&serde_json::Value],
    ) -> Vec<String> {
        let mut names: Vec<_> = variables.iter().map(|variable| variable["name"].as_str().unwrap()).collect();
        // A name reaches only the innermost of the variables that have it, which is listed first.
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(*name));
        let mut lines = Vec::new();
        for name in names {
            match gdb.print(level, "", name) {
                Some(value) => lines.push(format!("{name} = {value}")),
                None => self.gdb_crashes.push(format!("{name} in {function}")),
            }
        }
        lines
    }

    fn assert_good(mut self, name: &str) {
        let (wrong, missing) = (std::mem::take(&mut self.wrong), std::mem::take(&mut self.missing));
        println!("{name}: {self:?}, {} wrong, {} missing", wrong.len(), missing.len());
        let distinct = |all: Vec<String>| {
            all.into_iter()
                .map(|own| (own.split(':').next().unwrap().to_owned(), own))
                .collect::<BTreeMap<_, _>>()
                .into_values()
                .take(40)
                .collect::<Vec<_>>()
                .join("\n")
        };
        let missing = distinct(missing);
        assert!(wrong.is_empty(), "wrong:\n{}\nmissing:\n{missing}", distinct(wrong));
        assert!(self.stops >= 10 && self.shown_by_gdb > 0, "{self:?}");
        assert!(100 * self.gdb_crashes.len() <= self.variables, "{self:?}");
        assert!(100 * self.equal >= 99 * self.shown_by_gdb, "missing:\n{missing}");
    }
}

/// Stops once in each of a seeded choice of functions, and steps on a little from there.
fn walk(name: &str, program: &str, line: &str, folder: &std::path::Path, is_fortran: bool) -> Counts {
    let stops: usize = std::env::var("PARDB_STOPS").map_or(60, |count| count.parse().unwrap());
    let (mut random, mut counts, mut gdb) =
        (Random(name.len() as u64), Counts::default(), Gdb::start(program));
    let mut pardb = command(PARDB);
    pardb
        .env("PARDB_DEBUG_DIRS", "/nowhere")
        .env("LD_BIND_NOW", "1")
        .current_dir(folder)
        .args(["--json", "--no-recorder"])
        .args(words(line))
        .stdin(Stdio::piped());
    let mut debugger = Debugger::spawn(&mut pardb).silent();
    debugger.run(&SHARED_SETTINGS.join("\n"));
    // Variables that have no value yet would show what the loader has left on the stack, which differs with the
    // processor and the environment. On some of that, GDB crashes or finds a virtual base elsewhere.
    debugger.run("tbreak *(char *) &main\nrun\nset var *(char (*)[65536]) ((char *) $sp - 65536) = \"\"");
    let symbols = run(command("nm").arg(program));
    let mut functions: Vec<_> = symbols
        .lines()
        .filter_map(|line| line.split_once(" T ").or_else(|| line.split_once(" t ")))
        .map(|own| own.1)
        .filter(|name| !name.contains('.') && *name != "_start")
        .collect();
    for _ in 0..functions.len().min(4 * stops) {
        debugger.run(&format!("tbreak {}", functions.swap_remove(random.below(functions.len()))));
    }
    let is_small = symbols.lines().count() < 1000 || name.contains('.');
    let mut stop = debugger.run("step");
    while counts.stops < stops && stop.only("reason") != "exit" {
        let stride = 1 + random.below(if is_small { 3 } else { 12 });
        let moves = [format!("next {stride}"), format!("step {stride}"), "finish".into(), "continue".into()];
        if stop.0["groups"][0]["frame"]["line"].is_u64() {
            let core = format!("{}/core", folder.display());
            counts.compare_stop(&mut debugger, &mut gdb, &core, is_fortran);
            debugger.run("frame 0");
        }
        let chosen = &moves[random.below(if is_small { 2 } else { 4 })];
        stop = debugger
            .all(chosen)
            .into_iter()
            .find(|report| report.kind() == "stop")
            .unwrap_or_else(|| debugger.run("continue"));
    }
    counts
}

#[test]
fn pythons_values_are_gdbs() {
    let folder = tempfile::tempdir().unwrap();
    let program = "/usr/bin/python3.11d";
    walk(
        "python",
        program,
        &format!("{program} -c print(sorted(__import__('json').loads('[3.5,1]')))"),
        folder.path(),
        false,
    )
    .assert_good("python3.11d");
}

#[test]
fn hpc_challenges_values_are_gdbs() {
    let (folder, program) = (tempfile::tempdir().unwrap(), xtask::hpcc().join("hpcc").display().to_string());
    std::fs::copy(xtask::hpcc().join("_hpccinf.txt"), folder.path().join("hpccinf.txt")).unwrap();
    let input = std::fs::read_to_string(folder.path().join("hpccinf.txt")).unwrap();
    // One rank, and a small matrix.
    let input = input
        .replace("2            Ps", "1 Ps")
        .replace("2            Qs", "1 Qs")
        .replace("1000         Ns", "300 Ns");
    std::fs::write(folder.path().join("hpccinf.txt"), input).unwrap();
    walk("hpcc", &program, &format!("{} -n 1 {program}", Mpi::OpenMpi4.launcher()), folder.path(), false)
        .assert_good("HPC Challenge");
}

#[test]
fn the_values_of_cpp_and_fortran_are_gdbs() {
    let cpp = crate::kinds::containers().into_iter().take(2).map(|build| build.with("-O2"));
    each_in_parallel(cpp.chain([crate::fortran::arrays().with("-O2"), crate::fortran::arrays()]), |build| {
        let (folder, program) = (tempfile::tempdir().unwrap(), build.path());
        walk(build.source, &program, &program, folder.path(), build.source.ends_with("f90"))
            .assert_good(&format!("{build:?}"));
    });
}
