//! Catches the signals that would end the process, without the program seeing a handler.
//!
//! The library's handler replaces the default action of those signals, and wraps the program's own handlers of faults.
//! The program's actions are kept in [`PROGRAM_ACTIONS`], and are what `sigaction` and `signal` report. All other
//! handlers are installed as they are, so a timer or a profiler costs nothing.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::signal_stack::{SIGALTSTACK, SignalStack};
use super::{agent, is_reporting};
use crate::monitor::{FAULT_LOG_LENGTH, FaultLog, LoggedFault, kind};
use crate::preload::interpose::{NextFunction, export};
use crate::preload::system::{self, address_of};

const SIGABRT: c_int = 6;
const SIGSEGV: c_int = 11;
/// SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
const FAULT_SIGNALS: [c_int; 6] = [4, SIGABRT, 7, 8, SIGSEGV, 31];
/// SIGHUP, SIGINT, SIGQUIT, SIGTRAP, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGXCPU and SIGXFSZ.
const TERMINATION_SIGNALS: [c_int; 11] = [1, 2, 3, 5, 10, 12, 13, 14, 15, 24, 25];

const SIG_DFL: usize = 0;
const SIG_IGN: usize = 1;
const SIG_BLOCK: usize = 0;
const SA_SIGINFO: usize = 4;
const SA_RESTORER: usize = 0x0400_0000;
const SA_ONSTACK: usize = 0x0800_0000;
const SA_RESETHAND: usize = 0x8000_0000;
const SIGSET_SIZE: usize = 8;

/// The System V ABI lets a function use this much below the stack pointer.
const RED_ZONE: usize = 128;
/// The alignment of the XSAVE area in a signal frame.
const FRAME_ALIGNMENT: usize = 64;
/// A fault this near the stack pointer may be an overflow.
const OVERFLOW_DISTANCE: usize = 64 << 20;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct KernelAction {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

/// The C library's `struct sigaction`.
#[repr(C)]
struct LibraryAction {
    handler: usize,
    mask: [u64; 16],
    flags: u32,
    restorer: usize,
}

/// The beginning of `siginfo_t`.
#[repr(C)]
struct SignalInfo {
    signal: c_int,
    error: c_int,
    code: c_int,
    /// The faulting address, or in its low half the sender's pid.
    subject: usize,
}

/// The kernel's `ucontext`.
#[repr(C)]
struct Context {
    flags: usize,
    link: usize,
    stack: SignalStack,
    general_registers: [usize; 15],
    sp: usize,
    pc: usize,
    status_registers: [usize; 6],
    float_state: usize,
    reserved: [usize; 8],
    mask: u64,
}

/// What the program has installed, for each signal whose handler in the kernel is [`receive_signal`].
struct ProgramAction {
    handler: AtomicUsize,
    flags: AtomicUsize,
}

static PROGRAM_ACTIONS: [ProgramAction; 32] =
    [const { ProgramAction { handler: AtomicUsize::new(SIG_DFL), flags: AtomicUsize::new(0) } }; 32];
static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);

#[cfg_attr(preloaded, unsafe(export_name = "pardb_fault_log"))]
static mut FAULT_LOG: MaybeUninit<FaultLog> = MaybeUninit::zeroed();

fn get_fault_count() -> &'static AtomicU64 {
    // SAFETY: the count is the log's first field, and this process changes it only atomically.
    unsafe { AtomicU64::from_ptr((&raw mut FAULT_LOG).cast()) }
}

pub fn has_logged_fault() -> bool {
    get_fault_count().load(Relaxed) > 0
}

fn swap_kernel_action(signal: c_int, action: Option<&KernelAction>) -> Option<KernelAction> {
    let mut previous = KernelAction::default();
    let new = action.map_or(0, |action| address_of(action));
    // SAFETY: both addresses are null or those of the kernel's structure.
    unsafe {
        system::call(system::RT_SIGACTION, [signal as usize, new, address_of(&raw mut previous), SIGSET_SIZE])
    }
    .ok()?;
    Some(previous)
}

fn get_receiver_address() -> usize {
    receive_signal as *const () as usize
}

pub fn install_handlers() {
    HAS_HANDLERS.store(true, Relaxed);
    for signal in FAULT_SIGNALS.into_iter().chain(TERMINATION_SIGNALS) {
        wrap_action(signal);
    }
}

