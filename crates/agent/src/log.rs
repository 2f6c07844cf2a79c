//! The agents' logs, which travel up the tree to the front end's file.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};
use protocol::{Event, LogSettings};

use crate::agent::Agent;

/// With more lines than this unsent, further ones are dropped.
const QUEUE_LIMIT: usize = 10_000;

pub enum Log {
    /// In the front end's own agent.
    File(File),
    /// In the others. Any thread may log, and the event loop sends the lines.
    Queue(Receiver<Vec<u8>>),
}

struct QueueWriter(Sender<Vec<u8>>);

impl Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.0.try_send(line.to_vec()).map_err(std::io::Error::other)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Agent {
    pub fn start_log(&mut self, settings: &LogSettings) -> Result<()> {
        let source = format!("agent@{}[{}]", job::host_name(), std::process::id());
        if self.uplink.is_some() {
            let (sender, receiver) = bounded(QUEUE_LIMIT);
            logging::start_log(&settings.filter, source, QueueWriter(sender))?;
            self.log = Some(Log::Queue(receiver));
        } else {
            let file = logging::open_log(settings.file.as_deref())?;
            logging::start_log(&settings.filter, source, file.try_clone()?)?;
            self.log = Some(Log::File(file));
        }
        tracing::info!("the agent has started its log");
        Ok(())
    }

    pub fn send_queued_log(&self) {
        if let Some(Log::Queue(queue)) = &self.log
            && !queue.is_empty()
        {
            self.link.tell(Event::Log(queue.try_iter().flatten().collect()));
        }
    }

    /// For the lines of a branch.
    pub fn forward_log(&mut self, lines: Vec<u8>) {
        match &mut self.log {
            // A failure to log cannot be logged.
            Some(Log::File(file)) => _ = file.write_all(&lines),
            Some(Log::Queue(_)) => self.link.tell(Event::Log(lines)),
            None => {}
        }
    }
}
