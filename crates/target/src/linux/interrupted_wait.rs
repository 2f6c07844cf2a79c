//! Keeps a ptrace stop from surfacing as EINTR.
//!
//! The kernel restarts most system calls after a stop or an ignored signal. Those listed in signal(7) fail with EINTR,
//! which a program that handles no signal does not expect.

use std::time::{Duration, Instant};

use logging::LogError;

use super::attach::status_field;
use super::process::Traced;
use crate::{Target, ThreadId};

const SYS_IO_PGETEVENTS: i64 = 333;

/// The socket calls fail only if the socket has a timeout. None of these has had an effect when it fails with EINTR.
const UNRESTARTED_CALLS: [i64; 23] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    SYS_IO_PGETEVENTS,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
];

/// An `epoll_wait` with a timeout, which starts again with each restart.
#[derive(Clone, Copy)]
pub(super) struct RestartedWait {
    deadline: Instant,
    /// The thread's voluntary context switches when it was last restarted.
    switch_count: u64,
}

impl Traced {
    /// For a thread in a stop. A signal handler that runs first still makes the call fail, as it would without pardb.
    pub(super) fn restart_interrupted_wait(&mut self, id: ThreadId) -> Option<()> {
        let mut registers = self.registers(id).ok()?;
        let (call, result) = registers.system_call()?;
        let thread = self.threads.get_mut(&id)?;
        if result != -i64::from(libc::EINTR) || !UNRESTARTED_CALLS.contains(&call) || thread.suspended {
            return None;
        }
        registers.restart_system_call();
        let is_epoll = matches!(call, libc::SYS_epoll_wait | libc::SYS_epoll_pwait);
        if is_epoll && let Ok(timeout) = u64::try_from(registers.system_call_argument(3) as i32) {
            let switch_count = status_field(id, "voluntary_ctxt_switches")?.parse().ok()?;
            // Since its restart, the same wait has slept once and stopped once.
            let same_wait = thread.restarted_wait.filter(|wait| switch_count <= wait.switch_count + 2);
            let deadline =
                same_wait.map_or(Instant::now() + Duration::from_millis(timeout), |wait| wait.deadline);
            thread.restarted_wait = Some(RestartedWait { deadline, switch_count });
            if same_wait.is_some() && Instant::now() >= deadline {
                thread.restarted_wait = None;
                registers.set_system_call_result(0);
            }
        }
        self.set_registers(id, registers).log_error("restart an interrupted system call")
    }
}
