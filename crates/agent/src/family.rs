//! Finds the rank among the processes that descend from one starter.
//!
//! The rank is the descendant that loads MPI, or else the last program that the starter executes. Until
//! that is certain, forks are followed and one process stands in. Then all the others are let go.

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::Result;
use engine::{Identity, Occurrence, Process};
use logging::LogError;
use protocol::{Answer, Breakpoint, Debuggee, Ending, Happening, Query, Reason, Resume, Settings, Severity};
use target::Target;

/// What the launcher line says about its ranks.
pub struct Expectation {
    pub programs: Vec<PathBuf>,
    pub has_launcher: bool,
    /// The starter has preloaded the recorder.
    pub records: bool,
}

pub struct Family {
    /// The first stands for the rank.
    members: Vec<Process>,
    /// They are let go as soon as they stand still.
    leaving: Vec<Process>,
    /// The first member is a program of the user's, and has the breakpoints.
    is_armed: bool,
    is_certain: bool,
    starter: u32,
    /// How the starter's process ended, while others live on.
    starter_ending: Option<Ending>,
    expectation: Expectation,
    identity: Identity,
    settings: Settings,
    breakpoints: Vec<Breakpoint>,
    /// The user has stopped the rank, or asked to.
    is_held: bool,
    is_paused: bool,
    is_guarded: bool,
    /// Its program is to run only once a GPU debugger has it.
    is_kept: bool,
    news: VecDeque<Happening>,
}

/// Settings under which no signal is held back.
pub fn transparent() -> Settings {
    Settings { is_unattended: true, ..Settings::default() }
}

impl Family {
    pub fn new(starter: Box<dyn Target>, identity: Identity, expectation: Expectation) -> Self {
        let mut family = Self {
            members: Vec::new(),
            leaving: Vec::new(),
            is_armed: false,
            is_certain: false,
            starter: starter.pid(),
            starter_ending: None,
            expectation,
            identity,
            settings: Settings::default(),
            breakpoints: Vec::new(),
            is_held: false,
            is_paused: false,
            is_guarded: false,
            is_kept: false,
            news: VecDeque::new(),
        };
        family.adopt(starter, true);
        family
    }

    /// Has the rank stop at the first instruction of its first program.
    pub fn hold_at_start(&mut self) {
        self.is_held = true;
    }

    pub fn keep_for_handover(&mut self, is_kept: bool) {
        self.is_kept = is_kept;
        self.pause(self.is_paused);
    }

    pub fn is_ready_for_handover(&self) -> bool {
        self.is_armed && self.members[0].is_still()
    }

    /// Tells another debugger what has been asked of the rank so far.
    pub fn pass_orders_to(&self, rank: &mut dyn Debuggee) {
        rank.configure(&self.settings);
        rank.set_breakpoints(&self.breakpoints);
        rank.guard(self.is_guarded);
        rank.pause(self.is_paused);
    }

    /// For a process that was attached to after its exec. It must be stopped.
    pub fn classify_current_program(&mut self) {
        self.members[0].refresh_modules();
        self.executed(0);
    }

    pub fn set_rank(&mut self, rank: ranks::Rank) {
        self.identity.rank = rank;
        for member in &mut self.members {
            member.set_rank(rank);
        }
    }

    fn adopt(&mut self, target: Box<dyn Target>, running: bool) {
        let mut process = Process::new(target, running, self.identity.clone(), &runtimes::Known);
        process.configure(&transparent());
        process.follow_children(true);
        process.pause(self.is_held && !self.members.is_empty());
        // If it cannot be read, it says so when it executes another program, which is all that matters.
        process.read_program().log_error("read a wrapper's program");
        self.members.push(process);
    }

