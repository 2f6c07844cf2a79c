//! How the System V calling convention passes arguments and results.

use anyhow::{Context, Result};
use symbols::{ArrayStyle, FileAddress, Type, TypeKind, TypeRef};
use target::{Target, ThreadId, abi};
use values::{Argument, Invocation, Object};

use super::{NESTING_LIMIT, Setup};
use crate::loaded::Mapped;
use crate::unwind::Activation;

/// `r10`, by its DWARF number.
const STATIC_CHAIN_REGISTER: u16 = 10;

/// Of eight bytes. Where fields of several classes share them, the last one here wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Class {
    Unused,
    /// The upper half of a vector register.
    Upper,
    Float,
    Integer,
    X87,
    Memory,
}

fn is_x87(ty: &Type) -> bool {
    ty.bare_name().ends_with("long double") || ty.bare_name().ends_with("=10)")
}

fn is_float(ty: &Type) -> bool {
    matches!(ty.bare().kind, TypeKind::Float)
}

/// Whether the type is no more than one vector of `size` bytes. With AVX, it travels in a YMM or ZMM register.
fn wraps_vector(ty: &Type, size: u64, depth: u32) -> bool {
    match &ty.bare().kind {
        _ if ty.size() != Some(size) || depth == NESTING_LIMIT => false,
        TypeKind::Array(array) => ty.is_vector() || wraps_vector(&array.element, size, depth + 1),
        TypeKind::Record(record) => record
            .members()
            .unwrap_or_default()
            .iter()
            .any(|member| wraps_vector(&member.ty, size, depth + 1)),
        _ => false,
    }
}

/// Nothing for what pardb does not pass.
fn mark(ty: &Type, offset: u64, classes: &mut [Class; 2], depth: u32) -> Option<()> {
    let size = ty.size().filter(|_| depth < NESTING_LIMIT)?;
    let own = match &ty.bare().kind {
        TypeKind::Array(array) if array.style != ArrayStyle::Vector => {
            return (0..array.count?.min(16)).try_for_each(|index| {
                mark(&array.element, offset + index * array.element.size()?, classes, depth + 1)
            });
        }
        TypeKind::Record(record) => {
            return record.members()?.iter().try_for_each(|member| {
                let place = offset.checked_add(member.offset_bits? / 8)?;
                match member.bits {
                    Some(_) => classes
                        .get_mut(place as usize / 8)
                        .map(|class| *class = if *class > Class::Integer { *class } else { Class::Integer }),
                    None => mark(&member.ty, place, classes, depth + 1),
                }
            });
        }
        TypeKind::Void | TypeKind::Dynamic(_) | TypeKind::Unsupported(_) => return None,
        _ if !offset.is_multiple_of(ty.alignment()) => [Class::Memory; 2],
        TypeKind::Float if size > 8 && is_x87(ty) => [Class::X87; 2],
        // GCC and Clang disagree about a vector of one float, and about those of small floats.
        TypeKind::Array(array) if is_float(&array.element) && (size < 8 || array.count == Some(1)) => {
            return None;
        }
        TypeKind::Array(_) if size < 8 => [Class::Integer; 2],
        TypeKind::Float | TypeKind::DecimalFloat | TypeKind::Array(_) => [Class::Float, Class::Upper],
        TypeKind::Complex => [Class::Float; 2],
        _ => [Class::Integer; 2],
    };
    let covered = classes.get_mut(offset as usize / 8..(offset + size).div_ceil(8) as usize)?;
    covered.iter_mut().zip(own).for_each(|(class, own)| *class = if own > *class { own } else { *class });
    Some(())
}

fn classify(ty: &Type) -> Option<[Class; 2]> {
    let mut classes = [Class::Unused; 2];
    match &ty.bare().kind {
        TypeKind::Array(array) if array.style != ArrayStyle::Vector || ty.size() > Some(16) => return None,
        TypeKind::Record(record)
            if !record.needs_keyword && !record.is_fortran() && record.is_passed_by_address() =>
        {
            classes[0] = Class::Memory
        }
        TypeKind::Complex if ty.size() > Some(16) && is_x87(ty) => classes[0] = Class::X87,
        _ if ty.size()? > 16 && wraps_vector(ty, ty.size()?, 0) => return None,
        _ if ty.size()? > 16 => classes[0] = Class::Memory,
        _ => mark(ty, 0, &mut classes, 0)?,
    }
    // In a union, the lower half of a vector may share its word with an integer.
    if classes == [Class::Integer, Class::Upper] {
        classes[1] = Class::Float;
    }
    Some(if classes.contains(&Class::Memory) { [Class::Memory; 2] } else { classes })
}

