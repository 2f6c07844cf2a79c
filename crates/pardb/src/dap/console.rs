//! The debug console, which takes commands and expressions.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use session::{Completion, LineKind};

use super::Adapter;
use super::wire::Fields;

impl Adapter {
    pub(super) fn console(&mut self, arguments: &Value) -> Result<Value> {
        let line = arguments.text("expression")?;
        match session::kind_of_line(line) {
            _ if line.contains('\n') || self.session.is_reading_commands() => self.run_console(line),
            LineKind::Command => self.run_console(line),
            LineKind::Look => self.run_in_frame(line, arguments),
            LineKind::Abbreviation => self.evaluate(arguments).or_else(|_| self.run_console(line)),
            // Only `print` may assign and call.
            LineKind::Expression => {
                self.evaluate(arguments).or_else(|_| self.run_in_frame(&format!("print {line}"), arguments))
            }
        }
    }

    /// For the group and the frame that the editor has selected.
    fn run_in_frame(&mut self, line: &str, arguments: &Value) -> Result<Value> {
        let Some((ranks, scope)) = arguments.get("frameId").and_then(|_| self.frame(arguments).ok()) else {
            return self.run_console(line);
        };
        let go = |adapter: &mut Self, way: &str| {
            (scope.callers > 0)
                .then(|| adapter.session.quietly(&format!("[{ranks}] {way} {}", scope.callers)))
                .transpose()
        };
        go(self, "up")?;
        let answer = self.run_console(&format!("[{ranks}] {line}"));
        go(self, "down").and(answer)
    }

    fn run_console(&mut self, lines: &str) -> Result<Value> {
        self.heard.borrow_mut().answer = Some(String::new());
        lines.lines().for_each(|line| self.session.execute(line));
        // It may have moved the focus, selected another thread or changed a value.
        self.threads.is_stale = true;
        self.notice_deleted_breakpoints();
        let heard = &mut *self.heard.borrow_mut();
        let answer = heard.answer.take().unwrap_or_default();
        ensure!(!std::mem::take(&mut heard.is_refusal), "{}", answer.trim_end());
        let is_open = self.session.is_reading_commands();
        let result = if is_open { "lines go to the breakpoint until `end`" } else { answer.trim_end() };
        Ok(json!({"result": result, "variablesReference": 0}))
    }

    /// Columns count the units of UTF-16.
    pub(super) fn completions(&mut self, arguments: &Value) -> Result<Value> {
        let cursor = arguments.number("column")?.saturating_sub(self.origin.column) as usize;
        let line =
            String::from_utf16_lossy(&Vec::from_iter(arguments.text("text")?.encode_utf16().take(cursor)));
        let completed = |before: &str| match self.session.complete(&format!("{before}{line}")) {
            Completion::Words { start, words } if !words.is_empty() => {
                Some((start.checked_sub(before.len())?, words))
            }
            _ => None,
        };
        let Some((start, words)) = ["", "print "].into_iter().find_map(completed) else {
            return Ok(json!({"targets": []}));
        };
        let [before, length] =
            [&line[..start], &line[start..]].map(|part| part.encode_utf16().count() as u64);
        let target = |word: String| json!({"label": word.trim_end(), "start": before + self.origin.column, "length": length});
        Ok(json!({"targets": words.into_iter().map(target).collect::<Value>()}))
    }
}
