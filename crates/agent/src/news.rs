//! What has happened since the front end was last told.
//!
//! In a tree, news waits for its like from the ranks that were resumed with it, so that one message tells of all.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::time::{Duration, Instant};

use logging::LogError;
use protocol::{Event, Finding, Reason, Stream};
use ranks::{Groups, Rank, RankSet};

use crate::agent::Agent;

/// News waits until none has come for this long, and at most `LONGEST_WAIT`.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// When a larger job than this stops after its output has been held up for `FLOOD_TIME`, what is queued is dropped. It
/// would otherwise pour for minutes after Ctrl-C.
const LOSSLESS_RANKS: u32 = 256;
const FLOOD_TIME: Duration = Duration::from_secs(2);

struct Chunk {
    /// The branch that it has come from.
    from: Option<u32>,
    rank: Option<Rank>,
    stream: Stream,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct News {
    /// By the job's size, and whether they are traced.
    started: Groups<(Option<u32>, bool)>,
    stops: Groups<Reason>,
    /// Each with whether it is a failure.
    notes: Groups<(bool, protocol::Error)>,
    /// Those about no rank in particular.
    remarks: BTreeSet<(bool, protocol::Error)>,
    findings: Groups<Finding>,
    /// They go with the stops.
    pub last_hits: Groups<(u32, u64)>,
    /// When the first and the latest of all those came.
    span: Option<(Instant, Instant)>,
    /// The ranks whose stops are waited for.
    pub expected: RankSet,
    /// Those of `stops` whose output has been read.
    drained: RankSet,
    output: VecDeque<Chunk>,
    /// How many of the chunks are from this node.
    own_chunks: usize,
    behind_since: Option<Instant>,
}

impl News {
    fn touch(&mut self) {
        let now = Instant::now();
        self.span = Some((self.span.map_or(now, |span| span.0), now));
    }

    pub fn start(&mut self, ranks: &RankSet, size: Option<u32>, traced: bool) {
        self.touch();
        self.started.add(ranks, (size, traced));
        if traced {
            self.stops.forget(ranks);
            self.expected.add(ranks);
        }
    }

    pub fn stop(&mut self, stops: Groups<Reason>) {
        self.touch();
        let ranks = stops.ranks();
        self.expected.remove(&ranks);
        self.drained.remove(&ranks);
        self.stops.forget(&ranks);
        self.stops.merge(stops);
    }

    pub fn note(&mut self, ranks: &RankSet, is_failure: bool, text: impl Into<protocol::Error>) {
        let text = text.into();
        self.touch();
        if ranks.is_empty() {
            self.remarks.extend([(is_failure, text)])
        } else {
            self.notes.add(ranks, (is_failure, text))
        }
    }

    pub fn add_findings(&mut self, findings: Groups<Finding>) {
        self.touch();
        self.findings.merge(findings);
    }

    pub fn add_output(&mut self, from: Option<u32>, rank: Option<Rank>, stream: Stream, bytes: Vec<u8>) {
        self.own_chunks += usize::from(from.is_none());
        self.output.push_back(Chunk { from, rank, stream, bytes });
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn has_own_output(&self) -> bool {
        self.own_chunks > 0
    }

    /// Drops all but the output.
    pub fn forget(&mut self) {
        *self =
            Self { output: std::mem::take(&mut self.output), own_chunks: self.own_chunks, ..Self::default() };
    }
}

impl Agent {
    /// When there will be something to tell.
    pub fn news_due(&self) -> Option<Instant> {
        let (first, latest) = self.news.span?;
        let is_alone = self.uplink.is_none() && self.branches.is_empty();
        let is_urgent = self.news.stops.iter().any(|(_, reason)| reason.failure().is_some());
        // A scheduler may end this agent as soon as its node has no rank left.
        let is_spent = self.ranks.is_empty() && self.launched.as_ref().is_some_and(|job| job.has_had_ranks());
        let is_complete = self.news.expected.is_empty() && !self.branches.is_awaiting();
        Some(if is_alone || is_urgent || is_spent || is_complete {
            first
        } else {
            (first + LONGEST_WAIT).min(latest + QUIET)
        })
    }

