//! The agents that report to this one. Requests go down to them, and their answers and news are merged on the way up.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use logging::LogError;
use network::{Credentials, Door, Stream};
use protocol::{Answer, Event, Hello, Message, Placing, Reason, Request, Welcome, link};
use ranks::{Groups, RankSet};

use crate::agent::Agent;
use crate::link::{Mailbox, Outbox, Wire};

/// How many agents report to one. Further ones are sent on to those.
const FANOUT: usize = 32;

/// How long an agent that is alive gets to answer after Ctrl-C, and to clear up at the end.
const CANCEL_PATIENCE: Duration = Duration::from_secs(1);
const PARTING_PATIENCE: Duration = Duration::from_secs(15);

/// What is dealt with at once, even while a request is under way.
pub enum Mail {
    Knock(Box<Stream>, Hello),
    Said(u32, io::Result<Message>),
    Complaint(String),
}

struct Branch {
    outbox: Outbox,
    hello: Hello,
    /// Where it takes further agents. The agent of a `pardb run` that was joined takes none.
    door: Option<SocketAddr>,
    /// The traced ranks that are alive there, and below.
    ranks: RankSet,
    /// How many requests it has yet to answer.
    unanswered: u32,
    /// If the request under way waits for it: how many replies come before the right one.
    awaited: Option<u32>,
}

pub struct Branches {
    all: BTreeMap<u32, Branch>,
    last_number: u32,
    door: Option<Door>,
    pub fanout: usize,
    /// How many agents have been sent on.
    turn: usize,
    /// Of the request under way.
    answers: Groups<Answer>,
    refusal: Option<protocol::Error>,
}

impl Default for Branches {
    fn default() -> Self {
        let chosen = std::env::var("PARDB_FANOUT").ok().and_then(|text| text.parse().ok());
        Self {
            all: BTreeMap::new(),
            last_number: 0,
            door: None,
            fanout: chosen.unwrap_or(FANOUT).max(1),
            turn: 0,
            answers: Groups::default(),
            refusal: None,
        }
    }
}

impl Branches {
    /// Gives the port.
    pub fn open_door(
        &mut self,
        place: Option<SocketAddr>,
        credentials: &Credentials,
        mailbox: &Mailbox,
    ) -> Result<u16> {
        let mailbox = mailbox.clone();
        let door = Door::open(place, credentials, move |mut stream| {
            let greeted = link::send(&mut stream.writer, &link::GREETING)
                .and_then(|()| link::expect_greeting(&mut stream.reader));
            match greeted.and_then(|()| link::receive(&mut stream.reader)) {
                Ok(hello) => mailbox.mail(Mail::Knock(stream.into(), hello)),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    mailbox.mail(Mail::Complaint(format!("{error}, which is on the node at {}", stream.peer)))
                }
                Err(_) => {}
            }
        })?;
        Ok(self.door.insert(door).port())
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn ranks(&self) -> RankSet {
        RankSet::union_of(self.all.values().map(|branch| &branch.ranks))
    }

    pub fn forget_ranks(&mut self, ranks: &RankSet) {
        self.all.values_mut().for_each(|branch| branch.ranks.remove(ranks));
    }

    pub fn is_awaiting(&self) -> bool {
        self.all.values().any(|branch| branch.awaited.is_some())
    }

    /// Sends a request to those that it concerns. Unless it is `awaited`, the replies are dropped.
    pub fn forward(&mut self, request: &Request, awaited: bool) {
        let concerns = |branch: &&mut Branch| match request {
            Request::Ask { ranks, .. } => branch.ranks.overlaps(ranks),
            Request::ReadSource { rank, .. } => rank.is_some_and(|rank| branch.ranks.contains(rank)),
            // The nodes of a job that was joined are its own agent's to dismiss.
            Request::Dismiss => branch.door.is_some(),
            _ => true,
        };
        let mut concerned = self.all.values_mut().filter(concerns).peekable();
        let Some(Ok(bytes)) = concerned.peek().map(|_| link::encode(request)) else { return };
        for branch in concerned {
            branch.awaited = branch.awaited.or(awaited.then_some(branch.unanswered));
            branch.unanswered += 1;
            branch.outbox.send(bytes.clone());
        }
    }

