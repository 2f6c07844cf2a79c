//! A test in front of a trap, which the process makes by itself. A jump leads to code that works out a formula, and traps
//! unless that is zero. Otherwise it runs the instructions that the jump covers, and goes back.
//!
//! A thread that stops anywhere in that code is put back where it would be without it. So no frame, signal handler or
//! child ever has an address in there.

mod code;
mod compute;
mod jump;

pub use code::{Code, Frame, Saved, Stage};
pub use jump::Jump;

#[derive(Clone, PartialEq)]
pub struct Filter {
    pub site: u64,
    pub test: formula::Formula,
    /// The address of a count of hits that are to pass although the test holds.
    pub counter: Option<u64>,
}
