//! A live process under ptrace.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use logging::LogError;
use rustc_hash::FxHashMap;

use super::attach::status_field;
use super::float::{self, FloatTraps};
use super::memory::Memory;
use super::regions::Region;
use super::sys::{self, Control};
use super::tracer::{Status, Tracer};
use super::without_deleted_mark;
use crate::journal::Journal;
use crate::x86_64::decode::Instruction;
use crate::x86_64::displace::{self, Copies};
use crate::x86_64::{TRAP, registers};
use crate::{
    Activity, Bypass, Event, Flow, LONGEST_INSTRUCTION, Layout, Origin, Registers, Target, ThreadId,
    ThreadState, WatchedPlace, abi,
};

pub(super) struct Traced {
    pub tracer: Tracer,
    pub pid: ThreadId,
    pub options: i32,
    /// It only reads a process, which another target may be tracing.
    pub is_observer: bool,
    pub threads: FxHashMap<ThreadId, Thread>,
    /// The keys of `threads`, oldest first.
    pub order: Vec<ThreadId>,
    pub events: VecDeque<Event>,
    pub memory: Memory,
    pub traps: Journal,
    /// The padding that `copies` have taken, and the code under the filters' jumps.
    pub overwritten: Journal,
    pub copies: Copies,
    pub filters: super::filters::Filters,
    pub insurance: Option<super::insurance::Insurance>,
    pub has_tried_insurance: bool,
    /// A thread may be inside a copy that a killed agent has made, so the padding is not free.
    pub has_foreign_copies: bool,
    /// The address of a `syscall` instruction.
    pub system_call_at: Option<u64>,
    /// A thread that was being created while its parent was seized is traced by nobody.
    pub may_have_unseen_threads: bool,
    /// Whether the process's end is told through its first thread. It is not if that ended before the attach.
    pub has_leader: bool,
    pub holds_endings: bool,
    /// The exceptions that are to trap.
    pub float_errors: u8,
    pub watched: Vec<WatchedPlace>,
}

#[derive(Default)]
pub(super) struct Thread {
    pub stopped: bool,
    pub stepping: bool,
    /// It is stopped on its way back to its own code, and does not wait for a `vfork` or the like.
    pub can_make_calls: bool,
    /// It has made a child or a thread, and the kernel has still to put the result into its register.
    pub awaits_result: Cell<bool>,
    /// Stopped by SIGSTOP or the like, so it must stay so until SIGCONT.
    pub suspended: bool,
    pub registers: Cell<Option<Registers>>,
    pub restarted_wait: Option<super::interrupted_wait::RestartedWait>,
    /// It is held on its way out.
    pub is_ending: bool,
    pub float: FloatTraps,
    /// What its debug registers hold.
    pub watched: Vec<WatchedPlace>,
}

impl Thread {
    pub fn running() -> Self {
        Self::default()
    }

    pub fn stopped() -> Self {
        Self { stopped: true, ..Self::default() }
    }
}

impl Traced {
    pub fn new(tracer: Tracer, pid: ThreadId, options: i32) -> Self {
        Self {
            tracer,
            pid,
            options,
            is_observer: false,
            threads: FxHashMap::default(),
            order: Vec::new(),
            events: VecDeque::new(),
            memory: Memory::default(),
            traps: Journal::default(),
            overwritten: Journal::default(),
            copies: Copies::default(),
            filters: Default::default(),
            insurance: None,
            has_tried_insurance: false,
            has_foreign_copies: false,
            system_call_at: None,
            may_have_unseen_threads: false,
            has_leader: false,
            holds_endings: false,
            float_errors: 0,
            watched: Vec::new(),
        }
    }

    pub fn add_thread(&mut self, id: ThreadId, thread: Thread) {
        self.has_leader |= id == self.pid;
        self.threads.insert(id, thread);
        self.order.push(id);
    }

    pub fn outlives_tracer(&self) -> bool {
        self.options & libc::PTRACE_O_EXITKILL == 0
    }

    pub fn all_stopped(&self) -> bool {
        self.threads.values().all(|thread| thread.stopped)
    }

