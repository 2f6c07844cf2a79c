//! Monitors the process for the agent, so that a healthy one need not be traced.
//!
//! The library reports what may end the process, and blocks until the agent has attached. The failure then takes its
//! course under ptrace. If the agent is gone, it takes its course anyway.

mod agent;
mod config;
mod entry_hooks;
mod exec;
mod exit;
mod shell;
mod signal_stack;
mod signals;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicU32, Ordering};

use config::Config;

use super::elf::weak_address;
use super::{loader, system};
use crate::monitor::{Mode, Reply, kind, start_flag};

const AT_EXECFN: usize = 31;

unsafe extern "C" {
    safe fn getauxval(key: usize) -> usize;
}

/// The pid of the process, once the agent has asked for its reports. A forked child has another, and reports nothing.
static REPORTING_PID: AtomicU32 = AtomicU32::new(0);

fn is_reporting() -> bool {
    REPORTING_PID.load(Ordering::Relaxed) == system::get_pid()
}

#[cfg_attr(preloaded, used, unsafe(link_section = ".init_array"))]
#[cfg_attr(not(preloaded), allow(dead_code))]
static CONSTRUCTOR: extern "C" fn(c_int, *const *const c_char) = initialize_process;

/// glibc passes the program's arguments to constructors. Other C libraries do not.
extern "C" fn initialize_process(argument_count: c_int, argument_array: *const *const c_char) {
    exec::resolve_functions();
    signals::resolve_functions();
    exit::resolve_functions();
    loader::correct_all_references();
    let Some(config) = Config::get() else { return };
    // SAFETY: the kernel stores the executed path as a string, and it stays for the life of the process.
    let path =
        unsafe { (getauxval(AT_EXECFN) as *const c_char).as_ref().map_or(c"", |path| CStr::from_ptr(path)) };
    let mut flags = 0;
    if weak_address!("PMPI_Get_version") != 0 {
        flags |= start_flag::HAS_MPI;
    }
    if weak_address!("__sanitizer_set_report_path") != 0 {
        flags |= start_flag::HAS_SANITIZER;
    }
    let is_monitored = config.mode == Mode::Monitored;
    let is_first_process = is_monitored && config.wrapper_pid == system::get_pid();
    let is_glibc = weak_address!("gnu_get_libc_version") != 0;
    let mut arguments: &[*const c_char] = &[];
    if is_glibc {
        // SAFETY: these are the arguments of `main`.
        arguments = unsafe { core::slice::from_raw_parts(argument_array, argument_count as usize) };
    }
    // SAFETY: each is a string.
    let module = arguments.get(2).map(|&argument| unsafe { CStr::from_ptr(argument) }.to_bytes());
    let may_be_torchrun = module.is_some_and(|module| module.starts_with(b"torch.distributed."));
    let reply = if flags & start_flag::HAS_MPI != 0
        || is_first_process
        || may_be_torchrun
        || config.lists_program(path)
    {
        agent::notify(kind::PROGRAM_START, flags, 0, path)
    } else {
        Reply::Continue
    };
    if reply != Reply::KeepEnvironment {
        config.restore_environment();
    }
    if is_monitored {
        signal_stack::install_for_main_thread();
    }
    if reply == Reply::InterceptLauncher && is_glibc {
        exec::run_through_pardb(config, path, arguments);
    }
    apply_reply(reply);
}

fn apply_reply(reply: Reply) {
    if matches!(reply, Reply::StopPropagating | Reply::KeepEnvironment) {
        exec::stop_propagating();
    }
    if matches!(reply, Reply::ReportExit | Reply::ReportFailures) {
        let previous_pid = REPORTING_PID.swap(system::get_pid(), Ordering::Relaxed);
        if previous_pid == 0 {
            exit::register_handler();
        }
    }
    if reply == Reply::ReportFailures {
        signals::install_handlers();
    }
}

/// From here on the process is a rank, whose children have no use for the library.
pub fn prepare_for_mpi() {
    exec::stop_propagating();
    match Config::get() {
        Some(config) if config.mode == Mode::Monitored => {
            apply_reply(agent::notify(kind::MPI_INIT, 0, 0, c""))
        }
        Some(_) => {}
        None => config::blank_preload_entry(),
    }
}

/// It blocks while the agent renumbers the ranks, if MPI's numbers are not the launcher's.
pub fn report_world(rank: u32, size: u32) {
    agent::notify(kind::MPI_READY, rank, size, c"");
}
