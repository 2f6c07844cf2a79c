//! The machines that a launcher line, its host files and the allocation around it name.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::launcher::{Launcher, LauncherOption};
use crate::program::find_program;

const HOST_LIMIT: usize = 100_000;

const LIST_OPTIONS: [&str; 3] = ["H", "host", "hosts"];
const FILE_OPTIONS: [&str; 7] =
    ["hostfile", "machinefile", "machine", "f", "default-hostfile", "rankfile", "rf"];

/// The variables by which schedulers and users name a host file.
const FILE_VARIABLES: [&str; 8] = [
    "PBS_NODEFILE",
    "PE_HOSTFILE",
    "LSB_DJOB_HOSTFILE",
    "COBALT_NODEFILE",
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
];

/// Where Open MPI's installations keep the hosts that it takes if none are named, from the launcher's folder.
const DEFAULT_FILES: [&str; 3] = [
    "../etc/openmpi-default-hostfile",
    "../etc/prte-default-hostfile",
    "../../etc/openmpi/openmpi-default-hostfile",
];

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// No name is looked up, which could take seconds. So an alias counts as another machine.
pub fn is_this_host(name: &str) -> bool {
    let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    match name.parse::<IpAddr>() {
        Ok(address) => {
            address.is_loopback()
                || if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(|own| own.ip() == address))
        }
        Err(_) => ["localhost".into(), short(&host_name())].contains(&short(name)),
    }
}

/// The names in a list as Slurm writes it, such as `login,node[08-11,15]`.
pub fn expand_hosts(list: &str) -> Result<Vec<String>> {
    let (mut hosts, mut rest) = (Vec::new(), list);
    while !rest.is_empty() {
        let mut names = vec![String::new()];
        loop {
            let (text, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
            names.iter_mut().for_each(|name| name.push_str(text.trim()));
            let Some(inside) = after.strip_prefix('[') else {
                rest = after.trim_start_matches(',');
                break;
            };
            let ranges;
            (ranges, rest) = inside.split_once(']').with_context(|| format!("`{list}` lacks a `]`"))?;
            let numbers = numbers_in(ranges)
                .with_context(|| format!("`[{ranges}]` is no range, as in node[01-08,12]"))?;
            let longer =
                names.iter().flat_map(|name| numbers.clone().map(move |number| format!("{name}{number}")));
            names = longer.take(HOST_LIMIT + 1).collect();
        }
        hosts.extend(names.into_iter().filter(|name| !name.is_empty()));
        ensure!(hosts.len() <= HOST_LIMIT, "`{list}` is above the limit of {HOST_LIMIT} hosts");
    }
    Ok(hosts)
}

/// Each has as many digits as the start of its range.
fn numbers_in(ranges: &str) -> Option<impl Iterator<Item = String> + Clone> {
    let read = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (numbers, width) = (first.parse::<u32>().ok()?..=last.parse().ok()?, first.len());
        (!numbers.is_empty() && width <= 10).then(|| numbers.map(move |number| format!("{number:0width$}")))
    };
    Some(ranges.split(',').map(read).collect::<Option<Vec<_>>>()?.into_iter().flatten())
}

/// From `node1:4`, `me@node1` or `node1 slots=4`.
fn host_of(entry: &str) -> Option<String> {
    let entry = entry.trim_start_matches('\u{feff}').split('#').next()?.trim();
    // A rank file has `rank 0=node1 slot=2`.
    let entry = entry.strip_prefix("rank ").and_then(|rest| rest.split_once('=')).map_or(entry, |own| own.1);
    let word = entry.split_whitespace().next()?.rsplit('@').next()?;
    let name = if word.parse::<IpAddr>().is_ok() { word } else { word.split(':').next()? };
    Some(name.to_owned()).filter(|name| !name.is_empty())
}

fn hosts_of_file(path: &Path) -> Vec<String> {
    let text = Some(path).filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok());
    String::from_utf8_lossy(&text.unwrap_or_default()).split(['\n', '\r']).filter_map(host_of).collect()
}

