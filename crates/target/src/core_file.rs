//! A core file in the place of a process.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, ReadCache, elf};

use crate::x86_64::registers::in_float_area;
use crate::{Layout, Origin, PAGE, Registers, Target, ThreadId, linux};

/// Places in the kernel's `elf_prstatus` and `elf_prpsinfo`.
pub(crate) const STATUS_SIGNAL: usize = 12;
pub(crate) const STATUS_PID: usize = 32;
pub(crate) const STATUS_REGISTERS: usize = 112;
pub(crate) const PROCESS_PID: usize = 24;
/// The kernel allows no more for arguments and environment together.
const ENVIRONMENT_LIMIT: u64 = 6 << 20;

pub struct CoreFile {
    file: File,
    program: PathBuf,
    pid: u32,
    /// The parts of memory that it holds, in order, each with its place in the file.
    segments: Vec<(Range<u64>, u64)>,
    mappings: Vec<Mapping>,
    /// The main thread is first.
    threads: Vec<Thread>,
    auxiliary: Vec<u8>,
    /// The thread that it is about, and the signal that stopped it.
    pub signal: Option<(ThreadId, i32)>,
    /// How many bytes are missing from its end.
    pub missing: u64,
}

struct Mapping {
    range: Range<u64>,
    offset: u64,
    path: PathBuf,
    /// Absent if the file is gone or has changed.
    file: OnceCell<Option<File>>,
}

struct Thread {
    id: ThreadId,
    registers: Registers,
    float_area: Vec<u8>,
    origin: Option<Origin>,
}

