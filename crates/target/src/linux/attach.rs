//! Taking hold of a process's threads, and saying why that was refused.

use std::{fs, io};

use anyhow::{Result, bail};

use super::process::{Thread, Traced};
use super::sys::{self, Control};
use super::tracer::Tracer;
use crate::ThreadId;

/// Why a process cannot be attached to.
#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("process {0} has ended")]
    Ended(ThreadId),
    #[error(
        "already traced by process {pid} ({name}); a process can have one debugger, so detach that one first"
    )]
    AlreadyTraced { pid: String, name: String },
    /// With the cause and the remedy.
    #[error("ptrace was refused: {0}")]
    Denied(String),
}

/// A line of `/proc/ID/status`.
pub(super) fn status_field(id: impl std::fmt::Display, name: &str) -> Option<String> {
    super::field_of_status(&fs::read(format!("/proc/{id}/status")).ok()?, name)
}

impl Traced {
    pub(super) fn seize(tracer: Tracer, pid: ThreadId, ours: bool) -> Result<Self> {
        use libc::*;
        let children =
            PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE;
        let options =
            children | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | if ours { PTRACE_O_EXITKILL } else { 0 };
        let mut process = Self::new(tracer, pid, options);
        let refusal = process.seize_new_threads().1;
        if process.threads.is_empty() {
            bail!(explain(pid, refusal));
        }
        process.may_have_unseen_threads = !ours;
        Ok(process)
    }

    /// Gives the threads that it took, and the last refusal. A thread may refuse because it is ending,
    /// or because its parent's event is about to bring it.
    pub(super) fn seize_new_threads(&mut self) -> (Vec<ThreadId>, Option<io::Error>) {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let (mut taken, mut refusal) = (Vec::new(), None);
        for id in tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()) {
            if !self.threads.contains_key(&id) {
                match sys::control(id, Control::Seize { options: self.options }) {
                    Ok(()) => taken.push(id),
                    Err(error) => refusal = Some(error),
                }
            }
        }
        for &id in &taken {
            self.tracer.register(id, self.pid);
            self.add_thread(id, Thread::running());
        }
        (taken, refusal)
    }
}

fn explain(pid: ThreadId, refusal: Option<io::Error>) -> AttachError {
    let state = status_field(pid, "State").filter(|state| !state.starts_with(['Z', 'X']));
    let (Some(refusal), Some(_)) = (refusal, state) else { return AttachError::Ended(pid) };
    if let Some(tracer) = status_field(pid, "TracerPid").filter(|tracer| tracer != "0") {
        let name = status_field(&tracer, "Name").unwrap_or_default();
        return AttachError::AlreadyTraced { pid: tracer, name };
    }
    let user = |id: &str| Some(status_field(id, "Uid")?.split_whitespace().next()?.to_owned());
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let foreign = user(&pid.to_string()).filter(|owner| Some(owner) != user("self").as_ref());
    AttachError::Denied(
        confinement(pid, foreign.is_some()).unwrap_or_else(|| remedy(&refusal, foreign, scope)),
    )
}

/// What a container around pardb lacks, if that is the cause.
fn confinement(pid: ThreadId, is_foreign: bool) -> Option<String> {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    // The kernel's own answer about a process that cannot exist is that there is none.
    if sys::control(ThreadId::MAX, Control::Interrupt).err()?.raw_os_error() != Some(libc::ESRCH) {
        return Some(
            "a seccomp filter forbids the call, as in a container. Start that with --cap-add=SYS_PTRACE, and if it has a \
             profile of its own, with --security-opt seccomp=unconfined"
                .into(),
        );
    }
    let capabilities = |id: &str, name| u64::from_str_radix(&status_field(id, name)?, 16).ok();
    let (own, theirs) = (capabilities("self", "CapEff")?, capabilities(&pid.to_string(), "CapPrm")?);
    let is_root = status_field("self", "Uid")?.split_whitespace().nth(1) == Some("0");
    (own & CAP_SYS_PTRACE == 0 && is_root && (is_foreign || theirs & !own != 0)).then(|| {
        "pardb lacks the capability CAP_SYS_PTRACE, which even root needs for this process. Start the container with \
         --cap-add=SYS_PTRACE (Apptainer: --add-caps CAP_SYS_PTRACE)"
            .into()
    })
}

fn remedy(refusal: &io::Error, foreign_owner: Option<String>, yama_scope: Option<u8>) -> String {
    match (foreign_owner, yama_scope) {
        (Some(owner), _) => format!("the process belongs to user {owner}; run pardb as that user"),
        (_, Some(1)) => {
            "Yama's kernel.yama.ptrace_scope is 1, so only a job's ancestors may attach. Launch the job \
                         under pardb, or have root run `sysctl kernel.yama.ptrace_scope=0`"
                .into()
        }
        (_, Some(2)) => "Yama's kernel.yama.ptrace_scope is 2, so only root may debug. Have root run \
                         `sysctl kernel.yama.ptrace_scope=0`"
            .into(),
        (_, Some(3..)) => {
            "Yama's kernel.yama.ptrace_scope is 3, which forbids debugging until the machine is \
                           restarted with a lower setting"
                .into()
        }
        _ => format!(
            "{refusal}. Yama's kernel.yama.ptrace_scope is not the cause. The program may be setuid or marked as not \
             dumpable, or a container forbids tracing (Docker needs --cap-add=SYS_PTRACE)"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_its_cause_and_the_way_out() {
        let denied = io::Error::from_raw_os_error(libc::EPERM);
        assert!(remedy(&denied, None, Some(1)).contains("ptrace_scope is 1"));
        assert!(remedy(&denied, None, Some(1)).contains("sysctl kernel.yama.ptrace_scope=0"));
        assert!(remedy(&denied, None, Some(3)).contains("restarted"));
        assert!(remedy(&denied, Some("1001".into()), Some(1)).contains("user 1001"));
        assert!(remedy(&denied, None, Some(0)).contains("SYS_PTRACE"));
    }
}
