//! Tells where ranks have stopped, and why.

use anyhow::{Context, Result, bail};
use protocol::{Answer, Place, Query, Reason, Value};
use ranks::{Groups, RankSet};

use crate::session::NOT_RUNNING;
use crate::{Failure, Named, Report, Session, Spot, Stop, StopGroup, Watched};

fn watched(changes: &Groups<protocol::Change>) -> Vec<Watched> {
    let kinds = changes.select(|own| Some((own.id, own.expression.clone(), own.origin.clone())));
    let of_one = |(ranks, (id, expression, origin))| {
        let side = |side: fn(&protocol::Change) -> &Option<Value>| {
            Value::merge_by_meaning(
                changes.within(&ranks).select(|own| side(own).clone().filter(|_| own.id == id)),
            )
        };
        Watched { id, expression, old: side(|own| &own.old), new: side(|own| &own.new), origin }
    };
    kinds.into_iter().map(of_one).collect()
}

fn is_interrupted_in_mpi(group: &StopGroup) -> bool {
    let call = group.spot.iter().flatten().find_map(|spot| spot.place.call.as_ref());
    group.reason == Some(Reason::Interrupt)
        && call.is_some_and(|name| name.to_uppercase().starts_with("MPI_"))
}

impl Session {
    pub(crate) fn report_stop(&mut self, with_running: bool) -> Result<()> {
        let job = self.job()?;
        if job.is_launched
            && job.started.is_empty()
            && let Some(ending) = job.ending
        {
            let hint = self.hint_at_missing_pardb().map(|hint| format!("; {hint}")).unwrap_or_default();
            self.job = None;
            bail!("the launcher {ending} before it had started any rank{hint}");
        }
        let asked =
            if with_running { job.untold.union(&job.running).union(&job.lost()) } else { job.untold.clone() };
        self.report_ranks(asked)
    }

