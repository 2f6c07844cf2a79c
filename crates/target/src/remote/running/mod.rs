//! Run control over a stub.
//!
//! The engine resumes and stops single threads. gdbserver does the same in its non-stop mode, which is also its only way
//! to stop a process without sending SIGINT to a whole group. Other stubs stop all threads when one stops.

mod leaving;
mod stops;
mod traps;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Stub;
use super::description::Description;
use super::memory::Memory;
use super::reply::{self, Stop};
use crate::{ThreadId, WatchedPlace};

type Event = crate::Event<std::convert::Infallible>;
type Cause = crate::Cause<std::convert::Infallible>;

/// A process that has stood still for this long has its traps taken out, so that it survives a broken link.
const REST: Duration = Duration::from_millis(500);
/// How long the memory that came with a stop counts as just read.
const FRESHNESS: Duration = Duration::from_millis(50);
/// How long an interrupt is waited for, before the reason is looked for and before the stub is given up.
const STOP_PATIENCE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];
const THREAD_LIMIT: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Continue,
    Step,
    Stop,
}

#[derive(Default)]
pub struct Thread {
    pub id: ThreadId,
    /// What it is really doing.
    doing: Option<Action>,
    /// What the engine has asked for since the last commit.
    pub wish: Option<Action>,
    pub signal: Option<i32>,
    /// Its registers, as the stub writes them.
    pub digits: Option<Vec<u8>>,
    /// Where its single step began.
    step_start: Option<u64>,
}

pub struct State {
    pub stub: Stub,
    pub description: Description,
    pub memory: Memory,
    pub pid: u32,
    /// The names of threads have the pid in them.
    pub has_pids: bool,
    pub has_executed: bool,
    pub threads: Vec<Thread>,
    pub wanted_traps: BTreeSet<u64>,
    pub wanted_places: Vec<WatchedPlace>,
    traps: BTreeSet<u64>,
    /// A thread may have met one of these, and not have told yet.
    former_traps: BTreeSet<u64>,
    /// Those whose code was unloaded before they could be taken out. The stub believes that they are still there.
    phantoms: BTreeSet<u64>,
    places: Vec<WatchedPlace>,
    is_non_stop: bool,
    /// The thread that requests are about.
    selected: Option<ThreadId>,
    /// The thread whose `vfork` child is using the memory.
    lender: Option<ThreadId>,
    interrupted_at: Option<Instant>,
    /// An interrupt has crossed a stop, so its signal may still come.
    is_owed_interrupt: bool,
    stopped_at: Instant,
    is_memory_fresh: bool,
    events: VecDeque<Event>,
    notes: BTreeSet<String>,
    is_over: bool,
}

impl State {
    pub fn new(stub: Stub, description: Description, stop: &Stop) -> Result<Self> {
        let (pid, first) = stop.thread().unwrap_or((None, 1));
        let mut state = Self {
            description,
            memory: Memory::default(),
            pid: pid.unwrap_or(first as u32),
            has_pids: pid.is_some(),
            has_executed: false,
            threads: Vec::new(),
            wanted_traps: BTreeSet::new(),
            wanted_places: Vec::new(),
            traps: BTreeSet::new(),
            former_traps: BTreeSet::new(),
            phantoms: BTreeSet::new(),
            places: Vec::new(),
            is_non_stop: false,
            selected: None,
            lender: None,
            interrupted_at: None,
            is_owed_interrupt: false,
            stopped_at: Instant::now(),
            is_memory_fresh: false,
            events: VecDeque::new(),
            notes: BTreeSet::new(),
            is_over: false,
            stub,
        };
        let mut ids = state.list_threads()?.unwrap_or(vec![first]);
        ids.sort_by_key(|&id| (id as u32 != state.pid, id));
        state.threads = ids.into_iter().map(|id| Thread { id, ..Thread::default() }).collect();
        if state.stub.has("QNonStop") && state.stub.has("QThreadEvents") && !state.has_linux_signals() {
            let answers = state.stub.link.ask_all(&["QNonStop:1".into(), "QThreadEvents:1".into()])?;
            state.is_non_stop = answers[0] == b"OK";
            state.stub.link.farewell = pid.map(|pid| format!("D;{pid:x}"));
        }
        Ok(state)
    }

    /// It is lldb-server.
    fn has_linux_signals(&self) -> bool {
        self.stub.has("native-signals")
    }

    fn signal_of(&self, stop: &Stop) -> i32 {
        if self.has_linux_signals() { stop.code.into() } else { reply::from_gdb(stop.code) }
    }

