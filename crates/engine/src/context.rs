//! One frame, as an expression sees it.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::{Context as _, Result, bail};
use protocol::Value;
use symbols::{
    FileAddress, Function, Global, Machine, OptimizedOut, Scope, Storage, Type, TypeKind, TypeRef, Variable,
    Wanted,
};
use target::RegisterKind;
use values::{Builtin, Callee, Context, Home, Object, Position, Progress, Style};

use crate::frames::{CallStack, Level};
use crate::loaded::Mapped;
use crate::machine::{FrameMachine, register_in};
use crate::space::Space;
use crate::unwind::Activation;
use crate::{Process, Scene};

/// Registers and variables of GDB that would otherwise pass for unset convenience variables.
const UNSUPPORTED_VARIABLES: [&str; 13] = [
    "ymm",
    "zmm",
    "mxcsr",
    "_",
    "__",
    "_exception",
    "_exitsignal",
    "_hit_locno",
    "_inferior",
    "_inferior_thread_count",
    "_shell_exitcode",
    "_shell_exitsignal",
    "_siginfo",
];

/// The error for a name that means nothing.
#[derive(Debug, thiserror::Error)]
#[error("there is no symbol `{0}` here")]
pub struct UnknownName(pub String);

/// The code whose names are in scope.
#[derive(Clone, Copy)]
pub struct Viewpoint {
    pub code: Mapped,
    pub address: FileAddress,
    pub function: &'static Function,
    pub call: &'static Scope,
}

impl Viewpoint {
    /// With no `call`, the innermost one at the address.
    pub fn at(code: Mapped, address: u64, call: Option<&'static Scope>) -> Option<Self> {
        let (function, address) = (code.function_at(address)?, code.in_file(address));
        Some(Self { code, address, function, call: call.or_else(|| function.calls_at(address).last())? })
    }

    /// Innermost block first.
    pub fn variables(&self) -> impl Iterator<Item = &'static Variable> + use<> {
        let blocks: Vec<_> = self.call.blocks_at(self.address).collect();
        blocks.into_iter().rev().flat_map(Scope::variables)
    }
}