    pub(crate) fn report_ranks(&mut self, asked: RankSet) -> Result<()> {
        let living = asked.intersection(&self.job()?.alive());
        let have_stepped =
            living == self.job()?.stopped.within(&living).ranks_where(|own| *own == Reason::Step);
        let query =
            if have_stepped && !self.console.shows_steps() { Query::WhereBriefly } else { Query::Where };
        let (answers, caveats) =
            if living.is_empty() { Default::default() } else { self.ask(&living, None, query)? };
        // A rank may stop or end while it is asked, so it counts as what it was when it answered.
        let job = self.job.as_mut().context(NOT_RUNNING)?;
        let mut reasons =
            job.stopped.within(&asked.without(&caveats.running)).select(|reason| Some(Some(reason.clone())));
        job.untold.remove(&reasons.ranks());
        reasons.add(&asked.without(&reasons.ranks()), None);
        let ending =
            job.ending.filter(|_| job.untold.is_empty() && !std::mem::replace(&mut job.ending_is_told, true));

        let (failed, is_core) =
            (job.failed().intersection(&reasons.ranks_where(Option::is_some)), job.is_core);
        let locals = self.locals_of(&failed)?;
        // Ranks that have failed for different causes are told apart.
        let mut causes =
            answers.select(
                |answer| if let Answer::Cause(cause) = answer { Some(Some(cause.clone())) } else { None },
            );
        causes.add(&asked.without(&causes.ranks()), None);
        let hosts =
            answers.select(|answer| if let Answer::Host(host) = answer { Some(host.clone()) } else { None });
        let kinds: Groups<_> = reasons
            .iter()
            .flat_map(|(ranks, reason)| {
                causes.within(ranks).into_iter().map(move |(ranks, cause)| (ranks, (reason.clone(), cause)))
            })
            .collect();
        let changes = answers
            .select(|answer| if let Answer::Change(change) = answer { Some(change.clone()) } else { None });
        let mut groups = Vec::new();
        for (ranks, (reason, cause)) in kinds.by_rank() {
            let failure = |ranks: &RankSet| Failure {
                hosts: hosts.within(ranks).into_iter().map(|(_, host)| host).collect(),
                locals: locals
                    .iter()
                    .filter(|spot| spot.ranks.overlaps(ranks))
                    .flat_map(|spot| &spot.variables)
                    .map(|local| Named { name: local.name.clone(), values: local.values.within(ranks) })
                    .collect(),
            };
            let group = |ranks: &RankSet, spot| StopGroup {
                ranks: ranks.clone(),
                reason: reason.clone(),
                spot,
                cause: cause.clone(),
                watched: watched(&changes.within(ranks)),
                failure: ranks.overlaps(&failed).then(|| failure(ranks)),
            };
            if reason.as_ref().is_some_and(Reason::is_gone) {
                groups.push(group(ranks, None));
                continue;
            }
            groups.extend(
                self.spots(&answers, ranks)
                    .into_iter()
                    .map(|spot| group(&spot.ranks.clone(), Some(Ok(spot)))),
            );
            groups.extend(
                caveats
                    .errors
                    .within(ranks)
                    .into_iter()
                    .map(|(ranks, error)| group(&ranks, Some(Err(error.message)))),
            );
        }
        // What the user is waiting for comes first.
        groups.sort_by_key(|group| match &group.reason {
            _ if group.failure.is_some() => 0,
            Some(Reason::Ended(_) | Reason::Interrupt) => 2,
            Some(_) => 1,
            None => 3,
        });
        let first_spot = groups.iter().find_map(|group| group.spot.as_ref()?.as_ref().ok());
        first_spot.inspect(|spot| self.habits.look_at(&spot.place.frame));
        self.spend_temporary_breakpoints(&groups)?;
        let returned = answers.ranks_where(|answer| matches!(answer, Answer::Returned(_)));
        let history = (!returned.is_empty()).then(|| self.remember_returned(&returned)).transpose()?;
        groups
            .iter_mut()
            .flat_map(|group| group.spot.iter_mut().flatten())
            .for_each(|spot| spot.history = history);
        let looks_hung = !groups.is_empty() && groups.iter().all(is_interrupted_in_mpi);
        self.say(Report::Stop(Stop { groups, job: ending }));
        if looks_hung && self.console.has_typist() {
            self.note("`why` says what these ranks are waiting for");
        }
        if self.job()?.wants_input && self.job()?.running.contains(0) {
            self.note("rank 0 is waiting for input; `input TEXT` sends it a line");
        }
        let stopped = reasons.select(|reason| reason.clone().filter(|reason| !reason.is_gone()));
        self.show_displays(&stopped.ranks().intersection(&self.focus))?;
        if failed.is_empty() {
            return self.run_actions(stopped);
        }
        if !is_core && self.signals.is_none() && self.job()?.alive() != failed {
            let former = std::mem::replace(&mut self.focus, failed.clone());
            self.former_focus.get_or_insert(former);
            self.note(format!(
                "the focus is now on {}; `focus all` widens it, and `continue` resumes all",
                failed.named_briefly()
            ));
        }
        self.add_to_page(&failed, false)
    }

    /// Groups `ranks` by place, whichever thread is there.
    pub(crate) fn spots(&mut self, answers: &Groups<Answer>, ranks: &RankSet) -> Vec<Spot> {
        let places = answers
            .select(|answer| if let Answer::Place(place) = answer { Some(place.clone()) } else { None })
            .within(ranks);
        let variables = || {
            answers.iter().filter_map(|(own, answer)| {
                if let Answer::Variable(one) = answer { Some((own, one)) } else { None }
            })
        };
        let returned = answers
            .select(|answer| if let Answer::Returned(value) = answer { Some(value.clone()) } else { None });
        let tasks =
            answers.select(|answer| if let Answer::Task(task) = answer { Some(task.clone()) } else { None });
        let merged = places.select(|place| Some(Place { thread: 0, ..place.clone() }));
        let spot = |(ranks, place): (&RankSet, &Place)| {
            let threads = places.within(ranks).select(|place| Some(place.thread));
            let thread = threads.iter().next().map_or(1, |first| *first.1);
            Spot {
                ranks: ranks.clone(),
                place: Place { thread, ..place.clone() },
                threads,
                tasks: tasks.within(ranks),
                variables: Named::gather(variables(), ranks),
                returned: Value::merge_by_meaning(returned.within(ranks)),
                history: None,
                source_line: self.source_line(&place.frame, ranks),
            }
        };
        merged.by_rank().into_iter().map(spot).collect()
    }
}
