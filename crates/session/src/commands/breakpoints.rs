//! The table of breakpoints, and the commands that change it.

use anyhow::{Context, Result, anyhow, bail};
use protocol::{Answer, Breakpoint, FloatError, Location, Printf, Query, Reason, Request};
use ranks::{Groups, RankSet};

use super::actions::Actions;
use super::locations::Filter;
use super::look::{printf, split_at_commas};
use super::{Call, number};
use crate::{BreakpointSet, Caveats, Cell, Report, Session, StopGroup, Table};

#[derive(Default)]
pub struct BreakpointTable {
    pub all: Vec<Breakpoint>,
    pub(crate) last_id: u32,
    /// The watchpoints that have no meaning in another run.
    pub(super) transient: Vec<u32>,
    pub(crate) actions: Actions,
}

impl BreakpointTable {
    fn get(&mut self, id: &str) -> Result<&mut Breakpoint> {
        let id = if id == "$bpnum" { self.last_id } else { number(id, "the number of a breakpoint")? };
        self.all
            .iter_mut()
            .find(|breakpoint| breakpoint.id == id)
            .with_context(|| format!("there is no breakpoint {id}"))
    }

    fn add(
        &mut self,
        location: Location,
        ranks: RankSet,
        temporary: bool,
        condition: Option<&str>,
        log: Option<Printf>,
    ) -> u32 {
        self.last_id += 1;
        let (id, condition) = (self.last_id, condition.map(str::to_owned));
        self.all.push(Breakpoint {
            id,
            location,
            ranks,
            enabled: true,
            temporary,
            condition,
            item: None,
            ignore: 0,
            ignore_serial: 0,
            log,
        });
        id
    }

    /// The breakpoints that `1 3-5` names, or all.
    pub(super) fn chosen(&mut self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for word in text.split_whitespace().filter(|word| *word != "breakpoints") {
            match word.split_once('-') {
                Some((first, last)) => {
                    let range = number(first, "the number of a breakpoint")?
                        ..=number(last, "the number of a breakpoint")?;
                    let inside: Vec<_> = self
                        .all
                        .iter()
                        .map(|breakpoint| breakpoint.id)
                        .filter(|id| range.contains(id))
                        .collect();
                    ids.extend(
                        Some(inside)
                            .filter(|inside| !inside.is_empty())
                            .with_context(|| format!("there is no breakpoint {word}"))?,
                    );
                }
                None => ids.push(self.get(word)?.id),
            }
        }
        Ok(if ids.is_empty() { self.all.iter().map(|breakpoint| breakpoint.id).collect() } else { ids })
    }

    fn remove_ranks(&mut self, ids: &[u32], ranks: &RankSet, job: &RankSet) {
        self.all.retain_mut(|breakpoint| {
            !ids.contains(&breakpoint.id) || {
                breakpoint.ranks.remove(ranks);
                breakpoint.ranks.overlaps(job)
            }
        });
    }
}

/// The images of devices, which have only some of a file's code, have no paths.
fn is_in_whole_file(site: &protocol::Site) -> bool {
    site.frame.module.as_ref().is_some_and(|module| !module.starts_with('['))
}

fn refuse_prefix(call: Call) -> Result<()> {
    if call.has_prefix {
        bail!(
            "this changes a breakpoint for all its ranks, so it takes no prefix; `[RANKS] delete N` takes it off some"
        );
    }
    Ok(())
}

impl Session {
    pub(crate) fn send_breakpoints(&mut self) -> Result<()> {
        self.request(Request::SetBreakpoints(self.breakpoints.all.clone())).map(drop)
    }

    /// The ranks that could ever stop at a breakpoint.
    fn possible_ranks(&self) -> RankSet {
        let known = self.job.as_ref().filter(|job| job.size.is_some()).map(|job| job.all());
        known.unwrap_or_else(RankSet::all).intersection(&self.wanted_ranks)
    }

    pub(super) fn break_command(&mut self, call: Call, temporary: bool) -> Result<()> {
        let (place, filter) = Filter::split(call.arguments)?;
        let location = self.location(call.with(place))?;
        self.set_breakpoint(call, location, temporary, filter, None)
    }

    pub(super) fn break_at_function(&mut self, call: Call, name: &str) -> Result<()> {
        let location = Location::Function { name: name.into(), file: None };
        self.set_breakpoint(call, location, false, Filter::default(), None)
    }

    pub(super) fn dprintf(&mut self, call: Call) -> Result<()> {
        let parts = split_at_commas(
            call.required("a location, a format and its values, as in: dprintf f,\"%d\\n\", n")?,
        );
        // A work-item has commas too.
        let format = parts.iter().position(|part| part.starts_with('"')).unwrap_or(1).max(1);
        let head = parts[..format].join(",");
        let (log, (place, filter)) = (printf(&parts[format..])?, Filter::split(&head)?);
        let location = self.location(call.with(place))?;
        log.arguments
            .iter()
            .try_for_each(|text| self.check_expression(call.ranks, &location, text, "value"))?;
        self.set_breakpoint(call, location, false, filter, Some(log))
    }

