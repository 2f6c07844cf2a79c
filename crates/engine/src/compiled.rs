//! The code that JIT compilers have made in a process.

use target::Target;

use crate::jit::{self, Announcement, Entry};
use crate::loaded::{Mapped, Object};
use crate::space::Space;

#[derive(Default)]
pub struct Compiled {
    pub compilers: Vec<Compiler>,
    /// Oldest first, each with its entry and its compiler's descriptor.
    objects: Vec<(Object, Entry, u64)>,
    /// What is damaged, and has not been told.
    pub complaints: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Compiler {
    library: Mapped,
    descriptor: u64,
    pub announcer: u64,
}

impl Compiler {
    /// Those among the objects from `first` on.
    pub fn find(space: Space, first: usize) -> Vec<Self> {
        let has_list =
            |name: &str| space.runtimes().offload().iter().any(|runtime| runtime.has_jit_list(name));
        let libraries = space.loaded.objects().iter().enumerate().skip(first);
        let found = libraries.filter(|(index, object)| *index == 0 || has_list(&object.name)).filter_map(
            |(_, object)| {
                let library = space.open(object).clone().ok()?;
                let address = |name| Some(library.in_process(library.module.c_symbol(name)?.address));
                Some(Self {
                    library,
                    descriptor: address(jit::DESCRIPTOR)?,
                    announcer: address(jit::ANNOUNCER)?,
                })
            },
        );
        found.collect()
    }
}

impl Compiled {
    pub fn objects(&self) -> impl DoubleEndedIterator<Item = &Object> {
        self.objects.iter().map(|own| &own.0)
    }

    fn complain(&mut self, compiler: Compiler, what: &str, error: impl std::fmt::Display) {
        let name = protocol::base_name(&compiler.library.module.path);
        self.complaints.push(format!(
            "{what} of the JIT compiler in {name} is damaged, so some code has no names or lines: {error}"
        ));
    }

    fn add(
        &mut self,
        target: &dyn Target,
        runtimes: &'static dyn crate::Runtimes,
        compiler: Compiler,
        entry: Entry,
    ) {
        let runtime =
            runtimes.offload().iter().position(|runtime| runtime.has_jit_list(&compiler.library.module.path));
        let opened = entry.open(target).inspect_err(|error| self.complain(compiler, "an object", error));
        let mapped = opened.map(|(module, bias)| {
            match runtime.filter(|&own| runtimes.offload()[own].is_support_code(module)) {
                Some(_) => Mapped { module, bias, owner: protocol::Owner::Offload, runtime: None },
                None => Mapped { module, bias, owner: protocol::Owner::Program, runtime },
            }
        });
        self.objects.push((
            Object::compiled(mapped.map_err(|error| error.to_string())),
            entry,
            compiler.descriptor,
        ));
    }

    fn remove(&mut self, is_gone: impl Fn(&Entry, u64) -> bool) -> Vec<Mapped> {
        self.objects.extract_if(.., |own| is_gone(&own.1, own.2)).filter_map(|own| own.0.opened()).collect()
    }

    /// Reads a compiler's whole list anew, since other code may have taken the place of a known entry.
    pub fn reread(
        &mut self,
        target: &dyn Target,
        runtimes: &'static dyn crate::Runtimes,
        compiler: Compiler,
    ) {
        let mut entries = Vec::new();
        jit::read_list(target, compiler.descriptor, &mut entries)
            .unwrap_or_else(|error| self.complain(compiler, "the list", error));
        self.remove(|_, descriptor| descriptor == compiler.descriptor);
        entries.into_iter().rev().for_each(|entry| self.add(target, runtimes, compiler, entry));
    }

    /// For a compiler that has called its announcer. It gives the code that has gone.
    pub fn notified(
        &mut self,
        target: &dyn Target,
        runtimes: &'static dyn crate::Runtimes,
        compiler: Compiler,
    ) -> Vec<Mapped> {
        match jit::announcement(target, compiler.descriptor) {
            // A thread may come to the same trap twice.
            Ok(Some(Announcement::Added(entry))) if !self.objects.iter().any(|own| own.1 == entry) => {
                self.add(target, runtimes, compiler, entry)
            }
            Ok(Some(Announcement::Removed(node))) => return self.remove(|entry, _| entry.node == node),
            Ok(_) => {}
            Err(error) => self.complain(compiler, "the list", error),
        }
        Vec::new()
    }

    /// Forgets the compilers of libraries that are gone, and gives their code.
    pub fn forget(&mut self, libraries: &[Mapped]) -> Vec<Mapped> {
        let gone: Vec<_> = self
            .compilers
            .extract_if(.., |own| libraries.contains(&own.library))
            .map(|own| own.descriptor)
            .collect();
        self.remove(|_, descriptor| gone.contains(&descriptor))
    }
}
