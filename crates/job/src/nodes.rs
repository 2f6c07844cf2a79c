//! Finds the other nodes of a running job, from what this one shows of it.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;

use crate::discover::is_daemon;
use crate::launcher::Launcher;
use crate::processes::{ProcessTree, live_path, ports, read_arguments, read_variable, variable_of, words_of};
use crate::{hosts, slurm};

#[derive(Default)]
pub struct Whereabouts {
    pub hosts: BTreeSet<String>,
    /// The allocation that it runs in.
    pub slurm_job: Option<String>,
    /// Its step, if `srun` is the launcher.
    pub slurm_step: Option<String>,
    /// Its launcher's ends of the connections to the daemons.
    pub ports: Vec<u16>,
}

/// The machine that an ssh command line goes to.
fn destination(words: &[String]) -> Option<String> {
    let mut words = words.iter().skip(1);
    loop {
        let word = words.next()?;
        match word.strip_prefix('-') {
            Some(letter) if letter.len() == 1 && "BbcDEeFIiJLlmOoPpQRSWw".contains(letter) => {
                words.next()?;
            }
            Some(_) => {}
            None => return word.rsplit('@').next().map(str::to_owned),
        }
    }
}

/// `pid` is a launcher, a process above one, or a rank.
pub fn whereabouts(pid: u32) -> Result<Whereabouts> {
    let tree = ProcessTree::read();
    let launcher_of = |own: u32| Some((own, Launcher::from_path(tree.name(own)?.as_ref())?));
    let above = || {
        tree.ancestors(pid)
            .find(|&own| is_daemon(&tree, own))
            .into_iter()
            .flat_map(|own| tree.ancestors(own).chain([own]))
    };
    let found = tree.family(pid).into_iter().find_map(launcher_of).or_else(|| above().find_map(launcher_of));
    let get = |name: &str| variable_of(found.map_or(pid, |own| own.0), name);
    let mut whereabouts = Whereabouts { slurm_job: get("SLURM_JOB_ID"), ..Whereabouts::default() };
    let Some((pid, launcher)) = found else { return Ok(whereabouts) };
    if tree.name(pid) == Some("srun") {
        let step = slurm::step_of(pid)?;
        whereabouts.slurm_job = step.split('.').next().map(str::to_owned);
        whereabouts.slurm_step = Some(step);
        return Ok(whereabouts);
    }
    let [path, directory] =
        ["exe", "cwd"].map(|name| fs::read_link(live_path(pid, name)).unwrap_or_default());
    let words = read_arguments(pid);
    for context in words.get(1..).unwrap_or_default().split(|word| word == ":") {
        whereabouts.hosts.extend(hosts::in_options(launcher, context, &directory));
    }
    if whereabouts.hosts.is_empty() {
        whereabouts.hosts = hosts::by_default(&path, &directory, |name| read_variable(pid, name));
    }
    // A host file may have changed since.
    let links = tree.children(pid).iter().filter(|&&own| matches!(tree.name(own), Some("ssh" | "rsh")));
    whereabouts.hosts.extend(links.filter_map(|&own| destination(&words_of(own))));
    whereabouts.ports = ports(pid, true);
    Ok(whereabouts)
}

/// The processes that would be the agent, if `pid` were a `pardb run` or the launcher of one.
pub fn agents_near(pid: u32) -> Vec<u32> {
    let tree = ProcessTree::read();
    let near = tree.ancestors(pid).chain(tree.family(pid));
    near.filter(|&own| words_of(own).get(1).is_some_and(|word| word == AGENT_WORD)).collect()
}

/// The first argument of the front end's own agent.
pub const AGENT_WORD: &str = "__agent";