    fn name(&self, id: ThreadId) -> String {
        if self.has_pids { format!("p{:x}.{id:x}", self.pid) } else { format!("{id:x}") }
    }

    pub fn thread(&mut self, id: ThreadId) -> Result<&mut Thread> {
        self.threads.iter_mut().find(|thread| thread.id == id).context("the thread has ended")
    }

    fn is_running(&self) -> bool {
        self.threads.iter().any(|thread| thread.doing.is_some())
    }

    pub fn require_stillness(&self) -> Result<()> {
        ensure!(self.is_non_stop || !self.is_running(), "the stub answers nothing while the process runs");
        Ok(())
    }

    pub fn note_once(&mut self, note: &str) {
        self.events.extend(self.notes.insert(note.into()).then(|| Event::Note(note.into())));
    }

    pub fn forget_memory(&mut self) {
        if !std::mem::take(&mut self.is_memory_fresh) || self.stopped_at.elapsed() > FRESHNESS {
            self.memory.forget();
        }
    }

    pub fn ask_thread(&mut self, id: ThreadId, mut requests: Vec<String>) -> Result<Vec<Vec<u8>>> {
        self.require_stillness()?;
        let is_selected = self.selected.replace(id) == Some(id);
        requests.splice(..0, (!is_selected).then(|| format!("Hg{}", self.name(id))));
        let mut answers = self.stub.link.ask_all(&requests)?;
        // The other answers would be about another thread.
        if !is_selected && answers.remove(0).starts_with(b"E") {
            self.selected = None;
            anyhow::bail!("the thread has ended");
        }
        Ok(answers)
    }

    /// Nothing, if the stub knows no threads.
    fn list_threads(&mut self) -> Result<Option<Vec<ThreadId>>> {
        let (mut ids, mut answers) =
            (Vec::new(), self.stub.link.ask_all(&["qfThreadInfo".into(), "qsThreadInfo".into()])?);
        while ids.len() < THREAD_LIMIT {
            for answer in answers {
                let Some(list) = answer.strip_prefix(b"m") else {
                    return Ok(Some(ids).filter(|ids| !ids.is_empty()));
                };
                for text in String::from_utf8_lossy(list).split(',') {
                    let (pid, id) =
                        reply::thread_of(text).context("the stub's list of threads is damaged")?;
                    ids.extend(pid.is_none_or(|pid| pid == self.pid).then_some(id));
                }
            }
            answers = vec![self.stub.link.ask("qsThreadInfo")?];
        }
        anyhow::bail!("the stub lists more than {THREAD_LIMIT} threads")
    }

    fn update_threads(&mut self) -> Result<()> {
        let Some(ids) = self.list_threads()? else { return Ok(()) };
        let ended = self.threads.extract_if(.., |thread| !ids.contains(&thread.id));
        self.events.extend(ended.map(|thread| Event::ThreadEnded(thread.id)));
        ids.into_iter().for_each(|id| self.meet(id));
        Ok(())
    }

