//! The target of the calls that the agent patches into functions such as `MPI_Abort`.
//!
//! Those functions notify the launcher before the process exits, and a library often calls them directly, where no
//! exported symbol could intercept the call.

use core::mem::MaybeUninit;

use super::{agent, is_reporting};
use crate::monitor::{EntryHook, HOOK_CALL, HOOK_LIMIT, HOOK_SIZE, kind};
use crate::preload::interpose::export;
use crate::preload::system;

/// The agent fills it.
#[cfg_attr(preloaded, unsafe(export_name = "pardb_entry_hooks"))]
static mut HOOKS: MaybeUninit<[EntryHook; HOOK_LIMIT]> = MaybeUninit::zeroed();

export! {
    /// Restarts the hooked function with its arguments intact, once the patch is gone.
    #[unsafe(naked)]
    extern "C" fn pardb_entry_hook() {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // The hooked function has no frame yet, so the return address of its own call is the one that unwinds.
            ".cfi_def_cfa_offset 16",
            "sub qword ptr [rsp], {call_size}",
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax; push r10",
            "sub rsp, 128",
            ".cfi_adjust_cfa_offset 192",
            ".irp index, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups [rsp + 16 * \\index], xmm\\index",
            ".endr",
            "mov rdi, [rsp + 192]",
            "call {handle}",
            ".irp index, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups xmm\\index, [rsp + 16 * \\index]",
            ".endr",
            "add rsp, 128",
            "pop r10; pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            ".cfi_adjust_cfa_offset -192",
            "ret",
            ".cfi_endproc",
            call_size = const HOOK_CALL.len(),
            handle = sym handle_hook,
        )
    }
}

extern "C" fn handle_hook(function: usize) {
    if is_reporting() {
        agent::notify(kind::POSSIBLE_FAILURE, 0, 0, c"");
    }
    // SAFETY: the table and the function's code are mapped. Another process writes them, so the reads are volatile.
    unsafe {
        // An agent that has attached has removed the patch.
        if (function as *const [u8; HOOK_CALL.len()]).read_volatile() != HOOK_CALL {
            return;
        }
        let hooks = (&raw const HOOKS).read_volatile().assume_init();
        if let Some(hook) = hooks.iter().find(|hook| hook.address == function as u64) {
            system::write_protected(
                function,
                &hook.original[..HOOK_SIZE],
                system::PROT_READ | system::PROT_EXEC,
            );
        }
    }
}
