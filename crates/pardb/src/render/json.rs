//! Reports as scripts read them: one object a line.

use protocol::{Ending, Frame, FrameKind, Reason, Signal, Stream, Value as Shown, VariableKind};
use ranks::{Groups, RankSet};
use serde_json::{Map, Value, json};
use session::{Caveats, Cell, Hang, Named, Numbered, Peer, Report, Spot, Stacks, Standing, StopGroup};

pub const JSON_START: &str = r#"{"kind":"start","format":1}"#;

/// The most groups that a `hang`, a `value` or a `stats` lists.
const GROUP_LIMIT: usize = 1000;

/// The fields of all the objects, without those that are unknown.
fn merged<const N: usize>(parts: [Value; N]) -> Value {
    let fields = parts
        .into_iter()
        .filter_map(|part| if let Value::Object(fields) = part { Some(fields) } else { None });
    fields.flatten().filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>().into()
}

fn ranks_field(ranks: &RankSet) -> Value {
    json!({"ranks": (!ranks.is_empty()).then(|| ranks.to_string())})
}

fn frame(frame: &Frame) -> Value {
    merged([json!({
        "function": frame.function.as_deref(),
        "file": frame.file.as_deref(),
        "line": frame.line,
        "module": frame.module.as_deref(),
        "kernel": frame.kernel.as_deref(),
        "inlined": (frame.kind == FrameKind::Inlined).then_some(true),
        "region": frame.is_region.then_some(true), "tail_call": (frame.kind == FrameKind::TailCall).then_some(true),
    })])
}

fn value_groups(values: &Groups<Shown>) -> Vec<(RankSet, Value)> {
    values.iter().map(|(ranks, value)| (ranks.clone(), json!({"value": value.to_string()}))).collect()
}

/// The `groups` of a report: its answers and its errors, with running ranks marked.
fn groups(answers: Vec<(RankSet, Value)>, caveats: &Caveats) -> Value {
    let errors = caveats.errors.iter().map(|(ranks, error)| {
        // `json` moves such a group out of the list.
        let is_omitted = error.kind == protocol::ErrorKind::Omitted;
        (ranks.clone(), merged([json!({"error": error.message, "is_omitted": is_omitted.then_some(true)})]))
    });
    let mut all: Vec<_> = answers.into_iter().chain(errors).collect();
    all.sort_by_key(|group| group.0.first());
    let group = |(ranks, fields): (RankSet, Value)| {
        let running = Some(ranks.intersection(&caveats.running)).filter(|running| !running.is_empty());
        merged([
            ranks_field(&ranks),
            fields,
            json!({"running": running.map(|running| running.to_string()), "from_file": caveats.from_file.then_some(true)}),
        ])
    };
    all.into_iter().map(group).collect()
}

fn variables(variables: &[Named]) -> Value {
    variables
        .iter()
        .map(|one| merged([json!({"name": one.name}), limited_values(&one.values, &Caveats::default())]))
        .collect()
}

fn task(task: &protocol::Task) -> Value {
    json!({
        "device": task.device.number,
        "device_name": task.device.name,
        "kernel": &*task.kernel,
        "workitem": task.item.as_ref().ok().map(|item| item.0),
        "no_workitem": task.item.as_ref().err(),
        "submitted": (!task.submitted.is_empty()).then(|| task.submitted.iter().map(frame).collect::<Value>()),
    })
}

fn spot(spot: &Spot, variables_field: &str) -> Value {
    let tasks: Vec<_> = spot.tasks.iter().map(|(ranks, own)| (ranks.clone(), task(own))).collect();
    // What all ranks of the group have in common stands in the group itself.
    let mut shared = tasks.first().and_then(|first| first.1.as_object().cloned()).unwrap_or_default();
    shared.retain(|name, value| tasks.iter().all(|own| own.1[name] == *value));
    let own = json!({
        "frame": frame(&spot.place.frame),
        "call": spot.place.call.as_deref(),
        "instruction": spot.place.instruction,
        "thread": (spot.threads.len() == 1).then_some(spot.place.thread),
        variables_field: variables(&spot.variables),
        "history": spot.history.filter(|_| !spot.returned.is_empty()),
        "returned": (!spot.returned.is_empty()).then(|| groups(value_groups(&spot.returned), &Caveats::default())),
        "tasks": (tasks.len() > 1).then(|| groups(tasks, &Caveats::default())),
    });
    merged([own, shared.into()])
}

fn ending(ending: Ending) -> Value {
    match ending {
        Ending::Exited(code) => json!({"code": code}),
        Ending::Killed(signal) => json!({"signal": signal.to_string()}),
    }
}

