//! Gives each thread an alternate signal stack, on which the handler can run after a stack overflow.

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::config::Config;
use crate::monitor::Mode;
use crate::preload::interpose::{NextFunction, export};
use crate::preload::system::{self, PAGE_SIZE, address_of};

/// A guard page, the stack, and a [`StartRoutine`] at the top. Only the pages that are used take memory.
const MAPPING_SIZE: usize = 256 << 10;
/// The odd size tells these stacks from the program's own.
const STACK_SIZE: usize = MAPPING_SIZE - PAGE_SIZE - 48;
const SS_DISABLE: c_int = 2;
const DISABLED: SignalStack = SignalStack { start: 0, flags: SS_DISABLE, size: 0 };

static PTHREAD_CREATE: NextFunction = NextFunction::new(c"pthread_create");
pub static SIGALTSTACK: NextFunction = NextFunction::new(c"sigaltstack");

/// The mappings of threads that have ended. It takes no lock, so a fork at any moment is safe.
static FREE_MAPPINGS: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];
/// One more than the key whose destructor frees a thread's mapping.
static KEY: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn pthread_key_create(key: &mut u32, destructor: extern "C" fn(usize)) -> c_int;
    safe fn pthread_setspecific(key: u32, value: usize) -> c_int;
}

/// `stack_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignalStack {
    pub start: usize,
    flags: c_int,
    pub size: usize,
}

impl SignalStack {
    pub fn belongs_to_pardb(&self) -> bool {
        self.size == STACK_SIZE
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct StartRoutine {
    function: usize,
    argument: usize,
}

fn get_start_routine(mapping: usize) -> *mut StartRoutine {
    (mapping + MAPPING_SIZE - size_of::<StartRoutine>()) as *mut StartRoutine
}

/// Returns the previous stack.
fn swap_stack(stack: Option<&SignalStack>) -> Option<SignalStack> {
    let mut previous = DISABLED;
    let new = stack.map_or(0, |stack| address_of(stack));
    // SAFETY: both addresses are null or those of a `stack_t`.
    unsafe { system::call(system::SIGALTSTACK, [new, address_of(&raw mut previous)]) }.ok()?;
    Some(previous)
}

fn install_stack(mapping: usize) {
    swap_stack(Some(&SignalStack { start: mapping + PAGE_SIZE, flags: 0, size: STACK_SIZE }));
}

fn allocate_mapping() -> Option<usize> {
    for slot in FREE_MAPPINGS.iter().filter(|slot| slot.load(Ordering::Relaxed) != 0) {
        let mapping = slot.swap(0, Ordering::Acquire);
        if mapping != 0 {
            return Some(mapping);
        }
    }
    let mapping = system::map_memory(MAPPING_SIZE)?;
    // SAFETY: the page is part of the new mapping. The stack works without a guard too.
    let _ = unsafe { system::call(system::MPROTECT, [mapping, PAGE_SIZE, 0]) };
    Some(mapping)
}

fn free_mapping(mapping: usize) {
    let store = |slot: &AtomicUsize| slot.compare_exchange(0, mapping, Ordering::Release, Ordering::Relaxed);
    if !FREE_MAPPINGS.iter().any(|slot| store(slot).is_ok()) {
        // SAFETY: no thread uses it. A failure only leaks address space.
        let _ = unsafe { system::call(system::MUNMAP, [mapping, MAPPING_SIZE]) };
    }
}

pub fn install_for_main_thread() {
    // A sanitizer may have installed one already.
    if swap_stack(None).is_some_and(|stack| stack.flags & SS_DISABLE != 0)
        && let Some(mapping) = allocate_mapping()
    {
        install_stack(mapping);
    }
}

/// Runs when a thread ends. The kernel refuses to remove a stack that is in use, and then the mapping must stay.
extern "C" fn release_stack(mapping: usize) {
    if let Some(previous) = swap_stack(Some(&DISABLED)) {
        if !previous.belongs_to_pardb() {
            swap_stack(Some(&previous));
        }
        free_mapping(mapping);
    }
}

fn get_key() -> Option<u32> {
    // The first call precedes the second thread, so it needs no lock.
    if KEY.load(Ordering::Relaxed) == 0 {
        let mut key = 0;
        if pthread_key_create(&mut key, release_stack) == 0 {
            KEY.store(key as usize + 1, Ordering::Relaxed);
        }
    }
    Some(KEY.load(Ordering::Relaxed).checked_sub(1)? as u32)
}

/// It jumps to the program's start routine, so that it leaves no frame.
#[unsafe(naked)]
extern "C" fn start_thread(mapping: usize) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rdx",
        "jmp rax",
        ".cfi_endproc",
        sym prepare_thread,
    )
}

extern "C" fn prepare_thread(mapping: usize) -> StartRoutine {
    // SAFETY: `pthread_create` has stored it there.
    let routine = unsafe { get_start_routine(mapping).read() };
    if get_key().is_some_and(|key| pthread_setspecific(key, mapping) == 0) {
        install_stack(mapping);
    } else {
        free_mapping(mapping);
    }
    routine
}

export! {
    extern "C" fn pthread_create(thread: usize, attributes: usize, function: usize, argument: usize) -> c_int {
        let is_monitored = Config::get().is_some_and(|config| config.mode == Mode::Monitored);
        let mapping = if is_monitored && get_key().is_some() { allocate_mapping() } else { None };
        // SAFETY: these are the function's arguments, and the mapping is this thread's until the new one starts.
        unsafe {
            let Some(mapping) = mapping else {
                return PTHREAD_CREATE.call([thread, attributes, function, argument]) as c_int;
            };
            get_start_routine(mapping).write(StartRoutine { function, argument });
            let result = PTHREAD_CREATE.call([thread, attributes, start_thread as *const () as usize, mapping]) as c_int;
            if result != 0 {
                free_mapping(mapping);
            }
            result
        }
    }

    /// A program that asks must see that it has no alternate stack.
    extern "C" fn sigaltstack(stack: usize, previous: *mut SignalStack) -> c_int {
        // SAFETY: these are the function's arguments, and after a success `previous` is null or has been filled.
        unsafe {
            let result = SIGALTSTACK.call([stack, address_of(previous)]) as c_int;
            if result == 0 && previous.as_ref().is_some_and(SignalStack::belongs_to_pardb) {
                previous.write(DISABLED);
            }
            result
        }
    }
}