    fn executed(&mut self, index: usize) {
        let (expected, member) = (&self.expectation, &mut self.members[index]);
        let (Ok(path), false) = (member.program_path(), self.is_certain) else { return };
        // The preloaded library reports a launcher, and has it executed through pardb.
        let is_pardb =
            std::env::current_exe().is_ok_and(|pardb| pardb == path) && !expected.programs.contains(&path);
        if is_pardb || job::is_launcher(&path) {
            if !is_pardb && !expected.records {
                self.news.push_back(Happening::Failure(format!(
                    "this starts {} itself, whose ranks are not debugged; put pardb in front of the launcher",
                    path.display()
                )));
            }
            return member.follow_children(false);
        }
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().ends_with(b"-amd64-linux")) {
            self.news.push_back(Happening::Note(
                "Valgrind runs a translation of the program, in which no breakpoint can stop".into(),
            ));
        }
        job::foreign_root(member.pid()).into_iter().for_each(symbols::add_root);
        let (is_named, is_wrapper) = (expected.programs.contains(&path), job::is_wrapper(&path));
        let is_likely = || member.pid() == self.starter || !self.is_armed && member.program_has_debug_info();
        if is_named && !expected.has_launcher || job::links_mpi(&job::live_path(member.pid(), "exe")) {
            self.settle_on(index);
        } else if is_named || expected.programs.is_empty() && !is_wrapper && is_likely() {
            member.watch_libraries(true);
            self.promote(index);
        } else {
            member.watch_libraries(!is_wrapper);
            self.take_the_lead();
        }
    }

    /// Makes a member stand for the rank.
    fn promote(&mut self, index: usize) {
        if index > 0 {
            let former = &mut self.members[0];
            former.set_breakpoints(&[]);
            former.guard(false);
            former.configure(&transparent());
            former.pause(self.is_held);
            if !former.is_running() {
                former.resume(&Resume::Continue).log_error("resume a wrapper");
            }
            self.members.swap(0, index);
        }
        self.is_armed = true;
        self.members[0].configure(&self.settings);
        self.members[0].set_breakpoints(&self.breakpoints);
        self.guard(self.is_guarded);
        self.take_the_lead();
    }

    /// Brings a new first member in line with what was asked of the rank.
    fn take_the_lead(&mut self) {
        self.members[0].pause(self.is_paused || self.is_kept && self.is_armed);
        if self.is_held {
            self.members[0].interrupt();
        }
    }

    fn settle_on(&mut self, index: usize) {
        self.is_certain = true;
        self.promote(index);
        self.check_recorder();
        self.members[0].follow_children(false);
        self.members[0].watch_libraries(false);
        for mut other in self.members.drain(1..) {
            other.follow_children(false);
            other.pause(true);
            self.leaving.push(other);
        }
    }

    /// A container may have dropped the variable that names the recorder, or hide the file.
    fn check_recorder(&mut self) {
        let pid = self.members[0].pid();
        let Some(root) = job::foreign_root(pid).filter(|_| self.expectation.records) else { return };
        let preloads = job::variable_of(pid, "LD_PRELOAD").unwrap_or_default();
        let descriptor = preloads
            .split([':', ' '])
            .find(|path| runtimes::is_recorder(path))
            .map(|path| path.strip_prefix("/proc/self/"));
        let why = match descriptor {
            None => "it has not passed LD_PRELOAD on",
            Some(Some(own)) if job::live_path(pid, own).exists() && root.join("proc/self").is_symlink() => {
                return;
            }
            Some(_) => "it cannot open the library there",
        };
        let message = format!(
            "the recorder did not get inside the container, since {why}. `why` goes by the stacks there, and proves no deadlock"
        );
        let fix = "apptainer exec IMAGE PROGRAM  # in the launcher line itself, without --containall or --cleanenv; bwrap needs --proc /proc";
        self.news.push_back(Happening::Finding(Severity::Note.finding(
            "no-recorder",
            "",
            message,
            fix.into(),
        )));
    }

    fn ended(&mut self, index: usize, ending: Ending) {
        if self.members[index].pid() == self.starter {
            self.starter_ending = Some(ending);
        }
        // What the rank's own program left behind is not waited for.
        if self.members.len() == 1 || index == 0 && self.is_armed && self.members[0].pid() == self.starter {
            self.is_guarded = false;
            self.settle_on(index);
            let own = self.starter_ending.filter(|_| !self.leaving.is_empty() || ending == Ending::Exited(0));
            return self.news.push_back(Happening::Stopped(Reason::Ended(own.unwrap_or(ending))));
        }
        self.members.remove(index);
        if index == 0 {
            self.is_armed = false;
            self.take_the_lead();
        }
    }

    fn hold_others(&mut self, held: bool) {
        self.is_held = held;
        self.members[1..].iter_mut().for_each(|other| other.pause(held));
    }
}

