//! mpi4py's test suite, from its source distribution, on the wheel from PyPI.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use xtask::mpi::Mpi;
use xtask::run_quietly;

use super::case::{Case, get_rank_output_options};
use super::{Extent, get_install_directory};
use crate::{command, setup};

const VERSION: &str = "4.1.2";

/// Point-to-point, collective and one-sided calls, error handlers, threads, and the check for optional functions.
const QUICK_MODULES: [&str; 7] = [
    "test_p2p_obj",
    "test_cco_obj",
    "test_win",
    "test_errhandler",
    "test_threads",
    "test_session",
    "test_request",
];

/// It takes a minute and hardly communicates, so it runs only with `--all`.
const SLOW_MODULE: &str = "test_datatype";

pub fn prepare_cases(extent: Extent) -> Result<Vec<Case>> {
    let directory = install()?;
    let test_directory = directory.join(format!("mpi4py-{VERSION}/test"));
    let mut modules = Vec::new();
    for entry in fs::read_dir(&test_directory)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        modules.extend(name.strip_suffix(".py").filter(|name| name.starts_with("test_")).map(str::to_owned));
    }
    modules.retain(|module| extent == Extent::All || module != SLOW_MODULE);
    modules.sort();
    // The quick part runs all of its modules in one job, which saves the launches.
    let selections = match extent {
        Extent::Quick => vec![QUICK_MODULES.join(" ")],
        Extent::Default | Extent::All => modules,
    };

    let mut cases = Vec::new();
    // The wheel needs the soname libmpi.so.12, which Debian's MPICH lacks.
    for mpi in [Mpi::OpenMpi4, Mpi::Mpich5] {
        let (output_options, _) = get_rank_output_options(mpi);
        let library = match mpi {
            Mpi::OpenMpi4 => "libmpi.so.40".into(),
            _ => mpi.prefix().join("lib/libmpi.so.12"),
        };
        for selection in &selections {
            // Open MPI 4 can hang in repeated calls of MPI_Comm_spawn, also without pardb.
            if mpi == Mpi::OpenMpi4 && selection == "test_spawn" {
                continue;
            }
            let mut case =
                Case::new(format!("{mpi:?} {selection}"), mpi.launcher(), &format!("-n 2 {output_options}"));
            case.command.extend([directory.join("bin/python").into(), test_directory.join("main.py").into()]);
            case.command.push("--verbose".into());
            case.command.extend(selection.split(' ').map(Into::into));
            case.environment.push(("MPI4PY_LIBMPI".into(), library.clone().into()));
            case.volatile_patterns = &[r" in \d+\.\d+s$"];
            cases.push(case);
        }
    }
    Ok(cases)
}

/// Returns a virtual environment with the wheel, in which the source distribution is unpacked.
fn install() -> Result<PathBuf> {
    let directory = get_install_directory("mpi4py");
    setup::once(&directory, &format!("the wheel and the source of mpi4py {VERSION}"), || {
        run_quietly(command("/usr/bin/python3", "-m venv").arg(&directory))?;
        let pip = |arguments: &str| {
            let mut pip = command(directory.join("bin/pip"), &format!("{arguments} mpi4py=={VERSION}"));
            run_quietly(pip.current_dir(&directory))
        };
        pip("install --only-binary :all:")?;
        pip("download --no-deps --no-binary mpi4py")?;
        run_quietly(command("tar", &format!("xf mpi4py-{VERSION}.tar.gz")).current_dir(&directory)).map(drop)
    })?;
    Ok(directory)
}
