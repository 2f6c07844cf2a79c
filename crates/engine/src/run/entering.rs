//! Which function a `step` stops in, and why in none.

use protocol::{Happening, Owner, Skip};
use wildmatch::WildMatch;

use crate::frames::describe;
use crate::loaded::Mapped;
use crate::space::Space;
use crate::{Process, SceneModule};

/// Whether `skips` keep a step out of this function.
pub fn is_skipped(skips: &[Skip], owner: Owner, function: Option<&str>, file: Option<&str>) -> bool {
    // A pattern may match the whole name, or what follows any scope or folder.
    let matches = |pattern: &str, name: Option<&str>, separator: &str| {
        let tails = |name: &'_ str| {
            name.match_indices(separator).map(|(at, _)| at + separator.len()).chain([0]).collect::<Vec<_>>()
        };
        name.is_some_and(|name| {
            tails(name).into_iter().any(|start| WildMatch::new(pattern).matches(&name[start..]))
        })
    };
    skips.iter().any(|skip| match skip {
        Skip::Mpi => owner == Owner::Mpi,
        // The debug information has only the second name of an MPI function.
        Skip::Function(pattern) => {
            matches(pattern, function, "::")
                || matches(
                    pattern,
                    function.filter(|name| name.starts_with("PMPI_")).map(|name| &name[1..]),
                    "::",
                )
        }
        Skip::File(pattern) => matches(pattern.trim_start_matches("./"), file, "/"),
    })
}

/// The first library's function of this name, or else the program's.
fn definition(space: Space, name: &str) -> Option<(Mapped, u64)> {
    let exported = space.modules().skip(1).find_map(|code| Some((code, code.module.export(name)?)));
    let linked =
        || space.loaded.program().and_then(|code| Some((code, *code.module.symbols_named(name).first()?)));
    exported.or_else(linked).map(|(code, symbol)| (code, code.in_process(symbol.address)))
}

impl Process {
    /// The user's, and in a kernel the headers of its runtime and of the language.
    pub(super) fn skips_in(&self, code: Option<Mapped>) -> Vec<Skip> {
        let headers = self
            .space()
            .runtimes()
            .offload_headers()
            .iter()
            .chain(&["/include/c++/"])
            .filter(|_| code.is_some_and(|code| code.runtime.is_some()));
        self.settings
            .skips
            .iter()
            .cloned()
            .chain(headers.map(|folder| Skip::File(format!("*{folder}*"))))
            .collect()
    }

    /// For a step that has come to the start of a function: the function to stop in, which may lie behind this one.
    pub(super) fn destination(&mut self, mut code: Mapped, mut entry: u64) -> Option<(Mapped, u64)> {
        let (space, skips) = (self.space(), &self.skips_in(Some(code)));
        if code.owner == Owner::Hidden {
            (code, entry) = definition(space, code.symbol_at(entry)?.name)?;
        }
        let name = code.name_at(entry);
        // A binding is mostly in a library of its own, which may lack the lines that the main one has.
        let bound = || definition(space, &space.runtimes().bound_function(&name)?);
        let is_mpi = code.owner == Owner::Mpi || space.runtimes().is_mpi_function(&name);
        if let Some(bound) = (is_mpi && code.line_at(entry).is_none()).then(bound).flatten() {
            (code, entry) = bound;
        }
        let frame = describe(space, code, entry).pop()?.1;
        let owner = if is_mpi { Owner::Mpi } else { frame.owner };
        let of_binding = is_mpi.then(|| space.runtimes().bound_function(&name)).flatten();
        if space.loaded.is_loader(code)
            || of_binding.is_some() && is_skipped(skips, owner, of_binding.as_deref(), None)
            || is_skipped(skips, owner, frame.function.as_deref(), frame.file.as_deref())
        {
            return None;
        }
        if frame.line.is_none() && is_mpi {
            self.explain_no_lines(code, code.name_at(entry));
        }
        frame.line.map(|_| (code, entry))
    }

    pub(super) fn explain_no_lines(&mut self, code: Mapped, function: String) {
        if !self.explained.contains(&code.module) {
            self.explained.push(code.module);
            let module = SceneModule { module: code.module, owner: code.owner };
            let finding = self.space().runtimes().explain_no_lines(&function, &module, &self.scene(None));
            self.tell(Happening::Finding(finding));
        }
    }

    /// A breakpoint on a function inside MPI would otherwise stay pending for ever, without a word.
    pub(super) fn explain_inner_breakpoints(&mut self) -> Option<()> {
        let space = self.space();
        let name = self
            .breakpoints
            .pending_functions()
            .find(|name| space.runtimes().is_inner_mpi_function(name))?
            .to_owned();
        let (code, entry) = definition(space, "PMPI_Init").filter(|_| !self.threads.is_empty())?;
        code.line_at(entry).is_none().then(|| self.explain_no_lines(code, name))
    }
}
