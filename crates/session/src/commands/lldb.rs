//! LLDB's spellings. Each is rewritten as pardb's own commands, which then run.

use anyhow::{Context, Result, bail};

use super::{Call, split_word, table};
use crate::Session;

/// Each command, its options, and what it becomes. An option is `short/long`, with `=` if it takes a value.
///
/// In a result, `{x}` is the value of option `x`, and `{}` the other words; `{*x}` and `{*}` quote them, `{/x}` is a
/// format's letter, `{x?}` only needs the option, and `{each}` makes a line for each word. A part in `[...]` is left out
/// if its option is absent. The first result that uses all that was given, and lacks nothing, is taken.
#[rustfmt::skip]
const SPELLINGS: &[(&str, &str, &[&str])] = &[
    ("breakpoint set", "n/name= b/basename= M/method= F/fullname= f/file= l/line= a/address= c/condition= i/ignore-count= o/one-shot= E/language-exception=", &[
        "[{o?}t]break [{f}:]{n}[ if {c}][\nignore $bpnum {i}]", "[{o?}t]break [{f}:]{b}[ if {c}][\nignore $bpnum {i}]",
        "[{o?}t]break [{f}:]{M}[ if {c}][\nignore $bpnum {i}]", "[{o?}t]break [{f}:]{F}[ if {c}][\nignore $bpnum {i}]",
        "[{o?}t]break [{f}:]{l}[ if {c}][\nignore $bpnum {i}]", "[{o?}t]break *{a}[ if {c}][\nignore $bpnum {i}]", "{E?}catch throw",
    ]),
    ("breakpoint list", "b/brief f/full v/verbose", &["[{b?}][{f?}][{v?}]info breakpoints {}"]),
    ("breakpoint delete", "f/force", &["[{f?}]delete {}"]),
    ("breakpoint enable", "", &["enable {}"]),
    ("breakpoint disable", "", &["disable {}"]),
    ("breakpoint modify", "c/condition= i/ignore-count=", &["condition {} {c}[\nignore {} {i}]", "ignore {} {i}"]),
    ("process launch", "s/stop-at-entry m/stop-at-user-entry i/stdin= o/stdout= e/stderr= E/environment= v/environment=", &[
        "[set environment {E}\n][set environment {v}\n]run {*}[ < {*i}][ > {*o}][ 2> {*e}]",
        "[set environment {E}\n]{s?}start {*}[ < {*i}][ > {*o}][ 2> {*e}]",
        "[set environment {E}\n]{m?}start {*}[ < {*i}][ > {*o}][ 2> {*e}]",
    ]),
    ("process attach", "p/pid= n/name=", &["attach {p}", "attach --name {n}"]),
    ("process continue", "", &["continue"]),
    ("process interrupt", "", &["interrupt"]),
    ("process detach", "", &["detach"]),
    ("process kill", "", &["kill"]),
    ("process status", "", &["info ranks"]),
    ("thread backtrace", "c/count=", &["backtrace {}[ {c}]"]),
    ("thread info", "", &["frame"]),
    ("thread list", "", &["info threads"]),
    ("thread select", "", &["thread {}"]),
    ("thread step-in", "c/count=", &["step[ {c}]"]),
    ("thread step-over", "c/count=", &["next[ {c}]"]),
    ("thread step-out", "", &["finish"]),
    ("thread step-inst", "c/count=", &["stepi[ {c}]"]),
    ("thread step-inst-over", "c/count=", &["nexti[ {c}]"]),
    ("thread until", "", &["until {}"]),
    ("frame select", "r/relative=", &["frame {}", "up {r}"]),
    ("frame info", "", &["frame"]),
    ("frame variable", "a/no-args l/no-locals f/format=", &["info args\ninfo locals", "{a?}info locals", "{l?}info args", "print[/{/f}] {each}"]),
    ("expression", "f/format= O/object-description", &["[{O?}]print[/{/f}] {}"]),
    ("image list", "", &["info sharedlibrary {}"]),
    ("image lookup", "n/name= s/symbol= F/function= a/address= f/file= l/line= t/type= v/verbose", &[
        "[{v?}]info line {n}", "[{v?}]info line {s}", "[{v?}]info line {F}", "[{v?}]info line *{a}", "[{v?}]info line {f}:{l}", "ptype {t}",
    ]),
    ("register read", "", &["info registers {}"]),
    ("settings set", "", &[]),
    ("settings append", "", &[]),
    ("settings clear", "", &[]),
    ("settings show", "", &[]),
];

const FORMATS: [(&str, &str); 7] = [
    ("hex", "x"),
    ("decimal", "d"),
    ("unsigned", "u"),
    ("octal", "o"),
    ("binary", "t"),
    ("b", "t"),
    ("char", "c"),
];

pub fn is_breakpoint_command(arguments: &str) -> bool {
    let word = split_word(arguments).0;
    let is_short = matches!(word, "s" | "l" | "del" | "dis" | "en" | "mod");
    is_short || SPELLINGS.iter().any(|spelling| spelling.0.strip_prefix("breakpoint ") == Some(word))
}

