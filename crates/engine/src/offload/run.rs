//! A kernel on the stack of one thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use formula::{Binary, Formula};
use protocol::Owner;
use symbols::{FileAddress, Symbol, Variable};
use target::decode::{self, Instruction};
use target::{abi, dataflow};

use values::Object;

use super::{NoWorkItem, Offload, WorkItem};
use crate::context::{FrameContext, Viewpoint};
use crate::frames::{CallStack, describe};
use crate::{Activation, Mapped, Process, Scene};

/// How many frames of libraries and signal handlers may lie above a kernel's.
const DEPTH_LIMIT: usize = 300;
/// The most code of one function that is read.
const CODE_LIMIT: u64 = 4 << 20;

/// A variable as a call has it now.
pub struct Seen {
    pub variable: &'static Variable,
    pub address: Option<u64>,
    /// If it is an integer.
    pub value: Option<i64>,
}

impl Seen {
    fn new(variable: &'static Variable, object: Option<Object>, context: &FrameContext) -> Self {
        Self {
            variable,
            address: object.as_ref().and_then(Object::address),
            value: object.and_then(|own| own.to_integer(context).ok()?.try_into().ok()),
        }
    }
}

pub struct KernelRun<'a> {
    process: &'a Process,
    stack: &'a CallStack<'a>,
    pub(crate) runtime: &'static dyn Offload,
    pub code: Mapped,
    /// The places of its innermost and outermost activations.
    first: usize,
    last: usize,
    /// The call that the runtime has made.
    pub entry: Activation,
}

impl<'a> KernelRun<'a> {
    /// The kernel that this activation is in, or that has called it.
    pub(crate) fn find(process: &'a Process, stack: &'a CallStack<'a>, from: usize) -> Option<Self> {
        stack.space.device_modules().next()?;
        let outward = |from| (from..).map_while(|index| Some((index, stack.activation(index)?)));
        let (first, code) = outward(from)
            .take(DEPTH_LIMIT)
            .find_map(|(index, own)| Some((index, own.code.filter(|code| code.runtime.is_some())?)))?;
        let (last, entry) = outward(first).take_while(|(_, own)| own.code == Some(code)).last()?;
        Some(Self { process, stack, runtime: stack.space.runtime_of(code)?, code, first, last, entry })
    }

