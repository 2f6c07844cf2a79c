//! Simulation codes from Debian, each on a small input.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use xtask::mpi::Mpi;
use xtask::run_quietly;

use super::case::Case;
use super::{Extent, get_install_directory};
use crate::{command, setup};

fn get_input(name: &str) -> PathBuf {
    xtask::root().join("xtask/src/compat/inputs").join(name)
}

fn create_case(name: &str, program_line: &str, input: PathBuf) -> Case {
    Case { inputs: vec![input], ..Case::new(name, Mpi::OpenMpi4.launcher(), &format!("-n 2 {program_line}")) }
}

pub fn prepare_gromacs_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("gromacs")?;
    let directory = get_install_directory("gromacs");
    // GROMACS keeps a backup of each file that it overwrites, up to a limit.
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    for name in ["gromacs.mdp", "gromacs.top"] {
        fs::copy(get_input(name), directory.join(name))?;
    }
    for step in [
        "solvate -cs spc216.gro -box 2.8 -o water.gro -p gromacs.top",
        "grompp -f gromacs.mdp -c water.gro -p gromacs.top -o water.tpr",
    ] {
        run_quietly(command("gmx", step).current_dir(&directory))?;
    }
    Ok(vec![Case {
        volatile_patterns: &[
            r"(?s)^Dynamic load balancing report:.*?^ +Core t",
            r"^ +Time: .*",
            r"^Performance: .*",
        ],
        volatile_files: &["md.log", "state.cpt"],
        ..create_case(
            "water",
            "gmx_mpi -quiet mdrun -s water.tpr -reprod -ntomp 1",
            directory.join("water.tpr"),
        )
    }])
}

pub fn prepare_nwchem_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("nwchem-openmpi")?;
    Ok(vec![Case {
        success_text: "Total SCF energy",
        volatile_patterns: &[
            r"^ +date += .*",
            // The sizes of these areas depend on the alignment of their addresses.
            r"^ +(heap|stack|total) += +\d+ doubles",
            r" +\d+\.\ds\b",
        ],
        // The ranks share out the integrals dynamically, which changes the last bits of the binary files.
        volatile_files: &["water.db", "water.movecs", "water.cfock"],
        ..create_case("water", "nwchem.openmpi nwchem.nw", get_input("nwchem.nw"))
    }])
}

pub fn prepare_cp2k_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("cp2k")?;
    Ok(vec![Case {
        success_text: "ENERGY| Total FORCE_EVAL",
        volatile_patterns: &[
            r"PROGRAM (STARTED AT|ENDED AT|PROCESS ID) .*",
            r"^ MEMORY\| .*",
            r"^ max memory usage/rank .*",
            // The time of an SCF step is the only number with one decimal in its row.
            r" +\d+\.\d {4}",
            r"(?s)T I M I N G.*?^ The number of warnings",
        ],
        ..create_case("water", "cp2k.psmp -i cp2k.inp", get_input("cp2k.inp"))
    }])
}

pub fn prepare_espresso_cases(_: Extent) -> Result<Vec<Case>> {
    setup::debian_packages("quantum-espresso quantum-espresso-data")?;
    Ok(vec![Case {
        success_text: "convergence has been achieved",
        volatile_patterns: &[
            r"(starts on|terminated on:) .*",
            r"up to now is .* secs",
            r": [ \d.ms]+ CPU [ \d.ms]+ WALL",
        ],
        volatile_files: &["aluminium.xml", "data-file-schema.xml"],
        // One pool of k-points for each rank needs far fewer messages than a distributed FFT.
        ..create_case("aluminium", "pw.x -npool 2 -in espresso.in", get_input("espresso.in"))
    }])
}
