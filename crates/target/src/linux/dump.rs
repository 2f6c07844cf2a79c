//! Writes a core file as the kernel would, so that any debugger can open it.
//!
//! The notes and the stacks come first, so a file that is cut short still has the most of what matters.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use object::{LittleEndian as Le, U16, U32, U64, bytes_of, elf};

use super::process::Traced;
use super::regions::Region;
use super::sys;
use crate::core_file::{PROCESS_PID, STATUS_PID, STATUS_REGISTERS, STATUS_SIGNAL};
use crate::{CorePlan, PAGE, Target, ThreadId};

const CHUNK: u64 = 1 << 20;
const HEADER: u64 = size_of::<elf::FileHeader64<Le>>() as u64;
const ENTRY: u64 = size_of::<elf::ProgramHeader64<Le>>() as u64;

struct Mapping {
    range: Range<u64>,
    /// As in a program header.
    flags: u32,
    file: Option<(String, u64)>,
    /// How much of it goes into the core.
    saved: u64,
    is_untouched: bool,
}

/// One entry of `/proc/PID/smaps`.
fn mapping(lines: &[&str]) -> Option<Mapping> {
    let Region { range, modes, offset, name } = Region::parse(lines[0])?;
    let field = |name| lines.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let is_zero = |name| field(name).trim() == "0 kB";
    let is_barred =
        field("VmFlags:").split(' ').any(|flag| matches!(flag, "dd" | "io" | "pf")) || name == "[vsyscall]";
    let is_on_disk = name.starts_with('/') && !name.ends_with(" (deleted)") && !modes.ends_with('s');
    let saved = match () {
        () if is_barred || !modes.starts_with('r') => 0,
        // The first page has the build-id. The rest is in the file.
        () if is_on_disk && is_zero("Anonymous:") && is_zero("Swap:") => PAGE * u64::from(offset == 0),
        () => range.end - range.start,
    };
    Some(Mapping {
        range,
        flags: modes.bytes().zip([4, 2, 1]).filter(|mode| mode.0 != b'-').map(|mode| mode.1).sum(),
        file: name.starts_with('/').then(|| (name.clone(), offset)),
        saved,
        is_untouched: name.is_empty() && is_zero("Rss:") && is_zero("Swap:"),
    })
}

fn file_header(segments: u16) -> elf::FileHeader64<Le> {
    elf::FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(Le, elf::ET_CORE),
        e_machine: U16::new(Le, elf::EM_X86_64),
        e_version: U32::new(Le, elf::EV_CURRENT.0.into()),
        e_entry: U64::new(Le, 0),
        e_phoff: U64::new(Le, HEADER),
        e_shoff: U64::new(Le, 0),
        e_flags: U32::new(Le, elf::FileFlags(0)),
        e_ehsize: U16::new(Le, HEADER as u16),
        e_phentsize: U16::new(Le, ENTRY as u16),
        e_phnum: U16::new(Le, segments),
        e_shentsize: U16::new(Le, 0),
        e_shnum: U16::new(Le, 0),
        e_shstrndx: U16::new(Le, elf::SHN_UNDEF),
    }
}

/// Of `memory`, the first `saved` bytes are at `offset` in the file.
fn segment(memory: &Range<u64>, flags: u32, offset: u64, saved: u64) -> elf::ProgramHeader64<Le> {
    elf::ProgramHeader64 {
        p_type: U32::new(Le, elf::PT_LOAD),
        p_flags: U32::new(Le, elf::ProgramFlags(flags)),
        p_offset: U64::new(Le, offset),
        p_vaddr: U64::new(Le, memory.start),
        p_paddr: U64::new(Le, 0),
        p_filesz: U64::new(Le, saved),
        p_memsz: U64::new(Le, memory.end - memory.start),
        p_align: U64::new(Le, PAGE),
    }
}

fn add_note(notes: &mut Vec<u8>, owner: &[u8], kind: elf::NoteType, contents: &[u8]) {
    notes
        .extend([owner.len() as u32 + 1, contents.len() as u32, kind.0].map(u32::to_le_bytes).as_flattened());
    for (part, end) in [(owner, 1), (contents, 0)] {
        notes.extend(part);
        notes.resize((notes.len() + end).next_multiple_of(4), 0);
    }
}