/// Puts the library's handler in front of the action that the kernel has for `signal`, if that action needs one.
fn wrap_action(signal: c_int) {
    let is_fault = FAULT_SIGNALS.contains(&signal);
    // A `vfork` child shares `PROGRAM_ACTIONS` with its parent, so it must not change them.
    if !HAS_HANDLERS.load(Relaxed) || !is_fault && !TERMINATION_SIGNALS.contains(&signal) || !is_reporting() {
        return;
    }
    let Some(action) = swap_kernel_action(signal, None) else { return };
    let needs_wrapper = action.handler == SIG_DFL || is_fault && action.handler != SIG_IGN;
    if !needs_wrapper || action.handler == get_receiver_address() {
        return;
    }
    PROGRAM_ACTIONS[signal as usize].handler.store(action.handler, Relaxed);
    PROGRAM_ACTIONS[signal as usize].flags.store(action.flags, Relaxed);
    let mut wrapper = LibraryAction {
        handler: get_receiver_address(),
        mask: [0; 16],
        flags: (action.flags & !SA_RESETHAND | SA_SIGINFO | SA_ONSTACK) as u32,
        restorer: 0,
    };
    wrapper.mask[0] = action.mask;
    // SAFETY: these are the function's arguments. The C library adds its restorer, which unwinders know.
    unsafe { SIGACTION.call([signal as usize, address_of(&wrapper), 0]) };
}

/// Where [`receive_signal`] goes on.
#[repr(C)]
struct Continuation {
    /// The program's handler, or 0 to return.
    handler: usize,
    /// How far the signal frame has been moved.
    frame_offset: usize,
}

/// It jumps to the program's handler, whose stack then looks as if the kernel had called it.
#[unsafe(naked)]
extern "C" fn receive_signal() {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "mov rcx, rsp",
        "push rdi; push rsi; push rdx",
        ".cfi_adjust_cfa_offset 24",
        "call {}",
        "mov rcx, rdx",
        "pop rdx; pop rsi; pop rdi",
        ".cfi_adjust_cfa_offset -24",
        "test rax, rax",
        "jz 2f",
        "mov r11, rax",
        "xor eax, eax",
        "add rsi, rcx; add rdx, rcx; add rsp, rcx",
        "jmp r11",
        "2: ret",
        ".cfi_endproc",
        sym dispatch_signal,
    )
}

/// `frame` is the address of the return address.
extern "C" fn dispatch_signal(
    signal: c_int,
    info: *mut SignalInfo,
    context: *mut Context,
    frame: usize,
) -> Continuation {
    const RETURN: Continuation = Continuation { handler: 0, frame_offset: 0 };
    let action = &PROGRAM_ACTIONS[signal as usize % PROGRAM_ACTIONS.len()];
    let handler = action.handler.load(Relaxed);
    let flags = action.flags.load(Relaxed);
    // Code that bypasses the C library finds this handler, and may chain to it as to the program's.
    if address_of(context) != frame + size_of::<usize>() {
        if handler == SIG_DFL {
            raise_with_default_action(signal, None);
        }
        return Continuation { handler, frame_offset: 0 };
    }
    // SAFETY: the kernel has built both in the signal frame.
    let (info, context) = unsafe { (&mut *info, &mut *context) };
    if handler == SIG_DFL {
        // The mask to return to may block the signal, as after `sigsuspend`.
        context.mask &= !(1 << (signal - 1));
        raise_with_default_action(signal, Some(info));
        return RETURN;
    }
    log_fault(info, context);
    if flags & SA_RESETHAND != 0 {
        action.handler.store(SIG_DFL, Relaxed);
    }
    // `abort` resets the action directly when a handler returns, so its second signal would not come here.
    if signal == SIGABRT && is_reporting() {
        agent::notify(kind::POSSIBLE_FAILURE, 0, 0, c"");
    }
    let has_switched_stacks = context.stack.contains(frame) && !context.stack.contains(context.sp);
    let is_program_stack = flags & SA_ONSTACK != 0 && !context.stack.belongs_to_pardb();
    if !has_switched_stacks || is_program_stack {
        return Continuation { handler, frame_offset: 0 };
    }
    match move_frame(frame, info, context) {
        Some(frame_offset) => Continuation { handler, frame_offset },
        // The kernel kills a process whose handler has no stack to run on.
        None => {
            raise_with_default_action(SIGSEGV, Some(info));
            RETURN
        }
    }
}

fn log_fault(info: &SignalInfo, context: &Context) {
    let index = get_fault_count().fetch_add(1, Relaxed) as usize % FAULT_LOG_LENGTH;
    // SAFETY: the structure has that many bytes. Each fault takes an entry of its own, which only the agent reads.
    unsafe {
        let fault = LoggedFault {
            thread_pointer: system::get_thread_pointer(),
            pc: context.pc as u64,
            sp: context.sp as u64,
            signal_info: core::ptr::from_ref(info).cast::<[u8; 24]>().read(),
        };
        let log = (&raw mut FAULT_LOG).cast::<FaultLog>();
        (&raw mut (*log).faults[index]).write_volatile(fault);
    }
}