    /// The first thread may have ended, and then `/proc/PID` shows little.
    pub fn live_thread(&self) -> ThreadId {
        self.order
            .iter()
            .find(|id| self.threads[id].stopped)
            .or(self.order.first())
            .copied()
            .unwrap_or(self.pid)
    }

    pub fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.live_thread()).into()
    }

    pub fn set_registers(&self, id: ThreadId, registers: Registers) -> Result<()> {
        sys::set_registers(id, &registers)?;
        self.threads.get(&id).inspect(|thread| thread.registers.set(Some(registers)));
        Ok(())
    }

    pub fn word_at(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// The trap's library may have been unloaded, and something else mapped there, so this looks first.
    pub fn restore_trap(&self, address: u64, original: u8) {
        let (through, mut present) = (self.live_thread(), [0]);
        if sys::read_memory(through, address, &mut present) == 1 && present == [TRAP] {
            self.memory.write(through, address, &[original]).log_error("remove a breakpoint");
        }
    }

    fn instruction_at(&self, address: u64) -> Option<Instruction> {
        let mut bytes = [0; LONGEST_INSTRUCTION];
        let length =
            (1..=bytes.len()).rev().find(|&length| self.read(address, &mut bytes[..length]).is_ok())?;
        Some(Instruction::decode(&bytes[..length], address))
    }

    fn make_call(&self, id: ThreadId, mut registers: Registers, call: Instruction) -> Option<()> {
        let target = displace::call_target(call, &registers, |address| self.word_at(address))?;
        let sp = registers.sp().checked_sub(8)?;
        // Where the push would fault or grow the stack, the thread has to do it itself.
        sys::write_memory(id, sp, &call.end().to_le_bytes()).then_some(())?;
        self.memory.forget();
        registers.set(abi::STACK_POINTER, sp);
        registers.set_pc(target);
        self.set_registers(id, registers).ok()
    }

    fn copy_instruction(&mut self, instruction: Instruction, spare: Range<u64>) -> Option<u64> {
        let through = self.live_thread();
        let mut write =
            |address, code: &[u8]| self.memory.overwrite(through, address, code, &mut self.overwritten);
        self.copies.add(instruction, spare.clone(), &mut write).or_else(|| {
            // While every thread is stopped, none is inside a copy, so their room can be used again.
            self.threads.values().all(|thread| thread.stopped && !thread.stepping).then_some(())?;
            self.copies = Copies::default();
            self.copies.add(instruction, spare, write)
        })
    }

    fn bypass(&mut self, id: ThreadId, spare: Option<Range<u64>>) -> Option<Bypass> {
        let mut registers = self.registers(id).ok()?;
        let start = match self.filters.onward(registers.pc()).or_else(|| self.copies.start_of(registers.pc()))
        {
            Some(start) => start,
            None => {
                let instruction = self.instruction_at(registers.pc())?;
                if matches!(instruction.flow(), Flow::Call(_)) {
                    return self.make_call(id, registers, instruction).map(|()| Bypass::Done);
                }
                self.copy_instruction(instruction, spare.filter(|_| !self.has_foreign_copies)?)?
            }
        };
        registers.set_pc(start);
        self.set_registers(id, registers).ok().map(|()| Bypass::Prepared)
    }
}

