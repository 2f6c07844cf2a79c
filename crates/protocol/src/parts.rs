//! Values as trees, which a view opens bit by bit.

use serde::{Deserialize, Serialize};

/// Asks for a page of the parts of a value. Each comes as a [`crate::Variable`] and a [`Shape`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    /// The root has this as its one part, or else the frame's arguments and locals.
    pub expression: Option<String>,
    /// How many frames out from the selected one.
    pub callers: u32,
    /// The numbers of the parts that lead from the root to the value.
    pub path: Vec<u64>,
    pub start: u64,
    pub count: u32,
    /// An expression that the first of the page is to be set to.
    pub assigned: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    /// Its place in the page.
    pub index: u32,
    pub type_name: String,
    /// How an expression names it, if one can.
    pub expression: Option<String>,
    pub has_members: bool,
    pub elements: u64,
}
