//! A launcher of made-up ranks, for trying pardb at sizes that no machine at hand has. Each node is a process with a real
//! agent, so the session, the links, the tree and the merging are all real.
//!
//!     pardb --address 127.0.0.1 mpiexec_simulated --nodes=1000 --per-node=100 [--cyclic] /bin/true
//!
//! The ranks of one parity go through `update_even`, and the others through `update_odd`, but for one that is in
//! `write_checkpoint`. `dt` is the same in all but that one, and `energy` differs in all: it is `rank * 2.5`, but NaN in one
//! rank and off by one in another. `noise` follows no pattern. The ranks stop at any breakpoint. With none, two of them
//! wait for each other, and the rest for those two.

use std::collections::BTreeMap;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use protocol::mpi::{Call, Channel, Collective, Comm, Kind, Needs, Operation, Posture, Pulse, Record, Tally};
use protocol::{
    Answer, Breakpoint, Debuggee, Ending, Frame, Happening, Place, Query, Reason, Resume, Settings, Slot,
    Stack, Value, Variable, VariableKind,
};
use ranks::{Rank, RankSet};

struct MadeUp {
    rank: Rank,
    size: u32,
    line: u32,
    breakpoint: Option<u32>,
    is_running: bool,
    /// Why it will stop at the next tick, and why it has.
    coming: Option<Reason>,
    news: Option<Reason>,
}

fn frame(function: &str, line: u32) -> Frame {
    let (file, module) = (Some("/made/up/solver.c".into()), Some("/made/up/solver".into()));
    Frame { function: Some(function.into()), file, line: Some(line), module, ..Frame::default() }
}

impl MadeUp {
    /// The one that is elsewhere, the one with a NaN, and the one that is off by one.
    fn odd_ones(&self) -> [Rank; 3] {
        [self.size / 3, self.size / 2 + 1, self.size / 4 * 3]
    }

    /// Innermost first.
    fn frames(&self) -> Vec<Frame> {
        let function = match self.rank % 2 {
            _ if self.rank == self.odd_ones()[0] => "write_checkpoint",
            0 => "update_even",
            _ => "update_odd",
        };
        vec![
            frame(function, self.line),
            frame("advance", 60 + self.rank % 2),
            frame("solve", 74),
            frame("main", 88),
        ]
    }

    fn value(&self, name: &str) -> Result<Value> {
        let [elsewhere, tainted, dissenter] = self.odd_ones();
        let number = match name {
            "rank" => self.rank.into(),
            "dt" if self.rank == elsewhere => 0.002,
            "dt" => 0.001,
            "energy" if self.rank == tainted => f64::NAN,
            "energy" => f64::from(self.rank) * 2.5 + f64::from(self.rank == dissenter),
            "noise" => f64::from(self.rank).sin(),
            _ => bail!("there is no symbol `{name}`"),
        };
        Ok(Value::Scalar(number.to_string().to_lowercase()))
    }

    fn arguments(&self, depth: u32) -> Result<Vec<Answer>> {
        let argument = |(index, name): (u32, &str)| {
            let slot = Slot { thread: 1, depth, kind: VariableKind::Argument, index, name: name.into() };
            Ok(Answer::Variable(Variable { slot, value: self.value(name)? }))
        };
        (0..).zip(["rank", "dt"]).map(argument).collect()
    }

    /// The rank that it waits for, if it is one of the two.
    fn partner(&self) -> Option<Rank> {
        let [one, _, other] = self.odd_ones();
        [(one, other), (other, one)].into_iter().find(|pair| pair.0 == self.rank).map(|pair| pair.1)
    }

    fn pulse(&self) -> Pulse {
        let still_for = Duration::from_secs(9) + Duration::from_micros(self.rank.into());
        Pulse { progress: 700, polls: 0, is_waiting: true, still_for }
    }

    /// Each has exchanged messages with its two neighbours, so no two records are equal.
    fn record(&self) -> Record {
        let (tally, place) = (Tally { count: 40, tags: 0, squares: 0 }, frame("advance", 65));
        let channel = |peer| {
            (
                (peer % self.size, 0),
                Channel { sent: tally, received: tally, last_send: Some((0, frame("advance", 58))) }.into(),
            )
        };
        let collectives = 9 + u64::from(self.partner().is_none());
        let reduction = Collective { call: "MPI_Allreduce".into(), root: None, frame: place.clone() };
        let world = Comm {
            name: "MPI_COMM_WORLD".into(),
            members: RankSet::below(self.size),
            collectives,
            recent: (7..=collectives).map(|number| (number, reduction.clone().into())).collect(),
            channels: [self.rank + 1, self.rank + self.size - 1].map(channel).into(),
            ..Comm::default()
        };
        let common = Operation {
            comm: Some(1),
            count: 1,
            bytes: Some(8),
            frame: place.clone(),
            ..Operation::default()
        };
        let operation = match self.partner() {
            Some(peer) => Operation {
                call: "MPI_Recv".into(),
                kind: Kind::Receive,
                peer: Some(peer),
                tag: Some(7),
                class: 7,
                ..common
            },
            None => Operation {
                call: reduction.call,
                kind: Kind::Collective(Needs::All),
                ordinal: collectives,
                ..common
            },
        };
        let call =
            Call { name: operation.call.clone(), frame: place, operations: vec![0], ..Call::default() };
        Record {
            pulse: self.pulse(),
            comms: [(1, world.into())].into(),
            operations: vec![operation],
            calls: vec![call],
            ..Record::default()
        }
    }
}

