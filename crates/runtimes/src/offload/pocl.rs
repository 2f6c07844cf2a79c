//! PoCL, which compiles each kernel into a library that loops over one work-group. Nothing describes those loops, so they are found in
//! the code.

use engine::{Activation, Described, KernelRun, NoWorkItem, Offload, Part, Scene, Schedule, WorkItem};
use formula::{Binary, Formula};
use protocol::{Coordinates, Frame, base_name};
use symbols::{Module, Symbol};
use target::Flow;
use target::dataflow::{self, Latch};
use target::decode::Instruction;

use crate::has_stem;

pub struct Pocl;

const SWITCH: (&str, &str) = ("POCL_EXTRA_BUILD_FLAGS", "-g -cl-opt-disable");
const PREFIX: &str = "_pocl_kernel_";
/// The drivers that run on the CPU, in the order of their devices, each with its older name.
const DRIVERS: [[&str; 2]; 2] = [["cpu-minimal", "basic"], ["cpu", "pthread"]];
/// The record of a device is smaller than this.
const DEVICE_SIZE_LIMIT: u64 = 8192;

/// What the runtime tells the function for one work-group.
struct Group {
    id: [u64; 3],
    offset: [u64; 3],
    size: [u64; 3],
}

impl Group {
    /// The function has dropped its arguments by now, but its caller needs them for the next group.
    fn of(run: &KernelRun) -> Option<Self> {
        // `struct pocl_context` begins with the numbers of groups, the global offsets and the local sizes.
        let context: [u64; 9] = run.scene().words(run.argument(1)?)?;
        let &[counts, offset, size] = context.as_chunks().0 else { return None };
        let id = [run.argument(2)?, run.argument(3)?, run.argument(4)?];
        (0..3).all(|axis| id[axis] < counts[axis]).then_some(Self { id, offset, size })
    }
}

/// The loops over the work-group, innermost first. Each stretch between barriers has such a nest, and an axis of size 1 has no loop.
fn nests(code: &[Instruction], size: [u64; 3], is_users: impl Fn(&Latch) -> bool) -> Vec<Vec<Latch>> {
    let latches: Vec<_> = dataflow::latches(code).into_iter().filter(|latch| !is_users(latch)).collect();
    let next = |inner: &Latch| {
        let at = |address| {
            code.binary_search_by_key(&address, Instruction::address).ok().map(|index| code[index].flow())
        };
        let hops = std::iter::successors(Some(inner.end), |&address| {
            if let Flow::Jump(target) = at(address)? { Some(target) } else { None }
        });
        hops.take(4).find_map(|address| latches.iter().find(|outer| outer.start == address)).copied()
    };
    let limits: Vec<_> = size.into_iter().filter(|&size| size > 1).collect();
    let all = latches
        .iter()
        .map(|&inner| std::iter::successors(Some(inner), next).take(limits.len()).collect::<Vec<_>>());
    all.filter(|nest| nest.iter().map(|latch| latch.limit).eq(limits.iter().copied())).collect()
}

/// The call that has the loops. A wrapper may have called it, or jumped to it.
fn looping_call(run: &KernelRun) -> Activation {
    let is_inner = |call: &Activation| {
        run.code
            .symbol_at(call.address())
            .is_some_and(|own| own.name.starts_with(PREFIX) && !Pocl.is_wrapper(run.code.module, own.name))
    };
    run.activations().rfind(is_inner).unwrap_or(run.entry)
}

fn nests_of(run: &KernelRun, call: &Activation, group: &Group) -> Vec<Vec<Latch>> {
    let Some(function) = run.code.symbol_at(call.address()) else { return Vec::new() };
    let variables = run.variables_of(call, "");
    nests(&run.code.code_of(function), group.size, |latch| {
        variables.iter().any(|own| own.address == latch.counter.address(&call.registers))
    })
}

fn position(run: &KernelRun) -> Result<(Group, [u64; 3]), NoWorkItem> {
    let group = Group::of(run).ok_or_else(|| match run.code.module.has_debug_info() {
        true => NoWorkItem::Unknown("this build of PoCL does not let its work-groups be found".into()),
        false => NoWorkItem::Merged(super::remedy(SWITCH.0, &run.scene())),
    })?;
    let merged = || {
        let id = Coordinates(group.id.map(u64::cast_signed));
        NoWorkItem::Merged(format!("this is work-group {id}; {}", super::remedy(SWITCH.0, &run.scene())))
    };
    let call = looping_call(run);
    let (mut local, mut nest) = ([0; 3], nests_of(run, &call, &group).pop().into_iter().flatten());
    for axis in (0..3).filter(|&axis| group.size[axis] > 1) {
        let address = nest.next().ok_or_else(merged)?.counter.address(&call.registers);
        local[axis] = address
            .and_then(|address| run.scene().word(address))
            .filter(|&own| own < group.size[axis])
            .ok_or(NoWorkItem::Between)?;
    }
    Ok((group, local))
}

/// The driver of each device.
fn drivers(scene: &Scene) -> Vec<usize> {
    let listed = super::variable(scene, "POCL_DEVICES").unwrap_or_else(|| DRIVERS[1][0].into());
    let mut all: Vec<_> =
        listed.split(' ').filter_map(|word| DRIVERS.iter().position(|names| names.contains(&word))).collect();
    all.sort_unstable();
    all
}

