//! The namespaces and classes of a unit. An entry does not say which ones it lies in.

use gimli::{Abbreviation, UnitOffset, constants as dw};

#[derive(Default)]
pub struct Containers {
    /// In the order of their offsets.
    all: Vec<Container>,
    /// The depths and indexes of those whose end has not come yet.
    open: Vec<(isize, usize)>,
}

struct Container {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<usize>,
}

impl Containers {
    /// It must see all entries, in their order.
    pub fn note(&mut self, abbreviation: &Abbreviation, offset: UnitOffset, depth: isize) {
        while let Some((_, index)) = self.open.pop_if(|open| open.0 >= depth) {
            self.all[index].end = offset;
        }
        let is_container = matches!(
            abbreviation.tag(),
            dw::DW_TAG_namespace | dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type
        );
        if is_container && abbreviation.has_children() {
            let parent = self.open.last().map(|open| open.1);
            self.open.push((depth, self.all.len()));
            self.all.push(Container { start: offset, end: UnitOffset(usize::MAX), parent });
        }
    }

    /// Innermost first.
    pub fn around(&self, offset: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        let nearest = self.all.partition_point(|own| own.start < offset).checked_sub(1);
        let chain =
            std::iter::successors(nearest, |&index| self.all[index].parent).map(|index| &self.all[index]);
        chain.filter(move |own| offset < own.end).map(|own| own.start)
    }
}
