//! `shell` and `echo`.

use std::process::Stdio;

use anyhow::{Context, Result, bail};
use protocol::Stream;
use ranks::RankSet;

use super::Call;
use crate::{OutputLine, Report, Session};

impl Session {
    pub(super) fn echo(&mut self, call: Call) -> Result<()> {
        self.say(Report::Help(call.arguments.replace("\\n", "\n").replace("\\t", "\t").replace("\\ ", " ")));
        Ok(())
    }

    pub(super) fn shell(&mut self, call: Call) -> Result<()> {
        let mut command =
            std::process::Command::new(std::env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into()));
        command.args(["-c", call.required("a command")?]);
        // A script's standard input holds its further commands, and its output may be JSON.
        if self.console.is_terminal() {
            command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit());
        }
        self.show_output(true);
        let done = command.output().context("cannot start a shell")?;
        let written = [(Stream::Stdout, &done.stdout), (Stream::Stderr, &done.stderr)]
            .into_iter()
            .filter(|(_, bytes)| !bytes.is_empty());
        let line = |(stream, bytes): (Stream, &Vec<u8>)| OutputLine {
            ranks: RankSet::default(),
            stream,
            text: String::from_utf8_lossy(bytes).into(),
        };
        self.say(Report::Output(written.map(line).collect()));
        // A Ctrl-C was for the shell's command.
        self.interrupts.try_iter().for_each(drop);
        if done.status.code().is_none() && !self.console.is_terminal() {
            bail!("the shell was ended by a {}", done.status);
        }
        Ok(())
    }
}
