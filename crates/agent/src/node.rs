//! The agent of a node other than the front end's: how it finds its place in the tree, and finds it again.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use network::Stream;
use protocol::{Debuggee, Hello, Placing, Welcome, link};
use ranks::{Rank, RankSet};

use crate::agent::Agent;
use crate::arrivals::accept_starters;
use crate::launch::Launched;
use crate::link::{HOST, Inbound, Wire};
use crate::listener::LocalListener;
use crate::reach::Reach;
use crate::starter::Orders;
use crate::summon;

/// The first argument of such an agent.
pub const NODE_WORD: &str = "__node";
/// Its third, if a starter has begun it. Its standard input is then the door that the starters wait at.
pub const FROM_STARTER: &str = "starter";

/// How long it tries to reach a front end that is busy, and one that has fallen silent.
const JOIN_PATIENCE: Duration = Duration::from_secs(60);
const REJOIN_PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);
/// After so many detours in vain, it insists on a place at the top.
const DETOUR_LIMIT: u32 = 5;
/// How long further starters are waited for, to tell them that there is no link.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Uplink {
    reach: Reach,
    hello: Hello,
    pub parent: String,
    pub is_cut: bool,
    /// Its work is done, so the end of its link is no loss.
    pub is_dismissed: bool,
}

impl Uplink {
    fn introduce(&self, stream: &mut Stream, patience: Duration) -> std::io::Result<Placing> {
        stream.reader.set_patience(patience)?;
        link::send(&mut stream.writer, &link::GREETING)?;
        link::expect_greeting(&mut stream.reader)?;
        link::send(&mut stream.writer, &self.hello)?;
        let placing = link::receive(&mut stream.reader)?;
        stream.reader.set_patience(network::SILENCE).map(|()| placing)
    }

    /// Asks at the top, and goes down as far as it is sent. One that has `had_link` waits for the network to come back.
    fn join(&mut self, had_link: bool) -> Result<(Wire, Box<Welcome>)> {
        let patience = if had_link { REJOIN_PATIENCE } else { JOIN_PATIENCE };
        let (deadline, mut detour, mut detours) = (Instant::now() + patience, None, 0);
        loop {
            self.hello.insists = detours >= DETOUR_LIMIT;
            let sent_to = detour.take();
            let addresses = if sent_to.is_some() { sent_to.as_slice() } else { &self.reach.addresses };
            let why = match network::dial(addresses, &self.reach.credentials) {
                Err(failure) if sent_to.is_none() && (failure.is_final || !failure.is_busy && !had_link) => {
                    bail!("it tried {failure}. Give pardb --address with one that the nodes can reach")
                }
                Err(failure) => format!("it tried {failure}"),
                Ok(mut stream) => match self.introduce(&mut stream, patience) {
                    Ok(Placing::Taken(welcome)) => return Ok((Wire::Remote(stream.into()), welcome)),
                    Ok(Placing::AskAt(address)) => {
                        detour = Some(address);
                        continue;
                    }
                    Ok(Placing::TryAgain) => "it was turned away".into(),
                    Err(error) if error.kind() == std::io::ErrorKind::Unsupported => {
                        bail!("{error}; install one version on all nodes")
                    }
                    Err(error) => format!("the link to {} broke ({})", stream.peer, error.kind()),
                },
            };
            detours += u32::from(sent_to.is_some());
            // A detour to the parent that has just hung can take all the time, and the top knows better by then.
            if sent_to.is_none() && Instant::now() >= deadline {
                bail!(why);
            }
            std::thread::sleep(PAUSE);
        }
    }
}