fn watched(own: &session::Watched) -> Value {
    let side = |values: &Groups<Shown>| {
        (!values.is_empty()).then(|| groups(value_groups(values), &Caveats::default()))
    };
    merged([
        json!({"id": own.id, "expression": own.expression, "old": side(&own.old), "new": side(&own.new), "by": own.origin}),
    ])
}

/// The `groups`, and whose answers are left out of them. `answers` has those first that matter most.
fn limited(mut answers: Vec<(RankSet, Value)>, caveats: &Caveats) -> Value {
    let (count, rest) = (answers.len(), answers.split_off(GROUP_LIMIT.min(answers.len())));
    let omitted =
        (!rest.is_empty()).then(|| RankSet::union_of(rest.iter().map(|group| &group.0)).to_string());
    json!({"groups": groups(answers, caveats), "summary": omitted.as_ref().map(|_| format!("{GROUP_LIMIT} of {count} groups are listed")), "omitted": omitted})
}

fn limited_values(values: &Groups<Shown>, caveats: &Caveats) -> Value {
    let odd = (values.len() > GROUP_LIMIT)
        .then(|| protocol::Spread::of(values))
        .flatten()
        .map(|spread| spread.outliers.ranks())
        .unwrap_or_default();
    let mut all = value_groups(&values.select(|value| Some(value.clone()).filter(|own| !own.is_summary())));
    all.sort_by_key(|group| (!group.0.overlaps(&odd), group.0.first()));
    let (mut fields, summed) = (limited(all, caveats), values.ranks_where(Shown::is_summary));
    if !summed.is_empty() {
        let texts: Vec<_> =
            values.iter().filter(|own| own.1.is_summary()).map(|own| own.1.to_string()).collect();
        let summary = format!("the {} ranks that are not listed have {}", summed.len(), texts.join(" or "));
        fields = merged([fields, json!({"summary": summary, "omitted": summed.to_string()})]);
    }
    fields
}

fn stats(own: &protocol::Stats) -> Value {
    let number = |own: protocol::Extreme| {
        own.exact.and_then(serde_json::Number::from_i128).map_or(json!(own.near.0), Value::Number)
    };
    merged([
        json!({"count": own.count, "min": own.min.map(number), "max": own.max.map(number), "mean": (own.finite() > 0).then_some(own.mean.0), "nan": own.nan, "inf": own.inf}),
        json!({"first_nan": own.first_nan, "first_inf": own.first_inf}),
    ])
}

fn picture(own: &protocol::Picture) -> Value {
    let axes: Value = own
        .axes
        .iter()
        .map(|axis| json!({"first": axis.first, "count": axis.count, "cells": axis.cells}))
        .collect();
    json!({"axes": axes, "values": own.cells.iter().map(|cell| json!((!cell.is_tainted && cell.low <= cell.high).then_some(cell.mean.0))).collect::<Value>()})
}

fn stop_group(group: &StopGroup) -> (RankSet, Value) {
    let (reason, details) = match &group.reason {
        None => ("running", Value::Null),
        Some(Reason::Breakpoint(ids)) => ("breakpoint", json!({"breakpoints": ids})),
        Some(Reason::Watchpoint(ids)) => ("watchpoint", json!({"breakpoints": ids})),
        Some(Reason::Step | Reason::Called) => ("step", Value::Null),
        Some(Reason::Interrupt) => ("interrupt", Value::Null),
        Some(Reason::Signal(signal)) => {
            (if *signal == Signal::ABRT { "abort" } else { "signal" }, json!({"signal": signal.to_string()}))
        }
        Some(Reason::Abort(code)) => ("abort", json!({"code": code})),
        Some(Reason::MpiError(_)) => ("mpi-error", Value::Null),
        Some(Reason::Sanitizer) => ("sanitizer", Value::Null),
        Some(Reason::FloatError) => ("signal", json!({"signal": Signal::FPE.to_string()})),

        Some(Reason::Ended(how) | Reason::Dying(how)) => ("exit", ending(*how)),
        Some(Reason::Released) => ("exit", Value::Null),
        Some(Reason::Lost(why)) => ("lost", json!({"error": format!("lost: {why}")})),
    };
    let place = group.spot.as_ref().map_or(Value::Null, |own| {
        own.as_ref().map_or_else(|error| json!({"error": error}), |own| spot(own, "args"))
    });
    let failure = group.failure.as_ref().map_or(Value::Null, |own| json!({"host": (!own.hosts.is_empty()).then(|| own.hosts.join(",")), "locals": variables(&own.locals)}));
    (
        group.ranks.clone(),
        merged([
            json!({"reason": reason}),
            details,
            json!({"cause": group.cause, "watched": (!group.watched.is_empty()).then(|| group.watched.iter().map(watched).collect::<Value>())}),
            place,
            failure,
        ]),
    )
}

