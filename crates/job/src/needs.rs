//! What a program or library asks of the dynamic loader.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::FileHeader;
use object::{LittleEndian as Le, ReadCache, elf};

#[derive(Default)]
pub struct Needs {
    pub own_name: Option<String>,
    pub libraries: Vec<String>,
    /// Searched before `LD_LIBRARY_PATH`.
    pub rpath: Vec<PathBuf>,
    /// Searched after it.
    pub runpath: Vec<PathBuf>,
}

impl Needs {
    pub fn of(path: &Path) -> Option<Self> {
        let data = ReadCache::new(File::open(path).ok()?);
        let table = elf::FileHeader64::<Le>::parse(&data)
            .ok()?
            .sections(Le, &data)
            .ok()?
            .dynamic_table(Le, &data)
            .ok()?;
        let strings = |tag| {
            let entries = table.iter().filter(move |entry| entry.tag == tag);
            entries.filter_map(|entry| table.string(entry).ok())
        };
        let texts = |tag| strings(tag).map(|string| String::from_utf8_lossy(string).into_owned());
        let origin = path.parent()?;
        let directories = |tag| {
            let entries = strings(tag).flat_map(|list| list.split(|&byte| byte == b':'));
            entries.map(|entry| expand_origin(entry, origin))
        };
        let runpath: Vec<_> = directories(elf::DT_RUNPATH).collect();
        let rpath = directories(elf::DT_RPATH).filter(|_| runpath.is_empty()).collect();
        Some(Self {
            own_name: texts(elf::DT_SONAME).next(),
            libraries: texts(elf::DT_NEEDED).collect(),
            rpath,
            runpath,
        })
    }
}

/// Replaces `$ORIGIN` and `${ORIGIN}` in an entry of a library search path.
fn expand_origin(mut entry: &[u8], origin: &Path) -> PathBuf {
    let mut expanded = Vec::new();
    while let Some((&byte, after_byte)) = entry.split_first() {
        match entry.strip_prefix(b"${ORIGIN}").or_else(|| entry.strip_prefix(b"$ORIGIN")) {
            Some(after_token) => {
                expanded.extend(origin.as_os_str().as_bytes());
                entry = after_token;
            }
            None => {
                expanded.push(byte);
                entry = after_byte;
            }
        }
    }
    OsStr::from_bytes(&expanded).into()
}
