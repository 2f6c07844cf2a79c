//! How values and the long names of templates are written for people. JSON always has them whole.

use std::borrow::Cow;
use std::cell::Cell;

use logging::LogError;
use protocol::{Spelling, Value};
use session::Style;

/// A longer name loses its innermost template arguments.
const LONGEST_NAME: usize = 80;
const DEPTH_LIMIT: usize = 64;

/// Arguments that the standard library fills in by itself.
const DEFAULTS: [&str; 6] = [
    "std::allocator<",
    "std::char_traits<",
    "std::less<",
    "std::hash<",
    "std::equal_to<",
    "std::default_delete<",
];
const ALIASES: [(&str, &str); 3] = [
    ("basic_string<char>", "string"),
    ("basic_string<wchar_t>", "wstring"),
    ("basic_string_view<char>", "string_view"),
];

thread_local! {
    static STYLE: Cell<Style> = Cell::default();
}

pub fn set_style(style: Style) {
    STYLE.set(style);
}

/// Copies up to the end of the argument that `rest` is in, with no arguments below `depth`.
fn copy(rest: &mut &str, depth: usize) -> Option<String> {
    let mut text = String::new();
    while let Some(at) = rest.find(['<', '>', ',']).filter(|&at| rest[at..].starts_with('<')) {
        text += &rest[..at];
        let (is_standard, mut arguments) =
            (text.rsplit([' ', '(']).next().is_some_and(|name| name.starts_with("std::")), Vec::new());
        *rest = &rest[at..];
        while !rest.starts_with('>') {
            *rest = rest.get(1..)?.trim_start();
            arguments.push(copy(rest, depth.saturating_sub(1))?.trim_end().to_owned());
        }
        *rest = &rest[1..];
        while arguments.len() > 1
            && is_standard
            && arguments.pop_if(|last| DEFAULTS.iter().any(|start| last.starts_with(start))).is_some()
        {
        }
        text += &format!("<{}>", if depth == 0 { "...".into() } else { arguments.join(", ") });
    }
    let (own, after) = rest.split_at(rest.find(['>', ',']).unwrap_or(rest.len()));
    *rest = after;
    Some(text + own)
}

fn shortened(name: &str) -> Option<String> {
    let name = name.replace("std::__cxx11::", "std::").replace("std::__1::", "std::");
    let with_depth = |depth| {
        let (mut rest, mut text) = (&*name, String::new());
        while !rest.is_empty() {
            text += &copy(&mut rest, depth)?;
            // What is left is outside all brackets: a comma between parameters, or an arrow.
            text.extend(rest.chars().next());
            rest = rest.get(1..).unwrap_or_default();
        }
        Some(ALIASES.iter().fold(text, |text, (long, short)| text.replace(long, short)))
    };
    let mut depth = 0;
    let deepest = name.bytes().map(|byte| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        depth
    });
    let deepest = Some(deepest.max()? as usize).filter(|&deepest| deepest <= DEPTH_LIMIT)?;
    (0..=deepest)
        .rev()
        .filter_map(with_depth)
        .find(|text| text.len() <= LONGEST_NAME)
        .or_else(|| with_depth(0))
}

pub fn name(whole: &str) -> Cow<'_, str> {
    let is_wanted = whole.contains('<') && !STYLE.get().has_whole_templates;
    // An operator's own brackets match nothing.
    let (head, tail) = whole.split_at(whole.rfind("operator").unwrap_or(whole.len()));
    is_wanted.then(|| shortened(head)).flatten().map_or(whole.into(), |short| (short + tail).into())
}

/// It has several lines if the user has asked for that and there is room.
pub fn value(value: &Value, has_room: bool) -> String {
    let mut text = String::new();
    value
        .write(&mut text, Spelling { type_name: name, is_pretty: has_room && STYLE.get().is_pretty }, 0)
        .log_error("format a value");
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_nobody_has_written() {
        let string = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        let map = format!(
            "std::map<{string}, int, std::less<{string} >, std::allocator<std::pair<{string} const, int> > >"
        );
        assert_eq!(name(&format!("{map}::operator<<")), "std::map<std::string, int>::operator<<");
        assert_eq!(name(&format!("const {map} &")), "const std::map<std::string, int> &");
        assert_eq!(
            name(&format!("View<Layout<{}> >::at", "Extent, ".repeat(20) + "Last")),
            "View<Layout<...>>::at"
        );
        for kept in ["Pool<int, std::allocator<int>>", "<signal handler called>", "a < b", "f<(1>2)>"] {
            assert_eq!(name(kept), kept);
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, cases: 3000, ..Default::default()
        })]

        #[test]
        fn no_name_is_too_odd_to_shorten(whole in "(std::|allocator<|basic_string<char|operator|é|vector_of_many_things|[<>(), ]){0,30}") {
            proptest::prop_assert!(name(&whole).len() <= 3 * whole.len());
        }
    }
}