fn words(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

fn put(record: &mut [u8], at: usize, bytes: impl IntoIterator<Item = u8>) {
    record[at..].iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
}

impl Traced {
    fn notes(&self, mappings: &[Mapping], first: ThreadId, signal: Option<i32>) -> Result<Vec<u8>> {
        let (mut notes, mut process) = (Vec::new(), [0; 136]);
        let text = |name| fs::read(self.proc_path(name)).unwrap_or_default().into_iter();
        put(&mut process, PROCESS_PID, self.pid.to_le_bytes());
        put(&mut process, 40, text("comm").take_while(|&byte| byte != b'\n'));
        put(&mut process, 56, text("cmdline").take(79).map(|byte| byte.max(b' ')));
        add_note(&mut notes, b"CORE", elf::NT_PRPSINFO, &process);
        add_note(&mut notes, b"CORE", elf::NT_AUXV, &fs::read(self.proc_path("auxv"))?);

        let files: Vec<_> =
            mappings.iter().filter_map(|one| Some((&one.range, one.file.as_ref()?))).collect();
        let ranges = files.iter().flat_map(|(range, file)| [range.start, range.end, file.1 / PAGE]);
        let mut listed = words([files.len() as u64, PAGE].into_iter().chain(ranges));
        listed.extend(files.iter().flat_map(|(_, file)| file.0.bytes().chain([0])));
        add_note(&mut notes, b"CORE", elf::NT_FILE, &listed);

        for id in [first].into_iter().chain(self.order.iter().copied().filter(|&id| id != first)) {
            let Ok(registers) = self.registers(id) else { continue };
            let (mut status, signal) = ([0; 336], signal.filter(|_| id == first));
            put(&mut status, STATUS_SIGNAL, (signal.unwrap_or(0) as u16).to_le_bytes());
            put(&mut status, STATUS_PID, id.to_le_bytes());
            put(&mut status, STATUS_REGISTERS, registers.bytes());
            add_note(&mut notes, b"CORE", elf::NT_PRSTATUS, &status);
            let area = sys::float_registers(id)?.map(u128::to_le_bytes);
            add_note(&mut notes, b"CORE", elf::NT_FPREGSET, area.as_flattened());
            if let Some(info) = sys::signal_bytes(id).ok().filter(|info| signal == Some(info[0].into())) {
                add_note(&mut notes, b"CORE", elf::NT_SIGINFO, &info);
            }
        }
        Ok(notes)
    }

    pub(super) fn dump(&self, file: Option<&File>, plan: &CorePlan) -> Result<u64> {
        let smaps = fs::read(self.proc_path("smaps"))?;
        let smaps = String::from_utf8_lossy(&smaps);
        let lines: Vec<_> = smaps.lines().collect();
        let entries = lines.chunk_by(|_, next| next.starts_with(|first: char| first.is_ascii_uppercase()));
        let mappings: Vec<_> = entries.filter_map(mapping).collect();
        let count = mappings.len() as u64 + 1;
        ensure!(count < 0xffff, "the process has more than 65,533 mappings");
        let notes = self.notes(&mappings, plan.thread, plan.signal)?;

        let sp = self.registers(plan.thread)?.sp();
        let mut order: Vec<_> = (0..mappings.len()).collect();
        // Small mappings hold the loader's list and the global variables.
        order.sort_by_key(|&at| (!mappings[at].range.contains(&sp), mappings[at].saved));
        let (notes_at, mut offsets) = (HEADER + ENTRY * count, vec![0; mappings.len()]);
        let mut end = (notes_at + notes.len() as u64).next_multiple_of(PAGE);
        for &at in &order {
            (offsets[at], end) = (end, end + mappings[at].saved);
        }
        let Some(file) = file else {
            return Ok(end - mappings.iter().filter(|one| one.is_untouched).map(|one| one.saved).sum::<u64>());
        };

        let mut head = bytes_of(&file_header(count as u16)).to_vec();
        head.extend(bytes_of(&elf::ProgramHeader64 {
            p_type: U32::new(Le, elf::PT_NOTE),
            p_align: U64::new(Le, 4),
            ..segment(&(0..0), 0, notes_at, notes.len() as u64)
        }));
        for (Mapping { range, flags, saved, .. }, &offset) in mappings.iter().zip(&offsets) {
            head.extend(bytes_of(&segment(range, *flags, offset, *saved)));
        }
        file.write_all_at(&[head, notes].concat(), 0)?;
        for &at in order.iter().filter(|&&at| !mappings[at].is_untouched) {
            self.copy_memory(mappings[at].range.start, mappings[at].saved, file, offsets[at])
                .context("cannot write the core")?;
        }
        for (address, bytes) in &plan.patches {
            let holds = |one: &Mapping| (one.range.start..one.range.start + one.saved).contains(address);
            mappings
                .iter()
                .position(holds)
                .map(|at| file.write_all_at(bytes, offsets[at] + address - mappings[at].range.start))
                .transpose()?;
        }
        file.set_len(end)?;
        Ok(end)
    }

    /// Leaves holes for what is all zeros.
    fn copy_memory(&self, start: u64, length: u64, file: &File, offset: u64) -> std::io::Result<()> {
        let (mut buffer, mut done) = (vec![0; CHUNK.min(length) as usize], 0);
        while done < length {
            let wanted = CHUNK.min(length - done) as usize;
            let count = sys::read_memory(self.live_thread(), start + done, &mut buffer[..wanted]);
            let bytes = &mut buffer[..count];
            self.traps.hide(start + done, bytes);
            self.overwritten.hide(start + done, bytes);
            let is_used = |page: &[u8]| page != [0; PAGE as usize];
            let pages = || bytes.chunks(PAGE as usize);
            if let Some((first, last)) = pages().position(is_used).zip(pages().rposition(is_used)) {
                let used = first * PAGE as usize..count.min((last + 1) * PAGE as usize);
                file.write_all_at(&bytes[used.clone()], offset + done + used.start as u64)?;
            }
            done += (count as u64).max(PAGE);
        }
        Ok(())
    }
}
