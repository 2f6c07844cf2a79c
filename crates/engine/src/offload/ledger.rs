//! What the host has asked of its runtimes: the texts of its programs, its kernels, and who has launched them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use protocol::{Frame, Happening};
use target::ThreadId;

use crate::{Mapped, Process};

/// After so many launches, an unattended job is not stopped for more.
const UNATTENDED_LAUNCH_LIMIT: u64 = 20_000;
const SUBMITTERS_KEPT: usize = 4;

/// A call of the host. Programs and kernels go by their handles, which the calls that make them return.
pub enum Deed {
    MakeProgram(Vec<u8>),
    Build(u64),
    MakeKernel {
        program: u64,
        name: String,
    },
    /// With the user's frame, if the call comes from the one that has submitted it.
    Launch(u64, Option<Frame>),
}

#[derive(Default)]
pub struct Ledger {
    programs: BTreeMap<u64, Rc<[u8]>>,
    kernels: BTreeMap<u64, (u64, String)>,
    /// Each text once, in the order in which it was last built, and last launched.
    pub(super) built: Vec<Rc<[u8]>>,
    pub(super) launched: Vec<Rc<[u8]>>,
    /// The text that each name of a compiler's stands for.
    pub(super) texts: BTreeMap<String, Rc<[u8]>>,
    /// By the kernel's linker name, the latest first.
    submitters: BTreeMap<String, Vec<Frame>>,
    launches: u64,
    /// Calls whose result is wanted. Each holds a trap at its return address, and has the stack pointer then.
    awaited: Vec<(ThreadId, u64, u64, Deed)>,
    pub(super) known: Vec<Mapped>,
    pub(super) devices: RefCell<Vec<(Mapped, u32)>>,
    has_had_code: bool,
    /// The names of the files that kernels had lines from.
    pub(super) sources: std::collections::BTreeSet<String>,
    told: Vec<String>,
}

fn put_last(texts: &mut Vec<Rc<[u8]>>, text: Option<&Rc<[u8]>>) {
    texts.retain(|own| Some(own) != text);
    texts.extend(text.cloned());
}

impl Ledger {
    pub fn submitters(&self, kernel: &str) -> Vec<Frame> {
        self.submitters.get(kernel).cloned().unwrap_or_default()
    }

    pub fn has_had_kernels(&self) -> bool {
        self.has_had_code || !self.kernels.is_empty()
    }

    pub fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool, removed: &[Mapped]) {
        self.awaited.retain(|own| !is_gone(own.1));
        self.known.retain(|code| !removed.contains(code));
        self.devices.get_mut().retain(|own| !removed.contains(&own.0));
    }

    fn note_launch(&mut self, kernel: u64, frame: Option<Frame>) -> Option<()> {
        self.launches += 1;
        let (program, name) = self.kernels.get(&kernel)?;
        put_last(&mut self.launched, self.programs.get(program));
        let (known, frame) = (self.submitters.entry(name.clone()).or_default(), frame?);
        known.retain(|own| *own != frame);
        known.insert(0, frame);
        known.truncate(SUBMITTERS_KEPT);
        Some(())
    }
}

impl Process {
    /// The thread is at the start of the call. Says whether more of its kind are wanted.
    pub(crate) fn note_deed(&mut self, thread: ThreadId, sp: u64, deed: Deed) -> bool {
        let ledger = &mut self.ledger;
        match deed {
            Deed::Build(program) => put_last(&mut ledger.built, ledger.programs.get(&program)),
            Deed::Launch(kernel, frame) => {
                ledger.note_launch(kernel, frame);
                return !self.settings.is_unattended || ledger.launches < UNATTENDED_LAUNCH_LIMIT;
            }
            _ => {
                let address = self.space().word(sp).filter(|&address| self.hold_trap(address).is_ok());
                self.ledger.awaited.extend(address.map(|address| (thread, address, sp + 8, deed)));
            }
        }
        true
    }

    pub(crate) fn note_result(&mut self, thread: ThreadId, pc: u64, sp: u64) -> Option<()> {
        let index = self.ledger.awaited.iter().position(|own| (own.0, own.1, own.2) == (thread, pc, sp))?;
        let deed = self.ledger.awaited.remove(index).3;
        self.release_trap(pc);
        let handle = self.target.registers(thread).ok()?.get(target::abi::INTEGER_RESULTS[0])?;
        match deed {
            Deed::MakeProgram(text) => self.ledger.programs.insert(handle, text.into()).map(drop),
            Deed::MakeKernel { program, name } => {
                self.ledger.kernels.insert(handle, (program, name)).map(drop)
            }
            _ => None,
        }
    }

    /// Gets device code that is new ready for the user. `loader` is the thread that has just loaded it.
    pub(crate) fn adopt_device_code(&mut self, loader: Option<ThreadId>) {
        let new: Vec<_> =
            self.space().device_modules().filter(|code| !self.ledger.known.contains(code)).collect();
        let mut notes = std::mem::take(&mut self.loaded.compiled.complaints);
        for code in new {
            self.ledger.known.push(code);
            self.ledger.has_had_code = true;
            self.find_source_of(code);
            self.ledger
                .sources
                .extend(code.module.compiled_files().map(|path| protocol::base_name(&path).to_owned()));
            let Some(runtime) = self.space().runtime_of(code) else { continue };
            let mut devices = runtime.loading_devices(&self.scene(loader));
            let is_same_image = |other: Mapped| {
                other.module.symbols().map(|own| own.name).eq(code.module.symbols().map(|own| own.name))
            };
            let known = self.ledger.devices.get_mut();
            devices.retain(|&device| !known.iter().any(|own| own.1 == device && is_same_image(own.0)));
            known.extend(devices.first().filter(|_| devices.len() == 1).map(|&device| (code, device)));
            notes.extend(self.space().runtimes().describe_switches(runtime, &self.scene(None)));
        }
        for note in notes {
            if !self.ledger.told.contains(&note) {
                self.ledger.told.push(note.clone());
                self.tell(Happening::Note(note));
            }
        }
    }
}
