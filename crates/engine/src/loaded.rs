//! The files that are loaded in a process, as the dynamic loader lists them.

use std::cell::{OnceCell, RefCell};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use protocol::Owner;
use rustc_hash::FxHashMap;
use symbols::{FileAddress, Function, Line, Module, Symbol};
use target::{Architecture, Instruction, Target};

use crate::Runtimes;
use crate::compiled::{Compiled, Compiler};
use crate::space::Space;

/// Ends the walk of a list that is damaged.
const OBJECT_LIMIT: usize = 20_000;
const PATH_LIMIT: usize = 4096;
const VDSO_NAME: &str = "[vdso]";

const DT_DEBUG: u64 = 21;
/// The place of `l_next` in a `link_map`.
const NEXT_NODE: u64 = 24;
const RT_CONSISTENT: u32 = 0;
const RT_ADD: u32 = 1;

thread_local! {
    /// What a path meant in the last rank. The build-id in memory tells whether it holds for the next.
    static LAST_OPENED: RefCell<FxHashMap<String, &'static Module>> = RefCell::default();
}

/// A module as one process has it.
#[derive(Clone, Copy, PartialEq)]
pub struct Mapped {
    pub module: &'static Module,
    pub bias: u64,
    pub owner: Owner,
    /// For code of a device, its runtime's place among [`Runtimes::offload`].
    pub(crate) runtime: Option<usize>,
}

impl Mapped {
    /// Its instructions from a place in the file on, with the file's addresses.
    pub fn instructions_from(&self, start: FileAddress) -> impl Iterator<Item = Instruction> + use<> {
        self.architecture().sequence(self.module.bytes_at(start), start.0)
    }

    pub fn architecture(&self) -> Architecture {
        Architecture::of_machine(self.module.machine()).unwrap_or_default()
    }

    pub fn in_file(&self, address: u64) -> FileAddress {
        FileAddress::of(address, self.bias)
    }

    pub fn in_process(&self, address: FileAddress) -> u64 {
        address.loaded(self.bias)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.module.contains(self.in_file(address))
    }

    pub fn function_at(&self, address: u64) -> Option<&'static Function> {
        self.module.function_at(self.in_file(address))
    }

    pub fn line_at(&self, address: u64) -> Option<Line> {
        self.module.line_at(self.in_file(address))
    }

    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        self.module.symbol_at(self.in_file(address))
    }

    pub fn name_at(&self, address: u64) -> String {
        self.symbol_at(address).map_or("??".into(), |symbol| symbols::display_name(symbol.name).into_owned())
    }

    /// Unused executable memory next to the module's code.
    pub(crate) fn spare(&self) -> Option<std::ops::Range<u64>> {
        self.module.code_padding().map(|padding| self.in_process(padding.start)..self.in_process(padding.end))
    }

    /// A function that pardb knows by heart. What was linked into the program is not exported.
    pub(crate) fn c_function(&self, name: &'static str) -> Option<Symbol> {
        self.module
            .export(name)
            .or_else(|| (self.owner == Owner::Program).then(|| self.module.c_symbol(name))?)
    }

    /// As `main+12`.
    pub fn describe(&self, address: u64) -> Option<String> {
        let symbol = self.symbol_at(address)?;
        let name = symbols::display_name(symbol.name);
        Some(match self.in_file(address).0 - symbol.address.0 {
            0 => name.into_owned(),
            offset => format!("{name}+{offset}"),
        })
    }
}

/// An entry of the loader's list. Its file is opened on first use.
pub struct Object {
    pub name: String,
    /// The address of the loader's record of it.
    pub node: u64,
    pub owner: Owner,
    /// As in [`Mapped`].
    pub runtime: Option<usize>,
    is_interpreter: bool,
    bias: u64,
    /// The address of its dynamic section, which lies between its code and most of its data.
    pub dynamic: u64,
    mapped: OnceCell<Result<Mapped, String>>,
}

impl Object {
    pub fn compiled(mapped: Result<Mapped, String>) -> Self {
        let (name, runtime) =
            mapped.as_ref().map_or(("[jit]", None), |code| (&code.module.path, code.runtime));
        Self {
            name: name.into(),
            node: 0,
            owner: Owner::Program,
            runtime,
            is_interpreter: false,
            bias: 0,
            dynamic: 0,
            mapped: mapped.into(),
        }
    }

    /// The addresses below its dynamic section, which hold its code.
    pub fn get_code_range(&self) -> std::ops::Range<u64> {
        self.bias..self.dynamic
    }

