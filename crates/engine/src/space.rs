//! A process's memory, read by what is loaded in it.

use anyhow::Result;
use protocol::Owner;
use symbols::FileAddress;
use target::{Instruction, LONGEST_INSTRUCTION, Target};

use crate::loaded::{Loaded, Mapped, Object, words};
use crate::{Offload, Runtimes};

/// A process's memory together with what is loaded in it.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub target: &'a dyn Target,
    pub loaded: &'a Loaded,
}

impl<'a> Space<'a> {
    pub fn runtimes(self) -> &'static dyn Runtimes {
        self.loaded.runtimes
    }

    pub fn runtime_of(self, code: Mapped) -> Option<&'static dyn Offload> {
        Some(self.runtimes().offload()[code.runtime?])
    }

    pub fn device_modules(self) -> impl Iterator<Item = Mapped> {
        self.modules_where(|_, object| object.runtime.is_some())
    }

    /// The readable modules among the objects that `wanted` accepts, in the order of loading.
    pub fn modules_where(self, wanted: impl Fn(usize, &Object) -> bool) -> impl Iterator<Item = Mapped> {
        let objects =
            self.loaded.all_objects().enumerate().filter(move |(index, object)| wanted(*index, object));
        objects.filter_map(move |(_, object)| {
            self.open(object).as_ref().ok().copied().filter(|code| code.owner != Owner::Hidden)
        })
    }

    pub fn is_hidden(self, object: &Object) -> bool {
        object.owner == Owner::Hidden
    }

    /// The recorder, which no other search finds. Being preloaded, it comes early in the list.
    pub fn hidden(self) -> Option<Mapped> {
        self.open(self.loaded.objects().iter().find(|object| self.is_hidden(object))?).clone().ok()
    }

    /// The recorder, if its file is gone and it is not this build's, as in a core file that another release has written.
    pub fn find_foreign_recorder(self) -> Option<&'a Object> {
        let recorder = self.loaded.objects().iter().find(|object| self.is_hidden(object))?;
        self.open(recorder).is_err().then_some(recorder)
    }

    pub fn is_in_foreign_recorder(self, address: u64) -> bool {
        self.find_foreign_recorder().is_some_and(|recorder| recorder.get_code_range().contains(&address))
    }

    pub fn modules(self) -> impl Iterator<Item = Mapped> {
        self.modules_where(|_, _| true)
    }

    pub fn module_at(self, address: u64) -> Option<Mapped> {
        if let Some(program) = self.loaded.program().filter(|own| own.contains(address)) {
            return Some(program);
        }
        let objects = self.loaded.objects().iter();
        let above = objects.clone().min_by_key(|object| object.dynamic.wrapping_sub(address));
        let below = || objects.min_by_key(|object| address.wrapping_sub(object.dynamic));
        let holding =
            |object| self.open(object).as_ref().ok().copied().filter(|mapped| mapped.contains(address));
        above
            .and_then(holding)
            .or_else(|| holding(below()?))
            .or_else(|| self.loaded.compiled.objects().rev().find_map(holding))
    }

    pub fn describe(self, address: u64) -> Option<String> {
        self.module_at(address)?.describe(address)
    }

    pub fn word(self, address: u64) -> Option<u64> {
        words::<1>(self.target, address).map(|[word]| word)
    }

    /// The code of a far process is taken from its file, which saves a round trip.
    fn stored_code(self, address: u64) -> Option<&'static [u8]> {
        let code = self.target.is_far().then(|| self.module_at(address))??;
        code.module.is_code(code.in_file(address)).then(|| code.module.bytes_at(code.in_file(address)))
    }

    pub fn holds_code(self, address: u64, code: &[u8]) -> bool {
        let mut present = vec![0; code.len()];
        match self.stored_code(address) {
            Some(stored) => stored.starts_with(code),
            None => self.target.read(address, &mut present).is_ok() && present == code,
        }
    }

    pub fn instruction(self, address: u64) -> Result<Instruction> {
        if let Some(bytes) = self.stored_code(address) {
            return Ok(self.target.architecture().decode(bytes, address));
        }
        let mut bytes = [0; LONGEST_INSTRUCTION];
        // The code may end just before an unmapped page.
        let length =
            (2..=bytes.len()).rev().find(|&length| self.target.read(address, &mut bytes[..length]).is_ok());
        let bytes = &mut bytes[..length.unwrap_or(1)];
        self.target.read(address, &mut bytes[..1])?;
        Ok(self.target.architecture().decode(bytes, address))
    }

    /// The call that would return to `address`.
    pub fn call_before(self, address: u64) -> Option<Instruction> {
        let (mut bytes, start) = ([0; 7], address.checked_sub(7)?);
        match self.stored_code(start).and_then(|stored| stored.first_chunk()) {
            Some(stored) => bytes = *stored,
            None => self.target.read(start, &mut bytes).ok()?,
        }
        self.target.architecture().call_before(&bytes, address)
    }

    /// The imported symbol that a stub at `address` jumps to.
    pub fn stub_name(self, address: u64) -> Option<&'static str> {
        let mapped =
            self.module_at(address).filter(|mapped| mapped.module.is_stub(mapped.in_file(address)))?;
        let code = mapped.module.bytes_at(mapped.in_file(address));
        let slots = mapped
            .architecture()
            .referenced_addresses(&code[..code.len().min(12)], mapped.in_file(address).0);
        mapped.module.imported_at(FileAddress(*slots.first()?))
    }
}
