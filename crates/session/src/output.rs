//! The job's output: cut into lines, merged across ranks, and kept for `info output`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::Stream;
use ranks::{Rank, RankSet};

use crate::OutputLine;

/// Lines wait for their twins from other ranks until the job has been quiet this long, or at most `LONGEST_WAIT`.
const QUIET: Duration = Duration::from_millis(40);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const BATCH_LIMIT: usize = 20_000;

/// A longer line is shown in pieces.
const LINE_LIMIT: usize = 1 << 20;

/// How much is kept for `info output`, counting each line as `LINE_OVERHEAD` bytes more than its text.
const HISTORY_LIMIT: usize = 32 << 20;
const LINE_OVERHEAD: usize = 100;

type Writer = Option<Rank>;

#[derive(Default)]
pub struct OutputLog {
    /// The start of a line, and when it began.
    unfinished: BTreeMap<(Writer, Stream), (Vec<u8>, Instant)>,
    batch: Vec<(Writer, Stream, Arc<str>)>,
    /// When the first and the latest of the unshown output came.
    span: Option<(Instant, Instant)>,
    history: VecDeque<OutputLine>,
    history_size: usize,
    pub has_dropped_history: bool,
}

impl OutputLog {
    pub fn add(&mut self, writer: Writer, stream: Stream, bytes: &[u8]) {
        let now = Instant::now();
        self.span = Some((self.span.map_or(now, |span| span.0), now));
        let (mut line, mut since) = self.unfinished.remove(&(writer, stream)).unwrap_or((Vec::new(), now));
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece);
            if piece.ends_with(b"\n") || line.len() >= LINE_LIMIT {
                self.batch.push((writer, stream, String::from_utf8_lossy(&line).into()));
                line.clear();
                since = now;
            }
        }
        if !line.is_empty() {
            self.unfinished.insert((writer, stream), (line, since));
        }
    }

    /// When there will be something to show.
    pub fn due(&self) -> Option<Instant> {
        let (first, latest) = self.span?;
        Some(if self.batch.len() >= BATCH_LIMIT { first } else { (first + LONGEST_WAIT).min(latest + QUIET) })
    }

    /// What has not been shown yet. Unless `all` is wanted, a line that was begun just now may be finished first.
    pub fn take(&mut self, all: bool) -> Vec<OutputLine> {
        self.span = None;
        self.unfinished.retain(|&(writer, stream), (line, since)| {
            if !all && since.elapsed() < QUIET {
                self.span = Some((*since, *since));
                return true;
            }
            // A character may have been cut in two.
            let cut =
                line.utf8_chunks().last().map_or(0, |chunk| if all { 0 } else { chunk.invalid().len() });
            let whole: Vec<_> = line.drain(..line.len() - cut).collect();
            self.batch.extend(
                (!whole.is_empty()).then(|| (writer, stream, String::from_utf8_lossy(&whole).into())),
            );
            !line.is_empty()
        });
        let lines = merge(std::mem::take(&mut self.batch));
        self.history_size += lines.iter().map(|line| line.text.len() + LINE_OVERHEAD).sum::<usize>();
        self.history.extend(lines.iter().cloned());
        while self.history_size > HISTORY_LIMIT {
            self.history_size -=
                self.history.pop_front().map_or(self.history_size, |line| line.text.len() + LINE_OVERHEAD);
            self.has_dropped_history = true;
        }
        lines
    }

    /// What these ranks have written, with their lines whole and merged anew.
    pub fn replay(&self, ranks: &RankSet, with_launcher: bool) -> Vec<OutputLine> {
        const MOST_MERGED_ANEW: usize = 64;
        let (mut again, mut lines) = (Self::default(), Vec::new());
        for line in &self.history {
            let writers = line.ranks.intersection(ranks);
            // A copy of each line for each of 100,000 ranks would not fit into memory.
            if writers.len() > MOST_MERGED_ANEW {
                lines.extend(
                    again.take(true).into_iter().chain([OutputLine { ranks: writers, ..line.clone() }]),
                );
                continue;
            }
            let launcher = (with_launcher && line.ranks.is_empty()).then_some(None);
            for writer in writers.iter().map(Some).chain(launcher) {
                again.add(writer, line.stream, line.text.as_bytes());
            }
        }
        lines.extend(again.take(true));
        lines
    }
}

