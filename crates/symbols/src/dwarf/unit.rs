//! One compilation unit, and the outline that says where its functions are.

use std::sync::OnceLock;

use gimli::{AttributeValue, DwLang, UnitOffset, constants as dw};

use super::containers::Containers;
use super::entry::{Attribute, Entry, EntryId};
use super::lines::LineTable;
use super::lookup::NameIndex;
use super::using::NamespaceUsings;
use super::{DebugInfo, Spans};
use crate::{FileAddress, Function, Memo, Reader, TypeRef, leak};

pub struct Unit {
    pub(super) info: &'static DebugInfo,
    pub(super) raw: gimli::Unit<Reader>,
    /// For a split unit: the sections that `raw` lies in, and what the module itself has of the unit.
    split: Option<Box<(gimli::Dwarf<Reader>, gimli::Unit<Reader>)>>,
    language: DwLang,
    lines: OnceLock<LineTable>,
    outline: OnceLock<Outline>,
    /// One for each [`super::lookup::Sort`].
    pub(super) names: [OnceLock<NameIndex>; 2],
    /// The first pass over the unit leaves them, whatever it was for.
    pub(super) containers: OnceLock<Containers>,
    functions: Memo<UnitOffset, Option<&'static Function>>,
    pub(super) types: Memo<UnitOffset, TypeRef>,
    pub(super) namespace_usings: OnceLock<NamespaceUsings>,
}

/// What one quick pass over a unit finds.
pub(super) struct Outline {
    functions: Spans<UnitOffset>,
    pub(super) instances: Vec<Instance>,
    /// Then variables are right from a function's first instruction on.
    pub(super) has_location_lists: bool,
}

/// A copy of a function's code, on its own or inlined.
pub(super) struct Instance {
    pub offset: UnitOffset,
    /// The entry that leads to its name.
    pub origin: EntryId,
    /// The function that holds the code.
    pub function: UnitOffset,
}

impl Unit {
    pub(super) fn parse(info: &'static DebugInfo, offset: usize) -> Option<Self> {
        let sections = info.sections();
        let mut raw = sections.unit(sections.unit_header(gimli::DebugInfoOffset(offset)).ok()?).ok()?;
        let split = info
            .split_unit(&raw)
            .map(|(sections, full)| Box::new((sections, std::mem::replace(&mut raw, full))));
        let language = match raw.entry(raw.header.root_offset()).ok()?.attr_value(dw::DW_AT_language) {
            Some(AttributeValue::Language(language)) => language,
            // Partial units name none. Under the rules of C++, C comes out right too.
            _ => dw::DW_LANG_C_plus_plus,
        };
        Some(Self {
            info,
            raw,
            split,
            language,
            lines: OnceLock::new(),
            outline: OnceLock::new(),
            names: Default::default(),
            containers: OnceLock::new(),
            functions: Memo::default(),
            types: Memo::default(),
            namespace_usings: OnceLock::new(),
        })
    }

