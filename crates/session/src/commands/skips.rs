//! `skip`: what `step` does not enter.

use anyhow::{Context, Result, bail};
use protocol::{Answer, Query, Skip};

use super::{Call, number};
use crate::{Cell, Session};

impl Session {
    pub(super) fn skip(&mut self, call: Call) -> Result<()> {
        let words = shell_words::split(call.arguments)?;
        let skip = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["delete", ref numbers @ ..] => return self.delete_skips(numbers),
            ["mpi" | "MPI"] => Skip::Mpi,
            [] | ["function"] => Skip::Function(
                self.current_frame(call)?.function.context("this frame has no name")?.to_string(),
            ),
            ["file"] => Skip::File(self.current_position()?.0.to_string()),
            ["file" | "-file" | "-fi" | "-gfile" | "-gfi", name] => Skip::File(name.into()),
            ["function" | "-function" | "-fu", name] => Skip::Function(name.into()),
            [name] if !name.starts_with('-') && !matches!(name, "enable" | "disable") => {
                Skip::Function(name.into())
            }
            _ => bail!(
                "`skip` takes `mpi`, `function NAME`, `file NAME` or `delete [N...]`; a name may have * and ?"
            ),
        };
        let (kind, name) = describe(&skip);
        self.note(format!(
            "skip {}: `step` will not enter {}",
            self.settings.skips.len() + 1,
            format!("{kind} {name}").trim_end()
        ));
        self.settings.skips.push(skip);
        self.send_settings()
    }

    fn current_frame(&mut self, call: Call) -> Result<protocol::Frame> {
        let (answers, _) = self.look_live(call, Query::Where)?;
        let mut places = answers.into_iter().filter_map(|(_, answer)| {
            if let Answer::Place(place) = answer { Some(place.frame) } else { None }
        });
        places.next().context("there is no frame")
    }

    fn delete_skips(&mut self, words: &[&str]) -> Result<()> {
        let numbers: Vec<usize> =
            words.iter().map(|word| number(word, "the number of a skip")).collect::<Result<_>>()?;
        if let Some(unknown) =
            numbers.iter().find(|&number| !(1..=self.settings.skips.len()).contains(number))
        {
            bail!("there is no skip {unknown}");
        }
        let mut counter = 1..;
        self.settings
            .skips
            .retain(|_| counter.next().is_some_and(|own| !numbers.is_empty() && !numbers.contains(&own)));
        self.send_settings()
    }

    pub(super) fn info_skips(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let row = |(number, skip)| {
            let (kind, name) = describe(skip);
            vec![Cell::Number(number), kind.into(), name.into()]
        };
        let rows: Vec<_> = (1..).zip(&self.settings.skips).map(row).collect();
        self.show_plain_table("skips", &["number", "kind", "name"], rows);
        Ok(())
    }
}

fn describe(skip: &Skip) -> (&'static str, &str) {
    match skip {
        Skip::Mpi => ("MPI", ""),
        Skip::Function(name) => ("function", name),
        Skip::File(name) => ("file", name),
    }
}
