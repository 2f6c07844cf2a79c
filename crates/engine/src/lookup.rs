//! Finds what a name means from one frame: among its variables, in its object, its hosts, its imports and all modules.

use anyhow::{Result, anyhow, bail};
use protocol::Owner;
use symbols::{
    FileAddress, Global, Import, Machine, Storage, Symbol, SymbolKind, Type, TypeKind, Variable, Wanted,
};
use values::{Builtin, Context, Object};

use crate::context::{FrameContext, UnknownName, untyped_function};
use crate::loaded::Mapped;

/// How far out a contained procedure's host is looked for.
const HOST_SEARCH_LIMIT: usize = 10_000;

impl FrameContext<'_> {
    pub(crate) fn find(&self, name: &str, file: Option<&str>) -> Result<Object> {
        if file.is_none()
            && let Some(found) = self.find_in_frame(name)?
        {
            return Ok(found);
        }
        match self.find_global(name, Wanted::Value, file) {
            Some((code, Global::Variable(variable))) => {
                let is_lost =
                    code.runtime.is_some() && matches!(variable.storage_at(FileAddress(0)), Storage::Gone);
                is_lost
                    .then(|| self.constant_of_host(name))
                    .flatten()
                    .unwrap_or_else(|| self.global_variable(code, variable))
            }
            Some((_, Global::Enumerator(ty, value))) => Ok(Object::from_bits(ty, value as u128)),
            Some((_, Global::Ambiguous(modules))) => bail!(
                "modules {} each have a `{name}`; write `{}::{name}`",
                modules.join(" and "),
                modules[0]
            ),
            Some((_, Global::Conflict(names))) => {
                bail!("`{name}` is ambiguous here; write {}", names.join(" or "))
            }
            _ if file.is_some() => bail!(UnknownName(name.to_owned())),
            _ => self
                .find_symbol(name)
                .transpose()?
                .or_else(|| self.find_constant(name))
                .or_else(|| values::standard_constant(name))
                .ok_or_else(|| anyhow!(UnknownName(name.to_owned()))),
        }
    }

    pub(crate) fn has_own_meaning(&self, name: &str) -> bool {
        let Ok(found) = self.find(name, None) else { return false };
        let function = found.address().filter(|_| matches!(found.ty.kind, TypeKind::Function { .. }));
        function.is_none_or(|address| {
            let code = self.space().module_at(address).filter(|code| code.owner == Owner::Program);
            code.is_some_and(|code| !code.name_at(address).starts_with("std::"))
        })
    }

    /// A device's code may not say what value a constant has.
    fn constant_of_host(&self, name: &str) -> Option<Result<Object>> {
        let program = self.space().loaded.program()?;
        let found =
            self.spellings(name).iter().find_map(|name| program.module.global(name, Wanted::Value, None));
        let Some(Global::Variable(variable)) = found else { return None };
        matches!(variable.storage_at(FileAddress(0)), Storage::Constant(_))
            .then(|| self.global_variable(program, variable))
    }

    pub(crate) fn find_in_frame(&self, name: &str) -> Result<Option<Object>> {
        if self.is_hidden_by_using(name) {
            return Ok(None);
        }
        if let Some(variable) = self.find_local(name) {
            return self.local(variable).map(Some);
        }
        self.member_of_this(name).transpose().or_else(|| self.variable_of_host(name)).transpose()
    }

    pub(crate) fn is_hidden_by_using(&self, name: &str) -> bool {
        self.viewpoint.is_some_and(|viewpoint| viewpoint.has_block_declaration(name))
    }

    fn is_named(&self, variable: &Variable, name: &str) -> bool {
        variable.name == name || variable.name.eq_ignore_ascii_case(name) && self.is_fortran()
    }

    /// The nearest host of a contained procedure or a region that has such a variable.
    pub(crate) fn host_with(&self, name: &str) -> Option<(&'static symbols::Host, &'static Variable)> {
        let viewpoint =
            self.viewpoint.filter(|own| own.function.is_fortran() || own.function.body.is_region())?;
        let mut hosts = viewpoint.function.surroundings().hosts.iter();
        hosts.find_map(|host| Some((host, host.variables.iter().find(|own| self.is_named(own, name))?)))
    }

    fn variable_of_host(&self, name: &str) -> Option<Result<Object>> {
        let (viewpoint, (host, variable)) = (self.viewpoint?, self.host_with(name)?);
        if variable.is_static() || self.frame.is_none() {
            return Some(
                self.global_variable(viewpoint.code, variable)
                    .or_else(|_| Ok(Object::gone(variable.ty().clone()))),
            );
        }
        // A region may have a private one that the compiler has dropped, so the host's is no answer.
        let outer = self
            .stack
            .levels()
            .take(HOST_SEARCH_LIMIT)
            .filter(|level| Some(level.index) > self.frame.map(|own| own.0));
        let level = { outer }.find(|level| {
            !viewpoint.function.body.is_region()
                && !level.frame.is_region
                && level.frame.function == host.name
        });
        let found = level.and_then(|level| {
            let there = self.clone().in_level(&level);
            Some(there.local(there.find_local(name)?))
        });
        Some(found.or_else(|| self.shared_array(host, variable.name).map(Ok)).unwrap_or_else(|| {
            let host = host.name.as_deref().unwrap_or("the host");
            bail!("`{name}` belongs to the frame of {host}, and has no place in this one; `thread apply all bt` finds that")
        }))
    }

    /// gfortran gives a region only the address of a dummy array, as `x.0`. The bounds are in the frame of the host, in
    /// whichever thread has begun the region.
    fn shared_array(&self, host: &symbols::Host, name: &str) -> Option<Object> {
        let is_its_address = |own: &&Variable| own.name.split_once('.').is_some_and(|own| own.0 == name);
        let (viewpoint, _) = (self.viewpoint?, self.frame?);
        let pointer = viewpoint.variables().find(is_its_address)?;
        let pointer = Object::of_variable(pointer, &self.machine(viewpoint.code), viewpoint.address).ok()?;
        self.find_in_host_frames(host, name, pointer.bits(self).ok()? as u64)
    }

    /// The variable `name` in that frame of `host`, in any stopped thread, in which it lies at `address`.
    pub(crate) fn find_in_host_frames(
        &self,
        host: &symbols::Host,
        name: &str,
        address: u64,
    ) -> Option<Object> {
        self.process.threads.iter().filter(|thread| !thread.running).find_map(|thread| {
            let stack = self.process.stack_of(thread).ok()?;
            let mut hosts = stack.levels().take(HOST_SEARCH_LIMIT);
            hosts.find_map(|level| {
                (!level.frame.is_region && level.frame.function == host.name).then_some(())?;
                let there = self.process.context(&stack).in_level(&level);
                there.local(there.find_local(name)?).ok().filter(|own| own.address() == Some(address))
            })
        })
    }

    fn find_constant(&self, name: &str) -> Option<Object> {
        let (ty, size, value) =
            self.space().runtimes().constant(name, values::Context::is_fortran(self), &self.scene())?;
        Some(Object::from_bits(
            Type::new(Some(ty), None, TypeKind::Alias(Builtin::integer(size, true).ty())),
            value.into(),
        ))
    }

    /// What `name` may stand for through Fortran's `use`.
    fn imported_spellings(&self, name: &str) -> Vec<String> {
        let name = name.to_lowercase();
        let imports = self.viewpoint.iter().flat_map(|viewpoint| &viewpoint.function.surroundings().imports);
        let (mut named, mut scoped) = (Vec::new(), Vec::new());
        for import in imports {
            match import {
                Import::One(own, meant) => named.extend((*own == name).then(|| meant.clone())),
                Import::All(scope) => scoped.push(format!("{scope}::{name}")),
            }
        }
        [named, scoped].concat()
    }

    pub(crate) fn find_local(&self, name: &str) -> Option<&'static Variable> {
        self.viewpoint?.variables().find(|variable| self.is_named(variable, name))
    }

    /// The object of a method, or the closure of a lambda.
    pub(crate) fn this(&self) -> Result<Option<Object>> {
        let Some(this) = self.find_local("this") else { return Ok(None) };
        let pointer = self.local(this)?;
        // Its members are known by name even where it has no value.
        match pointer.ty.pointee().filter(|_| pointer.is_gone()) {
            Some(class) => Ok(Some(Object::gone(class.clone()))),
            None => values::dereference(pointer, self).map(Some),
        }
    }

    fn member_of_this(&self, name: &str) -> Result<Option<Object>> {
        let mut object = self.this().ok().flatten();
        // Clang's closure has the `this` that it has captured as a member.
        for _ in 0..2 {
            let Some(own) = object else { break };
            if own.member_names().contains(&name) {
                return own.find_member(name, self);
            }
            object = own
                .find_member("this", self)?
                .map(|captured| values::dereference(captured, self))
                .and_then(Result::ok);
        }
        Ok(None)
    }

    /// The qualified names that `name` may stand for, nearest first.
    pub(crate) fn spellings(&self, name: &str) -> Vec<String> {
        if let Some(levels) = self.cpp_lookup_levels(name) {
            return levels.into_iter().flatten().map(|candidate| candidate.qualified_name).collect();
        }
        match name.strip_prefix("::") {
            Some(absolute) => vec![absolute.to_owned()],
            None if self.is_fortran() => self
                .imported_spellings(name)
                .into_iter()
                .chain([name.to_lowercase(), name.to_owned()])
                .collect(),
            None => vec![name.to_owned()],
        }
    }

    /// The frame's own module comes first.
    pub(crate) fn search_order(&self) -> impl Iterator<Item = Mapped> {
        let own = self.viewpoint.map(|viewpoint| viewpoint.code);
        own.into_iter().chain(self.space().modules().filter(move |&other| Some(other) != own))
    }

    pub(crate) fn is_own(&self, mapped: Mapped) -> bool {
        mapped.owner == Owner::Program || self.viewpoint.is_some_and(|viewpoint| viewpoint.code == mapped)
    }

    pub(crate) fn find_global(
        &self,
        name: &str,
        wanted: Wanted,
        file: Option<&str>,
    ) -> Option<(Mapped, Global)> {
        let find = |spellings: &[String]| self.find_spelled(name, spellings, wanted, file);
        // Fortran's names are kept in lower case, whatever frame asks for them.
        let in_fortran = || {
            find(&[name.to_lowercase()])
                .filter(|found| matches!(&found.1, Global::Variable(own) if own.module.is_some()))
        };
        match self.is_fortran() {
            // The nearest module counts, in whichever file it is.
            true => self.spellings(name).chunks(1).find_map(find),
            false => match self.cpp_lookup_levels(name) {
                Some(levels) => self.find_in_levels(name, &levels, wanted, file),
                None => find(&self.spellings(name)),
            }
            .or_else(|| name.contains(char::is_uppercase).then(in_fortran)?),
        }
    }

    pub(crate) fn find_spelled(
        &self,
        name: &str,
        spellings: &[String],
        wanted: Wanted,
        file: Option<&str>,
    ) -> Option<(Mapped, Global)> {
        spellings.first()?;
        let in_own_file = self.viewpoint.filter(|_| file.is_none()).and_then(|viewpoint| {
            Some((viewpoint.code, spellings.iter().find_map(|name| viewpoint.function.global(name, wanted))?))
        });
        // A private variable of the C library must not pass for a local that is out of scope.
        let is_visible = |&mapped: &Mapped| {
            self.is_own(mapped) || file.is_some() || wanted == Wanted::Tag || exported(mapped, name).is_some()
        };
        in_own_file.or_else(|| {
            let mut modules = self.search_order().filter(is_visible);
            modules.find_map(|mapped| {
                Some((mapped, spellings.iter().find_map(|name| mapped.module.global(name, wanted, file))?))
            })
        })
    }

    /// The loader may have moved a library's variable into the program.
    pub(crate) fn moved_to_program(&self, code: Mapped, variable: &Variable) -> Option<u64> {
        let linked = variable.linkage_name.unwrap_or(variable.name);
        let program = self
            .space()
            .loaded
            .program()
            .filter(|&program| program != code && variable.external && code.runtime.is_none());
        program.filter(|_| exported(code, linked).is_some()).and_then(|program| {
            Some(program.in_process(
                exported(program, linked).filter(|symbol| symbol.kind == SymbolKind::Data)?.address,
            ))
        })
    }

    fn global_variable(&self, code: Mapped, variable: &Variable) -> Result<Object> {
        // For AArch64, GCC leaves it to the symbol table to say where a thread-local variable is.
        if matches!(variable.storage_at(FileAddress(0)), Storage::Gone)
            && let [only] = code.module.symbols_named(variable.name)
            && only.kind == SymbolKind::ThreadLocal
        {
            return Ok(Object::at(variable.ty().clone(), self.machine(code).thread_local(only.address.0)?));
        }
        match self.moved_to_program(code, variable) {
            Some(address) => Ok(Object::at(variable.ty().clone(), address)),
            None => {
                let address = self.viewpoint.map_or(FileAddress(0), |viewpoint| viewpoint.address);
                Object::of_variable(variable, &self.machine(code), address)
            }
        }
    }

    fn find_symbol(&self, name: &str) -> Option<Result<Object>> {
        let spellings = self.spellings(name);
        // A bare `size` must not pass for the method of some class that is out of sight.
        let is_in_sight = |shown: &str| {
            let shown = shown.replace("(anonymous namespace)::", "");
            let plain = symbols::without_template_arguments(&shown);
            name.contains("::")
                || !plain.contains("::")
                || spellings.iter().any(|own| *own == plain || symbols::same_name(own, &shown))
        };
        let (mapped, symbol) = self.search_order().find_map(|mapped| {
            let mut symbols = mapped.module.symbols_named(name).iter();
            let is_meant = |symbol: &&Symbol| {
                let shown = symbols::display_name(symbol.name);
                symbol.name == name || shown == name || symbol.is_code() && is_in_sight(&shown)
            };
            Some((mapped, symbols.find(|symbol| is_meant(symbol) && (symbol.global || self.is_own(mapped)))?))
        })?;
        let address = mapped.in_process(symbol.address);
        let ty = match mapped.function_at(address).filter(|_| symbol.kind == SymbolKind::Function) {
            Some(function) => function.body.signature(),
            None if symbol.is_code() => untyped_function(),
            None if name == "errno" => Builtin::Int.ty(),
            None => Type::new(
                None,
                None,
                TypeKind::Unsupported("variable without debug information unless it is cast"),
            ),
        };
        let address = if symbol.kind == SymbolKind::ThreadLocal {
            self.machine(mapped).thread_local(symbol.address.0)
        } else {
            Ok(address)
        };
        Some(address.map(|address| Object::at(ty, address)))
    }
}

fn exported(mapped: Mapped, name: &str) -> Option<&'static Symbol> {
    mapped.module.symbols_named(name).iter().find(|symbol| symbol.global && !symbol.is_code())
}
