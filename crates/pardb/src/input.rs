//! Where commands come from: a person at a terminal, a stream of lines, or nowhere.

use std::cell::{Cell, RefCell};
use std::io::BufRead;
use std::path::PathBuf;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use rustix::event::{PollFd, PollFlags, Timespec};
use session::{Completion, JobInput};

use crate::editor::Editor;

/// How many lines of a stream are read ahead.
const READ_AHEAD: usize = 1024;

pub enum Typed {
    Line(String),
    Tab { line: String, answer: Sender<Completion> },
    CtrlC,
    CtrlD,
}

pub struct Input {
    /// It ends with the input.
    pub typed: Receiver<Typed>,
    editor: Option<RefCell<Editor>>,
    /// The editor is showing a prompt.
    is_prompting: Cell<bool>,
}

impl Input {
    fn new(typed: Receiver<Typed>, editor: Option<Editor>) -> Self {
        Self { typed, editor: editor.map(RefCell::new), is_prompting: Cell::new(false) }
    }

    pub fn none() -> Self {
        Self::new(bounded(0).1, None)
    }

    pub fn lines() -> Self {
        let (sender, typed) = bounded(READ_AHEAD);
        std::thread::spawn(move || {
            let mut lines = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| {
                sender.send(Typed::Line(String::from_utf8_lossy(&line).into_owned())).ok()
            })
        });
        Self::new(typed, None)
    }

    pub fn terminal(history: Option<PathBuf>) -> Result<Self> {
        let (sender, typed) = bounded(1);
        Ok(Self::new(typed, Some(Editor::start(sender, history)?)))
    }

    pub fn is_terminal(&self) -> bool {
        self.editor.is_some()
    }

    /// Shows the prompt. One that is showing already changes when it is next drawn.
    pub fn prompt(&self, prompt: &str) {
        match &self.editor {
            Some(editor) if self.is_prompting.replace(true) => editor.borrow().reword(prompt),
            Some(editor) => editor.borrow().ask(prompt, true),
            None => {}
        }
    }

    pub fn note_answered(&self) {
        self.is_prompting.set(false);
    }

    /// Writes whole lines above the prompt, if one is showing.
    pub fn print_above_prompt(&self, text: impl FnOnce() -> String) -> bool {
        let editor = self.editor.as_ref().filter(|_| self.is_prompting.get());
        editor.is_some_and(|editor| editor.borrow_mut().print(text()))
    }

    pub fn confirm(&self, question: &str) -> bool {
        let Some(editor) = &self.editor else { return true };
        loop {
            editor.borrow().ask(&format!("{question} (y or n) "), false);
            // A Tab is dropped unanswered, and then offers nothing.
            match self.typed.iter().find(|typed| !matches!(typed, Typed::Tab { .. })) {
                Some(Typed::Line(line)) if line.trim_start().starts_with(['y', 'Y']) => return true,
                Some(Typed::Line(line)) if !line.trim_start().starts_with(['n', 'N']) => {}
                Some(Typed::CtrlD) | None => return true,
                _ => return false,
            }
        }
    }

    pub fn for_job(&self) -> Option<JobInput> {
        if self.editor.is_none() {
            return match self.typed.try_recv() {
                Ok(Typed::Line(line)) => Some(JobInput::Text((line + "\n").into_bytes())),
                Err(TryRecvError::Disconnected) => Some(JobInput::End),
                _ => None,
            };
        }
        // Between prompts the terminal hands out whole lines, and an empty read is Ctrl-D.
        let (stdin, mut bytes) = (rustix::stdio::stdin(), [0; 4096]);
        let ready =
            rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default()));
        (ready == Ok(1) && !self.is_prompting.get()).then(|| match rustix::io::read(stdin, &mut bytes) {
            Ok(length @ 1..) => JobInput::Text(bytes[..length].to_vec()),
            _ => JobInput::End,
        })
    }
}
