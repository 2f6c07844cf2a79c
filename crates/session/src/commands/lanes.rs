//! The SIMD lanes of a thread on a GPU.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use protocol::{Answer, Query};
use ranks::{Groups, RankSet};

use super::{Call, number, split_word, table};
use crate::{Cell, Session};

impl Session {
    /// `thread T:LANE` or `thread :LANE`.
    pub(super) fn select_lane(&mut self, call: Call, thread: &str, lane: &str) -> Result<()> {
        let lane = number(lane, "the number of a lane")?;
        if !thread.is_empty() {
            self.look_live(call, Query::SelectThread(number(thread, "the number of a thread")?))?;
        }
        self.show_frames(call, Query::SelectLane(lane))
    }

    /// `lanes` is `*` or a set.
    pub(super) fn apply_to_lanes(&mut self, call: Call, lanes: &str) -> Result<()> {
        let wanted = if lanes == "*" {
            RankSet::all()
        } else {
            lanes.parse().ok().context("lanes are written :* or :0-3")?
        };
        let (word, arguments) = split_word(call.required("a command")?);
        let command = table::find(table::COMMANDS, word, "")?;
        let (answers, mut caveats) = self.look_live(call, Query::Lanes)?;
        let (mut active, mut before) = (Groups::default(), Groups::default());
        for (ranks, answer) in answers {
            let Answer::Lanes { active: own, selected } = answer else { continue };
            own.into_iter().filter(|&lane| wanted.contains(lane)).for_each(|lane| active.add(&ranks, lane));
            before.add(&ranks, selected);
        }
        ensure!(!active.is_empty(), "no such lane is active");
        let (is_print, mut lanes_by_value) = (command.names[0] == "print", BTreeMap::<_, RankSet>::new());
        for (ranks, lane) in active {
            caveats.errors.merge(self.ask(&ranks, None, Query::SelectLane(lane))?.1.errors);
            if is_print {
                let (answers, own) =
                    self.ask(&ranks, None, Query::Evaluate(super::printing::read_request(arguments)?))?;
                let values = answers.select(|answer| {
                    if let Answer::Value(value) = answer { Some(value.to_string()) } else { None }
                });
                for (ranks, text) in
                    values.into_iter().chain(own.errors.select(|error| Some(format!("<error: {error}>"))))
                {
                    ranks.iter().for_each(|rank| {
                        lanes_by_value.entry((rank, text.clone())).or_default().insert(lane)
                    });
                }
                continue;
            }
            self.note(format!("lane {lane}:"));
            (command.run)(self, Call { arguments, ranks: &ranks, ..call })
                .unwrap_or_else(|error| self.fail(&error));
        }
        before
            .into_iter()
            .try_for_each(|(ranks, lane)| self.ask(&ranks, None, Query::SelectLane(lane)).map(drop))?;
        if is_print {
            let row = |((rank, text), lanes): ((_, String), RankSet)| {
                (RankSet::one(rank), vec![Cell::from(lanes.label()), text.into()])
            };
            self.show_table(
                "lanes",
                &["lanes", "value"],
                lanes_by_value.into_iter().map(row).collect(),
                caveats,
            );
        }
        Ok(())
    }
}
