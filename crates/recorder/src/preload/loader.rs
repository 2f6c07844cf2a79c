//! Keeps symbol look-ups truthful, and notices those that lead past the recorder.
//!
//! The recorder exports every function that any MPI may have. A program that tests a weak reference or calls `dlsym`
//! must still find that a function is absent if its library lacks it.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicBool, Ordering};

use super::elf::{self, LinkMap, Object};
use super::interpose::{NextFunction, RTLD_DEFAULT, RTLD_NEXT, export, find_symbol, get_real_dlsym};
use super::tables::set_global_gap;
use super::{EXPORTS, library, system};
use crate::calls::{CALLS, Shape};
use crate::record::gap;

const RTLD_DEEPBIND: c_int = 8;
/// How many weak references are corrected in one pass. There are fewer exports than this.
const REFERENCE_LIMIT: usize = 1024;

pub static DLOPEN: NextFunction = NextFunction::new(c"dlopen");
/// `dlopen` was called since weak references were last corrected.
static HAS_NEW_OBJECT: AtomicBool = AtomicBool::new(false);

/// Both functions depend on their return address, so the real one must be reached by a jump. `$prepare` gets the two
/// arguments and the return address, and returns where to jump.
macro_rules! jump_after {
    ($prepare:path) => {
        naked_asm!(
            ".cfi_startproc",
            "mov rdx, [rsp]",
            "push rdi; push rsi; push rax",
            ".cfi_adjust_cfa_offset 24",
            "call {}",
            "pop rcx; pop rsi; pop rdi",
            ".cfi_adjust_cfa_offset -24",
            "jmp rax",
            ".cfi_endproc",
            sym $prepare,
        )
    };
}

export! {
    #[unsafe(naked)]
    extern "C" fn dlopen() {
        jump_after!(prepare_dlopen)
    }

    #[unsafe(naked)]
    extern "C" fn dlsym() {
        jump_after!(prepare_dlsym)
    }
}

extern "C" fn prepare_dlopen(_path: usize, flags: c_int) -> usize {
    HAS_NEW_OBJECT.store(true, Ordering::Relaxed);
    if flags & RTLD_DEEPBIND != 0 && !library::is_initializing() {
        set_global_gap(gap::DEEP_BINDING);
    }
    DLOPEN.get_address()
}

extern "C" fn prepare_dlsym(handle: usize, name: *const c_char, caller: usize) -> usize {
    let is_object = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
    // A program looks a symbol up in an object that it has opened before it calls into that object.
    if is_object && HAS_NEW_OBJECT.swap(false, Ordering::Relaxed) {
        // SAFETY: a handle is a `link_map`, and the caller keeps the object open.
        let object = Object::from_link_map(unsafe { &*(handle as *const LinkMap) });
        object.visit_weak_references(|slot, name| {
            if let Some(index) = find_bound_export(slot, name) {
                correct_reference(slot, index);
            }
        });
    }
    // SAFETY: `dlsym` requires a string.
    let name = unsafe { CStr::from_ptr(name) };
    let Some(index) = find_export(name) else { return get_real_dlsym() };
    let finds_stub =
        handle == RTLD_DEFAULT || is_object && find_symbol(handle, name).is_some_and(library::is_in_recorder);
    if finds_stub && library::find_next(name, caller as u64) == 0 {
        return fail_lookup as *const () as usize;
    }
    let shape = CALLS[usize::from(EXPORTS[index].call)].shape;
    let communicates = !matches!(shape, Shape::Init | Shape::CommitType | Shape::FreeType);
    if !finds_stub && communicates && !library::is_initializing() {
        set_global_gap(gap::DIRECT_LOOKUP);
    }
    get_real_dlsym()
}

/// Repeats a look-up that is known to fail, so that `dlerror` has a message.
extern "C" fn fail_lookup(_handle: usize, name: *const c_char) -> usize {
    // SAFETY: `dlsym` requires a string.
    find_symbol(RTLD_NEXT, unsafe { CStr::from_ptr(name) }).unwrap_or(0)
}

/// Returns the index of the export that the pointer at `slot` is bound to, if it is bound to the recorder.
fn find_bound_export(slot: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the slot is a relocated pointer of a loaded object.
    let target = unsafe { (slot as *const usize).read_unaligned() };
    if library::is_in_recorder(target) { find_export(name) } else { None }
}

fn find_export(name: &CStr) -> Option<usize> {
    let prefixes = [&b"MPI_"[..], b"PMPI_", b"mpi_"];
    if !prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix)) {
        return None;
    }
    EXPORTS.iter().position(|export| export.name == name)
}

/// Clears a weak reference that is bound to a stub with no function behind it.
fn correct_reference(slot: usize, export_index: usize) {
    if library::find_next(EXPORTS[export_index].name, slot as u64) == 0 {
        // SAFETY: without the recorder, the loader would have stored this. The page may hold writable data too.
        unsafe { system::write_protected(slot, &[0; 8], system::PROT_READ | system::PROT_WRITE) };
    }
}

/// Corrects the weak references of all loaded objects.
pub fn correct_all_references() {
    let mut references = [(0, 0); REFERENCE_LIMIT];
    let mut count = 0;
    elf::visit_objects(|object| {
        object.visit_weak_references(|slot, name| {
            if let Some(index) = find_bound_export(slot, name).filter(|_| count < REFERENCE_LIMIT) {
                references[count] = (slot, index);
                count += 1;
            }
        });
    });
    for &(slot, index) in &references[..count] {
        correct_reference(slot, index);
    }
}
