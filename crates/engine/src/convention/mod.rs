//! How functions get their arguments, and give their results.

mod aapcs;
mod system_v;

use anyhow::{Context, Result};
use symbols::{Type, TypeRef};
use target::{Architecture, Target, ThreadId};
use values::{Invocation, Object};

use crate::unwind::Activation;

const NESTING_LIMIT: u32 = 64;

/// What a thread needs to begin a call.
#[derive(Default)]
pub struct Setup {
    pub registers: Vec<(u16, u128)>,
    pub memory: Vec<(u64, Vec<u8>)>,
    /// The stack pointer once the call has returned.
    pub sp: u64,
    /// Where a result that does not fit in registers will be.
    pub result_address: Option<u64>,
}

impl Setup {
    /// Puts bytes on the stack, and gives their address.
    fn reserve(&mut self, bytes: Vec<u8>) -> u64 {
        self.sp = self.sp.wrapping_sub(bytes.len() as u64) & !63;
        self.memory.push((self.sp, bytes));
        self.sp
    }

    fn reserve_result(&mut self, ty: &Type) -> Result<u64> {
        let size =
            ty.size().filter(|&size| size < 1 << 16).context("the result is above the limit of 64 KiB")?;
        let address = self.reserve(vec![0; size as usize]);
        Ok(*self.result_address.insert(address))
    }
}

/// The value that a function has just returned.
pub fn result(ty: TypeRef, target: &dyn Target, thread: ThreadId) -> Option<Object> {
    match target.architecture() {
        Architecture::X86_64 => system_v::result(ty, target, thread),
        Architecture::Aarch64 => aapcs::result(ty, target, thread),
    }
}

/// The static chain that the function of `host` passes to the functions that are nested in it.
pub fn find_static_chain(host: &Activation) -> Option<u64> {
    let code = host.code?;
    match code.architecture() {
        Architecture::X86_64 => system_v::find_static_chain(code, host),
        Architecture::Aarch64 => None,
    }
}

/// Nothing is changed yet. The stack below `top` is free.
pub fn lay_out(
    architecture: Architecture,
    invocation: &Invocation,
    return_address: u64,
    top: u64,
) -> Result<Setup> {
    match architecture {
        Architecture::X86_64 => system_v::lay_out(invocation, return_address, top),
        Architecture::Aarch64 => aapcs::lay_out(invocation, return_address, top),
    }
}
