//! A process behind a stub, as a [`Target`].

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use logging::LogError;

use super::description::{self, Description, Register};
use super::files::open_plain;
use super::reply::Stop;
use super::running::{Action, State};
use super::{FileSources, Stub};
use crate::{
    Architecture, Event, Layout, Origin, Registers, Target, ThreadId, ThreadState, WatchedPlace, linux,
};

pub struct Remote {
    state: RefCell<State>,
    architecture: Architecture,
    files: FileSources,
}

impl Remote {
    pub(super) fn new(mut stub: Stub, stop: &Stop, files: FileSources) -> Result<Self> {
        let description =
            Description::read(|name| stub.transfer("features", name)).inspect_err(|_| stub.let_go(stop))?;
        let architecture = description.architecture;
        Ok(Self { state: State::new(stub, description, stop)?.into(), architecture, files })
    }

    /// Readable when the stub has news.
    pub fn doorbell(&self) -> Result<OwnedFd> {
        Ok(self.state.borrow().stub.link.descriptor().try_clone_to_owned()?)
    }

    /// Whether the stub has started the process, as opposed to having attached to it.
    pub fn was_started_by_stub(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        let request = if state.has_pids { format!("qAttached:{:x}", state.pid) } else { "qAttached".into() };
        state.stub.link.ask(&request).is_ok_and(|answer| answer == b"0")
    }

    fn auxiliary(&self) -> Result<Vec<u8>> {
        let state = &mut *self.state.borrow_mut();
        // The thread that the stub had selected may have ended with an exec.
        if let Some(id) = state.threads.first().map(|thread| thread.id).filter(|_| state.has_executed) {
            state.ask_thread(id, Vec::new())?;
        }
        state.stub.transfer("auxv", "")
    }

    fn program_path(&self) -> Result<PathBuf> {
        let pid = self.pid();
        let mut path =
            self.state.borrow_mut().stub.transfer("exec-file", &format!("{pid:x}")).unwrap_or_default();
        if path.is_empty() {
            let name =
                linux::auxiliary(&self.auxiliary()?, libc::AT_EXECFN).context("the program has no name")?;
            let byte = |at| self.byte_at(at).filter(|&byte| byte != 0);
            path = (name..name.saturating_add(4096)).map_while(byte).collect();
        }
        Ok(linux::without_deleted_mark(&String::from_utf8_lossy(&path)).into())
    }

    fn status_field(&self, name: &str) -> Option<String> {
        let state = &mut *self.state.borrow_mut();
        state.require_stillness().ok()?;
        state.stub.status_field(&state.pid.to_string(), name)
    }

    fn byte_at(&self, address: u64) -> Option<u8> {
        let mut byte = [0];
        self.read(address, &mut byte).ok().map(|()| byte[0])
    }

    /// `way` is below the process's folder in `/proc`, which leads into a container and to a deleted file too.
    fn fetch(&self, way: &str, name: &Path) -> Result<File> {
        let state = &mut *self.state.borrow_mut();
        state.require_stillness()?;
        let way = format!("/proc/{}/{way}", state.pid);
        let mut from = |way: &str| state.stub.fetch(way, name, &self.files);
        from(&way).or_else(|_| from(&name.to_string_lossy()))
    }
}

impl State {
    /// The answer to `g`.
    fn digits(&mut self, id: ThreadId) -> Result<&[u8]> {
        if self.thread(id)?.digits.is_none() {
            let answer = self.ask_thread(id, vec!["g".into()])?.pop();
            self.thread(id)?.digits = answer;
        }
        Ok(self.thread(id)?.digits.as_deref().unwrap_or_default())
    }

    pub(super) fn registers(&mut self, id: ThreadId) -> Result<Registers> {
        let digits = self.digits(id)?.to_vec();
        self.description.general(&digits)
    }

    fn digits_of(&mut self, id: ThreadId, register: &Register) -> Result<Vec<u8>> {
        match self.digits(id)?.get(register.place.clone()) {
            Some(digits) => Ok(digits.into()),
            None => Ok(self.ask_thread(id, vec![format!("p{:x}", register.number)])?.concat()),
        }
    }

