use super::{command, run, until};

/// A shell on a real terminal, which tmux provides.
pub struct Terminal(tempfile::TempDir);

impl Terminal {
    pub fn new([width, height]: [u32; 2]) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        terminal.tmux(&["new-session", "-d", "-x", &width.to_string(), "-y", &height.to_string(), "exec sh"]);
        terminal
    }

    pub fn folder(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        run(command("tmux")
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .args(arguments))
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn enter(&self, line: &str) {
        self.press(&["-l", line]);
        self.press(&["Enter"]);
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    pub fn wait_until(&self, what: &str, shows: impl Fn(&str) -> bool) -> String {
        let mut last = String::new();
        until(what, || {
            let screen = self.screen().trim_end().to_owned();
            if screen != std::mem::replace(&mut last, screen.clone()) {
                eprintln!("---\n{screen}");
            }
            shows(&screen).then_some(screen)
        })
    }
}
