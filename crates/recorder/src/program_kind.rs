//! Decides from a file's headers whether the library can be preloaded into it.

use core::ffi::CStr;

const HEADER_SIZE: usize = 256;
const PROGRAM_HEADER_SIZE: usize = 56;
const MACHINE_X86_64: [u8; 2] = [62, 0];
const PT_INTERP: [u8; 4] = [3, 0, 0, 0];
/// Linux follows no more `#!` lines than this.
const INTERPRETER_DEPTH_LIMIT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProgramKind {
    /// A dynamic x86-64 program, or a script whose interpreter is one.
    Dynamic,
    /// An x86-64 program with no dynamic loader. It ignores `LD_PRELOAD`.
    Static,
    /// It is unreadable or for another architecture, whose loader would print an error for the library.
    Unsupported,
}

/// `read_at` fills a buffer from an offset of a file, and returns the number of bytes read.
pub fn classify_program(
    path: &CStr,
    read_at: &impl Fn(&CStr, u64, &mut [u8]) -> Option<usize>,
) -> ProgramKind {
    classify_at_depth(path, read_at, 0).unwrap_or(ProgramKind::Unsupported)
}

fn classify_at_depth(
    path: &CStr,
    read_at: &impl Fn(&CStr, u64, &mut [u8]) -> Option<usize>,
    depth: usize,
) -> Option<ProgramKind> {
    // The last byte stays zero, and terminates an interpreter's path.
    let mut header = [0; HEADER_SIZE + 1];
    read_at(path, 0, &mut header[..HEADER_SIZE])?;
    if header.starts_with(b"#!") && depth < INTERPRETER_DEPTH_LIMIT {
        let start = 2 + header[2..].iter().position(|byte| !b" \t".contains(byte))?;
        let end = start + header[start..].iter().position(|byte| b" \t\n\0".contains(byte))?;
        header[end] = 0;
        return classify_at_depth(CStr::from_bytes_until_nul(&header[start..]).ok()?, read_at, depth + 1);
    }
    if !header.starts_with(b"\x7fELF") {
        // The kernel refuses it, and `execvp` or the shell then gives it to `sh`.
        return Some(ProgramKind::Dynamic);
    }
    if header[4] != 2 || header[18..20] != MACHINE_X86_64 {
        return None;
    }
    // PT_INTERP precedes the loadable segments, so it is among the first few.
    let mut segments = [0; 16 * PROGRAM_HEADER_SIZE];
    let offset = u64::from_le_bytes(*header[32..].first_chunk()?);
    let count = u16::from_le_bytes(*header[56..].first_chunk()?);
    read_at(path, offset, &mut segments)?;
    let mut segments = segments.chunks(PROGRAM_HEADER_SIZE).take(count.into());
    let has_loader = segments.any(|segment| segment.starts_with(&PT_INTERP));
    Some(if has_loader { ProgramKind::Dynamic } else { ProgramKind::Static })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn build_elf(class: u8, machine: u8, segment_types: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; 64 + segment_types.len() * PROGRAM_HEADER_SIZE];
        bytes[..4].copy_from_slice(b"\x7fELF");
        bytes[4] = class;
        bytes[18] = machine;
        bytes[32] = 64;
        bytes[56] = segment_types.len() as u8;
        for (index, &segment_type) in segment_types.iter().enumerate() {
            bytes[64 + index * PROGRAM_HEADER_SIZE] = segment_type;
        }
        bytes
    }

    /// `contents` are those of `/program`.
    fn classify_contents(contents: &[u8]) -> ProgramKind {
        let read_at = |path: &CStr, offset: u64, buffer: &mut [u8]| {
            let file = match path.to_bytes() {
                b"/program" => contents.to_vec(),
                b"/dynamic" => build_elf(2, 62, &[6, 3, 1]),
                b"/static" => build_elf(2, 62, &[1, 1]),
                _ => return None,
            };
            let bytes = file.get(offset as usize..).unwrap_or_default();
            let length = bytes.len().min(buffer.len());
            buffer[..length].copy_from_slice(&bytes[..length]);
            Some(length)
        };
        classify_program(c"/program", &read_at)
    }

    #[test]
    fn a_script_has_the_kind_of_its_interpreter() {
        for (contents, expected) in [
            (build_elf(2, 62, &[6, 3, 1]), ProgramKind::Dynamic),
            (build_elf(2, 62, &[1, 2]), ProgramKind::Static),
            (build_elf(1, 3, &[6, 3]), ProgramKind::Unsupported),
            (build_elf(2, 183, &[6, 3]), ProgramKind::Unsupported),
            (b"#! /dynamic -e\necho".to_vec(), ProgramKind::Dynamic),
            (b"#!/static\n".to_vec(), ProgramKind::Static),
            (b"#!/missing\n".to_vec(), ProgramKind::Unsupported),
            (b"echo no interpreter line".to_vec(), ProgramKind::Dynamic),
        ] {
            assert_eq!(classify_contents(&contents), expected, "{contents:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_corrupt_32_bit_program_never_gets_the_library(rest: Vec<u8>) {
            let contents = [b"\x7fELF\x01", &rest[..]].concat();
            prop_assert_eq!(classify_contents(&contents), ProgramKind::Unsupported);
        }

        #[test]
        fn only_the_first_word_of_an_interpreter_line_counts(blanks in "[ \t]{0,9}", rest: Vec<u8>) {
            let contents = [b"#!", blanks.as_bytes(), b"/static ", &rest].concat();
            prop_assert_eq!(classify_contents(&contents), ProgramKind::Static);
        }
    }
}
