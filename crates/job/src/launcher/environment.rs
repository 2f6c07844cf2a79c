//! Makes a launcher forward one more environment variable to the ranks.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Launcher, LauncherKind, split_value};

/// Rewrites `options`, the words before a program, so that the variable `name` reaches the ranks. Without such options
/// launchers forward every variable, except for Open MPI, which forwards `OMPI_*`, and `mpirun_rsh`.
pub fn forward_variable(options: &[OsString], name: &str) -> Vec<OsString> {
    let launcher = (0..options.len()).find_map(|index| {
        let (launcher, option_offset) = Launcher::from_command(&options[index..])?;
        Some((launcher.kind, index + option_offset))
    });
    let mut rewritten = options.to_vec();
    match launcher {
        Some((LauncherKind::MpirunRsh, first_option)) => {
            if !options.iter().any(|word| get_option_name(word).starts_with(b"export")) {
                rewritten.insert(first_option, "-export".into());
            }
        }
        Some((LauncherKind::Flux, _)) => {
            // Flux applies its environment rules in order, so this one must be the last.
            if options.iter().any(|word| word.as_bytes().starts_with(b"--env")) {
                let end = options.len() - usize::from(options.last().is_some_and(|word| word == "--"));
                rewritten.insert(end, format!("--env={name}").into());
            }
        }
        _ => return extend_variable_lists(options, name),
    }
    rewritten
}

/// Returns `word` without its dashes and value, or an empty name if it is not an option.
fn get_option_name(word: &OsStr) -> &[u8] {
    let text = word.as_bytes().strip_prefix(b"-").unwrap_or_default();
    split_value(text.strip_prefix(b"-").unwrap_or(text)).0
}

fn extend_variable_lists(options: &[OsString], name: &str) -> Vec<OsString> {
    let mut rewritten = Vec::new();
    let mut words = options.iter();
    while let Some(word) = words.next() {
        match (get_option_name(word), split_value(word.as_bytes())) {
            (b"envlist" | b"genvlist" | b"export", (option, Some(list))) => {
                rewritten.push([OsStr::from_bytes(option), &extend_list(list, name)].join(OsStr::new("=")));
            }
            (b"envlist" | b"genvlist" | b"export", (_, None)) => {
                rewritten.push(word.clone());
                rewritten.extend(words.next().map(|list| extend_list(list, name)));
            }
            (b"envnone" | b"genvnone", _) => {
                rewritten.extend([word.to_string_lossy().replace("none", "list").into(), name.into()]);
            }
            _ => rewritten.push(word.clone()),
        }
    }
    rewritten
}

fn extend_list(list: &OsStr, name: &str) -> OsString {
    match list.to_string_lossy().to_uppercase().split(',').next() {
        Some("ALL") => list.to_owned(),
        Some("NONE" | "NIL") => name.into(),
        _ => [list, name.as_ref()].join(OsStr::new(",")),
    }
}

/// Adds `name` to a comma-separated list of the variables to forward.
pub fn widen_list(list: &str, name: &str) -> String {
    extend_list(list.as_ref(), name).to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_added_in_each_launcher_s_syntax() {
        for (options, expected) in [
            ("mpiexec -n 2", "mpiexec -n 2"),
            ("mpiexec -genvlist A -envnone", "mpiexec -genvlist A,KEY -envlist KEY"),
            ("srun --export=NONE", "srun --export=KEY"),
            ("srun --export ALL,A=1", "srun --export ALL,A=1"),
            ("time mpirun_rsh -np 1 far", "time mpirun_rsh -export -np 1 far"),
            ("mpirun_rsh -export -np 1 far", "mpirun_rsh -export -np 1 far"),
            ("flux run --env=-* --", "flux run --env=-* --env=KEY --"),
            ("flux run -n2", "flux run -n2"),
        ] {
            let words: Vec<_> = options.split(' ').map(OsString::from).collect();
            assert_eq!(forward_variable(&words, "KEY").join(OsStr::new(" ")), expected);
        }
    }

    #[test]
    fn a_list_that_is_not_utf8_is_preserved() {
        let words = ["srun".into(), OsStr::from_bytes(b"--export=PATH=/caf\xe9").to_owned()];
        assert_eq!(forward_variable(&words, "KEY")[1].as_bytes(), b"--export=PATH=/caf\xe9,KEY");
    }
}
