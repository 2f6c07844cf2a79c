//! Puts reports on standard output, as text or JSON, and in the log.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use logging::LogError;
use session::{Console, JobInput, Report};

use crate::input::Input;
use crate::render::{self, Page, Text};

const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Screen {
    /// Absent where JSON is written.
    text: Option<Text>,
    log: Option<(File, Text)>,
    input: Rc<Input>,
    size: u32,
    progress: Option<String>,
    shows_progress: bool,
    /// Standard output is the job's, so text goes to standard error.
    yields_output: bool,
    page: Option<Page>,
}

/// Nobody reads on after a closed pipe. The agent then puts the job right, as after any loss of the front end.
/// But an unattended job is watched to its end, or a deadlock would go on for ever.
fn write(mut stream: impl Write, text: &str, is_unattended: bool) {
    if stream.write_all(text.as_bytes()).and_then(|()| stream.flush()).is_err() && !is_unattended {
        std::process::exit(crate::FAILURE.into());
    }
}

impl Screen {
    pub fn new(json: bool, input: Rc<Input>, yields_output: bool, page: Option<Page>) -> Self {
        if json {
            write(std::io::stdout(), &format!("{}\n", render::JSON_START), yields_output);
        }
        let shows_progress = !json
            && std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        Self {
            text: (!json).then(|| {
                Text::new(render::wants_colour() && (!yields_output || std::io::stderr().is_terminal()))
            }),
            log: None,
            input,
            size: 0,
            progress: None,
            shows_progress,
            yields_output,
            page,
        }
    }
}

impl Console for Screen {
    fn report(&mut self, report: Report) {
        match report {
            Report::Size(size) => return self.size = size,
            Report::Style(style) => return render::set_style(style),
            _ => {}
        }
        if let Some(Err(error)) = self.page.as_mut().map(|page| page.add(&report, self.size)) {
            self.page = None;
            self.report(Report::Error(format!("{error:#}")));
        }
        if matches!(report, Report::Appendix(_)) {
            return;
        }
        self.progress(None);
        if let Some((file, text)) = &mut self.log {
            file.write_all((text.render(&report, self.size) + text.end_line()).as_bytes())
                .log_error("write to the transcript");
        }
        let Some(text) = &mut self.text else {
            return write(std::io::stdout().lock(), &render::json(&report), self.yields_output);
        };
        if self.yields_output {
            // Among the job's own lines, it must be plain who speaks.
            let speaker = match report {
                Report::Note(..) | Report::Error(_) | Report::Diagnosis(_) => "pardb: ",
                Report::Stop(_) | Report::Hang(_) => "\n==== pardb ====\n",
                Report::Stacks(_) => "\nstacks:\n",
                Report::Variables { .. } => "\nlocal variables of the culprits:\n",
                Report::Output(_) => "",
                _ => "\n",
            };
            return write(std::io::stderr(), &(speaker.to_owned() + &text.render(&report, self.size)), true);
        }
        let is_error = matches!(report, Report::Error(_));
        if is_error {
            write(std::io::stdout(), text.end_line(), self.yields_output);
        }
        let rendered = text.render(&report, self.size);
        if rendered.is_empty() || self.input.print_above_prompt(|| rendered.clone() + text.end_line()) {
            return;
        }
        if is_error {
            write(std::io::stderr(), &rendered, false)
        } else {
            write(std::io::stdout().lock(), &rendered, false)
        }
    }

    fn prompt(&mut self, text: &str) {
        if self.is_terminal() {
            self.end_line();
            self.progress(None);
            self.input.prompt(text);
        }
    }

    fn end_line(&mut self) {
        self.text.iter_mut().for_each(|text| write(std::io::stdout(), text.end_line(), self.yields_output));
    }

    fn is_terminal(&self) -> bool {
        self.input.is_terminal()
    }

    fn confirm(&mut self, question: &str) -> bool {
        self.input.confirm(question)
    }

    fn input_for_job(&mut self) -> Option<JobInput> {
        let typed = self.input.for_job()?;
        // The terminal has echoed the user's newline.
        if self.is_terminal() && matches!(&typed, JobInput::Text(text) if text.ends_with(b"\n")) {
            self.text.as_mut().map(Text::end_line);
        }
        Some(typed)
    }

    fn progress(&mut self, text: Option<&str>) {
        let text = text.filter(|_| self.shows_progress && !self.text.as_ref().is_some_and(Text::is_mid_line));
        if text != self.progress.as_deref() {
            self.progress = text.map(str::to_owned);
            write(
                std::io::stderr(),
                &format!("{CLEAR_LINE}{}", text.unwrap_or_default()),
                self.yields_output,
            );
        }
    }

    fn draw(&mut self, plot: &session::Plot, path: &Path) -> Result<()> {
        render::draw(plot, path)
    }

    fn log_to(&mut self, path: Option<&Path>, append: bool) -> Result<()> {
        let open = |path: &Path| {
            let opened = File::options().create(true).write(true).append(append).truncate(!append).open(path);
            opened.with_context(|| format!("cannot write to {}", path.display()))
        };
        self.log = path.map(open).transpose()?.map(|file| (file, Text::new(false)));
        Ok(())
    }
}
