//! ELF symbol tables.

use std::sync::OnceLock;

use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as Le, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, elf};

use super::image::{Elf, Image};
use crate::FileAddress;
use crate::names::Pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// A function that picks the real one when the library is loaded.
    Resolver,
    Data,
    ThreadLocal,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// As linked, without a version.
    pub name: &'static str,
    pub address: FileAddress,
    pub size: u64,
    pub kind: SymbolKind,
    pub global: bool,
}

impl Symbol {
    pub fn is_code(&self) -> bool {
        matches!(self.kind, SymbolKind::Function | SymbolKind::Resolver)
    }
}

/// One table's entries and strings.
struct RawTable {
    entries: &'static [elf::Sym64<Le>],
    strings: &'static [u8],
}

impl RawTable {
    fn new(elf: &Elf, table: &object::read::elf::SymbolTable<'static, elf::FileHeader64<Le>>) -> Self {
        let section = elf.elf_section_table().section(table.string_section());
        let strings = section.and_then(|section| section.data(Le, elf.data())).unwrap_or_default();
        Self { entries: table.symbols(), strings }
    }

    fn kind(entry: &elf::Sym64<Le>) -> Option<SymbolKind> {
        if entry.is_undefined(Le) || entry.is_absolute(Le) {
            return None;
        }
        match entry.st_type() {
            elf::STT_FUNC => Some(SymbolKind::Function),
            elf::STT_GNU_IFUNC => Some(SymbolKind::Resolver),
            elf::STT_OBJECT => Some(SymbolKind::Data),
            elf::STT_TLS => Some(SymbolKind::ThreadLocal),
            _ => None,
        }
    }

    /// Those whose names have this text. No other name is read.
    fn containing(&self, text: &str) -> impl Iterator<Item = Symbol> {
        let places =
            if text.is_empty() { Vec::new() } else { crate::find_all(self.strings, text.as_bytes()) };
        let starts = Vec::from_iter(
            places.iter().map(|&at| memchr::memrchr(0, &self.strings[..at]).map_or(0, |end| end + 1)),
        );
        let entries = if places.is_empty() { &[] } else { self.entries };
        // Most entries are ruled out by the block in which their name begins.
        const BLOCK: usize = 256;
        let mut is_near = vec![false; self.strings.len().div_ceil(BLOCK)];
        starts.iter().zip(&places).for_each(|(start, at)| is_near[start / BLOCK..=at / BLOCK].fill(true));
        // A name may be stored as the tail of another.
        let has_text = move |entry: &&elf::Sym64<Le>| {
            let name = entry.st_name(Le) as usize;
            is_near.get(name / BLOCK) == Some(&true)
                && starts.get(places.partition_point(|&at| at < name)).is_some_and(|&start| start <= name)
        };
        entries.iter().filter(has_text).filter_map(|entry| self.symbol(entry))
    }

    fn plain(&self) -> impl Iterator<Item = Symbol> {
        let is_plain = |entry: &&elf::Sym64<Le>| {
            self.strings.get(entry.st_name(Le) as usize..).is_some_and(|name| !name.starts_with(b"_Z"))
        };
        self.entries.iter().filter(is_plain).filter_map(|entry| self.symbol(entry))
    }

    fn symbol(&self, entry: &elf::Sym64<Le>) -> Option<Symbol> {
        let kind = Self::kind(entry)?;
        let rest = self.strings.get(entry.st_name(Le) as usize..)?;
        Some(Symbol {
            name: std::str::from_utf8(&rest[..memchr::memchr2(0, b'@', rest)?]).ok()?,
            address: FileAddress(entry.st_value(Le)),
            size: entry.st_size(Le),
            kind,
            global: !entry.is_local(),
        })
    }
}

pub struct SymbolTable {
    tables: Vec<RawTable>,
    /// Address, table and entry, sorted. Names are only read for the entries that a look-up reaches.
    by_address: OnceLock<Vec<(FileAddress, u32, u32)>>,
    /// Those whose names are not mangled. A large program of C++ has few.
    plain: OnceLock<Vec<Symbol>>,
}

impl SymbolTable {
    /// The exported symbols of `image`, and the full table of `debug` or else its own.
    pub fn new(image: &Image, debug: Option<&Image>) -> Self {
        let full = debug.filter(|debug| !debug.elf.elf_symbol_table().is_empty()).unwrap_or(image);
        let mut table = Self::exported(image);
        table.tables.push(RawTable::new(&full.elf, full.elf.elf_symbol_table()));
        table
    }

    pub fn exported(image: &Image) -> Self {
        Self {
            tables: vec![RawTable::new(&image.elf, image.elf.elf_dynamic_symbol_table())],
            by_address: OnceLock::new(),
            plain: OnceLock::new(),
        }
    }

    pub fn has_local_names(&self) -> bool {
        self.tables.get(1).is_some_and(|full| !full.entries.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = Symbol> + '_ {
        self.tables.iter().flat_map(|table| table.entries.iter().filter_map(|entry| table.symbol(entry)))
    }

    /// The symbols that the user's spelling names, one for each address.
    pub fn matching(&self, pattern: &Pattern) -> Vec<Symbol> {
        let candidates = self.tables.iter().flat_map(|table| table.containing(pattern.linker_fragment()));
        let mut found: Vec<_> = candidates.filter(|symbol| pattern.matches_symbol(symbol.name)).collect();
        found.sort_by_key(|symbol| (symbol.address, !symbol.global));
        found.dedup_by_key(|symbol| symbol.address);
        found
    }

    /// The symbol of exactly this name, which is not a mangled one.
    pub fn plain(&self, name: &str) -> Option<Symbol> {
        let all = self.plain.get_or_init(|| self.tables.iter().flat_map(RawTable::plain).collect());
        all.iter().filter(|own| own.name == name).min_by_key(|own| (!own.global, own.address)).copied()
    }

    /// The symbol that covers `address`. Of several names, the public and shortest is chosen, so
    /// `MPI_Barrier` stands for `PMPI_Barrier` too.
    pub fn at(&self, address: FileAddress) -> Option<Symbol> {
        let sorted = self.by_address.get_or_init(|| self.sort());
        let before = &sorted[..sorted.partition_point(|entry| entry.0 <= address)];
        let start = before.last()?.0;
        let aliases = before.iter().rev().take_while(|entry| entry.0 == start);
        aliases
            .filter_map(|&(_, table, index)| {
                let table = &self.tables[table as usize];
                table.symbol(&table.entries[index as usize])
            })
            .filter(|symbol| address.0 - start.0 < symbol.size.max(1))
            .min_by_key(|symbol| {
                (!symbol.global, symbol.name.starts_with('_'), symbol.name.len(), symbol.name)
            })
    }

    fn sort(&self) -> Vec<(FileAddress, u32, u32)> {
        let mut sorted = Vec::new();
        for (table, raw) in (0..).zip(&self.tables) {
            for (index, entry) in (0..).zip(raw.entries) {
                if RawTable::kind(entry).is_some_and(|kind| kind != SymbolKind::ThreadLocal) {
                    sorted.push((FileAddress(entry.st_value(Le)), table, index));
                }
            }
        }
        sorted.sort_unstable();
        sorted
    }
}

/// The name of the symbol whose address the loader writes to `slot`.
pub fn imported_at(image: &Image, slot: FileAddress) -> Option<&'static str> {
    let (_, relocation) = image.elf.dynamic_relocations()?.find(|(address, _)| *address == slot.0)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    image.elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
}
