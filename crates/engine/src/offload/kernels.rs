//! The kernels of a module, and where the user's own code begins in each.

use std::collections::VecDeque;

use protocol::Owner;
use rustc_hash::FxHashSet;
use symbols::{CodeLocation, FileAddress, Symbol};

use crate::frames::{describe, is_system_header};
use crate::loaded::Mapped;
use crate::space::Space;

/// How many wrappers are looked through.
const WRAPPER_LIMIT: usize = 2000;

pub fn kernels(space: Space, code: Mapped) -> Vec<(String, Symbol)> {
    let Some(runtime) = space.runtime_of(code) else { return Vec::new() };
    runtime.entries(code.module).into_iter().map(|entry| (runtime.kernel_name(entry.name), entry)).collect()
}

/// The name may lack the kernel's scopes and template arguments.
pub fn locate_kernel(space: Space, code: Mapped, name: &str) -> Vec<CodeLocation> {
    let is_meant = |own: &str| {
        [own, own.split('<').next().unwrap_or(own)]
            .iter()
            .any(|own| own.strip_suffix(name).is_some_and(|head| head.is_empty() || head.ends_with("::")))
    };
    kernels(space, code)
        .into_iter()
        .filter(|own| is_meant(&own.0))
        .map(|own| body(space, code, own.1))
        .collect()
}

pub fn body(space: Space, code: Mapped, entry: Symbol) -> CodeLocation {
    let (mut pending, mut seen, mut other) = (VecDeque::from([entry]), FxHashSet::default(), None);
    while let Some(symbol) = pending.pop_front().filter(|_| seen.len() < WRAPPER_LIMIT) {
        let Some(function) = code.module.function_at(symbol.address) else { continue };
        for instruction in code.code_of(symbol).iter() {
            let frames = describe(space, code, code.in_process(FileAddress(instruction.address())));
            let users = frames.iter().rfind(|(_, frame)| {
                frame.owner != Owner::Offload && !frame.file.as_deref().is_some_and(is_system_header)
            });
            match users {
                // A wrapper may also construct the user's objects.
                Some((Some(call), frame))
                    if frame.function.as_ref().is_some_and(|name| name.contains("operator()")) =>
                {
                    return CodeLocation::of_call(function, call);
                }
                Some((call, _)) => other = other.or(call.map(|call| CodeLocation::of_call(function, call))),
                None => {
                    let callee = instruction
                        .named_address()
                        .and_then(|address| code.module.symbol_at(FileAddress(address)));
                    pending.extend(callee.filter(|callee| callee.is_code() && seen.insert(callee.address)));
                }
            }
        }
    }
    other.unwrap_or(CodeLocation::at(entry.address))
}
