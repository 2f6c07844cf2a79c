//! Keeps the debugger's breakpoints like pardb's.

use anyhow::{Context, Result, bail};
use logging::LogError;
use protocol::{Answer, Breakpoint, Happening, Location, Site};
use serde_json::Value;

use crate::Bridge;
use crate::record::{Fields, quoted};

#[derive(Default)]
pub struct Breakpoints {
    /// What the debugger is still to be told.
    wanted: Option<Vec<Breakpoint>>,
    /// Each with the debugger's number, unless that has refused it.
    set: Vec<(Breakpoint, Option<u32>)>,
    pub is_guarded: bool,
    /// The number of the one on `MPI_Abort`.
    pub guard: Option<u32>,
}

impl Breakpoints {
    pub fn want<'a>(&mut self, breakpoints: impl Iterator<Item = &'a Breakpoint>) {
        self.wanted = Some(breakpoints.cloned().collect());
    }

    pub fn numbered(&self, number: u32) -> Option<&Breakpoint> {
        self.set.iter().find(|own| own.1 == Some(number)).map(|own| &own.0)
    }
}

/// The options that name a place. They begin with `--` for GDB/MI, and with `-` at the debugger's prompt.
pub fn place_of(location: &Location, dash: &str) -> Result<String> {
    Ok(match location {
        Location::Line { file, line } => format!("{dash}source {} {dash}line {line}", quoted(file)),
        Location::Function { name, file: Some(file) } => {
            format!("{dash}source {} {dash}function {}", quoted(file), quoted(name))
        }
        Location::Function { name, .. } => format!("{dash}function {}", quoted(name)),
        Location::Main => format!("{dash}function main"),
        _ => bail!("a rank under a GPU debugger cannot stop at `{location}`"),
    })
}

fn number_in(answer: &Value) -> Result<u32> {
    let made = answer.as_object().and_then(|fields| fields.values().next());
    made.and_then(|own| own.number("number")).context("the debugger has given it no number")
}

impl Bridge {
    pub(crate) fn update_breakpoints(&mut self) -> Result<()> {
        if self.breakpoints.is_guarded && self.breakpoints.guard.is_none() {
            self.breakpoints.guard =
                Some(number_in(&self.debugger.command("-break-insert -f --function PMPI_Abort")?)?);
        }
        let Some(wanted) = self.breakpoints.wanted.take() else { return Ok(()) };
        let mut old = std::mem::take(&mut self.breakpoints.set);
        for own in wanted {
            let before = old.iter().position(|known| known.0.id == own.id).map(|at| old.swap_remove(at));
            let mut number = before.as_ref().and_then(|before| before.1);
            if let Err(error) = self.update_breakpoint(&own, before.map(|before| before.0), &mut number) {
                self.news.push_back(Happening::Failure(format!("breakpoint {} is not set: {error}", own.id)));
                old.push((own.clone(), number.take()));
            }
            self.breakpoints.set.push((own, number));
        }
        // A temporary one may be gone already.
        old.into_iter().filter_map(|own| own.1).for_each(|number| {
            _ = self.debugger.command(&format!("-break-delete {number}")).log_error("delete a breakpoint")
        });
        Ok(())
    }

    fn update_breakpoint(
        &mut self,
        own: &Breakpoint,
        before: Option<Breakpoint>,
        number: &mut Option<u32>,
    ) -> Result<()> {
        if before.is_none() {
            let command = match &own.location {
                Location::Watch(watch) => {
                    let scope = if watch.by_address { "-location " } else { "" };
                    format!(
                        "-break-watch {}{}",
                        ["", "-r ", "-a "][watch.access as usize],
                        quoted(&format!("{scope}{}", watch.expression))
                    )
                }
                Location::Exception { is_thrown } => {
                    format!("-catch-{}", if *is_thrown { "throw" } else { "catch" })
                }
                location => format!(
                    "-break-insert -f {}{}",
                    if own.temporary { "-t " } else { "" },
                    place_of(location, "--")?
                ),
            };
            *number = Some(number_in(&self.debugger.command(&command)?)?);
        }
        let Some(number) = *number else { return Ok(()) };
        let condition = self.condition_of(own)?;
        if before.as_ref().map_or(Ok(String::new()), |before| self.condition_of(before))? != condition {
            // It may have a meaning only in a kernel that is still to come.
            let force = if condition.is_empty() { "" } else { "-force " };
            self.debugger.console(&format!("condition {force}{number} {condition}"))?;
        }
        if before.as_ref().map_or(0, |before| before.ignore_serial) != own.ignore_serial {
            self.debugger.command(&format!("-break-after {number} {}", own.ignore))?;
        }
        if before.is_none_or(|before| before.enabled) != own.enabled {
            self.debugger
                .command(&format!("-break-{} {number}", if own.enabled { "enable" } else { "disable" }))?;
        }
        Ok(())
    }

    fn condition_of(&self, own: &Breakpoint) -> Result<String> {
        let item = own.item.map(|item| self.vendor.is_item(item)).transpose()?;
        let parts = item.into_iter().chain(own.condition.as_ref().map(|text| self.translate(text)));
        Ok(parts.reduce(|item, condition| format!("{item} && ({condition})")).unwrap_or_default())
    }

    fn sites_in(&mut self, made: &Value, breakpoint: Option<u32>) -> Vec<Answer> {
        let places =
            made.list("locations").iter().chain([made]).filter(|own| own.text("enabled") != Some("N"));
        let site = |own: &Value| {
            own.address("addr")?;
            // The debugger does not tell the address in the file.
            Some(Answer::Site {
                breakpoint,
                site: Site { frame: self.frame_of(own), address: 0, instruction: None },
            })
        };
        places.filter_map(site).collect()
    }

    /// Sets a breakpoint for a moment, to see what the debugger makes of it.
    pub(crate) fn try_location(
        &mut self,
        location: &Location,
        condition: Option<&str>,
    ) -> Result<Vec<Answer>> {
        let made = place_of(location, "--")
            .and_then(|place| self.debugger.command(&format!("-break-insert -d {place}")));
        let Ok(made) = made else { return Ok(Vec::new()) };
        let number = number_in(&made)?;
        // In a kernel, the place that is known so far may be only the host's stub.
        let condition = condition.filter(|_| self.vendor == crate::Vendor::None);
        let checked = condition
            .map(|text| self.debugger.console(&format!("condition {number} {}", self.translate(text))));
        self.debugger.command(&format!("-break-delete {number}"))?;
        checked.transpose().map(|_| self.sites_in(&made["bkpt"], None))
    }

    pub(crate) fn list_breakpoints(&mut self) -> Result<Vec<Answer>> {
        let (table, mut answers) = (self.debugger.command("-break-list")?, Vec::new());
        for own in table["BreakpointTable"].list("body") {
            let Some(breakpoint) =
                own.number("number").and_then(|number| Some(self.breakpoints.numbered(number)?.id))
            else {
                continue;
            };
            let [count, ignore] = ["times", "ignore"].map(|name| own.number(name).unwrap_or(0));
            answers.extend(self.sites_in(own, Some(breakpoint)).into_iter().chain([Answer::Hits {
                breakpoint,
                count,
                ignore,
                method: None,
            }]));
        }
        Ok(answers)
    }
}
