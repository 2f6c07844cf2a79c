//! A function's code: its tree of blocks and inlined calls.

use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, constants as dw};

use super::entry::{Entry, EntryId};
use super::surroundings::region_prefix;
use super::types::type_of;
use super::{AddressRange, Unit};
use crate::{
    CallSite, Expression, FileAddress, Global, Memo, Surroundings, TypeRef, Using, Variable, Wanted,
};

/// Scopes that nest deeper than this count as part of the one around them.
const NESTING_LIMIT: u32 = 400;

pub struct Function {
    pub body: Scope,
    pub(super) call_sites: Vec<CallSite>,
    frame_base: Option<super::entry::Attribute>,
    pub(super) globals: Memo<(String, Wanted), Option<Global>>,
    pub(super) surroundings: OnceLock<Surroundings>,
    pub(super) enclosing_usings: OnceLock<Vec<Vec<Using>>>,
}

/// A function's body, an inlined call or a block.
pub struct Scope {
    id: EntryId,
    /// The first instruction to run, which need not be the lowest.
    pub entry: FileAddress,
    pub ranges: Vec<AddressRange>,
    pub inlining: Option<Inlining>,
    is_block: bool,
    children: Vec<Scope>,
    name: OnceLock<Option<Arc<str>>>,
    is_region: OnceLock<bool>,
    variables: OnceLock<Vec<Variable>>,
    pub(super) usings: OnceLock<Vec<Using>>,
}

/// Where an inlined function was called.
#[derive(Clone, PartialEq)]
pub struct Inlining {
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Function {
    pub(super) fn read(entry: Entry) -> Option<Self> {
        let mut call_sites = Vec::new();
        let body = Scope::read(&entry, &mut call_sites, 0)?;
        Some(Self {
            body,
            call_sites,
            frame_base: entry.get(dw::DW_AT_frame_base),
            globals: Memo::default(),
            surroundings: OnceLock::new(),
            enclosing_usings: OnceLock::new(),
        })
    }

    pub(super) fn unit(&self) -> &'static Unit {
        self.body.id.unit
    }

    pub fn is_optimised(&self) -> bool {
        self.unit().is_optimised()
    }

    pub fn is_assembly(&self) -> bool {
        self.unit().is_assembly()
    }

    /// Whether its language has modules or namespaces.
    pub fn has_scopes(&self) -> bool {
        self.is_fortran() || self.unit().has_namespaces()
    }

    pub fn is_fortran(&self) -> bool {
        self.unit().is_fortran()
    }

    pub fn is_flang(&self) -> bool {
        self.unit().is_flang()
    }

    /// Whether it is a nested function whose callers pass a static chain.
    pub fn has_static_link(&self) -> bool {
        self.body.id.read().is_some_and(|entry| entry.raw.has_attr(dw::DW_AT_static_link))
    }

    /// The address and line of each statement that begins in `range`.
    pub fn statement_lines(&self, range: &AddressRange) -> impl Iterator<Item = (FileAddress, u32)> + use<> {
        let rows = self.unit().lines().rows_in(range).iter();
        rows.filter(|row| row.is_statement).map(|row| (row.address, row.line))
    }

