//! The code in which unoptimised gfortran sets up the bounds of arrays and the names of an `associate`. The line table
//! assigns it to continuation lines and to the construct's last statement, so it is recognised by its stores.

use std::ops::Range;

use formula::Formula;
use symbols::{FileAddress, Function, Scope, TypeKind, Variable};
use target::abi;

use crate::loaded::Mapped;

/// The frame base lies above the saved frame pointer and the return address.
const FRAME_BASE_OFFSET: i64 = 16;
/// The size of an array descriptor without its dimensions, and that of each dimension.
const DESCRIPTOR_HEADER_SIZE: u64 = 40;
const DESCRIPTOR_DIMENSION_SIZE: u64 = 24;
/// A larger value is copied by a loop or a call.
const INLINE_COPY_LIMIT: u64 = 256;

fn is_unoptimised_gfortran(function: &Function) -> bool {
    function.is_fortran() && !function.is_flang() && !function.is_optimised()
}

/// The end of the instruction in `range` by which each of the frame slots at `offsets` has been stored once. A slot
/// that `range` never stores does not count.
fn find_end_of_stores(code: Mapped, range: Range<FileAddress>, offsets: &[i64]) -> Option<FileAddress> {
    let address_of = |offset: &i64| {
        Formula::register(abi::FRAME_POINTER).plus(offset.wrapping_add(FRAME_BASE_OFFSET) as u64)
    };
    let mut pending: Vec<_> = offsets.iter().map(address_of).collect();
    let mut end = None;
    for instruction in code.instructions_from(range.start).map_while(target::Instruction::on_x86_64) {
        if pending.is_empty() || instruction.address() >= range.end.0 {
            break;
        }
        let Some(slot) = instruction.used_slot().filter(|_| instruction.loaded_slot().is_none()) else {
            continue;
        };
        let address = slot.address_formula();
        if pending.contains(&address) {
            pending.retain(|other| *other != address);
            end = Some(FileAddress(instruction.end()));
        }
    }
    end
}

fn entry_range(function: &Function) -> Option<Range<FileAddress>> {
    let entry = function.body.entry;
    function.body.ranges.iter().find(|range| range.contains(&entry)).map(|range| entry..range.end)
}

/// The frame slots that an explicit-shape or automatic array of the procedure depends on.
fn find_bound_offsets(variable: &Variable, pc: FileAddress) -> Vec<i64> {
    let TypeKind::Dynamic(shape) = &variable.ty().bare().kind else { return Vec::new() };
    if shape.has_data_location() {
        return Vec::new();
    }
    let mut offsets = shape.bound_offsets(pc);
    if !variable.is_argument && !offsets.is_empty() {
        offsets.extend(variable.frame_offset(pc));
    }
    offsets
}

/// The first statement of the procedure at which all its arrays have their bounds.
pub fn find_body_start(code: Mapped, function: &Function) -> FileAddress {
    let described_start = function.after_prologue();
    let find = || {
        let range = entry_range(function)
            .filter(|_| is_unoptimised_gfortran(function) && !function.body.is_region())?;
        let variables = function.body.variables().iter();
        let offsets: Vec<_> =
            variables.flat_map(|variable| find_bound_offsets(variable, described_start)).collect();
        let stores_end =
            find_end_of_stores(code, range.clone(), &offsets).filter(|&end| end > described_start)?;
        let statements: Vec<_> = function.statement_lines(&range).collect();
        let end_line = statements.iter().map(|&(_, line)| line).max()?;
        let (before, after): (Vec<_>, Vec<_>) =
            statements.into_iter().partition(|&(address, _)| address < stores_end);
        let heading_end = before.into_iter().map(|(_, line)| line).filter(|&line| line != end_line).max();
        let heading_file = code.module.line_at(range.start)?.file;
        let is_executable = |&&(address, line): &&(FileAddress, u32)| {
            Some(line) > heading_end && line != end_line
                || code.module.line_at(address).is_some_and(|row| row.file != heading_file)
        };
        after.iter().find(is_executable).or(after.first()).map(|&(address, _)| address)
    };
    find().unwrap_or(described_start)
}

/// Nothing in the debug information tells the names of an `associate` from the variables of a `block`, except that
/// only the former have a descriptor without being pointers or allocatable.
fn is_associate_name(code: Mapped, block: &Scope, variable: &Variable) -> bool {
    let has_plain_descriptor = |other: &Variable| {
        other.declaration_line == variable.declaration_line
            && matches!(&other.ty().bare().kind, TypeKind::Dynamic(shape) if shape.is_plain_descriptor())
    };
    let is_associated_in_source = || {
        let file = code.module.line_at(block.entry)?.file;
        let index = variable.declaration_line?.checked_sub(1)? as usize;
        let statement = code.module.read_source_lines(&file)?.get(index)?.split('!').next()?;
        Some(
            statement.contains("=>")
                && !statement.contains("::")
                && !statement.to_lowercase().contains("select"),
        )
    };
    !variable.artificial
        && (block.variables().iter().any(has_plain_descriptor) || is_associated_in_source() == Some(true))
}