/// The records of all devices form an array, and each begins with the same pointer into the library.
fn place_in_array(scene: &Scene, record: u64, count: u64) -> Option<u32> {
    let mark = scene
        .word(record)
        .filter(|&mark| scene.library_at(mark).is_some_and(|path| Pocl.is_main_library(path)))?;
    (512..DEVICE_SIZE_LIMIT).step_by(8).find_map(|size| {
        let run = |step: u64| {
            (1..=count)
                .take_while(|&index| scene.word(record.wrapping_add(index.wrapping_mul(step))) == Some(mark))
                .count() as u64
        };
        let before = run(size.wrapping_neg());
        (before + 1 + run(size) == count).then_some(before as u32)
    })
}

impl Offload for Pocl {
    fn name(&self) -> &'static str {
        "PoCL"
    }

    fn interface(&self) -> &'static str {
        "OpenCL"
    }

    fn is_main_library(&self, path: &str) -> bool {
        base_name(path).starts_with("libpocl.so")
    }

    fn owns(&self, path: &str) -> bool {
        has_stem(base_name(path), "libpocl")
    }

    fn is_compiling(&self, frame: &Frame) -> bool {
        super::is_in_llvm(frame)
    }

    fn switches(&self) -> &'static [(&'static str, &'static str)] {
        &[SWITCH]
    }

    /// As `CACHE/XX/HASH/scale/8-1-1-goffs0/scale.so`.
    fn is_device_library(&self, path: &str) -> bool {
        let mut parts = path.rsplit('/');
        let (file, sizes, folder) = (parts.next(), parts.next().unwrap_or_default(), parts.next());
        file.and_then(|file| file.strip_suffix(".so")) == folder
            && sizes.split('-').take_while(|size| size.parse::<u32>().is_ok()).count() == 3
    }

    fn image_name(&self) -> Option<&'static str> {
        Some("[PoCL kernel]")
    }

    fn made_up_sources(&self) -> Option<fn(&str) -> bool> {
        Some(|path| {
            super::is_standard_input(path) || base_name(path).starts_with("tempfile") && path.ends_with(".cl")
        })
    }

    fn copies_lines(&self) -> bool {
        true
    }

    fn loads_at_launch(&self) -> bool {
        true
    }

    fn entries(&self, module: &'static Module) -> Vec<Symbol> {
        let name = format!("{PREFIX}{}", base_name(&module.path).trim_end_matches(".so"));
        module.export(&name).or_else(|| module.export(&format!("{name}_workgroup"))).into_iter().collect()
    }

    fn kernel_name(&self, entry: &str) -> String {
        entry.trim_start_matches(PREFIX).trim_end_matches("_workgroup").into()
    }

    fn is_wrapper(&self, _: &'static Module, symbol: &str) -> bool {
        symbol.starts_with(PREFIX) && symbol.ends_with("_workgroup")
    }

    fn devices(&self, scene: &Scene) -> Vec<String> {
        drivers(scene).into_iter().map(|driver| format!("PoCL {}", DRIVERS[driver][1])).collect()
    }

    fn device_of(&self, scene: &Scene, run: Option<&KernelRun>) -> Option<u32> {
        let all = drivers(scene);
        if all.len() == 1 {
            return Some(0);
        }
        let caller = run?.caller()?;
        let is_callers = |&driver: &usize| {
            caller
                .code
                .is_some_and(|code| code.module.path.contains(&format!("-devices-{}", DRIVERS[driver][1])))
        };
        let first = all.iter().position(is_callers)?;
        if !all[first + 1..].iter().any(is_callers) {
            return Some(first as u32);
        }
        // The driver's record of the launch has the device among its first words.
        let launches = target::abi::PRESERVED.into_iter().filter_map(|number| caller.registers.get(number));
        launches
            .filter_map(|launch| scene.words::<4>(launch))
            .flatten()
            .find_map(|record| place_in_array(scene, record, all.len() as u64))
    }

    fn work_item(&self, run: &KernelRun) -> Result<WorkItem, NoWorkItem> {
        let (Group { id, offset, size }, local) = position(run)?;
        let global = [0, 1, 2].map(|axis| {
            id[axis].wrapping_mul(size[axis]).wrapping_add(offset[axis]).wrapping_add(local[axis])
        });
        Ok(WorkItem {
            global: Coordinates(global.map(u64::cast_signed)),
            local: Some(Coordinates(local.map(u64::cast_signed))),
        })
    }

    fn schedule(&self, run: &KernelRun) -> Schedule {
        let has_barriers =
            Group::of(run).is_some_and(|group| nests_of(run, &looping_call(run), &group).len() > 1);
        if has_barriers { Schedule::Interleaved } else { Schedule::InTurn }
    }

    /// A library for another size or offset is another file.
    fn id_formula(&self, run: &KernelRun, axis: usize) -> Option<Formula> {
        let (call, group) = (looping_call(run), Group::of(run)?);
        (run.activations().next()?.pc == call.pc && run.code.module.path.contains("-goffs0")).then_some(())?;
        let local = match (0..3).filter(|&own| group.size[own] > 1).position(|own| own == axis) {
            Some(index) => nests_of(run, &call, &group).pop()?.get(index)?.counter.address_formula().load(8),
            None => 0.into(),
        };
        Some(run.argument_formula(2 + axis)?.with(Binary::Multiply, group.size[axis]).plus(local))
    }

    fn own_part(
        &self,
        run: &KernelRun,
        call: &Activation,
        &Described { ty, .. }: &Described,
    ) -> Option<Result<Part, NoWorkItem>> {
        (call.frame_address == looping_call(run).frame_address).then_some(())?;
        let counts = std::iter::successors(ty.as_array(), |outer| outer.element.as_array())
            .map_while(|own| own.count)
            .take(3);
        counts
            .eq(Group::of(run)?.size.into_iter().rev())
            .then(|| position(run).map(|(_, [x, y, z])| Part::Element([z, y, x])))
    }
}
