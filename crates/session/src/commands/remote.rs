//! Remote stubs, and GDB's commands for them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use protocol::{Answer, Cards, Connection, FileChoice, ProcessChoice, Request};
use ranks::{Groups, RankSet};

use super::{Call, split_word, typed_path};
use crate::job_state::JobState;
use crate::session::sort_out;
use crate::waiting::Patience;
use crate::{Caveats, Report, Session};

#[derive(Default)]
pub struct RemoteSettings {
    pub files: FileChoice,
    /// The stub that `attach` and `run` go through.
    pub extended: Option<String>,
    /// The program's path on that stub's machine.
    pub exec_file: Option<String>,
    pub cards: Option<Cards>,
}

impl Session {
    /// Names the user's copies of what runs behind stubs.
    pub fn choose_files(&mut self, program: Option<&Path>, sysroot: Option<&Path>) -> Result<()> {
        if let Some(program) = program {
            self.request(Request::Preview(vec![program.into()]))
                .with_context(|| format!("cannot use {}", program.display()))?;
            self.remote.files.program = Some(program.canonicalize()?);
        }
        if let Some(sysroot) = sysroot {
            ensure!(sysroot.is_dir(), "the sysroot {} is not a folder", sysroot.display());
            self.remote.files.sysroot = Some(sysroot.canonicalize()?);
        }
        Ok(())
    }

    /// Has each `run` catch the processes of that name which appear behind the stubs.
    pub fn watch_cards(&mut self, stubs: Vec<String>, name: String) {
        self.remote.cards = Some(Cards { stubs, name, files: self.remote.files.clone() });
    }

    /// Makes room for further ranks, in a new job if there is none, and gives the number of the first.
    pub(super) fn first_free_rank(&mut self) -> Result<u32> {
        if self.job.as_ref().is_none_or(JobState::is_over) {
            self.drop_job()?;
            let mut job = JobState::new(false, RankSet::all());
            (job.size, job.is_remote) = (Some(0), true);
            self.begin_job(job);
        }
        let job = self.job()?;
        ensure!(
            !job.is_core && self.own_agent.is_none(),
            "no ranks can be added to core files, or to the job of a `pardb run`"
        );
        ensure!(job.size.is_some(), "the job's size is not known yet, so further ranks have no numbers");
        Ok(job.all().last().map_or(0, |last| last + 1))
    }

    /// Reports the ranks from `first` on, and why others are missing.
    pub(super) fn report_added(&mut self, first: u32, refusals: Result<Groups<Answer>>) -> Result<()> {
        let added = self.job()?.traced().without(&RankSet::below(first));
        self.job.take_if(|job| job.traced().is_empty() && !job.is_launched);
        let refusals = sort_out(refusals?).1.errors;
        let is_alone = added.is_empty() && refusals.len() == 1;
        let mut errors = refusals.by_rank().into_iter().map(|(ranks, error)| {
            if is_alone { anyhow!("{error}") } else { anyhow!("{}: {error}", ranks.named()) }
        });
        let last = added.is_empty().then(|| errors.next_back()).flatten();
        errors.for_each(|error| self.fail(&error));
        if added.is_empty() {
            return last.map_or(Ok(()), Err);
        }
        self.focus.add(&added);
        self.wait_and_report(&added, Patience::UntilSettled)
    }

    pub fn connect(&mut self, stubs: Vec<String>, process: ProcessChoice) -> Result<()> {
        let first = self.first_free_rank()?;
        let refusals = self.request(Request::Connect(Connection {
            stubs,
            process,
            files: self.remote.files.clone(),
            first,
        }));
        self.console.progress(None);
        self.report_added(first, refusals)
    }

