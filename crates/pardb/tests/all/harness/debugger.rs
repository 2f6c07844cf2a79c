use std::io::Write;
use std::process::{Child, Command, Stdio};

use wildmatch::WildMatch;

use super::{Lines, PARDB, Report, command, until, words};

/// A pardb that reads commands from a pipe and answers in JSON.
pub struct Debugger {
    child: Child,
    lines: Lines,
    seen: Vec<Report>,
    stub: Option<super::Listener>,
}

pub struct Outcome {
    pub reports: Vec<Report>,
    pub status: i32,
}

/// Runs commands in batch mode. `line` is the rest of pardb's command line.
pub fn batch(commands: &[&str], line: &str) -> Outcome {
    Debugger::spawn(
        command(PARDB)
            .args(["--json", "--batch"])
            .args(commands.iter().flat_map(|one| ["-ex", one]))
            .args(words(line)),
    )
    .finish()
}

/// Runs a shell script in a folder. In it, `pardb` is the one under test, in batch mode with JSON.
pub fn scripted(folder: &std::path::Path, script: &str) -> Outcome {
    let script = format!("pardb() {{ '{PARDB}' --json --batch \"$@\"; }}\n{script}");
    Debugger::spawn(command("sh").args(["-ec", &script]).current_dir(folder)).finish()
}

/// `pardb run`, with options and a launcher line.
pub fn unattended(line: &str) -> Outcome {
    Debugger::start(&format!("run {line}")).finish()
}

pub trait SpawnDebugger {
    fn spawn_debugger(&mut self) -> Debugger;
}

impl SpawnDebugger for Command {
    fn spawn_debugger(&mut self) -> Debugger {
        Debugger::spawn(self)
    }
}

impl Debugger {
    pub fn start(line: &str) -> Self {
        Self::spawn(command(PARDB).arg("--json").args(words(line)).stdin(Stdio::piped()))
    }