/// Returns the hosts that the options name. `words` follow the launcher's name, and are read up to the program.
pub(crate) fn in_options(launcher: &Launcher, words: &[OsString], directory: &Path) -> BTreeSet<String> {
    let (mut hosts, mut index, mut is_in_list) = (BTreeSet::new(), 0, false);
    // The other launchers use the same option names for other purposes.
    if launcher.has_scheduler {
        return hosts;
    }
    while let Some(word) = words.get(index) {
        let Some(option_word) = launcher.parse_option(&words[index..]) else {
            if word.as_bytes().contains(&b'/') || find_program(word, directory).is_some() {
                break;
            }
            // A running Hydra has split its list into words.
            hosts.extend(host_of(&word.to_string_lossy()).filter(|_| is_in_list));
            index += 1;
            continue;
        };
        index += 1 + option_word.value_word_count.unwrap_or(0);
        for option in option_word.options {
            is_in_list = LIST_OPTIONS.contains(&&*option.name);
            if let Some(file) = get_host_file(&option) {
                hosts.extend(hosts_of_file(&directory.join(file)));
            } else if is_in_list {
                hosts.extend(option.value().to_string_lossy().split(',').filter_map(host_of));
            }
        }
    }
    hosts
}

fn get_host_file(option: &LauncherOption) -> Option<&OsStr> {
    match &option.values[..] {
        [parameter, file] if parameter.as_bytes().ends_with(b"default_hostfile") => Some(file),
        [file] if FILE_OPTIONS.contains(&&*option.name) => Some(file),
        [policy] => {
            let qualifiers = policy.as_bytes().strip_prefix(b"rankfile:")?;
            let mut qualifiers = qualifiers.split(|&byte| byte == b':');
            qualifiers.find_map(|qualifier| qualifier.strip_prefix(b"file=")).map(OsStr::from_bytes)
        }
        _ => None,
    }
}

/// Those that the launcher at `path` takes unasked. Slurm's are not among them.
pub(crate) fn by_default(
    path: &Path,
    directory: &Path,
    get: impl Fn(&str) -> Option<OsString>,
) -> BTreeSet<String> {
    let installed = DEFAULT_FILES.iter().filter_map(|file| Some(path.parent()?.join(file)));
    let files = FILE_VARIABLES.iter().filter_map(|name| Some(directory.join(get(name)?)));
    files.chain(installed).flat_map(|file| hosts_of_file(&file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_from_lists_and_files_but_not_from_the_program_s_arguments() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("mes hôtes"), "\u{feff}a slots=2\r\n# b\r\n\r\nme@c:4 # d\r\n")
            .unwrap();
        std::fs::write(folder.path().join("ranks"), "rank 0=e slot=1\nrank 1=::1 slot=0\n").unwrap();
        for (line, hosts) in [
            ("-n|4|--host|x:2,y:2|./app|-host|z", "x y"),
            ("--hostfile=mes hôtes|--oversubscribe|./app", "a c"),
            ("-x|-host|-f|mes hôtes|true|-f|ranks", "a c"),
            ("--mca|orte_default_hostfile|ranks|./app", "::1 e"),
            ("--map-by|rankfile:file=ranks:oversubscribe|./app", "::1 e"),
            ("-hosts|x|y|-ppn|2|./app", "x y"),
            ("-n|4|./app", ""),
        ] {
            let words: Vec<_> = line.split('|').map(OsString::from).collect();
            let found = in_options(Launcher::from_path("mpirun".as_ref()).unwrap(), &words, folder.path());
            assert_eq!(Vec::from_iter(found).join(" "), hosts, "{line}");
        }
    }

    #[test]
    fn a_list_is_expanded_as_slurm_does_it() {
        let expanded = |list| expand_hosts(list).map_or_else(|error| error.to_string(), |all| all.join(" "));
        assert_eq!(expanded("a,,me@b, n[08-10,7].ib,::1,"), "a me@b n08.ib n09.ib n10.ib n7.ib ::1");
        assert_eq!(expanded("r[1-2]n[3-4]"), "r1n3 r1n4 r2n3 r2n4");
        for (list, cause) in [("n[1-", "lacks a `]`"), ("n[2-1]", "no range"), ("n[0-4000000000]", "limit")] {
            assert!(expanded(list).contains(cause), "{list}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(5), cases: 3000, ..Default::default()
        })]

        #[test]
        fn no_list_gives_an_empty_or_unexpanded_name(list in r"(é|n|[0-9]|,|-| |\[|\]|\[[0-9]-1[0-9]\]){0,7}") {
            let hosts = expand_hosts(&list).unwrap_or_default();
            proptest::prop_assert!(hosts.iter().all(|name| !name.is_empty() && !name.contains(['[', ','])));
        }
    }

    #[test]
    fn this_machine_is_known_by_its_usual_names() {
        assert!(["localhost", "127.0.0.1", "::1", &host_name()].into_iter().all(is_this_host));
        assert!(!is_this_host(&format!("{}2", host_name().replace('.', ""))) && !is_this_host("192.0.2.251"));
    }
}
