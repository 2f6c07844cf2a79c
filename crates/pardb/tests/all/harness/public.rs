use std::os::unix::fs::PermissionsExt;

use super::{PARDB, command, run, words};

pub struct Public(pub tempfile::TempDir);

impl Public {
    pub fn new(programs: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        run(command("install").arg(PARDB).args(programs).arg(folder.path()));
        Self(folder)
    }

    /// Runs as `nobody` where the tests have root's rights, and else as the user who runs them.
    pub fn command(&self, line: &str) -> std::process::Command {
        let line = format!(
            "{} {line}",
            if is_root() { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "env" }
        );
        let mut ordinary = command(&words(&line)[0]);
        ordinary.args(&words(&line)[1..]).current_dir(&self.0).env("HOME", self.0.path());
        ordinary
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