    /// Before another job begins.
    pub(super) fn forget_transient_watchpoints(&mut self) -> Result<()> {
        let ids = std::mem::take(&mut self.breakpoints.transient);
        self.breakpoints.all.retain(|own| !ids.contains(&own.id));
        if ids.is_empty() { Ok(()) } else { self.send_breakpoints() }
    }

    fn set_breakpoint(
        &mut self,
        call: Call,
        location: Location,
        temporary: bool,
        Filter { item, condition }: Filter,
        log: Option<Printf>,
    ) -> Result<()> {
        let condition = condition.as_deref();
        let noun = match location {
            Location::Exception { .. } => "catchpoint",
            _ if log.is_some() => "dprintf",
            _ => "breakpoint",
        };
        let ranks = call.prefix_or_all();
        let shown = ranks.intersection(&self.possible_ranks());
        if shown.is_empty() {
            bail!("--ranks leaves {} untraced", ranks.named());
        }
        self.check_condition(&ranks, &location, condition)?;
        let mut sites = self.sites(&ranks, &location, false)?;
        if sites.is_empty() && matches!(&location, Location::Line { file, .. } if file.ends_with(".py")) {
            bail!(
                "pardb cannot stop at a line of Python; break on a function that it calls, such as MPI_Barrier"
            );
        }
        // A GPU debugger tells of the same places as the engine, without their addresses.
        let known: Vec<_> =
            sites.iter().filter(|site| site.address != 0).map(|site| site.frame.clone()).collect();
        sites.retain(|site| site.address != 0 || !known.contains(&site.frame));
        let similar = sites.is_empty().then(|| self.similar_location(&ranks, &location)).flatten();
        let id = self.breakpoints.add(location.clone(), ranks, temporary, condition, log);
        self.breakpoints.get("$bpnum")?.item = item;
        self.send_breakpoints()?;
        if let (Location::Line { file, line }, true) = (&location, sites.is_empty())
            && self
                .sites(&shown, &Location::Line { file: file.clone(), line: 1 }, false)?
                .iter()
                .any(is_in_whole_file)
        {
            self.note(format!("{file} is loaded, but has no code from line {line} on"));
        }
        self.point_to_gpu_debugger(&location, &sites);
        let ranks = Some(shown).filter(|shown| !shown.contains(ranks::MAX_RANK));
        self.say(Report::BreakpointSet(BreakpointSet {
            noun,
            id,
            temporary,
            location: location.to_string(),
            ranks,
            sites,
            similar,
        }));
        Ok(())
    }

    pub(super) fn add_breakpoint(
        &mut self,
        location: Location,
        ranks: RankSet,
        temporary: bool,
        condition: Option<&str>,
    ) -> Result<u32> {
        let id = self.breakpoints.add(location, ranks, temporary, condition, None);
        self.send_breakpoints().map(|()| id)
    }

    fn check_condition(
        &mut self,
        ranks: &RankSet,
        location: &Location,
        condition: Option<&str>,
    ) -> Result<()> {
        condition.map_or(Ok(()), |condition| self.check_expression(ranks, location, condition, "condition"))
    }

    fn check_expression(
        &mut self,
        ranks: &RankSet,
        location: &Location,
        text: &str,
        role: &str,
    ) -> Result<()> {
        let query = match location {
            Location::Watch(watch) => {
                Query::CheckWatch { watch: watch.clone(), condition: Some(text.into()) }
            }
            _ => Query::CheckCondition { location: location.clone(), condition: text.to_owned() },
        };
        let (_, caveats) = self.ask_or_preview(&self.representative(ranks), None, query)?;
        caveats.errors.into_iter().next().map_or(Ok(()), |(_, error)| Err(anyhow!("bad {role}: {error}")))
    }

