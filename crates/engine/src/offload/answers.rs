//! What the user is told of devices, kernels and work-items.

use anyhow::{Context, Result, bail};
use protocol::{Answer, Coordinates, Device, Kernel, Location, Owner, Task};
use symbols::{Type, Variable};
use target::ThreadId;
use values::{Builtin, Object};

use super::{Described, KernelRun, NoWorkItem, Offload, Part, kernels};
use crate::context::FrameContext;
use crate::frames::CallStack;
use crate::process::Thread;
use crate::{Mapped, Process};

const MERGED: &str = "merged over work-items";
const NO_KERNEL: &str = "this thread is in no kernel; `info workitems` lists those that are";

impl Process {
    /// In the order of their loading.
    fn loaded_runtimes(&self) -> impl Iterator<Item = &'static dyn Offload> {
        let all = self.space().runtimes().offload();
        self.library_paths()
            .filter_map(|path| all.iter().copied().find(|runtime| runtime.is_main_library(path)))
    }

    /// `own` is the runtime's number for it.
    fn device(&self, runtime: &dyn Offload, own: Option<u32>) -> Device {
        let earlier = self
            .loaded_runtimes()
            .take_while(|other| other.name() != runtime.name())
            .filter(|other| other.interface() == runtime.interface());
        let first: usize = earlier.map(|other| other.devices(&self.scene(None)).len()).sum();
        let name = own.and_then(|own| runtime.devices(&self.scene(None)).into_iter().nth(own as usize));
        Device {
            number: own.map(|own| own + first as u32),
            name: name.unwrap_or_else(|| runtime.name().into()),
        }
    }

    pub(crate) fn in_kernel<T>(
        &self,
        thread: &Thread,
        look: impl FnOnce(&KernelRun) -> Option<T>,
    ) -> Option<T> {
        self.space().device_modules().next()?;
        look(&KernelRun::find(self, &self.stack_of(thread).ok()?, 0)?)
    }

    /// Where code tells the device, any thread that is in it may say which.
    fn device_of_code(&self, runtime: &dyn Offload, code: Mapped) -> Option<u32> {
        let known = self.ledger.devices.borrow().iter().find(|own| own.0 == code).map(|own| own.1);
        known.or_else(|| {
            let ask =
                |run: &KernelRun| runtime.device_of(&run.scene(), Some(run)).filter(|_| run.code == code);
            let found = self.threads.iter().find_map(|thread| self.in_kernel(thread, ask));
            found.inspect(|&device| self.ledger.devices.borrow_mut().push((code, device)))
        })
    }

    fn device_of(&self, run: &KernelRun) -> Device {
        let runtime = run.runtime;
        self.device(
            runtime,
            if runtime.has_code_per_device() {
                self.device_of_code(runtime, run.code)
            } else {
                runtime.device_of(&run.scene(), Some(run))
            },
        )
    }

    pub(crate) fn task_of(&self, stack: &CallStack, has_failed: bool) -> Option<Task> {
        let run = KernelRun::find(self, stack, 0)?;
        let submitted = || match (run.runtime.submitter(&run), run.entry_symbol()) {
            (None, Some(entry)) => [entry.name, &run.name()]
                .iter()
                .map(|name| self.ledger.submitters(name))
                .find(|found| !found.is_empty()),
            (known, _) => Some(vec![known?]),
        };
        Some(Task {
            device: self.device_of(&run),
            kernel: run.name(),
            item: run.work_item().map(|item| item.global).map_err(|why| why.to_string()),
            submitted: has_failed.then(submitted).flatten().unwrap_or_default(),
        })
    }

    /// For a failure of the thread.
    pub(crate) fn blame_compiler(&self, thread: ThreadId) -> Option<String> {
        let runtimes: Vec<_> = self.loaded_runtimes().collect();
        let frames = (!runtimes.is_empty()).then(|| self.scene(Some(thread)).frames().0)?;
        let is_at_work = |runtime: &&dyn Offload| {
            let outermost = frames
                .iter()
                .rposition(|own| own.frame.module.as_deref().is_some_and(|path| runtime.owns(path)));
            frames[..outermost.unwrap_or(0)].iter().any(|own| runtime.is_compiling(&own.frame))
        };
        let name = runtimes.into_iter().find(is_at_work)?.name();
        Some(format!(
            "the fault is in the compiler of {name}, which was building a kernel, and not in the kernel"
        ))
    }

    pub(crate) fn work_items(&self) -> Vec<Answer> {
        let of_one = |thread| {
            let stack = self.stack_of(thread).ok()?;
            let task = self.task_of(&stack, false)?;
            Some(Answer::InFlight(self.place(thread, &stack).ok()?.0, task))
        };
        self.threads.iter().filter_map(of_one).collect()
    }

    pub(crate) fn select_work_item(&mut self, wanted: Coordinates) -> Result<()> {
        let runs_it = |thread: &&Thread| {
            self.in_kernel(thread, |run| run.work_item().ok()).is_some_and(|item| item.global == wanted)
        };
        // Several kernels may have such an item.
        let found = self.chosen_thread(None).into_iter().chain(&self.threads).find(runs_it);
        let found = found.with_context(|| {
            let [x, y, z] = wanted.0;
            format!("work-item {wanted} is not in flight; `info workitems` lists those that are, and `break LOCATION workitem {x},{y},{z}` waits for it")
        })?;
        self.selected = Some(found.id);
        Ok(())
    }

    fn busy(&self) -> Vec<(Mapped, Device, std::sync::Arc<str>)> {
        self.threads
            .iter()
            .filter_map(|thread| {
                self.in_kernel(thread, |run| Some((run.code, self.device_of(run), run.name())))
            })
            .collect()
    }

    pub(crate) fn devices(&self) -> Vec<Answer> {
        let (busy, space) = (self.busy(), self.space());
        let listed = self.loaded_runtimes().flat_map(|runtime| {
            (0..runtime.devices(&self.scene(None)).len() as u32)
                .map(move |own| self.device(runtime, Some(own)))
        });
        let in_use = space.device_modules().filter_map(|code| {
            let runtime = space.runtime_of(code).filter(|runtime| runtime.has_code_per_device())?;
            Some(self.device(runtime, self.device_of_code(runtime, code)))
        });
        let all: std::collections::BTreeSet<_> = listed.chain(in_use).collect();
        all.into_iter()
            .map(|device| {
                Answer::Device(device.clone(), busy.iter().filter(|own| own.1 == device).count() as u32)
            })
            .collect()
    }

    pub(crate) fn kernels(&self) -> Vec<Answer> {
        let (busy, space, mut answers) = (self.busy(), self.space(), Vec::new());
        for (code, runtime) in space.device_modules().filter_map(|code| Some((code, space.runtime_of(code)?)))
        {
            let device = match runtime.has_code_per_device() {
                true => self.device_of_code(runtime, code),
                false => (runtime.devices(&self.scene(None)).len() == 1).then_some(0),
            };
            for (name, entry) in kernels::kernels(space, code) {
                let start = kernels::body(space, code, entry);
                let frame = crate::look::site(space, code, code.in_process(start.address), start.call).frame;
                let threads = busy.iter().filter(|own| own.0 == code && *own.2 == name).count() as u32;
                answers.push(Answer::Kernel(Kernel {
                    name: name.into(),
                    device: self.device(runtime, device),
                    frame,
                    threads,
                }));
            }
        }
        answers.sort();
        answers.dedup();
        answers
    }

    /// Why a breakpoint may have found no place, where the process has had kernels.
    pub(crate) fn explain_unbound(&self, location: &Location) -> Option<String> {
        self.ledger.has_had_kernels().then_some(())?;
        Some(match &self.ledger.sources {
            sources if sources.is_empty() => format!(
                "no kernel had line tables; compile SYCL and OpenMP with -g, and build OpenCL with -g -cl-opt-disable, as {} does",
                if self.settings.is_unattended {
                    "`pardb run --debug-kernels`"
                } else {
                    "`set kernel-debug on`"
                }
            ),
            sources if matches!(location, Location::Line { file, .. } if sources.contains(protocol::base_name(file))) => {
                "no kernel that was loaded has code on that line".into()
            }
            sources => format!(
                "the kernels that were loaded came from {}",
                Vec::from_iter(sources.iter().map(String::as_str)).join(", ")
            ),
        })
    }
}

