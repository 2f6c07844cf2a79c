//! Intel's OpenCL runtime for CPUs and its FPGA emulator, on which DPC++ runs SYCL too.

use engine::{Activation, Described, KernelRun, NoWorkItem, Offload, Part, Scene, Schedule, WorkItem};
use protocol::{Coordinates, Frame, base_name};
use symbols::{Module, Symbol, SymbolKind};

use target::decode::Instruction;
use target::{Flow, dataflow};

pub struct Intel {
    name: &'static str,
    library: &'static str,
}

pub const CPU: Intel = Intel { name: "Intel CPU", library: "libintelocl" };
pub const FPGA_EMULATOR: Intel = Intel { name: "Intel FPGA emulator", library: "libintelocl_emu" };

/// The second is added to the options of any program. SYCL's own cache needs the first to tell the builds apart.
const SWITCHES: [(&str, &str); 2] = [
    ("SYCL_PROGRAM_COMPILE_OPTIONS", "-g -cl-opt-disable"),
    ("OPENCL_PROGRAM_COMPILE_OPTIONS", "-g -cl-opt-disable"),
];

/// A SYCL kernel has the linker's name for the name of a type.
const SYCL: &str = "_ZTS";
/// Other arguments of the runtime's templates.
const NO_KERNELS: [&str; 11] = [
    "true",
    "false",
    "void",
    "bool",
    "int",
    "unsigned int",
    "long",
    "unsigned long",
    "float",
    "double",
    "char",
];
/// Before the name of an OpenCL kernel, for its body.
const BODY: &str = "__clang_ocl_kern_imp_";
/// Before the number of an axis, for the variables that each function has.
const GLOBAL_ID: &str = "__ocl_dbg_gid";

const GROUP_SIZE_LIMIT: u64 = 8192;
/// Where the record that begins with the number of dimensions has the sizes of this work-group.
const GROUP_SIZE_OFFSET: u64 = 0xa8;
/// A function that serves a whole sub-group. Unoptimised, it goes through the items one by one.
const SUB_GROUP: &str = "_ZGV";

impl Intel {
    /// SYCL's last dimension is OpenCL's first.
    fn reversed_axes(&self, run: &KernelRun) -> Option<usize> {
        let dimensions =
            || run.scene().word(run.scene().word(self.local_state(run, "__emutls_v.__pWorkDim")?)?);
        Some(if is_sycl(run) { dimensions()?.min(3) as usize } else { 0 })
    }

    fn group_size(&self, run: &KernelRun) -> Option<[u64; 3]> {
        run.scene().words(
            run.scene()
                .word(self.local_state(run, "__emutls_v.__pWorkDim")?)?
                .wrapping_add(GROUP_SIZE_OFFSET),
        )
    }

    /// The global and the local id, in OpenCL's order.
    fn ids(&self, run: &KernelRun) -> Option<[[u64; 3]; 2]> {
        let read = |name| run.scene().words::<3>(self.local_state(run, name)?);
        let (local, base) = (read("__emutls_v.__LocalIds")?, read("__emutls_v.__BaseGlbId")?);
        let global = match sub_group_call(run) {
            Some(call) => described_id(run, &call)?,
            None => [0, 1, 2].map(|axis| base[axis].wrapping_add(local[axis])),
        };
        Some([global, [0, 1, 2].map(|axis| global[axis].wrapping_sub(base[axis]))])
    }

    /// A function with a barrier goes through all items by itself. Its callers keep the variables of the one that called it, and so does
    /// the function for a moment after each change.
    fn is_anothers(&self, run: &KernelRun, call: &Activation, global: [u64; 3]) -> bool {
        let has_barriers = || !run.code.module.symbols_named("__emutls_v.__pSpecialBuf").is_empty();
        // What a sub-group calls for one item takes itself for the first.
        let knows_item = || sub_group_call(run).is_none() || serves_sub_group(run, call);
        has_barriers() && knows_item() && described_id(run, call).is_some_and(|own| own != global)
    }

