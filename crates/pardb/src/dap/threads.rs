//! Groups of ranks as the editor's threads: their stacks, stops and steps.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use protocol::{Frame, Owner, Parts, Reason, base_name};
use ranks::RankSet;
use serde_json::{Value, json};
use session::{Report, Verdict, Whereabouts};

use super::Adapter;
use super::variables::Handle;
use super::wire::Fields;
use crate::render::{self, Text};

/// Beyond this, the smallest groups share one thread.
const THREAD_LIMIT: usize = 200;

#[derive(Default)]
pub struct Threads {
    groups: Vec<Group>,
    /// A set of ranks keeps its number.
    ids: BTreeMap<RankSet, u64>,
    /// Why ranks have failed.
    causes: Vec<(RankSet, String)>,
    pub is_stale: bool,
    pub has_job: bool,
}

#[derive(Clone, PartialEq)]
struct Group {
    id: u64,
    ranks: RankSet,
    /// Absent while they run.
    place: Option<(Reason, Whereabouts)>,
}

impl Threads {
    pub fn list(&self) -> Value {
        let thread = |group: &Group| {
            let place = group.place.as_ref().map(|(_, own)| match (&own.call, own.frames.first()) {
                (Some(Frame { function: Some(call), .. }), Some(frame)) => format!("{call}, from {frame}"),
                (_, frame) => frame.map_or("elsewhere".into(), Frame::to_string),
            });
            json!({"id": group.id, "name": format!("{}: {}", group.ranks.named_briefly(), place.unwrap_or("running".into()))})
        };
        json!({"threads": self.groups.iter().map(thread).collect::<Value>()})
    }

    fn named(&self, arguments: &Value) -> Result<&Group> {
        let id = arguments.number("threadId")?;
        self.groups.iter().find(|group| group.id == id).with_context(|| format!("there is no thread {id}"))
    }

    fn group(&mut self, ranks: RankSet, place: Option<(Reason, Whereabouts)>) -> Group {
        let next = self.ids.len() as u64 + 1;
        Group { id: *self.ids.entry(ranks.clone()).or_insert(next), ranks, place }
    }
}

impl Adapter {
    /// Brings the editor up to date.
    pub(super) fn tell_changes(&mut self) {
        if !self.is_configured {
            return;
        }
        let (stops, overview) = (std::mem::take(&mut self.heard.borrow_mut().stops), self.session.overview());
        let fresh = RankSet::union_of(
            stops
                .iter()
                .flat_map(|stop| &stop.groups)
                .filter(|own| own.reason.is_some())
                .map(|own| &own.ranks),
        );
        self.threads.causes.retain(|own| !own.0.overlaps(&fresh));
        let causes =
            stops.into_iter().flat_map(|stop| stop.groups).filter_map(|own| Some((own.ranks, own.cause?)));
        self.threads.causes.extend(causes);
        let (was_stale, known) = (
            std::mem::take(&mut self.threads.is_stale),
            RankSet::union_of(self.threads.groups.iter().map(|own| &own.ranks)),
        );
        self.verify_breakpoints(!fresh.is_empty());
        if was_stale || !fresh.is_empty() || known != overview.running.union(&overview.held()) {
            self.regroup(&overview, &fresh);
        }
        was_stale.then(|| self.wire.event("invalidated", json!({"areas": ["variables"]})));
        let is_over = overview.status.is_some() || !self.session.has_job() || self.session.wants_to_quit();
        if std::mem::replace(&mut self.threads.has_job, !is_over) && is_over {
            overview.status.inspect(|status| self.wire.event("exited", json!({"exitCode": status})));
            self.wire.event("terminated", json!({}));
        }
    }

