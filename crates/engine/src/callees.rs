//! The functions that a name means from one frame, and what a call of each needs.

use symbols::{CodeLocation, Function, Scope, Storage, TypeKind, Variable};
use values::{Callee, Context};

use crate::context::FrameContext;
use crate::cpp_lookup::Candidate;
use crate::loaded::Mapped;

/// The suffixes of copies whose parameters GCC has changed.
const CLONE_SUFFIXES: [&str; 3] = [".isra", ".constprop", ".part"];
/// How far out the frame of a nested function's host is searched for.
const HOST_DEPTH_LIMIT: usize = 10_000;

impl FrameContext<'_> {
    /// The functions of the nearest scope that has `name`, also those that were only inlined.
    pub(crate) fn find_functions(&self, name: &str) -> Vec<Callee> {
        let levels = self.cpp_lookup_levels(name).unwrap_or_else(|| {
            let to_level = |qualified_name| vec![Candidate { qualified_name, is_certain: true }];
            self.spellings(name).into_iter().map(to_level).collect()
        });
        let mut callees = Vec::new();
        let (mut source_count, mut has_uncertain_source) = (0, false);
        for level in levels {
            let mut has_certain_source = false;
            for candidate in level {
                let found = self.find_qualified_functions(&candidate.qualified_name);
                if !found.is_empty() {
                    source_count += 1;
                    has_certain_source |= candidate.is_certain;
                    has_uncertain_source |= !candidate.is_certain;
                }
                callees.extend(found);
            }
            if has_certain_source {
                break;
            }
        }
        if has_uncertain_source && source_count > 1 {
            for callee in &mut callees {
                callee.obstacle = Some(
                    "the compiler does not record whether a `using` applies at this line; qualify the name",
                );
            }
        }
        callees
    }

    /// The libraries in which a call may find a function. The loader has private copies of some.
    fn callable_modules(&self) -> impl Iterator<Item = Mapped> {
        self.search_order().filter(|&code| !self.space().loaded.is_loader(code))
    }

    pub(crate) fn find_function_address(&self, linkage_name: &str) -> Option<u64> {
        self.callable_modules().find_map(|code| {
            let mut symbols = code.module.symbols_named(linkage_name).iter();
            let symbol = symbols.find(|symbol| symbol.name == linkage_name && symbol.is_code())?;
            Some(code.in_process(symbol.address))
        })
    }

    fn find_qualified_functions(&self, qualified_name: &str) -> Vec<Callee> {
        let pattern =
            if self.is_fortran() { qualified_name.to_owned() } else { format!("::{qualified_name}") };
        let mut callees: Vec<Callee> = Vec::new();
        for code in self.callable_modules() {
            if !self.is_own(code) && code.module.symbols_named(&pattern).is_empty() {
                continue;
            }
            let mut locations = code.module.locate_function(&pattern).to_vec();
            let is_visible = |location: &CodeLocation| {
                location
                    .call
                    .zip(self.viewpoint)
                    .is_none_or(|(call, viewpoint)| call.is_visible_from(viewpoint.call))
            };
            if !self.is_fortran() && locations.iter().any(is_visible) {
                locations.retain(is_visible);
            }
            callees.extend(locations.iter().filter_map(|location| self.describe_callee(code, location)));
            if callees.iter().any(|callee| callee.address.is_some()) {
                break;
            }
        }
        callees
    }

    fn describe_callee(&self, code: Mapped, location: &CodeLocation) -> Option<Callee> {
        let is_inlined = location.call.is_some_and(|call| call.inlining.is_some());
        let symbol = code
            .module
            .symbol_at(location.entry)
            .filter(|symbol| symbol.address == location.entry && !is_inlined);
        if !self.is_own(code) && !symbol.is_some_and(|symbol| symbol.global) {
            return None;
        }
        let symbol =
            symbol.filter(|symbol| !CLONE_SUFFIXES.iter().any(|suffix| symbol.name.contains(suffix)));
        let mut callee = Callee {
            name: symbol.map(|symbol| symbols::display_name(symbol.name).into()).unwrap_or_default(),
            linkage_name: symbol.map(|symbol| symbol.name),
            address: symbol.map(|symbol| code.in_process(symbol.address)),
            is_resolver: location.is_resolver,
            ..Callee::default()
        };
        let function = code.module.function_at(location.entry).filter(|function| !function.is_assembly());
        let Some((function, call)) = function.zip(location.call) else { return symbol.map(|_| callee) };
        let parameters = || call.variables().iter().filter(|variable| variable.is_argument);
        callee.name = call.name().unwrap_or(callee.name);
        callee.linkage_name = call.linkage_name().or(callee.linkage_name);
        callee.signature = Some(call.signature());
        callee.has_this = !function.is_fortran()
            && function.has_scopes()
            && parameters().next().is_some_and(|first| first.name == "this");
        callee.is_virtual = call.is_virtual();
        if call.has_private_convention() {
            callee.obstacle = Some("the optimiser has changed its parameters");
        }
        if function.is_fortran() {
            let is_by_address = |variable: &Variable| match variable.storage_at(location.address) {
                Storage::Located(expression) => expression.is_indirect(),
                _ => true,
            };
            callee.by_address = Some(parameters().map(is_by_address).collect());
        }
        if function.is_flang() {
            check_flang_signature(call, &mut callee);
        }
        if callee.address.is_some() && function.has_static_link() {
            callee.static_chain = self.find_static_chain(function);
            if callee.static_chain.is_none() {
                callee.obstacle =
                    Some("it uses the variables of its host, whose frame pardb cannot find in this thread");
            }
        }
        Some(callee)
    }

    /// GCC passes a nested function the address of a record in its host's frame. The debug information omits that
    /// record, so its address is taken from the host's own calls.
    fn find_static_chain(&self, function: &Function) -> Option<u64> {
        let host_name = &function.surroundings().hosts.first()?.name;
        let mut levels = self.stack.levels().take(HOST_DEPTH_LIMIT);
        let host = levels.find(|level| {
            Some(level.index) >= self.frame.map(|(index, _)| index)
                && !level.frame.is_region
                && level.frame.function == *host_name
        })?;
        crate::convention::find_static_chain(&host.activation)
    }
}

/// Flang 19 omits string arguments and the variables of a host from the parameters, and gives a subroutine the type of
/// its first parameter as its result.
fn check_flang_signature(call: &Scope, callee: &mut Callee) {
    let is_hidden_argument = |variable: &Variable| !variable.is_argument && variable.has_location_list();
    if call.variables().iter().any(is_hidden_argument) {
        callee.obstacle = Some("Flang does not describe all of its arguments");
    }
    let has_result_variable = call.variables().iter().any(|variable| variable.name == &*callee.name);
    if let Some(TypeKind::Function { result, parameters, .. }) =
        callee.signature.as_ref().map(|signature| &signature.kind)
    {
        callee.has_unknown_result = !has_result_variable
            && parameters.first().is_some_and(|first| std::sync::Arc::ptr_eq(first, result));
    }
}
