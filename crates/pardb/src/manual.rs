//! The man page and the shells' completions, from the definitions of the options and the commands.

use std::io::Write;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::arguments::MODES;

/// The generated script knows no word that is either a mode or a command on PATH.
const BASH_LAUNCHERS: &str = r#"
_pardb_or_launcher() {
    _pardb "$@"
    if [[ $2 == [a-z]* && $3 =~ ^(.*pardb|run|doctor)$ ]]; then
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -c -- "$2")
    fi
}
complete -F _pardb_or_launcher -o bashdefault -o default pardb
"#;

const STATUSES: [(&str, &str); 4] = [
    ("125", "pardb or a command failed."),
    ("124", "The time ran out, or a deadlock was proved."),
    ("128 + N", "A rank died of signal N."),
    ("any other", "The job's own, or 1 if doctor found an error."),
];
const FILES: [(&str, &str); 2] = [
    ("~/.config/pardb/init", "Commands to run at the start."),
    ("~/.local/state/pardb/history", "What was typed at the prompt."),
];

pub fn write_completions(shell: Shell, options: Command) -> Result<()> {
    let mut whole = options
        .arg(Arg::new("mode").value_parser(PossibleValuesParser::new(MODES)))
        .arg(Arg::new("line").num_args(1..).value_hint(ValueHint::AnyPath));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut whole, "pardb", &mut script);
    if shell == Shell::Bash {
        script.extend(BASH_LAUNCHERS.bytes());
    }
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn write_page(mut options: Command) -> Result<()> {
    let (usage, mut middle, mut end) = (options.render_usage().to_string(), Roff::new(), Roff::new());
    middle.control("SH", ["SYNOPSIS"]).control("nf", []);
    usage.trim_start_matches("Usage:").lines().for_each(|line| _ = middle.text([roman(line.trim())]));
    middle.control("fi", []).control("PP", []);
    middle.text([roman(options.get_after_help().map(ToString::to_string).unwrap_or_default())]);
    end.control("SH", ["COMMANDS"]);
    for (name, arguments, help) in session::described_commands() {
        end.control("TP", []).text([bold(name), roman(format!(" {arguments}"))]).text([roman(help)]);
    }
    for (title, rows) in [("EXIT STATUS", &STATUSES[..]), ("FILES", &FILES)] {
        end.control("SH", [title]);
        rows.iter()
            .for_each(|&(name, text)| _ = end.control("TP", []).text([bold(name)]).text([roman(text)]));
    }
    let (page, out) = (Man::new(options), &mut std::io::stdout().lock());
    page.render_title(out)?;
    page.render_name_section(out)?;
    middle.to_writer(out)?;
    page.render_options_section(out)?;
    Ok(end.to_writer(out)?)
}
