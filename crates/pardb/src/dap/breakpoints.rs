//! The editor's breakpoints. Each of its requests replaces a whole list.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use logging::LogError;
use serde_json::{Value, json};
use session::{Cell, Report};

use super::Adapter;
use super::wire::Fields;

/// While a breakpoint waits for its library, the ranks are asked this often at first, and then ever more rarely.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Breakpoints {
    /// By request and file: what the editor has asked for, and what it was told.
    lists: BTreeMap<String, Vec<(Value, Value)>>,
    /// When the ranks were last asked, and how long they are left alone.
    looked: Option<(Instant, Duration)>,
}

/// The arguments of `dprintf` for a message with expressions in braces.
fn log_arguments(message: &str) -> String {
    let (mut format, mut values, mut rest) = (String::new(), String::new(), message);
    let literal =
        |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('\n', r"\n");
    while let Some((before, (expression, after))) =
        rest.split_once('{').and_then(|own| Some((own.0, own.1.split_once('}')?)))
    {
        format += &(literal(before) + "%V");
        values += &format!(", ({expression})");
        rest = after;
    }
    format!("\"{format}{}\\n\"{values}", literal(rest))
}

impl Adapter {
    pub(super) fn set_breakpoints(&mut self, request: &str, arguments: &Value) -> Result<Value> {
        let file = if request == "setBreakpoints" { arguments["source"].text("path")? } else { "" };
        let key = format!("{request} {file}");
        let wanted =
            match &arguments[if request == "setExceptionBreakpoints" { "filters" } else { "breakpoints" }] {
                Value::Null => &Vec::new(),
                list => list.as_array().context("the breakpoints must be a list")?,
            };
        // Those that stay keep their numbers and their hits.
        let (mut kept, gone): (Vec<_>, _) = self
            .breakpoints
            .lists
            .remove(&key)
            .into_iter()
            .flatten()
            .partition(|own| wanted.contains(&own.0));
        gone.iter().filter_map(|own| own.1["id"].as_u64()).for_each(|id| {
            _ = self.session.quietly(&format!("delete {id}")).log_error("delete a breakpoint")
        });
        let mut list = Vec::new();
        for own in wanted {
            let known = kept.iter().position(|known| known.0 == *own).map(|at| kept.swap_remove(at).1);
            let refusal =
                |error| json!({"verified": false, "reason": "failed", "message": format!("{error:#}")});
            list.push((
                own.clone(),
                known.unwrap_or_else(|| self.add_breakpoint(file, own).unwrap_or_else(refusal)),
            ));
        }
        let answer = json!({"breakpoints": list.iter().map(|own| own.1.clone()).collect::<Value>()});
        self.breakpoints.lists.insert(key, list);
        self.breakpoints.looked = None;
        Ok(answer)
    }

    fn add_breakpoint(&mut self, file: &str, wanted: &Value) -> Result<Value> {
        anyhow::ensure!(self.configuration["noDebug"] != true, "the job was started without debugging");
        let given = |name| wanted.text(name).ok().filter(|text| !text.trim().is_empty());
        let condition = given("condition").map(|text| format!(" if {text}")).unwrap_or_default();
        let hits = given("hitCondition").map(|text| {
            text.trim()
                .trim_start_matches(['>', '=', ' '])
                .parse::<u64>()
                .map(|count| count.saturating_add((text.contains('>') && !text.contains('=')).into()))
        });
        let hits = hits.transpose().ok().context("a hit count is a number: the first hit that stops")?;
        let place = match given("name") {
            Some(name) => name.into(),
            None if file.is_empty() => String::new(),
            None => format!("'{file}':{}", wanted.number("line")?.saturating_add(1 - self.origin.line)),
        };
        let line =
            match (wanted.as_str(), given("dataId").and_then(|id| id.split_once(' ')), given("logMessage")) {
                (Some(filter), ..) => format!("catch {filter}"),
                (_, Some((ranks, expression)), _) => {
                    let letter = [("read", "r"), ("readWrite", "a")]
                        .into_iter()
                        .find(|own| wanted["accessType"] == own.0)
                        .map_or("", |own| own.1);
                    format!("[{ranks}] {letter}watch {expression}{condition}")
                }
                _ if place.is_empty() => bail!("the breakpoint has no place"),
                (.., Some(message)) => format!("dprintf {place}{condition},{}", log_arguments(message)),
                _ => format!("break {place}{condition}"),
            };
        let (reports, id) = (self.session.quietly(&line)?, self.session.last_breakpoint());
        hits.map(|count| self.session.quietly(&format!("ignore {id} {}", count.saturating_sub(1))))
            .transpose()?;
        let sites = reports
            .iter()
            .find_map(|report| if let Report::BreakpointSet(set) = report { Some(&set.sites) } else { None });
        Ok(match sites.map(|sites| sites.first()) {
            Some(None) => {
                json!({"id": id, "verified": false, "reason": "pending", "message": "nothing that is loaded has this place yet"})
            }
            first => self.verified(id.into(), first.flatten().map(|site| &site.frame)),
        })
    }

    pub(super) fn notice_deleted_breakpoints(&mut self) {
        let is_gone = |own: &mut (Value, Value)| {
            own.1["id"].as_u64().is_some_and(|id| !self.session.has_breakpoint(id))
        };
        for (_, told) in self.breakpoints.lists.values_mut().flat_map(|list| list.extract_if(.., is_gone)) {
            self.wire.event("breakpoint", json!({"reason": "removed", "breakpoint": told}));
        }
    }

    fn verified(&self, id: u64, frame: Option<&protocol::Frame>) -> Value {
        json!({"id": id, "verified": true, "line": frame.and_then(|own| own.line).map(|line| u64::from(line) + self.origin.line - 1)})
    }

    pub(super) fn verify_breakpoints(&mut self, has_stopped: bool) {
        let is_pending = |own: &(Value, Value)| own.1["reason"] == "pending";
        let is_due = self.breakpoints.looked.is_none_or(|(then, rest)| then.elapsed() >= rest)
            && !self.session.overview().running.is_empty();
        if !(has_stopped || is_due) || !self.breakpoints.lists.values().flatten().any(is_pending) {
            return;
        }
        let rest =
            self.breakpoints.looked.map_or(LOOK_INTERVAL, |own| own.1.mul_f32(1.3).min(LONGEST_INTERVAL));
        self.breakpoints.looked = Some((Instant::now(), rest));
        let Some(Report::Table(table)) =
            self.session.quietly("info breakpoints").ok().and_then(|mut all| all.pop())
        else {
            return;
        };
        for (_, cells) in &table.rows {
            let [Cell::Number(id), _, Cell::Frame(frame), ..] = &cells[..] else { continue };
            let now = self.verified(*id, Some(frame));
            for own in self
                .breakpoints
                .lists
                .values_mut()
                .flatten()
                .filter(|own| is_pending(own) && own.1["id"] == *id)
            {
                own.1 = now.clone();
                self.wire.event("breakpoint", json!({"reason": "changed", "breakpoint": now}));
            }
        }
    }
}
