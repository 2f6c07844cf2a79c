//! The Python functions that CPython is running, read from its memory without debug information.

use anyhow::{Context, Result, bail};
use engine::{Mapped, ScriptCall};
use protocol::{Frame, base_name};

/// Ends the walk of a list that is damaged.
const LIST_LIMIT: usize = 100_000;
const TEXT_LIMIT: u64 = 4096;
const TABLE_LIMIT: u64 = 16 << 20;
/// A frame with an owner from this one on is no function, and lies on the C stack.
const OWNED_BY_STACK: u8 = 3;

type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

pub fn is_interpreter(path: &str) -> bool {
    base_name(path).trim_start_matches("lib").starts_with("python")
}

/// The offsets of the fields that are needed.
#[derive(Clone, Copy)]
struct Layout {
    minor: u8,
    /// The first interpreter, and of that the next one and its first thread.
    interpreters: [u64; 3],
    /// The next thread, and the way to its frames.
    thread: [u64; 2],
    /// The caller, the code, the instruction and the owner.
    frame: [u64; 4],
    /// The file, the qualified name, the table of lines, the first line and the instructions.
    code: [u64; 5],
}

struct Python<'a> {
    read: Read<'a>,
    layout: Layout,
}

fn bytes<const N: usize>(read: Read, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    read(address, &mut bytes).then_some(bytes)
}

fn layout(code: Mapped, runtime: u64, read: Read) -> Result<Layout> {
    let version =
        code.module.export("Py_Version").and_then(|symbol| bytes::<4>(read, code.in_process(symbol.address)));
    let [.., minor, major] = version.context("CPython is older than 3.11")?;
    // From 3.13 on, the runtime begins with a table of offsets.
    let listed = |index: u64| bytes(read, runtime.wrapping_add(8 * index)).map_or(0, u64::from_le_bytes);
    let (thread, frame_fields) = match (major, minor) {
        (3, 11) => {
            return Ok(Layout {
                minor,
                interpreters: [40, 0, 16],
                thread: [8, 56],
                frame: [48, 32, 56, 68],
                code: [112, 128, 136, 72, 184],
            });
        }
        (3, 12) => {
            return Ok(Layout {
                minor,
                interpreters: [40, 0, 72],
                thread: [8, 56],
                frame: [8, 0, 56, 70],
                code: [112, 128, 136, 68, 192],
            });
        }
        (3, 13 | 14) if listed(2) != 0 => bail!("this CPython is free-threaded"),
        (3, 13) => (19, 6),
        (3, 14) => (22, 8),
        _ => bail!("pardb does not know CPython {major}.{minor}"),
    };
    Ok(Layout {
        minor,
        interpreters: [5, 8, 9].map(listed),
        thread: [2, 4].map(|field| listed(thread + field)),
        frame: [1, 2, 3, 5].map(|field| listed(thread + 9 + field)),
        code: [1, 3, 4, 5, 9].map(|field| listed(thread + 9 + frame_fields + field)),
    })
}

/// Of all threads.
pub fn calls(code: Mapped, read: Read) -> Result<Vec<ScriptCall>> {
    // Whoever runs a debug build is debugging the interpreter itself.
    let runtime =
        code.module.export("_PyRuntime").filter(|_| code.module.export("_Py_NegativeRefcount").is_none());
    let Some(runtime) = runtime.map(|symbol| code.in_process(symbol.address)) else { return Ok(Vec::new()) };
    let layout = layout(code, runtime, read)
        .map_err(|why| anyhow::anyhow!("Python's frames are not shown, since {why}"))?;
    let python = Python { read, layout };
    let ([first, next, threads], [next_thread, _]) = (python.layout.interpreters, python.layout.thread);
    let interpreters = python.list(python.pointer(runtime, first), next);
    let threads = interpreters.flat_map(|own| python.list(python.pointer(own, threads), next_thread));
    Ok(threads.take(LIST_LIMIT).flat_map(|thread| python.calls_of(thread)).collect())
}

