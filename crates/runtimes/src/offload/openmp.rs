//! LLVM's runtime for OpenMP's `target`, whose host devices each load the program's image as a library. An iteration of the region's
//! loop counts as a work-item.

use std::collections::BTreeSet;

use engine::{Activation, KernelRun, NoWorkItem, Offload, Scene, SceneFrame, Schedule, WorkItem};
use protocol::{Coordinates, Frame, base_name};
use symbols::{Module, Symbol};

pub struct OpenMp;

const PREFIX: &str = "__omp_offloading_";
/// After the name of a wrapper, for the function that it calls.
const BODY: &str = "_debug__";
const DEVICE_LIMIT: u32 = 1024;
const FRAME_SLOT_LIMIT: usize = 1024;

/// `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, and whatever follows, has the function and the line of the pragma.
fn origin(symbol: &str) -> Option<(String, u32)> {
    let name = symbol.strip_prefix(PREFIX)?.splitn(3, '_').nth(2)?.split('.').next()?.trim_end_matches(BODY);
    let (function, line) = name.rsplit_once("_l")?;
    Some((symbols::display_name(function).into(), line.split('_').next()?.parse().ok()?))
}

fn optimised() -> NoWorkItem {
    NoWorkItem::Unknown(
        "the optimiser has vectorised or rewritten the kernel's loops; compile with -g -O0".into(),
    )
}

fn iteration(run: &KernelRun, call: &Activation) -> Option<Result<Coordinates, NoWorkItem>> {
    let (counters, is_under_way) = run.loop_of(call)?;
    Some(match [0, 1, 2].map(|axis| counters.get(axis).map_or(Some(0), |own| own.value)) {
        _ if call.function()?.is_optimised() => Err(optimised()),
        [Some(x), Some(y), Some(z)] if is_under_way && !counters.is_empty() => Ok(Coordinates([x, y, z])),
        _ => Err(NoWorkItem::Between),
    })
}

/// For each frame of the runtime that has any, the devices whose records it points to. A record has the device's number, its
/// plugin, and the plugin's number for it.
fn devices_on_stack(scene: &Scene) -> Vec<BTreeSet<u32>> {
    let (frames, is_own) =
        (scene.frames().0, |path: Option<&str>| path.is_some_and(|path| OpenMp.is_main_library(path)));
    let stack = frames.first().and_then(SceneFrame::sp)..frames.last().and_then(SceneFrame::sp);
    let number_in = |record| {
        let [number, plugin, second] = scene.words(record).filter(|_| !stack.contains(&Some(record)))?;
        let is_plausible = (second as u32..DEVICE_LIMIT).contains(&(number as u32));
        (is_plausible && is_own(scene.library_at(scene.word(plugin)?))).then_some(number as u32)
    };
    let of_frame = |pair: &[SceneFrame]| {
        let slots = (pair[0].sp()?..pair[1].sp()?)
            .step_by(8)
            .take(FRAME_SLOT_LIMIT)
            .filter_map(|slot| scene.word(slot));
        Some(slots.filter_map(number_in).collect::<BTreeSet<_>>()).filter(|found| !found.is_empty())
    };
    frames.windows(2).filter(|pair| is_own(pair[0].frame.module.as_deref())).filter_map(of_frame).collect()
}

impl Offload for OpenMp {
    fn name(&self) -> &'static str {
        "OpenMP host device"
    }

    fn interface(&self) -> &'static str {
        "OpenMP"
    }

    fn is_main_library(&self, path: &str) -> bool {
        base_name(path).starts_with("libomptarget.so")
    }

    fn is_device_library(&self, path: &str) -> bool {
        path.strip_prefix("/tmp/tmpfile_").is_some_and(|rest| rest.len() == 6)
    }

    fn image_name(&self) -> Option<&'static str> {
        Some("[OpenMP device image]")
    }

    fn entries(&self, module: &'static Module) -> Vec<Symbol> {
        let mut found: Vec<_> = module
            .symbols()
            .filter(|own| own.is_code() && own.global && origin(own.name).is_some())
            .collect();
        found.sort_by_key(|own| own.address);
        found.dedup_by_key(|own| own.address);
        found
    }

    fn kernel_name(&self, entry: &str) -> String {
        origin(entry).map_or_else(
            || symbols::display_name(entry).into(),
            |(function, line)| format!("{function}_l{line}"),
        )
    }

    fn source_function(&self, symbol: &str) -> Option<String> {
        Some(origin(symbol)?.0)
    }

    fn is_wrapper(&self, module: &'static Module, symbol: &str) -> bool {
        symbol.starts_with(PREFIX) && !module.symbols_named(&format!("{symbol}{BODY}")).is_empty()
    }

    /// Their numbers depend on the GPUs before them, so only those in use are known.
    fn devices(&self, _: &Scene) -> Vec<String> {
        Vec::new()
    }

    /// Slots that a frame has not used yet may have what an earlier call left there, but not in all frames alike.
    fn device_of(&self, scene: &Scene, _: Option<&KernelRun>) -> Option<u32> {
        let everywhere = devices_on_stack(scene).into_iter().reduce(|all, own| &all & &own)?;
        everywhere.first().copied().filter(|_| everywhere.len() == 1)
    }

    fn loading_devices(&self, scene: &Scene) -> BTreeSet<u32> {
        devices_on_stack(scene).into_iter().flatten().collect()
    }

    fn has_code_per_device(&self) -> bool {
        true
    }

    fn work_item(&self, run: &KernelRun) -> Result<WorkItem, NoWorkItem> {
        let outside = || match run.entry.function() {
            None => {
                Err(NoWorkItem::Unknown("the kernel has no debug information; compile with -g -O0".into()))
            }
            Some(function) if function.is_optimised() => Err(optimised()),
            // A plain region runs once.
            _ if run.entry_symbol().is_some_and(|entry| entry.global) => Ok(Coordinates::default()),
            _ => Err(NoWorkItem::Between),
        };
        let global = run.activations().find_map(|call| iteration(run, &call)).unwrap_or_else(outside)?;
        Ok(WorkItem { global, local: None })
    }

    fn schedule(&self, _: &KernelRun) -> Schedule {
        Schedule::Visible
    }

    fn id_formula(&self, run: &KernelRun, axis: usize) -> Option<formula::Formula> {
        let own = run.loop_of(&run.activations().next()?)?.0.into_iter().nth(axis)?;
        run.formula_of(&own)
    }

    fn submitter(&self, run: &KernelRun) -> Option<Frame> {
        let (function, line) = origin(run.entry_symbol()?.name)?;
        let file = run.entry.function().and_then(|own| own.body.declared_at()).map(|place| place.0);
        Some(Frame { function: Some(function.into()), file, line: Some(line), ..Frame::default() })
    }
}
