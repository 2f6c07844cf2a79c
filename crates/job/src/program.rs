//! Programs on disk: finding them, and telling a rank's program from a wrapper.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, ReadCache};

/// Programs that only prepare the way for another.
const WRAPPERS: [&str; 19] = [
    "salloc",
    "env",
    "numactl",
    "taskset",
    "nice",
    "ionice",
    "chrt",
    "nohup",
    "setsid",
    "setarch",
    "stdbuf",
    "time",
    "timeout",
    "prlimit",
    "hwloc-bind",
    "likwid-pin",
    "perf",
    "xargs",
    "unbuffer",
];

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "busybox"];

/// The number of bytes that decide a file's format.
const HEADER_SIZE: u64 = 80;

/// The number of bytes of a script that are searched for a launcher.
const SCRIPT_SIZE_LIMIT: u64 = 1 << 20;

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A script counts too, since what runs is its interpreter.
pub fn is_wrapper(path: &Path) -> bool {
    WRAPPERS.contains(&file_name(path).as_str())
        || is_shell(path)
        || crate::containers::is_container(path)
        || is_script(path)
}

pub(crate) fn is_shell(path: &Path) -> bool {
    SHELLS.contains(&file_name(path).as_str())
}

/// A text file without `#!` is a script too, because `execvp` runs it with `/bin/sh`.
pub(crate) fn is_script(path: &Path) -> bool {
    read_start(path, HEADER_SIZE).is_ok_and(|header| {
        let is_text = !header.is_empty() && !header.contains(&0) && !header.starts_with(b"\x7fELF");
        header.starts_with(b"#!") || is_text
    })
}

pub(crate) fn read_script(path: &Path) -> Option<Vec<u8>> {
    is_script(path).then(|| read_start(path, SCRIPT_SIZE_LIMIT).ok())?
}

/// Whether the file is readable, and neither a script nor a 64-bit x86 ELF file.
pub(crate) fn is_foreign_executable(path: &Path) -> bool {
    let is_native =
        |header: &[u8]| header.starts_with(b"\x7fELF\x02") && header.get(18..20) == Some(&[62, 0]);
    !is_script(path) && read_start(path, HEADER_SIZE).is_ok_and(|header| !is_native(&header))
}

/// Whether `path` is on a disk or in memory of this machine, which other nodes do not mount.
pub(crate) fn is_on_local_file_system(path: &Path) -> bool {
    // The magic numbers of ext4, XFS, Btrfs and tmpfs in statfs(2).
    const LOCAL_TYPES: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994];
    rustix::fs::statfs(path).is_ok_and(|file_system| LOCAL_TYPES.contains(&(file_system.f_type as u32)))
}

pub fn is_core(path: &Path) -> bool {
    // Opening a pipe would wait, and take its data.
    let data = path.is_file().then(|| File::open(path).ok()).flatten().map(ReadCache::new);
    data.is_some_and(|data| {
        FileHeader64::<Le>::parse(&data).is_ok_and(|own| own.e_type(Le) == object::elf::ET_CORE)
    })
}

/// Whether this is the name of an MPI library, or of one of its language bindings.
pub fn is_mpi_library(path: &str) -> bool {
    let name = file_name(Path::new(path));
    let stem = name.split_once(".so").map_or(&*name, |(stem, _)| stem);
    matches!(stem, "libmpi" | "libmpifort" | "libmpicxx")
        || stem.starts_with("libmpi_")
        || stem.starts_with("libmpich")
}

/// Whether the program names an MPI library as one that it needs.
pub fn links_mpi(path: &Path) -> bool {
    crate::Needs::of(path).is_some_and(|needs| needs.libraries.iter().any(|name| is_mpi_library(name)))
}

/// Finds a program as launchers do: a path counts from `directory`, and a bare name is looked for on
/// `PATH` and then in `directory`.
pub fn find_program(word: &OsStr, directory: &Path) -> Option<PathBuf> {
    find_program_on_path(word, std::env::var_os("PATH").as_deref(), directory)
}

/// As [`find_program`], with `search_path` as the value of `PATH`.
pub(crate) fn find_program_on_path(
    word: &OsStr,
    search_path: Option<&OsStr>,
    directory: &Path,
) -> Option<PathBuf> {
    let search_path = search_path.filter(|_| !word.as_encoded_bytes().contains(&b'/'));
    let directories = search_path.into_iter().flat_map(std::env::split_paths).chain([directory.to_owned()]);
    let is_executable =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    directories.map(|directory| directory.join(word)).find(is_executable)
}

/// Why [`find_program`] found nothing.
pub(crate) fn explain_missing(word: &OsStr, directory: &Path) -> anyhow::Error {
    let (path, shown) = (directory.join(word), word.display());
    match path.metadata() {
        Ok(found) if found.is_dir() => anyhow!("{shown} is a directory, not a program"),
        Ok(_) => anyhow!("{shown} is not executable"),
        Err(_) if word.as_encoded_bytes().contains(&b'/') => anyhow!("the program {shown} does not exist"),
        Err(_) => anyhow!("the program {shown} is neither on PATH nor in this directory"),
    }
}

fn read_start(path: &Path, byte_limit: u64) -> std::io::Result<Vec<u8>> {
    // Opening a pipe would block, and reading it would take the job's data.
    if !path.metadata()?.is_file() {
        return Err(std::io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(byte_limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Refuses, with the reason, a file that pardb cannot debug. Scripts pass.
pub fn check_program(path: &Path) -> Result<()> {
    const ONLY: &str = "pardb debugs 64-bit x86 Linux programs";
    let start = read_start(path, 20).context("it cannot be read")?;
    match start[..] {
        [0x7f, b'E', b'L', b'F', 1, ..] => bail!("it is a 32-bit program; {ONLY}"),
        [0x7f, b'E', b'L', b'F', .., 183, 0] => {
            bail!(
                "it was built for another processor, AArch64; run it under a stub, and use `pardb connect --program FILE STUB`"
            )
        }
        [0x7f, b'E', b'L', b'F', .., low, high] if start.len() == 20 && [low, high] != [62, 0] => {
            bail!("it was built for another processor; {ONLY}")
        }
        [0x7f, b'E', b'L', b'F', ..] => {}
        [0xcf | 0xce, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => {
            bail!("it is a macOS (Mach-O) program; {ONLY}")
        }
        [b'M', b'Z', ..] => bail!("it is a Windows program; {ONLY}"),
        [b'#', b'!', ..] => return Ok(()),
        _ => bail!("it is neither a program nor a script that starts with #!"),
    }
    let file = File::open(path)?;
    let (size, data) = (file.metadata()?.len(), ReadCache::new(file));
    let segments = FileHeader64::<Le>::parse(&data)
        .and_then(|header| header.sections(Le, &data).and(header.program_headers(Le, &data)))
        .map_err(|error| anyhow!("it is truncated or corrupt ({error}); build it again"))?;
    if segments.iter().any(|header| header.p_offset(Le).saturating_add(header.p_filesz(Le)) > size) {
        bail!("it is truncated; build it again");
    }
    if segments.is_empty() {
        bail!("it is an object file that has not been linked");
    }
    Ok(())
}
