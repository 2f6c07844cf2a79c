//! `print`, `call`, `set var` and `display`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use protocol::{Answer, Ending, Evaluation, Query, Reason, Request, Resume, Value};
use ranks::{Groups, RankSet};

use super::look::{FORMATS, split_format};
use super::{Call, number};
use crate::waiting::Patience;
use crate::{Caveats, Cell, Numbered, Report, Session};

pub fn read_request(text: &str) -> Result<Evaluation> {
    if text.starts_with('-') && text.contains(" -- ") {
        bail!("options before `--` are not supported; `set print` has them");
    }
    let (letters, expression) = split_format(text);
    let mut formats = letters.chars().filter(|&letter| letter != 'r');
    let (format, None) = (formats.next(), formats.next()) else {
        bail!("`print` takes one format letter; `x` takes a count too")
    };
    if let Some(unknown) = format.filter(|&letter| !FORMATS.contains(letter)) {
        bail!("there is no format /{unknown}; the formats are {FORMATS}r");
    }
    Ok(Evaluation {
        expression: if expression.is_empty() { "$" } else { expression }.into(),
        format,
        is_raw: letters.contains('r'),
        ..Evaluation::default()
    })
}

fn values(answers: Groups<Answer>) -> Groups<Value> {
    Value::merge_by_meaning(answers.into_iter().filter_map(|(ranks, answer)| {
        if let Answer::Value(value) = answer { Some((ranks, value)) } else { None }
    }))
}

impl Session {
    /// Lets the ranks make the calls that the expression has, all at once, since a call may need the other ranks' calls.
    fn evaluate(&mut self, call: Call, request: Evaluation) -> Result<(Groups<Value>, Caveats)> {
        let session_variables = self.collect_session_variables(call.ranks, &request.expression)?;
        let (mut answers, mut caveats) = self.ask_or_preview(
            call.ranks,
            call.thread,
            Query::Evaluate(Evaluation { may_call: true, session_variables, ..request }),
        )?;
        while let calling = answers.ranks_where(|answer| *answer == Answer::Calls)
            && !calling.is_empty()
        {
            answers.forget(&calling);
            let returned = self.make_calls(&calling, &mut caveats.errors)?;
            if !returned.is_empty() {
                let (more, own) = self.ask(&returned, None, Query::EvaluateOn)?;
                answers.merge(more);
                caveats.errors.merge(own.errors);
            }
        }
        let (answers, caveats) = self.require_answers((answers, caveats))?;
        Ok((values(answers), caveats))
    }

    /// The values of `$bpnum` and `$_exitcode`, as far as `expression` names them.
    fn collect_session_variables(
        &self,
        ranks: &RankSet,
        expression: &str,
    ) -> Result<Vec<(String, Option<i32>)>> {
        let mut variables = Vec::new();
        if expression.contains("$bpnum") {
            let last_id = i32::try_from(self.breakpoints.last_id).ok().filter(|&id| id > 0);
            variables.push(("bpnum".to_owned(), last_id));
        }
        if expression.contains("$_exitcode") {
            let mut exit_codes = BTreeSet::new();
            if let Some(job) = &self.job {
                if job.alive().overlaps(ranks) {
                    exit_codes.insert(None);
                }
                for (_, reason) in job.stopped.within(ranks) {
                    exit_codes.insert(if let Reason::Ended(Ending::Exited(code)) = reason {
                        Some(code)
                    } else {
                        None
                    });
                }
            }
            if exit_codes.len() > 1 {
                bail!("$_exitcode differs between the ranks; `info ranks` lists how each has ended");
            }
            variables.push(("_exitcode".to_owned(), exit_codes.pop_first().flatten()));
        }
        Ok(variables)
    }

    /// Gives the ranks whose calls have ended. They are then stopped for what they were before.
    fn make_calls(&mut self, ranks: &RankSet, errors: &mut Groups<protocol::Error>) -> Result<RankSet> {
        let job = self.job.as_mut().context("the job has gone")?;
        let (before, untold) = (job.stopped.within(ranks), job.untold.intersection(ranks));
        job.note_resumed(ranks);
        let refused =
            crate::session::sort_out(self.request(Request::Resume(ranks.clone(), Resume::Call))?).1.errors;
        if let Some(job) = &mut self.job {
            // A rank that is neither running nor stopped would make the wait last for ever.
            job.running.remove(&refused.ranks());
            job.stopped.merge(before.within(&refused.ranks()));
        }
        self.wait(ranks.without(&refused.ranks()), Patience::Brief)?;
        let job = self.job.as_mut().context("the job has gone")?;

        let returned = job.stopped.ranks_where(|reason| *reason == Reason::Called).intersection(ranks);
        let back = returned.union(&refused.ranks());
        job.stopped.forget(&back);
        job.stopped.merge(before.within(&back));
        job.untold.remove(&back.without(&untold));
        let gone = ranks.without(&back).without(&job.alive());
        errors.merge(refused);
        errors.add(&gone, "the rank has ended in the call".into());
        errors.add(
            &ranks.without(&back).without(&gone),
            "the call has not returned; after `continue`, the rank stops as it was when it does".into(),
        );
        if back != *ranks {
            self.report_stop(true)?;
        }
        Ok(returned)
    }