impl Target for Traced {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.memory.read(self.live_thread(), address, into)?;
        self.traps.hide(address, into);
        self.overwritten.hide(address, into);
        Ok(())
    }

    fn shared_reader(&self) -> Option<Box<crate::SharedReader>> {
        let through = self.live_thread();
        Some(Box::new(move |address, into| sys::read_memory(through, address, into) == into.len()))
    }

    fn scattered_words(&self, addresses: &[u64]) -> Vec<u64> {
        sys::read_words(self.live_thread(), addresses)
    }

    fn layout(&self) -> Result<Layout> {
        super::layout(&fs::read(self.proc_path("auxv"))?)
    }

    fn program(&self) -> Result<(File, PathBuf)> {
        let link = self.proc_path("exe");
        let path = fs::read_link(&link)?;
        let path = path.to_str().map_or_else(|| path.clone(), |text| without_deleted_mark(text).into());
        Ok((File::open(link)?, path))
    }

    fn open(&self, path: &Path) -> Result<File> {
        Ok(File::open(match path.strip_prefix("/") {
            Ok(from_root) => self.proc_path("root").join(from_root),
            Err(_) => self.proc_path("cwd").join(path),
        })?)
    }

    fn mapped_file(&self, address: u64, _name: &str) -> Result<(File, PathBuf)> {
        let region = self.regions()?.into_iter().find(|own| own.range.contains(&address));
        let Region { range, name, .. } =
            region.filter(|own| own.name.starts_with('/')).context("no file is mapped there")?;
        let path = Path::new(without_deleted_mark(&name));
        match File::open(self.proc_path(&format!("map_files/{:x}-{:x}", range.start, range.end))) {
            Ok(file) => Ok((file, path.into())),
            Err(_) if path != Path::new(&name) => {
                bail!("the file was deleted or replaced after it was loaded")
            }
            Err(_) => Ok((self.open(path)?, path.into())),
        }
    }

    fn pid(&self) -> u32 {
        self.pid as u32
    }

    fn is_live(&self) -> bool {
        true
    }

    fn threads(&self) -> Vec<ThreadId> {
        self.order.clone()
    }

    fn registers(&self, id: ThreadId) -> Result<Registers> {
        let cached = &self.threads.get(&id).context("the thread has ended")?.registers;
        let registers =
            cached.get().map_or_else(|| sys::registers(id).ok().context("the thread is ending"), Ok)?;
        cached.set(Some(registers));
        Ok(registers)
    }

    fn wide_register(&self, id: ThreadId, number: u16) -> Result<u128> {
        registers::in_float_area(sys::float_registers(id)?.map(u128::to_le_bytes).as_flattened(), number)
    }

    fn vector_register(&self, id: ThreadId, index: usize) -> Result<Vec<u8>> {
        float::vector_register(id, index)
    }

    fn signal_origin(&self, id: ThreadId) -> Option<Origin> {
        super::signal_origin(&sys::signal_bytes(id).ok()?)
    }

    fn activity(&self, id: ThreadId) -> Activity {
        match self.registers(id) {
            _ if self.threads.get(&id).is_some_and(|thread| thread.suspended) => Activity::Suspended,
            Ok(registers) => super::activity(&registers),
            Err(_) => Activity::InputOrOutput,
        }
    }

    fn memory_use(&self, name: &str) -> Result<u64> {
        let kibibytes = || status_field(self.live_thread(), name)?.strip_suffix(" kB")?.parse::<u64>().ok();
        Ok(kibibytes().context("the process has no memory any more")? << 10)
    }

    fn save_core(&self, file: Option<&File>, plan: &crate::CorePlan) -> Result<u64> {
        self.dump(file, plan)
    }

    fn save_state(&self, id: ThreadId) -> Result<ThreadState> {
        self.await_result(id)?;
        Ok(ThreadState {
            registers: self.registers(id)?,
            extended: sys::extended_registers(id)?,
            signal: sys::signal_bytes(id).ok(),
        })
    }

    fn restore_state(&self, id: ThreadId, state: &ThreadState) {
        self.set_registers(id, state.registers).log_error("restore a thread's registers");
        sys::set_extended_registers(id, &state.extended).log_error("restore a thread's vector registers");
        state
            .signal
            .inspect(|signal| _ = sys::set_signal_bytes(id, signal).log_error("restore a thread's siginfo"));
    }

    fn watch(&mut self, places: &[WatchedPlace]) -> Result<()> {
        (!places.is_empty()).then(|| self.remove_jumps());
        self.set_watched(places)
    }

    fn set_register(&self, id: ThreadId, number: u16, value: u128) -> Result<()> {
        self.await_result(id)?;
        let mut registers = self.registers(id)?;
        if registers.set(number, value as u64).is_none() {
            let mut area = sys::float_registers(id)?;
            area[registers::place_in_float_area(number)
                .filter(|_| number < abi::X87_RESULT)
                .context("that register cannot be changed")?] = value;
            return Ok(sys::set_float_registers(id, &area)?);
        }
        if number == abi::PROGRAM_COUNTER {
            registers.leave_system_call();
        }
        self.set_registers(id, registers)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.forget();
        if !sys::write_memory(self.live_thread(), address, bytes) {
            bail!("cannot write to memory at address {address:#x}");
        }
        Ok(())
    }

    fn forget_memory(&self) {
        self.memory.forget();
    }

    fn insert_trap(&mut self, address: u64) -> Result<()> {
        self.remove_jumps();
        let mut original = [0];
        self.read(address, &mut original)?;
        self.record_trap(address, original[0]);
        self.memory.write(self.live_thread(), address, &[TRAP])?;
        self.traps.record(address, &original);
        Ok(())
    }

    fn insure(&mut self) {
        if self.outlives_tracer() && !self.has_tried_insurance && self.able_thread().is_ok() {
            self.has_tried_insurance = true;
            self.install_handler().log_error("install the SIGTRAP handler");
        }
    }

    fn check_filter(&self, filter: &crate::Filter) -> Result<()> {
        self.plan_filter(filter).map(drop)
    }

    fn filter_trap(&mut self, filter: &crate::Filter) -> Result<()> {
        self.add_filter(filter)
    }

    fn has_filter(&self, site: u64) -> bool {
        self.filters.is_armed(site)
    }

    fn share_counter(&mut self) -> Option<crate::Counter> {
        self.new_counter().ok()
    }

    fn remove_filters(&mut self) {
        self.remove_jumps();
    }

    fn remove_trap(&mut self, address: u64) {
        self.remove_jumps();
        if let Some(original) = self.traps.take(address) {
            self.restore_trap(address, original);
        }
    }

    fn forget_code(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.filters.forget(is_gone);
        self.forget_records(is_gone);
        self.traps.forget(is_gone);
        self.overwritten.forget(is_gone);
        self.copies.forget(is_gone);
    }

    fn bypass_trap(&mut self, id: ThreadId, spare: Option<Range<u64>>) -> Bypass {
        self.bypass(id, spare).unwrap_or(Bypass::Impossible)
    }

    fn hold_endings(&mut self, wanted: bool) {
        self.holds_endings = wanted;
    }

    fn trap_float_errors(&mut self, errors: u8) {
        self.float_errors = errors;
    }

    fn excuse_float_error(&mut self, id: ThreadId) {
        self.threads.entry(id).and_modify(|thread| thread.float.is_excused = true);
    }

    fn next_event(&mut self) -> Option<Event> {
        while self.events.is_empty() {
            match self.tracer.next_status(self.pid) {
                Some((id, status)) => self.interpret(id, status),
                None => self.notice_silent_end()?,
            }
        }
        self.events.pop_front()
    }

    fn resume(&mut self, id: ThreadId, single_step: bool, signal: Option<i32>) {
        if self.threads.get(&id).is_some_and(|thread| thread.is_ending) {
            return self.let_end(id);
        }
        self.load_watched(id).log_error("load a thread's debug registers");
        let single_step = self.prepare_float_traps(id, single_step, signal.is_some());
        if single_step {
            self.remove_jumps();
        }
        self.enter_copy(id, signal.is_some());
        let Some(thread) = self.threads.get_mut(&id) else { return };
        (thread.stopped, thread.stepping) = (false, single_step);
        thread.registers.set(None);
        thread.awaits_result.set(false);
        self.memory.forget();
        let control = match single_step {
            _ if thread.suspended => Control::Listen,
            true => Control::Step(signal),
            false => Control::Continue(signal),
        };
        sys::control(id, control).log_error("resume a thread");
    }

    fn interrupt(&mut self, id: ThreadId) {
        sys::control(id, Control::Interrupt).log_error("interrupt a thread");
        self.tracer.expect(id);
    }

    fn wake(&mut self) {
        if self.threads.values().any(|thread| thread.suspended) {
            sys::send_signal(self.pid, libc::SIGCONT);
        }
    }

    fn invocation(&self) -> Option<(PathBuf, Vec<String>)> {
        let line = fs::read(self.proc_path("cmdline")).ok()?;
        let arguments = String::from_utf8_lossy(&line).split('\0').skip(1).map(str::to_owned).collect();
        Some((fs::read_link(self.proc_path("cwd")).ok()?, arguments))
    }

    fn name_of_process(&self, pid: u32) -> Option<String> {
        status_field(pid as ThreadId, "Name")
    }

    fn why_stuck(&self, id: ThreadId) -> Option<String> {
        status_field(id, "State").filter(|state| state.starts_with('D'))?;
        let place = fs::read_to_string(format!("/proc/{id}/wchan")).ok().filter(|place| place.len() > 1);
        let place = place.map(|place| format!(", in the kernel's {place}")).unwrap_or_default();
        Some(format!("in uninterruptible I/O (state D{place}), and cannot be stopped until that ends"))
    }

    fn detach(&mut self, signals: &[(ThreadId, i32)]) {
        if self.is_observer {
            return;
        }
        self.remove_jumps();
        let mut signals = signals.to_vec();
        // A stop that nobody has looked at still has to be put right: a trap rewound, a child let go.
        while let Some(event) = self.next_event() {
            if let Event::Stopped { thread, cause: crate::Cause::Signal(signal), .. } = event {
                signals.push((thread, signal));
            }
        }
        for (address, original) in self.traps.changes() {
            self.restore_trap(address, original);
        }
        // A thread that could not be stopped may be inside a copy.
        for (address, original) in self.overwritten.changes().filter(|_| self.all_stopped()) {
            self.memory.write(self.live_thread(), address, &[original]).log_error("restore patched code");
        }
        self.remove_handler();
        self.unmap_filters();
        (self.traps, self.overwritten) = Default::default();
        self.watched.clear();
        for id in std::mem::take(&mut self.order) {
            self.set_float_traps(id, 0);
            self.load_watched(id).log_error("load a thread's debug registers");
            self.tracer.release(id, signals.iter().find(|pending| pending.0 == id).map(|pending| pending.1));
        }
        self.threads.clear();
        self.tracer.unregister(self.pid);
    }

    fn kill(&mut self) {
        if !self.threads.is_empty() {
            sys::send_signal(self.pid, libc::SIGKILL);
        }
        // No signal wakes a thread that is ending already.
        self.holds_endings = false;
        for id in self.order.clone() {
            if self.threads[&id].is_ending {
                self.let_end(id);
            }
        }
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.detach(&[]);
    }
}

