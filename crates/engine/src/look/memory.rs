//! Raw memory and registers.

use std::fmt::Write;

use anyhow::{Context as _, Result, bail};
use protocol::{Answer, Value};
use symbols::{Type, TypeKind};
use target::RegisterKind;
use values::{Builtin, Context, Object, Position};

use crate::context::FrameContext;

/// The most units that one `x` shows.
const COUNT_LIMIT: u32 = 100_000;

pub fn address_of(context: &FrameContext, expression: &str) -> Result<u64> {
    let object = context.evaluate(expression)?;
    match (&object.ty.bare().kind, object.address()) {
        (TypeKind::Record(_) | TypeKind::Unsupported(_), Some(address)) => Ok(address),
        (_, Some(address)) if object.ty.is_vector() => Ok(address),
        _ => Ok(object.to_integer(context)? as u64),
    }
}

/// The text, and the address after what it shows.
pub fn examine(
    context: &FrameContext,
    start: u64,
    count: u32,
    format: char,
    size: Option<u8>,
) -> Result<(String, u64)> {
    if count > COUNT_LIMIT {
        bail!("{count} units are above the limit of {COUNT_LIMIT}");
    }
    let (mut text, mut address) = (String::new(), start);
    for index in 0..count {
        match unit(context, address, index, format, size) {
            Ok((shown, next)) => (text, address) = (text + &shown, next),
            Err(error) if index == 0 => return Err(error),
            Err(error) => {
                write!(text, "\n{error}")?;
                break;
            }
        }
    }
    Ok((text.trim_start_matches('\n').to_owned() + "\n", address))
}

/// One unit, after the start of its line if it is the first there.
fn unit(
    context: &FrameContext,
    address: u64,
    index: u32,
    format: char,
    size: Option<u8>,
) -> Result<(String, u64)> {
    let label = || {
        format!(
            "\n{address:#x}{}:",
            context.symbol_at(address).map(|name| format!(" <{name}>")).unwrap_or_default()
        )
    };
    if format == 'i' {
        let (line, next) = super::code::instruction_line(context, address, 0, false)?;
        return Ok((format!("\n{}", line.trim_end()), next));
    }
    if format == 's' {
        let limit = context.process.settings.print_elements.min(COUNT_LIMIT) as usize;
        let (mut bytes, ended) = values::read_string(|at, into| context.read(at, into), address, limit)?;
        let next = address + bytes.len() as u64 + u64::from(ended);
        bytes.push(0);
        let string = Object::from_bytes(Type::array_of(Builtin::Char.ty(), bytes.len() as u64), &bytes);
        return Ok((
            format!(
                "{}  {}{}",
                label(),
                context.show(&string, None, Position::Alone)?,
                if ended { "" } else { "..." }
            ),
            next,
        ));
    }
    let size = u64::from(match format {
        'a' => 8,
        'c' => size.unwrap_or(1),
        'f' => size.filter(|&size| size >= 4).unwrap_or(8),
        _ => size.unwrap_or(4),
    });
    let ty = match (format, size) {
        ('f', 4) => Builtin::Float,
        ('f', _) => Builtin::Double,
        _ => Builtin::integer(size, format != 'u'),
    };
    let value = context.show(
        &Object::at(ty.ty(), address),
        Some(if format == 'x' { 'z' } else { format }),
        Position::Alone,
    )?;
    let width = if format == 't' { size as usize * 8 } else { 0 };
    let starts_line = index.is_multiple_of((16 / size as u32).min(8));
    Ok((
        format!("{}  {:0>width$}", if starts_line { label() } else { String::new() }, value.to_string()),
        address.wrapping_add(size),
    ))
}

pub fn registers(context: &FrameContext, wanted: &[String]) -> Result<Vec<Answer>> {
    let architecture = context.space().target.architecture();
    let listed = architecture.listed_registers();
    let names: Vec<_> = match wanted {
        [] => listed.iter().map(String::as_str).collect(),
        _ => wanted.iter().map(|name| name.trim_start_matches('$')).collect(),
    };
    let describe = |(index, name): (u32, &str)| {
        let (_, kind) =
            architecture.find_register(name).with_context(|| format!("there is no register `{name}`"))?;
        let object = context.dollar(name)?;
        let (raw, natural) = match object.bits(context) {
            Err(_) => (Value::Absent("not saved".into()).to_string(), String::new()),
            Ok(bits) if kind == RegisterKind::Flags => {
                (format!("{bits:#x}"), architecture.describe_flags(bits as u64))
            }
            Ok(bits) => (format!("{bits:#x}"), context.show(&object, None, Position::InList)?.to_string()),
        };
        Ok(Answer::Register { index, name: name.to_owned(), raw, natural })
    };
    (0..).zip(names).map(describe).collect()
}
