//! The names that reach a function from around it: those of its hosts, of its module, and what it imports.

use std::sync::Arc;

use gimli::constants as dw;

use super::entry::{Entry, EntryId};
use super::function::variables_of;
use crate::{Function, Module, Variable};

/// Modules use each other less deeply than this, unless the data is damaged.
const IMPORT_DEPTH_LIMIT: u32 = 16;

#[derive(Default)]
pub struct Surroundings {
    /// Innermost first.
    pub hosts: Vec<Host>,
    /// Those of Fortran's `use` statements, innermost first.
    pub imports: Vec<Import>,
}

/// The function that a contained procedure or an OpenMP region is written in.
pub struct Host {
    pub name: Option<Arc<str>>,
    pub variables: Vec<Variable>,
}

#[derive(PartialEq)]
pub enum Import {
    /// Every name of a module.
    All(String),
    /// One name, and the qualified one that it stands for.
    One(&'static str, String),
}

/// The part of the source's own function in the name that a compiler gives to an OpenMP region. It may be empty.
pub(super) fn region_prefix(name: &str) -> Option<&str> {
    ["._omp_fn.", ".omp_outlined", ".omp_task_entry"].iter().find_map(|mark| Some(name.split_once(mark)?.0))
}

impl Entry {
    /// The Fortran module that declares it.
    pub(super) fn module_name(&self) -> Option<&'static str> {
        let declaration = self.origins().last().map_or(self.id(), |origin| origin.id());
        let around = declaration.unit.is_fortran().then(|| declaration.unit.ancestors(declaration.offset))?;
        around.iter().find(|entry| entry.tag() == dw::DW_TAG_module)?.name()
    }

    /// What the source has around the function, innermost first.
    pub(super) fn lexical_parents(&self) -> Vec<Entry> {
        let written = self.origins().last().map_or(self.id(), |origin| origin.id());
        written.unit.ancestors(written.offset)
    }
}

fn add_imports(scope: &Entry, imports: &mut Vec<Import>, depth: u32) {
    for child in scope.children().take_while(|_| depth < IMPORT_DEPTH_LIMIT) {
        let target = child.reference(dw::DW_AT_import).and_then(EntryId::read);
        let Some((target, name)) =
            target.as_ref().and_then(|target| Some((target, target.qualified_name()?)))
        else {
            (child.tag() == dw::DW_TAG_lexical_block).then(|| add_imports(&child, imports, depth + 1));
            continue;
        };
        match child.tag() {
            dw::DW_TAG_imported_module if !imports.contains(&Import::All(name.to_string())) => {
                imports.push(Import::All(name.to_string()));
                add_imports(&child, imports, depth + 1);
                // Another file only declares the module, and not what that uses in turn.
                let defined = Some(target)
                    .filter(|own| own.tag() == dw::DW_TAG_module)
                    .and_then(|own| own.unit.info.module.fortran_module(&name));
                defined.inspect(|module| add_imports(module, imports, depth + 1));
            }
            dw::DW_TAG_imported_declaration => {
                let full =
                    target.module_name().map_or(name.to_string(), |module| format!("{module}::{name}"));
                imports.extend(child.name().or(target.name()).map(|own| Import::One(own, full)));
            }
            _ => {}
        }
    }
}

impl Module {
    fn fortran_module(&'static self, name: &str) -> Option<Entry> {
        let mut entries = self
            .debug_info()?
            .units_naming(name)
            .filter(|unit| unit.is_fortran())
            .flat_map(|unit| unit.entries_named(name, super::lookup::Sort::Others));
        entries.find(|entry| entry.tag() == dw::DW_TAG_module && !entry.flag(dw::DW_AT_declaration))
    }
}

impl Function {
    pub fn surroundings(&self) -> &Surroundings {
        self.surroundings.get_or_init(|| {
            let mut found = Surroundings::default();
            let Some(own) = self.body.entry_data() else { return found };
            let parents = own.lexical_parents();
            // A class in between ends the sight: a lambda has only what it captures.
            for host in parents
                .iter()
                .take_while(|entry| matches!(entry.tag(), dw::DW_TAG_subprogram | dw::DW_TAG_lexical_block))
            {
                let name = parents
                    .iter()
                    .find(|entry| {
                        entry.tag() == dw::DW_TAG_subprogram && entry.raw.offset() <= host.raw.offset()
                    })
                    .and_then(Entry::qualified_name);
                found.hosts.push(Host { name, variables: variables_of(host) });
            }
            let scopes = [own.clone()].into_iter().chain(own.origins()).chain(parents).chain(own.unit.root());
            for scope in scopes.filter(|_| own.unit.is_fortran()) {
                found.imports.extend(
                    scope
                        .name()
                        .filter(|_| scope.tag() == dw::DW_TAG_module)
                        .map(|name| Import::All(name.into())),
                );
                add_imports(&scope, &mut found.imports, 0);
            }
            found
        })
    }
}
