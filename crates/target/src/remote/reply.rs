//! What a stub says about a stop, and its numbers for signals.

use anyhow::{Context, Result};

use super::packet::{number, sample};
use crate::ThreadId;

/// GDB's numbers for Linux's signals from 1 on. It has none for SIGSTKFLT.
const GDB_SIGNALS: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28,
    23, 32, 12,
];

pub fn to_gdb(signal: i32) -> u8 {
    match signal {
        1..=31 => GDB_SIGNALS[signal as usize - 1],
        32 => 77,
        33..=63 => signal as u8 + 12,
        _ => 78,
    }
}

pub fn from_gdb(signal: u8) -> i32 {
    (1..=64).find(|&own| to_gdb(own) == signal).unwrap_or(0)
}

/// Reads `p1f.20` or `20`, and gives the process if it is named, and the thread.
pub fn thread_of(text: &str) -> Option<(Option<u32>, ThreadId)> {
    let hex = |text: &str| u32::from_str_radix(text, 16).ok();
    match text.strip_prefix('p').and_then(|rest| rest.split_once('.')) {
        Some((pid, thread)) => Some((Some(hex(pid)?), hex(thread)? as ThreadId)),
        None => Some((None, hex(text)? as ThreadId)),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Stopped,
    ThreadEnded,
    Exited,
    Killed,
}

pub struct Stop {
    pub kind: Kind,
    /// A signal in the stub's numbers, or an exit status.
    pub code: u8,
    fields: String,
}

impl Stop {
    pub fn parse(reply: &[u8]) -> Result<Self> {
        let read = || {
            let kind = match reply.first()? {
                b'T' | b'S' => Kind::Stopped,
                b'w' => Kind::ThreadEnded,
                b'W' => Kind::Exited,
                b'X' => Kind::Killed,
                _ => return None,
            };
            // A status may have one digit.
            let end =
                if kind == Kind::Stopped { 3 } else { memchr::memchr(b';', reply).unwrap_or(reply.len()) };
            let fields = String::from_utf8_lossy(reply.get(end..)?).into_owned();
            Some(Self { kind, code: number(&reply[1..end])? as u8, fields })
        };
        read().with_context(|| format!("it has answered `{}` in the place of a stop", sample(reply)))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.split(';').find_map(|field| field.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn thread(&self) -> Option<(Option<u32>, ThreadId)> {
        thread_of(self.field("thread").unwrap_or(self.fields.trim_start_matches(';')))
    }

    /// Whether it has this field, or lldb-server names this reason.
    pub fn is(&self, reason: &str) -> bool {
        self.field(reason).is_some() || self.field("reason") == Some(reason)
    }

    /// The address of the watched place that was touched.
    pub fn watched(&self) -> Option<u64> {
        let described = || {
            let text = hex::decode(self.field("description").filter(|_| self.is("watchpoint"))?).ok()?;
            str::from_utf8(&text).ok()?.split(' ').next()?.parse().ok()
        };
        ["watch", "awatch"]
            .into_iter()
            .find_map(|name| number(self.field(name)?.as_bytes()))
            .or_else(described)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_has_a_number_of_its_own() {
        assert!((1..=64).all(|signal| from_gdb(to_gdb(signal)) == signal));
        assert_eq!([libc::SIGBUS, libc::SIGUSR1, libc::SIGSTOP, 34].map(to_gdb), [10, 30, 17, 46]);
    }
}
