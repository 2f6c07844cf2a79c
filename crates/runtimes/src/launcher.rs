//! Whether a rank's launcher goes with its MPI library.

use std::path::Path;

use engine::Scene;
use protocol::{Finding, Severity, base_name};

use crate::installation::{Installation, Vendor, prefix_of, quoted};

/// Nothing for Slurm, which serves all.
fn vendor_of(launcher: &Path) -> Option<Vendor> {
    match base_name(launcher.to_str()?) {
        name if name.starts_with("slurmstepd") => None,
        name if name.contains("hydra") && launcher.with_file_name("hydra_bstrap_proxy").exists() => {
            Some(Vendor::Intel)
        }
        name if name.contains("hydra") => Some(Vendor::Mpich),
        name if name.starts_with("orte") || name.starts_with("prte") => Some(Vendor::OpenMpi),
        _ => Some(Vendor::Other),
    }
}

fn fix(mpi: &Installation, launcher: Option<&Path>, scene: &Scene) -> String {
    let own = match mpi.vendor {
        Vendor::OpenMpi if launcher.is_some_and(|path| vendor_of(path).is_none()) => "srun --mpi=pmix".into(),
        _ if launcher.is_some_and(|path| vendor_of(path).is_none()) => "srun --mpi=pmi2".into(),
        vendor => mpi
            .command("mpiexec")
            .map_or(if vendor == Vendor::OpenMpi { "mpirun" } else { "mpiexec.hydra" }.into(), |path| {
                quoted(&path)
            }),
    };
    let program = scene.modules(|_| false).first().map(|program| quoted((*program.module.path).as_ref()));
    format!("{own} -n {} {}", scene.job_size().unwrap_or(2), program.unwrap_or_default())
}

/// What to say if the two do not work together. Nothing, if the launcher is the library's own.
pub fn mismatch(mpi: &Installation, scene: &Scene) -> Option<Finding> {
    let launcher = job::launcher_above(scene.pid()?)?;
    let whose = match vendor_of(&launcher) {
        Some(vendor) if vendor == mpi.vendor && prefix_of(&launcher) == prefix_of(&mpi.path) => return None,
        Some(vendor) if vendor == mpi.vendor => format!("that of another installation of {}", vendor.name()),
        Some(vendor) => format!("that of {}", vendor.name()),
        None => "Slurm, with a plugin for another MPI".into(),
    };
    let path = mpi.path.to_string_lossy();
    let message = format!(
        "the program uses {} ({path}), but its launcher is {whose} ({})",
        mpi.name(),
        launcher.display()
    );
    Some(Severity::Error.finding("launcher-mismatch", &path, message, fix(mpi, Some(&launcher), scene)))
}

/// A warning if the two come from different families, which seldom work together.
pub fn suspicion(mpi: &Installation, scene: &Scene) -> Option<Finding> {
    let known = [vendor_of(&job::launcher_above(scene.pid()?)?)?, mpi.vendor];
    (!known.contains(&Vendor::Other) && (known[0] == Vendor::OpenMpi) != (known[1] == Vendor::OpenMpi))
        .then_some(())?;
    Some(Finding { severity: Severity::Warning, ..mismatch(mpi, scene)? })
}

/// `world` is the size that MPI has given `MPI_COMM_WORLD`.
pub fn check_world(world: u32, scene: &Scene) -> Vec<Finding> {
    let check = || {
        let (started, mpi) =
            (scene.job_size().filter(|&started| started > world)?, Installation::loaded(scene).pop()?);
        let belief = if world == 1 {
            "each believes that it is rank 0 of 1".into()
        } else {
            format!("each sees a world of {world}")
        };
        let message = format!("the launcher has started {started} processes, but {belief}");
        let fix = fix(&mpi, job::launcher_above(scene.pid()?).as_deref(), scene);
        Some(
            mismatch(&mpi, scene)
                .into_iter()
                .chain([Severity::Error.finding("singletons", "", message, fix)])
                .collect(),
        )
    };
    check().unwrap_or_default()
}