    /// Nothing, unless it has been opened.
    pub fn opened(&self) -> Option<Mapped> {
        self.mapped.get()?.clone().ok()
    }
}

pub struct Loaded {
    pub compiled: Compiled,
    pub runtimes: &'static dyn Runtimes,
    /// In the order of loading, so the program comes first.
    objects: Vec<Object>,
    /// How many of them the kernel loaded. Those never go.
    permanent: usize,
    loader: Option<Mapped>,
    /// The addresses of the loader's `link_map` nodes, in the order of its list.
    nodes: Vec<u64>,
    /// Nothing but additions can have happened since.
    has_only_grown: bool,
    debug_record: Option<u64>,
}

/// What a look at the loader's list found.
#[derive(Default)]
pub struct Change {
    /// The index of the first new object.
    pub added_from: usize,
    pub removed: Vec<Mapped>,
}

impl Loaded {
    pub fn empty(runtimes: &'static dyn Runtimes) -> Self {
        Self {
            runtimes,
            compiled: Compiled::default(),
            objects: Vec::new(),
            permanent: 0,
            loader: None,
            nodes: Vec::new(),
            has_only_grown: false,
            debug_record: None,
        }
    }

    /// The program, the loader and the vdso.
    pub fn initial(target: &dyn Target, runtimes: &'static dyn Runtimes) -> Result<Self> {
        let mut loaded = Self::empty(runtimes);
        let ((file, path), layout) = (target.program()?, target.layout()?);
        let program =
            Module::open(file, &path).with_context(|| format!("cannot debug {}", path.display()))?;
        let bias = layout.entry_point.wrapping_sub(program.entry_point().0);
        ensure!(
            !target.is_far() || is_loaded(target, program, bias) != Some(false),
            "{} is not the program that runs there: {}",
            path.display(),
            match program.build_id_text() {
                _ if Architecture::of_machine(program.machine()) != Some(target.architecture()) =>
                    format!("that is one for {}", target.architecture().name()),
                Some(id) => format!("the process does not have its build-id, {id}"),
                None => "their headers differ".into(),
            }
        );
        loaded.loader = Some(loaded.add_permanent(Mapped {
            module: program,
            bias,
            owner: Owner::Program,
            runtime: None,
        }));
        if let (Some(bias), Some(name)) = (layout.loader, program.interpreter()) {
            let loader = open_library(target, &name, bias, bias).map(|module| Mapped {
                module,
                bias,
                owner: Owner::System,
                runtime: None,
            });
            loaded.loader = loader.ok().map(|loader| loaded.add_permanent(loader));
        }
        if let Some((bias, module)) =
            layout.vdso.and_then(|start| Some((start, read_vdso(target, start).ok()?)))
        {
            loaded.add_permanent(Mapped { module, bias, owner: Owner::System, runtime: None });
        }
        Ok(loaded)
    }

    fn add_permanent(&mut self, mapped: Mapped) -> Mapped {
        let dynamic =
            mapped.in_process(mapped.module.dynamic_section().unwrap_or(mapped.module.entry_point()));
        let name = mapped.module.path.to_string();
        self.objects.push(Object {
            is_interpreter: self.runtimes.is_interpreter(&name),
            name,
            node: 0,
            owner: mapped.owner,
            runtime: None,
            bias: mapped.bias,
            dynamic,
            mapped: Ok(mapped).into(),
        });
        self.permanent += 1;
        mapped
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// The loader's, and then those of JIT compilers.
    pub fn all_objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().chain(self.compiled.objects())
    }

