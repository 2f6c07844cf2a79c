//! Expressions and values. Evaluation reads the process through a [`Context`]. It runs no code there, but may ask for a
//! call.

mod arithmetic;
mod builtin;
mod calls;
mod classes;
mod compare;
mod compile;
mod complex;
mod containers;
mod decimal_float;
mod elements;
mod evaluate;
mod float;
mod fortran;
mod intrinsics;
mod lexer;
mod mathematics;
mod npy;
mod numbers;
mod object;
mod parse_types;
mod parser;
mod parts;
mod printf;
mod show;
mod simd;
mod snapshot;
mod statistics;
mod text;
mod type_name;
mod type_relations;
mod unevaluated;
mod wide;

use anyhow::Result;
pub use builtin::Builtin;
pub use calls::{Argument, CallNeeded, Callee, Invocation, Progress};
pub use compare::Dissection;
pub use compile::{Meaning, Names, compile, obstacle};
pub use containers::plain;
pub use evaluate::{dereference, evaluate};
pub use mathematics::standard_constant;
pub use npy::write_npy;
pub use object::{Home, Object};
pub use parser::{Expr, parse, parse_type};
pub use parts::{Part, page};
pub use printf::printf;
pub use show::{Position, Style, show};
pub use statistics::{picture, statistics};
use symbols::{TypeRef, Wanted};
pub use text::read_string;
pub use type_name::{type_definition, type_name};
pub use unevaluated::evaluate_type;

type SharedReader = dyn Fn(u64, &mut [u8]) -> bool + Sync;

/// One frame of one rank, as an expression sees it.
pub trait Context {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    /// By its DWARF number.
    fn set_register(&self, number: u16, value: u128) -> Result<()>;

    /// The variable, enumerator or function with this name, from `file` if that is given.
    fn lookup(&self, name: &str, file: Option<&str>) -> Result<Object>;
    fn lookup_type(&self, name: &str, wanted: Wanted) -> Option<TypeRef>;

    /// A register, an earlier value or a variable of pardb's, by what follows the `$`.
    fn dollar(&self, name: &str) -> Result<Object>;
    fn set_dollar(&self, name: &str, value: Object) -> Result<()>;

    /// As `table+16`.
    fn symbol_at(&self, address: u64) -> Option<String>;
    fn is_fortran(&self) -> bool;

    fn is_cplusplus(&self) -> bool {
        false
    }

    /// If only the type of the expression is needed: the context that has its true values.
    fn type_only_source(&self) -> Option<&dyn Context> {
        None
    }

    /// The linker's name of what lies at an address.
    fn linked_name_at(&self, _address: u64) -> Option<&'static str> {
        None
    }

    /// What a library's handle stands for.
    fn meaning_of(&self, _object: &Object) -> Option<protocol::Value> {
        None
    }

    /// A way for several threads to read at once.
    fn shared_reader(&self) -> Option<Box<SharedReader>> {
        None
    }

    /// Fails if the user has given up on a long read.
    fn check_cancelled(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the program itself gives this name a meaning here, as opposed to a library of the system.
    fn is_programs_own(&self, _name: &str) -> bool {
        false
    }

    /// The names of the frame's function and of so many of its callers.
    fn callers(&self, _count: usize) -> Vec<Option<std::sync::Arc<str>>> {
        Vec::new()
    }

    /// Every function of this name.
    fn functions(&self, _name: &str) -> Vec<Callee> {
        Vec::new()
    }

    /// The entry point of the function with this linkage name.
    fn function_address(&self, _linkage_name: &str) -> Option<u64> {
        None
    }

    /// Where functions may be called: what an earlier try at this evaluation got done.
    fn progress(&self) -> Option<&Progress> {
        None
    }
}