#[derive(Clone)]
pub struct FrameContext<'a> {
    pub stack: &'a CallStack<'a>,
    pub process: &'a Process,
    /// Absent where nothing runs.
    pub frame: Option<(usize, Activation)>,
    pub viewpoint: Option<Viewpoint>,
    /// Where functions may be called.
    pub progress: Option<&'a Progress>,
    /// For a watchpoint: what its names meant when it was set, and the memory that has been read for it.
    pub bound: &'a [(String, Object)],
    pub reads: Option<&'a RefCell<Vec<Range<u64>>>>,
    pub is_raw: bool,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl<'a> FrameContext<'a> {
    pub fn in_level(self, level: &Level) -> Self {
        let code = level.activation.code.filter(|_| level.call.is_some());
        let viewpoint = code.and_then(|code| Viewpoint::at(code, level.activation.address(), level.call));
        Self { frame: Some((level.index, level.activation)), viewpoint, ..self }
    }

    pub fn space(&self) -> Space<'a> {
        self.stack.space
    }

    pub fn evaluate(&self, text: &str) -> Result<Object> {
        values::evaluate(&values::parse(text, self)?, self)
    }

    pub fn show(&self, object: &Object, format: Option<char>, position: Position) -> Result<Value> {
        let settings = &self.process.settings;
        let style = Style {
            format,
            elements: settings.print_elements,
            repeats: settings.print_repeats,
            is_raw: self.is_raw,
        };
        values::show(object, self, style, position)
    }

    pub fn local(&self, variable: &Variable) -> Result<Object> {
        let viewpoint = self.viewpoint.context("there is no frame")?;
        match self.frame {
            Some(_) => {
                if let Some(why) = self.find_description_fault(variable) {
                    return Ok(Object::absent(variable.ty().clone(), why));
                }
                let object = Object::of_variable(variable, &self.machine(viewpoint.code), viewpoint.address)?;
                let object = self.of_work_item(variable, self.loop_counter(variable).unwrap_or(object))?;
                if let Some(host) = self.find_host_of_bounds(variable) {
                    return self.read_with_host_bounds(variable, host, object);
                }
                if self.is_shared_vla(variable) && !self.is_raw {
                    return self.read_shared_vla(variable, object.referent(self)?);
                }
                // Clang hands a region its shared variables by reference, which the source does not say.
                if viewpoint.call.is_region() && !self.is_raw { object.referent(self) } else { Ok(object) }
            }
            None => Ok(Object::gone(variable.ty().clone())),
        }
    }

    /// Why the debug information would give `variable` a wrong value at this address.
    pub fn find_description_fault(&self, variable: &Variable) -> Option<&'static str> {
        let viewpoint = self.viewpoint.filter(|viewpoint| viewpoint.function.is_fortran())?;
        if self.is_flang_string(variable) {
            return Some("not described by the compiler");
        }
        let setup_end = crate::gfortran_setup::find_setup_end(
            viewpoint.code,
            viewpoint.function,
            variable,
            viewpoint.address,
        )?;
        (viewpoint.address < setup_end).then_some("not set up yet")
    }

    /// Flang 19 describes a string whose length is not constant as an integer.
    fn is_flang_string(&self, variable: &Variable) -> bool {
        let Some(viewpoint) = self.viewpoint.filter(|_| variable.is_flang_indirect_integer()) else {
            return false;
        };
        if variable.declaration_line < viewpoint.call.declared_at().map(|(_, line)| line) {
            return self
                .host_with(variable.name)
                .is_some_and(|(_, original)| original.is_flang_indirect_integer());
        }
        matches!(variable.storage_at(viewpoint.address), Storage::Located(location) if location.is_indirect())
    }

    /// What the caller passed for an argument that arrived in a register.
    pub fn value_at_entry(&self, variable: &Variable) -> Option<Object> {
        let viewpoint = self.viewpoint.filter(|viewpoint| viewpoint.call.inlining.is_none())?;
        let Storage::Located(place) = variable.storage_at(viewpoint.function.body.entry) else { return None };
        let bits = self.machine(viewpoint.code).entry_value(place.as_parameter()?).ok()?;
        (variable.ty().size()? <= 8).then(|| Object::from_bits(variable.ty().clone(), bits.into()))
    }

    pub fn scene(&self) -> Scene<'a> {
        self.process.scene(self.stack.thread)
    }

    pub fn machine(&self, code: Mapped) -> FrameMachine<'a> {
        FrameMachine::new(self.stack, self.frame, code)
    }

    fn register(&self, number: u16, kind: RegisterKind) -> Result<Object> {
        let (index, activation) =
            self.frame.context("there are no registers while the program is not running")?;
        let ty = register_type(kind);
        let object = match register_in(self.stack, index, &activation, number) {
            Err(error) if error.is::<OptimizedOut>() => Object::gone(ty),
            bits => Object::from_bits(ty, bits?),
        };
        Ok(object.living_in(Home::Register(number)))
    }
}

pub fn register_type(kind: RegisterKind) -> TypeRef {
    match kind {
        RegisterKind::Integer { bytes } => Builtin::integer(bytes.into(), true).ty(),
        RegisterKind::Float { bytes } => if bytes == 4 { Builtin::Float } else { Builtin::Double }.ty(),
        RegisterKind::Flags => Builtin::UnsignedInt.ty(),
        RegisterKind::DataPointer => Type::pointer_to(Type::void()),
        RegisterKind::CodePointer => Type::pointer_to(untyped_function()),
        RegisterKind::Vector => Type::array_of(Builtin::Double.ty(), 2),
    }
}

pub fn untyped_function() -> TypeRef {
    Type::new(
        None,
        Some(1),
        TypeKind::Function { result: Type::void(), parameters: Vec::new(), variadic: true },
    )
}

