//! The agent's state and its event loop.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::Receiver;
use engine::{Identity, Process, Recall};
use logging::LogError;
use protocol::{
    Breakpoint, Debuggee, Ending, Event, Happening, Message, Query, Reason, Request, Settings, Signal, Stream,
};
use ranks::{Groups, Rank, RankSet};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit};
use target::Tracer;

use crate::branches::{Branches, Mail};
use crate::debuginfod::Debuginfod;
use crate::doorbells::Doorbells;
use crate::guests::Guests;
use crate::launch::Launched;
use crate::link::{HOST, Inbound, Link, Mailbox};
use crate::listener::LocalListener;
use crate::monitor::{MonitoredRank, Preload, Renumbering};
use crate::news::News;
use crate::node::Uplink;
use crate::output::Outputs;
use crate::signals::Signals;
use crate::stubs::Added;
use crate::watch::Watch;

/// How often things that give no event are looked at.
const TICK: Duration = Duration::from_millis(50);
/// The same while no rank of this node runs.
const IDLE_TICK: Duration = Duration::from_secs(1);

/// After `HOT_STREAK` waits in a row that were shorter than `SPIN`, the agent waits that long without sleeping.
const SPIN: Duration = Duration::from_micros(200);
const HOT_STREAK: u32 = 8;

pub struct Agent {
    pub tracer: Tracer,
    pub link: Link,
    /// The socket of that link, while it is for the tracer to read.
    front_end: Option<UnixStream>,
    /// Absent for the front end's own agent, which is the top of the tree.
    pub uplink: Option<Uplink>,
    pub branches: Branches,
    pub guests: Guests,
    pub mailbox: Mailbox,
    pub inbox: Receiver<Inbound>,
    mails: Receiver<Mail>,
    pub outputs: Outputs,
    pub news: News,
    pub ranks: BTreeMap<Rank, Box<dyn Debuggee>>,
    pub added: Added,
    pub doorbells: Doorbells,
    pub launched: Option<Launched>,
    pub programs: Vec<Process>,
    pub settings: Settings,
    pub breakpoints: Vec<Breakpoint>,
    /// What the programs have been asked to evaluate.
    pub evaluations: Vec<Query>,
    /// The socket that starters come to. Since only one process can have it, a node has only one agent for a job.
    pub node_lock: Option<LocalListener>,
    /// What the last search has found on this node.
    pub sighted: Vec<job::Sighted>,
    /// The limit that the user had, which the job gets back.
    pub open_files: Rlimit,
    /// The front end's standard output, for a job that is to write to it.
    pub host_output: Option<OwnedFd>,
    pub preload: Option<Preload>,
    pub renumbering: Renumbering,
    pub log: Option<crate::log::Log>,
    pub watch: Watch,
    pub debuginfod: Option<Debuginfod>,
    /// Why each rank that is held has stopped, here and in the branches.
    pub held: Groups<Reason>,
    /// The job's size, where the launcher tells it.
    pub size: Option<u32>,
    /// The job is on its way down, so further failures are no news.
    pub is_collapsing: bool,
    /// The job is that of a `pardb run`, whose agents decide what follows from a failure.
    pub is_guest: bool,
    pub has_cores: bool,
    pub shared_recall: Rc<Recall>,
    recalls: BTreeMap<Rank, Rc<Recall>>,
    pub signals: Signals,
    pub must_end: bool,
    /// The front end is lost.
    pub is_orphaned: bool,
    last_tick: Instant,
    quick_wakes: u32,
}

/// Serves the front end, whose link is standard output, until it goes away. `host_output` is a descriptor of
/// the front end's own standard output.
pub fn serve(host_output: Option<i32>) -> Result<()> {
    let mut agent = Agent::new()?;
    agent.host_output = host_output.map(crate::system::inherit).transpose()?;
    if agent.host_output.is_some() {
        // It stays in the process group, as a witness of its signals. `pkill pardb` must reach the front end alone.
        rustix::thread::set_name(c"job-monitor")?;
    } else {
        // Out of the terminal's reach, so that the job can be put right whatever becomes of the front end.
        rustix::process::setsid().log_error("start a session");
    }
    // Orphans of the job come here, where they can still be found, traced under Yama, and ended.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let socket = UnixStream::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    agent.front_end = Some(socket.try_clone()?);
    // A front end that fails at once may be gone already.
    if agent.link.connect_front_end(socket, agent.mailbox.clone()).is_ok() { agent.serve() } else { Ok(()) }
}

