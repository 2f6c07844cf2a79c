//! One debugging information entry, with its references followed.

use std::sync::Arc;

use gimli::{AttributeValue, DwAt, DwTag, UnitOffset, constants as dw};

use super::{AddressRange, Unit};
use crate::{FileAddress, Reader};

/// A chain of origins is two or three long, unless the data is damaged.
const ORIGIN_LIMIT: usize = 8;

pub type Attribute = AttributeValue<Reader>;

/// Names an entry without reading it.
#[derive(Clone, Copy)]
pub struct EntryId {
    pub unit: &'static Unit,
    pub offset: UnitOffset,
}

impl EntryId {
    pub fn read(self) -> Option<Entry> {
        Some(Entry { unit: self.unit, raw: self.unit.raw.entry(self.offset).ok()? })
    }

    /// Differs for all entries of one module.
    pub fn key(self) -> (usize, usize) {
        (std::ptr::from_ref(self.unit).addr(), self.offset.0)
    }
}

impl PartialEq for EntryId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

#[derive(Clone)]
pub struct Entry {
    pub unit: &'static Unit,
    pub raw: gimli::DebuggingInformationEntry<Reader>,
}

impl Entry {
    pub fn id(&self) -> EntryId {
        EntryId { unit: self.unit, offset: self.raw.offset() }
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn get(&self, name: DwAt) -> Option<Attribute> {
        self.raw.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr(name)?.udata_value()
    }

    pub fn flag(&self, name: DwAt) -> bool {
        matches!(self.get(name), Some(AttributeValue::Flag(true)))
    }

    pub fn address(&self, name: DwAt) -> Option<FileAddress> {
        self.unit.access().attr_address(self.get(name)?).ok()?.map(FileAddress)
    }

    pub fn text(&self, name: DwAt) -> Option<&'static str> {
        self.unit.text(self.get(name)?)
    }

    pub fn file(&self, name: DwAt) -> Option<Arc<str>> {
        let AttributeValue::FileIndex(index) = self.get(name)? else { return None };
        self.unit.lines().file(index).cloned()
    }

    pub fn reference(&self, name: DwAt) -> Option<EntryId> {
        self.unit.resolve(self.get(name)?)
    }

    /// The abstract instance or declaration that this entry completes.
    pub fn origin(&self) -> Option<EntryId> {
        self.reference(dw::DW_AT_abstract_origin).or_else(|| self.reference(dw::DW_AT_specification))
    }

    /// The entries that this one takes attributes from, nearest first.
    pub fn origins(&self) -> impl Iterator<Item = Entry> + use<> {
        let first = self.origin().and_then(EntryId::read);
        std::iter::successors(first, |entry| entry.origin()?.read()).take(ORIGIN_LIMIT)
    }

    /// What `read` gives for this entry or else for one of its origins.
    pub fn inherited<T>(&self, read: impl Fn(&Entry) -> Option<T>) -> Option<T> {
        read(self).or_else(|| self.origins().find_map(|origin| read(&origin)))
    }

    pub fn name(&self) -> Option<&'static str> {
        self.inherited(|entry| entry.text(dw::DW_AT_name))
    }

    pub fn linkage_name(&self) -> Option<&'static str> {
        self.inherited(|entry| {
            entry.text(dw::DW_AT_linkage_name).or_else(|| entry.text(dw::DW_AT_MIPS_linkage_name))
        })
    }

    pub fn type_id(&self) -> Option<EntryId> {
        self.inherited(|entry| entry.reference(dw::DW_AT_type))
    }

    /// The name with the namespaces and classes around its declaration.
    pub fn qualified_name(&self) -> Option<Arc<str>> {
        let name = self.name()?;
        let declaration = self.origins().last().map_or(self.id(), |origin| origin.id());
        let mut parts = declaration.unit.qualifiers(declaration.offset);
        parts.push(name);
        Some(parts.join("::").into())
    }

    pub fn children(&self) -> impl Iterator<Item = Entry> + use<> {
        let unit = self.unit;
        let mut cursor =
            unit.raw.entries_at_offset(self.raw.offset()).ok().filter(|_| self.raw.has_children());
        let mut started = false;
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            if std::mem::replace(&mut started, true) {
                cursor.next_sibling().ok()??;
            } else {
                cursor.next_entry().ok()?;
                cursor.next_entry().ok()?;
            }
            Some(Entry { unit, raw: cursor.current()?.clone() })
        })
        .fuse()
    }

    /// The code that the entry covers, in the order that the compiler gave.
    pub fn ranges(&self) -> Vec<AddressRange> {
        let ranges = self.unit.access().die_ranges(&self.raw).unwrap_or_default();
        ranges.map_while(Result::ok).filter_map(|range| self.unit.info.code_range(range)).collect()
    }
}