/// `words` are the front end's whereabouts, and who has started this agent.
pub fn serve_node(words: &[OsString]) -> Result<()> {
    let texts: Vec<_> = words.iter().filter_map(|word| word.to_str()).collect();
    let [word, origin] = texts[..] else { bail!("{NODE_WORD} is for pardb's own use") };
    let (reach, variables) = Reach::read(word)?;
    // Slurm ends a step when its tasks have ended.
    crate::system::become_daemon(origin != summon::FROM_SRUN, &variables)?;
    let mut agent = Agent::new()?;
    if origin == FROM_STARTER {
        let listener = std::io::stdin().as_fd().try_clone_to_owned()?.into();
        agent.node_lock = Some(accept_starters(listener, agent.mailbox.clone())?);
        if let Err(error) = agent.link_up(reach) {
            while let Ok(Inbound::Arrival(arrival)) = agent.inbox.recv_timeout(REFUSAL_TIME) {
                arrival.answer(Err(format!("{error:#}")));
            }
            return Ok(());
        }
    } else {
        // Two names may lead to one machine, which may be the front end's.
        let Ok(listener) = LocalListener::bind(&reach.door_name()) else {
            return summon::report(Ok(()));
        };
        agent.node_lock = Some(accept_starters(listener, agent.mailbox.clone())?);
        let linked = agent.link_up(reach);
        let is_linked = linked.is_ok();
        summon::report(linked)?;
        if !is_linked {
            return Ok(());
        }
    }
    agent.serve()
}

/// An agent for ranks that are no processes, to try the tree at sizes that no machine at hand has. `orders` is the word
/// that a starter would get.
pub fn serve_made_up(orders: &str, size: u32, ranks: Vec<(Rank, Box<dyn Debuggee>)>) -> Result<()> {
    let (reach, _) = Reach::read(&Orders::read(orders).context("bad address")?.place)?;
    let mut agent = Agent::new()?;
    agent.link_up(reach)?;
    for (number, mut rank) in ranks {
        rank.set_breakpoints(&agent.breakpoints);
        agent.take_start(&RankSet::one(number), Some(size), true);
        agent.ranks.insert(number, rank);
    }
    agent.serve()
}

impl Agent {
    fn link_up(&mut self, reach: Reach) -> Result<()> {
        let (host, port) =
            (job::host_name(), self.branches.open_door(None, &reach.credentials, &self.mailbox)?);
        let hello = Hello {
            id: format!("{host} {} {port}", std::process::id()),
            host: host.clone(),
            port,
            insists: false,
        };
        let mut uplink = Uplink { reach, hello, parent: String::new(), is_cut: true, is_dismissed: false };
        let joined = uplink
            .join(false)
            .map_err(|error| anyhow!("the agent on {host} cannot link up with pardb: {error}"))?;
        self.uplink = Some(uplink);
        self.take_place(joined)
    }

    pub fn take_place(&mut self, (wire, welcome): (Wire, Box<Welcome>)) -> Result<()> {
        let Welcome { parent, fanout, settings, breakpoints, plan, is_collapsing, evaluations } = *welcome;
        self.link.connect(wire, HOST, self.mailbox.clone())?;
        let uplink = self.uplink.as_mut().context("only a node has a place")?;
        (uplink.parent, uplink.is_cut, self.branches.fanout) = (parent, false, fanout);
        self.configure(settings);
        self.set_breakpoints(breakpoints);
        if is_collapsing {
            self.expect_collapse();
        }
        if let Some(plan) = plan {
            let released: RankSet =
                self.ranks.keys().copied().filter(|&rank| !plan.traced.contains(rank)).collect();
            if self.launched.is_none() && !evaluations.is_empty() {
                self.programs = plan.programs.iter().filter_map(|path| self.preview(path).ok()).collect();
                evaluations.iter().for_each(|query| drop(self.ask_programs(query)));
            }
            match &mut self.launched {
                Some(job) => job.plan = plan,
                None => self.launched = Some(Launched::new(None, plan, None)),
            }
            if !released.is_empty() {
                self.detach(&released);
            }
        }
        self.evaluations = evaluations;
        // Whatever was under way when the link was lost is told anew.
        self.news.forget();
        self.standing().into_iter().for_each(|event| self.link.tell(event));
        Ok(())
    }

    /// Only an agent in between may have gone, so the front end is asked for another place before the job is given up.
    pub fn lose_parent(&mut self) {
        let Some(uplink) = self.uplink.as_mut().filter(|own| !own.is_dismissed) else {
            return (self.must_end, self.is_orphaned) = (true, true);
        };
        uplink.is_cut = true;
        let (mut uplink, mailbox) = (uplink.clone(), self.mailbox.clone());
        std::thread::spawn(move || mailbox.post(Inbound::Relinked(uplink.join(true).ok())));
        // Each finds a new place by itself.
        self.held.forget(&self.branches.ranks());
        self.branches.drop_all();
    }
}
