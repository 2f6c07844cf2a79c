//! Rank sets, and answers grouped by the ranks that gave them.

mod groups;
mod set;
mod text;
mod wire;

pub use groups::Groups;
pub use set::{MAX_RANK, Rank, RankSet};
pub use text::BadRankSet;
