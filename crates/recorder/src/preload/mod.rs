//! The code that runs inside a rank. Every exported MPI function is a stub that leads to [`dispatch`].
//!
//! The program's arguments reach the library unchanged, but for an ignored status, in whose place a wildcard
//! receive gets a real one. Nothing here can fail: what cannot be recorded becomes a gap.

#![allow(unsafe_code)]

mod collectives;
mod elf;
mod frame;
mod interpose;
mod library;
mod loader;
mod messages;
mod process;
mod quick;
mod system;
mod tables;
mod windows;

use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering};

use frame::{Frame, Visit};
use tables::Tables;

use crate::calls::{CALLS, Shape, Spelling};
use crate::record::{gap, phase};

struct Export {
    name: &'static CStr,
    call: u16,
    spelling: Spelling,
    is_large: bool,
}

macro_rules! stub {
    ($name:literal, $index:literal, $entry:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[cfg_attr(preloaded, unsafe(export_name = $name))]
            #[cfg_attr(not(preloaded), allow(dead_code))]
            extern "C" fn stub() {
                core::arch::naked_asm!(".cfi_startproc", "mov r11d, {}", "jmp {}", ".cfi_endproc", const $index, sym $entry)
            }
        };
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// The function that each export stands in for, once it has been looked up.
static NEXT: [AtomicUsize; EXPORTS.len()] = [const { AtomicUsize::new(0) }; EXPORTS.len()];

/// Lays the arguments out as a [`Frame`]. The export's index is in r11.
#[unsafe(naked)]
extern "C" fn enter() {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        "mov rdi, rsp",
        "mov esi, r11d",
        "call {}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        sym dispatch,
    )
}

extern "C" fn dispatch(frame: Frame, index: usize) -> i32 {
    let export = &EXPORTS[index];
    let mut next = NEXT[index].load(Ordering::Relaxed);
    if next == 0 {
        next = library::find_next(export.name, frame.caller());
        NEXT[index].store(next, Ordering::Relaxed);
    }
    let (shape, mut tables) = (CALLS[usize::from(export.call)].shape, Tables::lock());
    if tables.header.phase != phase::ACTIVE || tables.library.contains(frame.caller()) {
        let is_first = tables.header.phase == phase::UNSTARTED && shape == Shape::Init;
        if tables.header.phase == phase::ACTIVE && export.spelling == Spelling::Public {
            note_possible_tail_call(&mut tables, frame, shape);
        }
        drop(tables);
        return if is_first { library::initialize(frame, next, export.call) } else { frame.forward(next) };
    }

    // A tool or a Fortran binding stands in between. What reaches the library is recorded when it gets there.
    let is_relay = !tables.library.contains(next as u64);
    let Some(slot) = tables.claim_slot(export.call, frame.caller(), is_relay) else {
        drop(tables);
        return frame.forward(next);
    };
    if !is_relay
        && !export.is_large
        && export.spelling == Spelling::Public
        && tables.header.has_multiple_threads == 0
    {
        quick::allow(index, next);
    }
    if !is_relay {
        tables::set_slot_buffer(slot, shape.get_receive_buffer_index().map_or(0, |index| frame.word(index)));
    }
    let visit = Visit { frame, next, slot, call: export.call.into(), is_large: export.is_large };
    match shape {
        _ if is_relay => relay(visit, tables),
        Shape::Message(role, manner) => messages::message(visit, tables, role, manner),
        Shape::Complete { which, blocks } => messages::complete(visit, tables, which, blocks),
        Shape::Exchange { replaces } => messages::exchange(visit, tables, replaces),
        Shape::Probe { takes, blocks } => messages::probe(visit, tables, takes, blocks),
        Shape::Start { several } => messages::start(visit, tables, several),
        Shape::Cancel | Shape::FreeRequest => messages::give_up(visit, tables, shape),
        Shape::CommitType | Shape::FreeType => messages::datatype(visit, tables, shape),
        Shape::Window { step, window } => windows::synchronize(visit, tables, step, window.into()),
        _ => collectives::record(visit, tables, shape),
    }
}

/// An MPI library calls itself by the profiling names. A public name with a return address in the library is a tail call
/// from one of the program's callbacks, which other ranks may have made as an ordinary call.
#[cold]
fn note_possible_tail_call(tables: &mut Tables, frame: Frame, shape: Shape) {
    if let Some(index) = shape.get_communicator_index() {
        let handle = tables.library.handle(frame.word(index));
        let comm = tables.comm(handle, false);
        tables.comms[comm as usize].gap = gap::TAIL_CALL;
    }
}

fn relay(visit: Visit, tables: Tables) -> i32 {
    let activity = |tables: &Tables| tables.header.progress + tables.header.polls;
    let before = activity(&tables);
    let (result, mut tables) = visit.run(tables, false);
    if activity(&tables) == before {
        // The tool or the binding has its own way to the library.
        tables.header.gap = gap::TOOL;
    }
    tables.release_slot(visit.slot);
    result
}

#[cfg(preloaded)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    library::abort()
}
