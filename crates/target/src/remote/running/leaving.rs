//! Letting a process go, and ending it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use logging::LogError;

use super::{Action, Cause, Event, STOP_PATIENCE, State};
use crate::ThreadId;
use crate::remote::Stub;
use crate::remote::reply::{self, Stop};

impl Stub {
    /// For a process that turns out to be of no use.
    pub(in crate::remote) fn let_go(&mut self, stop: &Stop) {
        let pid = stop.thread().and_then(|thread| thread.0);
        self.link.ask(&pid.map_or("D".into(), |pid| format!("D;{pid:x}"))).log_error("detach the stub");
    }
}

impl State {
    /// Waits for all threads, and gives the signals that they have stopped for meanwhile.
    fn stop_all(&mut self) -> Result<Vec<(ThreadId, i32)>> {
        let begun = Instant::now();
        self.threads.iter_mut().for_each(|thread| thread.wish = None);
        while self.is_running() {
            ensure!(
                begun.elapsed() < STOP_PATIENCE[1] && self.why_stuck().is_none(),
                "the process does not stop"
            );
            Vec::from_iter(self.threads.iter().map(|thread| thread.id))
                .into_iter()
                .for_each(|id| self.interrupt(id));
            self.grant_wishes()?;
            self.listen(Duration::from_millis(10))?;
        }
        let signal = |event| match event {
            Event::Stopped { thread, cause: Cause::Signal(signal), .. } => Some((thread, signal)),
            _ => None,
        };
        Ok(self.events.drain(..).filter_map(signal).collect())
    }

    pub fn detach(&mut self, signals: &[(ThreadId, i32)]) -> Result<()> {
        if self.is_over {
            return Ok(());
        }
        let outcome = self.stop_all().and_then(|more| self.leave(&[signals, &more].concat()));
        (self.is_over, self.threads) = (true, Vec::new());
        outcome
    }

    fn leave(&mut self, signals: &[(ThreadId, i32)]) -> Result<()> {
        (self.wanted_traps, self.wanted_places) = Default::default();
        if self.is_over {
            return Ok(());
        }
        self.plant(&BTreeSet::new(), &[], None)?;
        // The signal of an interrupt that came too late would end the program. A step lets it arrive.
        if self.is_owed_interrupt
            && let Some(first) = self.threads.first_mut()
        {
            first.wish = Some(Action::Step);
            self.grant_wishes()?;
            self.listen(STOP_PATIENCE[0])?;
            self.stop_all()?;
        }
        // gdbserver delivers the signal that a thread has stopped for, if the signal is on this list.
        let passed: Vec<_> = signals.iter().map(|own| format!("{:x}", reply::to_gdb(own.1))).collect();
        let list = self.stub.has("QProgramSignals").then(|| format!("QProgramSignals:{}", passed.join(";")));
        let request = if self.has_pids { format!("D;{:x}", self.pid) } else { "D".into() };
        self.stub.link.ask_all(&Vec::from_iter(list.into_iter().chain([request]))).map(drop)
    }

    pub fn kill(&mut self) {
        if self.is_over {
            return;
        }
        let is_still = self.is_non_stop || self.stop_all().is_ok();
        let answer = is_still.then(|| self.stub.link.ask(&format!("vKill;{:x}", self.pid)));
        if !matches!(answer, Some(Ok(answer)) if answer == b"OK") {
            self.stub.link.send(&["k"]).log_error("kill the stub's process");
        }
        self.end(Event::Killed(libc::SIGKILL));
    }
}
