//! An evaluation that meets a call ends with [`CallNeeded`], and is begun again once the rank has made the call. What it
//! had done by then is not done twice.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Result, bail};

use super::Invocation;
use crate::{Context, Expr, Object};

#[derive(Debug)]
pub struct CallNeeded;

impl std::fmt::Display for CallNeeded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("only `print`, `call` and `set var` run the program's functions")
    }
}

impl std::error::Error for CallNeeded {}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Resolved,
    Returned,
    Evaluated,
}

/// A node of an expression, which must stay where it is.
type Key = (*const Expr, Stage);

#[derive(Default)]
pub struct Progress {
    done: RefCell<HashMap<Key, Object>>,
    wanted: RefCell<Option<(Key, Option<Invocation>)>>,
}

impl Progress {
    pub(crate) fn once(&self, node: &Expr, compute: impl FnOnce() -> Result<Object>) -> Result<Object> {
        let known = self.done.borrow().get(&(node, Stage::Evaluated)).cloned();
        known.map_or_else(|| Ok(self.keep(node, compute()?)), Ok)
    }

    pub(crate) fn keep(&self, node: &Expr, value: Object) -> Object {
        self.done.borrow_mut().insert((node, Stage::Evaluated), value.clone());
        value
    }

    /// Whether the value of `node` is what a function of the program has returned.
    pub(super) fn has_called(&self, node: &Expr) -> bool {
        self.done.borrow().contains_key(&(node, Stage::Returned))
    }

    pub fn take_invocation(&self) -> Option<Invocation> {
        self.wanted.borrow_mut().as_mut()?.1.take()
    }

    /// Notes what the call gave back.
    pub fn returned(&self, result: Object) {
        self.done.borrow_mut().extend(self.wanted.take().map(|(key, _)| (key, result)));
    }
}

pub(super) fn result_of(
    key: Key,
    context: &dyn Context,
    invocation: impl FnOnce() -> Result<Invocation>,
) -> Result<Object> {
    let progress = context.progress().ok_or(CallNeeded)?;
    if let Some(known) = progress.done.borrow().get(&key) {
        return Ok(known.clone());
    }
    progress.wanted.replace(Some((key, Some(invocation()?))));
    bail!(CallNeeded)
}