    pub fn scene(&self) -> Scene<'a> {
        self.process.scene(self.stack.thread)
    }

    pub fn entry_symbol(&self) -> Option<Symbol> {
        self.code.symbol_at(self.entry.address())
    }

    pub fn name(&self) -> Arc<str> {
        self.entry_symbol().map_or("??".into(), |entry| self.runtime.kernel_name(entry.name).into())
    }

    pub(crate) fn work_item(&self) -> Result<WorkItem, NoWorkItem> {
        self.runtime.work_item(self)
    }

    /// Innermost first.
    pub fn activations(&self) -> impl DoubleEndedIterator<Item = Activation> {
        (self.first..=self.last).filter_map(|index| self.stack.activation(index))
    }

    /// The call of the user's own outermost function. Nothing while only wrappers run.
    pub fn body(&self) -> Option<Activation> {
        let is_users = |own: &Activation| {
            describe(self.stack.space, self.code, own.address())
                .iter()
                .any(|found| found.1.owner != Owner::Offload)
        };
        self.activations().rfind(is_users)
    }

    /// Where the user's functions begin that a line of the innermost function calls.
    pub(crate) fn bodies_called_by(&self, line: u32) -> Vec<u64> {
        let (module, function) = (
            self.code.module,
            self.activations().next().and_then(|call| self.code.symbol_at(call.address())),
        );
        let code = function.map(|function| self.code.code_of(function));
        let on_line = code
            .iter()
            .flat_map(|code| code.iter())
            .filter(|own| module.line_at(FileAddress(own.address())).is_some_and(|own| own.line == line));
        let bodies = on_line.filter_map(|own| {
            Some(
                self.code.in_process(module.function_at(FileAddress(own.named_address()?))?.after_prologue()),
            )
        });
        bodies
            .filter(|&body| {
                describe(self.stack.space, self.code, body)
                    .last()
                    .is_some_and(|own| own.1.owner == Owner::Program)
            })
            .collect()
    }

    /// The runtime's call of the kernel.
    pub fn caller(&self) -> Option<Activation> {
        self.stack.activation(self.last + 1)
    }

    /// One of the first integer arguments of that call, as far as the caller's code tells.
    pub fn argument(&self, index: usize) -> Option<u64> {
        let (registers, space) = (self.caller()?.registers, self.stack.space);
        let caller = dataflow::Caller {
            preserved: &|number| registers.get(number).map(Formula::from),
            word_at: &|address| space.word(address.constant()?).map(Formula::from),
        };
        self.argument_of(&caller, index)?.constant()
    }

    fn argument_of(&self, values: &dataflow::Caller, index: usize) -> Option<Formula> {
        let caller = self.caller()?;
        let leading = caller.code?.code_before(caller.rule?.function_start, caller.pc);
        values.argument(leading.split_last()?.1, index)
    }

    /// As [`Self::argument`], whenever a thread is where this one is. It gives up if that came by other calls.
    pub fn argument_formula(&self, index: usize) -> Option<Formula> {
        let kept = abi::PRESERVED.into_iter().chain([abi::STACK_POINTER]);
        let mut registers = BTreeMap::from_iter(kept.map(|number| (number, Formula::register(number))));
        let mut is_same_way = Formula::from(1);
        for level in 0..=self.last {
            let (call, caller) = (self.stack.activation(level)?, self.stack.activation(level + 1)?);
            let (frame_address, saved) = call.rule?.formulas(|number| registers.get(&number).cloned())?;
            registers.extend(saved.into_iter().chain([(abi::STACK_POINTER, frame_address)]));
            let returns_there = registers.remove(&abi::PROGRAM_COUNTER)?.with(Binary::Equal, caller.pc);
            is_same_way = is_same_way.choose(returns_there, 0);
        }
        let caller = dataflow::Caller {
            preserved: &|number| registers.get(&number).cloned(),
            word_at: &|address| Some(address.load(8)),
        };
        Some(self.argument_of(&caller, index)?.provided(is_same_way))
    }

    /// An integer of the innermost function, as its code refers to it.
    pub fn formula_of(&self, seen: &Seen) -> Option<Formula> {
        let (call, address, ty) = (self.activations().next()?, seen.address?, seen.variable.ty());
        let code = self.code.code_of(self.code.symbol_at(call.address())?);
        let mut slots = code.iter().filter_map(Instruction::stored_slot);
        let slot = slots.find(|slot| slot.is_in_frame() && slot.address(&call.registers) == Some(address))?;
        Some(slot.address_formula().load(ty.size()?).extend(8 * ty.size()?, ty.is_signed()))
    }

    fn context_of(&self, call: &Activation) -> FrameContext<'a> {
        let index = (self.first..=self.last).find(|&index| {
            self.stack.activation(index).is_some_and(|own| own.frame_address == call.frame_address)
        });
        FrameContext {
            frame: index.zip(Some(*call)),
            viewpoint: Viewpoint::at(self.code, call.address(), None),
            ..self.process.context(self.stack)
        }
    }

    /// The variables of the call's OpenMP loop, if it has one, and whether an iteration is under way.
    pub fn loop_of(&self, call: &Activation) -> Option<(Vec<Seen>, bool)> {
        let context = self.context_of(call);
        let found = context.shared_loop()?;
        Some((
            found
                .counters
                .into_iter()
                .map(|(variable, address)| {
                    Seen::new(variable, Some(Object::at(variable.ty().clone(), address)), &context)
                })
                .collect(),
            found.is_in_iteration,
        ))
    }

    /// The variables in scope whose names start so.
    pub fn variables_of(&self, call: &Activation, prefix: &str) -> Vec<Seen> {
        let context = self.context_of(call);
        let read = |variable| {
            Seen::new(
                variable,
                Object::of_variable(variable, &context.machine(self.code), self.code.in_file(call.address()))
                    .ok(),
                &context,
            )
        };
        let blocks = call
            .function()
            .into_iter()
            .flat_map(|function| function.body.blocks_at(self.code.in_file(call.address())));
        blocks
            .flat_map(symbols::Scope::variables)
            .filter(|own| own.name.starts_with(prefix))
            .map(read)
            .collect()
    }
}

type Decoded = std::rc::Rc<[Instruction]>;

thread_local! {
    /// A condition on the work-item asks for the same code at every hit.
    static DECODED: std::cell::RefCell<rustc_hash::FxHashMap<(*const symbols::Module, u64, u64), Decoded>> = Default::default();
}

impl Mapped {
    /// The instructions from a place in the file up to an address in the process. They have the file's addresses.
    fn code_before(&self, start: FileAddress, end: u64) -> Decoded {
        let end = self.in_file(end).0.min(start.0.saturating_add(CODE_LIMIT));
        let read = || {
            decode::sequence(self.module.bytes_at(start), start.0)
                .take_while(|own| own.address() < end)
                .collect()
        };
        DECODED.with_borrow_mut(|known| known.entry((self.module, start.0, end)).or_insert_with(read).clone())
    }

    pub fn code_of(&self, function: Symbol) -> Decoded {
        self.code_before(function.address, self.in_process(function.address).wrapping_add(function.size))
    }
}
