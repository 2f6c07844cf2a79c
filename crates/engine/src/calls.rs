//! Who called whom: the functions that left by a tail call, worked out from the compiler's call sites.

use symbols::{CallSite, Callee, Function, Machine};
use target::Flow;

use crate::loaded::Mapped;
use crate::space::Space;
use crate::unwind::Activation;

/// How many tail calls one search looks at.
const SEARCH_LIMIT: u32 = 200;

type Jump = (Mapped, &'static CallSite);

impl Activation {
    pub fn function(&self) -> Option<&'static Function> {
        self.code?.function_at(self.address())
    }

    /// Where the function that it is in begins.
    pub fn entry(&self) -> Option<u64> {
        let start =
            self.function().map(|function| function.body.entry).or(self.rule.map(|rule| rule.function_start));
        Some(self.code?.in_process(start?))
    }

    pub fn begun_calls(&self) -> Option<usize> {
        Some(crate::frames::begun_calls(self.function()?, self.code?.in_file(self.pc)))
    }

    /// The call or jump that it is waiting on.
    pub fn call_site(&self) -> Option<&'static CallSite> {
        let returning =
            || self.function().filter(|_| self.is_suspended)?.call_returning_to(self.code?.in_file(self.pc));
        self.left_by.or_else(returning)
    }

    /// The imported function that its call instruction names.
    pub fn imported_callee(&self, space: Space) -> Option<&'static str> {
        let call = space.call_before(self.pc).filter(|_| self.is_suspended && self.left_by.is_none())?;
        match call.flow() {
            Flow::Call(Some(stub)) => space.stub_name(stub),
            _ => self.code?.module.imported_at(self.code?.in_file(call.referenced_address()?)),
        }
    }
}

/// The address that a call site in `code` calls. `likely` is the callee's frame, which usually settles it.
pub fn target_of(
    space: Space,
    (code, site): Jump,
    likely: &Activation,
    frame: Option<&dyn Machine>,
) -> Option<u64> {
    let name = match site.callee() {
        Callee::At(address) => return Some(code.in_process(address)),
        Callee::Computed(pointer) => return pointer.number(frame?, None).ok(),
        Callee::Named(name) => name,
        Callee::Unknown => return None,
    };
    let definitions = |mapped: Mapped| {
        let symbols = mapped.module.symbols_named(name).iter().filter(|symbol| symbol.is_code());
        symbols
            .filter(move |symbol| symbol.global || mapped == code)
            .map(move |symbol| mapped.in_process(symbol.address))
    };
    let entry = likely.entry();
    let expected = likely.code.and_then(|own| definitions(own).find(|&address| Some(address) == entry));
    expected
        .or_else(|| [code].into_iter().chain(space.modules()).find_map(|mapped| definitions(mapped).next()))
}

/// Every chain of tail calls that leads from the function at `start` to that of `callee`, or nothing if
/// there is no telling.
pub fn chains(space: Space, start: u64, callee: &Activation) -> Option<Vec<Vec<Jump>>> {
    struct Search<'a> {
        space: Space<'a>,
        callee: &'a Activation,
        path: Vec<Jump>,
        found: Vec<Vec<Jump>>,
        budget: u32,
    }
    fn visit(search: &mut Search, from: u64) -> Option<()> {
        let Some((code, function)) =
            search.space.module_at(from).and_then(|code| Some((code, code.function_at(from)?)))
        else {
            return Some(());
        };
        for site in function.tail_calls() {
            if search.path.iter().any(|jump| std::ptr::eq(jump.1, site)) {
                continue;
            }
            search.budget = search.budget.checked_sub(1)?;
            let target = target_of(search.space, (code, site), search.callee, None)?;
            search.path.push((code, site));
            if Some(target) == search.callee.entry() {
                search.found.push(search.path.clone());
            } else {
                visit(search, target)?;
            }
            search.path.pop();
        }
        Some(())
    }
    let mut search = Search { space, callee, path: Vec::new(), found: Vec::new(), budget: SEARCH_LIMIT };
    visit(&mut search, start).map(|()| search.found)
}

/// The functions that surely ran between `caller` and `callee`, innermost first.
pub fn tail_calls_between(space: Space, callee: &Activation, caller: &Activation) -> Vec<Activation> {
    let find = || {
        let first = target_of(space, (caller.code?, caller.call_site()?), callee, None)?;
        (Some(first) != callee.entry()).then(|| chains(space, first, callee))?
    };
    let chains = find().unwrap_or_default();
    let Some(one) = chains.iter().min_by_key(|chain| chain.len()) else { return Vec::new() };
    // Of several possible chains, only what they have in common is certain.
    let is_certain = |&(at, jump): &(usize, &Jump)| {
        let all_have = |place: &dyn Fn(usize) -> usize| {
            chains.iter().all(|chain| std::ptr::eq(chain[place(chain.len())].1, jump.1))
        };
        all_have(&|_| at) || all_have(&|length| length - one.len() + at)
    };
    let activation = |(_, &(code, site)): (usize, &Jump)| {
        let pc = code.in_process(site.address) + 1;
        // It restored its caller's registers before it jumped, and its stack frame has been used again.
        let (mut registers, abi) = (caller.registers, caller.registers.architecture.abi());
        registers.set(abi.stack_pointer, None);
        registers.set(abi.program_counter, Some(pc));
        Activation {
            pc,
            registers,
            frame_address: None,
            code: Some(code),
            rule: None,
            is_suspended: true,
            is_signal_return: false,
            is_in_foreign_recorder: false,
            left_by: Some(site),
        }
    };
    one.iter().enumerate().rev().filter(is_certain).map(activation).collect()
}
