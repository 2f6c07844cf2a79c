//! Where in a module a function or a source line is.

use crate::names::Pattern;
use crate::{FileAddress, Function, Global, Memo, Module, Scope, SymbolKind, Wanted, path_matches};

#[derive(Clone, Copy)]
pub struct CodeLocation {
    /// Where to stop.
    pub address: FileAddress,
    /// The first instruction of the function, if the location is one.
    pub entry: FileAddress,
    /// The function or inlined call that was meant. Others may begin at the same address.
    pub call: Option<&'static Scope>,
    /// The address is that of an IFUNC resolver, and not yet of the function.
    pub is_resolver: bool,
}

/// The first line with code at or after the one that was asked for, and its places.
type NearestLine = (u32, &'static [CodeLocation]);

/// What has been looked up in one module, so that further ranks get it for nothing.
#[derive(Default)]
pub struct Locations {
    functions: Memo<String, &'static [CodeLocation]>,
    lines: Memo<(String, u32), Option<NearestLine>>,
    pub source_lines: Memo<String, Option<&'static [String]>>,
    pub globals: Memo<(String, Wanted, Option<String>), Option<Global>>,
}

impl CodeLocation {
    pub fn at(address: FileAddress) -> Self {
        Self { address, entry: address, call: None, is_resolver: false }
    }

    pub fn of_call(function: &'static Function, call: &'static Scope) -> Self {
        let address = if *call == function.body { function.after_prologue() } else { call.entry };
        Self { address, entry: call.entry, call: Some(call), is_resolver: false }
    }
}

impl Module {
    /// Every copy of the functions with this name, inlined ones too.
    pub fn locate_function(&'static self, name: &str) -> &'static [CodeLocation] {
        self.locations.functions.get(name.to_owned(), || {
            let mut found = self.find_function(name, |_| true);
            let lower_case = name.to_lowercase();
            if found.is_empty() && (lower_case != name || name.contains("::")) {
                // Fortran knows no case, and `module::procedure` or `host::procedure` says which is meant.
                let (scope, procedure) = lower_case
                    .rsplit_once("::")
                    .map_or((None, &*lower_case), |(scopes, own)| (scopes.rsplit("::").next(), own));
                found = self.find_function(procedure, |function| function.is_some_and(Function::is_fortran));
                found
                    .retain(|own| scope.is_none_or(|scope| own.call.is_some_and(|call| call.lies_in(scope))));
            }
            found.sort_by_key(|location| location.address);
            found.dedup_by_key(|location| location.address);
            found.leak()
        })
    }

    fn find_function(
        &'static self,
        name: &str,
        wanted: impl Fn(Option<&Function>) -> bool,
    ) -> Vec<CodeLocation> {
        let described = || {
            let found = self
                .debug_info()
                .map(|info| info.functions_matching(&Pattern::new(name)))
                .unwrap_or_default();
            Vec::from_iter(
                found
                    .into_iter()
                    .map(|(function, call)| (function, call, CodeLocation::of_call(function, call))),
            )
        };
        let described = std::thread::scope(|scope| {
            // Searching the symbols of a large program takes as long as reading the function's unit.
            self.debug_info()
                .filter(|info| info.is_large())
                .inspect(|_| drop(scope.spawn(|| self.symbols_named(name))));
            described()
        });
        let symbols = self.symbols_named(name).iter().filter(|symbol| symbol.is_code());
        let (resolvers, plain): (Vec<_>, Vec<_>) =
            symbols.partition(|symbol| symbol.kind == SymbolKind::Resolver);
        let mut found = Vec::new();
        for (function, call, location) in described {
            if wanted(Some(function)) && !self.is_reached_only_from_within(function, call, &resolvers) {
                found.push(location);
            }
        }
        for symbol in plain {
            let function =
                self.function_at(symbol.address).filter(|found| found.body.entry == symbol.address);
            let location = function
                .map_or(CodeLocation::at(symbol.address), |own| CodeLocation::of_call(own, &own.body));
            found.extend(wanted(function).then_some(location));
        }
        let resolvers = resolvers.iter().filter(|_| wanted(None));
        found.extend(
            resolvers.map(|symbol| CodeLocation { is_resolver: true, ..CodeLocation::at(symbol.address) }),
        );
        found
    }

    /// Whether a stop here would be a second stop for one call, or none for a call at all.
    fn is_reached_only_from_within(
        &self,
        function: &Function,
        call: &Scope,
        resolvers: &[&crate::Symbol],
    ) -> bool {
        let is_own_body = *call == function.body;
        // GCC splits the tail off a function as `f.part.0`, and may inline that back into `f`.
        let is_split_off = || self.symbol_at(call.entry).is_some_and(|symbol| symbol.name.contains(".part."));
        let is_inlined_back = || call.inlining.is_some() && call.is_called_at_own_declaration();
        resolvers.iter().any(|symbol| symbol.address == function.body.entry)
            || is_own_body && is_split_off()
            || is_inlined_back()
    }

    /// The code of a line, or of the next line that has any, with that line's number. `has_copies` says
    /// that the compiler may have put a statement in several places of one block.
    pub fn locate_line(
        &'static self,
        file: &str,
        line: u32,
        has_copies: bool,
    ) -> Option<(u32, &'static [CodeLocation])> {
        self.locations.lines.get((file.to_owned(), line), || {
            let units = self.debug_info()?.units_with_file(file.rsplit('/').next()?);
            let statements =
                units.iter().flat_map(|unit| unit.lines().statements(|path| path_matches(path, file)));
            let mut rows: Vec<_> = statements
                .filter(|row| row.line >= line)
                .map(|row| (row.line, row.address, row.column))
                .collect();
            rows.sort();
            let (line, _, first_column) = *rows.first()?;
            // A line often has several statements. One stop in each block is enough.
            let mut blocks: Vec<&Scope> = Vec::new();
            let mut found = Vec::new();
            for (_, address, column) in rows.into_iter().take_while(|row| row.0 == line) {
                let Some(function) = self.function_at(address) else {
                    found.push(CodeLocation::at(address));
                    continue;
                };
                let call = call_for_line(function, address, file, line);
                let block = call
                    .blocks_at(address)
                    .filter(|block| !block.variables().is_empty())
                    .last()
                    .unwrap_or(call);
                if !blocks.contains(&block) || has_copies && column == first_column {
                    blocks.push(block);
                    let body = function.after_prologue();
                    let address = if (function.body.entry..body).contains(&address) { body } else { address };
                    found.push(CodeLocation { call: Some(call), ..CodeLocation::at(address) });
                }
            }
            found.dedup_by_key(|location| location.address);
            Some((line, &*found.leak()))
        })
    }
}

/// The call that a line belongs to: the innermost, unless the line is itself an inlined call.
fn call_for_line(function: &'static Function, address: FileAddress, file: &str, line: u32) -> &'static Scope {
    let is_called_by_line = |call: &Scope| {
        call.inlining.as_ref().is_some_and(|from| {
            from.line == Some(line) && from.file.as_ref().is_some_and(|path| path_matches(path, file))
        })
    };
    function.calls_at(address).take_while(|call| !is_called_by_line(call)).last().unwrap_or(&function.body)
}