    pub(super) fn catch(&mut self, call: Call) -> Result<()> {
        let words: Vec<_> = call.arguments.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect();
        let options = match words[..] {
            [word @ ("throw" | "catch")] => {
                return self.set_breakpoint(
                    call,
                    Location::Exception { is_thrown: word == "throw" },
                    false,
                    Filter::default(),
                    None,
                );
            }
            ["fpe", ref options @ ..] => options,
            _ => bail!("`catch` takes `fpe`, `throw` or `catch`; `help catch` says more"),
        };
        let (named, ignored) =
            options.split_at(options.iter().position(|word| *word == "ignore").unwrap_or(options.len()));
        if ignored.len() == 1 {
            bail!("`ignore` needs the name of a function or a library");
        }
        let kind = |word: &&str| {
            // These are the words of gfortran's -ffpe-trap and of fenv.h.
            let word = match *word {
                "zero" | "divbyzero" => "divide",
                "nan" => "invalid",
                other => other,
            };
            let found = FloatError::ALL.into_iter().find(|kind| kind.word() == word);
            found.with_context(|| format!("`{word}` is not one of invalid, divide, overflow and underflow"))
        };
        let kinds = if named.is_empty() {
            FloatError::ALL[..3].into()
        } else {
            named.iter().map(kind).collect::<Result<_>>()?
        };
        let location = Location::FloatError {
            kinds,
            ignored: ignored.iter().skip(1).map(|name| (*name).to_owned()).collect(),
        };
        let ranks = call.prefix_or_all();
        let id = self.add_breakpoint(location.clone(), ranks, false, None)?;
        self.note(format!("catchpoint {id}: {location}"));
        Ok(())
    }

    pub(super) fn condition(&mut self, call: Call) -> Result<()> {
        refuse_prefix(call)?;
        let text = call.required("the number of a breakpoint")?;
        let (id, condition) =
            text.split_once(char::is_whitespace).map_or((text, None), |(id, rest)| (id, Some(rest.trim())));
        let Breakpoint { location, ranks, .. } = self.breakpoints.get(id)?.clone();
        if matches!(location, Location::FloatError { .. }) {
            bail!("`catch fpe` takes no condition; it can ignore functions and libraries");
        }
        self.check_condition(&ranks, &location, condition)?;
        self.breakpoints.get(id)?.condition = condition.map(str::to_owned);
        self.send_breakpoints()
    }

    pub(super) fn ignore(&mut self, call: Call) -> Result<()> {
        refuse_prefix(call)?;
        let (id, count) = call
            .arguments
            .split_once(char::is_whitespace)
            .context("this command needs a breakpoint and a count")?;
        self.set_ignore_count(id, number(count, "a count")?)
    }

    /// For `continue N`.
    pub(super) fn ignore_present_hits(&mut self, ranks: &RankSet, count: std::num::NonZeroU64) -> Result<()> {
        let reasons = self.job()?.stopped.within(ranks).into_iter();
        let hit = reasons.flat_map(|own| if let Reason::Breakpoint(ids) = own.1 { ids } else { Vec::new() });
        let ids = std::collections::BTreeSet::from_iter(hit);
        if ids.is_empty() {
            bail!("no rank stands at a breakpoint, so `continue` takes no count");
        }
        ids.into_iter().try_for_each(|id| self.set_ignore_count(&id.to_string(), count.get() - 1))
    }

    fn set_ignore_count(&mut self, id: &str, count: u64) -> Result<()> {
        let breakpoint = self.breakpoints.get(id)?;
        (breakpoint.ignore, breakpoint.ignore_serial) = (count, breakpoint.ignore_serial + 1);
        let id = breakpoint.id;
        self.send_breakpoints()?;
        self.note(format!(
            "each rank will pass breakpoint {id} {count} time{}",
            if count == 1 { "" } else { "s" }
        ));
        Ok(())
    }

    pub(super) fn delete(&mut self, call: Call) -> Result<()> {
        let ids = self.breakpoints.chosen(call.arguments)?;
        if call.arguments.is_empty() && !ids.is_empty() && !self.confirm("Delete all breakpoints?") {
            return Ok(());
        }
        self.delete_breakpoints(&ids, call)
    }

    fn delete_breakpoints(&mut self, ids: &[u32], call: Call) -> Result<()> {
        let ranks = &call.prefix_or_all();
        self.breakpoints.remove_ranks(ids, ranks, &self.possible_ranks());
        self.send_breakpoints()
    }

    pub(super) fn clear(&mut self, call: Call) -> Result<()> {
        let (location, all) = (self.location(call)?, RankSet::all());
        let places = self.sites(&all, &location, false)?;
        let mut ids = Vec::new();
        for Breakpoint { id, location: own, .. } in self.breakpoints.all.clone() {
            ids.extend(
                (own == location || self.sites(&all, &own, false)?.iter().any(|site| places.contains(site)))
                    .then_some(id),
            );
        }
        if ids.is_empty() {
            bail!("there is no breakpoint at {location}");
        }
        self.delete_breakpoints(&ids, call)
    }

    pub(super) fn enable(&mut self, call: Call, enabled: bool) -> Result<()> {
        refuse_prefix(call)?;
        if let (word @ ("once" | "count" | "delete"), _) = super::split_word(call.arguments) {
            bail!("`enable {word}` is not supported; `tbreak` stops once");
        }
        let ids = self.breakpoints.chosen(call.arguments)?;
        self.breakpoints
            .all
            .iter_mut()
            .filter(|own| ids.contains(&own.id))
            .for_each(|own| own.enabled = enabled);
        self.send_breakpoints()
    }

