//! `help`, from the table of commands.

use std::fmt::Write;

use anyhow::Result;

use super::table::{self, Command, Completes};
use super::{Call, split_word};
use crate::{Report, Session};

fn list_commands(commands: &[Command], parent: &str) -> String {
    let width = commands.iter().map(|command| command.names[0].len()).max().unwrap_or(0);
    let summary =
        |command: &Command| command.help.split_inclusive(". ").next().unwrap_or_default().trim_end();
    commands
        .iter()
        .map(|command| format!("  {parent}{:width$}  {}\n", command.names[0], summary(command)))
        .collect()
}

fn explain(commands: &'static [Command], parent: &str, text: &str) -> Result<String> {
    let (word, rest) = split_word(text);
    let command = table::find(commands, word, parent)?;
    let (name, mut help) = (format!("{parent}{} ", command.names[0]), String::new());
    match command.completes {
        Completes::Commands(inner) if !rest.is_empty() => {
            return explain(inner, &name.replace("show", "set"), rest);
        }
        _ => writeln!(help, "{}\n\n{}", format!("{name}{}", command.arguments).trim_end(), command.help)?,
    }
    if let [_, others @ ..] = command.names
        && !others.is_empty()
    {
        writeln!(help, "Also: {}.", others.join(", "))?;
    }
    if command.help == "As in LLDB." {
        write!(help, "\n{}", super::lldb::usage(command.names[0]))?;
    }
    if let Completes::Commands(inner) = command.completes {
        write!(help, "\n{}", list_commands(inner, &name.replace("show", "set")))?;
    }
    Ok(help)
}

impl Session {
    pub(super) fn help(&mut self, call: Call) -> Result<()> {
        const INTRODUCTION: &str = "A command applies to the ranks in focus, and equal answers are shown once. A prefix picks ranks \
                                    for one\ncommand: [5] print x. Enter repeats a command, Tab completes, and `help COMMAND` says more.\n\n";
        let text = match call.arguments {
            "" => INTRODUCTION.to_owned() + &list_commands(table::COMMANDS, ""),
            text => explain(table::COMMANDS, "", text)?,
        };
        self.say(Report::Help(text));
        Ok(())
    }
}
