//! The runtimes for offloaded code. Another is one more file, and one more entry in [`ALL`].

mod intel;
pub mod opencl;
mod openmp;
mod pocl;

use engine::{Offload, Scene};
use protocol::{Frame, base_name};

use crate::has_stem;

pub static ALL: [&dyn Offload; 4] = [&pocl::Pocl, &intel::CPU, &intel::FPGA_EMULATOR, &openmp::OpenMp];

/// It lists the switches that pardb has set in a rank.
const MARK: &str = "PARDB_KERNEL_SWITCHES";

/// The libraries between a program and its runtimes, and the one that has their threads.
const FRONT_ENDS: &str = "libOpenCL libsycl libur_ libpi_ libumf libxptifw libtbb";

pub fn owns(path: &str) -> bool {
    has_stem(base_name(path), FRONT_ENDS) || ALL.iter().any(|runtime| runtime.owns(path))
}

pub const HEADERS: [&str; 3] = ["/include/sycl/", "/include/CL/", "/pocl/include/"];

/// What to add to a rank's environment so that its kernels are compiled for debugging.
pub fn kernel_switches(is_set: impl Fn(&str) -> bool) -> Vec<(&'static str, String)> {
    let untouched =
        ALL.iter().map(|runtime| runtime.switches()).filter(|own| !own.iter().any(|switch| is_set(switch.0)));
    let all: std::collections::BTreeMap<_, _> =
        untouched.flatten().map(|&(name, value)| (name, value.to_owned())).collect();
    let mark = (MARK, Vec::from_iter(all.keys().copied()).join(" "));
    all.into_iter().chain([mark]).collect()
}

fn variable(scene: &Scene, name: &str) -> Option<String> {
    job::variable_of(scene.pid()?, name)
}

pub fn describe_switches(runtime: &dyn Offload, scene: &Scene) -> Option<String> {
    let marked = variable(scene, MARK)?;
    // A wrapper may have changed one since.
    let is_ours = |own: &&(&str, &str)| {
        marked.split(' ').any(|name| name == own.0) && variable(scene, own.0).as_deref() == Some(own.1)
    };
    let set = runtime.switches().iter().filter(is_ours).map(|(name, value)| format!("{name}=\"{value}\""));
    let set = set.reduce(|all, own| format!("{all} and {own}"))?;
    Some(format!(
        "kernels get lines and run slower, since pardb has set {set}; `set kernel-debug off` prevents that"
    ))
}

/// How to get back work-items that an optimiser has merged.
fn remedy(switch: &str, scene: &Scene) -> String {
    let by_pardb = if scene.is_unattended() {
        "`pardb run --debug-kernels`"
    } else {
        "a launch by pardb with `set kernel-debug on`"
    };
    format!("build the kernel with -g -cl-opt-disable, through {switch} or {by_pardb}")
}

/// Clang's name for a unit that is no file.
fn is_standard_input(path: &str) -> bool {
    base_name(path) == "<stdin>"
}

/// The runtimes all compile with LLVM.
fn is_in_llvm(frame: &Frame) -> bool {
    let library = base_name(frame.module.as_deref().unwrap_or_default());
    has_stem(library, "libLLVM libclang libcommon_clang libopencl-clang")
        || frame
            .function
            .as_ref()
            .is_some_and(|name| ["llvm::", "clang::", "SPIRV::"].iter().any(|start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_for_which_the_user_has_set_a_switch_gets_none() {
        let names = |own: &str| {
            Vec::from_iter(kernel_switches(|name| name == own).into_iter().map(|own| own.0)).join(" ")
        };
        assert_eq!(names("SYCL_PROGRAM_COMPILE_OPTIONS"), "POCL_EXTRA_BUILD_FLAGS PARDB_KERNEL_SWITCHES");
        assert!(
            names("POCL_EXTRA_BUILD_FLAGS")
                .starts_with("OPENCL_PROGRAM_COMPILE_OPTIONS SYCL_PROGRAM_COMPILE_OPTIONS PARDB")
        );
    }
}
