//! The one place that waits. It sorts what the kernel reports by process.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use logging::LogError;
use rustc_hash::{FxHashMap, FxHashSet};

use super::process::Traced;
use super::sys::{self, Control};
use crate::{Target, ThreadId};

/// What `waitpid` told of a thread.
#[derive(Clone, Copy)]
pub(super) enum Status {
    Exited(i32),
    Killed(i32),
    Signal(i32),
    Event { event: i32, signal: i32 },
}

impl Status {
    fn of(raw: i32) -> Self {
        match (libc::WIFSTOPPED(raw), raw >> 16) {
            (true, 0) => Self::Signal(libc::WSTOPSIG(raw)),
            (true, event) => Self::Event { event, signal: libc::WSTOPSIG(raw) },
            _ if libc::WIFEXITED(raw) => Self::Exited(libc::WEXITSTATUS(raw)),
            _ => Self::Killed(libc::WTERMSIG(raw)),
        }
    }

    pub(super) fn is_death(self) -> bool {
        matches!(self, Self::Exited(_) | Self::Killed(_))
    }
}

/// The kernel ties tracees to a thread, so this type and its targets cannot leave theirs.
#[derive(Clone, Default)]
pub struct Tracer(Rc<RefCell<Waiting>>);

#[derive(Default)]
struct Waiting {
    process_of: FxHashMap<ThreadId, ThreadId>,
    queues: FxHashMap<ThreadId, VecDeque<(ThreadId, Status)>>,
    /// Threads that are about to stop. Waiting for one by name does not scan all the others.
    expected: Vec<ThreadId>,
    /// First stops that came before their parent's event.
    early: FxHashMap<ThreadId, Status>,
    /// Threads that could not be released because they were not stopped.
    abandoned: FxHashSet<ThreadId>,
    /// The processes that are to survive the tracer, and those of their threads that were moved back to a trap.
    insured: FxHashSet<ThreadId>,
    rewound: FxHashSet<ThreadId>,
    /// Children whose end somebody will ask for, with the raw status once it is known.
    children: FxHashMap<ThreadId, Option<i32>>,
}

impl Tracer {
    /// Starts to trace a process, which keeps running. One that is `ours` dies if the tracer does.
    pub fn seize(&self, pid: u32, ours: bool) -> Result<Box<dyn Target>> {
        Ok(Box::new(Traced::seize(self.clone(), pid as ThreadId, ours)?))
    }

    /// Returns a target that reads the memory and the files of a process without tracing it. It has no threads.
    pub fn observe(&self, pid: u32) -> Box<dyn Target> {
        let mut observer = Traced::new(self.clone(), pid as ThreadId, 0);
        observer.is_observer = true;
        Box::new(observer)
    }

    /// Takes all that the kernel has to report, before anybody is resumed, so that no process starves.
    pub fn collect(&self) {
        let waiting = &mut *self.0.borrow_mut();
        for thread in std::mem::take(&mut waiting.expected) {
            if let Ok(Some((thread, raw))) = waiting.take(thread) {
                waiting.sort(thread, raw);
            }
        }
        while let Ok(Some((thread, raw))) = waiting.take(-1) {
            waiting.sort(thread, raw);
        }
    }

    /// The processes that have events to give.
    pub fn ready(&self) -> Vec<u32> {
        self.0.borrow().queues.keys().map(|&pid| pid as u32).collect()
    }

    /// Keeps the status of an ordinary child for [`Tracer::child_status`].
    pub fn watch_child(&self, pid: u32) {
        self.0.borrow_mut().children.insert(pid as ThreadId, None);
    }

    pub fn child_status(&self, pid: u32) -> Option<std::process::ExitStatus> {
        let raw = (*self.0.borrow().children.get(&(pid as ThreadId))?)?;
        Some(std::os::unix::process::ExitStatusExt::from_raw(raw))
    }

    pub fn is_tracing(&self) -> bool {
        !self.0.borrow().process_of.is_empty()
    }

    /// Whether any child or tracee is left.
    pub fn has_children(&self) -> bool {
        let waited = sys::wait(-1, false);
        waited.iter().flatten().for_each(|&(thread, raw)| self.0.borrow_mut().sort(thread, raw));
        waited.is_ok()
    }

    pub(super) fn next_status(&self, pid: ThreadId) -> Option<(ThreadId, Status)> {
        let queues = &mut self.0.borrow_mut().queues;
        let queue = queues.get_mut(&pid)?;
        let next = queue.pop_front();
        if queue.is_empty() {
            queues.remove(&pid);
        }
        next
    }

    /// Waits until the thread stops or ends. Nothing comes of a first thread that has ended while others are held.
    pub(super) fn wait_for(&self, thread: ThreadId) -> Result<Option<Status>> {
        const BUSY_TIME: Duration = Duration::from_millis(1);
        let begun = Instant::now();
        loop {
            if let Some((_, raw)) = sys::wait(thread, false)? {
                Status::of(raw).is_death().then(|| self.0.borrow_mut().note_death(thread, raw));
                return Ok(Some(Status::of(raw)));
            } else if begun.elapsed() < BUSY_TIME {
                std::thread::yield_now();
            } else if super::attach::status_field(thread, "State").is_none_or(|state| state.starts_with('Z'))
            {
                return Ok(None);
            } else {
                std::thread::sleep(BUSY_TIME / 10);
            }
        }
    }

