//! The values that the user can name with `$`. They outlast a restart of the job.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use values::{Builtin, Object};

/// How many printed values each rank keeps.
const HISTORY_LIMIT: usize = 1000;

#[derive(Default)]
pub struct Recall {
    history: RefCell<BTreeMap<u32, Object>>,
    variables: RefCell<FxHashMap<String, Object>>,
    /// What was set while no job ran, which holds for every rank.
    shared: Option<Rc<Recall>>,
}

impl Recall {
    pub fn for_rank(shared: Rc<Self>) -> Self {
        Self { shared: Some(shared), ..Self::default() }
    }

    pub(crate) fn remember(&self, number: u32, value: Object) {
        let history = &mut *self.history.borrow_mut();
        history.insert(number, value);
        if history.len() > HISTORY_LIMIT {
            history.pop_first();
        }
    }

    pub(crate) fn set(&self, name: &str, value: Object) {
        self.variables.borrow_mut().insert(name.to_owned(), value);
    }

    /// Sets `$_hit_bpnum` to the first of the breakpoints that have stopped the rank.
    pub(crate) fn set_hit_breakpoint(&self, ids: &[u32]) {
        if let Some(&id) = ids.first() {
            self.set("_hit_bpnum", Object::integer(Builtin::Int, id.into()));
        }
    }

    fn find(&self, find: &impl Fn(&Self) -> Option<Object>) -> Option<Object> {
        find(self).or_else(|| self.shared.as_ref()?.find(find))
    }

    /// `name` follows the `$`: nothing or `$N` counts back from the last value, and a number is absolute.
    pub(crate) fn get(&self, name: &str) -> Result<Object> {
        let back = match name.strip_prefix('$') {
            Some(count) => count.parse().ok().or(count.is_empty().then_some(1)),
            None => name.is_empty().then_some(0),
        };
        let found = match (back, name.parse::<u32>()) {
            (Some(back), _) => self.find(&|recall| recall.history.borrow().values().nth_back(back).cloned()),
            (_, Ok(number)) => self.find(&|recall| recall.history.borrow().get(&number).cloned()),
            _ => self
                .find(&|recall| recall.variables.borrow().get(name).cloned())
                .or_else(|| Some(Object::void())),
        };
        found.with_context(|| format!("this rank has no value ${name}"))
    }
}