impl Debuggee for Family {
    fn poll(&mut self) -> Option<Happening> {
        while self.news.is_empty() {
            let next = self
                .members
                .iter_mut()
                .enumerate()
                .find_map(|(index, member)| Some((index, member.next_occurrence()?)));
            let Some((index, occurrence)) = next else { break };
            match occurrence {
                Occurrence::Exec => self.executed(index),
                Occurrence::Child(child) if !self.is_certain => self.adopt(child, false),
                Occurrence::LibrariesLoaded
                    if self.members[index].library_paths().any(job::is_mpi_library) =>
                {
                    self.settle_on(index)
                }
                Occurrence::Happened(Happening::Stopped(Reason::Ended(ending))) if !self.is_certain => {
                    self.ended(index, ending)
                }
                Occurrence::Happened(happening) if index == 0 => {
                    if matches!(happening, Happening::Stopped(_)) {
                        self.hold_others(true);
                    }
                    self.news.push_back(happening);
                }
                _ => {}
            }
        }
        self.leaving.retain_mut(|process| {
            while process.poll().is_some() {}
            !process.is_still() || {
                process.detach();
                false
            }
        });
        self.news.pop_front()
    }

    fn tick(&mut self) {
        self.members.iter_mut().chain(&mut self.leaving).for_each(Process::tick);
    }

    fn pids(&self) -> Vec<u32> {
        self.members.iter().chain(&self.leaving).map(Process::pid).collect()
    }

    fn is_running(&self) -> bool {
        self.members[0].is_running()
    }

    fn is_still(&self) -> bool {
        self.members.iter().all(Process::is_still) && self.leaving.is_empty()
    }

    fn pause(&mut self, paused: bool) {
        self.is_paused = paused;
        self.members[0].pause(paused || self.is_kept && self.is_armed);
        self.members[1..].iter_mut().for_each(|other| other.pause(paused || self.is_held));
    }

    fn interrupt(&mut self) {
        self.hold_others(true);
        self.members[0].interrupt();
    }

    fn resume(&mut self, how: &Resume) -> Result<()> {
        self.members[0].resume(how)?;
        self.hold_others(false);
        Ok(())
    }

    fn configure(&mut self, settings: &Settings) {
        self.settings = settings.clone();
        if self.is_armed {
            self.members[0].configure(settings);
        }
    }

    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) {
        self.breakpoints = breakpoints.to_vec();
        if self.is_armed {
            self.members[0].set_breakpoints(breakpoints);
        }
    }

    fn guard(&mut self, wanted: bool) {
        self.is_guarded = wanted;
        // A wrapper may well go on after one of its helpers has failed.
        let is_rank = self.is_certain || self.members[0].pid() == self.starter;
        if self.is_armed {
            self.members[0].guard(wanted && is_rank);
        }
    }

    fn ask(
        &mut self,
        thread: Option<u32>,
        query: &Query,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Answer>> {
        self.members[0].ask(thread, query, is_cancelled)
    }

    fn detach(&mut self) {
        self.members.iter_mut().chain(&mut self.leaving).for_each(Process::detach);
    }

    fn kill(&mut self) {
        self.members.iter_mut().chain(&mut self.leaving).for_each(Process::kill);
    }
}
