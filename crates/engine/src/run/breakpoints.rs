//! The user's breakpoints in one process: where they are planted, and whether a hit is a stop.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use protocol::{Answer, Breakpoint, Happening, Location};
use symbols::Scope;
use target::ThreadId;
use values::Expr;

use super::count::Count;
use super::float;
use super::locate::{Findings, locate};
use crate::context::{FrameContext, Viewpoint};
use crate::loaded::Mapped;
use crate::offload::{KernelRun, NoWorkItem};
use crate::space::Space;
use crate::unwind::Unwound;
use crate::{Occurrence, Process};

#[derive(Default)]
pub struct Breakpoints {
    active: Vec<Active>,
}

pub(super) struct Active {
    pub definition: Breakpoint,
    pub count: Count,
    /// A temporary one that has had its stop.
    spent: bool,
    has_had_site: bool,
    findings: Findings,
    pub sites: BTreeMap<u64, Site>,
}

pub(super) struct Site {
    pub code: Mapped,
    pub call: Option<&'static Scope>,
    is_planted: bool,
    condition: OnceCell<Result<Expr, String>>,
    /// How the last attempt at a filter has turned out.
    pub filtering: Option<Result<(), String>>,
}

impl Site {
    /// Names may mean types at one site and variables at another, so each parses the condition, once.
    pub fn parsed(&self, condition: &str, context: &FrameContext) -> Result<&Expr> {
        let parse = || values::parse(condition, context).map_err(|error| error.to_string());
        self.condition.get_or_init(parse).as_ref().map_err(|error| anyhow!("{error}"))
    }
}

impl Active {
    fn is_planted_at(&self, address: u64) -> bool {
        self.sites.get(&address).is_some_and(|site| site.is_planted)
    }
}

/// A hit that is a stop.
pub(super) struct Hit {
    pub ids: Vec<u32>,
    /// The function or inlined call that the breakpoint was set in.
    pub call: Option<&'static Scope>,
}

fn is_work_item(context: &FrameContext, wanted: protocol::Coordinates) -> Result<bool> {
    match KernelRun::find(context.process, context.stack, 0).map(|run| run.work_item()) {
        None | Some(Err(NoWorkItem::Between)) => Ok(false),
        Some(found) => Ok(found?.global == wanted),
    }
}

impl Breakpoints {
    /// Forgets where they were planted, since that program is gone.
    pub(super) fn forget_sites(&mut self) {
        for active in &mut self.active {
            (active.sites, active.findings) = Default::default();
            active.count.share(None);
        }
    }

    pub(super) fn planted_at(&self, address: u64) -> Option<(&Active, &Site)> {
        self.active
            .iter()
            .find(|active| active.is_planted_at(address))
            .map(|active| (active, &active.sites[&address]))
    }

    pub(super) fn planted_at_mut(&mut self, address: u64) -> Option<&mut Active> {
        self.active.iter_mut().find(|active| active.is_planted_at(address))
    }

    pub(super) fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.active.iter_mut().for_each(|active| active.sites.retain(|&address, _| !is_gone(address)));
    }

    /// The functions that breakpoints wait for.
    pub(super) fn pending_functions(&self) -> impl Iterator<Item = &str> {
        self.active.iter().filter(|active| active.sites.is_empty()).filter_map(|active| {
            match &active.definition.location {
                Location::Function { name, .. } => Some(name.as_str()),
                _ => None,
            }
        })
    }

    /// Whether the user has set one of these on a function, and so expects its source.
    pub(super) fn has_function(&self, ids: &[u32]) -> bool {
        self.active.iter().any(|active| {
            ids.contains(&active.definition.id)
                && matches!(active.definition.location, Location::Function { .. })
        })
    }

    /// If one of these stops at exceptions: whether at their throw.
    pub(super) fn catches_exception(&self, ids: &[u32]) -> Option<bool> {
        let mut hit = self.definitions().filter(|own| ids.contains(&own.id));
        hit.find_map(|own| {
            if let Location::Exception { is_thrown } = own.location { Some(is_thrown) } else { None }
        })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Breakpoint> {
        self.active.iter().map(|active| &active.definition)
    }

    pub(super) fn last_hits(&self) -> impl Iterator<Item = Happening> {
        self.active
            .iter()
            .map(|own| Happening::LastHits { breakpoint: own.definition.id, count: own.count.hits() })
    }

    /// Says whether the hit is a stop.
    pub(super) fn count_watch_hit(&mut self, id: u32) -> bool {
        self.active.iter_mut().filter(|active| active.definition.id == id).any(|active| active.count.take())
    }

    /// Counts a floating-point exception, and gives those of the `raised` bits that are a stop.
    pub(super) fn count_float_error(&mut self, raised: u8, is_inside: impl Fn(&str) -> bool) -> Option<u8> {
        let mut caught = 0;
        for active in self.active.iter_mut().filter(|active| active.definition.enabled) {
            if let Location::FloatError { kinds, ignored } = &active.definition.location
                && float::bits(kinds) & raised != 0
                && !ignored.iter().any(|name| is_inside(name))
            {
                caught |= if active.count.take() { float::bits(kinds) & raised } else { 0 };
            }
        }
        (caught != 0).then_some(caught)
    }
}