impl Debuggee for MadeUp {
    fn poll(&mut self) -> Option<Happening> {
        self.is_running &= self.news.is_none();
        self.news.take().map(Happening::Stopped)
    }

    fn tick(&mut self) {
        self.news = self.news.take().or(self.coming.take());
    }

    fn pids(&self) -> Vec<u32> {
        Vec::new()
    }

    fn is_running(&self) -> bool {
        self.is_running
    }

    fn is_still(&self) -> bool {
        true
    }

    fn pause(&mut self, _: bool) {}

    fn interrupt(&mut self) {
        (self.coming, self.news) = (None, self.is_running.then_some(Reason::Interrupt));
    }

    fn resume(&mut self, how: &Resume) -> Result<()> {
        self.is_running = true;
        self.coming = match how {
            Resume::Continue => self.breakpoint.map(|id| Reason::Breakpoint(vec![id])),
            _ => Some(Reason::Step),
        };
        self.line = if *how == Resume::Continue { 20 } else { self.line + 1 };
        Ok(())
    }

    fn configure(&mut self, _: &Settings) {}

    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) {
        self.breakpoint = breakpoints.first().map(|own| own.id);
        self.coming = self.breakpoint.filter(|_| self.is_running).map(|id| Reason::Breakpoint(vec![id]));
    }

    fn guard(&mut self, _: bool) {}

    fn ask(&mut self, _: Option<u32>, query: &Query, _: &dyn Fn() -> bool) -> Result<Vec<Answer>> {
        let one = match query {
            Query::Where | Query::WhereBriefly | Query::Variables(_) => {
                let frame = self.frames().swap_remove(0);
                let place =
                    Place { thread: 1, selected: true, helper: false, frame, call: None, instruction: None };
                return Ok([vec![Answer::Place(place)], self.arguments(0)?].concat());
            }
            Query::Backtrace(_) => {
                let stack = Stack {
                    thread: 1,
                    helper: false,
                    frames: self.frames(),
                    first_level: 0,
                    selected_level: 0,
                    cut: None,
                };
                return Ok([vec![Answer::Stack(stack)], self.arguments(3)?].concat());
            }
            Query::Locate { .. } | Query::Similar { .. } => return Ok(Vec::new()),
            Query::Evaluate(request) => Answer::Value(self.value(&request.expression)?),
            Query::Waiting => Answer::Truth(self.coming.is_none()),
            Query::Pulse => Answer::Pulse(self.pulse()),
            Query::Record { .. } => Answer::Record(Ok(self.record().into())),
            Query::Posture => Answer::Posture(Posture {
                frame: frame("advance", 65),
                call: Some(if self.partner().is_some() { "MPI_Recv" } else { "MPI_Allreduce" }.into()),
                is_collective: self.partner().is_none(),
                is_in_recorded_call: true,
                own_threads: 1,
                ..Posture::default()
            }),
            _ => bail!("a made-up rank cannot answer that"),
        };
        Ok(vec![one])
    }

    fn detach(&mut self) {}

    fn kill(&mut self) {
        self.news = Some(Reason::Ended(Ending::Killed(protocol::Signal::KILL)));
    }
}

fn main() -> Result<ExitCode> {
    let words: Vec<_> = std::env::args().collect();
    let options: BTreeMap<_, _> = words
        .iter()
        .filter_map(|word| word.strip_prefix("--"))
        .map(|own| own.split_once('=').unwrap_or((own, "")))
        .collect();
    let number = |name| {
        options
            .get(name)
            .and_then(|text| text.parse::<u32>().ok())
            .with_context(|| format!("--{name}=N is needed"))
    };
    let (nodes, each) = (number("nodes")?, number("per-node")?);
    let Ok(node) = number("node") else {
        let start = |node| {
            Command::new(std::env::current_exe()?).arg(format!("--node={node}")).args(&words[1..]).spawn()
        };
        let children: Vec<_> = (0..nodes).map(start).collect::<Result<_, _>>()?;
        let statuses: Vec<_> =
            children.into_iter().map(|mut child| child.wait()).collect::<Result<_, _>>()?;
        return Ok(u8::from(statuses.iter().any(|status| !status.success())).into());
    };
    let orders =
        words.iter().skip_while(|word| *word != agent::STARTER_WORD).nth(1).context("put pardb in front")?;
    let made_up = |place| {
        let rank = if options.contains_key("cyclic") { place * nodes + node } else { node * each + place };
        let own = MadeUp {
            rank,
            size: nodes * each,
            line: 20,
            breakpoint: None,
            is_running: true,
            coming: None,
            news: None,
        };
        (rank, Box::new(own) as Box<dyn Debuggee>)
    };
    agent::serve_made_up(orders, nodes * each, (0..each).map(made_up).collect()).map(|()| ExitCode::SUCCESS)
}
