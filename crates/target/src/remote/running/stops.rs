//! What a stub's report of a stop means.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{Action, Cause, Event, State, Thread};
use crate::remote::description;
use crate::remote::reply::{self, Kind, Stop};
use crate::{Architecture, ThreadId, WatchedPlace};

impl State {
    pub(super) fn all_have_stopped(&mut self, stop: &Stop) -> Result<()> {
        let was_interrupted = self.interrupted_at.take().is_some();
        // From here on the stub answers again.
        let were_doing: Vec<_> =
            self.threads.iter_mut().map(|thread| (thread.id, thread.doing.take())).collect();
        self.is_owed_interrupt |= was_interrupted;
        let culprit = stop.thread().map(|thread| thread.1);
        let doing =
            |id| were_doing.iter().find(|own| own.0 == id).map_or(Some(Action::Continue), |own| own.1);
        if stop.kind == Kind::Stopped {
            self.update_threads()?;
            self.threads.iter_mut().for_each(|thread| thread.doing = None);
        }
        let id = culprit.or(self.threads.first().map(|thread| thread.id)).unwrap_or_default();
        self.take_stop_of(id, doing(id), stop, None)?;
        for other in Vec::from_iter(self.threads.iter().map(|own| own.id).filter(|&other| other != id)) {
            let was_wished_on = self.thread(other)?.wish.take().is_some();
            // lldb-server tells of one thread only, though others may have stopped for reasons of their own.
            if doing(other).is_some() && self.has_linux_signals() {
                let answer = self.stub.link.ask(&format!("qThreadStopInfo{other:x}"))?;
                self.take_stop_of(other, doing(other), &Stop::parse(&answer)?, None)?;
            } else if doing(other).is_some() || was_wished_on {
                self.events.push_back(Event::Stopped {
                    thread: other,
                    cause: Cause::Paused,
                    unpassed: false,
                });
            }
        }
        self.is_owed_interrupt &= !self.has_linux_signals();
        Ok(())
    }

    pub(super) fn take_stop(&mut self, stop: &Stop, next: Option<&str>) -> Result<Vec<u8>> {
        let id = stop.thread().map_or(self.pid as ThreadId, |thread| thread.1);
        // A thread that has just begun, or that has taken over the process's number by an exec.
        if stop.kind == Kind::Stopped {
            self.meet(id);
        }
        let doing = self.thread(id).ok().and_then(|thread| thread.doing.take());
        self.take_stop_of(id, doing, stop, next)
    }

    /// `next` is asked in the same round trip as what the engine is about to need, and its answer is given back.
    fn take_stop_of(
        &mut self,
        id: ThreadId,
        doing: Option<Action>,
        stop: &Stop,
        next: Option<&str>,
    ) -> Result<Vec<u8>> {
        (self.selected, self.stopped_at, self.is_memory_fresh) = (None, Instant::now(), true);
        self.memory.forget();
        let signal = self.signal_of(stop);
        if stop.kind != Kind::Stopped {
            match stop.kind {
                Kind::Exited => self.end(Event::Exited(stop.code.into())),
                Kind::Killed => self.end(Event::Killed(signal)),
                _ => {
                    self.threads.retain(|thread| thread.id != id);
                    self.events.push_back(Event::ThreadEnded(id));
                }
            }
            let answer = next.map(|next| self.stub.link.ask(next)).transpose();
            return if self.is_over { Ok(Vec::new()) } else { Ok(answer?.unwrap_or_default()) };
        }
        let answer = self.look_ahead(id, stop, next, signal == libc::SIGTRAP)?;
        let cause = self.cause_of(id, doing == Some(Action::Step), stop)?;
        self.thread(id).into_iter().for_each(|thread| thread.wish = None);
        if !self.is_running() {
            self.interrupted_at = None;
        }
        self.events.push_back(Event::Stopped { thread: id, cause, unpassed: false });
        Ok(answer)
    }

    /// A register that has come with the stop, by its DWARF number.
    fn told(&self, stop: &Stop, number: u16) -> Option<u64> {
        let digits = stop.field(&format!("{:02x}", self.description.numbered(number)?.number))?;
        Some(description::value(digits.as_bytes())? as u64)
    }