/// Whether LLDB has this word after `group`, in full or as it is often shortened.
pub fn has_command(group: &str, word: &str) -> bool {
    let is_it = |name: &str| {
        name == word
            || matches!(word, "v" | "var" | "s" | "sel" | "b" | "back" | "l") && name.starts_with(word)
    };
    SPELLINGS
        .iter()
        .any(|spelling| spelling.0.strip_prefix(group).is_some_and(|name| is_it(name.trim_start())))
}

#[derive(Default)]
struct Parsed {
    options: Vec<(char, String)>,
    words: Vec<String>,
}

fn parse(command: &str, known: &str, text: &str) -> Result<Parsed> {
    // An expression is taken as it is, and has options only before a `--`.
    let raw = (command == "expression")
        .then(|| text.split_once("-- ").filter(|_| text.starts_with('-')).unwrap_or(("", text)));
    let (mut parsed, mut words) =
        (Parsed::default(), shell_words::split(raw.map_or(text, |raw| raw.0))?.into_iter());
    while let Some(word) = words.next() {
        let Some(name) = word.strip_prefix('-') else {
            parsed.words.push(word);
            continue;
        };
        if name == "-" {
            parsed.words.extend(words.by_ref());
            continue;
        }
        let (name, attached) = match name.strip_prefix('-') {
            Some(long) => long.split_once('=').map_or((long, None), |(long, value)| (long, Some(value))),
            None => name
                .split_at_checked(1)
                .map_or((name, None), |(short, rest)| (short, Some(rest).filter(|rest| !rest.is_empty()))),
        };
        let option =
            known.split(' ').find(|option| option.trim_end_matches('=').split('/').any(|own| own == name));
        let option = option.with_context(|| format!("`{command} {word}` is not supported"))?;
        let value = if option.ends_with('=') {
            attached.map(str::to_owned).or_else(|| words.next())
        } else {
            Some(String::new())
        };
        parsed.options.extend(
            option.chars().next().zip(Some(value.with_context(|| format!("`{word}` needs a value"))?)),
        );
    }
    parsed.words.extend(raw.map(|raw| raw.1.to_owned()));
    Ok(parsed)
}

impl Parsed {
    fn fill_any(&self, patterns: &[&str]) -> Option<String> {
        patterns.iter().find_map(|pattern| self.fill(pattern))
    }

    /// Nothing, if the pattern does not fit what was given.
    fn fill(&self, pattern: &str) -> Option<String> {
        let uses = |key: &str| {
            ["{", "{*", "{/"]
                .iter()
                .any(|start| ["}", "?}"].iter().any(|end| pattern.contains(&format!("{start}{key}{end}"))))
        };
        let takes_words = uses("") || uses("each");
        (self.options.iter().all(|option| uses(&option.0.to_string()))
            && (takes_words || self.words.is_empty()))
        .then_some(())?;
        if let Some(start) = pattern.strip_suffix("{each}") {
            let start = self.fill_parts(start).filter(|_| !self.words.is_empty())?;
            return Some(self.words.iter().map(|word| format!("{start}{word}\n")).collect());
        }
        self.fill_parts(pattern)
    }

    fn fill_parts(&self, pattern: &str) -> Option<String> {
        // Every second part stands in brackets.
        let parts = pattern.split(['[', ']']).enumerate();
        parts.map(|(index, part)| self.fill_fields(part).or((index % 2 == 1).then(String::new))).collect()
    }

    fn fill_fields(&self, part: &str) -> Option<String> {
        let value = |key: &str| Some(&self.options.iter().rfind(|option| key.starts_with(option.0))?.1);
        let field = |(index, text): (usize, &str)| match text.split_at_checked(1) {
            _ if index % 2 == 0 => Some(text.to_owned()),
            None => Some(self.words.join(" ")),
            Some(("*", "")) => Some(shell_words::join(&self.words)),
            Some(("*", key)) => Some(shell_words::quote(value(key)?).into_owned()),
            Some(("/", key)) => value(key).map(|own| {
                FORMATS.iter().find(|known| known.0 == own).map_or(own.clone(), |known| known.1.into())
            }),
            Some((key, "?")) => value(key).filter(|own| *own != "false").map(|_| String::new()),
            Some(_) => value(text).cloned(),
        };
        part.split(['{', '}']).enumerate().map(field).collect()
    }
}

fn settings(command: &str, words: &[String]) -> Result<String> {
    let lines: Vec<_> = match words.split_first().map(|(name, values)| (name.as_str(), values)) {
        Some(("target.source-map", _)) if command == "settings show" => vec!["show substitute-path".into()],
        Some(("target.source-map", paths)) => {
            let added =
                paths.chunks(2).map(|pair| format!("set substitute-path {}", shell_words::join(pair)));
            (command != "settings append")
                .then(|| "unset substitute-path".into())
                .into_iter()
                .chain(added)
                .collect()
        }
        _ if matches!(command, "settings show" | "settings clear") => {
            bail!("`{command}` takes target.source-map")
        }
        Some(("target.run-args", arguments)) => vec![format!("set args {}", shell_words::join(arguments))],
        Some(("target.env-vars", settings)) => {
            settings.iter().map(|setting| format!("set environment {setting}")).collect()
        }
        _ => bail!("of LLDB's settings, there are target.source-map, target.run-args and target.env-vars"),
    };
    Ok(lines.join("\n"))
}