    fn regroup(&mut self, overview: &session::Overview, fresh: &RankSet) {
        let mut held = Vec::new();
        for (ranks, place) in self.session.places() {
            for (ranks, reason) in overview.stopped.within(&ranks) {
                // The focus is how the user takes a rank out of its group.
                let parts = [ranks.intersection(&overview.focus), ranks.without(&overview.focus)];
                held.extend(
                    parts
                        .into_iter()
                        .filter(|own| !own.is_empty())
                        .map(|own| (own, (reason.clone(), place.clone()))),
                );
            }
        }
        held.sort_by_key(|(ranks, (reason, _))| {
            (
                reason.failure().is_none(),
                *reason == Reason::Interrupt,
                !ranks.overlaps(&overview.focus),
                ranks.first(),
            )
        });
        let rest = RankSet::union_of(held.split_off(THREAD_LIMIT.min(held.len())).iter().map(|own| &own.0));
        held.extend(
            (!rest.is_empty())
                .then(|| (rest, (Reason::Interrupt, Whereabouts { frames: Vec::new(), call: None }))),
        );
        let mut groups: Vec<_> =
            held.into_iter().map(|(ranks, place)| self.threads.group(ranks, Some(place))).collect();
        let old = std::mem::take(&mut self.threads.groups);
        // A group that is stepping stays one.
        let mut running = overview.running.clone();
        for own in old.iter().filter(|own| own.ranks.without(&overview.running).is_empty()) {
            running.remove(&own.ranks);
            groups.push(Group { place: None, ..own.clone() });
        }
        groups.extend((!running.is_empty()).then(|| self.threads.group(running, None)));
        let find = |all: &[Group], id| all.iter().find(|own| own.id == id).cloned();
        for own in old.iter().filter(|own| find(&groups, own.id).is_none()) {
            self.wire.event("thread", json!({"reason": "exited", "threadId": own.id}));
        }
        let mut stopped = Vec::new();
        for own in &groups {
            let before = find(&old, own.id);
            before
                .is_none()
                .then(|| self.wire.event("thread", json!({"reason": "started", "threadId": own.id})));
            match &own.place {
                Some((reason, _)) if before.as_ref() != Some(own) || own.ranks.overlaps(fresh) => {
                    stopped.push((own, reason))
                }
                None if before.is_some_and(|before| before.place.is_some()) => {
                    self.wire.event("continued", json!({"threadId": own.id, "allThreadsContinued": false}))
                }
                _ => {}
            }
        }
        // Some editors follow the last stop, whatever it hints.
        stopped
            .into_iter()
            .enumerate()
            .rev()
            .for_each(|(index, (own, reason))| self.tell_stop(own, reason, index > 0));
        self.handles.retain(|_| !groups.iter().all(|own| own.place.is_none()));
        self.threads.groups = groups;
    }

    fn tell_stop(&self, group: &Group, reason: &Reason, keeps_focus: bool) {
        let (word, ids) = match reason {
            Reason::Breakpoint(ids) => ("breakpoint", Some(ids)),
            Reason::Watchpoint(ids) => ("data breakpoint", Some(ids)),
            Reason::Step | Reason::Called => ("step", None),
            Reason::Interrupt => ("pause", None),
            _ => ("exception", None),
        };
        let text = (word == "exception").then(|| render::failure_name(reason));
        self.wire.event("stopped", json!({"reason": word, "threadId": group.id, "hitBreakpointIds": ids, "text": text, "description": text, "preserveFocusHint": keeps_focus}));
    }

    pub(super) fn start_job(&mut self, line: &str) -> Result<Value> {
        self.threads.has_job = true;
        self.session.quietly(line).map(|_| Value::Null)
    }

    pub(super) fn resume(&mut self, request: &str, arguments: &Value) -> Result<Value> {
        // The group may have changed its ranks since the editor heard of it, but it must have existed.
        let id = arguments.number("threadId")?;
        anyhow::ensure!((1..=self.threads.ids.len() as u64).contains(&id), "there is no thread {id}");
        let is_whole = request == "continue" && arguments["singleThread"] != true;
        let ranks =
            if is_whole { self.session.overview().all } else { self.threads.named(arguments)?.ranks.clone() };
        let command = match (request, arguments["granularity"] == "instruction") {
            ("next", true) => "nexti",
            ("stepIn", true) => "stepi",
            ("stepIn", _) => "step",
            ("stepOut", _) => "finish",
            _ => request,
        };
        self.session.quietly(&format!("[{ranks}] {command} &"))?;
        self.threads
            .groups
            .iter_mut()
            .filter(|own| own.ranks.overlaps(&ranks))
            .for_each(|own| own.place = None);
        self.handles.retain(|_| !self.threads.groups.iter().all(|own| own.place.is_none()));
        Ok(if request == "continue" { json!({"allThreadsContinued": is_whole}) } else { Value::Null })
    }

    /// A pause is how the user asks why a job does not end, so a deadlock is explained.
    pub(super) fn pause(&mut self) -> Result<Value> {
        let waits = self.session.is_waiting_in_mpi().then(|| self.session.quietly("why").ok()).flatten();
        self.session.quietly("interrupt -a")?;
        for report in waits
            .iter()
            .flatten()
            .filter(|own| matches!(own, Report::Hang(hang) if hang.verdict == Verdict::Deadlock))
        {
            let text = Text::new(false).render(report, self.heard.borrow().size);
            self.wire.event("output", json!({"category": "console", "output": text}));
        }
        Ok(Value::Null)
    }

    pub(super) fn exception_info(&self, arguments: &Value) -> Result<Value> {
        let group = self.threads.named(arguments)?;
        let reason = &group.place.as_ref().context("those ranks are running")?.0;
        let cause = self.threads.causes.iter().find(|own| own.0.overlaps(&group.ranks)).map(|own| &own.1);
        let is_failure = reason.failure().is_some() || matches!(reason, Reason::Signal(_));
        let name = if is_failure {
            render::failure_name(reason)
        } else {
            cause.map(|_| "exception".into()).context("those ranks have no exception")?
        };
        Ok(json!({"exceptionId": name, "description": cause, "breakMode": "always"}))
    }