    /// Sends what has no reply.
    fn nudge(branch: &Branch, request: &Request) {
        link::encode(request).into_iter().for_each(|bytes| branch.outbox.send(bytes));
    }

    pub fn credit(&self, number: u32, bytes: usize) {
        self.all.get(&number).inspect(|branch| Self::nudge(branch, &Request::Credit(bytes)));
    }

    /// They find out by the end of their links.
    pub fn drop_all(&mut self) {
        self.all.clear();
    }

    pub fn add(
        &mut self,
        wire: Wire,
        hello: Hello,
        door: Option<SocketAddr>,
        mailbox: &Mailbox,
    ) -> Result<&Outbox> {
        self.last_number += 1;
        let (number, mailbox) = (self.last_number, mailbox.clone());
        let outbox = wire.open(move |heard| mailbox.mail(Mail::Said(number, heard)))?;
        let branch = Branch { outbox, hello, door, ranks: RankSet::default(), unanswered: 0, awaited: None };
        Ok(&self.all.entry(number).or_insert(branch).outbox)
    }
}

impl Agent {
    /// Forwards a request, and waits for its replies.
    pub fn relay(&mut self, request: &Request) -> Result<Groups<Answer>> {
        self.branches.forward(request, true);
        self.gather_replies(request)
    }

