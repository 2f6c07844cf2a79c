//! A C++ program with more than 200 MB of DWARF: `ring.c`, and many units that are full of templates.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::mpi::Mpi;
use xtask::{root, run_quietly};

const UNITS: u32 = 150;
const LEAST_DWARF: u64 = 200_000_000;

/// Makes the program `large` in the folder.
pub fn build(folder: &Path) -> Result<()> {
    let in_folder = |command: &mut Command| run_quietly(command.current_dir(folder));
    in_folder(Command::new("g++").args(["-g", "-c"]).arg(root().join("bench/large/part000.cpp")))?;
    let object = std::fs::read(folder.join("part000.o"))?;
    let places = Vec::from_iter((0..object.len()).filter(|&at| object[at..].starts_with(b"part000")));
    let mut link = Mpi::OpenMpi4.compiler("g++");
    link.args(["-g", "-o", "large", "-x", "c++"]).arg(root().join("bench/ring.c")).args(["-x", "none"]);
    for name in (0..UNITS).map(|unit| format!("part{unit:03}")) {
        let mut copy = object.clone();
        places.iter().for_each(|&at| copy[at..at + name.len()].copy_from_slice(name.as_bytes()));
        std::fs::write(folder.join(format!("{name}.o")), copy)?;
        link.arg(format!("{name}.o"));
    }
    in_folder(&mut link)?;
    in_folder(Command::new("sh").args(["-c", "rm part*.o"]))?;
    let sections = in_folder(Command::new("size").args(["-A", "large"]))?;
    let size = |line: &str| line.strip_prefix(".debug_")?.split_whitespace().nth(1)?.parse::<u64>().ok();
    let dwarf: u64 = sections.lines().filter_map(size).sum();
    println!("the large program has {} MB of DWARF", dwarf / 1_000_000);
    ensure!(dwarf >= LEAST_DWARF, "that is too little");
    Ok(())
}
