//! Variables, enumerators and types by name.

use gimli::{DwTag, UnitOffset, constants as dw};

use super::Unit;
use super::entry::{Attribute, Entry};
use super::index::{key_of, key_of_name, read_one};
use super::types::{enumerator_value, type_of};
use crate::names::{Pattern, same_name};
use crate::{Function, Module, TypeRef, Variable};

/// The entries of a unit in their order, each with the key of its name. An enumerator is listed as its enumeration.
pub type NameIndex = Vec<(UnitOffset, u32)>;

/// Few entries are values, and reading the names of all the others would take most of a look at a global.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Values,
    Others,
}

impl Sort {
    fn of(tag: DwTag) -> Self {
        match tag {
            dw::DW_TAG_variable | dw::DW_TAG_constant | dw::DW_TAG_member | dw::DW_TAG_enumerator => {
                Self::Values
            }
            _ => Self::Others,
        }
    }
}

/// C keeps the tags of structures apart from all other names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wanted {
    Value,
    Type,
    Tag,
}

#[derive(Clone)]
pub enum Global {
    Variable(&'static Variable),
    Enumerator(TypeRef, i128),
    Type(TypeRef),
    /// Fortran modules that each have a variable of this name.
    Ambiguous(Vec<&'static str>),
    /// The qualified C++ names among which lookup cannot decide.
    Conflict(Vec<String>),
}

fn is_tagged_type(tag: DwTag) -> bool {
    matches!(
        tag,
        dw::DW_TAG_structure_type
            | dw::DW_TAG_class_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_enumeration_type
    )
}

impl Unit {
    pub(super) fn entries_named(&'static self, identifier: &str, sort: Sort) -> impl Iterator<Item = Entry> {
        let index = self.names[sort as usize].get_or_init(|| self.list_names(sort));
        let key = key_of(identifier.as_bytes());
        index
            .iter()
            .filter(move |own| own.1 == key)
            .filter_map(|own| self.at(own.0).read())
            // Two names may have one key.
            .filter(move |entry| {
                entry.tag() == dw::DW_TAG_enumeration_type
                    || entry.name().is_some_and(|name| name.starts_with(identifier))
            })
    }

    fn list_names(&'static self, sort: Sort) -> NameIndex {
        const SOURCES: [gimli::DwAt; 3] =
            [dw::DW_AT_name, dw::DW_AT_abstract_origin, dw::DW_AT_specification];
        // Entries deeper than `open` lie in a function or the like.
        let (mut index, mut open, mut enumeration) = (NameIndex::new(), 0, UnitOffset(0));
        self.pass(|entries, abbreviation, offset, depth| {
            let (tag, specs) = (abbreviation.tag(), abbreviation.attributes());
            let is_field =
                tag == dw::DW_TAG_member && specs.iter().all(|spec| spec.name() != dw::DW_AT_declaration);
            if depth > open || is_field {
                return entries.skip_attributes(specs);
            }
            let is_scope = matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_module | dw::DW_TAG_common_block);
            open = depth + isize::from(depth == 0 || is_scope || is_tagged_type(tag));
            enumeration = if tag == dw::DW_TAG_enumeration_type { offset } else { enumeration };
            if Sort::of(tag) != sort {
                return entries.skip_attributes(specs);
            }
            let key = read_one(entries, abbreviation, &SOURCES)?.and_then(|source| match source.value() {
                name if source.name() == dw::DW_AT_name => Some(key_of_name(self.access(), name)),
                origin => self.key_of_origin(origin, &index),
            });
            index.extend(
                key.map(|key| (if tag == dw::DW_TAG_enumerator { enumeration } else { offset }, key)),
            );
            Ok(())
        });
        index
    }

    fn key_of_origin(&'static self, origin: Attribute, earlier: &NameIndex) -> Option<u32> {
        if let Attribute::UnitRef(offset) = origin
            && let Ok(place) = earlier.binary_search_by_key(&offset, |own| own.0)
        {
            return Some(earlier[place].1);
        }
        Some(key_of(self.resolve(origin)?.read()?.name()?.as_bytes()))
    }

    fn find(&'static self, name: &str, wanted: Wanted) -> impl Iterator<Item = Global> {
        let identifier = Pattern::new(name).identifier();
        let is_named = move |entry: &Entry| entry.qualified_name().is_some_and(|full| same_name(&full, name));
        let entries = self
            .entries_named(identifier, if wanted == Wanted::Value { Sort::Values } else { Sort::Others })
            .filter(|entry| !entry.flag(dw::DW_AT_declaration) || entry.raw.has_attr(dw::DW_AT_const_value));
        entries.filter_map(move |entry| match (wanted, entry.tag()) {
            (Wanted::Value, dw::DW_TAG_variable | dw::DW_TAG_constant | dw::DW_TAG_member) => {
                let module = entry.module_name();
                (is_named(&entry) || module.is_some_and(|module| name == format!("{module}::{identifier}")))
                    .then_some(())?;
                let mut variable = Variable::read(&entry)?;
                variable.module = module;
                Some(Global::Variable(crate::leak(variable)))
            }
            (Wanted::Value, dw::DW_TAG_enumeration_type) => {
                let enumerator = entry.children().find(|child| child.name() == Some(identifier))?;
                let in_own_scope =
                    entry.qualified_name().is_some_and(|own| name == format!("{own}::{identifier}"));
                (in_own_scope || !entry.flag(dw::DW_AT_enum_class) && is_named(&enumerator)).then(|| {
                    let ty = type_of(Some(entry.id()));
                    let value = enumerator_value(&enumerator, ty.is_signed(), ty.size());
                    Global::Enumerator(ty, value)
                })
            }
            (Wanted::Type | Wanted::Tag, tag) if is_named(&entry) => {
                let is_alias = matches!(tag, dw::DW_TAG_typedef | dw::DW_TAG_base_type);
                let fits = match wanted {
                    Wanted::Tag => is_tagged_type(tag),
                    _ => is_alias || is_tagged_type(tag) && (self.has_namespaces() || self.is_fortran()),
                };
                fits.then(|| Global::Type(type_of(Some(entry.id()))))
            }
            _ => None,
        })
    }
}

fn module_of(global: &Global) -> Option<&'static str> {
    if let Global::Variable(variable) = global { variable.module } else { None }
}

