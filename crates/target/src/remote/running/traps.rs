//! Keeps the stub's traps and watched places as the engine wants them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{Event, State};
use crate::{Architecture, WatchedPlace};

impl State {
    pub(super) fn trap_request(&self, letter: char, address: u64) -> String {
        format!(
            "{letter}0,{address:x},{}",
            if self.description.architecture == Architecture::X86_64 { 1 } else { 4 }
        )
    }

    pub fn probe_watching(&mut self) -> Result<()> {
        // Taking out one that is not there does no harm, and a stub that has none gives an empty answer.
        self.require_stillness()?;
        ensure!(!self.stub.link.ask("z2,8,1")?.is_empty(), "this stub has no watchpoints");
        Ok(())
    }

    /// Makes the stub have just these traps and places. Unless that has failed, `then` follows in the same round trip.
    pub(super) fn plant(
        &mut self,
        traps: &BTreeSet<u64>,
        places: &[WatchedPlace],
        then: Option<String>,
    ) -> Result<bool> {
        let watch = |letter, own: &WatchedPlace| {
            format!("{letter}{},{:x},{:x}", if own.with_reads { 4 } else { 2 }, own.address, own.length)
        };
        let removed = Vec::from_iter(self.traps.difference(traps).copied());
        let mut requests: Vec<_> = removed.iter().map(|&address| self.trap_request('z', address)).collect();
        // A read makes gdbserver notice, and a second removal lldb-server.
        for address in Vec::from_iter(self.phantoms.iter().copied().filter(|address| traps.contains(address)))
        {
            self.phantoms.remove(&address);
            requests.extend([
                format!("m{address:x},1"),
                self.trap_request('Z', address),
                self.trap_request('z', address),
            ]);
        }
        requests.extend(self.places.iter().filter(|own| !places.contains(own)).map(|own| watch('z', own)));
        let (removals, added) = (requests.len(), Vec::from_iter(traps.difference(&self.traps).copied()));
        requests.extend(added.iter().map(|&address| self.trap_request('Z', address)));
        requests.extend(places.iter().filter(|own| !self.places.contains(own)).map(|own| watch('Z', own)));
        let (changes, is_trusted) = (requests.len(), self.is_non_stop && !self.former_traps.is_empty());
        requests.extend(then.clone().filter(|_| is_trusted));
        let answers = self.stub.link.ask_all(&requests)?;
        self.former_traps.extend(&added);
        self.phantoms.extend(removed.iter().zip(&answers).filter(|own| own.1 != b"OK").map(|own| own.0));
        (self.traps, self.places) = (traps.clone(), places.into());
        let refused: Vec<_> = (removals..changes).filter(|&index| answers[index] != b"OK").collect();
        for &index in &refused {
            let what = match added.get(index - removals) {
                Some(address) => {
                    self.traps.remove(address);
                    self.wanted_traps.remove(address);
                    if answers[index].is_empty() {
                        "has no breakpoints".into()
                    } else {
                        format!("cannot put a breakpoint at {address:#x}")
                    }
                }
                None => "cannot watch that memory".into(),
            };
            self.events.push_back(Event::Refused(format!("the stub {what}")));
        }
        match then {
            Some(_) if is_trusted => {
                ensure!(answers[changes] == b"OK", "it has refused to resume the process")
            }
            Some(_) if !refused.is_empty() => return Ok(false),
            Some(request) if self.is_non_stop => {
                ensure!(self.stub.link.ask(&request)? == b"OK", "it has refused to resume the process")
            }
            Some(request) => self.stub.link.send(&[request])?,
            None => {}
        }
        Ok(true)
    }
}
