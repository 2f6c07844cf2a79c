//! The library that is preloaded into each rank. It keeps a record of the rank's pending MPI operations, and reports
//! the rank's failures to the agent.
//!
//! It sends no MPI message and needs no `mpi.h`. The agent reads the record from outside. As an ordinary crate, this
//! provides the shared layouts and the compiled library.

#![cfg_attr(preloaded, no_std)]

pub mod abi;
pub mod calls;
pub mod monitor;
// The linter must see it too, but no program but a rank may have its symbols.
#[cfg(any(preloaded, clippy))]
mod preload;
pub mod program_kind;
pub mod record;

#[cfg(not(preloaded))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));