fn standing(own: &Standing) -> Value {
    let peer = match own.peer {
        Some(Peer::Rank(rank)) => Some(rank),
        _ => None,
    };
    json!({
    "call": own.call.as_deref(),
    "peer": peer,
    "any_source": (own.peer == Some(Peer::Any)).then_some(true),
    "root": own.root,
    "tag": own.tag,
    "bytes": own.bytes,
    "communicator": own.comm,
    "frame": own.frame.as_ref().map(frame),
    "request": own.request.as_ref().map(|(call, place)| json!({"call": &**call, "frame": frame(place)})),
    "waits_for": (!own.waits_for.is_empty()).then(|| own.waits_for.to_string()),
    "doing": own.doing,
    })
}

fn hang(hang: &Hang) -> Value {
    // The culprits come first in this order, so they are the last to be left out.
    let standings = hang.standings.iter().map(|(ranks, own)| (ranks.clone(), standing(own)));
    let verdict = json!({
        "verdict": hang.verdict.word(),
        "culprits": hang.culprits.to_string(),
        "deadlocked": (!hang.deadlocked.is_empty()).then(|| hang.deadlocked.to_string()),
        "message": hang.sentences.join(" "),
    });
    merged([verdict, limited(standings.collect(), &Caveats::default())])
}

fn stacks(report: &Stacks) -> Vec<(RankSet, Value)> {
    let all: Vec<_> = report.variables.iter().collect();
    // Which frame is selected is no part of a stack's meaning.
    let stacks = report.stacks.select(|stack| Some(protocol::Stack { selected_level: 0, ..stack.clone() }));
    let group = |(ranks, stack): (RankSet, protocol::Stack)| {
        let of_frame = |depth: usize, kind| {
            let key = |variable: &protocol::Variable| {
                (variable.slot.thread, variable.slot.depth as usize, variable.slot.kind)
            };
            let rest = all[all.partition_point(|entry| key(entry.1) < (stack.thread, depth, kind))..]
                .iter()
                .copied();
            let named =
                Named::gather(rest.take_while(|entry| key(entry.1) == (stack.thread, depth, kind)), &ranks);
            (!named.is_empty()).then(|| variables(&named))
        };
        let frames = stack.frames.iter().zip((0..stack.frames.len()).rev()).map(|(own, depth)| {
            merged([frame(own), json!({"args": of_frame(depth, VariableKind::Argument), "locals": of_frame(depth, VariableKind::Local)})])
        });
        let fields = json!({"thread": stack.thread, "frames": frames.collect::<Value>(), "helper": stack.helper.then_some(true), "cut": stack.cut});
        (ranks, fields)
    };
    stacks.into_iter().map(group).collect()
}

fn cell(cell: &Cell) -> Value {
    match cell {
        Cell::Empty => Value::Null,
        Cell::Flag(flag) => json!(flag),
        Cell::Number(number) => json!(number),
        Cell::Text(text) => json!(text),
        Cell::Frame(own) => frame(own),
        Cell::WorkItems(all) => all
            .iter()
            .map(|(item, selected, thread)| {
                merged([json!({"workitem": item.map(|own| own.0), "selected": selected, "thread": thread})])
            })
            .collect(),
    }
}