    /// The scopes around `address`, outermost first.
    pub fn scopes_at(&self, address: FileAddress) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(&self.body), move |scope| scope.child_at(address))
    }

    /// The function and the inlined calls that are active at `address`, outermost first.
    pub fn calls_at(&self, address: FileAddress) -> impl Iterator<Item = &Scope> {
        self.scopes_at(address).filter(|scope| !scope.is_block)
    }

    pub fn frame_base(&self, address: FileAddress) -> Option<Expression> {
        Expression::at(self.unit(), self.frame_base?, address)
    }

    /// Where its lines begin.
    pub fn statements(&self) -> impl Iterator<Item = FileAddress> {
        let rows = self.body.ranges.iter().flat_map(|range| self.unit().lines().rows_in(range));
        let mut last = 0;
        rows.filter(move |row| std::mem::replace(&mut last, row.line) != row.line && row.is_statement)
            .map(|row| row.address)
    }

    /// The first address at which the arguments are where the debug information says.
    pub fn after_prologue(&self) -> FileAddress {
        let (unit, entry) = (self.unit(), self.body.entry);
        let Some(range) = self.body.ranges.iter().find(|range| range.contains(&entry)) else { return entry };
        let rows = unit.lines().rows_in(&(entry..range.end));
        // Intel's kernels run the start of a function once for a whole work-group, and may call that its body.
        let is_kernel = unit.info.module.is_from_compiler();
        if let Some(marked) =
            rows.iter().find(|row| row.ends_prologue && !(is_kernel && row.address == entry))
        {
            return marked.address;
        }
        if unit.outline().has_location_lists && !is_kernel || unit.is_assembly() {
            return entry;
        }
        let statements = || rows.iter().filter(|row| row.is_statement);
        // gfortran works out bounds and descriptors on the heading, on the declarations and on the `end`.
        let first_of_fortran = || {
            let heading = rows.first().filter(|_| unit.is_fortran())?;
            let end = rows.iter().filter(|row| row.file == heading.file).map(|row| row.line).max()?;
            let is_whole = |entry: &Entry| {
                !entry.flag(dw::DW_AT_artificial)
                    && entry
                        .type_id()
                        .and_then(EntryId::read)
                        .is_some_and(|ty| ty.tag() != dw::DW_TAG_base_type)
            };
            let children = self.body.id.read()?.children();
            let declarations: Vec<_> =
                children.filter(|entry| is_variable(entry) && is_whole(entry)).collect();
            let line_of = |entry: &Entry| entry.number(dw::DW_AT_decl_line);
            let preparing: Vec<_> =
                declarations.iter().filter_map(line_of).chain([heading.line.into(), end.into()]).collect();
            // No statement comes before a declaration, so earlier lines continue the heading or a declaration.
            let last_declaration = declarations
                .iter()
                .filter(|entry| {
                    entry.file(dw::DW_AT_decl_file).as_ref() == unit.lines().file(heading.file.into())
                })
                .filter_map(line_of)
                .filter(|&line| line < end.into())
                .max();
            statements().find(|row| {
                let is_in_declarations =
                    row.file == heading.file && Some(row.line.into()) <= last_declaration;
                !is_in_declarations && !preparing.contains(&row.line.into())
            })
        };
        first_of_fortran().or_else(|| statements().nth(1)).map_or(entry, |row| row.address)
    }
}

impl Scope {
    fn read(entry: &Entry, call_sites: &mut Vec<CallSite>, depth: u32) -> Option<Self> {
        let ranges = entry.ranges();
        let first = ranges.first()?.start;
        let marked = match entry.get(dw::DW_AT_entry_pc) {
            Some(AttributeValue::Udata(offset)) => Some(FileAddress(first.0.wrapping_add(offset))),
            _ => entry.address(dw::DW_AT_entry_pc),
        };
        let inlining = (entry.tag() == dw::DW_TAG_inlined_subroutine).then(|| Inlining {
            file: entry.file(dw::DW_AT_call_file),
            line: entry.number(dw::DW_AT_call_line).map(|line| line as u32).filter(|&line| line > 0),
        });
        let mut children = Vec::new();
        Self::read_children(entry, &mut children, call_sites, depth);
        Some(Self {
            id: entry.id(),
            // GCC may mark an entry at which the scope has no instruction.
            entry: marked.filter(|marked| ranges.iter().any(|range| range.contains(marked))).unwrap_or(first),
            ranges,
            inlining,
            is_block: entry.tag() == dw::DW_TAG_lexical_block,
            children,
            name: OnceLock::new(),
            is_region: OnceLock::new(),
            variables: OnceLock::new(),
            usings: OnceLock::new(),
        })
    }