    /// Unoptimised code keeps its state in emulated thread-local variables. This is where the thread has one.
    fn local_state(&self, run: &KernelRun, name: &str) -> Option<u64> {
        let (scene, control) = (run.scene(), run.code.module.symbols_named(name).first()?);
        let [.., index] = scene.words::<3>(run.code.in_process(control.address))?;
        let key = scene.word(scene.inner_symbol("emutls_pthread_key", |path| self.is_main_library(path))?)?;
        // The table has a word of the runtime's, its length, and the addresses from number 1 on.
        let table = scene.thread_specific(key as u32)?;
        (1..=scene.word(table.wrapping_add(8))?)
            .contains(&index)
            .then(|| scene.word(table.wrapping_add(8 * (index + 1))))?
    }
}

fn serves_sub_group(run: &KernelRun, call: &Activation) -> bool {
    run.code.symbol_at(call.address()).is_some_and(|own| own.name.starts_with(SUB_GROUP))
}

fn sub_group_call(run: &KernelRun) -> Option<Activation> {
    run.activations().find(|call| serves_sub_group(run, call) && has_begun(run, call))
}

fn has_begun(run: &KernelRun, call: &Activation) -> bool {
    call.function().is_some_and(|own| own.after_prologue() <= run.code.in_file(call.address()))
}

/// A variable that no item needs across a barrier has one slot for all. It is this item's only if its code since then has used it.
fn is_left_over(run: &KernelRun, call: &Activation, code: &[Instruction], place: &Described) -> bool {
    let done = &code[..code.partition_point(|own| own.address() < run.code.in_file(call.pc).0)];
    let ends_lanes = |own: &&Instruction| {
        serves_sub_group(run, call) && matches!(own.flow(), Flow::Jump(target) if target < own.address())
    };
    let turns = dataflow::strides(code)
        .map(|own| own.0)
        .chain(done.iter().filter(ends_lanes).map(Instruction::address));
    let Some(start) = turns.filter(|&turn| done.last().is_some_and(|last| turn <= last.address())).max()
    else {
        return false;
    };
    let mut used = done
        .iter()
        .filter(|own| own.address() > start)
        .filter_map(|own| own.used_slot()?.address(&call.registers));
    !used.any(|address| address.wrapping_sub(place.address) < place.ty.size().unwrap_or(1))
}

/// The global id as the call's debug information has it.
fn described_id(run: &KernelRun, call: &Activation) -> Option<[u64; 3]> {
    let variables = has_begun(run, call).then(|| run.variables_of(call, GLOBAL_ID))?;
    let [x, y, z] =
        ['0', '1', '2'].map(|axis| variables.iter().find(|own| own.variable.name.ends_with(axis))?.value);
    Some([x?, y?, z?].map(i64::cast_unsigned))
}

fn is_sycl(run: &KernelRun) -> bool {
    run.entry_symbol().is_some_and(|entry| entry.name.starts_with(SYCL))
}

/// The runtime's own kernels around the user's have that one's type somewhere among their arguments.
fn users_type(name: &str) -> Option<&str> {
    if !name.starts_with("sycl::") {
        return Some(name).filter(|name| {
            name.starts_with(char::is_alphabetic)
                && !name.starts_with("std::")
                && !name.ends_with(['*', '&'])
                && !NO_KERNELS.contains(name)
        });
    }
    let arguments = split_outside(name, "::")
        .into_iter()
        .filter_map(|scope| split_outside(scope, "(")[0].split_once('<')?.1.strip_suffix('>'));
    arguments.flat_map(|list| split_outside(list, ", ")).find_map(|argument| users_type(argument.trim()))
}

/// Shortens the type that names a SYCL kernel to what the source has of it.
fn sycl_name(linked: &str) -> String {
    let whole = symbols::type_name_of(linked).unwrap_or_else(|| linked.into());
    let own = users_type(&whole).unwrap_or(&whole);
    let name = without_parameters(own);
    match split_outside(&name, "::").split_last() {
        Some((last, outer)) if last.starts_with(['{', '$']) => {
            let kept = outer.iter().filter(|scope| !scope.starts_with("operator")).chain([last]);
            kept.copied().collect::<Vec<_>>().join("::")
        }
        // A class that is declared in place has the scopes of a function, which nobody writes.
        Some((last, _)) if own != name || own.starts_with("main::") => (*last).into(),
        _ => name,
    }
}

