//! Passes typed text to the job, but only when the job is waiting for some. Anything else that is typed
//! ahead is a command.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::ChildStdin;

use crossbeam_channel::{Sender, unbounded};

pub struct Input {
    /// A thread does the writing, since the job may be slow to read. Only the launcher's node has one.
    sender: Option<Sender<Vec<u8>>>,
    has_ended: bool,
    /// The reader's count of reads when it was last given something. The launcher takes a moment to pass
    /// text on, and meanwhile the reader still seems to be waiting.
    served: Option<u64>,
    waiting: Option<u64>,
}

impl Input {
    pub fn new(pipe: Option<ChildStdin>) -> Self {
        let sender = pipe.map(|mut pipe| {
            let (sender, texts) = unbounded::<Vec<u8>>();
            std::thread::spawn(move || texts.iter().try_for_each(|text| pipe.write_all(&text)));
            sender
        });
        Self { sender, has_ended: false, served: None, waiting: None }
    }

    /// No text is the end of the input.
    pub fn give(&mut self, text: Option<Vec<u8>>) {
        self.served = self.waiting.take();
        match text {
            Some(text) => drop(self.sender.as_ref().map(|sender| sender.send(text))),
            None => (self.sender, self.has_ended) = (None, true),
        }
    }

    /// Looks at the process that gets the job's input, and says if it has begun or ceased to wait for some.
    pub fn check(&mut self, reader: u32) -> Option<bool> {
        let blocked = !self.has_ended && waits_for_input(reader) == Some(true);
        let waiting =
            blocked.then(|| count_of_reads(reader)).flatten().filter(|&count| Some(count) != self.served);
        (std::mem::replace(&mut self.waiting, waiting) != waiting).then_some(waiting.is_some())
    }
}

fn count_of_reads(pid: u32) -> Option<u64> {
    let counters = fs::read_to_string(format!("/proc/{pid}/task/{pid}/io")).ok()?;
    counters.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse().ok())
}

fn waits_for_input(pid: u32) -> Option<bool> {
    let call = fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let (number, arguments) = call.split_once(' ')?;
    let mut arguments =
        arguments.split(' ').map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (first, second) = (arguments.next()?, arguments.next()?);
    let file_of = |descriptor: u64| fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok();
    let read = |address, length: u64| {
        let mut bytes = vec![0; length as usize];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    };
    Some(match number.parse().ok()? {
        libc::SYS_read | libc::SYS_readv => file_of(first)? == file_of(0)?,
        libc::SYS_poll | libc::SYS_ppoll => {
            read(first, second.min(64) * 8)?.chunks(8).any(|entry| entry.starts_with(&[0; 4]))
        }
        libc::SYS_select | libc::SYS_pselect6 => first > 0 && read(second, 1)?[0] & 1 == 1,
        _ => false,
    })
}
