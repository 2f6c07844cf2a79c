//! Finding a running job, on this node or on many, and taking hold of it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use job::{Found, Selector};
use logging::LogError;
use protocol::{
    Answer, BacktraceOptions, Clue, ProcessChoice, Query, RankProcess, Request, Selection, Sighting, Summons,
};
use ranks::{Groups, RankSet};

use super::{Call, number};
use crate::agent_link::AgentLink;
use crate::job_state::JobState;
use crate::session::sort_out;
use crate::waiting::Patience;
use crate::{Caveats, Report, Session};

/// How many unreachable nodes, or jobs that fit, are named.
const NAMED_LIMIT: usize = 8;

/// A running job, as the user has named it.
pub struct Wanted {
    pub selector: Selector,
    /// Its nodes, where they cannot be found out.
    pub hosts: Vec<String>,
}

enum Located {
    Free {
        selection: Selection,
        ranks: RankSet,
        size: u32,
    },
    /// It runs under `pardb run`, whose agent is now the session's.
    Supervised,
}

/// Where else to look, and for what.
struct Trail {
    hosts: BTreeSet<String>,
    slurm_job: Option<String>,
    clue: Clue,
}

/// Nothing, if what this node has of the job is all that can be found.
fn trail_of(Wanted { selector, hosts }: &Wanted, here: Option<&Found>) -> Result<Option<Trail>> {
    let (given, is_partial) =
        (!hosts.is_empty(), here.is_some_and(|found| found.ranks.len() < found.size as usize));
    let mut trail =
        Trail { hosts: hosts.iter().cloned().collect(), slurm_job: None, clue: Clue::Name(String::new()) };
    let pid = match (selector, here) {
        (Selector::Slurm(id), _) => {
            let (job, step) = id.split_at(id.find('.').unwrap_or(id.len()));
            let (number, nodes) = job::slurm::running_job(job)?;
            let hosts = if given { trail.hosts } else { nodes.into_iter().collect() };
            return Ok(Some(Trail {
                hosts,
                clue: Clue::Slurm(format!("{number}{step}")),
                slurm_job: Some(number),
            }));
        }
        (Selector::Name(name), _) if given => {
            return Ok(Some(Trail { clue: Clue::Name(name.clone()), ..trail }));
        }
        (Selector::Pids(pids), _) if pids.len() > 1 => {
            ensure!(!given, "with --hosts, give one pid or --name");
            return Ok(None);
        }
        // What seems to be a job of one process may be a wrapper around a launcher.
        (_, Some(found)) if !is_partial && (found.size > 1 || job::launcher_from(found.top).is_none()) => {
            return Ok(None);
        }
        (Selector::Pids(pids), _) => pids[0],
        (_, Some(found)) => found.top,
        (_, None) => return Ok(None),
    };
    let found = job::whereabouts(pid)?;
    let own_tag = || {
        job::sightings(None).into_iter().find(|own| here.is_some_and(|here| own.found.ranks == here.ranks))
    };
    trail.clue = match (found.slurm_step, is_partial.then(own_tag).flatten()) {
        (Some(step), _) => Clue::Slurm(step),
        (_, Some(own)) => Clue::Tag(own.tag),
        _ if found.ports.is_empty() => return Ok(None),
        _ => Clue::Ports(found.ports),
    };
    match found.slurm_job.filter(|_| !given) {
        Some(id) => {
            trail.hosts.extend(job::slurm::running_job(&id)?.1);
            trail.slurm_job = Some(id);
        }
        None => trail.hosts.extend(found.hosts),
    }
    let is_elsewhere =
        matches!(trail.clue, Clue::Slurm(_)) || !trail.hosts.iter().all(|host| job::is_this_host(host));
    Ok(is_elsewhere.then_some(trail))
}

/// The parts of the one job that fits.
fn choose(sightings: Groups<Sighting>, clue: &Clue, place: &str) -> Result<Groups<Sighting>> {
    let fitting = || sightings.iter().map(|own| own.1).filter(|own| own.fits_clue);
    // An allocation may have a shell or a monitor beside its MPI job.
    let has_mpi = fitting().any(|own| own.uses_mpi);
    let mut jobs: Vec<_> = fitting().filter(|own| own.uses_mpi || !has_mpi).collect();
    jobs.dedup_by_key(|own| &own.tag);
    match (&jobs[..], clue) {
        ([only], _) => Ok(sightings.select(|own| Some(own.clone()).filter(|own| own.tag == only.tag))),
        ([], Clue::Name(name)) => bail!("you have no process named {name} on {place}"),
        ([], _) => bail!(
            "no rank of that job or step was found on {place}, as far as they were reached; --name with --hosts goes through ssh"
        ),
        _ => {
            let listed: Vec<_> = jobs
                .iter()
                .take(NAMED_LIMIT)
                .map(|own| format!("{} ({}, {} ranks)", own.tag, own.program, own.size))
                .collect();
            let remedy = if matches!(clue, Clue::Slurm(_)) { "--job with a step, or " } else { "" };
            bail!(
                "{} jobs fit on {place}: {}; give {remedy}the pid of one's launcher",
                jobs.len(),
                listed.join(", ")
            )
        }
    }
}