fn without_parameters(name: &str) -> String {
    let mut depth = 0;
    name.replace(") const", ")")
        .chars()
        .filter(|&own| {
            depth += i32::from(own == '(') - i32::from(own == ')');
            depth == 0 && own != ')'
        })
        .collect()
}

/// Splits at the separators that are in no brackets.
fn split_outside<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(separator) {
        if text[start..at].matches(['<', '(']).count() == text[start..at].matches(['>', ')']).count() {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    parts.push(&text[start..]);
    parts
}

impl Offload for Intel {
    fn name(&self) -> &'static str {
        self.name
    }

    fn interface(&self) -> &'static str {
        "OpenCL"
    }

    fn is_main_library(&self, path: &str) -> bool {
        base_name(path).split(".so").next() == Some(self.library)
    }

    fn owns(&self, path: &str) -> bool {
        self.is_main_library(path) || crate::has_stem(base_name(path), "libocl_svml_")
    }

    fn is_compiling(&self, frame: &Frame) -> bool {
        super::is_in_llvm(frame)
    }

    fn switches(&self) -> &'static [(&'static str, &'static str)] {
        &SWITCHES
    }

    fn has_jit_list(&self, path: &str) -> bool {
        self.is_main_library(path)
    }

    fn is_support_code(&self, module: &'static Module) -> bool {
        !module.symbols_named("SampleImage2DFloatCh1").is_empty()
    }

    fn made_up_sources(&self) -> Option<fn(&str) -> bool> {
        Some(|path| super::is_standard_input(path) || base_name(path).parse::<u32>().is_ok())
    }

    fn entries(&self, module: &'static Module) -> Vec<Symbol> {
        let functions: Vec<_> =
            module.symbols().filter(|own| own.kind == SymbolKind::Function && own.global).collect();
        let wrappers: Vec<_> =
            functions.iter().copied().filter(|own| self.is_wrapper(module, own.name)).collect();
        if !wrappers.is_empty() {
            return wrappers;
        }
        let code = |own: &Symbol| {
            target::decode::sequence(
                module.bytes_at(own.address).get(..own.size as usize).unwrap_or_default(),
                own.address.0,
            )
        };
        let called: std::collections::BTreeSet<_> =
            functions.iter().flat_map(code).filter_map(|own| own.named_address()).collect();
        functions
            .into_iter()
            .filter(|own| !own.name.starts_with('_') && !called.contains(&own.address.0))
            .collect()
    }

    fn kernel_name(&self, entry: &str) -> String {
        if entry.starts_with(SYCL) { sycl_name(entry) } else { entry.into() }
    }

    fn is_wrapper(&self, module: &'static Module, symbol: &str) -> bool {
        symbol.starts_with(SYCL) || !module.symbols_named(&format!("{BODY}{symbol}")).is_empty()
    }

    fn devices(&self, _: &Scene) -> Vec<String> {
        vec![self.name.into()]
    }

    fn device_of(&self, _: &Scene, _: Option<&KernelRun>) -> Option<u32> {
        Some(0)
    }

    fn work_item(&self, run: &KernelRun) -> Result<WorkItem, NoWorkItem> {
        if run.code.module.symbols_named("__emutls_v.__LocalIds").is_empty() {
            return Err(NoWorkItem::Merged(super::remedy(
                SWITCHES[usize::from(!is_sycl(run))].0,
                &run.scene(),
            )));
        }
        let read = || {
            let [global, local] = self.ids(run)?;
            (!self.is_anothers(run, &run.activations().next()?, global)).then_some(())?;
            let reversed = self.reversed_axes(run)?;
            let in_source = |mut axes: [u64; 3]| {
                axes[..reversed].reverse();
                Coordinates(axes.map(u64::cast_signed))
            };
            Some(WorkItem { global: in_source(global), local: Some(in_source(local)) })
        };
        read().ok_or(NoWorkItem::Between)
    }

    /// What lives across a barrier is in a buffer, a stretch for each item. The pointer by which the debug information finds a variable
    /// there moves on to the next item only where the code uses the variable.
    fn own_part(
        &self,
        run: &KernelRun,
        call: &Activation,
        place: &Described,
    ) -> Option<Result<Part, NoWorkItem>> {
        let (scene, buffer) = (run.scene(), self.local_state(run, "__emutls_v.__pSpecialBuf")?);
        if self.is_anothers(run, call, self.ids(run)?[0]) {
            return Some(Err(NoWorkItem::Between));
        }
        let code = run.code.code_of(run.code.symbol_at(call.address())?);
        if !place.is_indirect {
            return is_left_over(run, call, &code, place).then_some(Err(NoWorkItem::Between));
        }
        let (_, slot, stride) = dataflow::strides(&code).find(|own| own.2 > 0)?;
        let current = slot.address(&call.registers)?;
        let (buffer, current) = (scene.word(buffer)?, scene.word(current)?);
        let offset = place
            .address
            .checked_sub(buffer)
            .filter(|offset| !(current..current.saturating_add(stride)).contains(offset))?;
        // The sizes are believed only if they lead to the item's stretch.
        let ([x, y, z], sizes) = (self.ids(run)?[1], self.group_size(run));
        match sizes.filter(|[width, height, _]| {
            current / stride == x.wrapping_add(width.wrapping_mul(y.wrapping_add(height.wrapping_mul(z))))
        }) {
            Some(sizes) => (offset / stride < sizes.into_iter().fold(1, u64::saturating_mul))
                .then(|| Ok(Part::At(buffer.wrapping_add(current).wrapping_add(offset % stride)))),
            None => (offset / stride < GROUP_SIZE_LIMIT).then_some(Err(NoWorkItem::Between)),
        }
    }

    fn id_formula(&self, run: &KernelRun, axis: usize) -> Option<formula::Formula> {
        // Any other function may be called by kernels with other dimensions.
        let call = run
            .activations()
            .next()
            .filter(|call| !is_sycl(run) || run.body().is_some_and(|body| body.pc == call.pc))?;
        let reversed = self.reversed_axes(run)?;
        let axis = if axis < reversed { reversed - 1 - axis } else { axis };
        (has_begun(run, &call) && !run.activations().any(|call| serves_sub_group(run, &call)))
            .then_some(())?;
        run.formula_of(run.variables_of(&call, &format!("{GLOBAL_ID}{axis}")).first()?)
    }

    /// Without barriers, an item ends by returning, which is seen in any case.
    fn schedule(&self, _: &KernelRun) -> Schedule {
        Schedule::Interleaved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_of_sycl_have_the_names_of_the_source() {
        for (linked, name) in [
            ("_ZTSZZ4mainENKUlRN4sycl3_V17handlerEE_clES2_E5scale", "scale"),
            ("_ZTSZ4mainEUlN4sycl3_V14itemILi2ELb1EEEE_", "main::{lambda#1}"),
            (
                "_ZTSN4sycl3_V16detail18RoundedRangeKernelINS0_4itemILi2ELb1EEELi2EZ4mainEUlS4_E_EE",
                "main::{lambda#1}",
            ),
            ("_ZTSN4sycl3_V16detail19__pf_kernel_wrapperI4SaxpEE", "Saxp"),
            ("_ZTSN4sycl3_V16detail19__pf_kernel_wrapperIZ4mainE3OddEE", "Odd"),
            ("_ZTSZN4sycl3_V16detail3runIPiZ4mainEUlvE_EEvT_T0_EUlvE_", "main::{lambda#1}"),
            ("_ZTSN4mesh5RelaxIdEE", "mesh::Relax<double>"),
        ] {
            assert_eq!(sycl_name(linked), name);
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, cases: 3000, ..Default::default()
        })]

        #[test]
        fn any_name_of_a_kernel_is_read(name in "(_ZTS|N|4main|E|Ul|sycl::|detail::|RoundedRangeKernel|operator|é|::|[<>(){},$ ]){0,12}") {
            proptest::prop_assert!(sycl_name(&name).len() <= 20 * name.len());
        }
    }
}