    pub(super) fn put_back(&self, pid: ThreadId, thread: ThreadId, status: Status) {
        self.0.borrow_mut().queues.entry(pid).or_default().push_back((thread, status));
    }

    pub(super) fn insure(&self, pid: ThreadId, is_wanted: bool) {
        let insured = &mut self.0.borrow_mut().insured;
        _ = if is_wanted { insured.insert(pid) } else { insured.remove(&pid) };
    }

    pub(super) fn take_rewound(&self, thread: ThreadId) -> bool {
        self.0.borrow_mut().rewound.remove(&thread)
    }

    pub(super) fn expect(&self, thread: ThreadId) {
        self.0.borrow_mut().expected.push(thread);
    }

    pub(super) fn register(&self, thread: ThreadId, pid: ThreadId) {
        self.0.borrow_mut().process_of.insert(thread, pid);
    }

    /// Takes on a thread that the kernel attached. It returns false if the thread is gone already.
    pub(super) fn adopt(&self, thread: ThreadId, pid: ThreadId) -> bool {
        self.register(thread, pid);
        let waiting = &mut *self.0.borrow_mut();
        if let Some(status) = waiting.early.remove(&thread) {
            waiting.queues.entry(pid).or_default().push_back((thread, status));
            return true;
        }
        match sys::wait(thread, false) {
            Ok(status) => status.into_iter().for_each(|(thread, raw)| waiting.sort(thread, raw)),
            Err(_) => return waiting.process_of.remove(&thread).is_none(),
        }
        true
    }

    /// Waits for the first stop of a forked child, which comes before it runs any code.
    pub(super) fn adopt_child(&self, child: ThreadId) -> bool {
        if self.0.borrow_mut().early.remove(&child).is_none() {
            let Ok(Some((_, raw))) = sys::wait(child, true) else { return false };
            if !matches!(Status::of(raw), Status::Event { event: libc::PTRACE_EVENT_STOP, .. }) {
                self.0.borrow_mut().sort(child, raw);
                return false;
            }
        }
        self.register(child, child);
        true
    }

    pub(super) fn unregister(&self, thread: ThreadId) {
        self.0.borrow_mut().process_of.remove(&thread);
    }

    /// Lets a thread go now or at its next stop.
    pub(super) fn release(&self, thread: ThreadId, signal: Option<i32>) {
        self.unregister(thread);
        if sys::control(thread, Control::Detach(signal)).is_err()
            && sys::control(thread, Control::Interrupt).is_ok()
        {
            self.0.borrow_mut().abandoned.insert(thread);
        }
    }
}

impl Waiting {
    /// A signal that has been collected is dropped if the tracer dies. So a thread goes back to its trap before that.
    fn take(&mut self, mut thread: ThreadId) -> std::io::Result<Option<(ThreadId, i32)>> {
        if !self.insured.is_empty() {
            let Some((next, has_trapped)) = sys::peek(thread)? else { return Ok(None) };
            thread = next;
            if has_trapped
                && self.process_of.get(&thread).is_some_and(|pid| self.insured.contains(pid))
                && sys::signal_info(thread).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
                && let Ok(mut registers) = sys::registers(thread)
            {
                registers.set_pc(registers.pc().wrapping_sub(1));
                self.rewound.extend(sys::set_registers(thread, &registers).ok().map(|()| thread));
            }
        }
        sys::wait(thread, false)
    }

    fn sort(&mut self, thread: ThreadId, raw: i32) {
        let status = Status::of(raw);
        let owner = self.process_of.get(&thread).copied();
        if status.is_death() {
            self.note_death(thread, raw);
        }
        match (owner, status) {
            (Some(pid), _) => self.queues.entry(pid).or_default().push_back((thread, status)),
            (None, Status::Exited(_) | Status::Killed(_)) => {}
            (None, Status::Signal(signal)) => self.let_go(thread, Some(signal)),
            (None, Status::Event { event: libc::PTRACE_EVENT_STOP, .. })
                if !self.abandoned.contains(&thread) =>
            {
                self.early.insert(thread, status);
            }
            (None, Status::Event { .. }) => self.let_go(thread, None),
        }
    }

    fn note_death(&mut self, thread: ThreadId, raw: i32) {
        self.process_of.remove(&thread);
        self.early.remove(&thread);
        self.insured.remove(&thread);
        self.rewound.remove(&thread);
        self.abandoned.remove(&thread);
        self.children.entry(thread).and_modify(|known| *known = Some(raw));
    }

    fn let_go(&mut self, thread: ThreadId, signal: Option<i32>) {
        self.abandoned.remove(&thread);
        sys::control(thread, Control::Detach(signal)).log_error("detach from a thread");
    }
}