    pub(super) fn print(&mut self, call: Call, shows_void: bool) -> Result<()> {
        let history = self.habits.values_printed + 1;
        let request = Evaluation { history: Some(history), ..read_request(call.arguments)? };
        let (expression, (values, caveats)) = (request.expression.clone(), self.evaluate(call, request)?);
        if shows_void
            || !caveats.errors.is_empty()
            || values.iter().any(|(_, value)| value.to_string() != "void")
        {
            self.habits.values_printed += u32::from(!values.is_empty());
            self.say(Report::Value { expression, number: Numbered::History(history), values, caveats });
        }
        Ok(())
    }

    pub(super) fn set_variable(&mut self, call: Call) -> Result<()> {
        let expression = call.required("an assignment, such as n = 3")?.to_owned();
        if !(expression.replace("==", "").contains('=')
            || expression.contains("++")
            || expression.contains("--"))
        {
            bail!("`{expression}` is no assignment");
        }
        let (_, caveats) = self.evaluate(call, Evaluation { expression, ..Evaluation::default() })?;
        caveats
            .errors
            .into_iter()
            .for_each(|(ranks, error)| self.say(Report::Note(ranks, format!("not changed: {error}"))));
        Ok(())
    }

    /// Gives what `finish` has just shown a number in the history.
    pub(crate) fn remember_returned(&mut self, ranks: &RankSet) -> Result<u32> {
        self.habits.values_printed += 1;
        let history = Some(self.habits.values_printed);
        self.ask(
            ranks,
            None,
            Query::Evaluate(Evaluation { expression: "$_returned".into(), history, ..Evaluation::default() }),
        )
        .map(|_| self.habits.values_printed)
    }

    pub(super) fn display(&mut self, call: Call) -> Result<()> {
        let held = self.live_job().map(|job| job.held().intersection(call.ranks)).unwrap_or_default();
        if call.arguments.is_empty() {
            return self.show_displays(&held);
        }
        let (number, request) = (
            self.habits.displays.last_key_value().map_or(1, |last| last.0 + 1),
            read_request(call.arguments)?,
        );
        if !held.is_empty() {
            let asked = self.ask(&held, None, Query::Evaluate(request.clone()))?;
            let (answers, caveats) = self.require_answers(asked)?;
            self.say(Report::Value {
                expression: request.expression.clone(),
                number: Numbered::Display(number),
                values: values(answers),
                caveats,
            });
        }
        self.habits.displays.insert(number, request);
        Ok(())
    }

    /// One whose names are out of sight is passed over.
    pub(crate) fn show_displays(&mut self, ranks: &RankSet) -> Result<()> {
        for (number, request) in self.habits.displays.clone().into_iter().filter(|_| !ranks.is_empty()) {
            let (answers, mut caveats) = self.ask(ranks, None, Query::Evaluate(request.clone()))?;
            caveats.errors.forget(
                &caveats.errors.ranks_where(|error| error.kind == protocol::ErrorKind::UnknownSymbol),
            );
            if !answers.is_empty() || !caveats.errors.is_empty() {
                self.say(Report::Value {
                    expression: request.expression,
                    number: Numbered::Display(number),
                    values: values(answers),
                    caveats,
                });
            }
        }
        Ok(())
    }

    pub(super) fn undisplay(&mut self, call: Call) -> Result<()> {
        self.habits.displays.retain(|_, _| !call.arguments.is_empty());
        call.arguments.split_whitespace().try_for_each(|word| {
            self.habits
                .displays
                .remove(&number(word, "the number of a display")?)
                .map(drop)
                .with_context(|| format!("there is no display {word}"))
        })
    }

    pub(super) fn info_displays(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let row = |(&number, own): (&u32, &Evaluation)| {
            vec![
                Cell::Number(number.into()),
                own.format.map(String::from).unwrap_or_default().into(),
                own.expression.as_str().into(),
            ]
        };
        let rows: Vec<_> = self.habits.displays.iter().map(row).collect();
        self.show_plain_table("displays", &["number", "format", "expression"], rows);
        Ok(())
    }
}