    pub(super) fn target(&mut self, call: Call) -> Result<()> {
        let (kind, stub) = split_word(call.required("`remote STUB` or `extended-remote STUB`")?);
        let is_extended = kind.len() > 2 && "extended-remote".starts_with(kind);
        match kind {
            "native" => self.remote.extended = None,
            _ if !is_extended && !"remote".starts_with(kind) => bail!("`target {kind}` is not supported"),
            _ => {
                let stub = call.with(stub).required("a stub: HOST:PORT, unix:PATH, ssh:HOST or | COMMAND")?;
                // GDB takes a socket's path as it is.
                let stub = if stub.contains([':', '|']) {
                    stub.to_owned()
                } else {
                    format!("unix:{}", typed_path(stub).display())
                };
                let known = self.job.as_ref().map(JobState::all);
                self.connect(
                    vec![stub.clone()],
                    if is_extended { ProcessChoice::PresentIfAny } else { ProcessChoice::Present },
                )?;
                if is_extended && (self.job.is_none() || self.job.as_ref().map(JobState::all) == known) {
                    self.note(format!(
                        "connected to {stub}; `attach PID`, `attach --name NAME` or `run` gives it a process"
                    ));
                }
                self.remote.extended = is_extended.then_some(stub);
            }
        }
        Ok(())
    }

    /// `run`, after `target extended-remote`.
    pub(super) fn run_remotely(
        &mut self,
        stub: String,
        arguments: &str,
        stop_at: Option<protocol::Location>,
    ) -> Result<()> {
        let local = || Some(self.remote.files.program.as_ref()?.to_string_lossy().into_owned());
        let program = self.remote.exec_file.clone().or_else(local).unwrap_or_default();
        if !arguments.is_empty() {
            self.launch.arguments = Some(arguments.into());
        }
        let words =
            [vec![program], shell_words::split(self.launch.arguments.as_deref().unwrap_or_default())?]
                .concat();
        self.drop_job()?;
        stop_at.map(|location| self.add_breakpoint(location, RankSet::all(), true, None)).transpose()?;
        let first = self.first_free_rank()?;
        let connection = Connection {
            stubs: vec![stub],
            process: ProcessChoice::Start(words),
            files: self.remote.files.clone(),
            first,
        };
        let refusals = self.request(Request::Connect(connection));
        if !refusals.as_ref().is_ok_and(Groups::is_empty) {
            return self.report_added(first, refusals);
        }
        self.wait(RankSet::all(), Patience::UntilSettled)?;
        self.resume_held()
    }

    /// What is chosen holds for the next stub, and for the present ones where it fits.
    fn pass_files_on(&mut self) -> Result<()> {
        for (ranks, error) in sort_out(self.request(Request::UseFiles(self.remote.files.clone()))?).1.errors {
            self.say(Report::Note(ranks, format!("keeps its files, since {error}")));
        }
        Ok(())
    }

    pub(super) fn file(&mut self, call: Call) -> Result<()> {
        if call.arguments.is_empty() {
            self.remote.files.program = None;
            return Ok(());
        }
        let path = typed_path(call.arguments);
        self.choose_files(Some(&path), None)?;
        // A program for another processor cannot be run here.
        if self.line.as_ref().is_none_or(|line| line.starters == [0]) {
            self.line = job::JobLine::parse(&[PathBuf::from(".").join(path).into()], None).ok();
        }
        self.pass_files_on()
    }

    pub(super) fn set_sysroot(&mut self, call: Call) -> Result<()> {
        match call.arguments.trim_end_matches('/') {
            "target:" | "remote:" => self.remote.files.sysroot = None,
            _ if call.arguments.is_empty() => self.remote.files.sysroot = None,
            _ => self.choose_files(None, Some(&typed_path(call.arguments)))?,
        }
        self.pass_files_on()
    }

    pub(super) fn set_remote(&mut self, call: Call) -> Result<()> {
        let ("exec-file", path) = split_word(call.arguments) else {
            bail!("of `set remote`, only `exec-file PATH` is supported")
        };
        self.remote.exec_file = Some(path.to_owned()).filter(|path| !path.is_empty());
        Ok(())
    }

    pub(super) fn monitor(&mut self, call: Call) -> Result<()> {
        let stub = self.remote.extended.clone().filter(|_| self.live_job().is_none());
        let stub = stub.context("`monitor` needs a `target extended-remote` that has no process")?;
        let said = self.request(Request::Monitor { stub, command: call.required("a command")?.into() })?;
        let texts =
            said.select(|answer| if let Answer::Text(text) = answer { Some(text.clone()) } else { None });
        self.say(Report::Text {
            kind: "monitor",
            texts,
            caveats: Caveats { from_file: true, ..Caveats::default() },
        });
        Ok(())
    }
}