    fn look_ahead(
        &mut self,
        id: ThreadId,
        stop: &Stop,
        next: Option<&str>,
        is_trap: bool,
    ) -> Result<Vec<u8>> {
        let sp = self.told(stop, self.description.architecture.abi().stack_pointer);
        let block = sp.map(|sp| self.stub.block_at(sp));
        let mut requests = Vec::from_iter(next.map(str::to_owned));
        if is_trap && !stop.is("exec") {
            requests.extend([format!("Hg{}", self.name(id)), "g".into()]);
            requests.extend(block.as_ref().map(|block| block.1.clone()));
        }
        let mut answers = self.stub.link.ask_all(&requests)?.into_iter();
        let first = next.and_then(|_| answers.next()).unwrap_or_default();
        if answers.next().is_some_and(|answer| !answer.starts_with(b"E")) {
            self.selected = Some(id);
            self.thread(id).into_iter().for_each(|thread| thread.digits = answers.next());
            block.zip(answers.next()).inspect(|(block, answer)| self.memory.keep(block.0, answer));
        }
        Ok(first)
    }

    fn cause_of(&mut self, id: ThreadId, was_stepping: bool, stop: &Stop) -> Result<Cause> {
        let signal = self.signal_of(stop);
        if let Some(child) = stop.field("fork").or(stop.field("vfork")) {
            return self.release_child(id, child, stop.is("vfork")).map(|()| Cause::Paused);
        }
        if stop.is("exec") {
            (self.traps, self.wanted_traps, self.places, self.wanted_places, self.lender) =
                Default::default();
            (self.threads, self.has_executed) = (vec![Thread { id, ..Thread::default() }], true);
            return Ok(Cause::Exec);
        }
        self.lender.take_if(|_| stop.is("vforkdone"));
        let interrupt = if self.has_linux_signals() { libc::SIGSTOP } else { libc::SIGINT };
        let is_interrupt = signal == interrupt && std::mem::take(&mut self.is_owed_interrupt);
        if signal == 0 || is_interrupt || stop.is("create") || stop.is("vforkdone") {
            return Ok(Cause::Paused);
        }
        if signal != libc::SIGTRAP {
            return Ok(Cause::Signal(signal));
        }
        if let Some(address) = stop.watched() {
            let is_touched = |place: &WatchedPlace| address.wrapping_sub(place.address) < place.length.into();
            let places = (0..).zip(&self.places).map(|(index, own)| u8::from(is_touched(own)) << index).sum();
            return Ok(Cause::Watched { places, has_stepped: was_stepping });
        }
        // The thread may have been killed meanwhile.
        let Ok(pc) = self.registers(id).map(|registers| registers.pc()) else { return Ok(Cause::Paused) };
        // Or another thread's exec has taken its number, and these are the new program's registers.
        if self.told(stop, self.description.architecture.abi().program_counter).is_some_and(|told| told != pc)
        {
            return Ok(Cause::Paused);
        }
        let is_breakpoint = stop.is("swbreak") || stop.is("breakpoint");
        let has_stepped = was_stepping && !is_breakpoint && self.thread(id)?.step_start != Some(pc);
        Ok(match self.traps.contains(&pc) || self.former_traps.contains(&pc) {
            true if !has_stepped => Cause::Trap(pc),
            _ if was_stepping && !is_breakpoint => Cause::Stepped,
            _ => {
                // The stub has taken the program's own `int3` for a breakpoint, and moved back to it.
                if stop.is("swbreak") && self.description.architecture == Architecture::X86_64 {
                    self.set_register(id, Architecture::X86_64.abi().program_counter, u128::from(pc) + 1)?;
                }
                Cause::Signal(signal)
            }
        })
    }

    /// A child has copies of the traps, or after a `vfork` the very same ones.
    fn release_child(&mut self, parent: ThreadId, child: &str, shares_memory: bool) -> Result<()> {
        let (pid, id) = reply::thread_of(child).context("the stub has named no child")?;
        let pid = pid.unwrap_or(id as u32);
        let mut requests = Vec::new();
        if shares_memory {
            self.lender = Some(parent);
            self.plant(&BTreeSet::new(), &[], None)?;
        } else {
            requests.push(format!("Hgp{pid:x}.{id:x}"));
            requests.extend(self.traps.iter().map(|&address| self.trap_request('z', address)));
        }
        requests.extend([format!("D;{pid:x}"), format!("Hg{}", self.name(parent))]);
        self.selected = None;
        self.stub.link.ask_all(&requests).map(drop)
    }
}
