//! Links to front ends and to other agents. Threads do their reading and writing, so that the tracer never waits for them.

use std::io::{self, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use logging::LogError;
use protocol::{Event, Message, Request, Welcome, link};
use rustix::event::{EventfdFlags, eventfd};
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;

use crate::arrivals::Arrival;
use crate::branches::Mail;
use crate::intake::Intake;

/// With more bytes than this unsent to a front end, the job's output is left unread, which slows the job as a pipe would.
const BACKLOG_LIMIT: usize = 1 << 20;

/// The same for output that another agent has not passed on yet. A reply never has more than that ahead of it.
const WINDOW: usize = 128 << 10;

/// During a request, Ctrl-C is looked for no more often than this.
const LISTENING_REST: Duration = Duration::from_millis(5);

/// The number of whoever the agent reports to. Guests have others.
pub const HOST: u32 = 0;

/// What waits until the request under way has been answered.
pub enum Inbound {
    Request(u32, Request),
    Arrival(Arrival),
    Notice(crate::monitor::Notice),
    /// A process has appeared on a card.
    Caught(Result<Box<crate::stubs::Reached>>),
    Guest(UnixStream),
    Lost(u32),
    /// How the attempt to find a new parent has ended.
    Relinked(Option<(Wire, Box<Welcome>)>),
}

/// How other threads reach the tracer.
#[derive(Clone)]
pub struct Mailbox {
    inbound: Sender<Inbound>,
    mail: Sender<Mail>,
    /// Readable when there is either.
    pub bell: Arc<OwnedFd>,
}

impl Mailbox {
    pub fn new() -> Result<(Self, Receiver<Inbound>, Receiver<Mail>)> {
        let ((inbound, inbox), (mail, mails)) = (unbounded(), unbounded());
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into();
        Ok((Self { inbound, mail, bell }, inbox, mails))
    }

    pub fn ring(&self) {
        rustix::io::write(&*self.bell, &1u64.to_ne_bytes()).log_error("wake the agent");
    }

    pub fn post(&self, inbound: Inbound) {
        self.inbound.send(inbound).log_error("post a request to the agent");
        self.ring();
    }

    pub fn mail(&self, mail: Mail) {
        self.mail.send(mail).log_error("post a message to the agent");
        self.ring();
    }
}

/// A connection that nothing reads yet.
pub enum Wire {
    Local(UnixStream),
    /// The greetings have been exchanged.
    Remote(Box<network::Stream>),
}

/// Tells the peer when nothing more will be written.
struct LocalWriter(UnixStream);

impl Write for LocalWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LocalWriter {
    fn drop(&mut self) {
        self.0.shutdown(std::net::Shutdown::Write).log_error("close a link");
    }
}

/// The writing end of a wire. Dropping it closes the wire, after all that was sent.
pub struct Outbox {
    sender: Sender<Vec<u8>>,
    backlog: Arc<AtomicUsize>,
    /// Of a local wire. The lock keeps messages in their order.
    socket: Option<Mutex<UnixStream>>,
    pub is_remote: bool,
}

impl Wire {
    /// `hear` gets each message, and at last the error that has ended the link.
    pub fn open<T: DeserializeOwned>(
        self,
        mut hear: impl FnMut(io::Result<T>) + Send + 'static,
    ) -> Result<Outbox> {
        let (reader, outbox): (Box<dyn Read + Send>, _) = match self {
            Self::Local(socket) => (Box::new(socket.try_clone()?), Outbox::local(socket)?),
            Self::Remote(stream) => (Box::new(stream.reader), Outbox::start(stream.writer, None)),
        };
        let is_remote = outbox.is_remote;
        std::thread::spawn(move || {
            let mut reader = BufReader::new(reader);
            let mut outcome = if is_remote { Ok(()) } else { link::expect_greeting(&mut reader) };
            while outcome.is_ok() {
                outcome = link::receive(&mut reader).map(|message| hear(Ok(message)));
            }
            outcome.err().into_iter().for_each(|error| hear(Err(error)));
        });
        Ok(outbox)
    }
}

impl Outbox {
    fn local(socket: UnixStream) -> io::Result<Self> {
        link::send(&socket, &link::GREETING)?;
        Ok(Self::start(LocalWriter(socket.try_clone()?), Some(socket.into())))
    }

    fn start(mut writer: impl Write + Send + 'static, socket: Option<Mutex<UnixStream>>) -> Self {
        let ((sender, unsent), is_remote) = (unbounded::<Vec<u8>>(), socket.is_none());
        let outbox = Outbox { sender, backlog: Arc::default(), socket, is_remote };
        let backlog = outbox.backlog.clone();
        // The reader tells of a lost link.
        std::thread::spawn(move || {
            loop {
                match if is_remote {
                    unsent.recv_timeout(network::SILENCE / 5)
                } else {
                    unsent.recv().map_err(Into::into)
                } {
                    Ok(bytes) => {
                        writer.write_all(&bytes).log_error("write to a link");
                        backlog.fetch_sub(bytes.len(), SeqCst);
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        _ = writer.write_all(&link::HEARTBEAT).log_error("send a heartbeat")
                    }
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        outbox
    }

    /// `bytes` come from [`link::encode`].
    pub fn send(&self, mut bytes: Vec<u8>) {
        // Waking the writing thread takes longer than a short answer does.
        let socket = self.socket.as_ref().map(|socket| socket.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(socket) = socket.as_ref().filter(|_| self.backlog.load(SeqCst) == 0) {
            bytes.drain(
                ..rustix::net::send(&**socket, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                    .unwrap_or(0),
            );
        }
        if bytes.is_empty() {
            return;
        }
        self.backlog.fetch_add(bytes.len(), Relaxed);
        self.sender.send(bytes).log_error("queue a message");
    }
}

/// The way to a front end, perhaps through other agents. It outlasts its wire.
#[derive(Clone, Default)]
pub struct Link(Arc<Upward>);

#[derive(Default)]
struct Upward {
    outbox: RwLock<Option<Outbox>>,
    /// Bytes of output for which no credit has come.
    unpassed: AtomicUsize,
    cancelled: AtomicBool,
    front_end: OnceLock<(Mutex<Intake>, Mailbox)>,
}

impl Upward {
    fn hear(&self, heard: io::Result<Request>, number: u32, mailbox: &Mailbox) {
        if let Ok(Request::Credit(bytes)) = heard {
            // It cannot fail, since there is always a new value.
            _ = self.unpassed.fetch_update(Relaxed, Relaxed, |own| Some(own.saturating_sub(bytes)));
            return mailbox.ring();
        }
        self.cancelled.store(matches!(heard, Ok(Request::Cancel) | Err(_)), Relaxed);
        match heard {
            Ok(Request::Cancel) => mailbox.ring(),
            Ok(request) => mailbox.post(Inbound::Request(number, request)),
            Err(_) => mailbox.post(Inbound::Lost(number)),
        }
    }
}

impl Link {
    /// For the agent's own front end, whose requests the tracer reads itself: waking another thread for each would take
    /// longer than most answers do. It must call [`Self::listen`] when the socket is readable.
    pub fn connect_front_end(&self, socket: UnixStream, mailbox: Mailbox) -> Result<()> {
        let intake = Intake::new(socket.try_clone()?);
        *self.0.outbox.write().unwrap_or_else(PoisonError::into_inner) = Some(Outbox::local(socket)?);
        self.0
            .front_end
            .set((intake.into(), mailbox))
            .map_err(|_| anyhow::anyhow!("the link has a front end already"))
    }

    /// Takes in what the agent's own front end has sent, unless that was done within `rest`. Says whether more can come.
    pub fn listen(&self, rest: Duration) -> bool {
        let Some((intake, mailbox)) = self.0.front_end.get() else { return false };
        intake
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take(rest, |heard| self.0.hear(heard, HOST, mailbox))
    }

    /// What the other end says comes to `mailbox` under `number`.
    pub fn connect(&self, wire: Wire, number: u32, mailbox: Mailbox) -> Result<()> {
        self.0.unpassed.store(0, Relaxed);
        self.0.cancelled.store(false, Relaxed);
        let state = Arc::downgrade(&self.0);
        let outbox =
            wire.open(move |heard| _ = state.upgrade().map(|own| own.hear(heard, number, &mailbox)))?;
        *self.0.outbox.write().unwrap_or_else(PoisonError::into_inner) = Some(outbox);
        Ok(())
    }

    fn with_outbox<T>(&self, act: impl FnOnce(&Outbox) -> T) -> Option<T> {
        self.0.outbox.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(act)
    }

    pub fn send(&self, message: &Message) {
        if let Message::Event(Event::Output { bytes, .. }) = message {
            self.0.unpassed.fetch_add(bytes.len(), Relaxed);
        }
        let refusal = |error: io::Error| link::encode(&Message::Reply(Err(error.to_string().into())));
        if let Ok(bytes) = link::encode(message).or_else(refusal) {
            self.with_outbox(|outbox| outbox.send(bytes));
        }
    }

    pub fn tell(&self, event: Event) {
        self.send(&Message::Event(event));
    }

    pub fn is_congested(&self) -> bool {
        let is_full = |outbox: &Outbox| match outbox.is_remote {
            true => self.0.unpassed.load(Relaxed) > WINDOW,
            false => outbox.backlog.load(Relaxed) > BACKLOG_LIMIT,
        };
        self.with_outbox(is_full) == Some(true)
    }

    /// Whether another agent has passed on all the output that it was sent.
    pub fn has_caught_up(&self) -> bool {
        self.0.unpassed.load(Relaxed) == 0
    }

    /// Whether the request under way should be cut short.
    pub fn is_cancelled(&self) -> bool {
        self.listen(LISTENING_REST);
        self.0.cancelled.load(Relaxed)
    }
}
