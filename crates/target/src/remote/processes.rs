//! The processes on a stub's machine.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use quick_xml::events::Event;

use super::Stub;

impl Stub {
    /// Each pid, with the start of its program's name.
    ///
    /// They come from the list of threads. gdbserver loops for ever over its list of processes, if one ends while it is read.
    pub fn processes(&mut self) -> Result<BTreeSet<(u32, String)>> {
        anyhow::ensure!(self.has("qXfer:osdata:read"), "this stub lists no processes; name one with -p PID");
        let (text, mut all, mut pid) = (self.transfer("osdata", "threads")?, BTreeSet::new(), 0);
        let text = String::from_utf8_lossy(&text);
        let mut reader = quick_xml::Reader::from_str(&text);
        loop {
            let column = match reader.read_event()? {
                Event::Start(column) if column.name().as_ref() == b"column" => column,
                Event::Eof => return Ok(all),
                _ => continue,
            };
            let name =
                column.try_get_attribute("name")?.map(|own| own.value.into_owned()).unwrap_or_default();
            let span = reader.read_to_end(column.name())?;
            let value = &text[span.start as usize..span.end as usize];
            match &name[..] {
                b"pid" => pid = value.parse()?,
                b"command" => drop(all.insert((pid, value.into()))),
                _ => {}
            }
        }
    }

    /// The first word of each one's command line. It is empty for a process that has gone.
    pub fn first_words(&mut self, pids: &[u32]) -> Result<Vec<String>> {
        let lines = self.heads(&Vec::from_iter(pids.iter().map(|pid| format!("/proc/{pid}/cmdline"))))?;
        let first = |line: Vec<u8>| String::from_utf8_lossy(&line).split('\0').take(1).collect();
        Ok(lines.into_iter().map(first).collect())
    }

    fn user_name(&mut self, uid: u32) -> Option<String> {
        let users = String::from_utf8_lossy(&self.small_file("/etc/passwd").ok()?).into_owned();
        let line = users.lines().find(|line| line.split(':').nth(2) == Some(&uid.to_string()))?;
        line.split(':').next().map(str::to_owned)
    }

    /// It changes whenever a process or thread begins there.
    pub fn latest_pid(&mut self) -> Result<Vec<u8>> {
        Ok(self.small_file("/proc/loadavg")?.rsplit(|&byte| byte == b' ').next().unwrap_or_default().into())
    }

    pub(super) fn status_field(&mut self, process: &str, name: &str) -> Option<String> {
        crate::linux::field_of_status(&self.small_file(&format!("/proc/{process}/status")).ok()?, name)
    }

    fn status(&mut self, process: &str, name: &str) -> Option<u32> {
        self.status_field(process, name)?.split_whitespace().next()?.parse().ok()
    }

    /// Whether the process is a copy of one of these, and runs no program of its own.
    pub fn is_forked_from(&mut self, pid: u32, is_parent: impl Fn(u32) -> bool) -> bool {
        let own = self.small_file(&format!("/proc/{pid}/cmdline")).ok();
        self.status(&pid.to_string(), "PPid").is_some_and(|parent| {
            is_parent(parent) && self.small_file(&format!("/proc/{parent}/cmdline")).ok() == own
        })
    }

    /// Whether the process is of the stub's own user.
    pub fn is_own(&mut self, pid: u32) -> bool {
        self.status("self", "Uid") == self.status(&pid.to_string(), "Uid")
    }

    /// A gdbserver tells no reason for a refusal, and may end after one. So the usual reasons are looked for first.
    pub(super) fn check_access(&mut self, pid: u32) -> Result<()> {
        let Some(own) = self.status("self", "Uid") else { return Ok(()) };
        match ["Uid", "TracerPid"].map(|name| self.status(&pid.to_string(), name)) {
            [None, _] => bail!("there is no process {pid} there"),
            [Some(owner), _] if own != 0 && own != owner => {
                let user = self.user_name(owner).unwrap_or(format!("$(id -nu {owner})"));
                bail!(
                    "process {pid} belongs to {user}, so the stub must run as that user or as root: ssh:{user}@HOST"
                )
            }
            [_, Some(tracer @ 1..)] => bail!("process {pid} is traced by process {tracer} already"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::link::Link;
    use super::super::{FileSources, packet};
    use super::*;

    /// It gives these answers whatever it is asked, and then hangs up.
    fn stub_that_says(answers: &[String]) -> (Stub, UnixStream) {
        let (near, mut far) = UnixStream::pair().unwrap();
        let all = ["qXfer:osdata:read+", "W00"].into_iter().chain(answers.iter().map(String::as_str));
        far.write_all(String::from_iter(all.map(packet::frame)).as_bytes()).unwrap();
        far.shutdown(std::net::Shutdown::Write).unwrap();
        (Stub::greet(Link::new(near.into()), false).unwrap(), far)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn no_list_of_processes_is_a_panic(
            list in r#"l(<column name="pid">|<column name="command">|</column>|</?item>|[0-9]{1,11}|\x{feff}|é|[<>&"]){0,12}"#,
        ) {
            let listed = stub_that_says(std::slice::from_ref(&list)).0.processes().unwrap_or_default();
            prop_assert!(listed.iter().all(|own| list.contains(&own.1)));
        }

        #[test]
        fn no_answers_about_files_are_a_panic_or_leave_the_cache(
            answers in prop::collection::vec(r"F?(-1|[0-9a-f]{1,17})?[;,]?(\x7fELF|Uid:\t|TracerPid:\t|[0-9]{1,11}|\n|é|\}|\.\./){0,5}", 0..12),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (cache, progress) = (folder.path().join("cache"), Arc::new(|_: &_, _, _| true));
            let sources = FileSources { program: None, sysroot: None, cache, progress };
            stub_that_says(&answers).0.check_access(7).ok();
            stub_that_says(&answers).0.fetch("../app", "../app".as_ref(), &sources).ok();
            prop_assert!(stub_that_says(&answers).0.first_words(&[7, 8]).ok().is_none_or(|all| all.len() == 2));
            prop_assert!(folder.path().read_dir().unwrap().flatten().all(|own| own.file_name() == "cache"));
        }
    }
}