    /// A temporary breakpoint is gone for each rank that has stopped at it.
    pub(crate) fn spend_temporary_breakpoints(&mut self, groups: &[StopGroup]) -> Result<()> {
        let mut has_changed = false;
        for group in groups {
            let ended: Vec<_> =
                group.watched.iter().filter(|own| own.new.is_empty()).map(|own| own.id).collect();
            has_changed |= !ended.is_empty();
            self.breakpoints.remove_ranks(&ended, &group.ranks, &self.possible_ranks());
            let Some(Reason::Breakpoint(hit)) = &group.reason else { continue };
            let temporary = self.breakpoints.all.iter().filter(|own| own.temporary && hit.contains(&own.id));
            let ids: Vec<_> = temporary.map(|own| own.id).collect();
            has_changed |= !ids.is_empty();
            self.breakpoints.remove_ranks(&ids, &group.ranks, &self.possible_ranks());
        }
        if has_changed { self.send_breakpoints() } else { Ok(()) }
    }

    pub(super) fn info_breakpoints(&mut self, call: Call) -> Result<()> {
        let ids = self.breakpoints.chosen(call.arguments)?;
        let (answers, caveats) = self.ask_or_preview(&RankSet::all(), None, Query::Breakpoints)?;
        let mut rows = Vec::new();
        for own in self.breakpoints.all.iter().filter(|own| ids.contains(&own.id)) {
            let sites = answers.select(|answer| match answer {
                Answer::Site { breakpoint, site } if *breakpoint == Some(own.id) => Some(site.clone()),
                _ => None,
            });
            let mut counts = answers.select(|answer| match *answer {
                Answer::Hits { breakpoint, count, ignore, ref method }
                    if breakpoint == own.id && !caveats.from_file =>
                {
                    Some((Some(count), ignore, method.clone()))
                }
                _ => None,
            });
            let last = |&(id, count): &(u32, u64)| (id == own.id).then_some((Some(count), 0, None));
            self.job.iter().for_each(|job| counts.merge(job.last_hits.select(last)));
            if counts.is_empty() {
                counts = Groups::from_iter([(
                    own.ranks.intersection(&self.possible_ranks()),
                    (None, own.ignore, None),
                )]);
            }
            for (ranks, &(hits, ignore, ref method)) in counts.by_rank() {
                let own_sites = if caveats.from_file || !ranks.overlaps(&answers.ranks()) {
                    sites.within(&RankSet::one(sites.ranks().first().unwrap_or(0)))
                } else {
                    sites.within(ranks)
                };
                let places = own_sites.within(&RankSet::one(own_sites.ranks().first().unwrap_or(0))).len();
                let place = own_sites.iter().next().map_or(
                    if matches!(own.location, Location::FloatError { .. } | Location::Watch(_)) {
                        Cell::Empty
                    } else {
                        "pending".into()
                    },
                    |(_, site)| Cell::Frame(site.frame.clone()),
                );
                let cells = vec![
                    Cell::Number(own.id.into()),
                    own.location.to_string().into(),
                    place,
                    if matches!(own.location, Location::Watch(_)) {
                        Cell::Empty
                    } else {
                        Cell::Number(if self.settings.gpu.is_some() { places } else { own_sites.len() } as u64)
                    },
                    Cell::Flag(own.enabled),
                    Cell::Flag(own.temporary),
                    hits.map_or(Cell::Empty, Cell::Number),
                    if ignore > 0 { Cell::Number(ignore) } else { Cell::Empty },
                    own.item.map_or(Cell::Empty, |item| item.to_string().into()),
                    own.condition.clone().unwrap_or_default().into(),
                    own.log
                        .as_ref()
                        .map_or_else(
                            || self.breakpoints.actions.text(own.id),
                            |log| {
                                format!(
                                    "printf {}",
                                    [std::slice::from_ref(&log.format), &log.arguments].concat().join(", ")
                                )
                            },
                        )
                        .into(),
                    method.clone().map_or(Cell::Empty, Cell::from),
                ];
                rows.push((
                    if ranks.contains(ranks::MAX_RANK) { RankSet::default() } else { ranks.clone() },
                    cells,
                ));
            }
        }
        let columns = &[
            "id",
            "location",
            "frame",
            "places",
            "enabled",
            "temporary",
            "hits",
            "ignore",
            "workitem",
            "condition",
            "commands",
            "method",
        ];
        self.say(Report::Table(Table { kind: "breakpoints", columns, rows, caveats: Caveats::default() }));
        Ok(())
    }
}
