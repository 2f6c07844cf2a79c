//! Reports as text for people and as JSON for scripts.

mod chart;
mod compare;
mod drawing;
mod graph;
mod hang;
mod html;
mod json;
mod names;
mod span;
mod text;
mod tree;
mod values;

pub use drawing::draw;
pub use html::Page;
pub use json::{JSON_START, json};
pub use names::{name as short_name, set_style};
pub use span::{Labels, Look, Span, harmless, paint, wants_colour};
pub use text::{Text, failure_name, lines_of};
pub use values::one_line;
