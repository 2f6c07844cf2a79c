//! The engine's own tests once more, with gdbserver instead of ptrace. Each module takes `BACKEND` from its parent.
#![allow(clippy::duplicate_mod)]

#[path = "breakpoints.rs"]
mod breakpoints;
#[path = "calls.rs"]
mod calls;
#[path = "looking.rs"]
mod looking;
#[path = "running.rs"]
mod running;

const BACKEND: crate::harness::Backend = crate::harness::Backend::GdbserverMulti;
