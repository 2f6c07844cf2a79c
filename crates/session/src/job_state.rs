//! What the front end knows of the job's ranks.

use std::time::Instant;

use protocol::{Ending, Reason, Signal};
use ranks::{Groups, RankSet};

pub struct JobState {
    pub is_launched: bool,
    pub is_core: bool,
    /// It consists of what was behind stubs.
    pub is_remote: bool,
    /// It may have ranks on other nodes.
    pub is_spread: bool,
    /// A guest controls it.
    pub has_guest: bool,
    /// One has, and may have changed breakpoints and settings.
    pub had_guest: bool,
    /// How many jobs its script has started. All that follows is about the latest.
    pub step_count: u32,
    pub size: Option<u32>,
    /// The ranks that are to be traced, once they exist.
    pub wanted: RankSet,
    pub started: RankSet,
    /// Those that were resumed last.
    pub resumed: RankSet,
    pub running: RankSet,
    /// The ranks that have stopped or ended.
    pub stopped: Groups<Reason>,
    /// Those of `stopped` that the user still believes to be running.
    pub untold: RankSet,
    pub detached: RankSet,
    /// Of ranks that have ended: a breakpoint, and how often it was hit.
    pub last_hits: Groups<(u32, u64)>,
    /// Why lost ranks were held, as far as the user has been told.
    before_loss: Groups<Reason>,
    /// The launcher has said that a node lacks pardb.
    pub lacks_pardb: bool,
    /// Those that pardb had to let go as they exited.
    released: RankSet,
    /// How the launcher ended.
    pub ending: Option<Ending>,
    pub ending_is_told: bool,
    /// The first rank to end badly. The launcher's doing to the others does not count.
    pub first_failure: Option<Ending>,
    pub wants_input: bool,
    pub last_start: Instant,
    pub last_stop: Option<Instant>,
    pub last_loss: Option<Instant>,
}

impl JobState {
    pub fn new(is_launched: bool, wanted: RankSet) -> Self {
        Self {
            is_launched,
            is_core: false,
            is_remote: false,
            is_spread: false,
            has_guest: false,
            had_guest: false,
            step_count: 0,
            size: None,
            wanted,
            started: RankSet::default(),
            resumed: RankSet::all(),
            running: RankSet::default(),
            stopped: Groups::default(),
            untold: RankSet::default(),
            detached: RankSet::default(),
            last_hits: Groups::default(),
            before_loss: Groups::default(),
            lacks_pardb: false,
            released: RankSet::default(),
            ending: None,
            ending_is_told: false,
            first_failure: None,
            wants_input: false,
            last_start: Instant::now(),
            last_stop: None,
            last_loss: None,
        }
    }

    pub fn begin_step(&mut self, spans_nodes: bool) {
        *self = Self {
            is_spread: spans_nodes,
            has_guest: self.has_guest,
            had_guest: self.had_guest,
            step_count: self.step_count + 1,
            ..Self::new(self.is_launched, self.wanted.clone())
        };
    }

    pub fn note_start(&mut self, ranks: &RankSet, size: Option<u32>, traced: bool) {
        self.size = size.or(self.size);
        self.started.add(ranks);
        self.last_start = Instant::now();
        if traced {
            self.stopped.forget(ranks);
            self.untold.remove(ranks);
            self.running.add(ranks);
        }
    }

    pub fn lost(&self) -> RankSet {
        self.stopped.ranks_where(|reason| matches!(reason, Reason::Lost(_)))
    }

    pub fn note_stops(&mut self, mut stops: Groups<Reason>) {
        let released = stops.ranks_where(|reason| *reason == Reason::Released);
        stops.forget(&released);
        self.running.remove(&released);
        self.released.add(&released);
        let ranks = stops.ranks();
        let endings = stops.iter().filter_map(|(_, reason)| match *reason {
            Reason::Ended(ending) | Reason::Dying(ending) => Some(ending),
            Reason::Abort(code) | Reason::MpiError(code) => Some(Ending::Exited(code & 0xff)),
            _ => None,
        });
        let is_failure = stops.iter().any(|(_, reason)| reason.failure().is_some());
        self.first_failure = self.first_failure.or(endings
            .filter(|ending| ending.status() != 0 || is_failure)
            .max_by_key(|ending| ending.status() != 0));
        if stops.iter().any(|(_, reason)| *reason != Reason::Ended(Ending::Exited(0))) {
            self.last_stop = Some(Instant::now());
        }
        // A rank that comes back is told anew, and that is no news if it has stood still all the time.
        let known = stops
            .iter()
            .map(|(ranks, reason)| self.before_loss.ranks_where(|own| own == reason).intersection(ranks));
        let known = RankSet::union_of(&known.collect::<Vec<_>>());
        self.before_loss.forget(&ranks);
        let lost = stops.ranks_where(|reason| matches!(reason, Reason::Lost(_)));
        self.last_loss = (!lost.is_empty()).then(Instant::now).or(self.last_loss);
        self.before_loss.merge(self.stopped.within(&lost.without(&self.untold)));
        self.running.remove(&ranks);
        self.untold.add(&ranks.without(&known));
        self.stopped.forget(&ranks);
        self.stopped.merge(stops);
    }

