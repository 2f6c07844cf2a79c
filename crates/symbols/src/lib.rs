//! One object file: its names, lines, types and unwind tables. Nothing here knows of a process.
//!
//! A [`Module`] is opened once, shared by all ranks and kept until the agent ends, so it and its parts
//! are handed out as `&'static`. Every part is parsed on first use. Damaged data gives a partial answer.

mod address;
mod cfi;
mod debug_file;
mod dwarf;
mod elf;
mod locate;
mod module;
mod names;
mod sources;

pub use address::FileAddress;
pub use cfi::{CallerValue, UnwindRule};
pub use debug_file::{add_root, set_fetcher};
pub use dwarf::arrays::{Absent, Array, ArrayStyle, Extent, Setting, Shape};
pub use dwarf::calls::{CallSite, Callee, Parameter};
pub use dwarf::expression::{Expression, Machine, OptimizedOut, Piece, Source};
pub use dwarf::function::{Function, Inlining, Scope};
pub use dwarf::lines::Line;
pub use dwarf::lookup::{Global, Wanted};
pub use dwarf::records::{Member, Method, Record};
pub use dwarf::surroundings::{Host, Import, Surroundings};
pub use dwarf::symbolic::{Anchors, Place};
pub use dwarf::types::{Type, TypeAttributes, TypeKind, TypeRef};
pub use dwarf::using::{Using, UsingTarget};
pub use dwarf::variable::{Storage, Variable};
pub use elf::table::{Symbol, SymbolKind};
pub use locate::CodeLocation;
pub use module::{Module, notice_changed_files};
pub use names::{
    display_name, parameter_names, path_matches, same_name, type_name_of, without_template_arguments,
};
pub use sources::{AdoptedSource, Compiled, short_digest};

/// Where the user's own program begins. Fortran compilers keep `main` for themselves.
pub const MAIN_NAMES: [&str; 3] = ["MAIN__", "_QQmain", "main"];

/// The one reader type of all DWARF data.
type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

fn reader(bytes: &'static [u8]) -> Reader {
    Reader::new(bytes, gimli::LittleEndian)
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// How many threads one piece of work is shared among.
fn processors() -> usize {
    const LIMIT: usize = 16;
    std::thread::available_parallelism().map_or(1, usize::from).min(LIMIT)
}

/// The places of `needle`, in order. A large section is shared out among the processors.
fn find_all(bytes: &[u8], needle: &[u8]) -> Vec<usize> {
    const LEAST_SHARE: usize = 4 << 20;
    if bytes.len() < 2 * LEAST_SHARE {
        return memchr::memmem::find_iter(bytes, needle).collect();
    }
    let share = bytes.len().div_ceil(processors()).max(LEAST_SHARE);
    let search = |start: usize| {
        let own = &bytes[start..bytes.len().min(start + share + needle.len().saturating_sub(1))];
        Vec::from_iter(memchr::memmem::find_iter(own, needle).map(|at| start + at))
    };
    std::thread::scope(|scope| {
        let others = Vec::from_iter(
            (share..bytes.len()).step_by(share).map(|start| scope.spawn(move || search(start))),
        );
        search(0)
            .into_iter()
            .chain(others.into_iter().flat_map(|own| own.join().unwrap_or_default()))
            .collect()
    })
}

/// Answers that were worked out before.
struct Memo<K, V>(std::sync::Mutex<rustc_hash::FxHashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: std::hash::Hash + Eq, V: Clone> Memo<K, V> {
    /// `compute` runs without the lock, so it may use the memo itself.
    fn get(&self, key: K, compute: impl FnOnce() -> V) -> V {
        let lock = || self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let known = lock().get(&key).cloned();
        known.unwrap_or_else(|| {
            let value = compute();
            lock().entry(key).or_insert(value).clone()
        })
    }
}
