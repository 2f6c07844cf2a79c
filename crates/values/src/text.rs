//! Characters and strings, spelled as C literals.

use anyhow::{Result, bail};
use symbols::{Type, TypeKind};

use crate::arithmetic::comparison;
use crate::containers::{self, View};
use crate::{Context, Object, fortran};

/// The longest string that `strlen`, `strcmp` and `printf` read.
pub const STRING_LIMIT: usize = 1 << 20;

pub const ESCAPES: [(u8, u8); 7] =
    [(7, b'a'), (8, b'b'), (9, b't'), (10, b'n'), (11, b'v'), (12, b'f'), (13, b'r')];

pub fn quote(bytes: &[u8], mark: char) -> String {
    let mut text = String::from(mark);
    let numeric = |byte: &u8| match ESCAPES.iter().find(|escape| escape.0 == *byte) {
        Some(escape) => format!("\\{}", char::from(escape.1)),
        None => format!("\\{byte:03o}"),
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                _ if character == mark || character == '\\' => text.extend(['\\', character]),
                _ if character.is_control() => {
                    text.extend(character.to_string().as_bytes().iter().map(numeric))
                }
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(numeric));
    }
    text.push(mark);
    text
}

/// As `"ab", 'x' <repeats 30 times>`. It stops after `limit` characters, and then says so.
pub fn quote_with_repeats(bytes: &[u8], mark: char, limit: usize, threshold: usize) -> (String, bool) {
    let (mut parts, mut literal, mut spent) = (Vec::new(), Vec::new(), 0);
    let mut cut = false;
    for run in bytes.chunk_by(u8::eq) {
        let room = limit.saturating_sub(spent);
        cut = room == 0 || run.len() <= threshold && run.len() > room;
        if run.len() > threshold && room > 0 {
            parts.extend((!literal.is_empty()).then(|| quote(&std::mem::take(&mut literal), mark)));
            parts.push(format!("{} <repeats {} times>", quote(&run[..1], '\''), run.len()));
        } else {
            literal.extend(&run[..run.len().min(room)]);
        }
        spent += run.len().min(threshold);
        if cut {
            break;
        }
    }
    parts.extend((!literal.is_empty() || parts.is_empty()).then(|| quote(&literal, mark)));
    (parts.join(", "), cut)
}

/// The bytes before the first zero at `address`, at most `limit` of them, and whether the zero was reached.
pub fn read_string(
    read: impl Fn(u64, &mut [u8]) -> Result<()>,
    address: u64,
    limit: usize,
) -> Result<(Vec<u8>, bool)> {
    const STRIDE: usize = 256;
    let mut bytes = Vec::new();
    while bytes.len() <= limit {
        let at = address.wrapping_add(bytes.len() as u64);
        // A read that stays inside one page does not fail for what follows the string.
        let chunk = &mut [0; STRIDE][at as usize % STRIDE..];
        match read(at, chunk) {
            Err(error) if bytes.is_empty() => return Err(error),
            Err(_) => break,
            Ok(()) => bytes.extend(&*chunk),
        }
        if let Some(end) = chunk.iter().position(|&byte| byte == 0) {
            let length = bytes.len() - chunk.len() + end;
            bytes.truncate(length.min(limit));
            return Ok((bytes, length <= limit));
        }
    }
    bytes.truncate(limit);
    Ok((bytes, false))
}

/// The size of a character, if the type is one.
pub fn character_size(ty: &Type) -> Option<u64> {
    ty.size().filter(|size| matches!(ty.bare().kind, TypeKind::Character { .. }) && matches!(size, 1 | 2 | 4))
}

/// Wide characters as UTF-8, and what C writes before their quote. What is no character becomes U+FFFD.
pub fn narrowed(bytes: Vec<u8>, character: &Type) -> (Vec<u8>, &'static str) {
    let text: String = match character.size() {
        Some(2) => String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit)).collect::<Vec<_>>(),
        ),
        Some(4) => bytes
            .as_chunks()
            .0
            .iter()
            .map(|unit| char::from_u32(u32::from_le_bytes(*unit)).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect(),
        _ => return (bytes, ""),
    };
    (
        text.into(),
        if character.bare_name() == "wchar_t" {
            "L"
        } else if character.size() == Some(2) {
            "u"
        } else {
            "U"
        },
    )
}

/// The characters of a string that knows its length: one of C++ or of Fortran.
fn of_counted(object: &Object, context: &dyn Context) -> Result<Option<Vec<u8>>> {
    match containers::view(object, context)? {
        Some(View::Text(text)) => Ok(text
            .ty
            .as_array()
            .map(|array| Ok::<_, anyhow::Error>(narrowed(text.bytes(context)?, &array.element).0))
            .transpose()?),
        _ => fortran::is_text(&object.ty).then(|| object.bytes(context)).transpose(),
    }
}

/// Nothing, if it is no string of any language.
pub fn of_string(object: &Object, context: &dyn Context) -> Result<Option<Vec<u8>>> {
    let character = object.ty.as_array().map(|array| &array.element).or(object.ty.pointee());
    let is_string =
        character.and_then(|own| character_size(own)) == Some(1) || of_counted(object, context)?.is_some();
    is_string.then(|| string_of(object, context)).transpose()
}

/// Compares or joins, if one of the operands is a string that knows its length.
pub fn operate(
    operator: &str,
    left: &Object,
    right: &Object,
    context: &dyn Context,
) -> Result<Option<Object>> {
    if of_counted(left, context)?.is_none() && of_counted(right, context)?.is_none() {
        return Ok(None);
    }
    let (Some(mut one), Some(mut other)) = (of_string(left, context)?, of_string(right, context)?) else {
        bail!("a string goes only with another string")
    };
    if operator == "//" {
        return Ok(Some(fortran::text(&[one, other].concat())));
    }
    if fortran::is_text(&left.ty) || fortran::is_text(&right.ty) {
        let length = one.len().max(other.len());
        [&mut one, &mut other].into_iter().for_each(|text| text.resize(length, b' '));
    }
    comparison(operator, Some(one.cmp(&other)), context)
        .map(Some)
        .ok_or_else(|| anyhow::anyhow!("`{operator}` has no meaning for strings"))
}

/// The whole string that an object holds or points to.
pub fn string_of(object: &Object, context: &dyn Context) -> Result<Vec<u8>> {
    if let Some(bytes) = of_counted(object, context)? {
        return Ok(bytes);
    }
    if object.ty.as_array().is_some() && object.ty.size().is_some_and(|size| size > 0) {
        return Ok(object.bytes(context)?.into_iter().take_while(|&byte| byte != 0).collect());
    }
    match read_string(|at, into| context.read(at, into), object.to_integer(context)? as u64, STRING_LIMIT)? {
        (bytes, true) => Ok(bytes),
        _ => bail!("the string has no end within readable memory and the limit of 1 MiB"),
    }
}
