//! Places in the code, and the instructions there.

use std::fmt::Write;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use protocol::{Answer, Location, Site};
use symbols::{FileAddress, Scope};

use super::memory::address_of;
use crate::context::FrameContext;
use crate::frames::describe;
use crate::loaded::Mapped;
use crate::space::Space;

/// The most code that is shown at once, in bytes.
const LISTING_LIMIT: u64 = 256 << 10;

/// How much is shown where the end of the function is not known.
const GUESSED_LENGTH: u64 = 64;

/// Where Linux puts a position-independent program when addresses are not randomised.
const USUAL_PROGRAM_BIAS: u64 = 0x5555_5555_4000;

pub fn site(space: Space, code: Mapped, address: u64, call: Option<&Scope>) -> Site {
    let frames = describe(space, code, address);
    let frame = frames.iter().find(|(own, _)| *own == call).or(frames.first()).map(|found| found.1.clone());
    Site {
        frame: frame.unwrap_or_default(),
        address: code.in_file(address).0,
        instruction: code.describe(address),
    }
}

/// Whether an instruction begins at `address`. A trap anywhere else would corrupt the code.
pub fn starts_instruction(code: Mapped, address: FileAddress) -> bool {
    let module = code.module;
    let from_symbol = module.symbol_at(address).map(|symbol| symbol.address);
    let start = from_symbol.or_else(|| module.unwind_rule(address).map(|rule| rule.function_start));
    module.is_code(address)
        && start.is_some_and(|start| {
            let mut instructions = code.instructions_from(start);
            instructions
                .find(|instruction| instruction.address() >= address.0)
                .is_some_and(|found| found.address() == address.0)
        })
}

pub fn location_of(context: &FrameContext, expression: &str) -> Result<Location> {
    let (space, typed) = (context.space(), address_of(context, expression)?);
    // An address may also come from `objdump`, or from a run that has not started yet.
    let in_program =
        [0, USUAL_PROGRAM_BIAS].map(|bias| Some((space.loaded.program()?, FileAddress::of(typed, bias))));
    let readings =
        [space.module_at(typed).map(|code| (code, code.in_file(typed)))].into_iter().chain(in_program);
    let found = readings.flatten().find(|(code, address)| code.module.is_code(*address));
    let (code, address) = found.with_context(|| format!("there is no code at {typed:#x}"))?;
    if !starts_instruction(code, address) {
        bail!("no instruction is known to begin at {typed:#x}, and a breakpoint inside one would corrupt it");
    }
    Ok(Location::Address { module: code.module.path.to_string(), address: address.0 })
}

/// The pieces of the function around `address`.
fn function_ranges(space: Space, address: u64) -> Option<Vec<Range<u64>>> {
    let code = space.module_at(address)?;
    let loaded = |range: &Range<FileAddress>| code.in_process(range.start)..code.in_process(range.end);
    let from_symbol = || {
        let symbol = code.symbol_at(address).filter(|symbol| symbol.size > 0)?;
        Some(vec![loaded(&(symbol.address..FileAddress(symbol.address.0.saturating_add(symbol.size))))])
    };
    code.function_at(address)
        .map(|function| function.body.ranges.iter().map(loaded).collect())
        .or_else(from_symbol)
}

pub fn disassemble(
    context: &FrameContext,
    start: Option<&str>,
    end: Option<&str>,
    raw: bool,
    as_in_file: bool,
) -> Result<String> {
    let (space, here) = (context.space(), context.frame.map(|(_, activation)| activation));
    // As for `break`, a function need not be in sight.
    let function = |name: &str| {
        let mut own = space.modules().filter(|code| code.owner == protocol::Owner::Program);
        own.find_map(|code| Some(code.in_process(code.module.symbols_named(name).first()?.address)))
    };
    let start = start
        .map(|text| address_of(context, text).or_else(|error| function(text).ok_or(error)))
        .transpose()?;
    let inside =
        start.or(here.map(|here| here.address())).context("name a function, or run the program first")?;
    let end = end.map(|text| match text.trim().strip_prefix('+') {
        Some(length) => address_of(context, length).map(|length| inside.saturating_add(length)),
        None => address_of(context, text),
    });
    let first = start.or(here.map(|here| here.pc)).unwrap_or(inside);
    let whole_function = end.is_none().then(|| function_ranges(space, inside)).flatten();
    let end = end.transpose()?.unwrap_or(first.saturating_add(GUESSED_LENGTH));
    let shift = space.module_at(inside).filter(|_| as_in_file).map_or(0, |code| code.bias);
    let addresses =
        addresses_in(space, whole_function.unwrap_or_else(|| std::iter::once(first..end).collect()))?;
    addresses.into_iter().map(|address| Ok(instruction_line(context, address, shift, raw)?.0)).collect()
}

pub fn instructions(context: &FrameContext, inside: u64) -> Result<Vec<Answer>> {
    let space = context.space();
    let guess = || std::iter::once(inside..inside.saturating_add(GUESSED_LENGTH)).collect();
    let addresses = addresses_in(space, function_ranges(space, inside).unwrap_or_else(guess))?;
    let answer = |address| Ok(Answer::Instruction(address, read_instruction(space, address, 0)?.1));
    addresses.into_iter().map(answer).collect()
}

/// Where the instructions of these ranges begin.
fn addresses_in(space: Space, ranges: Vec<Range<u64>>) -> Result<Vec<u64>> {
    let mut addresses = Vec::new();
    for range in ranges {
        if range.end.saturating_sub(range.start) > LISTING_LIMIT {
            bail!(
                "that is more than the limit of {} KiB of code; give a range, as in `disassemble $pc,+64`",
                LISTING_LIMIT >> 10
            );
        }
        let mut address = range.start;
        while address < range.end {
            addresses.push(address);
            address = space.instruction(address)?.end();
        }
    }
    Ok(addresses)
}

fn name_of(space: Space, address: u64) -> Option<String> {
    space
        .describe(address)
        .or_else(|| Some(format!("{}@plt", symbols::display_name(space.stub_name(address)?))))
}

/// Its bytes, and its text with `shift` taken off the addresses.
fn read_instruction(space: Space, address: u64, shift: u64) -> Result<(Vec<u8>, String)> {
    let mut bytes = vec![0; space.instruction(address)?.end().wrapping_sub(address) as usize];
    space.target.read(address, &mut bytes)?;
    let decoded = space.target.architecture().decode(&bytes, address.wrapping_sub(shift));
    let text = decoded.text(|shown| name_of(space, shown.wrapping_add(shift)));
    Ok((bytes, text))
}

/// One line of a listing, with `shift` taken off its addresses, and the address of the next instruction.
pub fn instruction_line(
    context: &FrameContext,
    address: u64,
    shift: u64,
    raw: bool,
) -> Result<(String, u64)> {
    let (bytes, text) = read_instruction(context.space(), address, shift)?;
    let marker =
        if context.frame.is_some_and(|(_, activation)| activation.pc == address) { "=>" } else { "  " };
    let name = name_of(context.space(), address).map(|name| format!(" <{name}>")).unwrap_or_default();
    let mut line = format!("{marker} {:#x}{name}:  ", address.wrapping_sub(shift));
    if raw {
        write!(line, "{:<24}", bytes.iter().map(|byte| format!("{byte:02x} ")).collect::<String>())?;
    }
    writeln!(line, "{text}")?;
    Ok((line, address.wrapping_add(bytes.len() as u64)))
}