impl Process {
    pub(crate) fn describe_breakpoints(&self) -> Vec<Answer> {
        let of_one = |active: &Active| {
            let breakpoint = active.definition.id;
            let sites = active.sites.iter().map(|(&address, site)| Answer::Site {
                breakpoint: Some(breakpoint),
                site: crate::look::site(self.space(), site.code, address, site.call),
            });
            let (count, ignore) = (active.count.hits(), active.count.ignored_next());
            sites
                .chain([Answer::Hits { breakpoint, count, ignore, method: self.method_of(active) }])
                .collect::<Vec<_>>()
        };
        self.breakpoints.active.iter().flat_map(of_one).collect()
    }

    pub(crate) fn replace_breakpoints(&mut self, definitions: &[Breakpoint]) {
        self.remove_filters();
        let mut old = std::mem::take(&mut self.breakpoints.active);
        let own = definitions.iter().filter(|definition| definition.ranks.contains(self.identity.rank));
        let mut fresh = Vec::new();
        for (index, definition) in own.cloned().enumerate() {
            let known = old
                .iter()
                .position(|active| active.definition.id == definition.id)
                .map(|at| old.swap_remove(at));
            let is_fresh = known.is_none();
            fresh.extend(is_fresh.then_some(index));
            let mut active = known.unwrap_or_else(|| Active {
                definition: definition.clone(),
                count: Count::default(),
                spent: false,
                has_had_site: false,
                findings: Findings::default(),
                sites: BTreeMap::new(),
            });
            if is_fresh || active.definition.ignore_serial != definition.ignore_serial {
                active.count.ignore(definition.ignore);
            }
            if active.definition.condition != definition.condition {
                active
                    .sites
                    .values_mut()
                    .for_each(|site| (site.condition, site.filtering) = Default::default());
            }
            // The reason for a refusal may have gone.
            active.sites.values_mut().for_each(|site| drop(site.filtering.take_if(|own| own.is_err())));
            active.definition = definition;
            self.breakpoints.active.push(active);
        }
        for (address, _) in
            old.into_iter().flat_map(|active| active.sites).filter(|(_, site)| site.is_planted)
        {
            self.release_trap(address);
        }
        if !fresh.is_empty() {
            self.refresh_libraries();
        }
        self.find_sites(fresh, 0);
        self.update_watches();
        self.update_loader_trap();
    }

    pub(super) fn find_all_sites(&mut self, first_object: usize) {
        self.find_sites(0..self.breakpoints.active.len(), first_object);
    }

    pub(super) fn explain_unbound_breakpoints(&mut self) {
        let is_of_code = |own: &&Active| {
            matches!(own.definition.location, Location::Line { .. } | Location::Function { .. })
        };
        for Active { definition, count, has_had_site, .. } in
            self.breakpoints.active.iter().filter(is_of_code)
        {
            let Breakpoint { id, location, item, .. } = definition;
            let Some(why) = self.explain_unbound(location) else { return };
            let note = match item {
                _ if !has_had_site => format!("breakpoint {id} at {location} never found its place: {why}"),
                Some(item) if count.hits() == 0 && definition.condition.is_none() && definition.enabled => {
                    format!("work-item {item} never came to breakpoint {id} at {location}")
                }
                _ => continue,
            };
            self.occurrences.push_back(Occurrence::Happened(Happening::Note(note)));
        }
    }

    /// Looks for these breakpoints in the objects from `first_object` on, then plants and lifts as needed.
    fn find_sites(&mut self, indexes: impl IntoIterator<Item = usize>, first_object: usize) {
        let (space, mut displaced) = (Space { target: &*self.target, loaded: &self.loaded }, Vec::new());
        for index in indexes {
            let active = &mut self.breakpoints.active[index];
            let modules = space.modules_where(|index, _| index >= first_object);
            let line = active.findings.line;
            let found = locate(space, modules, &active.definition.location, &mut active.findings);
            // It had slid to a later line, for want of the code that has come now.
            if active.findings.line != line {
                displaced.extend(
                    std::mem::take(&mut active.sites)
                        .into_iter()
                        .filter(|own| own.1.is_planted)
                        .map(|own| own.0),
                );
            }
            for (code, found) in found {
                let site = Site {
                    code,
                    call: found.call,
                    is_planted: false,
                    condition: OnceCell::new(),
                    filtering: None,
                };
                active.sites.entry(code.in_process(found.address)).or_insert(site);
                active.has_had_site = true;
            }
        }
        self.update_traps();
        displaced.into_iter().for_each(|address| self.release_trap(address));
        self.explain_inner_breakpoints();
    }