    /// Changes the low bytes of a register. gdbserver can only write all registers, and lldb-server only one.
    fn change(&mut self, id: ThreadId, register: &Register, value: u128) -> Result<()> {
        let (mut own, new) = (self.digits_of(id, register)?, hex::encode(value.to_le_bytes()));
        own.iter_mut().zip(new.bytes()).for_each(|(digit, new)| *digit = new);
        let mut all = self.thread(id)?.digits.take().unwrap_or_default();
        let request = format!("P{:x}={}", register.number, String::from_utf8_lossy(&own));
        let mut answer = self.ask_thread(id, vec![request])?.concat();
        if let Some(place) = all.get_mut(register.place.clone()).filter(|_| answer.is_empty()) {
            place.copy_from_slice(&own);
            answer = self.ask_thread(id, vec![write_all(&all)])?.concat();
        }
        ensure!(answer == b"OK", "the stub has refused to change that register");
        Ok(())
    }

    pub(super) fn set_register(&mut self, id: ThreadId, number: u16, value: u128) -> Result<()> {
        let register =
            self.description.numbered(number).cloned().context("that register cannot be changed")?;
        self.change(id, &register, value)?;
        // Or the kernel would move the thread back to restart a system call.
        let is_jump = number == self.description.architecture.abi().program_counter;
        self.description
            .named("orig_rax")
            .filter(|_| is_jump)
            .cloned()
            .map_or(Ok(()), |own| self.change(id, &own, !0))
    }
}

fn write_all(digits: &[u8]) -> String {
    format!("G{}", String::from_utf8_lossy(digits).replace('x', "0"))
}

impl Target for Remote {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn is_far(&self) -> bool {
        true
    }

    fn is_live(&self) -> bool {
        true
    }

