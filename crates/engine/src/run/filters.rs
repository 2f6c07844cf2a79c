//! Lets a process pass a breakpoint by itself wherever the hit would be no stop.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use formula::{Binary, Formula};
use protocol::{Happening, Severity};
use target::{Filter, ThreadId};
use values::Names;

use super::breakpoints::{Active, Site};
use crate::Process;
use crate::context::{FrameContext, Viewpoint};
use crate::unwind::Unwound;

/// A filter needs all threads stopped for a moment, which pays only after so many needless traps.
const MISSES_BEFORE_FILTER: u32 = 4;
/// So many take a second or two.
const MISSES_BEFORE_NOTE: u32 = 1 << 15;
/// Of a breakpoint's sites, so many are tried to tell how it will be tested.
const SITES_TRIED: usize = 32;

#[derive(Default)]
pub struct Filters {
    misses: BTreeMap<u64, u32>,
    /// To be put in place as soon as all threads are stopped.
    pub(super) wanted: Option<Filter>,
}

/// It is not zero wherever the hit counts.
fn test_of(active: &Active, site: &Site, context: &FrameContext) -> Result<Formula> {
    let parsed = active.definition.condition.as_ref().map(|text| site.parsed(text, context)).transpose()?;
    let Some(item) = active.definition.item else {
        let Some(parsed) = parsed else { return Ok(1.into()) };
        let test = Some(values::compile(parsed, context)).filter(|test| !test.is_futile());
        return test.with_context(|| {
            let part = values::obstacle(parsed, context).unwrap_or_else(|| "so long a condition".into());
            format!("only pardb can evaluate {part}")
        });
    };
    // The axes that can be told are not all that makes a work-item, so a hit is never counted there.
    let is_wanted = |(axis, wanted)| Some(context.work_item_id(axis)?.with(Binary::Equal, wanted as u64));
    let test = (0..)
        .zip(item.0)
        .filter_map(is_wanted)
        .fold(Formula::unknown(), |others, axis| axis.choose(others, 0));
    ensure!(!test.is_unknown(), "only pardb can tell the work-item");
    Ok(test)
}

impl Process {
    fn filter_for(&self, address: u64, test: Formula) -> Result<Filter> {
        ensure!(self.settings.compiles_conditions, "condition-evaluation is `host`");
        ensure!(self.traps.users_of(address) <= 1, "it shares its place");
        Ok(Filter { site: address, test, counter: None })
    }

    /// How the hits of a breakpoint that does not always stop are sorted out.
    pub(super) fn method_of(&self, active: &Active) -> Option<String> {
        let is_selective = active.definition.condition.is_some() || active.definition.item.is_some();
        (is_selective || active.count.ignored_next() > 0).then_some(())?;
        (self.target.is_live() && !self.threads.is_empty()).then_some(())?;
        let stack = self.stack_from(None, Unwound::default());
        let refusal = |(&address, site): (&u64, &Site)| {
            let context = FrameContext {
                viewpoint: Viewpoint::at(site.code, address, site.call),
                ..self.context(&stack)
            };
            // In a kernel, only a hit shows whether the test can be compiled.
            let test =
                if site.filtering == Some(Ok(())) { Ok(1.into()) } else { test_of(active, site, &context) };
            let tried = test
                .and_then(|test| self.filter_for(address, test))
                .and_then(|filter| self.target.check_filter(&filter));
            tried.map_err(|error| error.to_string()).and(site.filtering.clone().unwrap_or(Ok(()))).err()
        };
        let refusals: Vec<_> = active.sites.iter().take(SITES_TRIED).map(refusal).collect();
        Some(match (refusals.iter().flatten().next(), refusals.contains(&None)) {
            (None, is_patched) => is_patched.then_some("patch")?.into(),
            (Some(why), true) => format!("patch, and a trap where {why}"),
            (Some(why), false) => format!("trap, since {why}"),
        })
    }

    /// The thread's hit was no stop. A site that gets no filter is tried ever more rarely.
    pub(super) fn note_miss(&mut self, id: ThreadId, address: u64) {
        let misses = self.filters.misses.entry(address).or_default();
        *misses = misses.saturating_add(1);
        let misses = *misses;
        let is_due = misses >= MISSES_BEFORE_FILTER && misses.is_power_of_two();
        if !is_due || self.target.has_filter(address) || self.target.is_far() || !self.may_filter() {
            return;
        }
        let Some((active, site)) = self.breakpoints.planted_at(address) else { return };
        let filter =
            self.at_site(id, site, |context| self.filter_for(address, test_of(active, site, context)?));
        if let Err(why) = &filter
            && misses == MISSES_BEFORE_NOTE
            && self.settings.compiles_conditions
            && active.definition.condition.is_some()
            && self.traps.users_of(address) == 1
        {
            let id = active.definition.id;
            let message = format!("breakpoint {id} slows the job with a trap for each hit, since {why}");
            let fix = format!(
                "condition {id} SIMPLE && THE-REST  # at the prompt; the simple part is then compiled"
            );
            self.tell(Happening::Finding(Severity::Note.finding(
                "slow-condition",
                &id.to_string(),
                message,
                fix,
            )));
        }
        self.filters.wanted = filter.ok();
    }

    /// Breakpoints do not count during a call, and a step that follows a work-item has to see each hit.
    fn may_filter(&self) -> bool {
        self.calls.thread().is_none()
            && self.control.stepping.as_ref().is_none_or(|own| own.followed.is_none())
    }

    /// All threads are stopped.
    pub(super) fn place_filter(&mut self) -> Option<()> {
        let mut filter = self.filters.wanted.take().filter(|own| self.claim_code(own.site))?;
        // A thread that returns from a signal's handler to a hit that was counted has to meet the trap.
        self.threads
            .iter()
            .flat_map(|thread| &thread.comebacks)
            .all(|own| own.0 != filter.site)
            .then_some(())?;
        let count = &mut self.breakpoints.planted_at_mut(filter.site)?.count;
        if count.ignored_next() > 0 && count.address().is_none() {
            count.share(self.target.share_counter());
        }
        filter.counter = count.address();
        let outcome = self.target.filter_trap(&filter);
        // If it goes again for a passing reason, it is soon back.
        self.filters.misses.retain(|&address, _| outcome.is_err() || address != filter.site);
        let site = self.breakpoints.planted_at_mut(filter.site)?.sites.get_mut(&filter.site)?;
        site.filtering = Some(outcome.map_err(|error| error.to_string()));
        Some(())
    }

    pub(crate) fn remove_filters(&mut self) {
        self.filters = Filters::default();
        self.target.remove_filters();
    }
}