    pub(super) fn access(&self) -> gimli::UnitRef<'_, Reader> {
        self.raw.unit_ref(self.split.as_ref().map_or(self.info.sections(), |split| &split.0))
    }

    /// The unit as the module itself has it, with its line table and its ranges.
    pub(super) fn skeleton(&self) -> gimli::UnitRef<'_, Reader> {
        self.split.as_ref().map_or(&self.raw, |split| &split.1).unit_ref(self.info.sections())
    }

    pub fn missing_split_file(&self) -> Option<String> {
        self.split.is_none().then(|| self.text(self.raw.dwo_name().ok()??).map(str::to_owned))?
    }

    /// Whether it is split, and may have an entry with this name.
    pub(super) fn may_hide(&self, name: &str) -> bool {
        let has_it = |sections: &gimli::Dwarf<Reader>| {
            let parts =
                [gimli::Section::reader(&sections.debug_str), gimli::Section::reader(&sections.debug_info)];
            parts.iter().any(|part| memchr::memmem::find(part.slice(), name.as_bytes()).is_some())
        };
        self.split.as_ref().is_some_and(|split| has_it(&split.0))
    }

    /// By the compiler's options, or else by what only an optimiser leaves.
    pub(super) fn is_optimised(&'static self) -> bool {
        let options =
            self.root().and_then(|root| root.text(dw::DW_AT_producer)).filter(|text| text.contains(" -g"));
        let level = |options: &'static str| {
            options.split(' ').rfind(|word| word.starts_with("-O")).is_some_and(|level| level != "-O0")
        };
        options.map_or_else(|| self.outline().has_location_lists, level)
    }

    /// The lines and names of the functions that the source itself declares in this file, in order.
    pub fn functions_declared_in(&'static self, path: &str) -> Vec<(u32, &'static str)> {
        self.function_entries_in(path, false)
            .into_iter()
            .filter_map(|(line, entry)| Some((line, entry.name()?)))
            .collect()
    }

    pub fn declarations(&'static self) -> Vec<(String, u32, &'static str)> {
        let paths = self.file_paths();
        let declaration = |instance: &Instance| {
            let entry = self.at(instance.offset).read()?;
            let [file, line] = [dw::DW_AT_decl_file, dw::DW_AT_decl_line]
                .map(|name| entry.inherited(|own| own.number(name)));
            Some((paths.get(file? as usize)?.clone(), line? as u32, entry.name()?))
        };
        self.outline().instances.iter().filter_map(declaration).collect()
    }

    pub(super) fn function_entries_in(&'static self, path: &str, with_inlined: bool) -> Vec<(u32, Entry)> {
        let entries = self
            .outline()
            .instances
            .iter()
            .filter(|own| with_inlined || own.offset == own.function)
            .filter_map(|own| self.at(own.offset).read());
        let declared = entries.filter_map(|entry| {
            entry.inherited(|own| own.file(dw::DW_AT_decl_file)).filter(|file| **file == *path)?;
            let is_made_up = entry.inherited(|own| own.flag(dw::DW_AT_artificial).then_some(())).is_some();
            // Fortran's `main` and OpenMP's outlined bodies stand in no line.
            entry.name().filter(|name| {
                !(is_made_up
                    || name.starts_with(['_', '.'])
                    || name.contains("operator")
                    || self.is_fortran() && *name == "main")
            })?;
            Some((
                entry.inherited(|own| own.number(dw::DW_AT_decl_line)).filter(|&line| line > 0)? as u32,
                entry,
            ))
        });
        let mut declared: Vec<_> = declared.collect();
        declared.sort_by_key(|own| own.0);
        declared
    }

    /// Nothing, if the file is not known to be one of this unit's.
    pub fn checksum_of(&self, path: &str) -> Option<Option<[u8; 16]>> {
        (self.lines.get().is_some() || self.path().as_deref() == Some(path)).then_some(())?;
        let (index, header) = (
            self.file_paths().iter().position(|own| own == path)?,
            self.skeleton().unit.line_program.as_ref()?.header(),
        );
        Some(header.file(index as u64).filter(|_| header.file_has_md5()).map(|file| *file.md5()))
    }

    pub(super) fn at(&'static self, offset: UnitOffset) -> EntryId {
        EntryId { unit: self, offset }
    }

    pub(super) fn root(&'static self) -> Option<Entry> {
        self.at(self.raw.header.root_offset()).read()
    }

    pub(super) fn text(&self, value: Attribute) -> Option<&'static str> {
        std::str::from_utf8(self.access().attr_string(value).ok()?.slice()).ok()
    }

    pub(super) fn resolve(&'static self, value: Attribute) -> Option<EntryId> {
        let (info, offset) = match value {
            AttributeValue::UnitRef(offset) => return Some(self.at(offset)),
            AttributeValue::DebugInfoRef(offset) => (self.info, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.info.supplement?, offset),
            _ => return None,
        };
        let unit = info.unit_containing(offset.0)?;
        Some(unit.at(offset.to_unit_offset(&unit.raw.header)?))
    }

    pub fn is_fortran(&self) -> bool {
        self.language.static_string().is_some_and(|name| name.contains("Fortran"))
    }

    pub(super) fn is_c(&self) -> bool {
        matches!(
            self.language,
            dw::DW_LANG_C89 | dw::DW_LANG_C | dw::DW_LANG_C99 | dw::DW_LANG_C11 | dw::DW_LANG_C17
        )
    }

    pub(super) fn is_flang(&'static self) -> bool {
        self.is_fortran()
            && self
                .root()
                .and_then(|root| root.text(dw::DW_AT_producer))
                .is_some_and(|name| name.contains("flang"))
    }

    /// The entries around one, innermost first, without the unit's own.
    pub(super) fn ancestors(&'static self, offset: UnitOffset) -> Vec<Entry> {
        let inner = |outer: &Entry| {
            outer
                .children()
                .take_while(|child| child.raw.offset() <= offset)
                .last()
                .filter(|child| child.raw.offset() < offset)
        };
        let mut chain: Vec<_> = std::iter::successors(self.root(), inner).skip(1).collect();
        chain.reverse();
        chain
    }

    pub(super) fn is_assembly(&self) -> bool {
        self.language == dw::DW_LANG_Mips_Assembler
    }

    /// Whether names are qualified by `::`, and types go without `struct`.
    pub(super) fn has_namespaces(&self) -> bool {
        self.language == dw::DW_LANG_Rust
            || self.language.static_string().is_some_and(|name| name.contains("plus"))
    }

    pub fn lines(&self) -> &LineTable {
        self.lines.get_or_init(|| LineTable::read(self))
    }

    pub fn function_at(&'static self, address: FileAddress) -> Option<&'static Function> {
        self.function(*self.outline().functions.at(address).next()?)
    }

    pub(super) fn function(&'static self, offset: UnitOffset) -> Option<&'static Function> {
        self.functions.get(offset, || Function::read(self.at(offset).read()?).map(leak))
    }

    /// The names of the namespaces and classes around an entry, outermost first.
    pub(super) fn qualifiers(&'static self, offset: UnitOffset) -> Vec<&'static str> {
        if !self.has_namespaces() {
            return Vec::new();
        }
        self.containers.get().is_none().then(|| self.outline());
        let around = self.containers.get().into_iter().flat_map(|all| all.around(offset));
        let mut names: Vec<_> = around
            .filter_map(|container| {
                let entry = self.at(container).read()?;
                // DPC++ names the class of a lambda as the linker would.
                let name = entry.name().map(|name| if name.starts_with("_ZTS") { "{lambda}" } else { name });
                name.or((entry.tag() == dw::DW_TAG_namespace).then_some("(anonymous namespace)"))
            })
            .collect();
        names.reverse();
        names
    }

    pub(super) fn outline(&'static self) -> &'static Outline {
        self.outline.get_or_init(|| {
            let mut outline = Outline {
                functions: Spans::new(Vec::new()),
                instances: Vec::new(),
                has_location_lists: false,
            };
            let mut functions = Vec::new();
            self.scan(&mut outline, &mut functions);
            outline.functions = Spans::new(functions);
            outline
        })
    }

    /// Shows each entry, with its offset and depth, to `visit`, which must read or skip its attributes. What comes before
    /// a damaged entry is still good.
    pub(super) fn pass(
        &self,
        mut visit: impl FnMut(
            &mut gimli::EntriesRaw<Reader>,
            &gimli::Abbreviation,
            UnitOffset,
            isize,
        ) -> gimli::Result<()>,
    ) {
        let (mut containers, has_namespaces) = (Containers::default(), self.has_namespaces());
        let mut walk = || {
            let mut entries = self.raw.entries_raw(None)?;
            while !entries.is_empty() {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                let Some(abbreviation) = entries.read_abbreviation()? else { continue };
                has_namespaces.then(|| containers.note(abbreviation, offset, depth));
                visit(&mut entries, abbreviation, offset, depth)?;
            }
            gimli::Result::Ok(())
        };
        walk().ok();
        self.containers.set(containers).ok();
    }

    fn scan(&'static self, outline: &mut Outline, functions: &mut Vec<(super::AddressRange, UnitOffset)>) {
        let mut entry = Entry { unit: self, raw: gimli::DebuggingInformationEntry::null() };
        let mut open_functions: Vec<(isize, UnitOffset)> = Vec::new();
        self.pass(|entries, abbreviation, offset, depth| {
            while open_functions.pop_if(|open| open.0 >= depth).is_some() {}
            let (tag, specs) = (abbreviation.tag(), abbreviation.attributes());
            let has_code =
                || specs.iter().any(|spec| matches!(spec.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges));
            match tag {
                dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine if has_code() => {
                    entries.read_attributes(specs, &mut entry.raw.attrs)?;
                    if tag == dw::DW_TAG_subprogram {
                        functions.extend(entry.ranges().into_iter().map(|range| (range, offset)));
                        open_functions.push((depth, offset));
                    }
                    if let Some(&(_, function)) = open_functions.last() {
                        let origin = entry.origin().unwrap_or(self.at(offset));
                        outline.instances.push(Instance { offset, origin, function });
                    }
                    return Ok(());
                }
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter if !outline.has_location_lists => {
                    outline.has_location_lists = specs.iter().any(|spec| {
                        spec.name() == dw::DW_AT_location
                            && matches!(
                                spec.form(),
                                dw::DW_FORM_sec_offset | dw::DW_FORM_loclistx | dw::DW_FORM_data4
                            )
                    });
                }
                _ => {}
            }
            entries.skip_attributes(specs)
        });
    }
}
