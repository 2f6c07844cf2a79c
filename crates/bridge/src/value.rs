//! Reads a value as GDB prints it, so that ranks can merge on its parts.

use protocol::{Item, Notation, Pointer, Value};

/// Linux maps nothing below this.
const NULL_REGION: u64 = 64 << 10;
const DEPTH_LIMIT: u32 = 50;

type IsMapped<'a> = &'a mut dyn FnMut(u64) -> bool;

impl crate::Bridge {
    pub(crate) fn value_of(&mut self, text: &str) -> Value {
        parse(text, &mut |address| {
            self.debugger.command(&format!("-data-read-memory-bytes {address:#x} 1")).is_ok()
        })
    }
}

/// What would not print as it came stays one text.
fn parse(text: &str, is_mapped: IsMapped) -> Value {
    Some(read(text, 0, is_mapped))
        .filter(|value| value.to_string() == text)
        .unwrap_or_else(|| Value::Scalar(text.into()))
}

fn read(text: &str, depth: u32, is_mapped: IsMapped) -> Value {
    if let Some(inner) =
        text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).filter(|_| depth < DEPTH_LIMIT)
    {
        let (inner, has_more) = inner.strip_suffix("...").map_or((inner, false), |rest| (rest, true));
        let items: Vec<_> = split(inner).into_iter().map(|part| item(part, depth + 1, is_mapped)).collect();
        let is_record = items.iter().any(|item| !item.name.is_empty());
        return Value::whole("", if is_record { Notation::Record } else { Notation::List }, items, has_more);
    }
    match text {
        "<optimized out>" => Value::Absent(protocol::Absence::OptimizedOut),
        "<unavailable>" => Value::Absent("unavailable".into()),
        _ => pointer(text, is_mapped).unwrap_or_else(|| Value::Scalar(text.into())),
    }
}

fn item(text: &str, depth: u32, is_mapped: IsMapped) -> Item {
    let is_name = |name: &str| name.chars().all(|own| own.is_alphanumeric() || own == '_');
    let (name, rest) = text.split_once(" = ").filter(|own| is_name(own.0)).unwrap_or(("", text));
    let repeated = rest
        .strip_suffix(" times>")
        .and_then(|own| own.rsplit_once(" <repeats "))
        .filter(|_| name.is_empty());
    let (rest, repeats) =
        repeated.and_then(|(rest, count)| Some((rest, count.parse().ok()?))).unwrap_or((rest, 1));
    Item { repeats, ..Item::new(name, read(rest, depth, is_mapped)) }
}

fn pointer(text: &str, is_mapped: IsMapped) -> Option<Value> {
    let cast = text.strip_prefix('(').and_then(|rest| rest.split_once(") 0x"));
    let rest = cast.map(|own| own.1).or_else(|| text.strip_prefix("0x"))?;
    let (digits, target) =
        rest.split_once(' ').map_or((rest, None), |(digits, target)| (digits, Some(target.into())));
    let address = u64::from_str_radix(digits, 16).ok()?;
    let cast = cast.map(|own| own.0.into());
    Some(Value::Pointer(Box::new(Pointer {
        cast,
        address: Some(address),
        target,
        is_valid: address >= NULL_REGION && is_mapped(address),
    })))
}

/// At the commas outside all brackets and quotes.
fn split(text: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let is_separator = |character: char| {
        match (character, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', Some(_)) => is_escaped = true,
            (_, Some(open)) => quote = Some(open).filter(|&open| open != character),
            ('"' | '\'', None) => quote = Some(character),
            ('{' | '(', None) => depth += 1,
            ('}' | ')', None) => depth -= 1,
            _ => return character == ',' && depth == 0,
        }
        false
    };
    text.split(is_separator).map(str::trim_start).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_comes_apart_and_any_text_is_kept() {
        let text = r#"{a = {1, 0 <repeats 12 times>}, s = 0x555555556004 "x, {y", p = 0x0, c = 44 ','}"#;
        let Value::Whole(whole) = parse(text, &mut |_| true) else { panic!("not a record") };
        assert_eq!(Vec::from_iter(whole.items.iter().map(|item| &item.name)), ["a", "s", "p", "c"]);
        assert!(matches!(&whole.items[1].value, Value::Pointer(pointer) if pointer.is_valid));
        for text in [text, "{}", "{int (int)} 0x40 <f>", "0x0010", "{a = 1,b}", "{", "{<No data fields>}"] {
            assert_eq!(parse(text, &mut |_| true).to_string(), text);
        }
    }

    #[test]
    fn a_wild_pointer_is_not_a_valid_one() {
        assert!(matches!(parse("0xdeadbeef", &mut |_| false), Value::Pointer(pointer) if !pointer.is_valid));
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(6), failure_persistence: None, cases: 3000, ..Default::default()
        })]

        #[test]
        fn any_text_prints_as_it_came(text in r#"(a|é|0x|10|\.\.\.| = |, | <repeats | times>|<optimized out>|[{}()'"\\ ,]){0,14}"#) {
            proptest::prop_assert_eq!(parse(&text, &mut |_| true).to_string(), text);
        }
    }
}
