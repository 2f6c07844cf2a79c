//! Which registers a stub has, and where each lies in its answer to `g`.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use quick_xml::events::Event;

use crate::{Architecture, Registers, aarch64, x86_64};

const FILE_LIMIT: usize = 64;

#[derive(Clone)]
pub struct Register {
    pub number: u32,
    /// In hex digits.
    pub place: Range<usize>,
    /// It holds state of the program's, and is no part of another register.
    pub is_state: bool,
}

pub struct Description {
    pub architecture: Architecture,
    pub registers: BTreeMap<String, Register>,
    /// The general ones, in the order of [`Registers`].
    general: Vec<Option<Register>>,
}

impl Description {
    /// `fetch` gives a file of the description by its name.
    pub fn read(mut fetch: impl FnMut(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let (mut listed, mut files) = (Vec::new(), 0);
        list("target.xml", &mut fetch, &mut listed, &mut files)?;
        listed.sort_by_key(|own: &Listed| own.number);
        let (mut registers, mut next) = (BTreeMap::new(), 0);
        for Listed { name, number, bits, offset, is_state } in listed {
            let start = offset.map_or(next, |offset| 2 * offset as usize);
            next = start + bits as usize / 4;
            registers.insert(name, Register { number, place: start..next, is_state });
        }
        let (architecture, names): (_, Vec<_>) = match ["rip", "x30"].map(|name| registers.contains_key(name))
        {
            [true, _] => (Architecture::X86_64, x86_64::registers::NAMES.map(str::to_owned).into()),
            [_, true] => (Architecture::Aarch64, aarch64::listed().collect()),
            _ => bail!("its processor is neither x86-64 nor AArch64"),
        };
        let mut description = Self { architecture, registers, general: Vec::new() };
        description.general = names.iter().map(|name| description.named(name).cloned()).collect();
        Ok(description)
    }

    /// Stubs differ in a few names.
    pub fn named(&self, name: &str) -> Option<&Register> {
        let other = match name {
            "eflags" => "rflags".into(),
            "x29" => "fp".into(),
            "x30" => "lr".into(),
            "tpidr" => "TPIDR_EL0".into(),
            _ if name.starts_with("st") => name.replacen("st", "stmm", 1),
            // The scalable vectors begin with the plain ones.
            _ => name.replacen('v', "z", 1),
        };
        self.registers.get(name).or_else(|| self.registers.get(&other))
    }

    /// By DWARF number.
    pub fn numbered(&self, number: u16) -> Option<&Register> {
        match (self.architecture, number) {
            (Architecture::X86_64, 17..=32) => self.named(&format!("xmm{}", number - 17)),
            (Architecture::X86_64, 33..=40) => self.named(&format!("st{}", number - 33)),
            (Architecture::X86_64, _) => self.general[x86_64::registers::place(number)?].as_ref(),
            (_, 64..=95) => self.named(&format!("v{}", number - aarch64::FIRST_VECTOR)),
            _ if number == aarch64::ABI.thread_pointer => self.named("tpidr"),
            _ => self.general.get(usize::from(number))?.as_ref(),
        }
    }

    /// Reads the answer to `g`.
    pub fn general(&self, digits: &[u8]) -> Result<Registers> {
        let (mut registers, abi) = (Registers::zeroed(self.architecture), self.architecture.abi());
        let read = |own: &Register| value(digits.get(own.place.clone())?);
        let has_all = (0..=abi.program_counter).all(|number| self.numbered(number).and_then(read).is_some());
        ensure!(has_all, "the stub does not give the thread's registers");
        for (word, own) in registers.words.iter_mut().zip(&self.general) {
            *word = own.as_ref().and_then(read).unwrap_or_default() as u64;
        }
        if self.architecture == Architecture::X86_64 && self.named("orig_rax").is_none() {
            registers.leave_system_call();
        }
        Ok(registers)
    }
}

/// The low 128 bits of a register. Nothing, if the stub has written `xx`.
pub fn value(digits: &[u8]) -> Option<u128> {
    let (mut bytes, digits) = ([0; 16], digits.get(..32).unwrap_or(digits));
    hex::decode_to_slice(digits, &mut bytes[..digits.len() / 2]).ok().filter(|()| !digits.is_empty())?;
    Some(u128::from_le_bytes(bytes))
}

struct Listed {
    name: String,
    number: u32,
    bits: u16,
    offset: Option<u32>,
    is_state: bool,
}

fn list(
    file: &str,
    fetch: &mut dyn FnMut(&str) -> Result<Vec<u8>>,
    listed: &mut Vec<Listed>,
    files: &mut usize,
) -> Result<()> {
    *files += 1;
    ensure!(*files <= FILE_LIMIT, "the description of its registers has more than {FILE_LIMIT} files");
    let text = fetch(file)?;
    let mut reader = quick_xml::Reader::from_reader(&text[..]);
    loop {
        let element = match reader.read_event().context("the description of its registers is damaged")? {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Eof => return Ok(()),
            _ => continue,
        };
        let text =
            |name| Some(String::from_utf8_lossy(&element.try_get_attribute(name).ok()??.value).into_owned());
        match element.name().as_ref() {
            b"xi:include" => list(&text("href").unwrap_or_default(), fetch, listed, files)?,
            b"reg" => {
                let next = listed.last().map_or(0, |last| last.number.wrapping_add(1));
                listed.push(Listed {
                    name: text("name").unwrap_or_default(),
                    number: text("regnum").and_then(|own| own.parse().ok()).unwrap_or(next),
                    bits: text("bitsize")
                        .and_then(|own| own.parse().ok())
                        .context("a register has no size")?,
                    offset: text("offset").and_then(|own| own.parse().ok()),
                    is_state: text("value_regnums").is_none()
                        && text("group").is_none_or(|own| own != "cp_regs"),
                });
            }
            _ => {}
        }
    }
}
