//! The short way of a blocking send or receive, or of a test, that nothing stands in the way of.
//!
//! Latency is the time from one receive's return to the next send's start. So a send only notes its arguments, and is
//! counted when it has returned; and a receive is counted before it waits. The record's reader allows for both.

use core::arch::naked_asm;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::{AtomicUsize, Ordering, compiler_fence};

use super::frame::{Frame, Visit};
use super::tables::{STATE, Tables, set_slot_buffer};
use super::{EXPORTS, enter, messages};
use crate::calls::{CALLS, Shape, Which};
use crate::record::{Header, Operation, Record, Slot, TAG_CLASSES, gap, state};

/// For each export, the library's function, while calls go straight there and from one thread at a time.
static DIRECT: [AtomicUsize; EXPORTS.len()] = [const { AtomicUsize::new(0) }; EXPORTS.len()];
static CALL_OF: [u32; EXPORTS.len()] = {
    let (mut calls, mut index) = ([0; EXPORTS.len()], 0);
    while index < calls.len() {
        calls[index] = EXPORTS[index].call as u32;
        index += 1;
    }
    calls
};

pub fn allow(export: usize, function: usize) {
    DIRECT[export].store(function, Ordering::Relaxed);
}

pub fn forbid() {
    DIRECT.iter().for_each(|function| function.store(0, Ordering::Relaxed));
}

const SLOT: usize = offset_of!(Record, slots);
const OPERATION: usize = SLOT + offset_of!(Slot, operations);

/// The export's index is in r11. It uses the first slot, if that is free.
#[unsafe(naked)]
pub extern "C" fn send() {
    naked_asm!(
        ".cfi_startproc",
        "lea r10, [rip + {direct}]",
        "mov rax, [r10 + 8 * r11]",
        "lea r10, [rip + {state}]",
        "test rax, rax",
        "jz {enter}",
        "cmp qword ptr [r10 + {thread}], 0",
        "jnz {enter}",
        "inc qword ptr [r10 + {progress}]",
        "mov [r10 + {count}], rsi",
        "mov [r10 + {datatype}], rdx",
        "mov [r10 + {peer}], ecx",
        "mov [r10 + {tag}], r8d",
        "mov [r10 + {comm}], r9",
        "mov dword ptr [r10 + {own_state}], {raw}",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "lea rax, [rip + {calls}]",
        "mov eax, [rax + 4 * r11]",
        "mov [r10 + {call}], eax",
        "mov rax, [rsp + 8]",
        "mov [r10 + {caller}], rax",
        "mov rax, fs:0",
        "mov [r10 + {thread}], rax",
        "mov dword ptr [r10 + {waiting}], 1",
        "call [rsp]",
        "mov edi, eax",
        "pop rax",
        ".cfi_adjust_cfa_offset -8",
        "jmp {sent}",
        ".cfi_endproc",
        direct = sym DIRECT,
        calls = sym CALL_OF,
        state = sym STATE,
        enter = sym enter,
        sent = sym sent,
        raw = const state::RAW,
        progress = const offset_of!(Header, progress),
        waiting = const offset_of!(Header, waiting),
        thread = const SLOT + offset_of!(Slot, thread),
        caller = const SLOT + offset_of!(Slot, caller),
        call = const SLOT + offset_of!(Slot, call),
        count = const OPERATION + offset_of!(Operation, count),
        datatype = const OPERATION + offset_of!(Operation, datatype),
        peer = const OPERATION + offset_of!(Operation, peer),
        tag = const OPERATION + offset_of!(Operation, tag),
        comm = const OPERATION + offset_of!(Operation, ordinal),
        own_state = const OPERATION + offset_of!(Operation, state),
    )
}

extern "C" fn sent(result: i32) -> i32 {
    let mut tables = Tables::lock();
    tables.header.progress += 1;
    tables.header.waiting = 0;
    compiler_fence(Ordering::SeqCst);
    let Slot { caller, operations: [mut operation, _], .. } = tables.slots[0];
    let handle = tables.library.handle(operation.ordinal as usize);
    (operation.comm, operation.caller) = (tables.comm(handle, false), caller);
    tables.slots[0].operations[0].comm = operation.comm;
    if operation.peer != tables.library.constants.no_process && !tables.library.contains(caller) {
        operation.channel =
            tables.channel(operation.comm, operation.peer, operation.tag as u32 % TAG_CLASSES) as u32;
        messages::count_send(&mut tables, &mut operation);
    } else if tables.library.contains(caller) {
        tables.comms[operation.comm as usize].gap = gap::TAIL_CALL;
    }
    if result != 0 {
        tables.note_error(0);
    }
    tables.slots[0].thread = 0;
    result
}

/// The export's index is in r11.
#[unsafe(naked)]
pub extern "C" fn receive() {
    naked_asm!(
        ".cfi_startproc",
        "push r11",
        ".cfi_adjust_cfa_offset 8",
        "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        ".cfi_adjust_cfa_offset 48",
        "mov rdi, rsp",
        "mov esi, r11d",
        "call {prepare}",
        "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop r11",
        ".cfi_adjust_cfa_offset -56",
        "test rax, rax",
        "jz {enter}",
        // The status is the seventh argument.
        "push qword ptr [rsp + 8]",
        ".cfi_adjust_cfa_offset 8",
        "call rax",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "inc qword ptr [rip + {state} + {progress}]",
        "mov dword ptr [rip + {state} + {waiting}], 0",
        "mov qword ptr [rip + {state} + {thread}], 0",
        "mov edi, eax",
        "test eax, eax",
        "jnz {failed}",
        "ret",
        ".cfi_endproc",
        prepare = sym prepare,
        failed = sym failed,
        state = sym STATE,
        enter = sym enter,
        progress = const offset_of!(Header, progress),
        waiting = const offset_of!(Header, waiting),
        thread = const SLOT + offset_of!(Slot, thread),
    )
}