/// One line as several ranks wrote it. A rank that writes the same text twice makes two of them.
struct Shared {
    stream: Stream,
    text: Arc<str>,
    /// How many ranks have it further back in their queues.
    missing: usize,
    /// The ranks that have it next.
    ready: Vec<(Writer, Stream)>,
}

/// Merges equal lines of different ranks. The lines of each rank's stream keep their order.
fn merge(lines: Vec<(Writer, Stream, Arc<str>)>) -> Vec<OutputLine> {
    if lines.iter().all(|line| line.0 == lines[0].0) {
        return lines
            .into_iter()
            .map(|(writer, stream, text)| OutputLine { ranks: writer.into_iter().collect(), stream, text })
            .collect();
    }
    let (mut shared, mut queues) =
        (Vec::<Shared>::new(), BTreeMap::<(Writer, Stream), VecDeque<usize>>::new());
    let (mut ids, mut repeats) = (HashMap::<_, Vec<usize>>::new(), HashMap::new());
    for (writer, stream, text) in lines {
        let known = ids.entry((writer.is_some(), stream, text.clone())).or_default();
        let repeat = repeats.entry((writer, known.first().copied().unwrap_or(shared.len()))).or_insert(0);
        if *repeat == known.len() {
            known.push(shared.len());
            shared.push(Shared { stream, text, missing: 0, ready: Vec::new() });
        }
        shared[known[*repeat]].missing += 1;
        queues.entry((writer, stream)).or_default().push_back(known[*repeat]);
        *repeat += 1;
    }
    // A line goes once all who have it have it next. Where ranks disagree on the order, the oldest goes first.
    let (mut candidates, mut merged) = (BinaryHeap::new(), Vec::new());
    let mut advancing: Vec<_> = queues.keys().copied().collect();
    loop {
        for writer in advancing {
            if let Some(id) = queues.get_mut(&writer).and_then(VecDeque::pop_front) {
                shared[id].missing -= 1;
                shared[id].ready.push(writer);
                candidates.push(Reverse((shared[id].missing > 0, id)));
            }
        }
        let Some(Reverse((_, id))) = candidates.pop() else { return merged };
        let Shared { stream, text, ready, .. } = &mut shared[id];
        advancing = std::mem::take(ready);
        let line = || OutputLine {
            ranks: advancing.iter().filter_map(|queue| queue.0).collect(),
            stream: *stream,
            text: text.clone(),
        };
        merged.extend((!advancing.is_empty()).then(line));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(lines: &[OutputLine]) -> String {
        lines.iter().map(|line| format!("[{}]{}", line.ranks, line.text)).collect()
    }

    #[test]
    fn equal_lines_merge_around_those_that_differ() {
        let mut log = OutputLog::default();
        for rank in 0..3 {
            log.add(Some(rank), Stream::Stdout, format!("start\nrank {rank}\ndone\ndone\n").as_bytes());
        }
        assert_eq!(
            shown(&log.take(true)),
            "[0-2]start\n[0]rank 0\n[1]rank 1\n[2]rank 2\n[0-2]done\n[0-2]done\n"
        );
        assert_eq!(shown(&log.replay(&RankSet::one(1), false)), "[1]start\n[1]rank 1\n[1]done\n[1]done\n");
    }

    #[test]
    fn a_line_that_was_shown_in_pieces_is_whole_when_shown_again() {
        let mut log = OutputLog::default();
        log.add(Some(0), Stream::Stdout, b"steps? ");
        assert_eq!(shown(&log.take(true)), "[0]steps? ");
        log.add(Some(0), Stream::Stdout, b"ok\n");
        log.take(true);
        assert_eq!(shown(&log.replay(&RankSet::all(), true)), "[0]steps? ok\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn merging_keeps_all_that_each_rank_wrote_in_order(writes in proptest::collection::vec((0..4u32, "[ab\n]{0,6}"), 0..40)) {
            let mut log = OutputLog::default();
            writes.iter().for_each(|(rank, text)| log.add(Some(*rank), Stream::Stdout, text.as_bytes()));
            let lines = log.take(true);
            for rank in 0..4 {
                let written: String = writes.iter().filter(|write| write.0 == rank).map(|write| write.1.as_str()).collect();
                let shown: String = lines.iter().filter(|line| line.ranks.contains(rank)).map(|line| &*line.text).collect();
                prop_assert_eq!(shown, written);
            }
        }
    }
}
