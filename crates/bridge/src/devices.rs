//! Devices, kernels, work-items and lanes, in each vendor's words.

use anyhow::{Context, Result, bail, ensure};
use protocol::{Answer, Coordinates, Device, Frame, Kernel, Place, Task};
use serde_json::Value;

use crate::Bridge;
use crate::record::Fields;

const NO_KERNEL: &str = "the selected thread is not in a kernel";

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    /// A plain GDB.
    None,
}

/// Reads `(1,2,3)`, `{1, 2, 3}` or `[1,2,3]`.
fn coordinates(text: &str) -> Option<Coordinates> {
    text.trim_matches(['(', ')', '[', ']']).parse().ok()
}

impl Vendor {
    pub fn of_debugger(name: &str) -> Self {
        let known = [("cuda", Self::Nvidia), ("roc", Self::Amd), ("oneapi", Self::Intel)];
        known.into_iter().find(|own| name.contains(own.0)).map_or(Self::None, |own| own.1)
    }

    /// An expression for each axis of the work-item's place, in the whole range or in its group.
    fn axes(self, is_global: bool) -> Option<[String; 3]> {
        let axis = |(index, letter)| match (self, is_global) {
            (Self::Intel, _) => {
                format!("$_workitem_{}_id[{index}]", if is_global { "global" } else { "local" })
            }
            (_, true) => format!("((long) blockIdx.{letter} * blockDim.{letter} + threadIdx.{letter})"),
            (_, false) => format!("((long) threadIdx.{letter})"),
        };
        (self != Self::None).then(|| [(0, 'x'), (1, 'y'), (2, 'z')].map(axis))
    }

    pub fn is_item(self, Coordinates(item): Coordinates) -> Result<String> {
        let axes = self.axes(true).context("this debugger knows no work-items")?;
        Ok(Vec::from_iter(axes.iter().zip(item).map(|(axis, value)| format!("{axis} == {value}")))
            .join(" && "))
    }

    /// What one of pardb's `$` names is in the debugger's expressions, where that differs.
    pub fn spelling_of(self, name: &str) -> Option<String> {
        match (self, name) {
            (Self::Intel, _) => None,
            (Self::Nvidia, "_simd_lane") => {
                Some("(((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % 32)".into())
            }
            (Self::Amd, "_simd_lane") => Some("$_lane".into()),
            (Self::None, "_simd_lane") => Some("0".into()),
            (_, "_workitem_global_id" | "_workitem_local_id") => {
                Some(format!("{{{}}}", self.axes(name.contains("global"))?.join(", ")))
            }
            _ => None,
        }
    }
}

impl Bridge {
    fn cuda_table(&mut self, what: &str) -> Result<Vec<Value>> {
        let answer = self.debugger.command(&format!("-cuda-info-{what}"))?;
        Ok(answer
            .as_object()
            .into_iter()
            .flat_map(|tables| tables.values())
            .flat_map(|table| table.list("body"))
            .cloned()
            .collect())
    }

    fn item(&mut self) -> Option<Coordinates> {
        let axes = self.vendor.axes(true)?;
        let mut values = axes.iter().map(|axis| self.evaluate(axis).ok()?.parse().ok());
        Some(Coordinates([values.next()??, values.next()??, values.next()??]))
    }

    pub(crate) fn is_on_host(&mut self) -> bool {
        match self.vendor {
            Vendor::None => true,
            Vendor::Nvidia => self.cuda_focus().is_none(),
            Vendor::Amd | Vendor::Intel => {
                let frame = self.debugger.command("-stack-info-frame").unwrap_or_default();
                frame["frame"]
                    .text("arch")
                    .is_none_or(|name| !name.starts_with("amdgcn") && !name.starts_with("intelgt"))
            }
        }
    }

    fn cuda_focus(&mut self) -> Option<Value> {
        let answer = self.debugger.command("-cuda-focus-query kernel block thread lane").ok()?;
        Some(answer["CudaFocus"].clone()).filter(|focus| focus.text("blockIdx").is_some())
    }

    /// The command that brings the present lane back, after another thread has been selected.
    pub(crate) fn save_focus(&mut self) -> Option<String> {
        let focus = (self.vendor == Vendor::Nvidia).then(|| self.cuda_focus())??;
        Some(format!(
            "cuda kernel {} block {} thread {}",
            focus.text("kernel")?,
            focus.text("blockIdx")?,
            focus.text("threadIdx")?
        ))
    }