/// Gives the library's function, or 0 if the receive must go the usual way.
extern "C" fn prepare(frame: Frame, export: usize) -> usize {
    let (next, call) = (DIRECT[export].load(Ordering::Relaxed), EXPORTS[export].call);
    if next == 0 {
        return 0;
    }
    let mut tables = Tables::lock();
    let is_plain = frame.int(3) >= 0 && frame.int(4) >= 0 && !tables.library.contains(frame.caller());
    if !is_plain || tables.slots[0].thread != 0 || tables.claim_slot(call, frame.caller(), false).is_none() {
        return 0;
    }
    set_slot_buffer(0, frame.word(0));
    let visit = Visit { frame, next, slot: 0, call: call.into(), is_large: false };
    let operation = messages::envelope(visit, &mut tables, 3, 5, Some(1));
    tables.channels[operation.channel as usize].received.add(operation.tag);
    tables.slots[0].operations[0] = Operation { state: state::COUNTED, ..operation };
    compiler_fence(Ordering::SeqCst);
    tables.header.waiting = 1;
    next
}

extern "C" fn failed(result: i32) -> i32 {
    Tables::lock().note_error(0);
    result
}

/// How many requests a test may have. Their handles are kept on the stack.
const TEST_LIMIT: usize = 32;

/// `MPI_Test` and `MPI_Testany`, which a program may call between any two steps of its work.
#[unsafe(naked)]
pub extern "C" fn test() {
    naked_asm!(
    ".cfi_startproc",
    "lea r10, [rip + {direct}]",
    "mov rax, [r10 + 8 * r11]",
    "test rax, rax",
    "jz {enter}",
    "cmp qword ptr [rip + {state} + {thread}], 0",
    "jnz {enter}",
    // Neither has a sixth argument.
    "mov r9, rax",
    "lea r10, [rip + {calls}]",
    "cmp dword ptr [r10 + 4 * r11], {test_one}",
    "je {one}",
    "cmp edi, {limit}",
    "jbe {any}",
    "jmp {enter}",
    ".cfi_endproc",
    direct = sym DIRECT, calls = sym CALL_OF, state = sym STATE, enter = sym enter, one = sym test_one, any = sym test_any,
    test_one = const TEST, limit = const TEST_LIMIT,
    thread = const SLOT + offset_of!(Slot, thread),
    )
}

const fn place_of(wanted: Which) -> u32 {
    let mut index = 0;
    while !matches!(CALLS[index].shape, Shape::Complete { which, blocks: false } if which as u8 == wanted as u8)
    {
        index += 1;
    }
    index as u32
}
const TEST: u32 = place_of(Which::One);
const TEST_ANY: u32 = place_of(Which::Any);

/// `test` gets the status to use. It gives its result, and says which request has completed.
#[inline(always)]
fn poll(
    call: u32,
    count: usize,
    array: usize,
    status: usize,
    test: impl FnOnce(usize) -> (i32, Option<usize>),
) -> i32 {
    let (mut tables, mut spare, mut kept) =
        (Tables::lock(), MaybeUninit::<[u64; 4]>::uninit(), [MaybeUninit::uninit(); TEST_LIMIT]);
    (tables.header.polls, tables.header.last_poll) = (tables.header.polls + 1, call);
    for (at, handle) in kept.iter_mut().enumerate().take(count) {
        handle.write(tables.library.handle_at(array, at));
    }
    let status =
        if status == tables.library.constants.status_ignore { spare.as_mut_ptr() as usize } else { status };
    drop(tables);
    let (result, completed) = test(status);
    match completed.filter(|&at| at < count) {
        _ if result != 0 => Tables::lock().header.gap = gap::ERROR,
        // SAFETY: so many have been written.
        Some(at) => messages::retire(&mut Tables::lock(), unsafe { kept[at].assume_init() }, status),
        None => {}
    }
    result
}

extern "C" fn test_one(
    request: usize,
    flag: *const i32,
    status: usize,
    _: usize,
    _: usize,
    real: extern "C" fn(usize, *const i32, usize) -> i32,
) -> i32 {
    poll(TEST, 1, request, status, |status| {
        let result = real(request, flag, status);
        // SAFETY: the call has succeeded, so the pointer is good.
        (result, (result == 0 && unsafe { *flag } != 0).then_some(0))
    })
}

extern "C" fn test_any(
    count: i32,
    array: usize,
    index: *const i32,
    flag: *const i32,
    status: usize,
    real: extern "C" fn(i32, usize, *const i32, *const i32, usize) -> i32,
) -> i32 {
    poll(TEST_ANY, count as usize, array, status, |status| {
        let result = real(count, array, index, flag, status);
        // SAFETY: the call has succeeded, so the pointers are good.
        (result, unsafe { (result == 0 && *flag != 0).then(|| *index as usize) })
    })
}