    fn update_traps(&mut self) {
        let mut all = std::mem::take(&mut self.breakpoints.active);
        for active in &mut all {
            // A program on disk has places for breakpoints, but nothing to plant them in.
            let wanted = active.definition.enabled && !active.spent && !self.threads.is_empty();
            active.sites.retain(|&address, site| {
                match (std::mem::replace(&mut site.is_planted, wanted), wanted) {
                    (true, false) => self.release_trap(address),
                    (false, true) => return self.hold_trap(address).is_ok(),
                    _ => {}
                }
                true
            });
        }
        let caught = all.iter().filter(|active| active.definition.enabled).map(|active| {
            match &active.definition.location {
                Location::FloatError { kinds, .. } => float::bits(kinds),
                _ => 0,
            }
        });
        self.target.trap_float_errors(caught.fold(0, |all, own| all | own));
        self.breakpoints.active = all;
    }

    /// The breakpoints at `address` whose conditions hold, by index, with the error of any that failed.
    fn satisfied(&self, thread: ThreadId, address: u64) -> Vec<(usize, Option<anyhow::Error>)> {
        let sites = self.breakpoints.active.iter().enumerate().filter_map(|(index, active)| {
            Some((index, &active.definition, active.sites.get(&address).filter(|site| site.is_planted)?))
        });
        let verdicts = sites.map(|(index, Breakpoint { item, condition, .. }, site)| {
            let of_item = item.map(|item| self.at_site(thread, site, |context| is_work_item(context, item)));
            let of_condition = || condition.as_ref().map(|text| self.holds(thread, site, text));
            (index, if matches!(of_item, None | Some(Ok(true))) { of_condition() } else { of_item })
        });
        verdicts
            .filter(|(_, verdict)| !matches!(verdict, Some(Ok(false))))
            .map(|(index, verdict)| (index, verdict.and_then(Result::err)))
            .collect()
    }

    pub(super) fn at_site<T>(
        &self,
        thread: ThreadId,
        site: &Site,
        look: impl FnOnce(&FrameContext) -> Result<T>,
    ) -> Result<T> {
        let activation = self.innermost(thread)?;
        let stack = self.stack_from(Some(thread), Unwound::new(activation));
        let viewpoint = Viewpoint::at(site.code, activation.pc, site.call);
        look(&FrameContext { frame: Some((0, activation)), viewpoint, ..self.context(&stack) })
    }

    fn holds(&self, thread: ThreadId, site: &Site, condition: &str) -> Result<bool> {
        self.at_site(thread, site, |context| {
            values::evaluate(site.parsed(condition, context)?, context)?.is_true(context)
        })
    }

    fn log_line(&self, thread: ThreadId, active: &Active, address: u64) -> Option<String> {
        let log = active.definition.log.as_ref()?;
        let line = self.at_site(thread, &active.sites[&address], |context| {
            let arguments: Vec<_> =
                log.arguments.iter().map(|text| context.evaluate(text)).collect::<Result<_>>()?;
            values::printf(&log.format, &arguments, context)
        });
        let line = line.unwrap_or_else(|error| format!("dprintf {}: {error}", active.definition.id));
        Some(if line.ends_with('\n') { line } else { line + "\n" })
    }

    /// Whether a hit would be a stop, without counting it.
    pub(super) fn would_stop(&self, thread: ThreadId, address: u64) -> bool {
        let satisfied = self.satisfied(thread, address);
        satisfied.iter().any(|(index, error)| {
            let active = &self.breakpoints.active[*index];
            error.is_some() || active.count.ignored_next() == 0 && active.definition.log.is_none()
        })
    }

    /// Counts a thread's arrival at `address`.
    pub(super) fn count_hit(&mut self, thread: ThreadId, address: u64) -> Option<Hit> {
        let mut hit = Hit { ids: Vec::new(), call: None };
        let mut is_miss = self.breakpoints.planted_at(address).is_some();
        for (index, error) in self.satisfied(thread, address) {
            let active = &mut self.breakpoints.active[index];
            let id = active.definition.id;
            if let Some(error) = error {
                active.count.force();
                let note = format!("the condition of breakpoint {id} cannot be evaluated: {error}");
                self.occurrences.push_back(Occurrence::Happened(Happening::Note(note)));
            } else if !active.count.take() {
                continue;
            } else if let Some(line) = self.log_line(thread, &self.breakpoints.active[index], address) {
                self.tell(Happening::Logged(line));
                is_miss = false;
                continue;
            }
            let active = &mut self.breakpoints.active[index];
            active.spent = active.definition.temporary;
            hit.ids.push(id);
            hit.call = hit.call.or(active.sites[&address].call);
        }
        if is_miss && hit.ids.is_empty() {
            self.note_miss(thread, address);
        }
        (!hit.ids.is_empty()).then(|| self.update_traps())?;
        Some(hit)
    }
}