    fn pid(&self) -> u32 {
        self.state.borrow().pid
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        state.require_stillness()?;
        state.memory.read(&mut state.stub, address, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        state.require_stillness()?;
        state.memory.forget();
        state.stub.write_memory(address, bytes)
    }

    fn forget_memory(&self) {
        self.state.borrow_mut().forget_memory();
    }

    fn layout(&self) -> Result<Layout> {
        linux::layout(&self.auxiliary()?)
    }

    fn program(&self) -> Result<(File, PathBuf)> {
        if let Some(path) = self.files.program.as_ref().filter(|_| !self.state.borrow().has_executed) {
            return Ok((open_plain(path)?, path.canonicalize()?));
        }
        let path = self.program_path()?;
        let copy = self.files.in_sysroot(&path).and_then(|copy| open_plain(&copy).ok());
        let file = self.fetch("exe", &path).or_else(|error| copy.or(open_plain(&path).ok()).ok_or(error));
        let advice = || format!("cannot get {}; name a copy with --program, or with `file`", path.display());
        Ok((file.with_context(advice)?, path.clone()))
    }

    fn open(&self, path: &Path) -> Result<File> {
        // The engine checks it by its build-id, which costs less than asking the stub for its own.
        open_plain(self.files.in_sysroot(path).filter(|copy| copy.exists()).as_deref().unwrap_or(path))
    }

    fn mapped_file(&self, _address: u64, name: &str) -> Result<(File, PathBuf)> {
        let path = Path::new(name);
        let fetched =
            self.fetch(&format!("{}/{name}", if path.is_absolute() { "root" } else { "cwd" }), path);
        let fault = |copy: PathBuf| match copy.exists() {
            true => format!("{} is not the file that was loaded, by its build-id", copy.display()),
            false => format!("there is no {}", copy.display()),
        };
        let note = match (self.files.in_sysroot(path).map(fault), &fetched) {
            (None, Ok(_)) => None,
            (Some(fault), Ok(_)) => Some(format!("{fault}, so the stub's own is used")),
            (Some(fault), Err(error)) => Some(format!("{fault}, and {error}")),
            (None, Err(error)) => {
                Some(format!("cannot get {name}, since {error}; --sysroot says where copies are"))
            }
        };
        note.iter().for_each(|note| self.state.borrow_mut().note_once(note));
        Ok((fetched.map_err(|_| anyhow!(note.unwrap_or_default()))?, path.into()))
    }

    fn use_files(&mut self, program: Option<PathBuf>, sysroot: Option<PathBuf>) -> [Option<PathBuf>; 2] {
        [
            std::mem::replace(&mut self.files.program, program),
            std::mem::replace(&mut self.files.sysroot, sysroot),
        ]
    }

    fn threads(&self) -> Vec<ThreadId> {
        self.state.borrow().threads.iter().map(|thread| thread.id).collect()
    }

    fn registers(&self, id: ThreadId) -> Result<Registers> {
        self.state.borrow_mut().registers(id)
    }

    fn wide_register(&self, id: ThreadId, number: u16) -> Result<u128> {
        let state = &mut *self.state.borrow_mut();
        let digits =
            state.description.numbered(number).cloned().map(|own| state.digits_of(id, &own)).transpose()?;
        digits
            .and_then(|own| description::value(&own))
            .with_context(|| format!("the stub does not give register {number}"))
    }

    fn set_register(&self, id: ThreadId, number: u16, value: u128) -> Result<()> {
        self.state.borrow_mut().set_register(id, number, value)
    }

    fn signal_origin(&self, id: ThreadId) -> Option<Origin> {
        let state = &mut *self.state.borrow_mut();
        state.ask_thread(id, Vec::new()).ok()?;
        linux::signal_origin(&state.stub.transfer("siginfo", "").ok()?)
    }

    fn memory_use(&self, name: &str) -> Result<u64> {
        let size = self.status_field(name).and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        Ok(size.context("the stub does not tell")?.saturating_mul(1024))
    }

    fn would_end_unseen(&self, signal: i32) -> bool {
        let caught = self.status_field("SigCgt").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        caught.is_some_and(|mask| mask >> (signal - 1) & 1 == 0)
    }

    fn save_core(&self, _: Option<&File>, _: &crate::CorePlan) -> Result<u64> {
        bail!("a core cannot be written through a stub")
    }

    /// What is saved are the requests that put the registers back, in both ways.
    fn save_state(&self, id: ThreadId) -> Result<ThreadState> {
        let state = &mut *self.state.borrow_mut();
        let mut requests = vec![write_all(state.digits(id)?)];
        for register in
            Vec::from_iter(state.description.registers.values().filter(|own| own.is_state).cloned())
        {
            let digits = state.digits_of(id, &register)?;
            let is_known = description::value(&digits).is_some();
            requests.extend(
                is_known.then(|| format!("P{:x}={}", register.number, String::from_utf8_lossy(&digits))),
            );
        }
        Ok(ThreadState {
            registers: state.registers(id)?,
            extended: requests.join("\n").into(),
            signal: None,
        })
    }

    fn restore_state(&self, id: ThreadId, saved: &ThreadState) {
        let state = &mut *self.state.borrow_mut();
        state
            .ask_thread(id, String::from_utf8_lossy(&saved.extended).lines().map(str::to_owned).collect())
            .log_error("update the stub");
        state.thread(id).into_iter().for_each(|thread| thread.digits = None);
    }

    fn check_watching(&self) -> Result<()> {
        // AArch64 traps before the access, and pardb would have to step over it.
        ensure!(self.architecture == Architecture::X86_64, "pardb has no watchpoints on AArch64");
        self.state.borrow_mut().probe_watching()
    }

    fn watch(&mut self, places: &[WatchedPlace]) -> Result<()> {
        self.state.get_mut().wanted_places = places.into();
        Ok(())
    }

    fn insert_trap(&mut self, address: u64) -> Result<()> {
        self.state.get_mut().wanted_traps.insert(address);
        Ok(())
    }

    fn remove_trap(&mut self, address: u64) {
        self.state.get_mut().wanted_traps.remove(&address);
    }

    fn forget_code(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.state.get_mut().wanted_traps.retain(|&address| !is_gone(address));
    }

    fn trap_float_errors(&mut self, errors: u8) {
        if errors != 0 {
            self.state.get_mut().note_once("`catch fpe` does not work through a stub");
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        self.state.get_mut().next_event().map(Event::widen)
    }

    fn resume(&mut self, id: ThreadId, single_step: bool, signal: Option<i32>) {
        if let Ok(thread) = self.state.get_mut().thread(id) {
            thread.signal = signal.or(thread.signal);
            thread.wish = Some(if single_step { Action::Step } else { Action::Continue });
        }
    }

    fn interrupt(&mut self, id: ThreadId) {
        self.state.get_mut().interrupt(id);
    }

    fn commit(&mut self) -> bool {
        self.state.get_mut().commit()
    }

    fn tick(&mut self) {
        self.state.get_mut().tick();
    }

    fn why_stuck(&self, _: ThreadId) -> Option<String> {
        self.state.borrow().why_stuck()
    }

    fn detach(&mut self, signals: &[(ThreadId, i32)]) {
        self.state.get_mut().detach(signals).log_error("detach the stub");
    }

    fn kill(&mut self) {
        self.state.get_mut().kill();
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.detach(&[]);
    }
}