impl Session {
    fn locate(&mut self, wanted: &Wanted) -> Result<Located> {
        let here = job::discover(&wanted.selector);
        let trail = trail_of(wanted, here.as_ref().ok())?;
        let tracers =
            here.iter().flat_map(|found| found.ranks.values()).find_map(|&pid| job::find_supervisor(pid));
        let near = match (&wanted.selector, &trail) {
            (Selector::Pids(pids), Some(_)) => job::agents_near(pids[0]),
            _ => Vec::new(),
        };
        if let Some(host) = tracers.into_iter().chain(near).find_map(AgentLink::join) {
            self.own_agent = Some(std::mem::replace(&mut self.agent, host));
            return Ok(Located::Supervised);
        }
        let (located, absence) = match trail {
            Some(trail) => (
                self.search(trail).inspect_err(|_| {
                    _ = self.request(Request::Dismiss).log_error("dismiss the other agents")
                })?,
                "not running, or on a node that was not reached",
            ),
            None => {
                let Found { ranks, size, is_unnumbered, .. } = here?;
                if is_unnumbered {
                    self.note("the containers hide their ranks' numbers, so these follow the order in which they began");
                }
                let processes = ranks.iter().filter(|own| self.wanted_ranks.contains(*own.0));
                let selection = Selection::Processes(
                    processes.map(|(&rank, &pid)| RankProcess { rank, pid, size }).collect(),
                );
                (
                    Located::Free { selection, ranks: ranks.into_keys().collect(), size },
                    "not running, or on another machine; --hosts names those",
                )
            }
        };
        let Located::Free { selection, ranks, size } = located else { return Ok(located) };
        let all = RankSet::below(size);
        self.check_wanted_ranks(&all)?;
        self.console.report(Report::Size(size));
        let missing = all.intersection(&self.wanted_ranks).without(&ranks);
        if !missing.is_empty() && !matches!(&wanted.selector, Selector::Pids(pids) if pids.len() > 1) {
            self.say(Report::Note(missing, absence.into()));
        }
        Ok(Located::Free { selection, ranks: ranks.intersection(&self.wanted_ranks), size })
    }

    /// Brings agents to the nodes, and has them look.
    fn search(&mut self, Trail { hosts, slurm_job, clue }: Trail) -> Result<Located> {
        let place = match Vec::from_iter(&hosts)[..] {
            [only] => only.clone(),
            _ => format!("the {} nodes", hosts.len()),
        };
        let hosts: Vec<_> = hosts.into_iter().filter(|host| !job::is_this_host(host)).collect();
        if !hosts.is_empty() {
            let failures = sort_out(self.request(Request::Summon(Summons {
                hosts,
                slurm_job,
                address: self.address,
            }))?)
            .1
            .errors;
            failures.iter().take(NAMED_LIMIT).for_each(|(_, why)| self.note(&why.message));
            failures
                .len()
                .checked_sub(NAMED_LIMIT + 1)
                .inspect(|more| self.note(format!("and {} more nodes", more + 1)));
        }
        let sightings = self.request(Request::Discover(clue.clone()))?;
        let job = choose(
            sightings.select(|own| if let Answer::Job(own) = own { Some(own.clone()) } else { None }),
            &clue,
            &place,
        )?;
        let (tag, size) = job.iter().map(|(_, own)| (own.tag.clone(), own.size)).max().context("no job")?;
        let tracers: Vec<_> = job.select(|own| own.tracer.clone()).into_iter().map(|own| own.1).collect();
        if tracers.is_empty() {
            return Ok(Located::Free {
                selection: Selection::Job(tag, self.wanted_ranks.clone()),
                ranks: job.ranks(),
                size,
            });
        }
        ensure!(
            !self.request(Request::FindHost { tag, tracers })?.is_empty(),
            "another pardb has this job. If that is a `pardb run`, attach on its machine, or add that to --hosts"
        );
        self.own_agent = Some(AgentLink::start(&mut self.agent_command)?);
        Ok(Located::Supervised)
    }

