//! Devices, kernels and work-items.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use protocol::{Answer, Device, Location, Query, Site};
use ranks::Groups;

use super::Call;
use crate::{Cell, Session};

fn number(device: &Device) -> Cell {
    device.number.map_or(Cell::Empty, |number| Cell::Number(number.into()))
}

impl Session {
    /// The engine sees only the host's side of a GPU program: a kernel's launcher, or the next line that the host runs.
    pub(super) fn point_to_gpu_debugger(&mut self, location: &Location, sites: &[Site]) {
        let modules = sites.iter().filter_map(|site| Some(PathBuf::from(site.frame.module.as_deref()?)));
        let mut programs = modules.chain(self.line.iter().flat_map(|line| line.programs.clone()));
        let Some((program, debugger)) =
            programs.find_map(|path| Some((path.clone(), job::gpu::debugger_for_kernels(&path)?)))
        else {
            return;
        };
        let is_astray = |site: &Site| {
            matches!(location, Location::Line { line, .. } if site.frame.line != Some(*line))
                || site.frame.function.as_ref().is_some_and(|name| job::gpu::is_kernel(&program, name))
        };
        if self.settings.gpu.is_none() && sites.iter().all(is_astray) {
            self.note(format!("to stop in code on the GPU, start pardb with --gpu, or --gpu-ranks SET for a few ranks; {debugger} then has them"));
        }
    }

    pub(super) fn work_item(&mut self, call: Call) -> Result<()> {
        self.show_frames(
            call,
            if call.arguments.is_empty() {
                Query::Where
            } else {
                Query::SelectWorkItem(call.arguments.parse()?)
            },
        )
    }

    fn list_offload(
        &mut self,
        call: Call,
        query: Query,
        kind: &'static str,
        columns: &'static [&'static str],
        rows: impl Fn(&Groups<Answer>) -> Groups<Vec<Cell>>,
    ) -> Result<()> {
        call.expect_no_arguments()?;
        self.addressed(call.ranks)?;
        let (answers, caveats) = self.ask(call.ranks, None, query)?;
        self.show_table(kind, columns, rows(&answers), caveats);
        Ok(())
    }

    pub(super) fn info_devices(&mut self, call: Call) -> Result<()> {
        let row = |answer: &Answer| {
            let Answer::Device(device, threads) = answer else { return None };
            Some(vec![number(device), device.name.as_str().into(), Cell::Number((*threads).into())])
        };
        self.list_offload(call, Query::Devices, "devices", &["device", "name", "threads"], |answers| {
            answers.select(row)
        })
    }

    pub(super) fn info_kernels(&mut self, call: Call) -> Result<()> {
        let row = |answer: &Answer| {
            let Answer::Kernel(own) = answer else { return None };
            Some(vec![
                (*own.name).into(),
                number(&own.device),
                own.device.name.as_str().into(),
                Cell::Number(own.threads.into()),
                Cell::Frame(own.frame.clone()),
            ])
        };
        self.list_offload(
            call,
            Query::Kernels,
            "kernels",
            &["kernel", "device", "name", "threads", "frame"],
            |answers| answers.select(row),
        )
    }

    pub(super) fn info_work_items(&mut self, call: Call) -> Result<()> {
        self.list_offload(
            call,
            Query::WorkItems,
            "workitems",
            &["device", "kernel", "frame", "workitems"],
            in_flight,
        )
    }
}

/// A row for each place, with the work-items there in order.
fn in_flight(answers: &Groups<Answer>) -> Groups<Vec<Cell>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (ranks, answer) in answers.iter() {
        let Answer::InFlight(place, task) = answer else { continue };
        for rank in ranks.iter() {
            places.entry((rank, &task.device, &task.kernel, &place.frame)).or_default().push((
                task.item.clone().ok(),
                place.selected,
                place.thread,
            ));
        }
    }
    let mut rows = Groups::default();
    for ((rank, device, kernel, frame), mut items) in places {
        items.sort();
        rows.insert(
            rank,
            vec![number(device), (**kernel).into(), Cell::Frame(frame.clone()), Cell::WorkItems(items)],
        );
    }
    rows
}
