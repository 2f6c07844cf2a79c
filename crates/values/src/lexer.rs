//! Splits an expression into tokens.

use anyhow::{Context, Result, bail};

use crate::Builtin;

/// Bounds the depth of the tree that a long chain of operators builds.
const TOKEN_LIMIT: usize = 2000;

/// Longest first.
const OPERATORS: [&str; 42] = [
    "<<=", ">>=", "->", "::", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "++", "--", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=", "?", ":",
    ".", "@", ",", "(", ")",
];

/// Each with the operator of C's that it means.
const FORTRAN_OPERATORS: [(&str, &str); 14] = [
    (".eq.", "=="),
    (".ne.", "!="),
    (".lt.", "<"),
    (".le.", "<="),
    (".gt.", ">"),
    (".ge.", ">="),
    (".and.", "&&"),
    (".or.", "||"),
    (".not.", ".not."),
    (".eqv.", ".eqv."),
    (".neqv.", ".neqv."),
    ("/=", "!="),
    ("**", "**"),
    ("//", "//"),
];

#[derive(Clone, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// A name or file in single quotes.
    Quoted(&'a str),
    Dollar(&'a str),
    Integer(u64, Builtin),
    Float(f64, Builtin),
    LongDouble(u128),
    Text(Vec<u8>),
    Operator(&'a str),
}

/// Each token, with the text from it to the end.
pub fn tokens(expression: &str, is_fortran: bool) -> Result<Vec<(Token<'_>, &str)>> {
    let (mut found, mut rest) = (Vec::new(), expression.trim());
    while !rest.is_empty() {
        let (token, length) =
            is_fortran.then(|| next_in_fortran(rest)).flatten().unwrap_or_else(|| next(rest))?;
        found.push((token, rest));
        rest = rest[length..].trim_start();
        if found.len() > TOKEN_LIMIT {
            bail!("the expression is above the limit of {TOKEN_LIMIT} tokens");
        }
    }
    Ok(found)
}

fn word_length(text: &str) -> usize {
    text.find(|next: char| !next.is_alphanumeric() && next != '_' && next != '$').unwrap_or(text.len())
}

fn starts_like(text: &str, spelling: &str) -> bool {
    text.get(..spelling.len()).is_some_and(|head| head.eq_ignore_ascii_case(spelling))
}

fn fortran_operator(text: &str) -> Option<(&'static str, &'static str)> {
    FORTRAN_OPERATORS.into_iter().find(|operator| starts_like(text, operator.0))
}

/// Nothing for what is spelled as in C.
fn next_in_fortran(text: &str) -> Option<Result<(Token<'_>, usize)>> {
    if let Some((spelling, operator)) = fortran_operator(text) {
        return Some(Ok((Token::Operator(operator), spelling.len())));
    }
    if let Some((value, word)) = (0..).zip([".false.", ".true."]).find(|own| starts_like(text, own.1)) {
        return Some(Ok((Token::Integer(value, Builtin::Logical), word.len())));
    }
    match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => None,
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Some(fortran_number(text)),
        [quote @ (b'"' | b'\''), ..] => {
            // A quote inside is doubled.
            let (mut bytes, mut rest) = (Vec::new(), &text[1..]);
            loop {
                let Some((part, tail)) = rest.split_once(char::from(*quote)) else {
                    return Some(Err(anyhow::anyhow!("the quote in `{text}` is not closed")));
                };
                bytes.extend(part.bytes());
                let Some(more) = tail.strip_prefix(char::from(*quote)) else {
                    return Some(Ok((Token::Text(bytes), text.len() - tail.len())));
                };
                bytes.push(*quote);
                rest = more;
            }
        }
        _ => None,
    }
}

fn fortran_number(text: &str) -> Result<(Token<'_>, usize)> {
    let continues = |&(at, next): &(usize, char)| {
        next.is_ascii_alphanumeric()
            || next == '_'
            || next == '.' && fortran_operator(&text[at..]).is_none()
            || matches!(next, '+' | '-')
                && text[..at].ends_with(['e', 'E', 'd', 'D'])
                && !text[..at].contains('_')
    };
    let length = text.char_indices().take_while(continues).count();
    let literal = text[..length].to_ascii_lowercase();
    let (digits, kind) = literal.split_once('_').unwrap_or((&literal, ""));
    let token = match digits.parse::<u64>() {
        Ok(value) => Some(Token::Integer(
            value,
            if value <= 0x7fff_ffff && matches!(kind, "" | "4") { Builtin::Int } else { Builtin::Long },
        ))
        .filter(|_| value <= i64::MAX as u64),
        Err(_) if !digits.contains(['.', 'e', 'd']) => None,
        Err(_) => digits.replace('d', "e").parse().ok().map(|value| match kind {
            "4" => Token::Float(value, Builtin::Float),
            "" if !digits.contains('d') => Token::Float(value, Builtin::UnkindedReal),
            _ => Token::Float(value, Builtin::Double),
        }),
    };
    Ok((token.with_context(|| format!("`{}` is not a valid number", &text[..length]))?, length))
}

fn next(text: &str) -> Result<(Token<'_>, usize)> {
    let word = &text[..word_length(text)];
    match text.as_bytes() {
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text),
        [b'$', ..] => Ok((Token::Dollar(&word[1..]), word.len())),
        [quote @ (b'"' | b'\''), ..] => {
            let (bytes, length) = unquote(text)?;
            let token = match (quote, &bytes[..]) {
                (b'"', _) => Token::Text(bytes),
                (_, [byte]) => Token::Integer((*byte).into(), Builtin::Char),
                _ => Token::Quoted(&text[1..length - 1]),
            };
            Ok((token, length))
        }
        [b'[' | b']', ..] => Ok((Token::Operator(&text[..1]), 1)),
        _ if !word.is_empty() => Ok((Token::Name(word), word.len())),
        _ => match OPERATORS.iter().find(|operator| text.starts_with(**operator)) {
            Some(operator) => Ok((Token::Operator(operator), operator.len())),
            None => bail!("syntax error near `{text}`"),
        },
    }
}

