//! All that is particular to x86-64.

pub mod abi;
pub mod dataflow;
pub mod decode;
pub mod displace;
pub mod filter;
pub mod operands;
pub mod registers;
pub mod rescue;

/// `int3`.
pub const TRAP: u8 = 0xcc;