impl Python<'_> {
    fn pointer(&self, object: u64, field: u64) -> Option<u64> {
        bytes(self.read, object.wrapping_add(field)).map(u64::from_le_bytes).filter(|&address| address != 0)
    }

    fn list(&self, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(first, move |&own| self.pointer(own, next)).take(LIST_LIMIT)
    }

    /// One native call of the interpreter runs several Python frames, and keeps a record on the C stack.
    fn calls_of(&self, thread: u64) -> Vec<ScriptCall> {
        let (Layout { minor, thread: [_, way], frame: [caller, .., owner], .. }, mut calls) =
            (self.layout, Vec::new());
        let entry = self.pointer(thread, way);
        let innermost = match minor {
            11 | 12 => entry.and_then(|record| self.pointer(record, if minor == 11 { 8 } else { 0 })),
            _ => entry,
        };
        let (mut records, mut frames) = (self.list(entry, 16), Vec::new());
        for frame in self.list(innermost, caller) {
            let [mark] = bytes(self.read, frame.wrapping_add(owner)).unwrap_or_default();
            let is_function = minor == 11 || mark < OWNED_BY_STACK;
            frames.extend(is_function.then(|| self.frame(frame)).flatten());
            // In 3.11 the mark says that it is the first frame of its native call.
            let anchor = if minor == 11 {
                (mark != 0).then(|| records.next()).flatten()
            } else {
                (!is_function).then_some(frame)
            };
            calls.extend(anchor.map(|anchor| ScriptCall { anchor, frames: std::mem::take(&mut frames) }));
        }
        calls
    }

    fn frame(&self, frame: u64) -> Option<Frame> {
        let ([_, code, instruction, _], [file, name, table, first, start]) =
            (self.layout.frame, self.layout.code);
        // The low bits may be a tag.
        let code = self.pointer(frame, code)? & !3;
        let position = self.pointer(frame, instruction)?.saturating_sub(code.wrapping_add(start)) / 2;
        let table = self.pointer(code, table)?;
        let mut entries = vec![0; self.pointer(table, 16).unwrap_or(0).min(TABLE_LIMIT) as usize];
        (self.read)(table.wrapping_add(32), &mut entries).then_some(())?;
        Some(Frame {
            function: Some(self.text(self.pointer(code, name)?)?.into()),
            file: Some(self.text(self.pointer(code, file)?)?.into()),
            line: line_at(
                &entries,
                u32::from_le_bytes(bytes(self.read, code.wrapping_add(first))?),
                position,
            ),
            ..Frame::default()
        })
    }

    /// A `str` has characters of one, two or four bytes right after its header.
    fn text(&self, object: u64) -> Option<String> {
        let ([state], length) =
            (bytes(self.read, object.wrapping_add(32))?, self.pointer(object, 16)?.min(TEXT_LIMIT));
        let width = Some(usize::from(state >> 2 & 7))
            .filter(|width| matches!(width, 1 | 2 | 4) && state & 32 != 0)?;
        let header = [[56, 40], [72, 48]][usize::from(self.layout.minor == 11)][usize::from(state >> 6 & 1)];
        let mut data = vec![0; length as usize * width];
        (self.read)(object.wrapping_add(header), &mut data).then_some(())?;
        let character =
            |own: &[u8]| char::from_u32(own.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte)));
        Some(data.chunks(width).map(|own| character(own).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}

/// Each entry begins with a byte that has its top bit set, a form, and how many instructions it covers.
fn line_at(table: &[u8], first: u32, mut position: u64) -> Option<u32> {
    let mut line = first;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, length) = (entry[0] >> 3 & 15, u64::from(entry[0] & 7) + 1);
        let change = match form {
            10..=12 => i32::from(form) - 10,
            // Six bits a byte, the lowest first, and the sign in the lowest bit.
            13 | 14 => {
                let count = 1 + entry[1..].iter().take_while(|&byte| byte & 64 != 0).count();
                let number = entry
                    .get(1..=count.min(5))?
                    .iter()
                    .rfold(0, |number, &byte| number << 6 | i32::from(byte & 63));
                if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
            }
            _ => 0,
        };
        line = line.checked_add_signed(change)?;
        if position < length {
            return Some(line).filter(|&line| form != 15 && line > 0);
        }
        position -= length;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, cases: 3000, ..Default::default()
        })]

        #[test]
        fn any_table_gives_a_real_line_or_none(table: Vec<u8>, first: u32, position in 0..300u64) {
            proptest::prop_assert_ne!(line_at(&table, first, position), Some(0));
        }
    }
}