    fn meet(&mut self, id: ThreadId) {
        if self.thread(id).is_err() {
            self.threads.push(Thread { id, doing: Some(Action::Continue), ..Thread::default() });
            self.events.push_back(Event::ThreadStarted(id));
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        if self.events.is_empty()
            && !self.is_over
            && let Err(error) = self.listen(Duration::ZERO)
        {
            self.end(Event::Lost(
                self.stub.link.failure.clone().unwrap_or(format!("the stub has failed: {error}")),
            ));
        }
        self.events.pop_front()
    }

    fn end(&mut self, event: Event) {
        (self.is_over, self.threads) = (true, Vec::new());
        self.events.push_back(event);
    }

    fn listen(&mut self, patience: Duration) -> Result<()> {
        while self.stub.link.notifications.is_empty()
            && let Some(reply) = self.stub.link.receive_within(patience)?
        {
            match reply.strip_prefix(b"O").and_then(|digits| hex::decode(digits).ok()) {
                Some(text) => self.events.push_back(Event::Output(text)),
                None => {
                    let stop = Stop::parse(&reply).map_err(|error| self.stub.link.fail(error))?;
                    return self.all_have_stopped(&stop);
                }
            }
        }
        if let Some(notification) = self.stub.link.notifications.pop_front() {
            let mut reply = notification.strip_prefix(b"Stop:").unwrap_or(b"OK").to_vec();
            for _ in 0..THREAD_LIMIT {
                if reply == b"OK" || self.is_over {
                    break;
                }
                reply = self.take_stop(&Stop::parse(&reply)?, Some("vStopped"))?;
            }
        }
        Ok(())
    }

    pub fn interrupt(&mut self, id: ThreadId) {
        let Ok(thread) = self.thread(id) else { return };
        match thread.doing {
            Some(_) => thread.wish = Some(Action::Stop),
            // It has not been resumed yet.
            None if thread.wish.take().is_some() => {
                self.events.push_back(Event::Stopped { thread: id, cause: Cause::Paused, unpassed: false })
            }
            None => {}
        }
    }

    /// Says whether there are events.
    pub fn commit(&mut self) -> bool {
        if !self.is_over
            && let Err(error) = self.grant_wishes()
        {
            self.stub.link.fail(error);
        }
        // What has been read from the link rings no bell.
        self.next_event().map(|event| self.events.push_front(event)).is_some()
    }

    fn grant_wishes(&mut self) -> Result<()> {
        let is_granted = |thread: &Thread| {
            thread.wish.is_some() && (self.is_non_stop || self.lender.is_none_or(|own| own == thread.id))
        };
        let granted: Vec<_> =
            (0..self.threads.len()).filter(|&index| is_granted(&self.threads[index])).collect();
        let (mut traps, places) = (self.wanted_traps.clone(), self.wanted_places.clone());
        traps.retain(|_| self.lender.is_none());
        if granted.is_empty() {
            return if self.is_non_stop && self.is_running() {
                self.plant(&traps, &places, None).map(drop)
            } else {
                Ok(())
            };
        }
        if !self.is_non_stop && self.is_running() {
            return self.send_interrupt();
        }
        let is_plain = |thread: &Thread| thread.wish == Some(Action::Continue) && thread.signal.is_none();
        let mut request = String::from("vCont");
        if !self.is_non_stop && self.lender.is_none() && self.threads.iter().all(is_plain) {
            request += ";c";
        } else {
            for thread in granted.iter().map(|&index| &self.threads[index]) {
                let number =
                    |signal| if self.has_linux_signals() { signal as u8 } else { reply::to_gdb(signal) };
                let action = match (thread.wish, thread.signal.map(number)) {
                    (Some(Action::Stop), _) => "t".into(),
                    (Some(Action::Step), signal) => signal.map_or("s".into(), |own| format!("S{own:02x}")),
                    (_, signal) => signal.map_or("c".into(), |own| format!("C{own:02x}")),
                };
                request += &format!(";{action}:{}", self.name(thread.id));
            }
        }
        let has_resumed = self.plant(&traps, &places, Some(request))?;
        self.memory.forget();
        for index in granted {
            let pc = self.threads[index]
                .digits
                .as_ref()
                .and_then(|own| Some(self.description.general(own).ok()?.pc()));
            let thread = &mut self.threads[index];
            match thread.wish.take() {
                Some(Action::Stop) => _ = self.interrupted_at.get_or_insert_with(Instant::now),
                wish if has_resumed => {
                    *thread = Thread { id: thread.id, doing: wish, step_start: pc, ..Thread::default() }
                }
                _ => self.events.push_back(Event::Stopped {
                    thread: thread.id,
                    cause: Cause::Paused,
                    unpassed: false,
                }),
            }
        }
        Ok(())
    }

    fn send_interrupt(&mut self) -> Result<()> {
        if self.interrupted_at.is_some() {
            return Ok(());
        }
        self.interrupted_at = Some(Instant::now());
        // QEMU does not listen while its program runs, but stops for a signal.
        let is_qemu = |pid: &u32| {
            std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with(b"qemu-"))
        };
        match self.stub.link.peer.filter(is_qemu).and_then(|pid| rustix::process::Pid::from_raw(pid as i32)) {
            Some(pid) => Ok(rustix::process::kill_process(pid, rustix::process::Signal::INT)?),
            None => self.stub.link.write("\x03"),
        }
    }

    pub fn tick(&mut self) {
        let is_overdue = self.interrupted_at.is_some_and(|since| since.elapsed() > STOP_PATIENCE[0]);
        let outcome = match () {
            () if self.is_over => Ok(()),
            // The first thread may have ended without a word. And a stub that hangs shows it by not answering.
            () if self.is_non_stop && is_overdue => self.update_threads(),
            () if !self.is_running() && self.stopped_at.elapsed() > REST => {
                self.plant(&BTreeSet::new(), &[], None).map(drop)
            }
            () => Ok(()),
        };
        outcome.err().map(|error| self.stub.link.fail(error));
    }

    pub fn why_stuck(&self) -> Option<String> {
        self.interrupted_at
            .filter(|since| since.elapsed() > STOP_PATIENCE[if self.is_non_stop { 1 } else { 0 }])?;
        Some("running, since the stub ignores the interrupt; QEMU stops when its process gets SIGINT".into())
    }
}