    pub(super) fn stack_trace(&mut self, arguments: &Value) -> Result<Value> {
        let Group { ranks, place, .. } = self.threads.named(arguments)?.clone();
        let frames = place.map(|own| own.1.frames).unwrap_or_default();
        let (start, count) = (
            arguments.number("startFrame").unwrap_or(0),
            arguments.number("levels").ok().filter(|&count| count > 0),
        );
        let mut listed = Vec::new();
        for (callers, frame) in
            (0..).zip(&frames).skip(start as usize).take(count.unwrap_or(u64::MAX) as usize)
        {
            let scope = Parts { callers, ..Parts::default() };
            let counter = Parts { expression: Some("(unsigned long) $pc".into()), count: 1, ..scope.clone() };
            let address = (callers == 0)
                .then(|| self.session.parts(&RankSet::one(ranks.first()?), counter).ok()?.pop())
                .flatten();
            let address =
                address.and_then(|own| own.variable.values.iter().next()?.1.to_string().parse::<u64>().ok());
            listed.push(json!({
                "id": self.handle(Handle::Parts(ranks.clone(), scope)),
                "name": render::short_name(frame.name().unwrap_or("??")),
                "source": frame.file.as_ref().map(|file| self.source_of(file, &ranks)),
                "line": frame.line.map_or(0, |line| u64::from(line) + self.origin.line - 1),
                "column": frame.line.map_or(0, |_| self.origin.column),
                "presentationHint": if frame.owner == Owner::Program { "normal" } else { "subtle" },
                "instructionPointerReference": address.map(|address| format!("{address:#x}")),
            }));
        }
        Ok(json!({"stackFrames": listed, "totalFrames": frames.len()}))
    }

    /// The editor opens a file by itself, unless only another node or a container has it.
    fn source_of(&mut self, file: &std::sync::Arc<str>, ranks: &RankSet) -> Value {
        let is_here = |path: &String| std::path::Path::new(path).is_file();
        let path = Some(file.to_string())
            .filter(is_here)
            .or_else(|| Some(self.session.source_text(file, ranks).ok()?.0));
        let number = path.as_ref().filter(|path| !is_here(path)).map(|_| {
            1 + self.sources.iter().position(|own| own.0 == *file).unwrap_or_else(|| {
                self.sources.push((file.clone(), ranks.clone()));
                self.sources.len() - 1
            })
        });
        let path = path.and_then(|path| std::path::absolute(path).ok());
        json!({"name": base_name(file), "path": path, "sourceReference": number, "presentationHint": path.is_none().then_some("deemphasize")})
    }

    pub(super) fn source(&mut self, arguments: &Value) -> Result<Value> {
        let number = arguments.number("sourceReference")?.checked_sub(1);
        let (file, ranks) = number
            .and_then(|index| self.sources.get(index as usize))
            .context("pardb has not found that source file")?;
        Ok(json!({"content": self.session.source_text(file, ranks)?.1.join("\n")}))
    }

    /// Addresses are those of the first group's first rank. What lies outside the function is marked as invalid.
    pub(super) fn disassemble(&mut self, arguments: &Value) -> Result<Value> {
        let digits = arguments.text("memoryReference")?.strip_prefix("0x");
        let address =
            digits.and_then(|own| u64::from_str_radix(own, 16).ok()).context("that is no address")?;
        let address = address.wrapping_add_signed(arguments["offset"].as_i64().unwrap_or(0));
        let held = self.threads.groups.iter().filter(|own| own.place.is_some());
        let all = held
            .filter_map(|own| own.ranks.first())
            .find_map(|rank| self.session.instructions(rank, address).ok());
        let all = all.unwrap_or_default();
        let (&(low, _), &(high, _)) =
            all.first().zip(all.last()).with_context(|| format!("there is no code at {address:#x}"))?;
        let first = (all.partition_point(|own| own.0 < address) as i64)
            .saturating_add(arguments["instructionOffset"].as_i64().unwrap_or(0));
        let instruction = |index: i64| match usize::try_from(index).ok().and_then(|index| all.get(index)) {
            Some((address, text)) => json!({"address": format!("{address:#x}"), "instruction": text}),
            None => {
                let address = if index < 0 {
                    low.wrapping_add_signed(index)
                } else {
                    high.wrapping_add_signed(index + 1 - all.len() as i64)
                };
                json!({"address": format!("{address:#x}"), "instruction": "", "presentationHint": "invalid"})
            }
        };
        let count = arguments.number("instructionCount")?.min(100_000) as i64;
        Ok(json!({"instructions": (first..first.saturating_add(count)).map(instruction).collect::<Value>()}))
    }
}
