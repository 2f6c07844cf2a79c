//! `info functions`, `info variables` and `rbreak`, which go by a part of a name.

use anyhow::{Result, ensure};
use protocol::{Answer, NameKind, Query};

use super::Call;
use crate::Session;

/// More than these are no list to read, and no breakpoints that anybody has meant.
const LISTED_LIMIT: usize = 500;

impl Session {
    fn names_matching(&mut self, call: Call, kind: NameKind) -> Result<Vec<String>> {
        let query = Query::Search { kind, pattern: call.arguments.into() };
        let (answers, caveats) = self.ask_or_preview(&self.representative(call.ranks), None, query)?;
        caveats.errors.into_iter().next().map_or(Ok(()), |own| Err(anyhow::anyhow!(own.1)))?;
        let name = |(_, answer)| if let Answer::Name(name) = answer { Some(name) } else { None };
        let names = Vec::from_iter(answers.into_iter().filter_map(name));
        ensure!(
            !names.is_empty(),
            "no name in the program or its loaded libraries matches `{}`",
            call.arguments
        );
        Ok(names)
    }

    pub(super) fn info_names(&mut self, call: Call, kind: NameKind) -> Result<()> {
        let names = self.names_matching(call, kind)?;
        self.show_plain_table(
            "names",
            &["name"],
            names.iter().take(LISTED_LIMIT).map(|own| vec![own.as_str().into()]),
        );
        if names.len() > LISTED_LIMIT {
            self.note(format!("these are the first {LISTED_LIMIT}; a longer pattern finds the others"));
        }
        Ok(())
    }

    pub(super) fn break_at_matches(&mut self, call: Call) -> Result<()> {
        call.required("a pattern, such as ^halo_")?;
        let names = self.names_matching(call, NameKind::Function)?;
        ensure!(
            names.len() <= LISTED_LIMIT,
            "more than {LISTED_LIMIT} functions match; give a longer pattern"
        );
        names.iter().try_for_each(|name| self.break_at_function(call, name))
    }
}