    pub fn attach(&mut self, wanted: &Wanted) -> Result<()> {
        if let Some(stub) = self.remote.extended.clone() {
            return match &wanted.selector {
                Selector::Pids(pids) => {
                    pids.iter().try_for_each(|&pid| self.connect(vec![stub.clone()], ProcessChoice::Pid(pid)))
                }
                Selector::Name(name) => self.connect(vec![stub], ProcessChoice::Name(name.clone())),
                Selector::Slurm(_) => {
                    bail!("a stub has no Slurm jobs; `target native` comes back to this machine")
                }
            };
        }
        if self.job.as_ref().is_some_and(|job| !job.is_over()) {
            return self.add_processes(wanted);
        }
        self.take_job(wanted, true)?;
        self.wait_and_report(&RankSet::all(), Patience::UntilSettled)
    }

    /// Gives the present job further ranks.
    fn add_processes(&mut self, wanted: &Wanted) -> Result<()> {
        ensure!(
            wanted.hosts.is_empty() && !matches!(wanted.selector, Selector::Slurm(_)),
            "only processes of this machine can be added to a job"
        );
        let (found, first) = (job::discover(&wanted.selector)?, self.first_free_rank()?);
        let processes =
            (first..).zip(found.ranks.into_values()).map(|(rank, pid)| RankProcess { rank, pid, size: 0 });
        let refusals = self.request(Request::Add(processes.collect()));
        self.report_added(first, refusals)
    }

    /// Joins a running job or attaches to it. Unless it is to stay `stopped`, it runs on.
    pub(super) fn take_job(&mut self, wanted: &Wanted, stopped: bool) -> Result<()> {
        self.drop_job()?;
        let Located::Free { selection, ranks, size } = self.locate(wanted)? else {
            return self.join(stopped);
        };
        let mut job = JobState::new(false, self.wanted_ranks.clone());
        job.is_spread = matches!(selection, Selection::Job(..));
        job.note_start(&ranks, Some(size), true);
        self.begin_job(job);
        let refusals = self.request(Request::Attach(selection))?;
        self.job.iter_mut().for_each(|job| job.running.remove(&refusals.ranks()));
        let mut errors = refusals.by_rank().into_iter().filter_map(|(ranks, answer)| match answer {
            Answer::Error(error) => Some(anyhow!("cannot attach to {}: {error}", ranks.named())),
            _ => None,
        });
        let last = self
            .live_job()
            .is_none()
            .then(|| errors.next_back().unwrap_or_else(|| anyhow!("no rank could be attached")));
        errors.for_each(|error| self.fail(&error));
        last.map_or_else(|| if stopped { Ok(()) } else { self.resume_held() }, Err)
    }

    pub(super) fn attach_command(&mut self, call: Call) -> Result<()> {
        const NEEDED: &str = "a pid, --name NAME or --job ID";
        let words = shell_words::split(&call.required(NEEDED)?.replace('=', " "))?;
        let (mut words, mut selector, mut pids, mut hosts) =
            (words.into_iter(), None, Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match word.as_str() {
                "--name" | "--job" if selector.is_some() => {
                    anyhow::bail!("this command needs either {NEEDED}")
                }
                "--name" => selector = Some(Selector::Name(value()?)),
                "--job" => selector = Some(Selector::Slurm(value()?)),
                "--hosts" => hosts.extend(job::expand_hosts(&value()?)?),
                _ => pids.push(number(&word, "a pid")?),
            }
        }
        ensure!(selector.is_some() == pids.is_empty(), "this command needs either {NEEDED}");
        self.attach(&Wanted { selector: selector.unwrap_or(Selector::Pids(pids)), hosts })
    }

    /// Shows the stacks of a running job, and lets it run on.
    pub fn snapshot(&mut self, wanted: &Wanted, fold: bool) -> Result<()> {
        let answers = match self.locate(wanted)? {
            Located::Supervised => {
                self.join(false)?;
                let query = Query::Backtrace(BacktraceOptions { all_threads: true, ..Default::default() });
                self.ask(&self.wanted_ranks.clone(), None, query)?
            }
            Located::Free { selection, ranks, .. } => {
                let mut answers = self.request(Request::Snapshot(selection))?;
                answers.add(
                    &ranks.without(&answers.ranks()),
                    Answer::Error("lost: its node has not answered".into()),
                );
                sort_out(answers)
            }
        };
        self.job.iter_mut().for_each(|job| job.untold = RankSet::default());
        let (answers, caveats) = self.require_answers(answers)?;
        self.say(Self::stacks_report(
            &answers,
            Caveats { running: RankSet::default(), ..caveats },
            fold,
            true,
        ));
        Ok(())
    }
}
