//! The bytes of one ELF file.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{CompressionFormat, LittleEndian as Le, Object, ObjectSection, elf};

use crate::{FileAddress, Memo};

pub type Elf = ElfFile64<'static, Le>;

/// The largest size that a compressed section may claim.
const INFLATED_LIMIT: u64 = 16 << 30;

/// Tells one state of one file from every other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl FileIdentity {
    pub fn of(file: &File) -> std::io::Result<Self> {
        let meta = file.metadata()?;
        let modified = (meta.mtime(), meta.mtime_nsec());
        Ok(Self { device: meta.dev(), inode: meta.ino(), size: meta.size(), modified })
    }
}

pub struct Segment {
    pub range: Range<FileAddress>,
    pub executable: bool,
    bytes: &'static [u8],
}

pub struct Image {
    pub elf: Elf,
    pub segments: Vec<Segment>,
    /// A copy, which outlasts a rewrite of the file.
    pub build_id: Option<Vec<u8>>,
    origin: Option<(File, FileIdentity)>,
    sections: Memo<&'static str, &'static [u8]>,
}

impl Image {
    pub fn open(file: File) -> Result<Self> {
        let identity = FileIdentity::of(&file)?;
        let mut image = Self::parse(super::mapping::map(&file)?)?;
        image.origin = Some((file, identity));
        Ok(image)
    }

    pub fn parse(bytes: &'static [u8]) -> Result<Self> {
        let elf = Elf::parse(bytes).map_err(|error| anyhow!("not a whole 64-bit ELF file ({error})"))?;
        let loads = elf.elf_program_headers().iter().filter(|header| header.p_type(Le) == elf::PT_LOAD);
        let segments = loads.map(|header| Segment {
            range: FileAddress(header.p_vaddr(Le))
                ..FileAddress(header.p_vaddr(Le).saturating_add(header.p_memsz(Le))),
            executable: header.p_flags(Le).contains(elf::PF_X),
            bytes: header.data(Le, bytes).unwrap_or_default(),
        });
        // An object of a JIT compiler has only sections.
        let placed = elf
            .elf_section_table()
            .iter()
            .filter(|header| elf.elf_program_headers().is_empty() && header.sh_addr(Le) != 0);
        let segments = segments.chain(placed.map(|header| Segment {
            range: FileAddress(header.sh_addr(Le))
                ..FileAddress(header.sh_addr(Le).saturating_add(header.sh_size(Le))),
            executable: header.sh_flags(Le).contains(elf::SHF_EXECINSTR),
            bytes: header.data(Le, bytes).unwrap_or_default(),
        }));
        let build_id = elf.build_id().ok().flatten().map(<[u8]>::to_vec);
        Ok(Self { segments: segments.collect(), build_id, elf, origin: None, sections: Memo::default() })
    }

    /// Whether the file was rewritten in place with something else since it was mapped.
    pub fn has_changed(&self) -> bool {
        let Some((file, then)) = &self.origin else { return false };
        FileIdentity::of(file).is_ok_and(|now| {
            let same_build =
                || self.build_id.is_some() && self.elf.build_id() == Ok(self.build_id.as_deref());
            now != *then && (now.size != then.size || !same_build())
        })
    }

    pub fn machine(&self) -> u16 {
        u16::from_le_bytes([self.elf.data()[18], self.elf.data()[19]])
    }

    pub fn is_aarch64(&self) -> bool {
        self.elf.architecture() == object::Architecture::Aarch64
    }

    pub fn modified(&self) -> Option<std::time::SystemTime> {
        self.origin.as_ref()?.0.metadata().ok()?.modified().ok()
    }

    pub fn segment_at(&self, address: FileAddress) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.range.contains(&address))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: FileAddress) -> Option<&'static [u8]> {
        let segment = self.segment_at(address)?;
        segment.bytes.get((address.0 - segment.range.start.0) as usize..)
    }

    pub fn program_header(&self, kind: elf::ProgramType) -> Option<&'static elf::ProgramHeader64<Le>> {
        self.elf.elf_program_headers().iter().find(|header| header.p_type(Le) == kind)
    }

    pub fn section_range(&self, name: &str) -> Option<Range<FileAddress>> {
        let section = self.elf.section_by_name(name)?;
        Some(FileAddress(section.address())..FileAddress(section.address().saturating_add(section.size())))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.find_section(name).is_some_and(|range| range.compressed_size > 0)
    }

    pub fn is_compressed(&self, name: &str) -> bool {
        self.find_section(name).is_some_and(|range| range.format != CompressionFormat::None)
    }

    fn find_section(&self, name: &str) -> Option<object::CompressedFileRange> {
        let old_style = || self.elf.section_by_name(&format!(".z{}", name.strip_prefix('.')?));
        self.elf.section_by_name(name).or_else(old_style)?.compressed_file_range().ok()
    }

    /// The contents of a section, inflated on first use. A missing or damaged section is empty.
    pub fn section(&self, name: &'static str) -> &'static [u8] {
        self.sections.get(name, || {
            let stored = self.find_section(name).and_then(|range| range.data(self.elf.data()).ok());
            let bytes = stored.and_then(|stored| inflate(stored).ok());
            stored
                .filter(|own| own.format != CompressionFormat::None && self.origin.is_some())
                .inspect(|own| super::mapping::release(own.data));
            bytes.unwrap_or_default()
        })
    }
}

fn inflate(stored: object::CompressedData<'static>) -> Result<&'static [u8]> {
    if stored.format == CompressionFormat::None {
        return Ok(stored.data);
    }
    let size = Some(stored.uncompressed_size).filter(|&size| size <= INFLATED_LIMIT).context("too large")?;
    // An anonymous mapping fails cleanly where the claimed size is absurd, and takes large pages.
    let mut bytes = memmap2::MmapMut::map_anon(size as usize)?;
    bytes.advise(memmap2::Advice::HugePage).ok();
    if stored.format == CompressionFormat::Zlib {
        libdeflater::Decompressor::new().zlib_decompress(stored.data, &mut bytes)?;
    } else {
        ruzstd::decoding::StreamingDecoder::new(stored.data)?.read_exact(&mut bytes)?;
    }
    Ok(&crate::leak(bytes)[..])
}
