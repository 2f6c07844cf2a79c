//! Which GPU a program is made for, and which one a process uses.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as Le, Object, ObjectSymbol, ReadCache};

/// Each debugger, the section that has its vendor's device code, and how that vendor's libraries begin.
const VENDORS: [(&str, &str, &[&str]); 3] = [
    ("cuda-gdb", ".nv_fatbin", &["libcuda.", "libcudart.", "libnvomp", "libacccuda"]),
    ("rocgdb", ".hip_fatbin", &["libamdhip64", "libhsa-runtime"]),
    ("gdb-oneapi", ".tgtimg", &["libze_", "libsycl."]),
];

/// The debugger for the CUDA or HIP kernels that the program holds.
pub fn debugger_for_kernels(program: &Path) -> Option<&'static str> {
    // Parsing the whole file would read all of its symbols.
    let data = ReadCache::new(File::open(program).ok()?);
    let sections = FileHeader64::<Le>::parse(&data).ok()?.sections(Le, &data).ok()?;
    VENDORS[..2].iter().find(|own| sections.section_by_name(Le, own.1.as_bytes()).is_some()).map(|own| own.0)
}

/// By its program, and by the libraries that it needs or has loaded.
pub fn debugger_for_process(pid: u32) -> Option<&'static str> {
    let program = crate::live_path(pid, "exe");
    let needed = crate::Needs::of(&program).unwrap_or_default().libraries;
    let names: Vec<_> = crate::mapped_files(pid)
        .into_iter()
        .map(|path| crate::program::file_name(path.as_ref()))
        .chain(needed)
        .collect();
    let is_used = |start: &&str| names.iter().any(|name| name.starts_with(start));
    debugger_for_kernels(&program).or_else(|| Some(VENDORS.iter().find(|own| own.2.iter().any(is_used))?.0))
}

/// Whether the host's function of this name only launches a kernel.
pub fn is_kernel(program: &Path, function: &str) -> bool {
    let name = function.split('<').next().and_then(|own| own.rsplit("::").next()).unwrap_or(function);
    // CUDA's stub has the mangled name of the kernel, and HIP's the plain one.
    let is_stub = |symbol: &str| {
        symbol.split_once("__device_stub__").is_some_and(|(_, rest)| {
            rest.starts_with(name) || rest.contains(&format!("{}{name}", name.len()))
        })
    };
    let Ok(data) = File::open(program).map(ReadCache::new) else { return false };
    ElfFile64::<Le, _>::parse(&data)
        .is_ok_and(|elf| elf.symbols().any(|symbol| symbol.name().is_ok_and(is_stub)))
}

/// The device files of the GPUs that a process has open.
pub fn devices_of(pid: u32) -> BTreeSet<PathBuf> {
    let is_gpu = |path: &PathBuf| {
        let number =
            ["/dev/nvidia", "/dev/dri/renderD"].iter().find_map(|start| path.to_str()?.strip_prefix(start));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.filter_map(|entry| entry.path().read_link().ok()).filter(is_gpu).collect()
}
