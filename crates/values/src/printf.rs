//! The `printf` command.

use anyhow::{Context as _, Result, bail};

use crate::float::Float;
use crate::object::extend;
use crate::text::string_of;
use crate::{Context, Object, lexer};

/// The largest width or precision.
const FIELD_LIMIT: usize = 1000;

/// `format` is a C string literal, with its quotes.
pub fn printf(format: &str, arguments: &[Object], context: &dyn Context) -> Result<String> {
    let format = lexer::unquote(format)?.0;
    let format = String::from_utf8_lossy(&format);
    let (mut text, mut rest, mut arguments) = (String::new(), &*format, arguments.iter());
    while let Some((literal, tail)) = rest.split_once('%') {
        text += literal;
        let end = tail
            .find(|next: char| !"-+ #0123456789.hlLzjt".contains(next))
            .context("the format ends in a %")?;
        let conversion = tail[end..].chars().next().unwrap_or('%');
        rest = &tail[end + conversion.len_utf8()..];
        if conversion == '%' {
            text.push('%');
            continue;
        }
        let argument =
            arguments.next().context("the format needs more arguments")?.clone().referent(context)?;
        if conversion == 'V' {
            let style = crate::Style { format: None, elements: 200, repeats: 10, is_raw: false };
            text += &crate::show(&argument, context, style, crate::Position::InList)?.to_string();
            continue;
        }
        let argument = crate::containers::plain(argument, context)?;
        text += &field(&tail[..end], conversion, &argument, context)?;
    }
    if arguments.next().is_some() {
        bail!("there are more arguments than the format uses");
    }
    Ok(text + rest)
}

fn field(options: &str, conversion: char, argument: &Object, context: &dyn Context) -> Result<String> {
    let (flags, sizes) =
        options.split_at(options.find(|next| !"-+ #0".contains(next)).unwrap_or(options.len()));
    let numbers = sizes.trim_end_matches(char::is_alphabetic);
    let (width, precision) =
        numbers.split_once('.').map_or((numbers, None), |(width, rest)| (width, Some(rest)));
    let number = |digits: &str| {
        let parsed = if digits.is_empty() { Some(0) } else { digits.parse().ok() };
        parsed
            .filter(|&size| size <= FIELD_LIMIT)
            .with_context(|| format!("bad width or precision in %{options}"))
    };
    let (width, precision) = (number(width)?, precision.map(number).transpose()?);
    // The whole value is shown, even where C would cut it to an `int`.
    let unsigned = || -> Result<u128> {
        let bits = (argument.ty.size().unwrap_or(8) * 8).max(if sizes.contains('l') { 64 } else { 32 });
        Ok(extend(argument.to_integer(context)? as u128, bits, false) as u128)
    };
    let mut body = match conversion {
        'd' | 'i' => argument.to_integer(context)?.to_string(),
        'u' => unsigned()?.to_string(),
        'o' => format!("{:o}", unsigned()?),
        'p' => format!("{:#x}", unsigned()?),
        'x' | 'X' => format!("{}{:x}", if flags.contains('#') { "0x" } else { "" }, unsigned()?),
        'c' => char::from(unsigned()? as u8).to_string(),
        's' => String::from_utf8_lossy(&string_of(argument, context)?)
            .chars()
            .take(precision.unwrap_or(usize::MAX))
            .collect(),
        'e' | 'f' | 'g' | 'E' | 'F' | 'G' => Float::of(argument.number(context)?.as_float())
            .format(conversion.to_ascii_lowercase(), precision.unwrap_or(6)),
        _ => bail!("printf has no conversion %{conversion}"),
    };
    if conversion.is_uppercase() {
        body.make_ascii_uppercase();
    }
    let is_number = !matches!(conversion, 's' | 'c');
    if let Some(sign) =
        flags.chars().find(|flag| matches!(flag, '+' | ' ')).filter(|_| is_number && !body.starts_with('-'))
    {
        body.insert(0, sign);
    }
    if is_number && flags.contains('0') && !flags.contains('-') {
        let digits =
            if body.starts_with("0x") { 2 } else { body.find(|next| !"+- ".contains(next)).unwrap_or(0) };
        body.insert_str(digits, &"0".repeat(width.saturating_sub(body.len())));
    }
    Ok(if flags.contains('-') { format!("{body:<width$}") } else { format!("{body:>width$}") })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluate::tests::OneArray;
    use crate::{evaluate, parse};

    #[test]
    fn fields_are_laid_out_as_in_c() {
        let value = |text| evaluate(&parse(text, &OneArray).unwrap(), &OneArray).unwrap();
        let arguments = ["-42", "3.14159", "\"abc\"", "-1", "12345.678"].map(value);
        let text = printf(r#""%05d|%-7.2f|%4.2s|%#x|%.2e%%\n""#, &arguments, &OneArray).unwrap();
        assert_eq!(text, "-0042|3.14   |  ab|0xffffffff|1.23e+04%\n");
        assert!(printf(r#""%d %d""#, &arguments[..1], &OneArray).is_err());
    }
}
