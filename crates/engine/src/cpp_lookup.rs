//! C++ name lookup: the qualified names that a name may stand for, given the scopes and usings around a frame.

use symbols::{Global, Using, UsingTarget, Wanted, same_name};

use crate::context::{FrameContext, Viewpoint};
use crate::loaded::Mapped;

pub struct Candidate {
    pub qualified_name: String,
    /// `false` if it comes from a using whose line is not known, which may be after the current one.
    pub is_certain: bool,
}

/// The candidates that are equally near. A level hides all later ones.
pub type LookupLevel = Vec<Candidate>;

/// A namespace that a using-directive nominates.
struct Nomination {
    namespace: String,
    /// The scope in which its names appear: the innermost one around both it and the directive.
    visible_in: String,
    is_certain: bool,
}

fn qualify(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.to_owned() } else { format!("{scope}::{name}") }
}

/// The indexes of each `::` that is not among template arguments.
fn find_separators(name: &str) -> Vec<usize> {
    let head = &name[..name.find("::operator").map_or(name.len(), |index| index + 2)];
    let is_outside_arguments =
        |&index: &usize| head[..index].matches('<').count() == head[..index].matches('>').count();
    head.match_indices("::").map(|(index, _)| index).filter(is_outside_arguments).collect()
}

fn contains_scope(outer: &str, inner: &str) -> bool {
    outer.is_empty()
        || inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn add_candidate(level: &mut LookupLevel, qualified_name: String, is_certain: bool) {
    match level.iter_mut().find(|candidate| candidate.qualified_name == qualified_name) {
        Some(candidate) => candidate.is_certain |= is_certain,
        None => level.push(Candidate { qualified_name, is_certain }),
    }
}

impl Viewpoint {
    pub fn is_cplusplus(&self) -> bool {
        self.function.has_scopes() && !self.function.is_fortran()
    }

    /// `None` if `using` comes after the current line, and otherwise whether it certainly applies.
    fn check_applies(&self, using: &Using) -> Option<bool> {
        if matches!(using.target, UsingTarget::InlineNamespace(_)) {
            return Some(true);
        }
        let inlined_call = self.function.calls_at(self.address).skip_while(|call| *call != self.call).nth(1);
        let position = match inlined_call.and_then(|call| call.inlining.clone()) {
            Some(inlining) => inlining.file.zip(inlining.line),
            None => self.code.module.line_at(self.address).map(|line| (line.file, line.line)),
        };
        match (position, using.line) {
            (Some((file, current_line)), Some(line)) if using.file.as_ref() == Some(&file) => {
                (line <= current_line).then_some(true)
            }
            (_, line) => Some(line.is_some()),
        }
    }

    /// The classes and namespaces around the function, innermost first, and then the global namespace.
    fn enclosing_scopes(&self) -> Vec<String> {
        let name = self.call.name().unwrap_or_default().replace("(anonymous namespace)::", "");
        let named = find_separators(&name).into_iter().rev().map(|end| name[..end].to_owned());
        named.chain([String::new()]).collect()
    }

    /// What the using-declarations among `usings` make of `name`, whose first component they may declare.
    fn apply_declarations(&self, usings: &[Using], name: &str, is_certain: bool, level: &mut LookupLevel) {
        for using in usings {
            if let UsingTarget::Declaration { name: declared, qualified_name } = &using.target
                && let Some(rest) = name.strip_prefix(declared)
                && (rest.is_empty()
                    || rest.starts_with("::")
                    || rest.starts_with('<') && !name.starts_with("operator"))
                && let Some(applies) = self.check_applies(using)
            {
                add_candidate(level, format!("{qualified_name}{rest}"), is_certain && applies);
            }
        }
    }

    /// Adds the members of `scope` that `name` matches, with those of its inline namespaces.
    fn add_members(&self, scope: &str, name: &str, is_certain: bool, level: &mut LookupLevel) {
        add_candidate(level, qualify(scope, name), is_certain);
        let usings = self.function.namespace_usings(scope);
        self.apply_declarations(usings, name, is_certain, level);
        let mut inline_namespaces = Vec::new();
        for using in usings {
            if let UsingTarget::InlineNamespace(inner) = &using.target
                && inner.len() > scope.len()
                && !inline_namespaces.contains(&inner)
            {
                inline_namespaces.push(inner);
                self.add_members(inner, name, is_certain, level);
            }
        }
    }

    /// Adds the namespaces that the directives among `usings` nominate, and those that these nominate in turn.
    /// `scopes` are those around the directives, innermost first.
    fn nominate(
        &self,
        usings: &[Using],
        scopes: &[String],
        is_certain: bool,
        nominations: &mut Vec<Nomination>,
    ) {
        for using in usings {
            let UsingTarget::Directive(namespace) = &using.target else { continue };
            let Some(applies) = self.check_applies(using) else { continue };
            let is_certain = is_certain && applies;
            let visible_in =
                scopes.iter().find(|scope| contains_scope(scope, namespace)).cloned().unwrap_or_default();
            let is_known = |known: &Nomination| {
                known.namespace == *namespace
                    && known.visible_in == visible_in
                    && (known.is_certain || !is_certain)
            };
            if !nominations.iter().any(is_known) {
                nominations.push(Nomination { namespace: namespace.clone(), visible_in, is_certain });
                self.nominate(self.function.namespace_usings(namespace), scopes, is_certain, nominations);
            }
        }
    }

    /// The usings of each block around the address, innermost first, up to a block that has a variable `name`.
    fn block_usings(&self, name: &str) -> Vec<&'static [Using]> {
        let blocks: Vec<_> = self.call.blocks_at(self.address).collect();
        let inner = blocks
            .into_iter()
            .rev()
            .take_while(|block| block.variables().iter().all(|local| local.name != name));
        inner.map(|block| self.function.block_usings(block)).collect()
    }

    /// Whether a using-declaration in a block hides the outer variables and the members that are called `name`.
    pub fn has_block_declaration(&self, name: &str) -> bool {
        let mut level = LookupLevel::new();
        if self.is_cplusplus() {
            for usings in self.block_usings(name) {
                self.apply_declarations(usings, name, true, &mut level);
            }
        }
        !level.is_empty()
    }

    /// Qualified lookup follows the directives of a namespace only if that has no such member itself.
    fn add_qualified_levels(&self, candidate: &Candidate, levels: &mut Vec<LookupLevel>) {
        let full_name = &candidate.qualified_name;
        let (scope, name) = match find_separators(full_name).last() {
            Some(&index) => (&full_name[..index], &full_name[index + 2..]),
            None => ("", full_name.as_str()),
        };
        let mut visited = vec![scope.to_owned()];
        let mut start = 0;
        while start < visited.len() {
            let mut level = LookupLevel::new();
            let end = visited.len();
            for index in start..end {
                let namespace = visited[index].clone();
                self.add_members(&namespace, name, candidate.is_certain, &mut level);
                for using in self.function.namespace_usings(&namespace) {
                    if let UsingTarget::Directive(nominated) = &using.target
                        && !visited.contains(nominated)
                        && self.check_applies(using).is_some()
                    {
                        visited.push(nominated.clone());
                    }
                }
            }
            levels.push(level);
            start = end;
        }
    }

    /// The levels for the first component of `name`.
    fn unqualified_levels(&self, name: &str) -> Vec<LookupLevel> {
        let scopes = self.enclosing_scopes();
        let mut levels = Vec::new();
        let mut nominations = Vec::new();
        let enclosing_blocks = self.function.enclosing_usings().iter().map(Vec::as_slice);
        for usings in self.block_usings(name).into_iter().chain(enclosing_blocks) {
            let mut level = LookupLevel::new();
            self.apply_declarations(usings, name, true, &mut level);
            levels.push(level);
            self.nominate(usings, &scopes, true, &mut nominations);
        }
        for (index, scope) in scopes.iter().enumerate() {
            self.nominate(self.function.namespace_usings(scope), &scopes[index..], true, &mut nominations);
            let mut level = LookupLevel::new();
            self.add_members(scope, name, true, &mut level);
            for nomination in nominations.iter().filter(|nomination| nomination.visible_in == *scope) {
                self.add_members(&nomination.namespace, name, nomination.is_certain, &mut level);
            }
            levels.push(level);
        }
        levels
    }

    fn lookup_levels(&self, name: &str) -> Vec<LookupLevel> {
        let first_levels = match name.strip_prefix("::") {
            Some(absolute) => vec![vec![Candidate { qualified_name: absolute.to_owned(), is_certain: true }]],
            None if find_separators(name).is_empty() => return self.unqualified_levels(name),
            None => self.unqualified_levels(name),
        };
        let mut levels = Vec::new();
        for candidate in first_levels.iter().flatten() {
            self.add_qualified_levels(candidate, &mut levels);
        }
        levels
    }
}

