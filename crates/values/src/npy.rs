//! NumPy's file format, version 1.0.

use std::io::Write;

use anyhow::{Result, bail};
use symbols::{Type, TypeKind};

use crate::numbers::Numbers;
use crate::{Context, Object, complex, float, type_name};

/// The magic string, the version and the header's length come first, and the data starts at a multiple of this.
const PREAMBLE: usize = 10;
const ALIGNMENT: usize = 64;

/// NumPy's widest float is the x87's, and it has no `bfloat16`.
fn has_float(ty: &Type) -> bool {
    !float::is_quadruple(ty.bare()) && !ty.bare_name().contains("bf16")
}

/// Gives what it wrote, as `float64 (4, 3)`.
pub fn write_npy(array: &Object, out: &mut dyn Write, context: &dyn Context) -> Result<String> {
    let numbers = Numbers::of(array, context)?;
    let (element, size) = (&numbers.element, numbers.element.size().unwrap_or(1));
    let (letter, word, stored) = match element.bare().kind {
        TypeKind::Bool => ('b', "bool", 1),
        TypeKind::Float if has_float(element) => ('f', "float", size),
        TypeKind::Complex if size >= 8 && has_float(&complex::part_type(element)) => ('c', "complex", size),
        TypeKind::Float | TypeKind::Complex => bail!("NumPy has no type for {}", type_name(element)),
        _ if size > 8 => bail!("NumPy has no type for {}", type_name(element)),
        _ if element.is_signed() => ('i', "int", size),
        _ => ('u', "uint", size),
    };
    let mut lengths: Vec<_> = numbers.dimensions.iter().map(|own| own.count.to_string()).collect();
    if numbers.is_fortran {
        lengths.reverse();
    }
    let shape = format!("({}{})", lengths.join(", "), if lengths.len() == 1 { "," } else { "" });
    let header = format!(
        "{{'descr': '<{letter}{stored}', 'fortran_order': {}, 'shape': {shape}}}",
        if numbers.is_fortran { "True" } else { "False" }
    );
    let length = (PREAMBLE + header.len() + 1).next_multiple_of(ALIGNMENT) - PREAMBLE;
    out.write_all(
        &[
            &b"\x93NUMPY\x01\x00"[..],
            &(length as u16).to_le_bytes(),
            format!("{header:<0$}\n", length - 1).as_bytes(),
        ]
        .concat(),
    )?;
    numbers.read(&mut |bytes| match letter {
        'b' => Ok(out.write_all(
            &bytes
                .chunks(size as usize)
                .map(|own| u8::from(own.iter().any(|&byte| byte != 0)))
                .collect::<Vec<_>>(),
        )?),
        _ => Ok(out.write_all(bytes)?),
    })?;
    Ok(if letter == 'b' { format!("bool {shape}") } else { format!("{word}{} {shape}", size * 8) })
}
