//! Why a thread got a signal, in words.

use protocol::Signal;
use target::{Origin, Target, ThreadId, operands};

use crate::Process;

/// Linux maps nothing below this, so an address there is a null pointer and an offset.
const NULL_REGION: u64 = 64 << 10;
/// How far below the stack pointer a function may touch its frame, before it moves the pointer.
const STACK_REACH: u64 = 64 << 10;

/// Values of `si_code`.
const NOT_MAPPED: i32 = 1;
const GENERAL_PROTECTION: i32 = 128;
const NO_BACKING: i32 = 2;

#[derive(Clone, Copy)]
pub struct Fault {
    pub thread: ThreadId,
    pub signal: Signal,
    pub origin: Origin,
    pub pc: u64,
    pub sp: u64,
}

impl Fault {
    pub fn of(target: &dyn Target, thread: ThreadId, signal: Signal) -> Option<Self> {
        let (origin, registers) = (target.signal_origin(thread)?, target.registers(thread).ok()?);
        Some(Self { thread, signal, origin, pc: registers.pc(), sp: registers.sp() })
    }

    pub fn has_address(&self) -> bool {
        matches!(self.origin, Origin::Fault { code, .. } if code != GENERAL_PROTECTION)
    }

    /// Whether an instruction raised it.
    pub fn is_own_doing(&self) -> bool {
        matches!(self.origin, Origin::Fault { .. })
    }
}

impl Process {
    pub(super) fn explain(&self, fault: &Fault) -> Option<String> {
        let (code, address) = match fault.origin {
            Origin::Fault { code, address } => (code, address),
            Origin::Process(pid) if pid != self.pid() => {
                let name =
                    self.target.name_of_process(pid).map(|name| format!(" ({name})")).unwrap_or_default();
                return Some(format!("sent from outside, by process {pid}{name}"));
            }
            Origin::Process(_) if fault.signal == Signal::ABRT => {
                return self.space().runtimes().explain_abort(&self.scene(Some(fault.thread)));
            }
            Origin::Process(_) => {
                let like = if fault.signal.is_crash() { ", as a handler does that gives up" } else { "" };
                return Some(format!("raised by the rank itself{like}"));
            }
            Origin::Kernel => return None,
        };
        // The registers tell the operands only while the thread is still there.
        let is_there =
            self.target.registers(fault.thread).is_ok_and(|now| (now.pc(), now.sp()) == (fault.pc, fault.sp));
        let instruction = self.space().instruction(fault.pc).ok();
        let current = instruction.filter(|_| is_there).and_then(target::Instruction::on_x86_64);
        Some(match (fault.signal, code) {
            (Signal::SEGV, _) => self.explain_access(fault, code, address),
            (Signal::BUS, NO_BACKING) => {
                format!("{address:#x} lies in a mapped file that is too short, or whose file system is full")
            }
            (Signal::BUS, GENERAL_PROTECTION) => "a wild pointer, or a damaged stack".into(),
            (Signal::FPE, 1) => {
                match current.and_then(|own| operands::divides_by_zero(&*self.target, fault.thread, own)) {
                    Some(true) => "integer division by zero".into(),
                    Some(false) => "integer overflow in a division".into(),
                    None => "integer division by zero, or of the lowest integer by -1".into(),
                }
            }
            (Signal::FPE, 3..=7) => {
                let kinds =
                    ["division by zero", "overflow", "underflow", "inexact result", "invalid operation"];
                let operation =
                    current.and_then(|own| operands::float_operation(&*self.target, fault.thread, own));
                let operation = operation.map(|text| format!(": {text}")).unwrap_or_default();
                format!("floating-point {}{operation}", kinds[code as usize - 3])
            }
            (Signal::ILL, _) => match instruction?.text(|_| None).split_whitespace().next()? {
                "ud2" | "ud1" | "udf" => "a trap that the compiler put where behaviour is undefined".into(),
                name => format!("this processor cannot run `{name}`; the program may be built for another"),
            },
            _ => return None,
        })
    }

    fn explain_access(&self, fault: &Fault, code: i32, address: u64) -> String {
        let stack = self.scene(Some(fault.thread)).thread.and_then(|thread| self.stack_of(thread).ok());
        let mut calls = (0..1000).map_while(|index| stack.as_ref()?.real_activation(index));
        let top = calls.find(|call| call.sp() == Some(fault.sp)).and_then(|call| call.frame_address);
        let own_frame = fault.sp.saturating_sub(STACK_REACH)..top.unwrap_or(fault.sp.saturating_add(8));
        match address {
            _ if code == GENERAL_PROTECTION => {
                "a wild pointer, a damaged return address, or a vector access that is not aligned".into()
            }
            ..NULL_REGION if address == fault.pc => "a call through a null pointer".into(),
            _ if address == fault.pc => format!("a jump to {address:#x}, where there is no code"),
            0 => "null pointer".into(),
            1..NULL_REGION => format!("null pointer, with an offset of {address} bytes"),
            _ if own_frame.contains(&address) => {
                "stack overflow: recursion or local arrays need more than `ulimit -s` or OMP_STACKSIZE allows"
                    .into()
            }
            _ if code == NOT_MAPPED => {
                format!("nothing is mapped at {address:#x}: a wild pointer, or an index out of range")
            }
            _ => format!("the memory at {address:#x} is read-only or protected"),
        }
    }
}
