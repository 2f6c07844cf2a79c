use std::fmt;

use serde::{Deserialize, Serialize};

/// A signal, by Linux's number. Real-time signals have numbers too, so this is no enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Signal(pub i32);

/// What a rank does when a signal arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignalPolicy {
    pub stop: bool,
    pub print: bool,
    pub pass: bool,
}

/// Names and meanings, from signal 1 on.
const KNOWN: [(&str, &str); 31] = [
    ("SIGHUP", "hangup"),
    ("SIGINT", "interrupt"),
    ("SIGQUIT", "quit"),
    ("SIGILL", "illegal instruction"),
    ("SIGTRAP", "trap"),
    ("SIGABRT", "aborted"),
    ("SIGBUS", "bus error"),
    ("SIGFPE", "arithmetic exception"),
    ("SIGKILL", "killed"),
    ("SIGUSR1", "user signal 1"),
    ("SIGSEGV", "segmentation fault"),
    ("SIGUSR2", "user signal 2"),
    ("SIGPIPE", "broken pipe"),
    ("SIGALRM", "alarm clock"),
    ("SIGTERM", "terminated"),
    ("SIGSTKFLT", "stack fault"),
    ("SIGCHLD", "child status changed"),
    ("SIGCONT", "continued"),
    ("SIGSTOP", "stopped"),
    ("SIGTSTP", "stopped from the terminal"),
    ("SIGTTIN", "stopped for terminal input"),
    ("SIGTTOU", "stopped for terminal output"),
    ("SIGURG", "urgent I/O"),
    ("SIGXCPU", "CPU time limit exceeded"),
    ("SIGXFSZ", "file size limit exceeded"),
    ("SIGVTALRM", "virtual timer expired"),
    ("SIGPROF", "profiling timer expired"),
    ("SIGWINCH", "window size changed"),
    ("SIGIO", "I/O possible"),
    ("SIGPWR", "power failure"),
    ("SIGSYS", "bad system call"),
];

impl Signal {
    pub const INT: Self = Self(libc::SIGINT);
    pub const TRAP: Self = Self(libc::SIGTRAP);
    pub const ABRT: Self = Self(libc::SIGABRT);
    pub const FPE: Self = Self(libc::SIGFPE);
    pub const SEGV: Self = Self(libc::SIGSEGV);
    pub const BUS: Self = Self(libc::SIGBUS);
    pub const ILL: Self = Self(libc::SIGILL);
    pub const ALRM: Self = Self(libc::SIGALRM);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const TSTP: Self = Self(libc::SIGTSTP);
    pub const CONT: Self = Self(libc::SIGCONT);

    pub fn all() -> impl Iterator<Item = Self> {
        (1..=64).map(Self)
    }

    /// Reads `SIGUSR1`, `usr1`, `SIG34` or `10`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let bare = text.strip_prefix("SIG").unwrap_or(&text);
        Self::all().find(|signal| signal.to_string()[3..] == *bare || signal.0.to_string() == bare)
    }

    fn known(self) -> Option<&'static (&'static str, &'static str)> {
        KNOWN.get(usize::try_from(self.0).ok()?.checked_sub(1)?)
    }

    pub fn meaning(self) -> &'static str {
        self.known().map_or("real-time signal", |known| known.1)
    }

    /// Whether it means that the program has failed, so that the whole job should stop.
    pub fn is_crash(self) -> bool {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS};
        [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGSYS].contains(&self.0)
    }

    pub fn asks_to_end(self) -> bool {
        [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT].contains(&self.0)
    }

    pub fn default_policy(self) -> SignalPolicy {
        use libc::*;
        let routine = matches!(self.0, SIGALRM | SIGVTALRM | SIGPROF | SIGCHLD | SIGURG | SIGWINCH | SIGIO);
        // Schedulers suspend and resume jobs with these.
        let job_control = matches!(self.0, SIGSTOP | SIGTSTP | SIGCONT);
        // glibc's threads signal each other with these.
        let internal = matches!(self.0, 32 | 33);
        let stop = !(routine || job_control || internal);
        SignalPolicy { stop, print: stop, pass: !matches!(self.0, SIGINT | SIGTRAP) }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some((name, _)) => out.pad(name),
            None => out.pad(&format!("SIG{}", self.0)),
        }
    }
}
