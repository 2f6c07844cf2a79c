//! A source file with its colours.

use std::sync::Arc;

use anyhow::Result;
use ratatui::style::{Color, Style};
use ratatui::text::Span;
use synoptic::{Highlighter, TokOpt};

use crate::render::harmless;

const TAB_WIDTH: usize = 4;
/// A longer file is shown without colours.
const COLOURED_LIMIT: usize = 50_000;

pub struct Source {
    /// As the debug information names it.
    pub file: Arc<str>,
    pub lines: Vec<Vec<Span<'static>>>,
}

fn fortran() -> Highlighter {
    let words = "allocatable|allocate|call|case|character|complex|contains|cycle|deallocate|dimension|do|else|end|exit|function|if|implicit|\
        integer|intent|interface|logical|module|none|parameter|pointer|print|program|read|real|return|select|stop|subroutine|then|type|use|while|write";
    let mut rules = Highlighter::new(TAB_WIDTH);
    rules.keyword("comment", "(!.*)$");
    rules.keyword("string", r#"("[^"]*"|'[^']*')"#);
    rules.keyword("keyword", &format!(r"(?i)\b({words})\b"));
    rules.keyword("digit", r"\b(\d[\d.]*)");
    rules
}

fn coloured(token: TokOpt) -> Span<'static> {
    let TokOpt::Some(text, kind) = token else { return Span::raw(token.text().clone()) };
    let style = match kind.as_str() {
        "comment" => Style::new().fg(Color::DarkGray),
        "string" | "character" | "header" => Style::new().fg(Color::Green),
        "keyword" | "macro" | "type" | "attribute" => Style::new().fg(Color::Magenta),
        "digit" | "boolean" => Style::new().fg(Color::Cyan),
        "function" => Style::new().fg(Color::Yellow),
        _ => Style::new(),
    };
    Span::styled(text, style)
}

impl Source {
    pub fn new(file: Arc<str>, lines: Result<Vec<String>>) -> Self {
        let lines = lines.unwrap_or_else(|error| vec![error.to_string()]);
        let lines: Vec<_> = lines.iter().map(|line| harmless(line).into_owned()).collect();
        let rules = match file.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
            _ if lines.len() > COLOURED_LIMIT => None,
            "py" => synoptic::from_extension("py", TAB_WIDTH),
            ending if ending.starts_with('f') => Some(fortran()),
            _ => synoptic::from_extension("cpp", TAB_WIDTH),
        };
        let mut rules = rules.unwrap_or_else(|| Highlighter::new(TAB_WIDTH));
        rules.run(&lines);
        let lines = lines
            .iter()
            .enumerate()
            .map(|(index, line)| rules.line(index, line).into_iter().map(coloured).collect());
        Self { file, lines: lines.collect() }
    }
}