fn number(text: &str) -> Result<(Token<'_>, usize)> {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let continues = |&(at, next): &(usize, char)| {
        let follows_exponent = !is_hex && text[..at].ends_with(['e', 'E', 'd', 'D']);
        next.is_ascii_alphanumeric() || next == '.' || matches!(next, '+' | '-') && follows_exponent
    };
    let length = text.char_indices().take_while(continues).count();
    let literal = text[..length].to_ascii_lowercase();
    let invalid = || format!("`{}` is not a valid number", &text[..length]);
    if !is_hex && literal.contains(['.', 'e', 'd']) {
        if let Some(digits) = literal.strip_suffix('l') {
            return Ok((Token::LongDouble(crate::wide::parse(digits).with_context(invalid)?), length));
        }
        let ty = if literal.ends_with('f') { Builtin::Float } else { Builtin::Double };
        let value = literal.trim_end_matches('f').replace('d', "e").parse().ok().with_context(invalid)?;
        return Ok((Token::Float(value, ty), length));
    }
    let digits = literal.trim_end_matches(['u', 'l']);
    let suffix = &literal[digits.len()..];
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x', ..] => (&digits[2..], 16),
        [b'0', b'b', ..] => (&digits[2..], 2),
        [b'0', _, ..] => (digits, 8),
        _ => (digits, 10),
    };
    let value = u64::from_str_radix(digits, radix).ok().with_context(invalid)?;
    let (unsigned, long) = (suffix.contains('u'), suffix.contains('l'));
    let ty = match value {
        ..=0x7fff_ffff if !unsigned && !long => Builtin::Int,
        ..=0xffff_ffff if !long && (unsigned || radix != 10) => Builtin::UnsignedInt,
        ..=0x7fff_ffff_ffff_ffff if !unsigned => Builtin::Long,
        _ => Builtin::UnsignedLong,
    };
    Ok((Token::Integer(value, if suffix.contains("ll") { ty.as_long_long() } else { ty }), length))
}

/// The bytes of the quoted literal that `text` starts with, and its length.
pub fn unquote(text: &str) -> Result<(Vec<u8>, usize)> {
    let (source, mut bytes, mut at) = (text.as_bytes(), Vec::new(), 1);
    let digits = |from: usize, most: usize, radix: u32| {
        let digits = source[from..].iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        digits.fold((0u32, from), |(value, end), digit| (value * radix + digit, end + 1))
    };
    loop {
        let (byte, end) = match source.get(at..).unwrap_or_default() {
            [] | [b'\\'] => bail!("the quote in `{text}` is not closed"),
            [quote, ..] if *quote == source[0] => return Ok((bytes, at + 1)),
            [b'\\', b'0'..=b'7', ..] => digits(at + 1, 3, 8),
            [b'\\', b'x', ..] => digits(at + 2, 2, 16),
            [b'\\', letter, ..] => {
                let known = crate::text::ESCAPES.iter().find(|escape| escape.1 == *letter);
                (known.map_or(*letter, |escape| escape.0).into(), at + 2)
            }
            [byte, ..] => ((*byte).into(), at + 1),
        };
        bytes.push(byte as u8);
        at = end;
    }
}
