//! The files of a remote process: from the user's folders, from the cache, or through the stub.
//!
//! A file in the cache is named by its build-id alone, so no name that a stub gives decides where anything is written.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, elf};

use super::Stub;
use super::link::WINDOW;
use super::packet::{self, number};

/// The linker puts the build-id right after the headers.
const HEAD: usize = 4096;
const FILE_LIMIT: u64 = 16 << 30;
const SMALL_FILE_LIMIT: usize = 16 << 20;

/// Where the files of a remote process are looked for.
#[derive(Clone)]
pub struct FileSources {
    pub program: Option<PathBuf>,
    /// A copy of the other machine's root folder.
    pub sysroot: Option<PathBuf>,
    pub cache: PathBuf,
    /// Hears the name of a file that is being fetched, the bytes so far, and whether that is all. It says whether to go on.
    pub progress: Arc<Progress>,
}

pub type Progress = dyn Fn(&Path, u64, bool) -> bool + Send + Sync;

impl FileSources {
    pub(super) fn in_sysroot(&self, path: &Path) -> Option<PathBuf> {
        let below = path.components().filter(|part| !matches!(part, Component::RootDir));
        Some(self.sysroot.as_ref()?.join(PathBuf::from_iter(below)))
    }
}

/// Opening anything else could wait for ever.
pub(super) fn open_plain(path: &Path) -> Result<File> {
    ensure!(path.is_file(), "there is no file {}", path.display());
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

fn build_id(head: &[u8]) -> Option<String> {
    let segments = elf::FileHeader64::<Le>::parse(head).ok()?.program_headers(Le, head).ok()?;
    let mut notes =
        segments.iter().filter_map(|own| own.notes(Le, head).ok()?).flat_map(|own| own.map_while(Result::ok));
    let note = notes.find(|note| note.name() == b"GNU" && note.n_type(Le) == elf::NT_GNU_BUILD_ID)?;
    (8..=64).contains(&note.desc().len()).then(|| hex::encode(note.desc()))
}

fn open_build(path: &Path, wanted: &str) -> Option<File> {
    let (file, mut head) = (open_plain(path).ok()?, [0; HEAD]);
    let length = file.read_at(&mut head, 0).ok()?;
    (build_id(&head[..length])? == wanted).then_some(file)
}

fn open_request(path: &str) -> String {
    format!("vFile:open:{},0,0", hex::encode(path))
}

/// Reads `F RESULT ; DATA`.
fn outcome(answer: &[u8]) -> Result<(u64, Vec<u8>)> {
    let answer = answer.strip_prefix(b"F").context("the stub serves no files")?;
    let (result, data) = answer.split_at(memchr::memchr(b';', answer).unwrap_or(answer.len()));
    Ok((
        number(result).context("the stub cannot read it")?,
        packet::unescape(data.get(1..).unwrap_or_default()),
    ))
}

impl Stub {
    fn with_file<T>(&mut self, path: &str, read: impl FnOnce(&mut Self, u64) -> Result<T>) -> Result<T> {
        let file = outcome(&self.link.ask(&open_request(path))?)?.0;
        let result = read(self, file);
        self.link.ask(&format!("vFile:close:{file:x}")).and(result)
    }

    fn read_part(&mut self, file: u64, offset: usize, length: usize) -> Result<Vec<u8>> {
        Ok(outcome(
            &self.link.ask(&format!("vFile:pread:{file:x},{:x},{offset:x}", length.min(self.capacity)))?,
        )?
        .1)
    }

    /// A file of `/proc`.
    pub(super) fn small_file(&mut self, path: &str) -> Result<Vec<u8>> {
        self.with_file(path, |stub, file| {
            let mut text = Vec::new();
            while let more @ [_, ..] = &stub.read_part(file, text.len(), usize::MAX)?[..] {
                ensure!(text.len() < SMALL_FILE_LIMIT, "{path} is too large");
                text.extend(more);
            }
            Ok(text)
        })
    }

    /// The start of each of many files, or nothing for one that cannot be read.
    pub(super) fn heads(&mut self, paths: &[String]) -> Result<Vec<Vec<u8>>> {
        let mut heads = Vec::new();
        for paths in paths.chunks(WINDOW) {
            let opened = self.link.ask_all(&Vec::from_iter(paths.iter().map(|path| open_request(path))))?;
            let files = Vec::from_iter(opened.iter().map(|answer| Some(outcome(answer).ok()?.0)));
            let length = HEAD.min(self.capacity);
            let read = |file| [format!("vFile:pread:{file:x},{length:x},0"), format!("vFile:close:{file:x}")];
            let answers = self.link.ask_all(&Vec::from_iter(files.iter().flatten().flat_map(read)))?;
            let mut data = answers.iter().step_by(2).map(|answer| outcome(answer).unwrap_or_default().1);
            heads.extend(files.iter().map(|file| file.and_then(|_| data.next()).unwrap_or_default()));
        }
        Ok(heads)
    }

    /// The file that the stub reaches by `way`, and the process knows as `name`.
    pub(super) fn fetch(&mut self, way: &str, name: &Path, sources: &FileSources) -> Result<File> {
        // Several cards often run the same files, which are to travel once.
        static FETCHING: Mutex<()> = Mutex::new(());
        self.with_file(way, |stub, file| {
            let head = stub.read_part(file, 0, HEAD)?;
            ensure!(head.starts_with(&elf::ELFMAG), "it is not an ELF file");
            let (id, _turn) = (build_id(&head), FETCHING.lock());
            let kept = id.as_ref().map(|id| sources.cache.join(id));
            let mut copies = kept.iter().map(PathBuf::as_path).chain([name]);
            if let Some(copy) = id.and_then(|id| copies.find_map(|path| open_build(path, &id))) {
                return Ok(copy);
            }
            let mut copy = std::fs::create_dir_all(&sources.cache)
                .and_then(|()| tempfile::NamedTempFile::new_in(&sources.cache))
                .with_context(|| format!("cannot write to {}", sources.cache.display()))?;
            copy.write_all(&head)?;
            let size = stub.download(file, head.len() as u64, &mut copy, &|done| {
                (sources.progress)(name, done, false)
            })?;
            (sources.progress)(name, size, true);
            Ok(match kept {
                Some(ref path) => copy.persist(path)?,
                None => copy.into_file(),
            })
        })
    }

    fn download(
        &mut self,
        file: u64,
        mut done: u64,
        into: &mut impl Write,
        goes_on: &dyn Fn(u64) -> bool,
    ) -> Result<u64> {
        // Even if every byte needs an escape, so many fit.
        let (length, mut window) = (self.capacity as u64 - 16, 4);
        while done < FILE_LIMIT {
            let request = |index: u64| format!("vFile:pread:{file:x},{length:x},{:x}", done + index * length);
            for answer in self.link.ask_all(&Vec::from_iter((0..window).map(request)))? {
                let data = outcome(&answer)?.1;
                if data.is_empty() {
                    return Ok(done);
                }
                into.write_all(&data)?;
                done += data.len() as u64;
                // The answers after a short one are from the wrong places.
                if data.len() as u64 != length {
                    break;
                }
            }
            ensure!(goes_on(done), "the download was interrupted");
            window = (2 * window).min(WINDOW as u64);
        }
        bail!("it is above the limit of {} GiB", FILE_LIMIT >> 30)
    }
}