impl Function {
    /// Whether the function's own source file declares a variable with this qualified name, with or without defining it.
    pub fn declares_variable(&self, name: &str) -> bool {
        let mut entries = self.unit().entries_named(Pattern::new(name).identifier(), Sort::Values);
        entries.any(|entry| entry.qualified_name().is_some_and(|declared| same_name(&declared, name)))
    }

    /// What a fully qualified name means in the function's own source file.
    pub fn global(&self, name: &str, wanted: Wanted) -> Option<Global> {
        self.globals.get((name.to_owned(), wanted), || {
            // That a Fortran module is in the same file does not put its names in sight.
            self.unit().find(name, wanted).find(|found| name.contains("::") || module_of(found).is_none())
        })
    }
}

impl Module {
    /// What a fully qualified name means anywhere in the module, or in the units that come from `file`.
    pub fn global(&'static self, name: &str, wanted: Wanted, file: Option<&str>) -> Option<Global> {
        let info = self.debug_info()?;
        self.locations.globals.get((name.to_owned(), wanted, file.map(str::to_owned)), || {
            let units = info.units_matching(&Pattern::new(name)).into_iter();
            let mut found = units
                .filter(|unit| {
                    file.is_none_or(|file| unit.path().is_some_and(|own| crate::path_matches(&own, file)))
                })
                .flat_map(|unit| unit.find(name, wanted));
            let is_private =
                |global: &Global| matches!(global, Global::Variable(variable) if !variable.external);
            let first = found.next()?;
            if let Some(module) = module_of(&first) {
                let mut modules = vec![module];
                modules.extend(found.filter_map(|other| module_of(&other)).filter(|other| *other != module));
                return Some(if modules.len() > 1 { Global::Ambiguous(modules) } else { first });
            }
            // Another file's `static` must not hide the variable that all files share.
            is_private(&first).then(|| found.find(|other| !is_private(other))).flatten().or(Some(first))
        })
    }
}