    pub fn spawn(command: &mut Command) -> Self {
        eprintln!("{command:?}");
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = Lines::of(child.stdout.take().unwrap());
        assert_eq!(lines.next().as_deref(), Some(r#"{"kind":"start","format":1}"#));
        Self { child, lines, seen: Vec::new(), stub: None }
    }

    pub fn keeping(mut self, stub: super::Listener) -> Self {
        self.stub = Some(stub);
        self
    }

    /// Waits until so many ranks have said `ready RANK PID`, and gives their pids by rank.
    pub fn await_ready(&mut self, ranks: usize) -> Vec<u32> {
        let (mut text, mut pids) = (String::new(), Vec::new());
        while pids.len() < ranks {
            text += &self.expect(|report| report.kind() == "output").get("text");
            let ready = text
                .split_inclusive('\n')
                .filter_map(|line| line.strip_prefix("ready ")?.strip_suffix('\n')?.split_once(' '));
            pids = ready.map(|(rank, pid)| (rank.parse::<u32>().unwrap(), pid.parse().unwrap())).collect();
        }
        pids.sort();
        pids.into_iter().map(|found| found.1).collect()
    }

    /// Asks `why` until the job has reached the state with the verdict `expected`. The other verdicts describe a moment,
    /// and may be true on the way there. A deadlock is permanent, so it is wrong unless it is expected.
    pub fn await_verdict(&mut self, expected: &str) -> Report {
        until(expected, || {
            let hang = self.run("why");
            let verdict = hang.get("verdict");
            assert!(
                verdict == expected || verdict != "deadlock",
                "expected the verdict {expected}: {hang:?}"
            );
            (verdict == expected).then_some(hang)
        })
    }

    pub fn silent(mut self) -> Self {
        self.lines.1 = false;
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, line: &str) {
        eprintln!("> {line}");
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next report that `wanted` accepts.
    pub fn expect(&mut self, wanted: impl Fn(&Report) -> bool) -> Report {
        loop {
            let report = Report::parse(&self.lines.next().expect("pardb ended too soon"));
            self.seen.push(report.clone());
            if wanted(&report) {
                return report;
            }
        }
    }

    pub fn expect_kind(&mut self, kind: &str) -> Report {
        let report = self.expect(|report| report.kind() == kind || report.kind() == "error");
        assert_eq!(report.kind(), kind, "{report:?}");
        report
    }

    /// All that a command reports.
    pub fn all(&mut self, line: &str) -> Vec<Report> {
        let start = self.seen.len();
        self.send(&format!("{line}\necho done"));
        self.expect(|report| report.kind() == "text" && report.get("text") == "done");
        self.seen[start..self.seen.len() - 1].to_vec()
    }

    /// Runs commands, one a line, none of which may fail. It gives the last report that is not output or a note.
    pub fn run(&mut self, lines: &str) -> Report {
        let reports = self.all(lines);
        assert!(reports.iter().all(|report| report.kind() != "error"), "{reports:?}");
        reports
            .into_iter()
            .rfind(|report| !matches!(report.kind(), "output" | "note"))
            .unwrap_or(Report(serde_json::Value::Null))
    }

    pub fn error(&mut self, line: &str) -> String {
        let reports = self.all(line);
        reports
            .iter()
            .find(|report| report.kind() == "error")
            .unwrap_or_else(|| panic!("no error in {reports:?}"))
            .get("message")
    }

    pub fn print(&mut self, expression: &str) -> String {
        self.run(&format!("print {expression}")).only("value")
    }

    /// Launches a program without MPI, and stops at a marker.
    pub fn at(build: &super::Build, marker: &str) -> Self {
        super::Backend::Native.run_to_marker(build, marker)
    }

    /// Each line is an expression, ` => ` and its value, in which `*` stands for anything. After ` !> ` comes a part of
    /// its error. A line with neither is a command.
    pub fn check(&mut self, table: &str) {
        let mut failures = Vec::new();
        for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (expression, expected) = match (line.split_once(" => "), line.split_once(" !> ")) {
                (Some((expression, value)), _) => (expression, Ok(value.to_owned())),
                (None, Some((expression, part))) => (expression, Err(format!("*{part}*"))),
                (None, None) => {
                    self.run(line);
                    continue;
                }
            };
            let actual = self.evaluate(expression);
            let is_match = match (&expected, &actual) {
                (Ok(pattern), Ok(text)) | (Err(pattern), Err(text)) => WildMatch::new(pattern).matches(text),
                _ => false,
            };
            if !is_match {
                failures.push(format!("{line}\n    but: {actual:?}"));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    /// Returns the values of all groups, separated by ` | `, or the message of the first error.
    fn evaluate(&mut self, expression: &str) -> Result<String, String> {
        let reports = self.all(&format!("print {expression}"));
        if let Some(error) = reports.iter().find(|report| report.kind() == "error") {
            return Err(error.get("message"));
        }
        let report = reports.iter().rfind(|report| report.kind() == "value");
        let report = report.unwrap_or_else(|| panic!("no value of {expression} in {reports:?}"));
        let get_value = |group: &serde_json::Value| match group["error"].as_str() {
            Some(message) => Err(message.to_owned()),
            None => Ok(Report(group.clone()).get("value")),
        };
        Ok(report.groups().iter().map(get_value).collect::<Result<Vec<_>, _>>()?.join(" | "))
    }

    pub fn pids(&mut self) -> Vec<u32> {
        self.run("info processes")
            .groups()
            .iter()
            .filter_map(|group| Some(group["pid"].as_u64()? as u32))
            .collect()
    }

    /// Lets a program that checks itself run to its end.
    pub fn assert_runs_on_unharmed(mut self) {
        assert_eq!(self.run("delete\ncontinue").stops(), ["0 exit 0"]);
        assert!(self.finish().output().ends_with("ok\n"));
    }

    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        self.seen.extend(self.lines.by_ref().map(|line| Report::parse(&line)));
        let status = until("pardb has ended", || self.child.try_wait().unwrap());
        Outcome { reports: std::mem::take(&mut self.seen), status: status.code().unwrap_or(-1) }
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Outcome {
    pub fn of_kind(&self, kind: &str) -> Vec<&Report> {
        self.reports.iter().filter(|report| report.kind() == kind).collect()
    }

    pub fn one(&self, kind: &str) -> &Report {
        let [only] = self.of_kind(kind)[..] else { panic!("not one `{kind}` in {:?}", self.reports) };
        only
    }

    pub fn stops(&self) -> Vec<Vec<String>> {
        self.of_kind("stop").into_iter().map(Report::stops).collect()
    }

    pub fn output(&self) -> String {
        self.of_kind("output").into_iter().map(|report| report.get("text")).collect()
    }

    /// What one rank wrote.
    pub fn output_of(&self, rank: u32, stream: &str) -> String {
        let is_own = |report: &&Report| {
            report.get("stream") == stream
                && report.0["ranks"]
                    .as_str()
                    .is_some_and(|set| set.parse::<::ranks::RankSet>().unwrap().contains(rank))
        };
        self.of_kind("output").into_iter().filter(is_own).map(|report| report.get("text")).collect()
    }

    /// Checks that there was exactly one error, that it says this, and that the status tells.
    pub fn assert_one_error(&self, part: &str) {
        let errors: Vec<_> = self.of_kind("error").into_iter().map(|report| report.get("message")).collect();
        assert!(
            errors.len() == 1 && errors[0].contains(part),
            "expected one error with `{part}`: {errors:?}"
        );
        assert_eq!(self.status, 125);
    }
}