impl Agent {
    /// It must come before any thread.
    pub fn new() -> Result<Self> {
        logging::report_panics(|| {
            "if that ends this node's agent, a job of `pardb run` or an attached job runs on undebugged, and a job that \
             was launched at the prompt is ended"
        });
        let signals = Signals::new()?;
        let open_files = rustix::process::getrlimit(Resource::Nofile);
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files })
            .log_error("raise the limit of open files");
        let ((mailbox, inbox, mails), link) = (Mailbox::new()?, Link::default());
        let debuginfod = Debuginfod::new(link.clone());
        if let Some(client) = debuginfod.clone() {
            symbols::set_fetcher(Box::new(move |build_id, module| client.debug_file(build_id, module)));
        }
        Ok(Self {
            tracer: Tracer::default(),
            link,
            front_end: None,
            uplink: None,
            branches: Branches::default(),
            guests: Guests::default(),
            mailbox,
            inbox,
            mails,
            outputs: Outputs::new()?,
            news: News::default(),
            ranks: BTreeMap::new(),
            added: Added::default(),
            doorbells: Doorbells::new()?,
            launched: None,
            programs: Vec::new(),
            settings: Settings::default(),
            breakpoints: Vec::new(),
            evaluations: Vec::new(),
            node_lock: None,
            sighted: Vec::new(),
            open_files,
            host_output: None,
            preload: None,
            renumbering: Renumbering::default(),
            log: None,
            watch: Watch::default(),
            debuginfod,
            held: Groups::default(),
            size: None,
            is_collapsing: false,
            is_guest: false,
            has_cores: false,
            shared_recall: Rc::default(),
            recalls: BTreeMap::new(),
            signals,
            must_end: false,
            is_orphaned: false,
            last_tick: Instant::now(),
            quick_wakes: 0,
        })
    }

    pub fn serve(mut self) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.run()));
        self.leave_job();
        if outcome.is_err() {
            bail!("the agent failed");
        }
        Ok(())
    }

    fn run(&mut self) {
        while !self.must_end {
            self.look_for_privileged();
            self.number_caught();
            self.notice_end_of_job();
            self.advance_renumbering();
            match self.inbox.try_recv() {
                Ok(Inbound::Request(from, request)) => {
                    self.guests.asker = from;
                    let reply = self.answer(request).map_err(protocol::Error::from);
                    self.tell_news(true);
                    self.asker().inspect(|link| link.send(&Message::Reply(reply)));
                    self.guests.asker = HOST;
                    // A stop or the next request follows at once. Several ranks that run need the processors.
                    let has_room = self.ranks.values().filter(|rank| rank.is_running()).nth(1).is_none();
                    if has_room && !self.ranks.is_empty() {
                        self.quick_wakes = HOT_STREAK;
                    }
                }
                Ok(Inbound::Arrival(arrival)) => self.admit(arrival),
                Ok(Inbound::Notice(notice)) => self.handle_notice(notice),
                Ok(Inbound::Caught(caught)) => self.take_caught(caught),
                Ok(Inbound::Guest(socket)) => self.welcome(socket),
                Ok(Inbound::Lost(HOST)) => self.lose_parent(),
                Ok(Inbound::Lost(guest)) => self.see_off(guest),
                Ok(Inbound::Relinked(place)) => {
                    self.is_orphaned = place.is_none_or(|place| self.take_place(place).is_err());
                    self.must_end = self.is_orphaned;
                }
                Err(_) => self.wait(),
            }
        }
    }

    /// An attached job is put back as it was, and a launched one is ended unless it was set free or is unattended.
    fn leave_job(&mut self) {
        self.guests = Guests::default();
        self.disconnect();
        // An agent that is told to end leaves its branches to find another place.
        if self.uplink.is_some() {
            self.branches.drop_all();
        }
        if self.launched.is_none() || self.is_unattended() {
            self.detach(&RankSet::all());
            self.dismiss();
        }
        match &self.launched {
            None => {}
            Some(job) if job.is_free() && self.ranks.is_empty() && self.branches.ranks().is_empty() => {
                self.see_job_out()
            }
            Some(_) => self.end_job(),
        }
    }

    /// Output must be read as long as the job writes any.
    fn see_job_out(&mut self) {
        self.is_orphaned = true;
        self.outputs.goes_to_launcher = self.uplink.is_some();
        while match self.uplink {
            Some(_) => !self.outputs.is_empty(),
            None => self.launched.as_ref().is_some_and(|job| !job.has_ended),
        } {
            self.wait();
            self.notice_end_of_job();
            // All else is dropped, which lets its sender go on.
            while let Ok(inbound) = self.inbox.try_recv() {
                if let Inbound::Arrival(arrival) = inbound {
                    self.admit(arrival);
                }
            }
        }
    }

    pub fn is_unattended(&self) -> bool {
        self.launched.as_ref().is_some_and(|job| job.plan.is_unattended)
    }

    pub fn is_killing(&self) -> bool {
        self.launched.as_ref().is_some_and(|job| job.is_being_killed)
    }

    pub fn identity(&mut self, rank: Rank, size: Option<u32>) -> Identity {
        let recall =
            self.recalls.entry(rank).or_insert_with(|| Recall::for_rank(self.shared_recall.clone()).into());
        Identity { rank, size, recall: recall.clone() }
    }

    /// How long nothing needs a look.
    fn patience(&self) -> Duration {
        let is_at_rest = |rank: &dyn Debuggee| !rank.is_running() && rank.is_still();
        let has_ticks = match self.ranks.is_empty() {
            true => self.tracer.is_tracing(),
            false => !self.ranks.values().all(|rank| is_at_rest(rank.as_ref())),
        };
        let tick = match () {
            // Only another agent says when it has room again.
            () if self.uplink.is_none() && self.link.is_congested() => Duration::ZERO,
            () if self.launched.as_ref().is_some_and(|job| !job.privileged.is_empty()) => Duration::ZERO,
            () if has_ticks || self.is_killing() => TICK,
            () if self.uplink.is_none() && self.launched.is_some() => TICK,
            () => IDLE_TICK,
        };
        let until_news = self.news_due().map(|due| due.saturating_duration_since(Instant::now()));
        until_news.map_or(tick, |until| until.min(tick)).max(Duration::from_millis(1))
    }

    /// Sleeps until something happens, and deals with it. Requests are left in the inbox.
    pub fn wait(&mut self) {
        self.tell_news(false);
        let timeout = Timespec::try_from(self.patience()).ok();
        let is_held_up =
            self.news.has_own_output() || self.link.is_congested() && !self.is_orphaned && !self.is_killing();
        let readable = if is_held_up { PollFlags::empty() } else { PollFlags::IN };
        let mut sources = [
            PollFd::new(&self.signals.descriptor, PollFlags::IN),
            PollFd::new(&*self.mailbox.bell, PollFlags::IN),
            PollFd::new(&self.outputs.any, readable),
            PollFd::new(&*self.doorbells.0, PollFlags::IN),
            match &self.front_end {
                Some(socket) => PollFd::new(socket, PollFlags::IN),
                None => PollFd::new(&*self.mailbox.bell, PollFlags::empty()),
            },
        ];
        // Waking a sleeping processor costs more than a trap does, so while traps come thick and fast the agent stays awake.
        let begun = Instant::now();
        let mut poll = |timeout: Option<&Timespec>| {
            rustix::event::poll(&mut sources, timeout).is_ok_and(|ready| ready > 0)
        };
        while self.quick_wakes >= HOT_STREAK && begun.elapsed() < SPIN && !poll(Some(&Timespec::default())) {
            std::thread::yield_now();
        }
        if self.quick_wakes < HOT_STREAK || begun.elapsed() >= SPIN {
            poll(timeout.as_ref());
        }
        self.quick_wakes = if begun.elapsed() < SPIN { self.quick_wakes.saturating_add(1) } else { 0 };
        let [signalled, rung, written, called, asked] = sources.map(|source| !source.revents().is_empty());
        if asked && !self.link.listen(Duration::ZERO) {
            self.front_end = None;
        }
        if rung {
            rustix::io::read(&*self.mailbox.bell, &mut [0; 8]).log_error("reset the mailbox's eventfd");
            while let Ok(mail) = self.mails.try_recv() {
                self.read_mail(mail);
            }
        }
        if written {
            let is_muted = self.is_killing();
            self.outputs.read_ready(&mut |rank, stream, bytes| {
                (!is_muted).then(|| self.news.add_output(None, rank, stream, bytes));
            });
        }
        if signalled {
            self.read_signals();
        }
        let is_tick_due = self.last_tick.elapsed() >= TICK;
        if called || is_tick_due {
            self.detect_collapse();
        }
        if called {
            self.poll_ready_ranks();
        }
        if is_tick_due {
            self.last_tick = Instant::now();
            self.command(&RankSet::all(), |rank| rank.tick());
            self.check_input();
            self.take_pulses();
        }
        self.tell_news(false);
    }

    /// The first rank to die is the failure. The launcher may kill the others before the agent wakes.
    fn poll_ready_ranks(&mut self) {
        let mut others = RankSet::default();
        for number in self.doorbells.rung() {
            match self.get_rank_as::<MonitoredRank>(number) {
                Some(rank) => {
                    rank.check_for_end();
                    self.command(&RankSet::one(number), |_| {});
                }
                None => others.insert(number),
            }
        }
        self.command(&others, |_| {});
    }

    pub fn collect(&mut self) {
        self.tracer.collect();
        let mut ready = self.tracer.ready();
        ready.sort_unstable();
        let has_events = |rank: &dyn Debuggee| rank.pids().iter().any(|pid| ready.binary_search(pid).is_ok());
        let ranks = self
            .ranks
            .iter()
            .filter(|(_, rank)| has_events(rank.as_ref()))
            .map(|(&number, _)| number)
            .collect();
        self.command(&ranks, |_| {});
    }

    /// The ranks of the set that this agent has.
    pub fn present(&self, ranks: &RankSet) -> Vec<Rank> {
        self.ranks.keys().copied().filter(|&rank| ranks.contains(rank)).collect()
    }

    /// Does something to each of the ranks, and lets it take effect.
    pub fn command(&mut self, ranks: &RankSet, mut act: impl FnMut(&mut dyn Debuggee)) {
        let mut stops = Groups::default();
        self.ranks.retain(|&number, rank| {
            let mut last_stop = None::<Reason>;
            if ranks.contains(number) {
                act(rank.as_mut());
                while let Some(happening) = rank.poll() {
                    let one = RankSet::one(number);
                    match happening {
                        Happening::Stopped(reason) => {
                            if reason == Reason::Dying(Ending::Killed(Signal::KILL)) {
                                self.watch.note_kill(number);
                            }
                            last_stop = Some(reason);
                        }
                        Happening::Logged(text) => {
                            self.news.add_output(None, Some(number), Stream::Log, text.into())
                        }
                        Happening::Note(text) => self.news.note(&one, false, text),
                        Happening::Finding(finding) => {
                            self.news.add_findings([(one, finding)].into_iter().collect())
                        }
                        Happening::LastHits { breakpoint, count } => {
                            self.news.last_hits.insert(number, (breakpoint, count))
                        }
                        Happening::Failure(text) => self.news.note(&one, true, text),
                    }
                }
            }
            let lives = !last_stop.as_ref().is_some_and(Reason::is_gone);
            last_stop.into_iter().for_each(|reason| stops.insert(number, reason));
            // Wrappers that outlive their rank are let go.
            lives || {
                rank.detach();
                false
            }
        });
        self.take_stops(stops);
    }

    pub fn take_start(&mut self, ranks: &RankSet, size: Option<u32>, traced: bool) {
        self.size = size.or(self.size);
        if traced {
            self.held.forget(ranks);
        }
        self.news.start(ranks, size, traced);
    }

    /// Of this node's ranks, or of those of a branch.
    pub fn take_stops(&mut self, stops: Groups<Reason>) {
        if stops.is_empty() {
            return;
        }
        for (ranks, reason) in stops.iter() {
            tracing::debug!(%ranks, ?reason, "stop");
        }
        let has_failed = !self.is_guest && stops.iter().any(|(_, reason)| reason.failure().is_some());
        let dead =
            stops.ranks_where(|reason| matches!(reason, Reason::Ended(ending) if ending.status() != 0));
        let has_died = !self.is_guest && !dead.without(&self.added.ranks).is_empty();
        // After a call, a rank is held for what it was before.
        let mut lasting = stops.clone();
        lasting
            .forget(&stops.ranks_where(|reason| *reason == Reason::Called).intersection(&self.held.ranks()));
        self.held.forget(&lasting.ranks());
        self.held.merge(lasting);
        self.news.stop(stops);
        if has_died {
            self.begin_collapse();
        }
        if has_failed {
            self.branches.forward(&Request::Interrupt(RankSet::all()), false);
            self.interrupt(&RankSet::all());
        }
    }

    /// The traced ranks that are alive, here and in the branches.
    pub fn alive(&self) -> RankSet {
        self.branches.ranks().union(&self.ranks.keys().copied().collect())
    }

    /// What tells a newcomer how the job stands.
    pub fn standing(&self) -> [Event; 2] {
        let known = self.held.select(|reason| {
            Some(reason.clone()).filter(|own| self.uplink.is_none() || !matches!(own, Reason::Lost(_)))
        });
        [
            Event::Started { ranks: self.alive().union(&known.ranks()), size: self.size, traced: true },
            Event::Stopped(known),
        ]
    }

    /// The rank with this number, if it has that type.
    pub fn get_rank_as<T: Debuggee>(&mut self, number: Rank) -> Option<&mut T> {
        let rank: &mut dyn std::any::Any = self.ranks.get_mut(&number)?.as_mut();
        rank.downcast_mut()
    }

    /// Resets what is known of the ranks, once they are gone.
    pub fn clear_job_state(&mut self) {
        self.watch = Watch::default();
        self.held = Groups::default();
        self.renumbering = Renumbering::default();
        self.size = None;
        self.is_collapsing = false;
    }

    /// As [`Self::expect_collapse`], here and in the branches.
    pub fn begin_collapse(&mut self) {
        if !self.is_collapsing {
            self.expect_collapse();
            self.branches.forward(&Request::ExpectCollapse, false);
        }
    }

    /// The launcher is about to end the other ranks.
    pub fn expect_collapse(&mut self) {
        self.is_collapsing = true;
        self.ranks.values_mut().for_each(|rank| rank.guard(false));
    }

    pub fn interrupt(&mut self, ranks: &RankSet) {
        self.launched.iter_mut().for_each(|job| job.plan.held_at_start.add(ranks));
        self.news.expected = self.alive().without(&self.held.ranks()).intersection(ranks);
        self.command(ranks, |rank| rank.interrupt());
    }

    /// Runs `look` while the ranks stand still. Those that were running go on afterwards.
    pub fn while_still<T>(&mut self, ranks: &RankSet, look: impl FnOnce(&mut Self) -> T) -> T {
        self.command(ranks, |rank| rank.pause(true));
        while self.ranks.iter().any(|(&number, rank)| ranks.contains(number) && !rank.is_still()) {
            self.wait();
        }
        let result = look(self);
        self.command(ranks, |rank| rank.pause(false));
        result
    }

    pub fn detach(&mut self, ranks: &RankSet) {
        self.launched.iter_mut().for_each(|job| job.release(ranks));
        self.branches.forget_ranks(ranks);
        self.let_go(ranks);
    }

    pub fn let_go(&mut self, ranks: &RankSet) {
        // An untraced rank need not be stopped for that.
        for number in self.present(ranks) {
            if self.get_rank_as::<MonitoredRank>(number).is_some_and(|rank| !rank.is_attached()) {
                self.ranks.remove(&number);
            }
        }
        self.while_still(ranks, |agent| {
            for number in agent.present(ranks) {
                agent.ranks.remove(&number).into_iter().for_each(|mut rank| rank.detach());
            }
        });
        self.held.forget(ranks);
        self.news.expected.remove(ranks);
    }

    pub fn fail(&mut self, rank: Rank, error: impl Into<protocol::Error>) {
        self.news.note(&RankSet::one(rank), true, error);
    }
}
