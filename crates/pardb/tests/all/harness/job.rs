use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use super::{Build, Mpi, PATIENCE, command, until, words};

/// The lines of a stream, which fail the test if they do not come.
pub struct Lines(Receiver<String>, pub bool);

impl Lines {
    pub fn of(stream: impl Read + Send + 'static) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(stream).split(b'\n').map_while(Result::ok).try_for_each(|line| {
                sender.send(String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned())
            })
        });
        Self(lines, true)
    }

    /// For so many lines that a failure would drown in them.
    pub fn silent(stream: impl Read + Send + 'static) -> Self {
        Self(Self::of(stream).0, false)
    }
}

impl Iterator for Lines {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let line = self.0.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "no line came");
        line.iter().filter(|_| self.1).for_each(|line| eprintln!("{line:.600}"));
        line.ok()
    }
}

/// A program that pardb did not launch. It says `ready`, and later `ok` if it came to no harm.
pub struct RunningJob {
    child: Child,
    lines: Lines,
    folder: tempfile::TempDir,
    /// Pids by rank.
    pub ranks: BTreeMap<u32, u32>,
    /// Those pids are of another namespace.
    pub is_foreign: bool,
    reads_input: bool,
}

impl RunningJob {
    /// `command` gets a file whose appearance means that it is time to finish. If it has no use for that, a line of input does.
    pub fn start(ranks: usize, command: impl FnOnce(&str) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let stop = format!("{}/stop", folder.path().display());
        let mut command = command(&stop);
        let reads_input = !format!("{command:?}").contains(&stop);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = Lines::of(child.stdout.take().unwrap());
        let ready: Vec<_> = lines.by_ref().filter(|line| line.contains("ready")).take(ranks).collect();
        assert_eq!(ready.len(), ranks);
        let rank = |line: &String| {
            let mut numbers = line.split(' ').map(str::parse);
            Some((numbers.nth(1)?.ok()?, numbers.next()?.ok()?))
        };
        Self {
            ranks: ready.iter().filter_map(rank).collect(),
            child,
            lines,
            folder,
            is_foreign: false,
            reads_input,
        }
    }

    pub fn of_line(ranks: usize, line: impl FnOnce(&str) -> String) -> Self {
        Self::start(ranks, |stop| {
            let words = words(&line(stop));
            let mut job = command(&words[0]);
            job.args(&words[1..]);
            job
        })
    }

    pub fn serial(build: &Build, arguments: &str) -> Self {
        Self::of_line(1, |_| format!("{} {arguments}", build.path()))
    }

    pub fn mpi(mpi: Mpi, ranks: u32) -> Self {
        Self::of_line(ranks as usize, |stop| Build::job(mpi, ranks, &format!("endure {stop}")))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stop_file(&self) -> String {
        format!("{}/stop", self.folder.path().display())
    }

    pub fn ask_to_finish(&mut self) {
        std::fs::write(self.stop_file(), "").unwrap();
        // MPICH's launcher dies of SIGPIPE if input comes as the job ends.
        self.child.stdin.take_if(|_| self.reads_input).map(|mut input| input.write_all(b"\n"));
    }

    /// Has it finish, and gives the rest of its output without the newlines.
    pub fn finish_output(&mut self) -> String {
        self.ask_to_finish();
        self.lines.by_ref().collect::<Vec<_>>().concat()
    }

    pub fn assert_unharmed(mut self) {
        let output = self.finish_output();
        let status = until("the job has ended", || self.child.try_wait().unwrap());
        assert_eq!((output, status.code()), ("ok".repeat(self.ranks.len().max(1)), Some(0)));
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            command("kill")
                .arg("-9")
                .args(
                    self.ranks.values().filter(|_| !self.is_foreign).chain([&self.pid()]).map(u32::to_string),
                )
                .output()
                .ok();
            self.child.wait().ok();
        }
    }
}