    pub fn note_resumed(&mut self, ranks: &RankSet) {
        self.resumed = ranks.clone();
        self.stopped.forget(ranks);
        self.before_loss.forget(ranks);
        self.untold.remove(ranks);
        self.running.add(ranks);
    }

    /// Every rank of the job that is known of.
    pub fn all(&self) -> RankSet {
        RankSet::below(self.size.unwrap_or(0)).union(&self.started)
    }

    /// The ranks that pardb traces, or did until they ended.
    pub fn traced(&self) -> RankSet {
        self.stopped.ranks().union(&self.running)
    }

    pub fn exited_unobserved(&self) -> RankSet {
        self.released.clone()
    }

    pub fn held(&self) -> RankSet {
        self.stopped.ranks_where(|reason| !reason.is_gone())
    }

    pub fn alive(&self) -> RankSet {
        self.held().union(&self.running)
    }

    /// The ranks that the launcher has yet to start.
    pub fn unstarted(&self) -> RankSet {
        if self.is_over() || !self.is_launched {
            RankSet::default()
        } else {
            self.all().without(&self.started).intersection(&self.wanted)
        }
    }

    pub fn is_over(&self) -> bool {
        if self.is_launched { self.ending.is_some() } else { self.alive().is_empty() }
    }

    /// Whether it was launched and then wholly let go, and runs on by itself.
    pub fn is_free(&self) -> bool {
        self.is_launched && !self.is_over() && !self.detached.is_empty() && self.alive().is_empty()
    }

    /// Whether there is something to tell. The last exit is told together with the launcher's end.
    pub fn has_news(&self) -> bool {
        let is_untold = !self.untold.is_empty() || self.ending.is_some() && !self.ending_is_told;
        is_untold && (self.is_over() || !self.alive().is_empty() || self.lost().overlaps(&self.untold))
    }

    pub fn failed(&self) -> RankSet {
        self.stopped.ranks_where(|reason| reason.failure().is_some())
    }

    pub fn has_crashed(&self) -> bool {
        self.failed().overlaps(&self.untold)
    }

    /// Why ranks that are not alive cannot answer.
    pub fn excuses(&self, ranks: &RankSet) -> Groups<String> {
        let mut excuses = self.stopped.within(ranks).select(|reason| match reason {
            Reason::Ended(ending) => Some(ending.to_string()),
            Reason::Lost(why) => Some(format!("lost: {why}")),
            _ => None,
        });
        let mut rest = ranks.without(&self.traced());
        for (own, why) in [
            (&self.detached, "detached"),
            (&self.released, "exited while pardb was not attached"),
            (&self.unstarted(), "not started yet"),
            (&RankSet::all(), "not traced"),
        ] {
            excuses.add(&rest.intersection(own), why.to_owned());
            rest.remove(own);
        }
        excuses
    }

    /// The job's part in pardb's exit status. `is_being_ended` says that held ranks will never run again.
    pub fn status(&self, is_being_ended: bool) -> i32 {
        let signals = self.stopped.iter().filter_map(|(_, reason)| match *reason {
            Reason::Signal(signal) | Reason::Dying(Ending::Killed(signal)) => Some(signal),
            Reason::FloatError => Some(Signal::FPE),
            _ => None,
        });
        let stopped_at = signals.min_by_key(|signal| !signal.is_crash()).filter(|_| is_being_ended);
        let by_signal = match self.first_failure {
            Some(Ending::Killed(signal)) => Some(signal),
            _ => stopped_at,
        };
        let own = if self.is_launched { self.ending } else { self.first_failure.filter(|_| self.is_over()) };
        // A job that was held as it failed would have ended by itself.
        let held =
            self.stopped.iter().filter(|_| is_being_ended).filter_map(|(_, reason)| reason.failure()).max();
        by_signal.map(Ending::Killed).or(own).map(Ending::status).or(held).unwrap_or(0)
    }
}