    pub fn interpreters(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| object.is_interpreter)
    }

    pub fn has_offload_runtime(&self) -> bool {
        self.objects.iter().any(|object| object.owner == Owner::Offload)
    }

    /// Takes in the JIT compilers among the objects from `first` on, and the code that they have by now.
    pub fn find_compilers(&mut self, target: &dyn Target, first: usize) {
        for compiler in Compiler::find(Space { target, loaded: self }, first) {
            if !self.compiled.compilers.contains(&compiler) {
                self.compiled.compilers.push(compiler);
                self.compiled.reread(target, self.runtimes, compiler);
            }
        }
    }

    /// Room for instructions near `code`. A JIT compiler leaves none, but its memory is mapped among the libraries.
    pub fn spare_near(&self, code: Mapped) -> Option<std::ops::Range<u64>> {
        code.spare().or_else(|| self.loader.filter(|_| code.module.is_from_compiler())?.spare())
    }

    pub fn program(&self) -> Option<Mapped> {
        self.objects.first()?.opened()
    }

    pub fn is_loader(&self, mapped: Mapped) -> bool {
        self.loader == Some(mapped) && self.program() != Some(mapped)
    }

    /// The function that the loader calls before and after it changes its list.
    pub fn notification_address(&self) -> Option<u64> {
        let loader = self.loader?;
        let (module, name) = (loader.module, "_dl_debug_state");
        // Only a static program does not export it, and the full table may have to be fetched.
        Some(
            loader.in_process(
                module.export(name).or_else(|| module.symbols_named(name).first().copied())?.address,
            ),
        )
    }

    fn find_debug_record(&self, target: &dyn Target) -> Option<u64> {
        let program = self.program()?;
        let from_program = program.module.dynamic_section().and_then(|dynamic| {
            let entries =
                (0..).map_while(|index| words::<2>(target, program.in_process(dynamic) + 16 * index));
            Some(entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == DT_DEBUG)?[1])
        });
        let by_name =
            || Some(self.loader?.in_process(self.loader?.module.symbols_named("_r_debug").first()?.address));
        from_program.or_else(by_name).filter(|&address| address != 0)
    }

    /// The first node and the state of each of the loader's namespaces.
    fn namespaces(&mut self, target: &dyn Target) -> Vec<(u64, u32)> {
        self.debug_record = self.debug_record.or_else(|| self.find_debug_record(target));
        let (mut found, mut next) = (Vec::new(), self.debug_record);
        while let Some([version, head, _, state, _, following]) =
            next.and_then(|record| words(target, record))
        {
            found.push((head, state as u32));
            next = (version as u32 >= 2 && following != 0 && found.len() < 64).then_some(following);
        }
        found
    }

    /// To be called at each notification. It gives the change once the loader has finished making it.
    pub fn notified(&mut self, target: &dyn Target) -> Option<Change> {
        let namespaces = self.namespaces(target);
        self.has_only_grown &= matches!(namespaces[..], [(_, RT_CONSISTENT | RT_ADD)]);
        if namespaces.iter().any(|namespace| namespace.1 != RT_CONSISTENT) {
            return None;
        }
        let quick = match namespaces[..] {
            [_] if self.has_only_grown => self.follow_additions(target),
            [(head, _)] => self.follow_removals(target, head),
            _ => None,
        };
        Some(quick.unwrap_or_else(|| self.reread(target, true)))
    }

    fn follow_additions(&mut self, target: &dyn Target) -> Option<Change> {
        let ([next], added_from) =
            (words(target, self.nodes.last()?.wrapping_add(NEXT_NODE))?, self.objects.len());
        self.append(target, next, &mut FxHashMap::default());
        Some(Change { added_from, removed: Vec::new() })
    }

    /// Finds the unlinked nodes with one read, since MPI libraries unload dozens of their parts. Nothing, if it meets a new one.
    fn follow_removals(&mut self, target: &dyn Target, head: u64) -> Option<Change> {
        let links = Vec::from_iter(self.nodes.iter().map(|node| node.wrapping_add(NEXT_NODE)));
        let (mut expected, mut gone) = (head, Vec::new());
        let nexts = Some(target.scattered_words(&links)).filter(|nexts| nexts.len() == links.len())?;
        for (&node, next) in self.nodes.iter().zip(nexts) {
            if node == expected { expected = next } else { gone.push(node) }
        }
        (expected == 0).then_some(())?;
        self.nodes.retain(|node| !gone.contains(node));
        self.has_only_grown = true;
        let removed = self.objects.extract_if(.., |object| gone.contains(&object.node));
        let removed = removed.filter_map(|object| object.opened()).collect();
        Some(Change { added_from: self.objects.len(), removed })
    }

    /// Reads the whole list. Unless it was `watched`, another file may have taken the place of a known one.
    pub fn reread(&mut self, target: &dyn Target, watched: bool) -> Change {
        let heads = self.namespaces(target);
        let old = self.objects.drain(self.permanent..).map(|object| (object.dynamic, object));
        let (mut known, mut dropped): (FxHashMap<_, _>, FxHashMap<_, _>) = old.partition(|_| watched);
        let mut kept = self.permanent + known.len();
        (self.nodes, self.has_only_grown) = (Vec::new(), matches!(heads[..], [(_, RT_CONSISTENT | RT_ADD)]));
        for (head, _) in heads {
            self.append(target, head, &mut known);
        }
        kept -= known.len();
        dropped.extend(known);
        // Unless the known ones came first, all count as new. Looking at one twice does no harm.
        let added_from =
            if self.objects[..kept].iter().all(|object| object.mapped.get().is_some()) { kept } else { 0 };
        let removed = dropped.into_values().filter_map(|object| object.mapped.into_inner()?.ok());
        Change { added_from, removed: removed.collect() }
    }

    fn append(&mut self, target: &dyn Target, mut node: u64, known: &mut FxHashMap<u64, Object>) {
        for _ in 0..OBJECT_LIMIT {
            let Some([bias, name, dynamic, next]) =
                Some(node).filter(|&node| node != 0).and_then(|at| words(target, at))
            else {
                return;
            };
            let own = node;
            self.nodes.push(std::mem::replace(&mut node, next));
            let is_permanent = self.objects[..self.permanent].iter().any(|object| object.dynamic == dynamic);
            let read = || {
                let (name, _) =
                    values::read_string(|at, into| target.read(at, into), name, PATH_LIMIT).ok()?;
                let name = String::from_utf8_lossy(&name).into_owned();
                (!name.is_empty()).then(|| Object {
                    is_interpreter: self.runtimes.is_interpreter(&name),
                    owner: self.runtimes.owner_of_library(&name),
                    runtime: self
                        .runtimes
                        .offload()
                        .iter()
                        .position(|runtime| runtime.is_device_library(&name)),
                    name,
                    node: own,
                    bias,
                    dynamic,
                    mapped: OnceCell::new(),
                })
            };
            self.objects.extend(if is_permanent { None } else { known.remove(&dynamic).or_else(read) });
        }
    }
}

