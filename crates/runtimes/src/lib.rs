//! What pardb knows of the libraries that run beneath a program.

mod data_motion;
mod doctor;
mod exceptions;
mod failures;
mod handles;
mod installation;
mod launcher;
mod lines;
mod loader;
mod mpi;
mod mpi_errors;
mod offload;
pub mod posture;
mod python;
mod record;
mod system;

use engine::{Judgement, Scene, SceneModule};
pub use failures::{KILLED_FROM_OUTSIDE, is_failure_function};
pub use mpi::is_scratch_file;
pub use offload::kernel_switches;
use protocol::{Answer, Ending, Finding, Owner, Query, base_name};

/// The path by which ranks load the recorder from a descriptor of `process`. Its odd spelling marks it.
pub fn recorder_path(process: impl std::fmt::Display, descriptor: i32) -> String {
    format!("/proc/{process}/./fd/{descriptor}")
}

pub fn is_recorder(path: &str) -> bool {
    path.starts_with("/proc/") && path.contains("/./fd/")
}

/// Every runtime that pardb knows.
pub struct Known;

impl engine::Runtimes for Known {
    fn owner_of_library(&self, path: &str) -> Owner {
        match base_name(path) {
            _ if is_recorder(path) => Owner::Hidden,
            engine::HIDDEN_LIBRARY_COPY => Owner::Hidden,
            _ if mpi::owns(path) => Owner::Mpi,
            _ if offload::owns(path) => Owner::Offload,
            name if system::owns(name) => Owner::System,
            _ => Owner::Program,
        }
    }

    fn offload(&self) -> &'static [&'static dyn engine::Offload] {
        &offload::ALL
    }

    fn offload_headers(&self) -> &'static [&'static str] {
        &offload::HEADERS
    }

    fn describe_switches(&self, runtime: &dyn engine::Offload, scene: &Scene) -> Option<String> {
        offload::describe_switches(runtime, scene)
    }

    fn is_mpi_function(&self, name: &str) -> bool {
        mpi::call_name(name).is_some()
    }

    fn is_interpreter(&self, path: &str) -> bool {
        python::is_interpreter(path)
    }

    fn script_calls(
        &self,
        code: engine::Mapped,
        read: &dyn Fn(u64, &mut [u8]) -> bool,
    ) -> anyhow::Result<Vec<engine::ScriptCall>> {
        python::calls(code, read)
    }

    fn is_polling_call(&self, name: &str) -> bool {
        mpi::is_polling_call(name)
    }

    fn hidden_library(&self) -> &'static [u8] {
        recorder::LIBRARY
    }

    fn guarded_functions(&self, path: Option<&str>, scene: &Scene) -> &'static [&'static str] {
        if path.is_some_and(offload::opencl::is_dispatcher) {
            &offload::opencl::WATCHED
        } else {
            failures::guarded_functions(path, scene)
        }
    }

    fn judge_call(&self, function: &str, scene: &Scene) -> Judgement {
        let judged = match offload::opencl::WATCHED.contains(&function) {
            true => offload::opencl::understand(function, scene).map(Judgement::Record),
            false => failures::judge_call(function, scene),
        };
        judged.unwrap_or(Judgement::Pass)
    }

    fn judge_ending(&self, ending: Ending, scene: &Scene) -> Option<String> {
        scene.noted().or_else(|| failures::judge_ending(ending, scene))
    }

    fn explain_abort(&self, scene: &Scene) -> Option<String> {
        failures::explain_abort(scene)
    }

    fn expects_float_errors(&self, scene: &Scene) -> bool {
        posture::is_starting_mpi(scene)
    }

    fn answer(&self, query: &Query, scene: &Scene) -> anyhow::Result<Vec<Answer>> {
        Ok(vec![match query {
            Query::Diagnose => return Ok(doctor::examine(scene)),
            Query::CheckWorld(size) => {
                return Ok(launcher::check_world(*size, scene).into_iter().map(Answer::Finding).collect());
            }
            Query::DataDigest => Answer::Digest(data_motion::compute_digest(scene)?),
            Query::Pulse => Answer::Pulse(record::pulse(scene)?),
            Query::Record { .. } => {
                Answer::Record(record::read(scene).map(Box::new).map_err(|error| error.to_string()))
            }
            _ => Answer::Posture(posture::of_process(scene)),
        }])
    }

    fn meaning_of(&self, type_name: &str, bytes: &[u8], scene: &Scene) -> Option<protocol::Value> {
        handles::meaning(type_name, bytes, scene)
    }

    fn constant(&self, name: &str, is_fortran: bool, scene: &Scene) -> Option<(&'static str, u64, u64)> {
        handles::constant(name, is_fortran, scene)
    }

    fn receiving_functions(&self) -> &'static [String] {
        &mpi::RECEIVING
    }

    fn describe_exception(&self, is_thrown: bool, scene: &Scene) -> Option<String> {
        exceptions::describe_call(is_thrown, scene)
    }

    fn bound_function(&self, binding: &str) -> Option<String> {
        // Open MPI's functions have this second name, and Fortran compilers may leave out the underscore.
        let binding = binding
            .strip_prefix("ompi_")
            .and_then(|rest| rest.strip_suffix("_f"))
            .map_or(binding.to_lowercase(), |name| format!("mpi_{name}"));
        mpi::standard_name(&format!("{}_", binding.trim_end_matches('_'))).map(|name| format!("P{name}"))
    }

    fn is_inner_mpi_function(&self, name: &str) -> bool {
        ["MPIR_", "MPID", "MPII_", "MPIC_", "ompi_"].iter().any(|start| name.starts_with(start))
    }

    fn explain_no_lines(&self, function: &str, module: &SceneModule, scene: &Scene) -> Finding {
        lines::explain(function, module, scene)
    }

    fn explain_failed_start(&self, scene: &Scene) -> Option<Finding> {
        let is_starting = scene.libraries().any(job::is_mpi_library) && posture::is_in_init(scene);
        is_starting.then(|| launcher::mismatch(&installation::Installation::loaded(scene).pop()?, scene))?
    }
}

/// Whether a library's file name is one of `stems`, give or take a version. A stem that ends in `_` is a prefix.
fn has_stem(name: &str, stems: &str) -> bool {
    let own = name.split(".so").next().unwrap_or(name);
    stems.split(' ').any(|stem| {
        own.strip_prefix(stem)
            .is_some_and(|rest| rest.is_empty() || stem.ends_with('_') || rest.starts_with('-'))
    })
}

#[cfg(test)]
mod tests {
    use engine::Runtimes;

    use super::*;

    #[test]
    fn libraries_are_told_apart_by_whole_names() {
        for (path, owner) in [
            ("/usr/lib/libmpi.so.40", Owner::Mpi),
            ("/usr/lib/libevent_core-2.1.so.7", Owner::Mpi),
            ("/opt/openmpi/mca_pml_ob1.so", Owner::Mpi),
            ("/lib/libc.so.6", Owner::System),
            ("/lib/libm-2.28.so", Owner::System),
            ("/home/u/libmesh.so", Owner::Program),
            ("/home/u/libmpitools.so", Owner::Program),
            ("/home/u/libc_solver.so", Owner::Program),
        ] {
            assert_eq!(Known.owner_of_library(path), owner, "{path}");
        }
    }
}