pub fn result(ty: TypeRef, target: &dyn Target, thread: ThreadId) -> Option<Object> {
    let (registers, wide) =
        (target.registers(thread).ok()?, |number| target.wide_register(thread, number).ok());
    let (mut integers, mut floats) = (abi::INTEGER_RESULTS.into_iter(), abi::FLOAT_RESULTS.into_iter());
    let bytes = match classify(&ty)? {
        [Class::Memory, _] => return Some(Object::at(ty, registers.get(abi::INTEGER_RESULTS[0])?)),
        [Class::X87, _] => {
            [wide(abi::X87_RESULT)?, wide(abi::X87_RESULT + 1)?].map(u128::to_le_bytes).concat()
        }
        [Class::Float, Class::Upper] => wide(floats.next()?)?.to_le_bytes().into(),
        classes => {
            let [low, high] = classes.map(|class| match class {
                Class::Integer => registers.get(integers.next()?),
                Class::Unused => Some(0),
                _ => Some(wide(floats.next()?)? as u64),
            });
            [low?, high?].map(u64::to_le_bytes).concat()
        }
    };
    Some(Object::from_bytes(ty, &bytes))
}

/// Unoptimised code sets it with `lea OFFSET(%rbp), %rax` and `mov %rax, %r10`.
pub fn find_static_chain(code: Mapped, host: &Activation) -> Option<u64> {
    const MOVE_RAX_TO_R10: [u8; 3] = [0x49, 0x89, 0xc2];
    code.function_at(host.address()).filter(|function| !function.is_optimised())?;
    let instructions = code.code_of(code.symbol_at(host.address())?);
    let mut chains = instructions.iter().filter_map(|instruction| {
        let is_address_load = instruction.loaded_slot().is_none() && instruction.stored_slot().is_none();
        let slot = instruction.used_slot().filter(|slot| is_address_load && slot.is_in_frame())?;
        let next_bytes = code.module.bytes_at(FileAddress(instruction.end()));
        next_bytes.starts_with(&MOVE_RAX_TO_R10).then(|| slot.address(&host.registers))?
    });
    // The register also serves as a temporary.
    chains.next().filter(|&first| chains.all(|other| other == first))
}

pub fn lay_out(invocation: &Invocation, return_address: u64, top: u64) -> Result<Setup> {
    let (mut setup, mut stacked) = (Setup { sp: top, ..Setup::default() }, Vec::new());
    let (mut integers, mut floats) = (abi::ARGUMENTS.into_iter(), abi::FLOAT_ARGUMENTS);
    let classes_of = |ty: &Type| {
        classify(ty).with_context(|| format!("pardb does not pass or return a {}", values::type_name(ty)))
    };
    if let Some(ty) = invocation.result.as_ref().filter(|ty| !matches!(ty.bare().kind, TypeKind::Void))
        && classes_of(ty)?[0] == Class::Memory
    {
        let place = setup.reserve_result(ty)?;
        setup.registers.extend(integers.next().zip(Some(place.into())));
    }
    for argument in &invocation.arguments {
        let (classes, alignment, mut bytes, is_negative) = match argument {
            Argument::Value(ty, bytes) => (
                classes_of(ty)?,
                ty.alignment(),
                bytes.clone(),
                ty.is_signed() && bytes.last() >= Some(&0x80),
            ),
            Argument::Temporary(bytes) => {
                ([Class::Integer, Class::Unused], 8, setup.reserve(bytes.clone()).to_le_bytes().into(), false)
            }
        };
        // Compilers expect a small integer to come widened.
        bytes.resize(bytes.len().next_multiple_of(8), if is_negative { 0xff } else { 0 });
        let count = |class| classes.iter().filter(|own| **own == class).count();
        if classes[0] > Class::Integer
            || count(Class::Integer) > integers.len()
            || count(Class::Float) > floats.len()
        {
            stacked.resize(stacked.len().next_multiple_of(alignment.clamp(8, 64) as usize), 0);
            stacked.extend(bytes);
            continue;
        }
        for (class, word) in classes
            .into_iter()
            .zip(bytes.as_chunks().0.iter().map(|word| u128::from(u64::from_le_bytes(*word))))
        {
            match class {
                Class::Integer => setup.registers.extend(integers.next().zip(Some(word))),
                Class::Float => setup.registers.extend(floats.next().zip(Some(word))),
                Class::Upper => setup.registers.last_mut().into_iter().for_each(|last| last.1 |= word << 64),
                _ => {}
            }
        }
    }
    let sp = setup.reserve(stacked).wrapping_sub(8);
    setup.memory.push((sp, return_address.to_le_bytes().into()));
    let used = (abi::FLOAT_ARGUMENTS.len() - floats.len()) as u128;
    setup.registers.extend([
        (abi::FLOAT_COUNT, used),
        // A callee that needs a chain which is not described then faults at once, and writes nowhere.
        (STATIC_CHAIN_REGISTER, invocation.static_chain.unwrap_or(0).into()),
        (abi::STACK_POINTER, sp.into()),
        (abi::PROGRAM_COUNTER, invocation.function.into()),
    ]);
    Ok(setup)
}