impl FrameContext<'_> {
    /// `None` outside C++.
    pub(crate) fn cpp_lookup_levels(&self, name: &str) -> Option<Vec<LookupLevel>> {
        Some(self.viewpoint.filter(Viewpoint::is_cplusplus)?.lookup_levels(name))
    }

    /// Finds a variable, an enumerator or a type in the first of `levels` that has one.
    pub(crate) fn find_in_levels(
        &self,
        name: &str,
        levels: &[LookupLevel],
        wanted: Wanted,
        file: Option<&str>,
    ) -> Option<(Mapped, Global)> {
        let function = self.viewpoint?.function;
        let is_in_own_file = |candidate: &Candidate| {
            let name = &candidate.qualified_name;
            function.global(name, wanted).is_some()
                || wanted == Wanted::Value && function.declares_variable(name)
        };
        // The frame's own file decides if it knows the name, which spares a search of the whole program.
        let knows_name = file.is_none() && levels.iter().flatten().any(is_in_own_file);
        let mut matches = Vec::new();
        for (index, level) in levels.iter().enumerate() {
            for candidate in level.iter().filter(|candidate| !knows_name || is_in_own_file(candidate)) {
                let is_new = |(_, known, _): &(usize, &Candidate, _)| {
                    !same_name(&known.qualified_name, &candidate.qualified_name)
                };
                if matches.iter().all(is_new)
                    && let Some(found) =
                        self.find_spelled(name, std::slice::from_ref(&candidate.qualified_name), wanted, file)
                {
                    matches.push((index, candidate, found));
                }
            }
            if matches.iter().any(|(_, candidate, _)| candidate.is_certain) {
                break;
            }
        }
        // Within a level, a second meaning would make the name ambiguous. So an uncertain one never replaces a certain
        // or an earlier one there, but it may hide a later level.
        let first_level = matches.first()?.0;
        let spans_levels = matches.iter().any(|(index, ..)| *index != first_level);
        if !spans_levels && matches.iter().any(|(_, candidate, _)| candidate.is_certain) {
            matches.retain(|(_, candidate, _)| candidate.is_certain);
        } else if !spans_levels {
            matches.truncate(1);
        }
        let (_, _, (code, global)) = matches.first()?;
        if matches.len() == 1 || wanted != Wanted::Value {
            return Some((*code, global.clone()));
        }
        let names = matches.iter().map(|(_, candidate, _)| format!("::{}", candidate.qualified_name));
        Some((*code, Global::Conflict(names.collect())))
    }
}