impl Traced {
    /// Ends the bookkeeping for a thread, and for the process with its last.
    pub fn bury(&mut self, id: ThreadId, status: Status) {
        self.remove_thread(id);
        if id == self.pid || !self.has_leader && self.threads.is_empty() {
            (self.traps, self.overwritten, self.filters, self.insurance) = Default::default();
            self.events.extend(match status {
                Status::Exited(code) => Some(Event::Exited(code)),
                Status::Killed(signal) => Some(Event::Killed(signal)),
                _ => None,
            });
        }
    }

    /// The first thread lingers as a zombie until all others have ended, so this is its last word.
    pub fn let_end(&mut self, id: ThreadId) {
        self.remove_thread(id);
        sys::control(id, Control::Continue(None)).log_error("let a thread exit");
    }

    /// A kill can move the first thread to its exit stop just as it is resumed. It then passes that stop unseen, and
    /// says no more while other threads are held at theirs.
    fn notice_silent_end(&mut self) -> Option<()> {
        self.threads.get(&self.pid).filter(|first| !first.stopped)?;
        self.threads.values().find(|thread| thread.is_ending)?;
        status_field(self.pid, "State")?.starts_with('Z').then(|| self.remove_thread(self.pid))
    }

    pub fn remove_thread(&mut self, id: ThreadId) {
        if self.threads.remove(&id).is_some() {
            self.order.retain(|&other| other != id);
            self.events.push_back(Event::ThreadEnded(id));
        }
    }
}
