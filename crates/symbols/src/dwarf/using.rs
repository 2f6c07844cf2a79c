//! The using-declarations, using-directives and namespace aliases of C++ scopes.

use std::sync::Arc;

use gimli::constants as dw;

use super::entry::{Entry, EntryId};
use crate::{Function, Scope};

const NAMESPACE_DEPTH_LIMIT: u32 = 64;

/// By the qualified name of the namespace.
pub(super) type NamespaceUsings = rustc_hash::FxHashMap<String, Vec<Using>>;

pub struct Using {
    pub target: UsingTarget,
    pub file: Option<Arc<str>>,
    /// The line from which it applies. `None` if that is not known.
    pub line: Option<u32>,
}

#[derive(PartialEq)]
pub enum UsingTarget {
    /// `using namespace`, with the qualified name of the namespace.
    Directive(String),
    /// An inline namespace, whose members are also members of the namespace around it.
    InlineNamespace(String),
    /// `using scope::name`, or `namespace name = scope`.
    Declaration { name: &'static str, qualified_name: String },
}

impl Using {
    fn read(entry: &Entry) -> Option<Self> {
        let target = read_target(entry)?;
        let line = entry.number(dw::DW_AT_decl_line).and_then(|line| u32::try_from(line).ok());
        Some(Self { target, file: entry.file(dw::DW_AT_decl_file), line })
    }
}

fn read_target(entry: &Entry) -> Option<UsingTarget> {
    let imported = || entry.reference(dw::DW_AT_import)?.read();
    let qualified_name = |entry: &Entry| Some(entry.qualified_name()?.replace("(anonymous namespace)::", ""));
    match entry.tag() {
        dw::DW_TAG_imported_module => {
            let mut namespace = imported()?;
            // A directive may name an alias.
            if namespace.tag() == dw::DW_TAG_imported_declaration {
                namespace = namespace.reference(dw::DW_AT_import)?.read()?;
            }
            qualified_name(&namespace).map(UsingTarget::Directive)
        }
        dw::DW_TAG_namespace if entry.flag(dw::DW_AT_export_symbols) => {
            qualified_name(entry).map(UsingTarget::InlineNamespace)
        }
        dw::DW_TAG_imported_declaration => {
            let target = imported()?;
            let name = entry.name().or(target.name())?;
            Some(UsingTarget::Declaration { name, qualified_name: qualified_name(&target)? })
        }
        _ => None,
    }
}

/// The line among `source_lines[first_line..=last_line]`, counted from 1, that holds the statement for `target`.
/// `None` unless there is exactly one.
fn find_statement(
    target: &UsingTarget,
    source_lines: &[String],
    first_line: u32,
    last_line: u32,
) -> Option<u32> {
    let (UsingTarget::Directive(qualified_name) | UsingTarget::Declaration { qualified_name, .. }) = target
    else {
        return None;
    };
    let is_directive = matches!(target, UsingTarget::Directive(_));
    let is_statement = |text: &str| {
        let mut words = text
            .split(|next: char| next.is_whitespace() || "{}".contains(next))
            .filter(|word| !word.is_empty());
        let name = match (words.next(), words.next(), words.next()) {
            (Some("using"), Some("namespace"), Some(name)) if is_directive => name,
            (Some("using"), Some(name), None) if !is_directive => name,
            _ => return false,
        };
        format!("::{qualified_name}").ends_with(&format!("::{}", name.trim_start_matches("::")))
    };
    let mut matching = (first_line.max(1)..=last_line.min(source_lines.len() as u32)).filter(|&line| {
        let code = source_lines[line as usize - 1].split("//").next().unwrap_or_default();
        code.split([';', '{']).any(is_statement)
    });
    matching.next().filter(|_| matching.next().is_none())
}

/// The usings of a function's body or of a block, in source order. `last_line` is that of its last statement.
fn read_block(block: &Entry, last_line: Option<u32>) -> Vec<Using> {
    let is_using = |child: &Entry| read_target(child).is_some();
    let mut entries: Vec<_> = block.children().filter(is_using).collect();
    if entries.is_empty() {
        let origin = block.reference(dw::DW_AT_abstract_origin).and_then(EntryId::read);
        entries.extend(origin.iter().flat_map(Entry::children).filter(is_using));
    }
    let producer = entries.first().and_then(|entry| entry.unit.root()?.text(dw::DW_AT_producer));
    let gcc_version = producer.and_then(|producer| {
        let version = producer.strip_prefix("GNU ")?.split(' ').nth(1)?;
        version.split('.').next()?.parse::<u32>().ok()
    });
    // GCC lists them last first. Before version 13 it gives each the last line of the function.
    if gcc_version.is_some() {
        entries.reverse();
    }
    let has_true_lines = gcc_version.is_none_or(|version| version >= 13);
    let read = |entry: &Entry| {
        let mut using = Using::read(entry)?;
        let find_in_source = || {
            let source_lines = entry.unit.info.module.read_source_lines(using.file.as_ref()?)?;
            let function =
                entry.lexical_parents().into_iter().find(|parent| parent.tag() == dw::DW_TAG_subprogram)?;
            let first_line = function.inherited(|origin| origin.number(dw::DW_AT_decl_line))?;
            find_statement(&using.target, source_lines, first_line as u32, last_line.or(using.line)?)
        };
        if !has_true_lines {
            using.line = find_in_source();
        }
        Some(using)
    };
    entries.iter().filter_map(read).collect()
}

/// Adds the usings of `parent`, which is the namespace `path`, and those of the namespaces in it.
fn collect_namespace_usings(parent: &Entry, path: &str, depth: u32, usings: &mut NamespaceUsings) {
    for child in parent.children() {
        if let Some(using) = Using::read(&child) {
            usings.entry(path.to_owned()).or_default().push(using);
        }
        if child.tag() == dw::DW_TAG_namespace && depth < NAMESPACE_DEPTH_LIMIT {
            let inner_path = match child.name() {
                Some(name) if path.is_empty() => name.to_owned(),
                Some(name) => format!("{path}::{name}"),
                None => path.to_owned(),
            };
            collect_namespace_usings(&child, &inner_path, depth + 1, usings);
        }
    }
}

impl Function {
    /// The usings of `block`, which is the function's body, a block in it or an inlined call.
    pub fn block_usings(&self, block: &'static Scope) -> &'static [Using] {
        block.usings.get_or_init(|| {
            let lines = block.ranges.iter().flat_map(|range| self.statement_lines(range));
            let last_line = block.is_block().then(|| lines.map(|(_, line)| line).max()).flatten();
            block.entry_data().map(|entry| read_block(&entry, last_line)).unwrap_or_default()
        })
    }

    /// For a lambda or an OpenMP region: the usings of each block around it, innermost first.
    pub fn enclosing_usings(&self) -> &[Vec<Using>] {
        self.enclosing_usings.get_or_init(|| {
            let parents = self.body.entry_data().map(|entry| entry.lexical_parents()).unwrap_or_default();
            let is_block =
                |entry: &&Entry| matches!(entry.tag(), dw::DW_TAG_subprogram | dw::DW_TAG_lexical_block);
            parents.iter().filter(is_block).map(|block| read_block(block, None)).collect()
        })
    }

    /// The usings that the function's compilation unit has in `namespace`, which is empty for the global one.
    pub fn namespace_usings(&self, namespace: &str) -> &'static [Using] {
        let unit = self.body.declaring_unit();
        let usings = unit.namespace_usings.get_or_init(|| {
            let mut usings = NamespaceUsings::default();
            if let Some(root) = unit.root() {
                collect_namespace_usings(&root, "", 0, &mut usings);
            }
            usings
        });
        usings.get(namespace).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_line_of_a_using_statement() {
        let source = ["int f() {", "  using namespace a::b; // using c::x;", "  { using c::x; }", "}"]
            .map(String::from);
        let declaration = UsingTarget::Declaration { name: "x", qualified_name: "c::x".into() };
        assert_eq!(find_statement(&UsingTarget::Directive("a::b".into()), &source, 1, 4), Some(2));
        assert_eq!(find_statement(&declaration, &source, 1, 4), Some(3));
        assert_eq!(find_statement(&declaration, &source, 1, 2), None);
        assert_eq!(find_statement(&UsingTarget::Directive("a".into()), &source, 1, 4), None);
    }
}
