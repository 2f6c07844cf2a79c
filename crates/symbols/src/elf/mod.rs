//! The ELF container: segments, sections and symbol tables.

pub mod image;
pub mod mapping;
pub mod relocatable;
pub mod table;