pub fn words<const N: usize>(target: &dyn Target, address: u64) -> Option<[u64; N]> {
    let mut words = [[0; 8]; N];
    target.read(address, words.as_flattened_mut()).ok()?;
    Some(words.map(u64::from_le_bytes))
}

fn read_vdso(target: &dyn Target, start: u64) -> Result<&'static Module> {
    // The section headers, whose place and number the file header gives, are the end of the image.
    let [.., table, _, counts] = words::<8>(target, start).context("unreadable")?;
    let mut bytes = vec![0; (table + (counts >> 32 & 0xffff) * 64).min(1 << 20) as usize];
    target.read(start, &mut bytes)?;
    Module::from_bytes(&bytes, VDSO_NAME)
}

/// Whether memory has the module's build-id. Nothing, if it has none and the system can vouch for the file.
fn is_loaded(target: &dyn Target, module: &Module, bias: u64) -> Option<bool> {
    let (address, build_id) = module.build_id().or_else(|| module.headers().filter(|_| target.is_far()))?;
    let mut present = vec![0; build_id.len()];
    Some(target.read(address.loaded(bias), &mut present).is_ok() && present == build_id)
}

/// Opens the very file that was loaded, which its path may no longer lead to.
fn open_library(target: &dyn Target, name: &str, bias: u64, inside: u64) -> Result<&'static Module> {
    let matches_memory = |module| is_loaded(target, module, bias);
    let is_it = |module: &&'static Module| matches_memory(module) == Some(true);
    if let Some(module) = LAST_OPENED.with_borrow(|known| known.get(name).copied()).filter(is_it) {
        return Ok(module);
    }
    let path = Path::new(name);
    let by_name = || Module::open(target.open(path).ok().filter(|_| path.is_absolute())?, path).ok();
    let module = match by_name().filter(is_it) {
        Some(module) => module,
        None => target.mapped_file(inside, name).and_then(|(file, path)| Module::open(file, &path))?,
    };
    if matches_memory(module) == Some(false) {
        bail!("the file is not the one that was loaded");
    }
    LAST_OPENED.with_borrow_mut(|known| known.insert(name.to_owned(), module));
    Ok(module)
}

impl<'a> Space<'a> {
    pub fn open(self, object: &'a Object) -> &'a Result<Mapped, String> {
        object.mapped.get_or_init(|| {
            let owner = object.owner;
            let built_in = (owner == Owner::Hidden)
                .then(|| Module::from_bytes(self.runtimes().hidden_library(), "").ok());
            let module = match built_in
                .flatten()
                .filter(|module| is_loaded(self.target, module, object.bias) == Some(true))
            {
                Some(module) => Ok(module),
                None => open_library(self.target, &object.name, object.bias, object.dynamic),
            };
            module
                .map(|module| Mapped { module, bias: object.bias, owner, runtime: object.runtime })
                .map_err(|error| error.to_string())
        })
    }
}
