//! The launchers whose command does not directly follow their options, or does not run on the host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};

use super::known_launcher::{Segment, get_assigned_value};
use super::rank_command::RankEnvironment;
use super::{LauncherInvocation, Parser, UnsupportedLine};
use crate::is_this_host;
use crate::launcher::torchrun;
use crate::program::explain_missing;

impl Parser {
    /// Advances `segment.command` past the hosts and `NAME=VALUE` words of `mpirun_rsh`.
    pub(super) fn skip_mpirun_rsh_operands(
        &mut self,
        segment: &mut Segment,
        environment: &mut RankEnvironment,
    ) -> Result<()> {
        let is_assignment = |word: &OsString| word.as_bytes().contains(&b'=');
        let operands = &self.line.words[segment.command.clone()];
        let rank_count: Option<usize> =
            segment.find_option("n np").and_then(|option| option.value().to_str()?.parse().ok());
        // This is `mpirun_rsh`'s own rule: there is one host for each rank, if that many words precede the last.
        let may_have_hosts = segment.find_option("hostfile ppn").is_none() && !is_assignment(&operands[0]);
        match rank_count.filter(|&count| may_have_hosts && count < operands.len()) {
            Some(host_count) => {
                self.line.spans_nodes |=
                    !operands[..host_count].iter().all(|host| is_this_host(&host.to_string_lossy()));
                segment.command.start += host_count;
            }
            None if may_have_hosts => {
                // The exec wrapper's words would be counted as hosts. An assignment prevents that, and `mpispawn` makes
                // this one in any case.
                self.line.words.insert(segment.command.start, "MPIRUN_MPD=0".into());
                segment.command.end += 1;
                self.line.spans_nodes = true;
            }
            None => self.line.spans_nodes |= segment.find_option("hostfile").is_none(),
        }
        for assignment in
            self.line.words[segment.command.clone()].iter().take_while(|word| is_assignment(word))
        {
            let search_path = get_assigned_value(assignment.as_bytes(), "PATH");
            environment.search_path = search_path.or(environment.search_path.take());
            segment.command.start += 1;
        }
        if segment.command.is_empty() {
            bail!(UnsupportedLine::new("the launcher line names no program", "add one after the variables"));
        }
        // `-export` would give the ranks variables that they do not have in a plain run.
        if self.is_unattended && self.line.spans_nodes && segment.find_option("export export-all").is_none() {
            bail!(UnsupportedLine::new(
                "mpirun_rsh passes pardb's key to other nodes only with -export",
                "add -export"
            ));
        }
        Ok(())
    }

    /// Records the command if `srun` runs it in a container, and returns whether it does. The exec wrapper then runs in
    /// the container too, and the host's files say nothing about the program.
    pub(super) fn add_srun_container_command(
        &mut self,
        invocation: &LauncherInvocation,
        segment: &Segment,
    ) -> Result<bool> {
        let is_set = |name| self.get_launcher_variable(invocation, name).is_some();
        if segment.find_option("container container-image container-name").is_none()
            && !is_set("PYXIS_CONTAINER_IMAGE")
        {
            return Ok(false);
        }
        let pardb = std::env::current_exe()?;
        let mounts = segment.find_option("container-mounts").map(|option| option.value().to_owned());
        let mounts = mounts.or_else(|| self.get_launcher_variable(invocation, "PYXIS_CONTAINER_MOUNTS"));
        if !mounts.is_some_and(|mounts| is_mounted_at_same_path(&mounts, &pardb)) {
            let pardb = pardb.display();
            bail!(UnsupportedLine::new(
                format!("srun's container does not mount {pardb}"),
                format!("add {pardb}:{pardb} to --container-mounts")
            ));
        }
        self.line.starters.push(segment.command.start);
        self.line.arguments = segment.command.start + 1;
        Ok(true)
    }

    /// `torchrun` runs `PYTHON -u [-m] SCRIPT`. This spells that command out after `--no-python`, so that the exec
    /// wrapper can precede it.
    pub(super) fn add_torchrun_command(
        &mut self,
        invocation: &LauncherInvocation,
        segment: &mut Segment,
        environment: &RankEnvironment,
    ) -> Result<()> {
        let get_variable = |name| self.get_launcher_variable(invocation, name);
        let is_enabled = |name| get_variable(name).is_some_and(|value| value != "0");
        if segment.find_option("run-path").is_some() || is_enabled("PET_RUN_PATH") || is_enabled("PET_MODULE")
        {
            bail!(UnsupportedLine::new(
                "with --run-path, PET_RUN_PATH or PET_MODULE, torchrun cannot start a program other than Python",
                "name the script, or the module with -m"
            ));
        }
        let node_count = segment.find_option("nnodes").map(|option| option.value().to_owned());
        let has_other_nodes = node_count
            .or_else(|| get_variable("PET_NNODES"))
            .is_some_and(|count| count != "1" && count != "1:1");
        let script = self.line.words[segment.command.start].clone();
        if segment.find_option("no-python").is_some() || is_enabled("PET_NO_PYTHON") {
            if environment.find_program(&script).is_none() {
                return Err(explain_missing(&script, &environment.directory));
            }
            self.add_rank_command(segment.command.clone(), environment);
        } else {
            let interpreter = get_variable("PYTHON_EXEC")
                .or_else(|| torchrun::find_interpreter(&invocation.executable).map(OsString::from));
            let Some(interpreter) = interpreter else {
                bail!(UnsupportedLine::new(
                    format!("pardb cannot tell which Python runs {}", invocation.executable.display()),
                    "set PYTHON_EXEC to it"
                ));
            };
            self.insert_interpreter(invocation, segment, interpreter, environment);
        }
        if has_other_nodes {
            self.line.limitation =
                Some("pardb sees only the workers that this torchrun starts on this node".into());
        }
        Ok(())
    }

    fn insert_interpreter(
        &mut self,
        invocation: &LauncherInvocation,
        segment: &mut Segment,
        interpreter: OsString,
        environment: &RankEnvironment,
    ) {
        let is_module_option = |index: usize| {
            segment.options.iter().any(|(option_index, option)| {
                *option_index == index && matches!(&*option.name, "m" | "module")
            })
        };
        let original = std::mem::take(&mut self.line.words);
        let mut words = original[..invocation.first_option].to_vec();
        words.push("--no-python".into());
        let kept_options =
            (invocation.first_option..segment.command.start).filter(|&index| !is_module_option(index));
        words.extend(kept_options.map(|index| original[index].clone()));
        let interpreter_index = words.len();
        words.extend([interpreter, "-u".into()]);
        words.extend(segment.find_option("m module").map(|_| "-m".into()));
        let script_index = words.len();
        words.extend_from_slice(&original[segment.command.clone()]);

        segment.command = interpreter_index..words.len();
        self.line.words = words;
        self.add_rank_command(interpreter_index..interpreter_index + 1, environment);
        self.line.arguments = script_index + 1;
    }
}

/// Whether pyxis's `mounts`, a list of `SOURCE[:TARGET[:FLAGS]]`, make `path` visible under the same name.
fn is_mounted_at_same_path(mounts: &OsStr, path: &Path) -> bool {
    mounts.as_bytes().split(|&byte| byte == b',').any(|mount| {
        let mut fields = mount.split(|&byte| byte == b':').map(|field| Path::new(OsStr::from_bytes(field)));
        let source = fields.next().unwrap_or(Path::new(""));
        source.is_absolute()
            && path.starts_with(source)
            && fields.next().is_none_or(|target| target == source)
    })
}
