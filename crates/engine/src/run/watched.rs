//! A watched expression: what its names mean, which memory it depends on, and its value.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::{Context as _, Result, bail, ensure};
use protocol::{Access, Value, Watch};
use target::{ThreadId, WatchedPlace, abi};
use values::{Expr, Home, Object, Position};

use crate::Process;
use crate::context::{FrameContext, Viewpoint};
use crate::unwind::Unwound;

/// An expression whose names keep the meaning that they had in one frame.
pub struct Bound {
    expression: Expr,
    names: Vec<(String, Object)>,
    viewpoint: Option<Viewpoint>,
}

/// A call that has not returned.
#[derive(Clone, Copy, PartialEq)]
pub struct Return {
    pub thread: ThreadId,
    pub address: u64,
    pub sp: u64,
}

pub struct Sample {
    /// Absent where it cannot be read.
    pub bytes: Option<Vec<u8>>,
    pub value: Value,
    /// Where the value itself is, and then what leads there, such as a pointer.
    pub own: Vec<WatchedPlace>,
    pub leading: Vec<WatchedPlace>,
}

/// The fewest places that cover the ranges, and no byte more.
fn places(mut ranges: Vec<Range<u64>>, with_reads: bool) -> Vec<WatchedPlace> {
    ranges.sort_by_key(|range| range.start);
    ranges
        .dedup_by(|next, kept| (next.start <= kept.end).then(|| kept.end = kept.end.max(next.end)).is_some());
    let cover = |range: Range<u64>| {
        let place = move |address: u64| {
            let length = [8, 4, 2, 1]
                .into_iter()
                .find(|&length| address.is_multiple_of(length) && range.end - address >= length)?;
            Some(WatchedPlace { address, length: length as u8, with_reads })
        };
        std::iter::successors(place(range.start), move |last| place(last.address + u64::from(last.length)))
    };
    ranges.into_iter().flat_map(cover).take(abi::WATCHED_PLACES + 1).collect()
}

impl Bound {
    pub fn new(text: &str, context: &FrameContext) -> Result<Self> {
        let expression = values::parse(text, context)?;
        ensure!(!expression.assigns(), "the expression would change the program; to compare, write `==`");
        expression.check_names(context)?;
        let named = expression
            .names(context)
            .into_iter()
            .map(|(name, file)| Ok((name.to_owned(), context.find(name, file)?)));
        Ok(Self { names: named.collect::<Result<_>>()?, expression, viewpoint: context.viewpoint })
    }

    /// A name whose value lies in a register, where nothing can follow it.
    fn in_register(&self) -> Option<&str> {
        self.names
            .iter()
            .find(|own| matches!(own.1.home, Home::Register(_)) || own.1.is_gone())
            .map(|own| own.0.as_str())
    }

    pub fn of_condition(text: &str, context: &FrameContext) -> Result<Self> {
        let bound = Self::new(text, context)?;
        bound.in_register().map_or(Ok(()), |name| {
            bail!("`{name}` is not in memory, so a watchpoint's condition cannot follow it")
        })?;
        Ok(bound)
    }

    /// With the call whose return ends it, if it has local names.
    pub fn of_watch(watch: &Watch, context: &FrameContext) -> Result<(Self, Option<Return>)> {
        let mut bound = Self::new(&watch.expression, context)?;
        let is_local = |name: &str| {
            context.find_local(name).map_or_else(
                || context.find_in_frame(name).is_ok_and(|own| own.is_some()),
                |own| !own.is_static(),
            )
        };
        let has_locals = bound.names.iter().any(|own| is_local(&own.0)) && !watch.by_address;
        if watch.by_address || bound.in_register().is_some() {
            let object = values::evaluate(&bound.expression, context)?.referent(context)?;
            let in_memory = matches!(object.home, Home::Memory(_)).then_some(object).with_context(|| match bound.in_register() {
                Some(name) => format!("`{name}` is in a register or optimised out, and only memory can be watched; compile with -O0"),
                None => "the value is not in memory, so it has no address".into(),
            })?;
            (bound.expression, bound.names) = (Expr::Literal(in_memory), Vec::new());
        }
        let scope = context.frame.zip(context.stack.thread).filter(|_| has_locals).and_then(
            |((index, _), thread)| {
                let caller = (index + 1..)
                    .map_while(|outer| context.stack.activation(outer))
                    .find(|caller| caller.left_by.is_none())?;
                Some(Return { thread, address: caller.pc, sp: caller.sp()? })
            },
        );
        Ok((bound, scope))
    }

    fn with<T>(
        &self,
        process: &Process,
        thread: Option<target::ThreadId>,
        reads: &RefCell<Vec<Range<u64>>>,
        look: impl FnOnce(Result<Object>, &FrameContext) -> T,
    ) -> T {
        let stack = process.stack_from(thread, Unwound::default());
        let context = FrameContext {
            viewpoint: self.viewpoint,
            bound: &self.names,
            reads: Some(reads),
            ..process.context(&stack)
        };
        look(
            values::evaluate(&self.expression, &context).and_then(|object| object.referent(&context)),
            &context,
        )
    }

    pub fn holds(&self, process: &Process, thread: Option<target::ThreadId>) -> Result<bool> {
        self.with(process, thread, &RefCell::default(), |object, context| object?.is_true(context))
    }

    pub fn sample(&self, process: &Process, access: Access) -> Sample {
        let reads = RefCell::default();
        self.with(process, None, &reads, |object, context| {
            let mut leading = reads.take();
            let bytes = object.as_ref().ok().and_then(|object| object.bytes(context).ok());
            let mut own = reads.take();
            match object.as_ref().ok().map(|object| (object.home, object.size())) {
                Some((Home::Memory(address), Ok(size))) if own.is_empty() => {
                    own.push(address..address.saturating_add(size))
                }
                // What is computed depends on all that was read for it.
                Some((Home::Memory(_), _)) => {}
                _ => own.append(&mut leading),
            }
            let shown = object.and_then(|object| context.show(&object, None, Position::InList));
            let value =
                shown.unwrap_or_else(|error| Value::Absent(protocol::Absence::Error(error.to_string())));
            Sample {
                bytes,
                value,
                own: places(own, access != Access::Write),
                leading: places(leading, false),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_aligned_and_cover_just_the_range() {
        for (start, length) in (8..16).flat_map(|start| (1..=8).map(move |length| (start, length))) {
            let found = places(vec![start..start + length, start..start + 1], false);
            assert!(found.iter().all(|place| place.address % u64::from(place.length) == 0));
            assert!(
                found
                    .iter()
                    .flat_map(|place| place.address..place.address + u64::from(place.length))
                    .eq(start..start + length)
            );
        }
    }
}