impl Context for FrameContext<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.reads
            .inspect(|reads| reads.borrow_mut().push(address..address.saturating_add(into.len() as u64)));
        self.space().target.read(address, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.space().target.write(address, bytes)
    }

    fn set_register(&self, number: u16, value: u128) -> Result<()> {
        let (Some(thread), Some((0, _))) = (self.stack.thread, self.frame) else {
            bail!("a value that lives in a register can be changed only in the innermost frame");
        };
        self.space().target.set_register(thread, number, value)
    }

    fn lookup(&self, name: &str, file: Option<&str>) -> Result<Object> {
        self.bound
            .iter()
            .find(|own| own.0 == name)
            .map_or_else(|| self.find(name, file), |own| Ok(own.1.clone()))
    }

    fn lookup_type(&self, name: &str, wanted: Wanted) -> Option<TypeRef> {
        if wanted == Wanted::Type && self.find_local(name).is_some() {
            return None;
        }
        if let (_, Global::Type(ty)) = self.find_global(name, wanted, None)? { Some(ty) } else { None }
    }

    fn dollar(&self, name: &str) -> Result<Object> {
        let int = |value: u32| Ok(Object::integer(Builtin::Int, value.into()));
        match (name, self.space().target.architecture().find_register(name)) {
            ("_rank", _) => int(self.process.identity.rank),
            ("_thread" | "_gthread", _) => {
                int(self.scene().thread.context("there is no thread here")?.number)
            }
            ("_simd_lane", _) => int(0),
            ("_size", _) => {
                int(self.process.identity.size.context("the launcher has not told the size of the job")?)
            }
            (_, Some((number, kind))) => self.register(number, kind),
            ("bpnum" | "_exitcode", _) => {
                let bound =
                    self.bound.iter().find(|(bound_name, _)| bound_name.strip_prefix('$') == Some(name));
                let (_, value) = bound.with_context(|| format!("only `print` and `set var` know ${name}"))?;
                Ok(value.clone())
            }
            _ if UNSUPPORTED_VARIABLES.contains(&name.trim_end_matches(char::is_numeric)) => {
                bail!("${name} is not supported")
            }
            _ => self.offload_dollar(name).unwrap_or_else(|| self.process.identity.recall.get(name)),
        }
    }

    fn set_dollar(&self, name: &str, value: Object) -> Result<()> {
        if matches!(
            name,
            "_rank"
                | "_size"
                | "bpnum"
                | "_exitcode"
                | "_hit_bpnum"
                | "_thread"
                | "_gthread"
                | "_simd_lane"
                | "_device"
                | "_workitem_global_id"
                | "_workitem_local_id"
        ) || !name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        {
            bail!("${name} cannot be changed");
        }
        self.process.identity.recall.set(name, value);
        Ok(())
    }

    fn symbol_at(&self, address: u64) -> Option<String> {
        self.space().describe(address).filter(|_| address != 0)
    }

    fn linked_name_at(&self, address: u64) -> Option<&'static str> {
        Some(self.space().module_at(address)?.symbol_at(address)?.name)
    }

    fn meaning_of(&self, object: &Object) -> Option<Value> {
        let aliases = std::iter::successors(Some(&object.ty), |ty| {
            if let TypeKind::Alias(inner) | TypeKind::Qualified(_, inner) = &ty.kind {
                Some(inner)
            } else {
                None
            }
        });
        let name = aliases
            .filter_map(|ty| ty.name.as_deref())
            .find(|name| name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("mpi_")))?;
        self.space().runtimes().meaning_of(name, &object.bytes(self).ok()?, &self.scene())
    }

    fn shared_reader(&self) -> Option<Box<target::SharedReader>> {
        self.space().target.shared_reader()
    }

    fn check_cancelled(&self) -> Result<()> {
        if (self.is_cancelled)() { bail!("interrupted") } else { Ok(()) }
    }

    fn is_programs_own(&self, name: &str) -> bool {
        self.has_own_meaning(name)
    }

    fn callers(&self, count: usize) -> Vec<Option<std::sync::Arc<str>>> {
        let is_inner = |level: &Level| {
            Some(level.index) < self.frame.map(|own| own.0)
                || self.viewpoint.is_some_and(|own| level.call != Some(own.call))
        };
        self.stack
            .levels()
            .skip_while(is_inner)
            .take(count.saturating_add(1))
            .map(|own| own.frame.function)
            .collect()
    }

    fn functions(&self, name: &str) -> Vec<Callee> {
        self.find_functions(name)
    }

    fn function_address(&self, linkage_name: &str) -> Option<u64> {
        self.find_function_address(linkage_name)
    }

    fn is_cplusplus(&self) -> bool {
        self.viewpoint.is_some_and(|viewpoint| viewpoint.is_cplusplus())
    }

    fn progress(&self) -> Option<&Progress> {
        self.progress
    }

    fn is_fortran(&self) -> bool {
        self.viewpoint.is_some_and(|viewpoint| viewpoint.function.is_fortran())
    }
}
