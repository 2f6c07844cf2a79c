//! DWARF debug information. An address or a name leads to a few units, and only those are read.

pub mod arrays;
pub mod calls;
mod containers;
mod entry;
pub mod expression;
pub mod function;
mod index;
pub mod lines;
pub mod lookup;
pub mod records;
mod search;
mod split;
pub mod surroundings;
pub mod symbolic;
pub mod types;
mod unit;
pub mod using;
pub mod variable;

use std::convert::Infallible;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;
pub use unit::Unit;

use crate::elf::image::Image;
use crate::{FileAddress, Module, Reader, reader};

pub struct DebugInfo {
    module: &'static Module,
    image: &'static Image,
    supplement: Option<&'static DebugInfo>,
    sections: OnceLock<gimli::Dwarf<Reader>>,
    slots: OnceLock<Vec<UnitSlot>>,
    /// From `.debug_aranges`, which compilers may leave out for some units or all.
    listed: OnceLock<Spans<usize>>,
    unlisted: OnceLock<Spans<usize>>,
    /// The units that may have an entry of each name.
    namers: crate::Memo<String, &'static [search::UnitPlace]>,
    index: index::Index,
    has_split_units: OnceLock<bool>,
    /// The `.dwp` file, which holds the entries of all split units.
    package: OnceLock<Option<gimli::DwarfPackage<Reader>>>,
}

struct UnitSlot {
    offset: usize,
    unit: OnceLock<Option<Box<Unit>>>,
    keys: index::Keys,
}

impl DebugInfo {
    pub fn new(module: &'static Module, image: &'static Image, supplement: Option<&'static Self>) -> Self {
        let (sections, slots) = (OnceLock::new(), OnceLock::new());
        Self {
            module,
            image,
            supplement,
            sections,
            slots,
            listed: OnceLock::new(),
            unlisted: OnceLock::new(),
            namers: Default::default(),
            index: Default::default(),
            has_split_units: OnceLock::new(),
            package: OnceLock::new(),
        }
    }

    pub fn has_supplement(&self) -> bool {
        self.supplement.is_some()
    }

    fn sections(&self) -> &gimli::Dwarf<Reader> {
        self.sections.get_or_init(|| {
            if self.image.is_compressed(".debug_info") {
                // These take about as long to inflate as `.debug_info` does alone.
                let rest =
                    [".debug_abbrev", ".debug_line", ".debug_loclists", ".debug_loc", ".debug_rnglists"];
                std::thread::scope(|scope| {
                    scope.spawn(|| rest.map(|name| self.image.section(name)));
                    self.image.section(".debug_info");
                });
            }
            let mut sections = self.load();
            if let Some(supplement) = self.supplement {
                sections.set_sup(supplement.load());
            }
            sections
        })
    }

    fn load(&self) -> gimli::Dwarf<Reader> {
        use gimli::SectionId::{DebugMacinfo, DebugMacro, DebugNames};
        let Ok(sections) = gimli::Dwarf::load(|id| {
            let unused = matches!(id, DebugMacinfo | DebugMacro | DebugNames);
            Ok::<_, Infallible>(reader(if unused { &[] } else { self.image.section(id.name()) }))
        });
        sections
    }

    fn slots(&self) -> &[UnitSlot] {
        self.slots.get_or_init(|| {
            let headers = self.sections().units().map_while(Result::ok);
            headers
                .map(|header| UnitSlot {
                    offset: header.offset().0,
                    unit: OnceLock::new(),
                    keys: OnceLock::new(),
                })
                .collect()
        })
    }

    fn open(&'static self, slot: &'static UnitSlot) -> Option<&'static Unit> {
        slot.unit.get_or_init(|| Unit::parse(self, slot.offset).map(Box::new)).as_deref()
    }

    pub fn units(&'static self) -> impl Iterator<Item = &'static Unit> {
        self.slots().iter().filter_map(|slot| self.open(slot))
    }

    /// The units that have been read so far.
    pub fn open_units(&'static self) -> impl Iterator<Item = &'static Unit> {
        self.slots.get().into_iter().flatten().filter_map(|slot| slot.unit.get()?.as_deref())
    }

    fn slot_containing(&'static self, offset: usize) -> Option<&'static UnitSlot> {
        let slots = self.slots();
        slots[..slots.partition_point(|slot| slot.offset <= offset)].last()
    }

    /// The unit that holds this byte of `.debug_info`.
    fn unit_containing(&'static self, offset: usize) -> Option<&'static Unit> {
        self.open(self.slot_containing(offset)?)
    }

    /// The units that claim `address`. Several do where the linker merged their copies of one function.
    pub fn units_at(&'static self, address: FileAddress) -> impl Iterator<Item = &'static Unit> {
        let listed = self.listed.get_or_init(|| self.read_aranges());
        let spans = match listed.at(address).next() {
            Some(_) => listed,
            None => self.unlisted.get_or_init(|| self.read_unit_ranges(listed)),
        };
        spans.at(address).filter_map(|&offset| self.unit_containing(offset))
    }

    fn read_aranges(&self) -> Spans<usize> {
        let mut spans = Vec::new();
        let mut headers = gimli::DebugAranges::from(reader(self.image.section(".debug_aranges"))).headers();
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                spans.extend(
                    self.code_range(entry.range()).map(|range| (range, header.debug_info_offset().0)),
                );
            }
        }
        Spans::new(spans)
    }

    fn read_unit_ranges(&'static self, listed: &Spans<usize>) -> Spans<usize> {
        let known: FxHashSet<_> = listed.values().collect();
        let slots = self.slots().iter().filter(|slot| !known.contains(&slot.offset));
        let units = slots.filter_map(|slot| Some((self.open(slot)?, slot.offset)));
        let ranges = |unit: &Unit| {
            unit.skeleton()
                .unit_ranges()
                .unwrap_or_default()
                .map_while(Result::ok)
                .filter_map(|range| self.code_range(range))
        };
        Spans::new(units.flat_map(|(unit, at)| ranges(unit).map(move |range| (range, at))).collect())
    }

    /// Linkers leave the ranges of discarded code at or near address zero.
    fn code_range(&self, range: gimli::Range) -> Option<AddressRange> {
        let range = FileAddress(range.begin)..FileAddress(range.end);
        (range.start.0 > 1 && !range.is_empty() && self.module.is_code(range.start)).then_some(range)
    }
}

pub type AddressRange = std::ops::Range<FileAddress>;

/// Address ranges, which may overlap, each with a value.
struct Spans<T> {
    /// Sorted by start. The last field is the highest end so far, which bounds a search backwards.
    sorted: Vec<(AddressRange, T, FileAddress)>,
}

impl<T> Spans<T> {
    fn new(mut spans: Vec<(AddressRange, T)>) -> Self {
        // Reversed, so that of equal ranges the first is found first.
        spans.reverse();
        spans.sort_by_key(|span| span.0.start);
        let mut reach = FileAddress(0);
        let with_reach = spans.into_iter().map(|(range, value)| {
            reach = reach.max(range.end);
            (range, value, reach)
        });
        Self { sorted: with_reach.collect() }
    }

    fn at(&self, address: FileAddress) -> impl Iterator<Item = &T> {
        let before = &self.sorted[..self.sorted.partition_point(|span| span.0.start <= address)];
        let reaching = before.iter().rev().take_while(move |span| span.2 > address);
        reaching.filter(move |span| span.0.contains(&address)).map(|span| &span.1)
    }

    fn values(&self) -> impl Iterator<Item = &T> {
        self.sorted.iter().map(|span| &span.1)
    }
}
