//! Completion, and hints for a name that is nearly right.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use protocol::{NameKind, Owner, base_name};

use crate::context::FrameContext;
use crate::loaded::Mapped;

/// The most completions that are offered.
const COMPLETION_LIMIT: usize = 500;
/// More than a session lists, so that it can tell that there are more.
const SEARCH_LIMIT: usize = 1000;
/// How the names begin that compilers and their libraries put into a program.
const NOT_THE_USERS: [&str; 8] =
    ["_", "std::", "operator ", "typeinfo ", "vtable ", "frame_dummy", "register_tm_", "deregister_tm_"];

/// The names of a kind in `modules`. Any that lacks `fragment` may be left out.
fn candidates(
    context: &FrameContext,
    modules: impl Iterator<Item = Mapped>,
    kind: NameKind,
    fragment: &str,
) -> impl Iterator<Item = String> {
    let viewpoint = context.viewpoint.filter(|_| kind == NameKind::Variable);
    let locals = viewpoint
        .into_iter()
        .flat_map(|viewpoint| viewpoint.variables())
        .map(|variable| variable.name.to_owned());
    let in_module = move |code: Mapped| -> Vec<String> {
        if kind == NameKind::File {
            let files = (code.owner != Owner::System).then(|| code.module.source_files());
            return files.into_iter().flatten().map(|path| base_name(&path).to_owned()).collect();
        }
        let visible = code.module.symbols().filter(|symbol| symbol.global || code.owner == Owner::Program);
        let wanted = visible.filter(|symbol| {
            symbol.is_code() == (kind == NameKind::Function) && symbol.name.contains(fragment)
        });
        wanted
            .map(|symbol| symbols::display_name(symbol.name).into_owned())
            .filter(|name| !name.contains('.'))
            .collect()
    };
    locals.chain(modules.flat_map(in_module))
}

pub fn complete(context: &FrameContext, kind: NameKind, prefix: &str) -> Vec<String> {
    let member_start = [prefix.rfind('.').map(|at| (at, 1)), prefix.rfind("->").map(|at| (at, 2))]
        .into_iter()
        .flatten()
        .max();
    let found: BTreeSet<_> = match member_start.filter(|_| kind == NameKind::Variable) {
        Some((at, length)) => {
            let parsed = values::parse(&prefix[..at], context).ok();
            let record = parsed.and_then(|parsed| values::evaluate_type(&parsed, context).ok());
            let record = record.and_then(|record| values::plain(record, context).ok());
            let members = record.map(|record| record.member_names()).unwrap_or_default();
            members.into_iter().map(|name| format!("{}{name}", &prefix[..at + length])).collect()
        }
        None => {
            // With nothing to go by, the thousands of names in system libraries would only be in the way.
            let modules =
                context.space().modules().filter(|code| code.owner == Owner::Program || prefix.len() > 1);
            let fragment = prefix.rsplit("::").next().unwrap_or(prefix);
            // A function may be named without its outer scopes.
            let tail = |name: String| match name.find(&format!("::{prefix}")) {
                Some(at) if kind == NameKind::Function && prefix.contains("::") => name[at + 2..].to_owned(),
                _ => name,
            };
            candidates(context, modules, kind, fragment)
                .map(tail)
                .filter(|name| name.starts_with(prefix))
                .collect()
        }
    };
    found.into_iter().filter(|name| name.starts_with(prefix)).take(COMPLETION_LIMIT).collect()
}

/// The program's own names that a regular expression matches, and those of MPI if it asks for them.
pub fn search(context: &FrameContext, kind: NameKind, pattern: &str) -> Result<Vec<String>> {
    let wanted = regex::Regex::new(pattern).map_err(|error| anyhow!("`{pattern}` is no pattern: {error}"))?;
    let own = context.space().modules().filter(|&code| match code.owner {
        // Whatever MPI brings along counts as the program's too, but has no debug information.
        Owner::Program => Some(code) == context.space().loaded.program() || code.module.has_debug_info(),
        owner => owner == Owner::Mpi && pattern.contains("MPI"),
    });
    let outside = FrameContext { viewpoint: None, ..context.clone() };
    let is_foreign =
        |name: &str| NOT_THE_USERS.iter().any(|start| name.starts_with(start) && !pattern.contains(start));
    let found = candidates(&outside, own, kind, "").filter(|name| !is_foreign(name) && wanted.is_match(name));
    Ok(BTreeSet::from_iter(found).into_iter().take(SEARCH_LIMIT).collect())
}

/// The nearest name, if any is near.
pub fn similar(context: &FrameContext, kind: NameKind, name: &str) -> Vec<String> {
    let (wanted, tolerance) = (name.to_lowercase(), (name.len() / 3).min(3));
    let own = context.space().modules().filter(|code| {
        code.owner == Owner::Program || kind == NameKind::Function && code.owner == Owner::Mpi
    });
    let distance = |candidate: &str| {
        let candidate =
            if name.contains("::") { candidate } else { candidate.rsplit("::").next().unwrap_or(candidate) };
        let is_near = candidate.len().abs_diff(name.len()) <= tolerance;
        is_near
            .then(|| strsim::osa_distance(&candidate.to_lowercase(), &wanted))
            .filter(|&distance| distance <= tolerance)
    };
    let scored =
        candidates(context, own, kind, "").filter_map(|candidate| Some((distance(&candidate)?, candidate)));
    scored
        // A header of the same name is no misspelling. The file may be that of a library which is still to come.
        .filter(|(_, candidate)| {
            candidate != name && !(kind == NameKind::File && is_header_of(candidate, name))
        })
        .min_by_key(|scored| scored.0)
        .map(|scored| scored.1)
        .into_iter()
        .collect()
}

fn is_header_of(header: &str, file: &str) -> bool {
    header.rsplit_once(".h").is_some_and(|own| file.rsplit_once(".c").is_some_and(|other| own.0 == other.0))
}
