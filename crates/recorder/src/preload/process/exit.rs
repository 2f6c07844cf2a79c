//! Reports the end of the process, after the program's own exit handlers have run.

use core::ffi::c_int;

use super::{agent, is_reporting, signals};
use crate::monitor::kind;
use crate::preload::interpose::{NextFunction, export};
use crate::preload::{system, tables};

const SIGKILL: c_int = 9;

static ON_EXIT: NextFunction = NextFunction::new(c"on_exit");
static EXIT: NextFunction = NextFunction::new(c"_exit");
static KILL: NextFunction = NextFunction::new(c"kill");
static RAISE: NextFunction = NextFunction::new(c"raise");

pub fn resolve_functions() {
    for function in [&EXIT, &KILL, &RAISE] {
        function.get_address();
    }
}

/// Handlers run in the reverse order of their registration, so this must precede the program's.
pub fn register_handler() {
    // SAFETY: `on_exit` takes a function and its argument.
    unsafe { ON_EXIT.call([report_exit as *const () as usize, 0]) };
}

extern "C" fn report_exit(status: c_int) {
    if is_reporting() {
        let status = status as u32 & 0xff;
        let may_be_failure = status != 0 || tables::is_mpi_active() || signals::has_logged_fault();
        agent::notify(kind::EXIT, status, may_be_failure.into(), c"");
    }
}

/// No handler sees SIGKILL, so one that the process sends to itself is reported beforehand.
fn report_own_kill(target_pid: u32) {
    if target_pid == system::get_pid() && is_reporting() {
        agent::notify(kind::FATAL_SIGNAL, SIGKILL as u32, target_pid, c"");
    }
}

export! {
    extern "C" fn _exit(status: c_int) -> ! {
        report_exit(status);
        // SAFETY: both take the status, and neither returns.
        unsafe {
            EXIT.call([status as usize]);
            loop {
                let _ = system::call(system::EXIT_GROUP, [status as usize]);
            }
        }
    }

    #[allow(non_snake_case)]
    extern "C" fn _Exit(status: c_int) -> ! {
        _exit(status)
    }

    extern "C" fn kill(pid: c_int, signal: c_int) -> usize {
        if signal == SIGKILL {
            report_own_kill(pid as u32);
        }
        // SAFETY: these are its arguments.
        unsafe { KILL.call([pid as usize, signal as usize]) }
    }

    extern "C" fn raise(signal: c_int) -> usize {
        if signal == SIGKILL {
            report_own_kill(system::get_pid());
        }
        // SAFETY: this is its argument.
        unsafe { RAISE.call([signal as usize]) }
    }
}
