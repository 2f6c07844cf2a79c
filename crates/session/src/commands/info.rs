//! The `info` commands.

use anyhow::{Context, Result};
use protocol::{Answer, Query, Reason, SymbolLevel, VariableKind};
use ranks::{Groups, RankSet};

use super::Call;
use crate::session::NOT_RUNNING;
use crate::{Caveats, Cell, Report, Session, Table};

fn optional(text: Option<&str>) -> Cell {
    text.unwrap_or_default().into()
}

impl Session {
    pub(super) fn show_table(
        &mut self,
        kind: &'static str,
        columns: &'static [&'static str],
        rows: Groups<Vec<Cell>>,
        caveats: Caveats,
    ) {
        self.say(Report::Table(Table { kind, columns, rows: rows.into_iter().collect(), caveats }));
    }

    /// A table about no rank in particular.
    pub(super) fn show_plain_table(
        &mut self,
        kind: &'static str,
        columns: &'static [&'static str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) {
        let rows = rows.into_iter().map(|cells| (RankSet::default(), cells)).collect();
        self.say(Report::Table(Table { kind, columns, rows, caveats: Caveats::default() }));
    }

    pub(super) fn info_ranks(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let job = self.job.as_ref().context(NOT_RUNNING)?;
        let all = if call.has_prefix { call.ranks.clone() } else { job.all() };
        let alive = job.alive().intersection(&all);
        let (answers, caveats) =
            if alive.is_empty() { Default::default() } else { self.ask(&alive, None, Query::Where)? };
        let job = self.job.as_ref().context(NOT_RUNNING)?;
        let mut states = job.stopped.within(&all.without(&caveats.running)).select(|reason| match reason {
            Reason::Breakpoint(ids) => Some(format!("breakpoint {}", ids.first()?)),
            Reason::Watchpoint(ids) => Some(format!("watchpoint {}", ids.first()?)),
            Reason::Called => Some("back from a call".into()),
            Reason::Step => Some("stepped".into()),
            Reason::Signal(signal) => Some(signal.to_string()),
            Reason::Interrupt => Some("interrupted".into()),
            Reason::Abort(_) => Some("MPI_Abort".into()),
            Reason::MpiError(_) => Some("MPI error".into()),
            Reason::Sanitizer => Some("sanitizer".into()),
            Reason::FloatError => Some("SIGFPE".into()),
            Reason::Dying(_) => Some("ending".into()),
            Reason::Ended(_) | Reason::Released | Reason::Lost(_) => None,
        });
        states.add(&caveats.running, "running".into());
        states.merge(job.excuses(&all.without(&states.ranks())));
        let mut rows = Groups::default();
        for (ranks, state) in states {
            let places = answers.within(&ranks).select(|answer| match answer {
                Answer::Place(place) => {
                    Some(vec![Cell::Frame(place.frame.clone()), optional(place.call.as_deref())])
                }
                _ => None,
            });
            let nowhere = (ranks.without(&places.ranks()), vec![Cell::Empty; 2]);
            places
                .into_iter()
                .chain([nowhere])
                .for_each(|(ranks, cells)| rows.add(&ranks, [vec![state.as_str().into()], cells].concat()));
        }
        let rows = rows.by_rank().into_iter().map(|(ranks, cells)| (ranks.clone(), cells.clone())).collect();
        let caveats = Caveats { errors: caveats.errors.within(&job.alive()), ..Caveats::default() };
        self.say(Report::Table(Table { kind: "ranks", columns: &["state", "frame", "call"], rows, caveats }));
        Ok(())
    }

    pub(super) fn info_threads(&mut self, call: Call) -> Result<()> {
        let with_helpers =
            call.arguments == "-all" || call.expect_no_arguments().map(|()| !self.habits.folds_backtraces)?;
        let (answers, caveats) = self.look_live(call, Query::Threads)?;
        let is_hidden = |answer: &Answer| matches!(answer, Answer::Place(place) if place.helper && !place.selected && !with_helpers);
        let rows = answers.select(|answer| match answer {
            Answer::Place(place) if !is_hidden(answer) => Some(vec![
                Cell::Number(place.thread.into()),
                Cell::Flag(place.selected),
                Cell::Frame(place.frame.clone()),
                optional(place.call.as_deref()),
            ]),
            _ => None,
        });
        self.show_table("threads", &["thread", "selected", "frame", "call"], rows, caveats);
        if !answers.ranks_where(is_hidden).is_empty() {
            self.note("the libraries' own threads are left out; `info threads -all` shows them");
        }
        Ok(())
    }

    pub(super) fn info_processes(&mut self, call: Call) -> Result<()> {
        let (answers, caveats) = self.look_live(call, Query::Process)?;
        let rows = answers.by_rank().into_iter().filter_map(|(ranks, answer)| {
            let Answer::Process { pid, program, threads } = answer else { return None };
            Some((
                ranks.clone(),
                vec![Cell::Number((*pid).into()), Cell::Number((*threads).into()), program.as_str().into()],
            ))
        });
        // Pids repeat across nodes.
        let mut hosts = answers.select(|answer| {
            if let Answer::Host(host) = answer { Some(Cell::from(host.as_str())) } else { None }
        });
        if hosts.iter().all(|own| *own.1 == job::host_name().into()) {
            hosts = [(answers.ranks(), Cell::Empty)].into_iter().collect();
        }
        let rows: Groups<_> = rows
            .flat_map(|(ranks, cells)| {
                hosts
                    .within(&ranks)
                    .into_iter()
                    .map(move |(ranks, host)| (ranks, [cells.clone(), vec![host]].concat()))
            })
            .collect();
        let caveats = Caveats { running: RankSet::default(), ..caveats };
        self.say(Report::Table(Table {
            kind: "processes",
            columns: &["pid", "threads", "program", "host"],
            rows: rows.by_rank().into_iter().map(|(ranks, cells)| (ranks.clone(), cells.clone())).collect(),
            caveats,
        }));
        Ok(())
    }

    pub(super) fn info_nodes(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let (answers, caveats) = self.look_live(call, Query::Node)?;
        let rows = answers.by_rank().into_iter().filter_map(|(ranks, answer)| {
            let Answer::Node(node) = answer else { return None };
            Some((
                ranks.clone(),
                vec![
                    node.host.as_str().into(),
                    Cell::Number(node.pid.into()),
                    optional(node.parent.as_deref()),
                ],
            ))
        });
        self.say(Report::Table(Table {
            kind: "nodes",
            columns: &["host", "agent", "through"],
            rows: rows.collect(),
            caveats,
        }));
        Ok(())
    }

    pub(super) fn info_memory(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        // Memory is a matter of the whole job, even after a failure has moved the focus.
        let ranks =
            self.former_focus.clone().filter(|_| !call.has_prefix).unwrap_or_else(|| call.ranks.clone());
        self.report_memory(&ranks)
    }

    pub(crate) fn report_memory(&mut self, ranks: &RankSet) -> Result<()> {
        let asked = self.ask(ranks, None, Query::MemoryUse)?;
        let (answers, caveats) = self.require_answers(asked)?;
        // The largest comes last, next to the prompt.
        let rows = answers.select(|answer| match *answer {
            Answer::MemoryUse { resident, peak, shared, swapped, reserved } => {
                Some([resident, peak, shared, swapped, reserved].map(Cell::Number).into())
            }
            _ => None,
        });
        self.show_table(
            "memory-use",
            &["resident_mib", "peak_mib", "shared_mib", "swapped_mib", "reserved_mib"],
            rows,
            caveats,
        );
        Ok(())
    }

    pub(super) fn info_variables(&mut self, call: Call, kind: VariableKind) -> Result<()> {
        call.expect_no_arguments()?;
        let (answers, caveats) = self.look_live(call, Query::Variables(kind))?;
        let spots = self.spots(&answers, &RankSet::all());
        self.say(Report::Variables {
            kind: if kind == VariableKind::Local { "locals" } else { "args" },
            spots,
            caveats,
        });
        Ok(())
    }

    pub(super) fn info_registers(&mut self, call: Call) -> Result<()> {
        let (answers, caveats) = self.look_live(
            call,
            Query::Registers(call.arguments.split_whitespace().map(str::to_owned).collect()),
        )?;
        let rows = answers.into_iter().filter_map(|(ranks, answer)| {
            let Answer::Register { name, raw, natural, .. } = answer else { return None };
            Some((ranks, vec![name.into(), raw.into(), natural.into()]))
        });
        self.say(Report::Table(Table {
            kind: "registers",
            columns: &["name", "raw", "value"],
            rows: rows.collect(),
            caveats,
        }));
        Ok(())
    }

    pub(super) fn info_libraries(&mut self, call: Call) -> Result<()> {
        let (answers, caveats) = self.look(call, Query::Libraries)?;
        let files = answers.select(|answer| {
            if let Answer::Library(library) = answer {
                library.source.clone().filter(|_| library.path.contains(call.arguments))
            } else {
                None
            }
        });
        if !answers
            .iter()
            .any(|(_, answer)| matches!(answer, Answer::Library(own) if own.path.contains(call.arguments)))
        {
            self.note(format!("no loaded file has `{}` in its path", call.arguments));
        }
        let found: Vec<_> =
            files.into_iter().map(|(_, file)| file).filter(|file| self.find_source(file).is_ok()).collect();
        let rows = answers.select(|answer| {
            let Answer::Library(library) = answer else { return None };
            let symbols = match &library.symbols {
                SymbolLevel::Unreadable(why) => format!("none: {why}"),
                SymbolLevel::Exported => "exported names only".into(),
                SymbolLevel::Names => "names only".into(),
                SymbolLevel::Debug => "debug information".into(),
            };
            // A few functions of any library are in assembly, or come from the compiler.
            let lines = match library.lines {
                (0, _) => "no",
                (known, all) if 4 * known >= 3 * all => "yes",
                _ => "some",
            };
            let sources =
                library.source.as_ref().map_or(Cell::Empty, |file| Cell::Flag(found.contains(file)));
            library
                .path
                .contains(call.arguments)
                .then(|| vec![library.path.as_str().into(), symbols.into(), lines.into(), sources])
        });
        self.show_table(
            "libraries",
            &["path", "symbols", "lines", "sources"],
            rows,
            Caveats { running: RankSet::default(), ..caveats },
        );
        Ok(())
    }

    pub(super) fn info_source(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let (file, line) = self.current_position()?;
        let found = self.source(&file).ok();
        let length = found.as_ref().map_or(Cell::Empty, |found| Cell::Number(found.lines.len() as u64));
        let path = found.as_ref().map_or("not found", |found| &found.path).into();
        self.show_plain_table(
            "source",
            &["file", "line", "found", "lines"],
            [vec![(*file).into(), Cell::Number(line.into()), path, length]],
        );
        Ok(())
    }

    pub(super) fn info_line(&mut self, call: Call) -> Result<()> {
        let location = self.location(call)?;
        let rows = self.existing_sites(call.ranks, &location, false)?.into_iter().map(|site| {
            let module = optional(site.frame.module.as_deref());
            vec![
                Cell::Frame(site.frame),
                optional(site.instruction.as_deref()),
                format!("{:#x}", site.address).into(),
                module,
            ]
        });
        self.show_plain_table("line", &["frame", "instruction", "address", "module"], rows);
        Ok(())
    }

    pub(super) fn info_output(&mut self, call: Call) -> Result<()> {
        let ranks =
            if call.arguments.is_empty() { call.ranks.clone() } else { self.rank_set(call.arguments)? };
        self.show_output(true);
        if self.output.has_dropped_history {
            self.note("the oldest output is not kept");
        }
        match self.output.replay(&ranks, ranks == RankSet::all()) {
            lines if lines.is_empty() => self.note("there is no output"),
            lines => self.say(Report::Output(lines)),
        }
        Ok(())
    }
}