fn int(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn mappings(note: &[u8]) -> Option<Vec<Mapping>> {
    let word = |index: usize| Some(u64::from_le_bytes(*note.as_chunks().0.get(index)?));
    let (count, unit) = (word(0)? as usize, word(1)?);
    let names = note.get(count.checked_mul(24)?.checked_add(16)?..)?.split(|&byte| byte == 0);
    let mapping = |(index, name): (usize, &[u8])| {
        let [start, end, page] = [2, 3, 4].map(|field| word(3 * index + field));
        let path = OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into();
        Some(Mapping { range: start?..end?, offset: page?.checked_mul(unit)?, path, file: OnceCell::new() })
    };
    names.take(count).enumerate().map(mapping).collect()
}

impl CoreFile {
    pub fn open(path: &Path, program: &Path) -> Result<Self> {
        const CUT: &str = "it is cut off before its list of threads, so nothing can be read from it";
        let file = File::open(path)?;
        let (size, data) = (file.metadata()?.len(), ReadCache::new(file.try_clone()?));
        let header =
            elf::FileHeader64::<Le>::parse(&data).ok().filter(|header| header.e_type(Le) == elf::ET_CORE);
        let header = header.context("it is not a 64-bit core file")?;
        ensure!(header.e_machine(Le) == elf::EM_X86_64, "it comes from another processor");
        let mut core = Self {
            file,
            program: program.to_owned(),
            pid: 0,
            segments: Vec::new(),
            mappings: Vec::new(),
            threads: Vec::new(),
            auxiliary: Vec::new(),
            signal: None,
            missing: 0,
        };
        for segment in header.program_headers(Le, &data).ok().context(CUT)? {
            let (start, offset, length) = (segment.p_vaddr(Le), segment.p_offset(Le), segment.p_filesz(Le));
            if segment.p_type(Le) == elf::PT_LOAD && length > 0 {
                core.segments.push((start..start.saturating_add(length), offset));
                core.missing = core.missing.max(offset.saturating_add(length).saturating_sub(size));
            }
            for note in
                segment.notes(Le, &data).ok().context(CUT)?.into_iter().flatten().map_while(Result::ok)
            {
                if note.name() == b"CORE" {
                    core.read_note(note.n_type(Le), note.desc());
                }
            }
        }
        ensure!(!core.threads.is_empty(), "it lists no thread");
        core.segments.sort_by_key(|segment| segment.0.start);
        core.threads.sort_by_key(|thread| (thread.id as u32 != core.pid, thread.id));
        Ok(core)
    }

    fn read_note(&mut self, kind: elf::NoteType, note: &[u8]) -> Option<()> {
        match kind {
            elf::NT_PRSTATUS => {
                let (id, signal) = (int(note, STATUS_PID)?, int(note, STATUS_SIGNAL)? & 0xffff);
                // GDB marks a process that it has only stopped with SIGSTOP.
                if self.threads.is_empty() && signal != 0 && signal != libc::SIGSTOP {
                    self.signal = Some((id, signal));
                }
                let registers = Registers::from_bytes(note.get(STATUS_REGISTERS..)?)?;
                self.threads.push(Thread { id, registers, float_area: Vec::new(), origin: None });
            }
            elf::NT_FPREGSET => self.threads.last_mut()?.float_area = note.into(),
            elf::NT_SIGINFO => self.threads.last_mut()?.origin = linux::signal_origin(note),
            elf::NT_PRPSINFO => self.pid = int(note, PROCESS_PID)? as u32,
            elf::NT_AUXV => self.auxiliary = note.into(),
            elf::NT_FILE => self.mappings = mappings(note)?,
            _ => {}
        }
        Some(())
    }

    /// The strings at the top of the first stack, which are the arguments and then the environment.
    pub fn environment(&self) -> Option<Vec<u8>> {
        let [start, end] =
            [libc::AT_RANDOM, libc::AT_EXECFN].map(|key| linux::auxiliary(&self.auxiliary, key));
        let mut bytes = vec![0; end?.checked_sub(start?)?.min(ENVIRONMENT_LIMIT) as usize];
        self.read(start?, &mut bytes).ok().map(|()| bytes)
    }

    /// The path that the program had.
    pub fn original_program(&self) -> Option<&Path> {
        Some(&self.mapping_at(linux::auxiliary(&self.auxiliary, libc::AT_ENTRY)?)?.path)
    }

    /// Whether `file` begins as the file did that was mapped from `path`. The first page has its layout and build-id.
    fn is_same_file(&self, path: &Path, file: &File) -> Option<bool> {
        let first = self.mappings.iter().find(|mapping| mapping.path == path && mapping.offset == 0)?;
        let (mut saved, mut present) = ([0; PAGE as usize], [0; PAGE as usize]);
        (self.read_saved(first.range.start, &mut saved)?.ok()? == saved.len()).then_some(())?;
        let length = file.read_at(&mut present, 0).ok()?;
        // `strip` changes only where the header says that the sections are.
        Some(length > 64 && saved[..40] == present[..40] && saved[64..length] == present[64..length])
    }

    /// Nothing, if the core does not tell.
    pub fn matches_program(&self) -> Option<bool> {
        self.is_same_file(self.original_program()?, &File::open(&self.program).ok()?)
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// Reads up to the end of a segment. Nothing, if the address was left out on purpose.
    fn read_saved(&self, address: u64, into: &mut [u8]) -> Option<Result<usize>> {
        let before = self.segments.partition_point(|segment| segment.0.start <= address);
        let (range, offset) =
            self.segments[..before].last().filter(|segment| segment.0.contains(&address))?;
        let count = into.len().min((range.end - address) as usize);
        let read = self.file.read_exact_at(&mut into[..count], offset.saturating_add(address - range.start));
        Some(
            read.ok()
                .map(|()| count)
                .with_context(|| format!("the core file is cut off before address {address:#x}")),
        )
    }

    fn read_mapped(&self, address: u64, into: &mut [u8]) -> Option<usize> {
        let mapping = self.mapping_at(address)?;
        let file = mapping.file.get_or_init(|| {
            let path =
                if Some(&*mapping.path) == self.original_program() { &self.program } else { &mapping.path };

            let file = Some(path).filter(|path| path.is_file()).and_then(|path| File::open(path).ok())?;
            (self.is_same_file(&mapping.path, &file) == Some(true)).then_some(file)
        });
        let count = into.len().min((mapping.range.end - address) as usize);
        let offset = mapping.offset.checked_add(address - mapping.range.start)?;
        file.as_ref()?.read_exact_at(&mut into[..count], offset).ok().map(|()| count)
    }

    fn thread(&self, id: ThreadId) -> Result<&Thread> {
        self.threads.iter().find(|thread| thread.id == id).context("the core has no such thread")
    }
}

impl Target for CoreFile {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let mut done = 0;
        while done < into.len() {
            let (at, rest) = (address.wrapping_add(done as u64), &mut into[done..]);
            done += match self.read_saved(at, rest) {
                Some(count) => count?,
                None => self
                    .read_mapped(at, rest)
                    .with_context(|| format!("cannot access memory at address {at:#x}"))?,
            };
        }
        Ok(())
    }

    fn layout(&self) -> Result<Layout> {
        linux::layout(&self.auxiliary)
    }

    fn program(&self) -> Result<(File, PathBuf)> {
        Ok((File::open(&self.program)?, self.program.clone()))
    }

    fn mapped_file(&self, address: u64, _name: &str) -> Result<(File, PathBuf)> {
        let path = &self.mapping_at(address).context("no file is mapped there")?.path;
        ensure!(path.is_file(), "the file is not on this machine");
        Ok((File::open(path)?, path.clone()))
    }

    fn pid(&self) -> u32 {
        self.pid
    }

    fn threads(&self) -> Vec<ThreadId> {
        self.threads.iter().map(|thread| thread.id).collect()
    }

    fn registers(&self, thread: ThreadId) -> Result<Registers> {
        Ok(self.thread(thread)?.registers)
    }

    fn wide_register(&self, thread: ThreadId, number: u16) -> Result<u128> {
        in_float_area(&self.thread(thread)?.float_area, number)
    }

    fn signal_origin(&self, thread: ThreadId) -> Option<Origin> {
        self.thread(thread).ok()?.origin
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<()> {
        bail!("a core file cannot be changed")
    }
}