    fn read_children(parent: &Entry, scopes: &mut Vec<Self>, call_sites: &mut Vec<CallSite>, depth: u32) {
        for child in parent.children().take_while(|_| depth < NESTING_LIMIT) {
            match child.tag() {
                dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine => {
                    match Self::read(&child, call_sites, depth + 1) {
                        Some(scope) => scopes.push(scope),
                        None => Self::read_children(&child, scopes, call_sites, depth + 1),
                    }
                }
                dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => call_sites.extend(CallSite::read(&child)),
                _ => {}
            }
        }
    }

    pub fn contains(&self, address: FileAddress) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }

    fn child_at(&self, address: FileAddress) -> Option<&Self> {
        self.children.iter().find(|child| child.contains(address))
    }

    pub fn is_block(&self) -> bool {
        self.is_block
    }

    /// The blocks of this very call that are around `address`, from the call itself inwards.
    pub fn blocks_at(&self, address: FileAddress) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), move |scope| scope.child_at(address).filter(|child| child.is_block))
    }

    /// The variables of the scope and of all blocks in it.
    pub fn nested_variables(&self) -> Vec<&Variable> {
        let blocks = self.children.iter().filter(|child| child.is_block);
        self.variables().iter().chain(blocks.flat_map(Self::nested_variables)).collect()
    }

    pub(super) fn find(&self, id: EntryId) -> Option<&Self> {
        if self.id == id {
            return Some(self);
        }
        self.children.iter().rfind(|child| child.id.offset <= id.offset)?.find(id)
    }

    /// As the source spells it, without parameters.
    pub fn name(&self) -> Option<Arc<str>> {
        let read = || {
            let entry = self.id.read()?;
            let host = entry
                .name()
                .or_else(|| entry.linkage_name())
                .and_then(region_prefix)
                .and_then(|prefix| host_of_region(&entry, prefix));
            host.or_else(|| entry.qualified_name())
                .or_else(|| Some(crate::display_name(entry.linkage_name()?).into()))
        };
        self.name.get_or_init(read).clone()
    }

    pub(super) fn entry_data(&self) -> Option<Entry> {
        self.id.read()
    }

    /// Whether the compiler has made it of an OpenMP region.
    pub fn is_region(&self) -> bool {
        *self.is_region.get_or_init(|| {
            self.id
                .read()
                .and_then(|entry| entry.name().or_else(|| entry.linkage_name()))
                .and_then(region_prefix)
                .is_some()
        })
    }

    /// With link-time optimisation, it is not the unit that has the code.
    pub(super) fn declaring_unit(&self) -> &'static Unit {
        let declaration = self.id.read().and_then(|entry| entry.origins().last());
        declaration.map_or(self.id.unit, |entry| entry.unit)
    }

    /// Whether the source of `caller` can name this function, which it cannot if it is another file's `static`.
    pub fn is_visible_from(&self, caller: &Self) -> bool {
        let is_external = |entry: Entry| entry.inherited(|origin| origin.get(dw::DW_AT_external)).is_some();
        std::ptr::eq(self.declaring_unit(), caller.declaring_unit())
            || self.id.read().is_some_and(is_external)
    }

    /// Whether the optimiser has changed its parameters, so that it no longer follows the ABI.
    pub fn has_private_convention(&self) -> bool {
        let convention = self
            .id
            .read()
            .and_then(|entry| entry.inherited(|origin| origin.get(dw::DW_AT_calling_convention)));
        convention == Some(AttributeValue::CallingConvention(dw::DW_CC_nocall))
    }

    pub fn linkage_name(&self) -> Option<&'static str> {
        self.id.read()?.linkage_name()
    }

    pub fn is_virtual(&self) -> bool {
        self.id.read().and_then(|entry| entry.inherited(|own| own.get(dw::DW_AT_virtuality))).is_some()
    }

    /// Whether a Fortran module or host of this name has it.
    pub(crate) fn lies_in(&self, name: &str) -> bool {
        self.id
            .read()
            .is_some_and(|entry| entry.lexical_parents().iter().any(|parent| parent.name() == Some(name)))
    }

    /// Whether this inlined call is placed on the line that declares the function, as GCC places the
    /// pieces that it made of a function by itself.
    pub(crate) fn is_called_at_own_declaration(&self) -> bool {
        self.id.read().is_some_and(|entry| {
            let declared = |name| entry.inherited(|origin| origin.number(name));
            entry.number(dw::DW_AT_call_column).is_some()
                && entry.number(dw::DW_AT_call_line) == declared(dw::DW_AT_decl_line)
                && entry.number(dw::DW_AT_call_column) == declared(dw::DW_AT_decl_column)
        })
    }

    /// The file and line that declare the function.
    pub fn declared_at(&self) -> Option<(Arc<str>, u32)> {
        let entry = self.id.read()?;
        let line = entry.inherited(|origin| origin.number(dw::DW_AT_decl_line))?;
        Some((entry.inherited(|origin| origin.file(dw::DW_AT_decl_file))?, line as u32))
    }

    /// The function's own type.
    pub fn signature(&self) -> TypeRef {
        type_of(Some(self.id))
    }

    /// The scope's arguments and variables in the order of their declarations.
    pub fn variables(&self) -> &[Variable] {
        self.variables.get_or_init(|| self.id.read().as_ref().map(variables_of).unwrap_or_default())
    }
}

