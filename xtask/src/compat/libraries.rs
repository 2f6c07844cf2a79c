//! The examples and tests of libraries above MPI: parallel HDF5, PETSc and OpenCoarrays.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xtask::mpi::Mpi;
use xtask::run_quietly;

use super::case::{Case, get_rank_output_options};
use super::{Extent, get_install_directory};
use crate::{command, setup};

/// Each is a source below PETSc's examples, a rank count, and options that make it print its convergence.
const PETSC_EXAMPLES: [(&str, u32, &str); 3] = [
    ("ksp/ksp/tutorials/ex2.c", 2, "-m 60 -n 60 -ksp_monitor_short"),
    ("snes/tutorials/ex19.c", 4, "-da_refine 3 -pc_type mg -snes_monitor_short"),
    ("ts/tutorials/ex2.c", 2, "-nox -ts_max_steps 20 -ts_monitor"),
];

/// Those of OpenCoarrays' tests that run on 2 images and print the same each time.
const COARRAY_TESTS: &str = "allocate_as_barrier co_broadcast_test co_max_test co_reduce_test co_sum_test \
    duplicate_syncimages get_array hello_multiverse increment_my_neighbor register_vector send_array \
    strided_get syncall syncimages";

/// Returns the first entry of `directory` whose name starts with `prefix` and that is a directory.
fn find_subdirectory(directory: &Path, prefix: &str) -> Result<PathBuf> {
    let mut entries =
        fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))?.flatten();
    let entry = entries
        .find(|entry| entry.file_name().to_string_lossy().starts_with(prefix) && entry.path().is_dir());
    Ok(entry.with_context(|| format!("{} has no directory {prefix}*", directory.display()))?.path())
}

fn get_build_flags(package: &str) -> Result<Vec<String>> {
    let flags = run_quietly(command("pkg-config", "--cflags --libs").arg(package))?;
    Ok(flags.split_whitespace().map(str::to_owned).collect())
}

pub fn prepare_hdf5_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("libhdf5-openmpi-dev libhdf5-mpich-dev pkg-config")?;
    let directory = get_install_directory("hdf5");
    let builds = [(Mpi::OpenMpi4, "hdf5-openmpi"), (Mpi::Mpich4, "hdf5-mpich")];
    setup::once(&directory, "HDF5's parallel example, built from Debian's source", || {
        setup::unpack_source(&directory, "hdf5")?;
        let source = find_subdirectory(&directory, "hdf5")?.join("examples/ph5example.c");
        for (mpi, package) in builds {
            let mut compiler = mpi.compiler("gcc");
            compiler.args(["-g", "-o"]).arg(directory.join(format!("ph5example-{package}"))).arg(&source);
            run_quietly(compiler.args(get_build_flags(package)?))?;
        }
        Ok(())
    })?;
    let create_case = |(mpi, package): (Mpi, &str)| {
        let (output_options, rank_0_output) = get_rank_output_options(mpi);
        Case {
            inputs: vec![directory.join(format!("ph5example-{package}"))],
            success_text: "finished with no errors",
            // HDF5 stores modification times. The example reads its files back and checks them.
            volatile_files: &["ParaEg0.h5", "ParaEg1.h5"],
            success_file: Some(rank_0_output),
            ..Case::new(
                format!("{mpi:?} ph5example"),
                mpi.launcher(),
                &format!("-n 2 {output_options} ./ph5example-{package} -f . -c"),
            )
        }
    };
    Ok(builds.map(create_case).into())
}

pub fn prepare_petsc_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("libpetsc-real3.18-dev libpetsc3.18-dev-examples pkg-config")?;
    let directory = get_install_directory("petsc");
    let get_program_name = |source: &str| source.trim_end_matches(".c").replace('/', "-");
    setup::once(
        &directory,
        &format!("the PETSc examples {:?}", PETSC_EXAMPLES.map(|example| example.0)),
        || {
            for (source, ..) in PETSC_EXAMPLES {
                let mut compiler = Mpi::OpenMpi4.compiler("gcc");
                compiler.args(["-g", "-o"]).arg(directory.join(get_program_name(source)));
                compiler.arg(Path::new("/usr/share/petsc/3.18/share/petsc/examples/src").join(source));
                run_quietly(compiler.args(get_build_flags("PETSc")?).arg("-lm"))?;
            }
            Ok(())
        },
    )?;
    let create_case = |(source, rank_count, options)| {
        let program = get_program_name(source);
        Case {
            inputs: vec![directory.join(&program)],
            ..Case::new(source, Mpi::OpenMpi4.launcher(), &format!("-n {rank_count} ./{program} {options}"))
        }
    };
    Ok(PETSC_EXAMPLES.map(create_case).into())
}

pub fn prepare_coarray_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("libcoarrays-openmpi-dev")?;
    let bin_directory = Path::new("/usr/lib/x86_64-linux-gnu/open-coarrays/openmpi/bin");
    let test_directory = find_subdirectory(bin_directory, "OpenCoarrays")?;
    let create_case = |name: &str| Case {
        inputs: vec![test_directory.join(name)],
        success_text: "Test passed",
        has_unordered_output: true,
        ..Case::new(name, Mpi::OpenMpi4.launcher(), &format!("-n 2 ./{name}"))
    };
    Ok(COARRAY_TESTS.split(' ').map(create_case).collect())
}
