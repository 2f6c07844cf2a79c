//! Looks for the user's running jobs on this node, and for the `pardb run` that has one of them.

use std::os::unix::net::UnixStream;

use protocol::{Answer, Clue, Hello, RankProcess, Selection, Sighting, link};
use ranks::Groups;
use recorder::monitor::{CONFIG_VARIABLE, Mode};

use crate::agent::Agent;
use crate::link::Wire;
use crate::listener::check_peer;
use crate::node::NODE_WORD;

/// As [`Sighting::tracer`].
fn describe_supervisor(pid: u32) -> Option<String> {
    let agent = job::find_supervisor(pid)?;
    // An agent that has outlived its front end, or has detached, is in charge of nothing.
    let is_in_charge = || job::tracer_of(pid).is_some() || connect_as_guest(&agent.to_string()).is_some();
    match &job::words_of(agent)[..] {
        [_, word, ..] if word == job::AGENT_WORD && is_in_charge() => Some(String::new()),
        [_, word, place, ..] if word == NODE_WORD && (job::tracer_of(pid).is_some() || is_monitored(pid)) => {
            Some(place.split('@').next()?.to_owned())
        }
        _ => None,
    }
}

fn is_monitored(pid: u32) -> bool {
    job::variable_of(pid, CONFIG_VARIABLE)
        .is_some_and(|config| config.as_bytes().first() == Some(&(Mode::Monitored as u8)))
}

fn connect_as_guest(name: &str) -> Option<UnixStream> {
    let socket = UnixStream::connect_addr(&link::guest_door(name).ok()?).ok()?;
    check_peer(&socket).ok()?;
    Some(socket)
}

impl Agent {
    pub fn discover(&mut self, clue: &Clue) -> Groups<Answer> {
        self.sighted = job::sightings(if let Clue::Name(name) = clue { Some(name) } else { None });
        let sighting = |own: &job::Sighted| {
            let fits_clue = match clue {
                Clue::Name(_) => own.has_name,
                Clue::Slurm(id) => own
                    .slurm_step
                    .as_ref()
                    .is_some_and(|step| step == id || step.starts_with(&format!("{id}."))),
                Clue::Ports(ports) => own.ports.iter().any(|port| ports.contains(port)),
                Clue::Tag(tag) => own.tag == *tag,
            };
            let sighting = Sighting {
                tag: own.tag.clone(),
                size: own.found.size,
                program: own.program.clone(),
                fits_clue,
                uses_mpi: own.uses_mpi,
                tracer: own.found.ranks.values().find_map(|&pid| describe_supervisor(pid)),
            };
            (own.found.ranks.keys().copied().collect(), Answer::Job(sighting))
        };
        self.sighted.iter().map(sighting).collect()
    }

    /// Those of this node.
    pub fn selected(&self, selection: &Selection) -> Vec<RankProcess> {
        match selection {
            Selection::Processes(processes) => {
                processes.iter().copied().filter(|_| self.uplink.is_none()).collect()
            }
            Selection::Job(tag, ranks) => {
                let parts = self.sighted.iter().filter(|own| own.tag == *tag).map(|own| &own.found);
                let all = parts.flat_map(|own| {
                    own.ranks.iter().map(|(&rank, &pid)| RankProcess { rank, pid, size: own.size })
                });
                all.filter(|process| ranks.contains(process.rank)).collect()
            }
        }
    }

    /// Says whether the job's own agent is on this node. That is then a branch like any other.
    pub fn find_host(&mut self, tag: String, fingerprints: &[String]) -> bool {
        self.is_guest = true;
        let here = self.selected(&Selection::Job(tag, ranks::RankSet::all()));
        let by_pid =
            here.iter().find_map(|process| job::find_supervisor(process.pid)).map(|pid| pid.to_string());
        let Some(socket) = by_pid.iter().chain(fingerprints).find_map(|name| connect_as_guest(name)) else {
            return false;
        };
        let hello = Hello { id: String::new(), host: job::host_name(), port: 0, insists: false };
        self.branches.add(Wire::Local(socket), hello, None, &self.mailbox).is_ok()
    }
}