    /// Each with whether it has the selected thread.
    pub(crate) fn devices(&mut self) -> Result<Vec<(Device, bool)>> {
        let (command, list, [number, name], current) = match self.vendor {
            Vendor::None => return Ok(Vec::new()),
            Vendor::Nvidia => {
                let device = |own: &Value| Device {
                    number: own.number("device"),
                    name: own.text("name").unwrap_or_default().into(),
                };
                return Ok(self
                    .cuda_table("devices")?
                    .iter()
                    .map(|own| (device(own), own.text("current") == Some("*")))
                    .collect());
            }
            Vendor::Amd => ("-agent-info", "agents", ["id", "name"], "current-agent-id"),
            Vendor::Intel => ("-device-info", "devices", ["number", "device-name"], "current-device"),
        };
        let answer = self.debugger.command(command)?;
        // An agent's id has that of the process in front.
        let device = |own: &Value| Device {
            number: own.text(number).and_then(|id| id.rsplit('.').next()?.parse().ok()),
            name: own.text(name).unwrap_or_default().into(),
        };
        Ok(answer.list(list).iter().map(|own| (device(own), own[number] == answer[current])).collect())
    }

    fn device(&mut self, is_it: impl Fn(&(Device, bool)) -> bool) -> Result<Device> {
        Ok(self
            .devices()?
            .into_iter()
            .find(is_it)
            .map_or(Device { number: None, name: "GPU".into() }, |own| own.0))
    }

    /// For the names that have no expression of the debugger's.
    pub(crate) fn device_variable(&mut self, expression: &str) -> Option<Result<String>> {
        if expression.trim() == "$_simd_lane" && self.is_on_host() {
            return Some(Ok("0".into()));
        }
        (expression.trim() == "$_device")
            .then(|| Ok(self.task()?.and_then(|task| task.device.number).context(NO_KERNEL)?.to_string()))
    }

    pub(crate) fn task(&mut self) -> Result<Option<Task>> {
        if self.is_on_host() {
            return Ok(None);
        }
        let kernel = self.frames()?.pop().and_then(|frame| frame.kernel).unwrap_or_else(|| "??".into());
        let item = self.item().ok_or_else(|| format!("{} does not tell it here", self.debugger.name));
        Ok(Some(Task { device: self.device(|own| own.1)?, kernel, item, submitted: Vec::new() }))
    }

    /// Each with the debugger's row for it.
    fn cuda_kernels(&mut self) -> Result<Vec<(Kernel, Value)>> {
        let rows = self.cuda_table("kernels")?;
        let kernel = |own: Value| {
            let name: std::sync::Arc<str> =
                own.text("invocation").and_then(|call| call.split('(').next()).unwrap_or("??").into();
            let frame =
                Frame { function: Some(name.clone()), kernel: Some(name.clone()), ..Frame::default() };
            Ok((
                Kernel {
                    name,
                    device: self.device(|device| device.0.number == own.number("device"))?,
                    frame,
                    threads: 0,
                },
                own,
            ))
        };
        rows.into_iter().map(kernel).collect()
    }

    pub(crate) fn kernels(&mut self) -> Result<Vec<Answer>> {
        if self.vendor == Vendor::Nvidia {
            return Ok(self.cuda_kernels()?.into_iter().map(|own| Answer::Kernel(own.0)).collect());
        }
        let mut kernels = std::collections::BTreeMap::new();
        for answer in self.work_items()? {
            if let Answer::InFlight(_, task) = answer {
                *kernels.entry((task.kernel, task.device)).or_insert(0) += 1;
            }
        }
        let kernel = |((name, device), threads): ((std::sync::Arc<str>, _), _)| {
            Answer::Kernel(Kernel {
                frame: Frame { kernel: Some(name.clone()), ..Frame::default() },
                name,
                device,
                threads,
            })
        };
        Ok(kernels.into_iter().map(kernel).collect())
    }

