//! The processes of this machine, as a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs_core::FromRead;
use procfs_core::process::Stat;

pub struct ProcessTree(BTreeMap<u32, Entry>);

struct Entry {
    parent: u32,
    /// The kernel keeps 15 bytes of it.
    name: String,
    children: Vec<u32>,
}

/// A file of `/proc/PID`, through a thread that is alive. The first thread may have ended alone.
pub fn live_path(pid: u32, name: &str) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{pid}"));
    let is_live = |folder: &PathBuf| {
        !fs::read_link(folder.join("exe")).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    let threads = || fs::read_dir(own.join("task")).ok()?.flatten().map(|task| task.path()).find(is_live);
    Some(own.clone()).filter(is_live).or_else(threads).unwrap_or(own).join(name)
}

/// The paths of the files that a process has mapped.
pub fn mapped_files(pid: u32) -> BTreeSet<String> {
    let maps = fs::read(live_path(pid, "maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(|line| Some(line[line.find('/')?..].to_owned()))
        .collect()
}

/// Every live process below these, parents first.
pub fn descendants(tops: &[u32]) -> Vec<u32> {
    let tree = (!tops.is_empty()).then(ProcessTree::read);
    tree.iter().flat_map(|tree| tops.iter().flat_map(|&pid| tree.family(pid).split_off(1))).collect()
}

impl ProcessTree {
    pub fn read() -> Self {
        let read = |pid: u32| {
            let stat = stat_of(pid).filter(|own| own.state != 'Z' || own.num_threads > 1)?;
            Some((pid, Entry { parent: stat.ppid as u32, name: stat.comm, children: Vec::new() }))
        };
        let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut tree: BTreeMap<_, _> =
            folders.filter_map(|folder| read(folder.file_name().to_str()?.parse().ok()?)).collect();
        for (pid, parent) in tree.iter().map(|(&pid, entry)| (pid, entry.parent)).collect::<Vec<_>>() {
            tree.entry(parent).and_modify(|entry| entry.children.push(pid));
        }
        Self(tree)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.keys().copied()
    }

    pub fn name(&self, pid: u32) -> Option<&str> {
        Some(&self.0.get(&pid)?.name)
    }

    pub fn parent(&self, pid: u32) -> Option<u32> {
        Some(self.0.get(&pid)?.parent).filter(|parent| self.0.contains_key(parent))
    }

    /// Nearest first.
    pub fn ancestors(&self, pid: u32) -> impl Iterator<Item = u32> + '_ {
        std::iter::successors(self.parent(pid), |&own| self.parent(own)).take(self.0.len())
    }

    pub fn children(&self, pid: u32) -> &[u32] {
        self.0.get(&pid).map_or(&[], |entry| &entry.children)
    }

    /// `pid` and all below it, parents first.
    pub fn family(&self, pid: u32) -> Vec<u32> {
        let mut family = vec![pid];
        let mut next = 0;
        while next < family.len().min(self.0.len()) {
            family.extend(self.children(family[next]));
            next += 1;
        }
        family
    }
}

pub fn stat_of(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// A line of `/proc/PID/status`.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read(live_path(pid, "status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}

/// The process that traces this one.
pub fn tracer_of(pid: u32) -> Option<u32> {
    status_field(pid, "TracerPid")?.parse().ok().filter(|&tracer| tracer != 0)
}

/// The first launcher among `pid` and the processes below it.
pub fn launcher_from(pid: u32) -> Option<u32> {
    let tree = ProcessTree::read();
    tree.family(pid)
        .into_iter()
        .find(|&own| tree.name(own).is_some_and(|name| crate::is_launcher(name.as_ref())))
}

/// The executable of the nearest launcher or daemon above a rank.
pub fn launcher_above(pid: u32) -> Option<PathBuf> {
    let tree = ProcessTree::read();
    let daemon = tree.ancestors(pid).find(|&own| crate::discover::is_daemon(&tree, own))?;
    // Slurm's belongs to root.
    fs::read_link(live_path(daemon, "exe")).ok().or_else(|| tree.name(daemon).map(PathBuf::from))
}

/// A variable of the environment that a process began with.
pub fn variable_of(pid: u32, name: &str) -> Option<String> {
    read_variable(pid, name).map(|value| value.to_string_lossy().into_owned())
}

/// As [`variable_of`], for a value that may not be UTF-8.
pub(crate) fn read_variable(pid: u32, name: &str) -> Option<OsString> {
    let environment = fs::read(live_path(pid, "environ")).ok()?;
    crate::placement::find_variable(&environment, name).map(OsStr::to_owned)
}

/// The command line.
pub fn words_of(pid: u32) -> Vec<String> {
    read_arguments(pid).iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// As [`words_of`], for arguments that may not be UTF-8.
pub(crate) fn read_arguments(pid: u32) -> Vec<OsString> {
    let line = fs::read(live_path(pid, "cmdline")).unwrap_or_default();
    let words = line.split_inclusive(|&byte| byte == 0);
    words.map(|word| OsStr::from_bytes(word.strip_suffix(b"\0").unwrap_or(word)).to_owned()).collect()
}

/// When a process began, which tells it from a later one with its pid.
pub fn birth(pid: u32) -> Option<u64> {
    Some(stat_of(pid)?.starttime)
}

/// The way to the files of a process that has other mounts than this one, as in a container.
pub fn foreign_root(pid: u32) -> Option<PathBuf> {
    let mounts = |pid| Some(fs::metadata(live_path(pid, "ns/mnt")).ok()?.ino());
    (mounts(pid)? != mounts(std::process::id())?).then(|| live_path(pid, "root"))
}

/// The ports of a process's TCP sockets: at its `own_end`, or else at the far one.
pub fn ports(pid: u32, own_end: bool) -> Vec<u16> {
    let links = fs::read_dir(live_path(pid, "fd")).into_iter().flatten().flatten();
    let own: BTreeSet<_> = links.filter_map(|link| fs::read_link(link.path()).ok()).collect();
    let tables =
        ["net/tcp", "net/tcp6"].map(|name| fs::read_to_string(live_path(pid, name)).unwrap_or_default());
    let port = |line: &str| {
        let [_, near, far, _, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        own.get(&PathBuf::from(format!("socket:[{inode}]")))?;
        u16::from_str_radix(if own_end { near } else { far }.rsplit(':').next()?, 16)
            .ok()
            .filter(|&port| port != 0)
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}

/// The libraries of its `LD_PRELOAD`, which may be parted by spaces too.
pub fn preloads_of(pid: u32) -> Vec<PathBuf> {
    let list = read_variable(pid, "LD_PRELOAD").unwrap_or_default();
    let paths = list.as_bytes().split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}
