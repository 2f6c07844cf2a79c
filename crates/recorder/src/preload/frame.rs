//! The arguments of a call, and passing it on.

use core::sync::atomic::{Ordering, compiler_fence};

use super::tables::Tables;
use crate::record::{ANY, Operation, state};

/// No call has more. Passing more than a function takes does no harm.
const ARGUMENT_LIMIT: usize = 13;
/// What a program gets that calls a function which its MPI library lacks: `MPI_ERR_OTHER` or its neighbour.
const NO_SUCH_FUNCTION: i32 = 16;

/// The words that `enter` left on the stack: six registers, the frame pointer, the return address, and the rest of
/// the arguments.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*mut usize);

impl Frame {
    fn place(self, index: usize) -> *mut usize {
        self.0.wrapping_add(if index < 6 { index } else { index + 2 })
    }

    pub fn caller(self) -> u64 {
        // SAFETY: `enter` has put the frame together.
        unsafe { *self.0.add(7) as u64 }
    }

    pub fn word(self, index: usize) -> usize {
        // SAFETY: past the last argument lie the frames of the callers, which are readable.
        unsafe { self.place(index).read_volatile() }
    }

    pub fn int(self, index: usize) -> i32 {
        self.word(index) as i32
    }

    pub fn replace(self, index: usize, word: usize) {
        // SAFETY: a function owns the places of its arguments.
        unsafe { self.place(index).write(word) }
    }

    /// Element `at` of the ints that an argument points to, which the library has just written.
    pub fn result(self, index: usize, at: usize) -> i32 {
        // SAFETY: the call has succeeded, so the pointer is good.
        unsafe { (self.word(index) as *const i32).add(at).read_unaligned() }
    }

    #[inline(always)]
    pub fn forward(self, function: usize) -> i32 {
        type W = usize;
        type Function = extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> i32;
        // SAFETY: the loader gave this address for a function whose arguments are all integers or pointers.
        let Some(function) = (unsafe { core::mem::transmute::<usize, Option<Function>>(function) }) else {
            return NO_SUCH_FUNCTION;
        };
        let [a, b, c, d, e, f, g, h, i, j, k, l, m]: [W; ARGUMENT_LIMIT] =
            core::array::from_fn(|at| self.word(at));
        function(a, b, c, d, e, f, g, h, i, j, k, l, m)
    }
}

/// A call that is being recorded.
#[derive(Clone, Copy)]
pub struct Visit {
    pub frame: Frame,
    pub next: usize,
    pub slot: usize,
    pub call: u32,
    pub is_large: bool,
}

impl Visit {
    /// An operation of this call, with nothing particular to it yet.
    #[inline(always)]
    pub fn operation(self, tables: &Tables, comm: u32) -> Operation {
        let slot = &tables.slots[self.slot];
        Operation {
            caller: slot.caller,
            count: 0,
            datatype: 0,
            ordinal: slot.instance,
            call: self.call,
            comm,
            peer: ANY,
            tag: ANY,
            state: state::PENDING,
            channel: 0,
        }
    }

    /// The count at `index`, and the datatype that follows it.
    pub fn size(self, tables: &Tables, index: usize) -> (u64, u64) {
        let count = if self.is_large { self.frame.word(index) as u64 } else { self.frame.int(index) as u64 };
        (count, tables.library.handle(self.frame.word(index + 1)))
    }

    /// Calls the library. While a call that `waits` is there, its slot is complete and does not change.
    #[inline(always)]
    pub fn run(self, mut tables: Tables, waits: bool) -> (i32, Tables) {
        tables.slots[self.slot].is_waiting = waits.into();
        compiler_fence(Ordering::SeqCst);
        tables.header.waiting += u32::from(waits);
        drop(tables);
        let result = self.frame.forward(self.next);
        let mut tables = Tables::lock();
        tables.header.progress += u64::from(waits);
        tables.header.waiting = tables.header.waiting.wrapping_sub(waits.into());
        tables.slots[self.slot].is_waiting = 0;
        compiler_fence(Ordering::SeqCst);
        (result, tables)
    }

    /// Frees the slot. After an error nobody knows what was sent or received.
    #[inline(always)]
    pub fn end(self, mut tables: Tables, result: i32) -> i32 {
        if result != 0 {
            tables.note_error(self.slot);
        }
        tables.release_slot(self.slot);
        result
    }
}