    /// Passes on as much output as the link takes, or `all`.
    pub fn pass_output(&mut self, all: bool) {
        while let Some(Chunk { from, rank, stream, bytes }) =
            (all || self.is_orphaned || !self.link.is_congested())
                .then(|| self.news.output.pop_front())
                .flatten()
        {
            self.settle_account(from, bytes.len());
            match (stream, self.is_orphaned) {
                (_, true) => _ = std::io::stderr().write_all(&bytes).log_error("write the job's output"),
                (Stream::Log, _) => self.tell_all(Event::Output { rank, stream, bytes }),
                _ => self.link.tell(Event::Output { rank, stream, bytes }),
            }
        }
        let is_behind = self.uplink.is_some() && !self.link.has_caught_up();
        self.news.behind_since = is_behind.then(|| self.news.behind_since.unwrap_or_else(Instant::now));
    }

    /// For a chunk that has left the queue.
    fn settle_account(&mut self, from: Option<u32>, bytes: usize) {
        match from {
            Some(branch) => self.branches.credit(branch, bytes),
            None => self.news.own_chunks -= 1,
        }
    }

    /// Drops the queued output of these ranks, if the job floods.
    pub fn shed_output(&mut self, ranks: &RankSet) {
        let is_large = self.size > Some(LOSSLESS_RANKS);
        if !is_large || self.news.behind_since.is_none_or(|since| since.elapsed() < FLOOD_TIME) {
            return;
        }
        let is_theirs = |chunk: &Chunk| chunk.rank.is_some_and(|rank| ranks.contains(rank));
        let (dropped, kept): (VecDeque<_>, _) =
            std::mem::take(&mut self.news.output).into_iter().partition(is_theirs);
        self.news.output = kept;
        dropped.iter().for_each(|chunk| self.settle_account(chunk.from, chunk.bytes.len()));
        if !dropped.is_empty() {
            let text = "some output is left out, since the job writes faster than it can be shown; `run > FILE` keeps all";
            self.news.note(&dropped.iter().filter_map(|chunk| chunk.rank).collect(), false, text);
        }
    }

    /// Reads all that these writers have written. What a launcher says about a job that pardb kills is only noise.
    pub fn drain_output(&mut self, wanted: impl Fn(Option<Rank>) -> bool) {
        let is_muted = self.is_killing();
        self.outputs.drain(wanted, &mut |rank, stream, bytes| {
            (!is_muted).then(|| self.news.add_output(None, rank, stream, bytes));
        });
    }

    /// Before a reply it is `forced`, so that the front end knows how the ranks stood when they answered.
    pub fn tell_news(&mut self, forced: bool) {
        self.send_queued_log();
        if self.is_killing() {
            self.news.forget();
        }
        self.pass_output(false);
        if !self.news_due().is_some_and(|due| forced || due <= Instant::now()) {
            return;
        }
        let stopped = self.news.stops.ranks();
        let fresh = stopped.without(&self.news.drained);
        if !fresh.is_empty() {
            self.drain_output(|rank| rank.is_none_or(|rank| fresh.contains(rank)));
            self.shed_output(&self.news.stops.ranks_where(|reason| !reason.is_gone()));
            self.pass_output(self.uplink.is_none());
            self.news.drained = stopped.clone();
        }
        for (ranks, (size, traced)) in std::mem::take(&mut self.news.started) {
            self.tell_all(Event::Started { ranks, size, traced });
        }
        if !self.news.findings.is_empty() {
            let findings = std::mem::take(&mut self.news.findings);
            self.tell_all(Event::Findings(findings));
        }
        let last_hits = std::mem::take(&mut self.news.last_hits);
        (!last_hits.is_empty()).then(|| self.tell_all(Event::LastHits(last_hits)));
        let remarks = std::mem::take(&mut self.news.remarks).into_iter().map(|own| (RankSet::default(), own));
        for (ranks, (is_failure, text)) in remarks.chain(std::mem::take(&mut self.news.notes)) {
            self.tell_all(if is_failure {
                Event::Failure(ranks, text)
            } else {
                Event::Note(ranks, text.message)
            });
        }
        let is_behind_output =
            self.news.output.iter().any(|chunk| chunk.rank.is_some_and(|rank| stopped.contains(rank)));
        if forced || !is_behind_output {
            let stops = std::mem::take(&mut self.news.stops);
            (self.news.span, self.news.drained) = Default::default();
            (!stops.is_empty()).then(|| self.tell_all(Event::Stopped(stops)));
        }
    }
}