    /// A GPU has too many to list. So these are the ends of each run of CUDA threads at one place, or one for each wave.
    pub(crate) fn work_items(&mut self) -> Result<Vec<Answer>> {
        let selected = self.selected_thread()?;
        if self.vendor != Vendor::Nvidia {
            return self.in_each_thread(|bridge| match bridge.task()? {
                Some(task) => Ok(vec![Answer::InFlight(bridge.place(Some(selected))?, task)]),
                None => Ok(Vec::new()),
            });
        }
        let (kernels, current, mut answers) = (self.cuda_kernels()?, self.item(), Vec::new());
        for run in self.cuda_table("threads")? {
            let Some((kernel, row)) = kernels.iter().find(|own| own.1["kernel"] == run["kernel"]) else {
                continue;
            };
            let frame = Frame {
                file: run.text("filename").map(Into::into),
                line: run.number("line"),
                ..kernel.frame.clone()
            };
            let end = |side: &str| {
                let [block, thread, size] = [
                    run.text(&format!("{side}_blockIdx")),
                    run.text(&format!("{side}_threadIdx")),
                    row.text("blockDim"),
                ]
                .map(|text| coordinates(text?));
                let (block, thread, size) = (block?.0, thread?.0, size?.0);
                Some(Coordinates([0, 1, 2].map(|axis| block[axis] * size[axis] + thread[axis])))
            };
            answers.extend(["from", "to"].into_iter().filter_map(end).map(|item| {
                let place = Place {
                    thread: selected,
                    selected: Some(item) == current,
                    helper: false,
                    frame: frame.clone(),
                    call: None,
                    instruction: None,
                };
                Answer::InFlight(
                    place,
                    Task {
                        device: kernel.device.clone(),
                        kernel: kernel.name.clone(),
                        item: Ok(item),
                        submitted: Vec::new(),
                    },
                )
            }));
        }
        Ok(answers)
    }

    pub(crate) fn select_item(&mut self, item: Coordinates) -> Result<()> {
        let absent = || format!("work-item {item} is not running");
        if self.vendor == Vendor::Nvidia {
            let kernel = self
                .cuda_kernels()?
                .into_iter()
                .map(|own| own.1)
                .max_by_key(|own| own.text("current") == Some("*"));
            let size =
                kernel.as_ref().and_then(|own| coordinates(own.text("blockDim")?)).with_context(absent)?.0;
            let part = |of: fn(i64, i64) -> i64| {
                [0, 1, 2].map(|axis| of(item.0[axis], size[axis].max(1)).to_string()).join(",")
            };
            let kernel = kernel.and_then(|own| own.number::<u64>("kernel")).unwrap_or_default();
            self.debugger.console(&format!(
                "cuda kernel {kernel} block ({}) thread ({})",
                part(|id, size| id / size),
                part(|id, size| id % size)
            ))?;
            ensure!(self.item() == Some(item), absent());
            self.control.level = None;
            return Ok(());
        }
        let before = self.selected_thread()?;
        for thread in self.thread_numbers()? {
            self.select_thread(thread)?;
            let Some(Answer::Lanes { active, .. }) =
                (!self.is_on_host()).then(|| self.lanes().ok()).flatten()
            else {
                continue;
            };
            if active.into_iter().any(|lane| self.select_lane(lane).is_ok() && self.item() == Some(item)) {
                return Ok(());
            }
        }
        self.select_thread(before)?;
        bail!(absent())
    }

    /// A thread of the host has one lane.
    pub(crate) fn lanes(&mut self) -> Result<Answer> {
        if self.is_on_host() {
            return Ok(Answer::Lanes { active: vec![0], selected: 0 });
        }
        let with_state = |rows: &[Value], id: &str, state: &str| {
            rows.iter()
                .filter(|own| own.text("state") == Some(state))
                .filter_map(|own| own.number(id))
                .collect()
        };
        let active = match self.vendor {
            Vendor::Nvidia => with_state(&self.cuda_table("lanes")?, "lane", "active"),
            Vendor::Amd => with_state(self.debugger.command("-lane-info")?.list("lanes"), "id", "A"),
            _ => {
                let mask = self
                    .debugger
                    .command("-thread-execution-mask")?
                    .address("execution-mask")
                    .unwrap_or_default();
                (0..64).filter(|lane| mask >> lane & 1 == 1).collect()
            }
        };
        Ok(Answer::Lanes { active, selected: self.evaluate(&self.translate("$_simd_lane"))?.parse()? })
    }

    pub(crate) fn select_lane(&mut self, lane: u32) -> Result<()> {
        if self.is_on_host() {
            ensure!(lane == 0, "the thread has only lane 0");
            return Ok(());
        }
        let command = match self.vendor {
            Vendor::Nvidia => "cuda lane ",
            Vendor::Amd => "lane ",
            _ => "thread :",
        };
        self.debugger.console(&format!("{command}{lane}")).map(drop)
    }
}