/// pardb's own commands, one a line.
fn translate(group: &str, arguments: &str) -> Result<String> {
    let (word, rest) = if group == "expression" { ("", arguments) } else { split_word(arguments) };
    let own: Vec<_> = SPELLINGS
        .iter()
        .filter_map(|spelling| Some((spelling.0.strip_prefix(group)?.trim_start(), spelling)))
        .collect();
    let found = own
        .iter()
        .find(|own| own.0 == word)
        .or_else(|| own.iter().find(|own| !word.is_empty() && own.0.starts_with(word)));
    let names = || own.iter().map(|own| own.0).collect::<Vec<_>>().join(", ");
    let (command, options, patterns) =
        found.with_context(|| format!("`{group}` takes one of: {}", names()))?.1;
    let parsed = parse(command, options, rest)?;
    if *command == "thread backtrace"
        && let [thread] = &parsed.words.clone()[..]
        && thread.parse::<u32>().is_ok()
    {
        return Ok(format!(
            "thread apply {thread} {}",
            Parsed { words: Vec::new(), ..parsed }.fill_any(patterns).unwrap_or_default().trim_end()
        ));
    }
    if group == "settings" {
        return settings(command, &parsed.words);
    }
    let names = parsed.options.iter().filter(|option| option.0 == 'n');
    let filled: Option<Vec<_>> = match names.clone().count() {
        // Each name gets a command of its own.
        2.. => names
            .map(|name| {
                Parsed {
                    options: [&parsed.options[..], std::slice::from_ref(name)].concat(),
                    words: parsed.words.clone(),
                }
                .fill_any(patterns)
            })
            .collect(),
        _ => parsed.fill_any(patterns).map(|line| vec![line]),
    };
    filled.map(|lines| lines.join("\n")).with_context(|| {
        format!(
            "`{command}` lacks an option, or these do not go together; it has {}",
            options.replace('=', "")
        )
    })
}

/// The spellings of a group, with their options.
pub fn usage(group: &str) -> String {
    let own = SPELLINGS.iter().filter(|spelling| spelling.0.split(' ').next() == Some(group));
    let option = |option: &str| format!(" [-{}]", option.replace('/', "|--").replace('=', " X"));
    own.map(|(name, options, _)| {
        format!("  {name}{}\n", options.split_whitespace().map(option).collect::<String>())
    })
    .collect()
}

impl Session {
    pub(super) fn lldb(&mut self, group: &str, call: Call) -> Result<()> {
        translate(group, call.arguments)?
            .lines()
            .try_for_each(|line| self.dispatch(table::COMMANDS, "", call.with(line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_becomes_pardbs_own() {
        for (typed, own) in [
            ("breakpoint set -n f -c 'x > 1'", "break f if x > 1"),
            ("breakpoint s --file a.c --line=3 -o true -i2", "tbreak a.c:3\nignore $bpnum 2"),
            ("breakpoint set -a 0x10", "break *0x10"),
            ("breakpoint set -E c++", "catch throw"),
            ("breakpoint del 1 2", "delete 1 2"),
            ("breakpoint modify -i 4 2", "ignore 2 4"),
            ("process launch -o 'a b' -- -n '1 2'", "run -n '1 2' > 'a b'"),
            ("process launch --stop-at-entry", "start "),
            ("process attach --name app", "attach --name app"),
            ("thread backtrace -c 2 all", "backtrace all 2"),
            ("thread step-in", "step"),
            ("frame select -r -1", "up -1"),
            ("frame variable", "info args\ninfo locals"),
            ("frame variable -f hex a b", "print/x a\nprint/x b\n"),
            ("expression -f b -- a[1] - 'x'", "print/t a[1] - 'x'"),
            ("expression -a", "print -a"),
            ("image lookup -v -a $pc", "info line *$pc"),
            (
                "settings set target.source-map /a '/b c'",
                "unset substitute-path\nset substitute-path /a '/b c'",
            ),
            ("breakpoint set -n f -n g", "break f\nbreak g"),
            ("thread backtrace 2", "thread apply 2 backtrace"),
        ] {
            let (group, arguments) = split_word(typed);
            assert_eq!(translate(group, arguments).unwrap(), own, "{typed}");
        }
        for (arguments, cause) in
            [("set -r x", "not supported"), ("set -n", "needs a value"), ("set", "lacks"), ("frob", "one of")]
        {
            assert!(
                translate("breakpoint", arguments).unwrap_err().to_string().contains(cause),
                "{arguments}"
            );
        }
    }
}
