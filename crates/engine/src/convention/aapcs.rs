//! How the procedure call standard of AArch64 passes arguments and results.

use anyhow::{Context, Result};
use symbols::{ArrayStyle, Type, TypeKind, TypeRef};
use target::aarch64::{ABI, FIRST_VECTOR, RESULT_ADDRESS};
use target::{Target, ThreadId};
use values::{Argument, Invocation, Object};

use super::{NESTING_LIMIT, Setup};

/// How many registers of each kind take arguments.
const REGISTERS: u16 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    General,
    /// Each part of this size has a vector register of its own.
    Floats(usize),
    /// Its address is passed.
    Memory,
}

/// The size of the floating-point numbers or vectors that the type is made of, if they are all alike.
fn unit(ty: &Type, depth: u32) -> Option<u64> {
    let size = ty.size().filter(|_| depth < NESTING_LIMIT)?;
    match &ty.bare().kind {
        TypeKind::Float | TypeKind::DecimalFloat => Some(size),
        TypeKind::Complex => Some(size / 2),
        TypeKind::Array(array) if array.style == ArrayStyle::Vector => matches!(size, 8 | 16).then_some(size),
        TypeKind::Array(array) => unit(&array.element, depth + 1),
        TypeKind::Record(record) => {
            let mut units = record.members()?.iter().map(|member| unit(&member.ty, depth + 1));
            let first = units.next()?;
            first.filter(|_| units.all(|own| own == first))
        }
        _ => None,
    }
}

fn classify(ty: &Type) -> Option<Class> {
    let size = ty.size()?;
    Some(match (&ty.bare().kind, unit(ty, 0)) {
        (TypeKind::Void | TypeKind::Dynamic(_) | TypeKind::Unsupported(_), _) => return None,
        (TypeKind::Array(array), _) if array.style != ArrayStyle::Vector => return None,
        (TypeKind::Record(record), _)
            if !record.needs_keyword && !record.is_fortran() && record.is_passed_by_address() =>
        {
            Class::Memory
        }
        (_, Some(unit @ 1..=16)) if size <= 4 * unit => Class::Floats(unit as usize),
        _ if size > 16 => Class::Memory,
        _ => Class::General,
    })
}

/// A function need not keep the address of a result in memory, so that is not known afterwards.
pub fn result(ty: TypeRef, target: &dyn Target, thread: ThreadId) -> Option<Object> {
    let registers = target.registers(thread).ok()?;
    let bytes = match classify(&ty)? {
        Class::Memory => return None,
        Class::General => [registers.get(0)?, registers.get(1)?].map(u64::to_le_bytes).concat(),
        Class::Floats(unit) => {
            let part =
                |number| Some(target.wide_register(thread, number).ok()?.to_le_bytes()[..unit].to_vec());
            (FIRST_VECTOR..).take(ty.size()? as usize / unit).map(part).collect::<Option<Vec<_>>>()?.concat()
        }
    };
    Some(Object::from_bytes(ty, &bytes))
}

pub fn lay_out(invocation: &Invocation, return_address: u64, top: u64) -> Result<Setup> {
    let (mut setup, mut stacked) = (Setup { sp: top, ..Setup::default() }, Vec::new());
    let class_of = |ty: &Type| {
        classify(ty).with_context(|| format!("pardb does not pass or return a {}", values::type_name(ty)))
    };
    if let Some(ty) = invocation.result.as_ref().filter(|ty| !matches!(ty.bare().kind, TypeKind::Void))
        && class_of(ty)? == Class::Memory
    {
        let address = setup.reserve_result(ty)?;
        setup.registers.push((RESULT_ADDRESS, address.into()));
    }
    let (mut general, mut floats) = (0u16, 0);
    for argument in &invocation.arguments {
        let (class, alignment, bytes) = match argument {
            Argument::Value(ty, bytes) if class_of(ty)? != Class::Memory => {
                (class_of(ty)?, ty.alignment().clamp(8, 16), bytes.clone())
            }
            Argument::Value(_, bytes) | Argument::Temporary(bytes) => {
                (Class::General, 8, setup.reserve(bytes.clone()).to_le_bytes().into())
            }
        };
        let (used, first, unit) = match class {
            Class::Floats(unit) => (&mut floats, FIRST_VECTOR, unit),
            _ => {
                general = general.next_multiple_of(alignment as u16 / 8);
                (&mut general, 0, 8)
            }
        };
        let count = bytes.len().div_ceil(unit) as u16;
        if *used + count <= REGISTERS {
            let bits = |part: &[u8]| part.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
            setup.registers.extend((first + *used..).zip(bytes.chunks(unit).map(bits)));
        } else {
            stacked.resize(stacked.len().next_multiple_of(alignment as usize), 0);
            stacked.extend(bytes);
        }
        // No later argument takes a register that is left over.
        *used = REGISTERS.min(*used + count);
    }
    let sp = setup.reserve(stacked);
    setup.registers.extend(ABI.link_register.zip(Some(return_address.into())));
    setup
        .registers
        .extend([(ABI.stack_pointer, sp.into()), (ABI.program_counter, invocation.function.into())]);
    Ok(setup)
}