/// Copies the signal frame to the interrupted stack, where the program expects its handler to run. Returns the distance,
/// or nothing if that stack has overflowed.
fn move_frame(frame: usize, info: &SignalInfo, context: &Context) -> Option<usize> {
    let size = context.stack.start + context.stack.size - frame;
    let highest = context.sp.checked_sub(RED_ZONE + size)?;
    let destination = highest.checked_sub(highest.wrapping_sub(frame) % FRAME_ALIGNMENT)?;
    let offset = destination.wrapping_sub(frame);
    // SAFETY: the stack below the red zone is free. The probe lets the kernel write there, so that nothing faults.
    unsafe {
        if info.signal == SIGSEGV && info.subject.abs_diff(context.sp) < OVERFLOW_DISTANCE {
            for address in [destination + size - SIGSET_SIZE, destination] {
                system::call(system::RT_SIGPROCMASK, [SIG_BLOCK, 0, address, SIGSET_SIZE]).ok()?;
            }
        }
        (destination as *mut u8).copy_from_nonoverlapping(frame as *const u8, size);
        let moved = &mut *(address_of(context).wrapping_add(offset) as *mut Context);
        if moved.float_state != 0 {
            moved.float_state = moved.float_state.wrapping_add(offset);
        }
    }
    Some(offset)
}

/// Lets the agent attach, and makes the signal pending again. With `info`, it arrives when the handler has returned, so
/// the process ends in the interrupted context.
fn raise_with_default_action(signal: c_int, info: Option<&SignalInfo>) {
    const SI_TKILL: c_int = -6;
    let all_signals = u64::MAX;
    let mut fallback_info = [0; 32];
    fallback_info[0] = signal;
    fallback_info[2] = SI_TKILL;
    // SAFETY: the addresses are those of a signal set and a whole `siginfo_t`. If a call fails, the fault repeats.
    unsafe {
        if info.is_some() {
            let _ =
                system::call(system::RT_SIGPROCMASK, [SIG_BLOCK, address_of(&all_signals), 0, SIGSET_SIZE]);
        }
        if is_reporting() {
            let sender = info.filter(|info| info.code <= 0).map_or(0, |info| info.subject as u32);
            agent::notify(kind::FATAL_SIGNAL, signal as u32, sender, c"");
        }
        swap_kernel_action(signal, Some(&KernelAction::default()));
        let info_address = info.map_or(address_of(&fallback_info), |info| address_of(info));
        let (pid, thread_id) = (system::get_pid() as usize, system::get_thread_id() as usize);
        let _ = system::call(system::RT_TGSIGQUEUEINFO, [pid, thread_id, signal as usize, info_address]);
    }
}

fn get_program_handler(signal: c_int, installed: usize) -> usize {
    match PROGRAM_ACTIONS.get(signal as usize) {
        Some(action) if installed == get_receiver_address() => action.handler.load(Relaxed),
        _ => installed,
    }
}

static SIGACTION: NextFunction = NextFunction::new(c"sigaction");

export! {
    extern "C" fn sigaction(signal: c_int, action: usize, previous: *mut LibraryAction) -> c_int {
        const EMULATED_FLAGS: u32 = (SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_RESTORER) as u32;
        // SAFETY: these are the function's arguments.
        let result = unsafe { SIGACTION.call([signal as usize, action, address_of(previous)]) } as c_int;
        if result != 0 {
            return result;
        }
        // SAFETY: after a success it is null or has been filled.
        if let Some(previous) = unsafe { previous.as_mut() }
            && previous.handler == get_receiver_address()
        {
            let flags = PROGRAM_ACTIONS[signal as usize].flags.load(Relaxed);
            previous.handler = get_program_handler(signal, previous.handler);
            previous.flags = previous.flags & !EMULATED_FLAGS | flags as u32 & EMULATED_FLAGS;
            if flags & SA_RESTORER == 0 {
                previous.restorer = 0;
            }
        }
        if action != 0 {
            wrap_action(signal);
        }
        result
    }

    extern "C" fn __sigaction(signal: c_int, action: usize, previous: *mut LibraryAction) -> c_int {
        sigaction(signal, action, previous)
    }
}

/// The functions that take a signal and a handler, and return the previous handler.
macro_rules! export_handler_setters {
    ($($function:ident: $next:ident = $name:literal),*) => {
        $(
            static $next: NextFunction = NextFunction::new($name);
            export! {
                extern "C" fn $function(number: c_int, handler: usize) -> usize {
                    // SAFETY: these are the function's arguments.
                    let previous = get_program_handler(number, unsafe { $next.call([number as usize, handler]) });
                    wrap_action(number);
                    previous
                }
            }
        )*

        pub fn resolve_functions() {
            for function in [&SIGACTION, &SIGALTSTACK, $(&$next),*] {
                function.get_address();
            }
        }
    };
}

export_handler_setters! {
    signal: SIGNAL = c"signal",
    ssignal: SSIGNAL = c"ssignal",
    bsd_signal: BSD_SIGNAL = c"bsd_signal",
    sysv_signal: SYSV_SIGNAL = c"sysv_signal",
    __sysv_signal: STRICT_SIGNAL = c"__sysv_signal",
    sigset: SIGSET = c"sigset"
}