/// The code that sets up `variable`, if that is an associate name of `block`.
fn find_associate_setup(
    code: Mapped,
    function: &Function,
    block: &Scope,
    variable: &Variable,
) -> Option<Range<FileAddress>> {
    let offset = variable.frame_offset(block.entry).filter(|_| is_associate_name(code, block, variable))?;
    let is_pointer = matches!(variable.storage_at(block.entry), symbols::Storage::Located(location) if location.is_indirect());
    let size = match &variable.ty().bare().kind {
        _ if is_pointer => 8,
        TypeKind::Dynamic(shape) => DESCRIPTOR_HEADER_SIZE + DESCRIPTOR_DIMENSION_SIZE * shape.rank()? as u64,
        _ => variable.ty().size()?.min(INLINE_COPY_LIMIT),
    };
    let offsets: Vec<_> = (0..size as i64).step_by(8).map(|word| offset.wrapping_add(word)).collect();
    // The block may also cover the statements before the construct.
    let range = block.ranges.first()?;
    let mut statements =
        function.statement_lines(range).skip_while(|&(_, line)| Some(line) < variable.declaration_line);
    let (start, setup_line) = statements.next()?;
    let end = statements.find(|&(_, line)| line != setup_line).map_or(range.end, |(address, _)| address);
    Some(start..find_end_of_stores(code, start..end, &offsets)?)
}

/// The address from which `variable`, which is in scope at `pc`, has its bounds or its association. `None` if it needs
/// neither.
pub fn find_setup_end(
    code: Mapped,
    function: &Function,
    variable: &Variable,
    pc: FileAddress,
) -> Option<FileAddress> {
    let has_variable = |scope: &&Scope| scope.variables().iter().any(|other| std::ptr::eq(other, variable));
    let scope = function.scopes_at(pc).find(has_variable)?;
    if scope.is_block() {
        let setup = is_unoptimised_gfortran(function)
            .then(|| find_associate_setup(code, function, scope, variable))??;
        return Some(setup.end);
    }
    let offsets = find_bound_offsets(variable, pc);
    if offsets.is_empty() || !is_unoptimised_gfortran(function) || function.body.is_region() {
        return None;
    }
    find_end_of_stores(code, entry_range(function)?, &offsets)
}

/// Where to stop instead of at `address`, if that is in the setup of an `associate`. `requested_line` is the line that
/// the user has asked for.
pub fn skip_associate_setup(
    code: Mapped,
    function: &Function,
    address: FileAddress,
    requested_line: Option<u32>,
) -> Option<FileAddress> {
    let line = code.module.line_at(address).filter(|_| is_unoptimised_gfortran(function))?.line;
    let mut start = address;
    loop {
        let blocks = function.scopes_at(start).filter(|scope| scope.is_block());
        let setups = blocks.flat_map(|block| {
            block
                .variables()
                .iter()
                .filter_map(move |variable| find_associate_setup(code, function, block, variable))
        });
        let Some(end) = setups.filter(|setup| setup.contains(&start)).map(|setup| setup.end).max() else {
            return (start != address).then_some(start);
        };
        // With several statements in the construct, the earlier ones come between the setup and the one of `line`.
        let mut later = function
            .statement_lines(&(end..entry_range(function)?.end))
            .skip_while(|&(_, other)| other == line);
        let first_statement =
            later.next().filter(|&(_, other)| other < line && is_in_construct(function, end, other));
        let statement = match first_statement {
            Some((_, first_line)) if requested_line > Some(first_line) => {
                later.find(|&(_, other)| other == line)
            }
            _ => first_statement,
        };
        start = statement.map_or(end, |(address, _)| address);
    }
}

/// Whether `line` comes after the `associate` statement of the outermost construct whose setup ends at `setup_end`.
fn is_in_construct(function: &Function, setup_end: FileAddress, line: u32) -> bool {
    let blocks = function.scopes_at(FileAddress(setup_end.0 - 1)).filter(|scope| scope.is_block());
    let names = blocks.flat_map(Scope::variables).filter(|variable| !variable.artificial);
    names.filter_map(|variable| variable.declaration_line).min().is_some_and(|first| line > first)
}