pub(super) fn variables_of(entry: &Entry) -> Vec<Variable> {
    let mut own = Vec::new();
    collect_variables(entry, &mut own, 0);
    // A copy of a function leaves out the variables that are gone from it, and the static ones.
    let mut declared = Vec::new();
    if let Some(origin) = entry.reference(dw::DW_AT_abstract_origin).and_then(EntryId::read) {
        let grouped = |child: Entry| {
            if is_variable_group(&child) && child.tag() != dw::DW_TAG_lexical_block {
                child.children().collect()
            } else {
                vec![child]
            }
        };
        declared.extend(origin.children().flat_map(grouped).filter(is_variable));
    }
    for variable in &mut declared {
        let completes = |copy: &Entry| copy.origins().any(|origin| origin.id() == variable.id());
        if let Some(index) = own.iter().position(completes) {
            *variable = own.remove(index);
        }
    }
    declared.iter().chain(&own).filter_map(Variable::read).collect()
}

/// The function whose source holds an OpenMP region.
fn host_of_region(region: &Entry, prefix: &str) -> Option<Arc<str>> {
    let is_host = |entry: &&Entry| {
        entry.tag() == dw::DW_TAG_subprogram && entry.name().and_then(region_prefix).is_none()
    };
    // Clang tells nothing but the line.
    let by_line = || {
        let (file, line) =
            region.inherited(|own| own.file(dw::DW_AT_decl_file).zip(own.number(dw::DW_AT_decl_line)))?;
        region
            .unit
            .function_entries_in(&file, true)
            .into_iter()
            .rfind(|(own, _)| u64::from(*own) <= line)?
            .1
            .qualified_name()
    };
    let nested = region.lexical_parents().iter().find(is_host).and_then(Entry::qualified_name);
    nested.or_else(|| (!prefix.is_empty()).then(|| crate::display_name(prefix).into())).or_else(by_line)
}

fn is_variable(entry: &Entry) -> bool {
    matches!(entry.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter | dw::DW_TAG_constant)
        && !entry.flag(dw::DW_AT_declaration)
}

fn is_variable_group(entry: &Entry) -> bool {
    match entry.tag() {
        dw::DW_TAG_lexical_block => {
            !entry.raw.has_attr(dw::DW_AT_low_pc) && !entry.raw.has_attr(dw::DW_AT_ranges)
        }
        tag => matches!(tag, dw::DW_TAG_GNU_formal_parameter_pack | dw::DW_TAG_common_block),
    }
}

fn collect_variables(parent: &Entry, found: &mut Vec<Entry>, depth: u32) {
    for child in parent.children() {
        if is_variable(&child) {
            found.push(child);
        } else if is_variable_group(&child) && depth < NESTING_LIMIT {
            collect_variables(&child, found, depth + 1);
        }
    }
}