pub fn json(report: &Report) -> String {
    let line = |kind: &str, mut fields: Value| {
        // Ranks whose answers did not fit have no group.
        let groups = fields.get_mut("groups").and_then(Value::as_array_mut).filter(|_| kind != "stop");
        let left_out = groups.and_then(|all| all.extract_if(.., |own| own["is_omitted"] == true).next());
        let omitted = left_out.map(|own| json!({"summary": own["error"], "omitted": own["ranks"]}));
        format!("{}\n", merged([json!({"kind": kind}), fields, omitted.unwrap_or_default()]))
    };
    let spots =
        |spots: &[Spot], field| spots.iter().map(|own| (own.ranks.clone(), spot(own, field))).collect();
    match report {
        Report::Style(_) | Report::Size(_) | Report::Appendix(_) => String::new(),
        Report::Diagnosis(own) => {
            let findings = own.findings.iter().map(|(ranks, own)| merged([json!({"code": own.code, "severity": own.severity.word(), "message": own.message, "fix": own.fix}), ranks_field(ranks)]));
            line("diagnosis", json!({"findings": findings.collect::<Value>(), "examined": own.examined}))
        }
        Report::Hang(own) => line("hang", hang(own)),
        Report::Pending(pending) => {
            let operations = pending.operations.iter().map(|(ranks, (own, (count, waiter)))| {
                (
                    ranks.clone(),
                    merged([standing(own), json!({"count": count, "waiting_in": waiter.as_deref()})]),
                )
            });
            line("mpi", json!({"groups": groups(operations.collect(), &pending.caveats)}))
        }
        Report::Stop(stop) => {
            let groups = groups(stop.groups.iter().map(stop_group).collect(), &Caveats::default());
            line("stop", json!({"groups": groups, "job": stop.job.map(ending)}))
        }
        Report::Frames(own, caveats) => line("frame", json!({"groups": groups(spots(own, "args"), caveats)})),
        Report::Stacks(own) => line("stacks", json!({"groups": groups(stacks(own), &own.caveats)})),
        Report::Value { expression, number, values, caveats } => {
            let number = match number {
                Numbered::History(number) => json!({"history": number}),
                Numbered::Display(number) => json!({"display": number}),
            };
            line(
                "value",
                merged([json!({"expression": expression}), number, limited_values(values, caveats)]),
            )
        }
        Report::Diff(diff) => {
            let variables = variables(&diff.variables);
            let listed = |names: &[String]| (!names.is_empty()).then(|| json!(names));
            line(
                "diff",
                json!({"variables": variables, "more_in": listed(&diff.omitted), "uncompared": listed(&diff.uncompared), "groups": groups(Vec::new(), &diff.caveats)}),
            )
        }
        Report::Stats(own) => {
            let mut all = own.ranks.by_rank();
            all.sort_by_key(|group| group.1.finite() == group.1.count);
            let all = all.into_iter().map(|(ranks, own)| (ranks.clone(), stats(own))).collect();
            line(
                "stats",
                merged([
                    json!({"expression": own.expression}),
                    limited(all, &own.caveats),
                    json!({"total": stats(&own.total)}),
                ]),
            )
        }
        Report::Plot(plot) => {
            let all = plot.pictures.iter().map(|(ranks, own)| (ranks.clone(), picture(own))).collect();
            line(
                "plot",
                json!({"expression": plot.expression, "over_ranks": plot.is_over_ranks, "groups": groups(all, &plot.caveats)}),
            )
        }
        Report::Variables { kind, spots: own, caveats } => {
            line(kind, json!({"groups": groups(spots(own, "variables"), caveats)}))
        }
        Report::Text { kind, texts, caveats } => line(
            kind,
            json!({"groups": groups(texts.iter().map(|(ranks, text)| (ranks.clone(), json!({"text": text}))).collect(), caveats)}),
        ),
        Report::Table(table) => {
            let fields = |cells: &[Cell]| {
                table.columns.iter().map(|&name| name.to_owned()).zip(cells.iter().map(cell)).collect()
            };
            let rows = table.rows.iter().map(|(ranks, cells)| (ranks.clone(), Value::Object(fields(cells))));
            line(table.kind, json!({"groups": groups(rows.collect(), &table.caveats)}))
        }
        Report::Listing(listing) => {
            let lines = listing
                .lines
                .iter()
                .map(|own| merged([json!({"line": own.number, "text": own.text}), ranks_field(&own.ranks)]));
            line("listing", json!({"file": listing.file, "lines": lines.collect::<Value>()}))
        }
        Report::BreakpointSet(set) => line(
            "breakpoint",
            json!({
                "id": set.id,
                "location": set.location,
                "ranks": set.ranks.as_ref().map(RankSet::to_string),
                "temporary": set.temporary,
                "pending": set.sites.is_empty(),
                "frames": set.sites.iter().map(|site| frame(&site.frame)).collect::<Value>(),
                "similar": set.similar,
            }),
        ),
        Report::Output(lines) => {
            let stream = |stream| match stream {
                Stream::Stdout => "stdout",
                Stream::Stderr => "stderr",
                Stream::Log => "log",
            };
            lines
                .iter()
                .map(|own| {
                    line(
                        "output",
                        merged([
                            json!({"stream": stream(own.stream), "text": &*own.text}),
                            ranks_field(&own.ranks),
                        ]),
                    )
                })
                .collect()
        }
        Report::Help(text) => line("text", json!({"text": text})),
        Report::Note(ranks, message) => {
            line("note", merged([json!({"message": message}), ranks_field(ranks)]))
        }
        Report::Error(message) => line("error", json!({"message": message})),
    }
}
