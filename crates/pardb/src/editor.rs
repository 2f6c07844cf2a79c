//! Line editing. It has a thread of its own, so that the job's news can be shown while the user types.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use crossbeam_channel::{Sender, bounded};
use logging::LogError;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, ExternalPrinter};
use session::Completion;

use crate::input::Typed;
use crate::render::{Look, paint};

const HISTORY_LIMIT: usize = 2000;

pub struct Editor {
    /// A message for each line to read, which says whether it belongs in the history.
    requests: Sender<bool>,
    prompt: Arc<Prompt>,
    printer: Option<Box<dyn ExternalPrinter>>,
}

/// The plain and the coloured text. The editor borrows them for as long as it likes, so they are never freed.
#[derive(Default)]
struct Prompt(Mutex<[&'static str; 2]>);

impl Prompt {
    fn texts(&self) -> MutexGuard<'_, [&'static str; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, text: &str) {
        if self.texts()[0] != text {
            *self.texts() = [text.to_owned(), paint(crate::render::wants_colour(), Look::Prompt, text)]
                .map(|text| &*text.leak());
        }
    }
}

impl rustyline::Prompt for Prompt {
    fn raw(&self) -> &str {
        self.texts()[0]
    }

    fn styled(&self) -> &str {
        self.texts()[1]
    }
}

struct Helper(Sender<Typed>);

impl rustyline::Helper for Helper {}
impl rustyline::highlight::Highlighter for Helper {}
impl rustyline::validate::Validator for Helper {}
impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (answer, answered) = bounded(1);
        self.0.send(Typed::Tab { line: line[..cursor].to_owned(), answer }).log_error("request completions");
        let pair = |word: String| {
            let word = crate::render::harmless(&word).into_owned();
            Pair { display: word.trim_end().to_owned(), replacement: word }
        };
        match answered.recv() {
            Ok(Completion::Words { start, words }) => Ok((start, words.into_iter().map(pair).collect())),
            Ok(Completion::Path) => FilenameCompleter::new().complete_path(line, cursor),
            Err(_) => Ok((cursor, Vec::new())),
        }
    }
}

impl Editor {
    pub fn start(typed: Sender<Typed>, history: Option<PathBuf>) -> Result<Self> {
        let config =
            Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LIMIT)?.build();
        let mut editor = rustyline::Editor::<Helper, FileHistory>::with_config(config)?;
        editor.set_helper(Some(Helper(typed.clone())));
        // A terminal without cursor control has no printer, and needs none.
        let printer = editor
            .create_external_printer()
            .ok()
            .map(|printer| Box::new(printer) as Box<dyn ExternalPrinter>);
        let ((requests, asked), prompt) = (bounded(1), Arc::<Prompt>::default());
        let shown = prompt.clone();
        std::thread::spawn(move || {
            // A home that cannot be written only costs the history.
            let history = history
                .filter(|path| path.parent().is_some_and(|folder| std::fs::create_dir_all(folder).is_ok()));
            history.as_ref().map(|path| editor.load_history(path));
            for remembers in asked {
                let answer = match editor.readline(&*shown) {
                    Ok(line) => Typed::Line(line),
                    Err(ReadlineError::Interrupted) => Typed::CtrlC,
                    Err(ReadlineError::Eof) => Typed::CtrlD,
                    Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                        Typed::Line("#".into())
                    }
                    Err(_) => return,
                };
                if let (Typed::Line(line), true) = (&answer, remembers)
                    && editor.add_history_entry(line.trim()).is_ok_and(|added| added)
                {
                    history.as_ref().map(|path| editor.append_history(path));
                }
                typed.send(answer).log_error("pass on a typed line");
            }
        });
        Ok(Self { requests, prompt, printer })
    }

    pub fn ask(&self, prompt: &str, remembers: bool) {
        self.prompt.set(prompt);
        self.requests.send(remembers).log_error("request a line");
    }

    /// The editor has measured the prompt, so the new one must take the same room.
    pub fn reword(&self, prompt: &str) {
        let width = self.prompt.texts()[0].len();
        if prompt.len() <= width {
            self.prompt.set(&format!("{prompt:width$}"));
        }
    }

    pub fn print(&mut self, text: String) -> bool {
        self.printer.as_mut().is_some_and(|printer| printer.print(text).is_ok())
    }
}