    pub fn gather_replies(&mut self, request: &Request) -> Result<Groups<Answer>> {
        let is_parting = matches!(request, Request::Kill | Request::Dismiss);
        let mut deadline = is_parting.then(|| Instant::now() + PARTING_PATIENCE);
        while self.branches.is_awaiting() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            if deadline.is_none() && self.asker().is_none_or(|link| link.is_cancelled()) {
                deadline = Some(Instant::now() + CANCEL_PATIENCE);
                let awaited = self.branches.all.values().filter(|branch| branch.awaited.is_some());
                awaited.for_each(|branch| Branches::nudge(branch, &Request::Cancel));
            }
            self.wait();
        }
        let Branches { all, answers, refusal, .. } = &mut self.branches;
        for branch in all.values_mut() {
            if let (Some(_), Request::Ask { ranks, .. }) = (branch.awaited.take(), request) {
                answers.add(
                    &branch.ranks.intersection(ranks),
                    Answer::Error(format!("{} has not answered", branch.hello.host).into()),
                );
            }
        }
        let answers = std::mem::take(answers);
        refusal.take().map_or(Ok(answers), |refusal| Err(anyhow!(refusal)))
    }

    /// Closes the port, and lets the agents go.
    pub fn dismiss(&mut self) {
        self.branches.door = None;
        self.relay(&Request::Dismiss).log_error("dismiss the other agents");
        self.branches.drop_all();
        self.node_lock = None;
    }

    pub fn read_mail(&mut self, mail: Mail) {
        match mail {
            Mail::Knock(stream, hello) => self.place(stream, hello),
            Mail::Complaint(text) => self.news.note(&RankSet::default(), true, text),
            Mail::Said(number, Err(error)) => self.lose(number, &error),
            Mail::Said(number, Ok(Message::Event(event))) => self.hear(number, event),
            Mail::Said(number, Ok(Message::Reply(reply))) => {
                let Some(branch) = self.branches.all.get_mut(&number) else { return };
                branch.unanswered = branch.unanswered.saturating_sub(1);
                match (branch.awaited.take(), reply) {
                    (Some(0), Ok(answers)) => self.branches.answers.merge(answers),
                    (Some(0), Err(refusal)) => self.branches.refusal = Some(refusal),
                    (earlier, _) => branch.awaited = earlier.map(|count| count - 1),
                }
            }
        }
    }

    fn place(&mut self, mut stream: Box<Stream>, hello: Hello) {
        let known = self.branches.all.iter().find(|own| own.1.hello.id == hello.id).map(|own| *own.0);
        known.inspect(|&number| self.lose(number, &ErrorKind::ConnectionReset.into()));
        let doors: Vec<_> = self.branches.all.values().filter_map(|branch| branch.door).collect();
        let elsewhere = match () {
            // One that has no way up itself could end up below the newcomer.
            () if self.branches.door.is_none() || self.uplink.as_ref().is_some_and(|own| own.is_cut) => {
                Placing::TryAgain
            }
            () if doors.len() >= self.branches.fanout && !hello.insists => {
                self.branches.turn += 1;
                Placing::AskAt(doors[self.branches.turn % doors.len()])
            }
            () => {
                self.adopt(stream, hello).log_error("accept an agent");
                return;
            }
        };
        link::send(&mut stream.writer, &elsewhere).log_error("redirect an agent");
    }

    fn adopt(&mut self, stream: Box<Stream>, hello: Hello) -> Result<()> {
        let welcome = Welcome {
            parent: job::host_name(),
            fanout: self.branches.fanout,
            settings: self.settings.clone(),
            breakpoints: self.breakpoints.clone(),
            plan: self.launched.as_ref().map(|job| job.plan.clone()),
            is_collapsing: self.is_collapsing,
            evaluations: self.evaluations.clone(),
        };
        let (welcome, door) =
            (link::encode(&Placing::Taken(welcome.into()))?, SocketAddr::new(stream.peer, hello.port));
        self.branches
            .add(Wire::Remote(stream), hello, Some(door), &self.mailbox)
            .map(|outbox| outbox.send(welcome))
    }

    fn lose(&mut self, number: u32, error: &io::Error) {
        let Some(Branch { hello, ranks, .. }) = self.branches.all.remove(&number) else { return };
        tracing::info!(host = hello.host, %error, "a link to an agent has ended");
        let why = match error.kind() {
            ErrorKind::WouldBlock => format!("has been silent for {} seconds", network::SILENCE.as_secs()),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => "has gone".into(),
            _ => format!("cannot be heard ({error})"),
        };
        self.take_stops(
            [(ranks, Reason::Lost(format!("pardb's agent on {} {why}", hello.host)))].into_iter().collect(),
        );
    }

    fn hear(&mut self, number: u32, event: Event) {
        if let Event::Started { ranks, traced: true, .. } = &event {
            // They may have come back by another way, before the loss of the old one shows.
            for (&own, branch) in &mut self.branches.all {
                if own == number { branch.ranks.add(ranks) } else { branch.ranks.remove(ranks) }
            }
        }
        let Some(branch) = self.branches.all.get_mut(&number) else { return };
        match event {
            Event::Started { ranks, size, traced } => self.take_start(&ranks, size, traced),
            Event::Stopped(stops) => {
                let stops = stops.within(&branch.ranks);
                branch.ranks.remove(&stops.ranks_where(Reason::is_gone));
                self.take_stops(stops);
            }
            Event::Output { rank, stream, bytes } => self.news.add_output(Some(number), rank, stream, bytes),
            Event::Note(ranks, text) => self.news.note(&ranks, false, text),
            Event::Failure(ranks, text) => self.news.note(&ranks, true, text),
            Event::LastHits(hits) => self.news.last_hits.merge(hits),
            Event::Findings(findings) => self.news.add_findings(findings),
            Event::Log(lines) => self.forward_log(lines),
            Event::WorldRank { rank, world_rank } => self.collect_world_rank(rank, world_rank),
            Event::Progress(_) | Event::InputWanted(_) => self.link.tell(event),
            // These come from the agent of a job that was joined.
            Event::Resumed(_) | Event::Guest(_) | Event::JobEnded(_) | Event::StepStarted { .. } => {
                if matches!(event, Event::JobEnded(_) | Event::StepStarted { .. }) {
                    branch.ranks = RankSet::default();
                }
                self.tell_news(true);
                self.link.tell(event);
            }
        }
    }
}