impl FrameContext<'_> {
    /// Nothing for a name that is not about offloaded code.
    pub(crate) fn offload_dollar(&self, name: &str) -> Option<Result<Object>> {
        ["_device", "_workitem_global_id", "_workitem_local_id"].contains(&name).then(|| {
            let run = KernelRun::find(self.process, self.stack, 0).context(NO_KERNEL)?;
            let Coordinates(axes) = match name {
                "_device" => {
                    let number = self
                        .process
                        .device_of(&run)
                        .number
                        .context("the runtime does not tell which device this is")?;
                    return Ok(Object::integer(Builtin::Int, number.into()));
                }
                "_workitem_global_id" => run.work_item()?.global,
                _ => match run.work_item()?.local {
                    Some(local) => local,
                    None => bail!("{} has no work-groups", run.runtime.interface()),
                },
            };
            Ok(Object::from_bytes(
                Type::array_of(Builtin::Long.ty(), 3),
                axes.map(i64::to_le_bytes).as_flattened(),
            ))
        })
    }

    /// What this frame's work-item has of a variable in a kernel.
    pub(crate) fn of_work_item(&self, variable: &Variable, object: Object) -> Result<Object> {
        let Some((index, activation)) =
            self.frame.filter(|own| own.1.code.is_some_and(|code| code.runtime.is_some()) && !self.is_raw)
        else {
            return Ok(object);
        };
        let Some(run) = KernelRun::find(self.process, self.stack, index) else { return Ok(object) };
        let is_indirect = matches!(variable.storage_at(run.code.in_file(activation.address())), symbols::Storage::Located(place) if place.is_indirect());
        let absent = |object: Object, why| {
            // All work-items have the arguments of the kernel itself.
            let frames = crate::frames::describe(self.space(), run.code, activation.address());
            let outermost = frames.iter().rfind(|own| own.1.owner != Owner::Offload).and_then(|own| own.0);
            let is_body = run.body().is_some_and(|body| body.frame_address == activation.frame_address)
                && outermost == self.viewpoint.map(|own| own.call);
            let is_shared = is_body && variable.is_argument && !object.ty.bare_name().starts_with("sycl::");
            Ok(if is_shared && !is_indirect || object.is_gone() {
                object
            } else {
                Object::absent(object.ty, why)
            })
        };
        let described = object.address().filter(|_| !variable.is_static()).map(|address| Described {
            ty: &object.ty,
            address,
            is_indirect,
        });
        match described.and_then(|place| run.runtime.own_part(&run, &activation, &place)) {
            Some(Ok(Part::At(address))) => Ok(Object::at(object.ty, address)),
            Some(Ok(Part::Element(indexes))) => {
                indexes.into_iter().try_fold(object, |part, index| part.element(index))
            }
            Some(Err(NoWorkItem::Merged(_))) => absent(object, MERGED),
            Some(Err(_)) => absent(object, "another work-item's"),
            None if matches!(run.work_item(), Err(NoWorkItem::Merged(_))) && !variable.is_static() => {
                absent(object, MERGED)
            }
            None => Ok(object),
        }
    }
}
