//! Reads the lines of GDB/MI. Their values become JSON, where the items of a list lose their names.

use serde_json::{Map, Value};

const DEPTH_LIMIT: u32 = 64;

#[derive(Debug, PartialEq)]
pub enum Record {
    /// What the debugger's own prompt would show.
    Console(String),
    /// `kind` is `^` for the end of a command, `*` for a stop or a resume, and `=` for other news.
    Fields { token: Option<u64>, kind: char, class: String, fields: Value },
}

/// Nothing for a line that is no record.
pub fn parse(line: &[u8]) -> Option<Record> {
    let (digits, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let (&kind, mut rest) = rest.trim_ascii_end().split_first()?;
    match kind {
        b'~' => Some(Record::Console(text(&mut rest)?)),
        b'^' | b'*' | b'=' => {
            let class = String::from_utf8_lossy(
                rest.split_off(..rest.iter().take_while(|&&byte| byte != b',').count())?,
            );
            let fields = Map::from_iter(items(&mut rest, None, 0)?).into();
            Some(Record::Fields {
                token: str::from_utf8(digits).ok()?.parse().ok(),
                kind: kind.into(),
                class: class.into(),
                fields,
            })
        }
        _ => None,
    }
}

fn items(rest: &mut &[u8], close: Option<u8>, depth: u32) -> Option<Vec<(String, Value)>> {
    let mut items = Vec::new();
    while rest.first().copied() != close {
        *rest = rest.strip_prefix(b",").unwrap_or(rest);
        let length = rest.iter().take_while(|byte| !b"\"{[".contains(byte)).count();
        let name = String::from_utf8_lossy(rest.split_off(..length)?).trim_end_matches('=').to_owned();
        items.push((name, value(rest, Some(depth + 1).filter(|&depth| depth < DEPTH_LIMIT)?)?));
    }
    rest.split_off_first();
    Some(items)
}

fn value(rest: &mut &[u8], depth: u32) -> Option<Value> {
    if rest.starts_with(b"\"") {
        return text(rest).map(Value::from);
    }
    Some(match rest.split_off_first()? {
        b'{' => Map::from_iter(items(rest, Some(b'}'), depth)?).into(),
        _ => items(rest, Some(b']'), depth)?.into_iter().map(|item| item.1).collect(),
    })
}

/// A string of C's, in which a byte may be three octal digits.
fn text(rest: &mut &[u8]) -> Option<String> {
    *rest = rest.strip_prefix(b"\"")?;
    let mut bytes = Vec::new();
    loop {
        bytes.push(match *rest.split_off_first()? {
            b'"' => return Some(String::from_utf8_lossy(&bytes).into()),
            b'\\' if rest.first()?.is_ascii_digit() => {
                u8::from_str_radix(str::from_utf8(rest.split_off(..3)?).ok()?, 8).ok()?
            }
            b'\\' => {
                let letter = *rest.split_off_first()?;
                b"ntrabfe"
                    .iter()
                    .position(|&own| own == letter)
                    .map_or(letter, |at| b"\n\t\r\x07\x08\x0c\x1b"[at])
            }
            byte => byte,
        });
    }
}

/// A text as one argument of a command. No character of it can begin another command.
pub fn quoted(text: &str) -> String {
    let spell = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_ascii_control() => format!("\\{:03o}", character as u32),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// Reads the fields of a record.
pub trait Fields {
    fn text(&self, name: &str) -> Option<&str>;
    fn list(&self, name: &str) -> &[Value];

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    fn address(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.text(name)?.strip_prefix("0x")?, 16).ok()
    }
}

impl Fields for Value {
    fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    fn list(&self, name: &str) -> &[Value] {
        self[name].as_array().map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn any_text_survives_quoting(text in any::<String>(), control in 0..32u8) {
            let text = format!("{text}{}", char::from(control));
            let line = format!("7^done,a=[b={{c={}}},[]]", quoted(&text));
            let fields = serde_json::json!({"a": [{"c": text}, []]});
            prop_assert!(!line.contains('\n'));
            prop_assert_eq!(parse(line.as_bytes()), Some(Record::Fields { token: Some(7), kind: '^', class: "done".into(), fields }));
        }

        #[test]
        fn a_damaged_line_is_no_panic(line in "[0-9]{0,2}[~^*=x]([a-z=,\"\\\\{}\\[\\]0-9]|é){0,30}") {
            prop_assert!(parse(line.as_bytes()).is_none() || line.contains(['~', '^', '*', '=']));
        }
    }
}
