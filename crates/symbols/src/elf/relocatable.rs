//! Makes a whole image of an object that a JIT compiler has placed section by section, but not relocated.

use std::mem::offset_of;

use anyhow::{Context, Result, anyhow, ensure};
use object::read::elf::{ElfFile64, FileHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as Le, SectionIndex, elf};

/// The address that the lowest section gets. Debug information takes addresses near 0 for discarded code.
const LOWEST: u64 = 0x1000;

/// Gives the bias, which is taken out of all addresses so that ranks share the image.
pub fn link(bytes: &mut [u8]) -> Result<u64> {
    let (bias, patches) = patches(bytes)?;
    for (offset, value, size) in patches {
        let place = bytes.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..size));
        place.context("a relocation lies outside it")?.copy_from_slice(&value.to_le_bytes()[..size]);
    }
    Ok(bias)
}

/// An offset in the file, a value, and its size.
type Patch = (u64, u64, usize);

fn patches(bytes: &[u8]) -> Result<(u64, Vec<Patch>)> {
    let file =
        ElfFile64::<Le>::parse(bytes).map_err(|error| anyhow!("not a whole 64-bit ELF file ({error})"))?;
    if file.elf_header().e_type(Le) != elf::ET_REL {
        return Ok((0, Vec::new()));
    }
    let (sections, symbols, mut patches) = (file.elf_section_table(), file.elf_symbol_table(), Vec::new());
    let placed = sections.iter().map(|section| section.sh_addr(Le)).filter(|&address| address != 0);
    let bias = placed.min().context("none of its sections has an address")?.wrapping_sub(LOWEST);
    let start_of = |index| {
        let address = sections.section(index).map_or(0, |section| section.sh_addr(Le));
        if address == 0 { 0 } else { address.wrapping_sub(bias) }
    };
    let value_of = |symbol: &elf::Sym64<Le>| {
        start_of(SectionIndex(symbol.st_shndx(Le).0.into())).wrapping_add(symbol.st_value(Le))
    };
    for (index, section) in sections.enumerate() {
        let header = file.elf_header().e_shoff(Le) + (index.0 * size_of::<elf::SectionHeader64<Le>>()) as u64;
        patches.push((header + offset_of!(elf::SectionHeader64<Le>, sh_addr) as u64, start_of(index), 8));
        let Some((relocations, _)) = section.rela(Le, bytes)? else { continue };
        let (patched, start) = (sections.section(section.info_link(Le))?, start_of(section.info_link(Le)));
        for relocation in relocations {
            let offset = relocation.r_offset(Le);
            ensure!(offset < patched.sh_size(Le), "a relocation lies outside its section");
            let symbol = symbols
                .symbols()
                .get(relocation.r_sym(Le, false) as usize)
                .context("a relocation names no symbol")?;
            let absolute = value_of(symbol).wrapping_add_signed(relocation.r_addend(Le));
            let relative = absolute.wrapping_sub(start).wrapping_sub(offset);
            let (value, size) = match relocation.r_type(Le, false) {
                elf::R_X86_64_64 => (absolute, 8),
                elf::R_X86_64_32 | elf::R_X86_64_32S => (absolute, 4),
                elf::R_X86_64_PC64 => (relative, 8),
                elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (relative, 4),
                _ => continue,
            };
            patches.push((patched.sh_offset(Le).saturating_add(offset), value, size));
        }
    }
    for (index, symbol) in symbols.symbols().iter().enumerate() {
        let field = index * size_of::<elf::Sym64<Le>>() + offset_of!(elf::Sym64<Le>, st_value);
        patches.push((
            sections.section(symbols.section())?.sh_offset(Le) + field as u64,
            value_of(symbol),
            8,
        ));
    }
    Ok((bias, patches))
}
