//! Python's functions among the native frames.

use crate::harness::*;

fn script() -> String {
    source("waiting.py").display().to_string()
}

fn at(function: &str, marker: &str) -> String {
    format!("{function} {}", line_of("waiting.py", marker))
}

/// The frames of the script, and with `|` wherever native ones come between.
fn outline(stacks: &Report) -> String {
    let name = |frame: &serde_json::Value| match frame["file"].as_str() {
        Some(file) if file.ends_with("waiting.py") => {
            format!("{} {}", frame["function"].as_str().unwrap(), frame["line"])
        }
        _ => "|".into(),
    };
    let mut names: Vec<_> = stacks.frames(0).iter().map(name).collect();
    names.dedup();
    names.join(" ")
}

#[test]
fn a_crash_shows_python_s_lines_in_every_version() {
    each_in_parallel(
        ["/usr/bin/python3".into()]
            .into_iter()
            .chain(xtask::PYTHONS.map(|own| xtask::python(own).join("bin/python3"))),
        |python| {
            let outcome = unattended(&format!("{} {} crash", python.display(), script()));
            let stop = outcome.one("stop");
            assert_eq!(
                (stop.only("signal").as_str(), stop.only("frame/function").as_str()),
                ("SIGSEGV", "string_at"),
                "{python:?}"
            );
            let wanted = format!(
                "| {} | {} {}",
                at("Säule.crash", "crash"),
                at("main", "sort"),
                at("<module>", "main")
            );
            assert_eq!(outline(outcome.one("stacks")), wanted, "{python:?}");
        },
    );
}

#[test]
fn bt_stacks_and_why_show_where_mpi4py_waits() {
    let line = format!("{} -n 2 /usr/bin/python3 {} hang", Mpi::OpenMpi4.launcher(), script());
    let mut debugger = Debugger::start(&line);
    debugger.send("run &");
    debugger.await_ready(2);
    let hang = debugger.await_verdict("deadlock");
    assert_eq!(hang.of_rank(0).get("frame/line"), line_of("waiting.py", "receive").to_string());
    assert_eq!(debugger.run("interrupt").table("call frame/function"), ["0-1 MPI_Recv exchange"]);
    assert!(outline(&debugger.run("bt")).starts_with(&format!("| {} main", at("exchange", "receive"))));
    assert!(debugger.error("print rank").contains("variables of Python"));
    assert!(debugger.error("break waiting.py:9").contains("a line of Python"));
    let job = RunningJob::of_line(2, |_| line);
    until("both wait", || {
        Some(()).filter(|()| {
            batch(&[], &format!("stacks {}", job.pid())).one("stacks").ranks_in("exchange") == "0-1"
        })
    });
}

#[test]
fn the_sentences_on_a_deadlock_name_python_s_line() {
    let cases = [("mismatch", "calls", "collective"), ("missing", "missing from", "barrier")];
    each_in_parallel(cases, |(mode, verb, marker)| {
        let line = format!("{} -n 2 /usr/bin/python3 {} {mode}", Mpi::OpenMpi4.launcher(), script());
        let place = format!("{verb} MPI_Barrier in exchange at waiting.py:{}", line_of("waiting.py", marker));
        unattended(&line).one("hang").assert_says("message", &[&place]);
    });
}

#[test]
fn an_unknown_version_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let program =
        "unsigned long Py_Version = 0x036300f0, _PyRuntime[99]; int main() { return *(volatile int *)8; }";
    let outcome = scripted(
        folder.path(),
        &format!("echo '{program}' | gcc -x c -rdynamic -o python3.99 -; pardb -ex run -ex bt ./python3.99"),
    );
    outcome.one("stacks").assert_says("groups/0/cut", &["does not know CPython 3.99"]);
    assert_eq!(outcome.one("stacks").functions(), ["main"]);
}
