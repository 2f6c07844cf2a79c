//! The plain data that passes between the front end and an agent, and the [`Debuggee`] trait, which is
//! all that an agent sees of a rank.

mod answer;
mod array;
mod condense;
mod control;
mod debuggee;
mod error;
mod finding;
pub mod link;
mod message;
pub mod mpi;
mod names;
mod nodes;
mod offload;
pub mod os_path;
mod parts;
mod query;
mod signal;
mod spread;
mod stubs;
mod value;

pub use answer::*;
pub use array::*;
pub use condense::condense;
pub use control::*;
pub use debuggee::*;
pub use error::{Error, ErrorKind};
pub use finding::*;
pub use message::*;
pub use nodes::*;
pub use offload::*;
pub use parts::*;
pub use query::*;
pub use signal::*;
pub use spread::Spread;
pub use stubs::*;
pub use value::*;
