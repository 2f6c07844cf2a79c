//! The commands that run a program in a container.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};

use crate::line::UnsupportedLine;
use crate::program::{file_name, find_program};

/// The options of `docker run` that take no value. All others do.
const DOCKER_FLAGS: &str = "detach interactive tty rm init privileged read-only publish-all quiet no-healthcheck oom-kill-disable sig-proxy";

/// The program is a descendant of these, so it can be followed into the container.
pub fn is_container(path: &Path) -> bool {
    matches!(&*file_name(path), "apptainer" | "singularity" | "bwrap" | "ch-run" | "enroot" | "shifter")
}

/// The place of the image among the words after `docker run`.
fn image(words: &[String]) -> usize {
    let mut at = 0;
    while let Some(option) = words.get(at).and_then(|word| word.strip_prefix('-')) {
        let takes_next = match option.strip_prefix('-') {
            Some(long) => !long.contains('=') && !DOCKER_FLAGS.split(' ').any(|flag| flag == long),
            None => option.trim_start_matches(['d', 'i', 't', 'q', 'P']).len() == 1,
        };
        at += 1 + usize::from(takes_next);
    }
    at
}

/// `command` is what a launcher executes, or the whole line.
pub fn refuse_daemons(command: &[OsString], has_launcher: bool) -> Result<()> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let is_engine = |at: &usize| matches!(&*file_name(words[*at].as_ref()), "docker" | "podman");
    let is_prefix = |at: &usize| *at == 0 || words[0] == "sudo" || crate::is_wrapper(words[0].as_ref());
    let Some(engine) = (0..words.len()).take_while(is_prefix).find(is_engine) else { return Ok(()) };
    let Some(run) = words[engine..].iter().take(3).position(|word| word == "run") else { return Ok(()) };
    let (head, rest) = words.split_at(engine + run + 1);
    let (with_image, inside) = rest.split_at((image(rest) + 1).min(rest.len()));
    let why = format!(
        "the processes of `{} run` are its daemon's children, so pardb cannot start them",
        file_name(words[engine].as_ref())
    );
    if has_launcher {
        let name = inside.first().map_or("PROGRAM".into(), |program| file_name(program.as_ref()));
        let name = shell_words::quote(&name);
        bail!(UnsupportedLine::new(
            why,
            format!("start the job without pardb, and then run: sudo pardb attach --name {name}")
        ));
    }
    let mount = format!("{}:/usr/local/bin/pardb:ro", std::env::current_exe()?.display());
    let [head, with_image, inside] = [head, with_image, inside].map(shell_words::join);
    let advice = format!(
        "run pardb inside: {head} -it --cap-add=SYS_PTRACE -v {} {with_image} pardb {}",
        shell_words::quote(&mount),
        if inside.is_empty() { "PROGRAM" } else { &inside }
    );
    bail!(UnsupportedLine::new(why, advice))
}

/// Whether a command, behind its wrappers, runs a setuid program of another user's.
pub fn gains_privilege(command: &[OsString]) -> bool {
    let user = rustix::process::geteuid();
    let is_setuid =
        |path: &Path| path.metadata().is_ok_and(|own| own.mode() & 0o4000 != 0 && own.uid() != user.as_raw());
    let helpers = |path: &Path| {
        let folder = path.canonicalize().ok()?.parent()?.join("../libexec");
        is_container(path)
            .then(|| ["apptainer", "singularity"].map(|name| folder.join(name).join("bin/starter-suid")))
    };
    let mut may_follow = true;
    let mut reached = command.iter().filter_map(|word| find_program(word, ".".as_ref())).take_while(|path| {
        std::mem::replace(&mut may_follow, crate::is_wrapper(path) && !is_container(path))
    });
    !user.is_root()
        && reached.any(|path| {
            is_setuid(&path) || helpers(&path).is_some_and(|all| all.iter().any(|own| is_setuid(own)))
        })
}
