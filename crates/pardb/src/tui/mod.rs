//! `pardb --tui`. The session keeps the main thread and fills a model. Another thread draws that and reads the keys, so the
//! screen answers whatever the session is waiting for.

mod draw;
mod keys;
mod model;
mod source;

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam_channel::{Receiver, Sender, unbounded};
use logging::LogError;
use protocol::Signal;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::execute;
use session::{Completion, Console, Overview, Report, Session};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use self::model::Model;
use crate::arguments::Arguments;

const FRAME_TIME: Duration = Duration::from_millis(25);

/// From the screen to the session.
enum Wish {
    Typed(String),
    /// A command for a key. It does not wait for the ranks.
    Key(String),
    Complete(String),
    Interrupt,
    Refresh,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Model>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Model> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        let mut model = self.lock();
        model.is_drawn = false;
        change(&mut model)
    }
}

struct Panes(Shared, Sender<Wish>);

impl Console for Panes {
    fn report(&mut self, report: Report) {
        matches!(report, Report::Stop(_)).then(|| self.1.send(Wish::Refresh));
        self.0.change(|model| model.add(&report));
    }

    fn prompt(&mut self, text: &str) {
        self.0.change(|model| model.prompt = text.into());
    }

    fn has_typist(&self) -> bool {
        true
    }

    fn progress(&mut self, text: Option<&str>) {
        self.0.change(|model| model.progress = text.map(Into::into));
    }

    fn follow(&mut self, overview: &dyn Fn() -> Overview) {
        self.0.change(|model| model.overview = overview());
    }

    fn draw(&mut self, plot: &session::Plot, path: &std::path::Path) -> Result<()> {
        crate::render::draw(plot, path)
    }
}

fn restore_terminal() {
    execute!(std::io::stdout(), DisableMouseCapture, ratatui::crossterm::cursor::Show)
        .log_error("restore the mouse and the cursor");
    ratatui::try_restore().log_error("restore the terminal");
}

/// It ends when the session has, or when the terminal is gone.
fn show(shared: &Shared, wishes: &Sender<Wish>, interrupt: &Sender<Signal>) -> Result<()> {
    let (mut terminal, mut view) = (ratatui::try_init()?, keys::View::default());
    execute!(std::io::stdout(), EnableMouseCapture)?;
    while !shared.lock().has_ended {
        if !std::mem::replace(&mut shared.lock().is_drawn, true) {
            // The session must not wait for a slow terminal, so only the drawing in memory holds the lock.
            terminal.draw(|frame| view.draw(frame, &mut shared.lock()))?;
        }
        let mut patience = FRAME_TIME;
        while event::poll(std::mem::take(&mut patience))? {
            let event = event::read()?;
            match shared.change(|model| view.handle(&event, model)) {
                Some(Wish::Interrupt) if shared.lock().is_busy => interrupt.send(Signal::INT)?,
                Some(wish) => _ = wishes.send(wish).log_error("pass on a key's command"),
                None => {}
            }
        }
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    ensure!(std::io::stdin().is_terminal() && std::io::stdout().is_terminal(), "--tui needs a terminal");
    let (shared, (wishes, wished), (interrupt, interrupts)) = (Shared::default(), unbounded(), unbounded());
    let mut session = Session::new(
        Box::new(Panes(shared.clone(), wishes.clone())),
        crate::options(arguments, interrupts, true)?,
    )?;
    // The agent puts the job right, as after any loss of the front end.
    let leave = |status: i32| -> ! {
        restore_terminal();
        std::process::exit(status)
    };
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    std::thread::spawn(move || signals.forever().next().map(|signal| leave(128 + signal)));
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        usual(panic);
        std::process::exit(crate::FAILURE.into())
    }));
    let own = shared.clone();
    let screen = std::thread::spawn(move || {
        show(&own, &wishes, &interrupt).unwrap_or_else(|_| leave(crate::FAILURE.into()))
    });
    shared.change(|model| model.is_busy = true);
    let begun = crate::begin(&mut session, arguments);
    begun.is_ok().then(|| converse(&mut session, &shared, &wished));
    let status = session.finish();
    shared.change(|model| model.has_ended = true);
    screen.join().map_err(|_| "it has panicked").log_error("end the screen's thread");
    restore_terminal();
    begun.map(|()| status as u8)
}

fn converse(session: &mut Session, shared: &Shared, wished: &Receiver<Wish>) {
    while !session.wants_to_quit() {
        // Keys that are held down come faster than the panes can be filled.
        if wished.is_empty() {
            model::refresh(session, shared);
        }
        shared.change(|model| model.is_busy = false);
        let Some(wish) = session.idle(wished) else { return };
        shared.change(|model| model.is_busy = !matches!(wish, Wish::Refresh));
        match wish {
            Wish::Typed(line) => session.execute_typed(&line),
            Wish::Key(line) => {
                let reports =
                    session.quietly(&line).unwrap_or_else(|error| vec![Report::Error(error.to_string())]);
                let is_news = |report: &&Report| {
                    matches!(report, Report::Error(_) | Report::Hang(_) | Report::BreakpointSet(_))
                };
                shared.change(|model| reports.iter().filter(is_news).for_each(|report| model.add(report)));
            }
            Wish::Complete(line) => {
                if let Completion::Words { start, words } = session.complete(&line) {
                    shared.change(|model| model.complete(&line, start, &words));
                }
            }
            Wish::Interrupt => session.interrupt_all(),
            Wish::Refresh => {}
        }
    }
}
