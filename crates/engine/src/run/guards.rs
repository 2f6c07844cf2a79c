//! Traps on the functions by which a program ends its job, such as `MPI_Abort`. Once they have run, it is too late.

use std::collections::BTreeMap;

use protocol::{Happening, Owner, Reason};
use symbols::Symbol;
use target::ThreadId;

use crate::{Judgement, Mapped, Process};

#[derive(Default)]
pub struct Guards {
    pub(crate) are_wanted: bool,
    /// An MPI library has been seen, so no more libraries need to be.
    pub(super) are_complete: bool,
    functions: BTreeMap<u64, &'static str>,
    suspects: Vec<Suspect>,
    /// A failure has been told, and what follows from it is no news.
    pub(super) has_failed: bool,
}

/// A call for which [`Judgement::FailOnWrite`] was given. It holds traps at `write` and at its return address.
struct Suspect {
    thread: ThreadId,
    traps: [u64; 2],
    /// The stack pointer after its return.
    sp: u64,
    failure: (Reason, String),
}

impl Guards {
    pub(crate) fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// For when the code that had the traps is gone.
    pub(super) fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        let before = self.functions.len();
        self.functions.retain(|&address, _| !is_gone(address));
        self.suspects.retain(|suspect| !suspect.traps.into_iter().any(is_gone));
        self.are_complete &= self.functions.len() == before;
    }
}

impl Process {
    pub(crate) fn set_guards(&mut self, wanted: bool) {
        self.guards.are_wanted = wanted;
        self.target.hold_endings(wanted);
        if wanted {
            self.refresh_libraries();
            self.plant_guards(0);
        } else {
            // The traps stay, since the process may be running. They are passed from now on.
            self.update_loader_trap();
        }
    }

    /// The guarded functions of the objects from index `first` on.
    pub(crate) fn find_guarded_symbols(&self, first: usize) -> Vec<(&'static str, Mapped, Symbol)> {
        let space = self.space();
        let mut found = Vec::new();
        for (index, object) in self.loaded.objects().iter().enumerate().skip(first) {
            let path = Some(&*object.name).filter(|_| index > 0);
            for &name in space.runtimes().guarded_functions(path, &self.scene(None)) {
                if let Ok(code) = space.open(object)
                    && let Some(symbol) = code.c_function(name).filter(Symbol::is_code)
                {
                    found.push((name, *code, symbol));
                }
            }
        }
        found
    }

    /// Looks at the objects from `first` on.
    pub(super) fn plant_guards(&mut self, first: usize) {
        let found = if self.guards.are_wanted { self.find_guarded_symbols(first) } else { Vec::new() };
        for (name, code, symbol) in found {
            let address = code.in_process(symbol.address);
            if !self.guards.functions.contains_key(&address) && self.hold_trap(address).is_ok() {
                self.guards.functions.insert(address, name);
            }
            self.guards.are_complete |= code.owner == Owner::Mpi;
        }
        self.update_loader_trap();
    }

    /// Says whether the thread's arrival at `pc` has stopped the process.
    pub(super) fn check_guards(&mut self, id: ThreadId, pc: u64, sp: u64) -> bool {
        let judgement = match self.guards.functions.get(&pc) {
            _ if !self.guards.are_wanted || self.guards.has_failed => Judgement::Pass,
            Some(&name) => {
                self.refresh_libraries();
                self.space().runtimes().judge_call(name, &self.scene(Some(id)))
            }
            None => self.check_suspects(id, pc),
        };
        match judgement {
            Judgement::Pass => {}
            Judgement::Fail(reason, cause) => {
                self.guards.has_failed = reason != Reason::Sanitizer;
                self.fail(id, reason, cause);
                return true;
            }
            Judgement::FailOnWrite(reason, cause) => drop(self.suspect(id, (reason, cause))),
            Judgement::Tell(findings) => {
                findings.into_iter().for_each(|finding| self.tell(Happening::Finding(finding)))
            }
            Judgement::Record(deed) => {
                if !self.note_deed(id, sp, deed) {
                    self.guards.functions.remove(&pc);
                    self.release_trap(pc);
                }
            }
            Judgement::Note(cause) => self.failures.noted = Some(cause),
            Judgement::Release => return self.halt(Some(id), Reason::Released),
        }
        false
    }

    fn suspect(&mut self, thread: ThreadId, failure: (Reason, String)) -> Option<()> {
        let write =
            self.scene(None).symbol("write", |path| path.contains("/libc.so") || path.contains("/libc-"))?;
        let (return_address, sp) = self.return_of_call(&self.target.registers(thread).ok()?)?;
        let traps = [write, return_address];
        traps.into_iter().try_for_each(|address| self.hold_trap(address).ok())?;
        self.guards.suspects.push(Suspect { thread, traps, sp, failure });
        Some(())
    }

    fn check_suspects(&mut self, id: ThreadId, pc: u64) -> Judgement {
        let is_meant = |suspect: &Suspect| suspect.thread == id && suspect.traps.contains(&pc);
        let Some(index) = self.guards.suspects.iter().rposition(is_meant) else { return Judgement::Pass };
        self.refresh_libraries();
        let Suspect { traps, sp, .. } = self.guards.suspects[index];
        let stack = self.scene(Some(id)).thread.and_then(|thread| self.stack_of(thread).ok());
        let calls = (0..).map_while(|index| stack.as_ref()?.real_activation(index));
        let inner: Vec<_> = calls.take_while(|call| call.sp() <= Some(sp)).collect();
        let is_active = pc == traps[0] && inner.last().is_some_and(|caller| caller.pc == traps[1]);
        if is_active
            && inner
                .iter()
                .rev()
                .skip(1)
                .any(|call| call.code.is_none_or(|code| code.owner == Owner::Program))
        {
            // The program's own error handler is writing.
            return Judgement::Pass;
        }
        traps.into_iter().for_each(|address| self.release_trap(address));
        let (reason, cause) = self.guards.suspects.remove(index).failure;
        if is_active { Judgement::Fail(reason, cause) } else { Judgement::Pass }
    }
}
