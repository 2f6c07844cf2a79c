//! `stats`, `plot` and `save`. The ranks' own node reads the arrays, and only the results travel.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use protocol::{Answer, Axis, Patch, Picture, Query, Real, Stats};
use ranks::{Groups, RankSet};

use super::{Call, typed_path};
use crate::{Plot, Report, Session, Statistics};

/// The cells of a line and of each side of a map, and how many ranks' arrays are drawn.
const FOR_TEXT: ([u32; 2], usize) = ([120, 48], 4);
const FOR_FILE: ([u32; 2], usize) = ([1000, 160], 16);

/// Takes a file with one of these extensions off the end. A name with spaces stands in quotes.
fn split_file<'a>(text: &'a str, extensions: &[&str]) -> Option<(&'a str, PathBuf)> {
    let quote = text.chars().last().filter(|last| matches!(last, '"' | '\''));
    let start = match quote {
        Some(quote) => text[..text.len() - 1].rfind(quote)?,
        None => text.rfind(char::is_whitespace)?,
    };
    let path = typed_path(text[start..].trim());
    extensions
        .iter()
        .any(|wanted| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(wanted)))
        .then(|| (text[..start].trim_end_matches([' ', '>']), path))
}

/// One scalar of each rank, as a line.
fn over_ranks(scalars: &Groups<Picture>, resolution: u32) -> Option<Picture> {
    let (first, last) = (scalars.ranks().first()?, scalars.ranks().iter().last()?);
    let count = u64::from(last - first) + 1;
    let axis = Axis { first: first.into(), count, cells: count.min(resolution.into()) };
    let mut cells = vec![
        Patch {
            low: Real(f64::INFINITY),
            high: Real(f64::NEG_INFINITY),
            mean: Real(0.0),
            is_tainted: false
        };
        axis.cells as usize
    ];
    for (rank, own) in
        scalars.iter().flat_map(|(ranks, picture)| ranks.iter().zip(picture.cells.iter().cycle()))
    {
        let cell = &mut cells[(u64::from(rank - first) * axis.cells / count) as usize];
        *cell = cell.merged(*own);
    }
    Some(Picture { axes: vec![axis], cells })
}

impl Session {
    pub(super) fn stats(&mut self, call: Call) -> Result<()> {
        let expression = call.required("an array, such as a, p[0]@n or a(2:5,:)")?.to_owned();
        let (answers, mut caveats) = self.look(call, Query::Stats(expression.clone()))?;
        let ranks =
            answers.select(|answer| if let Answer::Stats(own) = answer { Some(own.clone()) } else { None });
        let mut total = Stats::default();
        ranks.by_rank().into_iter().for_each(|(ranks, own)| total.add(own, ranks.len() as u64));
        for (ranks, answer) in answers.iter() {
            if let Answer::SummedStats(rest, _) = answer {
                total.add(rest, 1);
                caveats.errors.add(ranks, protocol::Error::omitted());
            }
        }
        self.say(Report::Stats(Statistics { expression, ranks, total, caveats }));
        Ok(())
    }

    pub(super) fn plot(&mut self, call: Call) -> Result<()> {
        let text = call.required("a number or an array")?;
        let (expression, file) = split_file(text, &["png", "svg"])
            .map_or((text, None), |(expression, file)| (expression, Some(file)));
        ensure!(
            split_file(text, &["jpg", "jpeg", "pdf", "gif", "eps"]).is_none(),
            "a plot's file must end in .png or .svg"
        );
        let (resolution, rank_limit) = if file.is_some() { FOR_FILE } else { FOR_TEXT };
        let query = || Query::Picture { expression: expression.into(), resolution };
        let pictures = |answers: Groups<Answer>| {
            answers.select(|answer| if let Answer::Picture(own) = answer { Some(own.clone()) } else { None })
        };
        // The first few tell whether it is a scalar, for which all are wanted.
        let all = self.addressed(call.ranks)?;
        let few: RankSet = all.iter().take(rank_limit).collect();
        let (answers, mut caveats) = self.look(Call { ranks: &few, ..call }, query())?;
        let (mut found, rest) = (pictures(answers), all.without(&few));
        let dimensions = found.by_rank().first().context("no rank has such a value")?.1.axes.len();
        if dimensions == 0 && !rest.is_empty() {
            let (more, own) = self.ask(&rest, call.thread, query())?;
            found.merge(pictures(more));
            caveats.errors.merge(own.errors);
            caveats.running.add(&own.running);
        }
        let others = found.ranks_where(|own| own.axes.len() != dimensions);
        found.forget(&others);
        caveats.errors.add(&others, "not drawn, since it has another number of dimensions".into());
        let pictures = match dimensions {
            0 => over_ranks(&found, resolution[0]).map(|line| (found.ranks(), line)).into_iter().collect(),
            _ => found.by_rank().into_iter().map(|(ranks, own)| (ranks.clone(), own.clone())).collect(),
        };
        let plot = Plot { expression: expression.into(), pictures, is_over_ranks: dimensions == 0, caveats };
        match file {
            Some(file) => {
                self.console.draw(&plot, &file)?;
                plot.caveats
                    .errors
                    .into_iter()
                    .for_each(|(ranks, error)| self.say(Report::Note(ranks, error.message)));
                self.note(format!("saved {}", file.display()));
            }
            None => self.say(Report::Plot(plot)),
        }
        if dimensions > 0 && !rest.is_empty() {
            self.note(format!(
                "only the first {rank_limit} ranks are drawn; a prefix picks others, as in [{}] plot ...",
                rest.first().unwrap_or(0)
            ));
        }
        Ok(())
    }

    pub(super) fn save(&mut self, call: Call) -> Result<()> {
        if call.arguments.starts_with("breakpoints ") && !call.arguments.ends_with(".npy") {
            anyhow::bail!("`save breakpoints` is not supported; keep them in a file for `source` or -x");
        }
        let (expression, file) = split_file(call.arguments, &["npy"])
            .context("`save` needs an array and a file, as in: save grid grid.npy")?;
        let (stem, with_rank) = (
            std::path::absolute(&file)?.with_extension("").to_string_lossy().into_owned(),
            self.addressed(call.ranks)?.len() > 1,
        );
        let (written, caveats) =
            self.look_text(call, Query::Save { expression: expression.into(), stem, with_rank })?;
        let name = file.with_extension(if with_rank { "RANK.npy" } else { "npy" });
        written.into_iter().for_each(|(ranks, what)| {
            self.say(Report::Note(ranks, format!("saved {what} in {}", name.display())))
        });
        let failed: Vec<_> = caveats
            .errors
            .iter()
            .map(|(ranks, error)| format!("{}: {error}", ranks.named_briefly()))
            .collect();
        ensure!(failed.is_empty(), "not saved for {}", failed.join("; "));
        Ok(())
    }
}
