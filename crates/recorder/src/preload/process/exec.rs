//! Passes the library on to the programs that a wrapper executes, until one of them initialises MPI.
//!
//! A program gets it only if its loader can load it, so a 32-bit helper or a process that outlives pardb prints no
//! error. These functions run in `vfork` children, so they allocate nothing.

use core::ffi::{CStr, c_char, c_int};
use core::mem::MaybeUninit;
use core::ptr::null;
use core::sync::atomic::{AtomicBool, Ordering};

use super::agent;
use super::config::{Config, get_environment, get_value, get_variable, iterate_strings, join_into};
use crate::monitor::{CONFIG_VARIABLE, LAUNCH_ARGUMENT, Mode, Reply, kind};
use crate::preload::interpose::{NextFunction, export};
use crate::preload::system::{self, Descriptor, address_of};
use crate::program_kind::{ProgramKind, classify_program};

type Strings = *const *const c_char;

const PATH_SIZE: usize = 4096;
/// With more variables than this, or a longer list, the program runs without the library.
const VARIABLE_LIMIT: usize = 2048;
const LIST_SIZE: usize = 2048;
const EXECUTABLE: usize = 1;
const READABLE: usize = 4;

static EXECVE: NextFunction = NextFunction::new(c"execve");
static EXECVPE: NextFunction = NextFunction::new(c"execvpe");
static POSIX_SPAWN: NextFunction = NextFunction::new(c"posix_spawn");
static POSIX_SPAWNP: NextFunction = NextFunction::new(c"posix_spawnp");

static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

pub fn resolve_functions() {
    for function in [&EXECVE, &EXECVPE, &POSIX_SPAWN, &POSIX_SPAWNP] {
        function.get_address();
    }
}

pub fn stop_propagating() {
    HAS_STOPPED.store(true, Ordering::Relaxed);
}

/// Returns nothing if children are not to get the library, or could not open it because the agent has ended.
pub fn get_config_to_propagate() -> Option<&'static Config> {
    let config = Config::get().filter(|_| !HAS_STOPPED.load(Ordering::Relaxed))?;
    system::can_access(config.library_path, READABLE).then_some(config)
}

#[derive(Clone, Copy)]
struct Program {
    name: *const c_char,
    searches_path: bool,
    is_spawned: bool,
}

fn find_on_path<'a>(name: &CStr, buffer: &'a mut [u8]) -> Option<&'a CStr> {
    let directories = get_variable("PATH").unwrap_or(b"/bin:/usr/bin").split(|&byte| byte == b':');
    let directories = directories.map(|directory| if directory.is_empty() { b"." } else { directory });
    for directory in directories {
        let parts = [directory, b"/", name.to_bytes()];
        if join_into(buffer, &parts).is_some_and(|path| system::can_access(path, EXECUTABLE)) {
            return join_into(buffer, &parts);
        }
    }
    None
}

fn needs_library(config: &Config, program: Program) -> Option<bool> {
    let mut buffer = [0; PATH_SIZE];
    // SAFETY: the exec functions require a string.
    let mut path = unsafe { CStr::from_ptr(program.name.as_ref()?) };
    if program.searches_path && !path.to_bytes().contains(&b'/') {
        path = find_on_path(path, &mut buffer)?;
    }
    let read_at = |path: &CStr, offset, bytes: &mut [u8]| Descriptor::open(path, 0)?.read_at(offset, bytes);
    Some(match classify_program(path, &read_at) {
        ProgramKind::Dynamic => true,
        ProgramKind::Unsupported => false,
        // It may be a wrapper, which passes the variables on.
        ProgramKind::Static if config.mode == Mode::Traced => true,
        ProgramKind::Static => {
            agent::notify(kind::STATIC_EXEC, program.is_spawned.into(), 0, path) != Reply::StopPropagating
        }
    })
}

/// Calls `execute` with `environment`, to which the library's variables are added if `program` is to get them.
#[inline(always)]
fn execute_with_library(program: Program, environment: Strings, execute: impl Fn(usize) -> usize) -> c_int {
    let config = get_config_to_propagate().filter(|config| needs_library(config, program) == Some(true));
    let result = config.and_then(|config| execute_with_variables(config, environment, &execute));
    result.unwrap_or_else(|| execute(address_of(environment))) as c_int
}

#[inline(never)]
fn execute_with_variables(
    config: &Config,
    environment: Strings,
    execute: &dyn Fn(usize) -> usize,
) -> Option<usize> {
    // SAFETY: the exec functions require such an array.
    let entries = unsafe { iterate_strings(environment) };
    // Another pardb has set the first, and `ldd` sets the second to list what the program loads.
    let exclusions = [CONFIG_VARIABLE, "LD_TRACE_LOADED_OBJECTS"];
    if entries.clone().any(|entry| exclusions.iter().any(|name| get_value(entry, name).is_some())) {
        return None;
    }
    let mut array = [MaybeUninit::<*const c_char>::uninit(); VARIABLE_LIMIT];
    let mut count = 0;
    for entry in entries.clone() {
        array.get_mut(count)?.write(entry.as_ptr());
        count += 1;
    }
    let mut lists = [[0; LIST_SIZE]; 2];
    for ((name, prefix), buffer) in config.get_list_prefixes().into_iter().zip(&mut lists) {
        let existing =
            entries.clone().enumerate().find_map(|(index, entry)| Some((index, get_value(entry, name)?)));
        let (index, entry) = match existing {
            Some((index, value)) => {
                (index, join_into(buffer, &[name.as_bytes(), b"=", prefix, b":", value])?)
            }
            None => (count, join_into(buffer, &[name.as_bytes(), b"=", prefix])?),
        };
        array.get_mut(index)?.write(entry.as_ptr());
        count = count.max(index + 1);
    }
    array.get_mut(count)?.write(config.entry.as_ptr());
    array.get_mut(count + 1)?.write(null());
    Some(execute(address_of(&array)))
}

/// Replaces a launcher with `pardb __launch CONFIG PATH ARGUMENTS...`. It returns if that fails.
pub fn run_through_pardb(config: &Config, path: &CStr, arguments: &[*const c_char]) -> Option<()> {
    // The library's path is `/proc/PID/./fd/N`, with the agent's pid.
    let library_path = config.library_path.to_bytes();
    let agent_directory = &library_path[..library_path.iter().position(|&byte| byte == b'.')?];
    let mut buffer = [0; 64];
    let pardb = join_into(&mut buffer, &[agent_directory, b"exe"])?;
    let prefix = [c"pardb", LAUNCH_ARGUMENT, config.entry, path].map(CStr::as_ptr);
    let array =
        system::map_memory((prefix.len() + arguments.len() + 1) * size_of::<usize>())? as *mut *const c_char;
    // SAFETY: the zeroed mapping has room for all arguments and a null pointer.
    unsafe {
        for (index, &argument) in prefix.iter().chain(arguments).enumerate() {
            array.add(index).write(argument);
        }
        system::call(system::EXECVE, [address_of(pardb), address_of(array), address_of(get_environment())])
            .ok()?;
    }
    Some(())
}

/// Stores the variable arguments of an `execl` function as an array, by pushing those in registers below the others.
macro_rules! pass_arguments_as_array {
    ($function:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "pop r11",
            "push r9; push r8; push rcx; push rdx; push rsi",
            "mov rsi, rsp",
            "push r11",
            ".cfi_def_cfa_offset 48",
            ".cfi_offset rip, -48",
            "call {}",
            "pop r11",
            "add rsp, 40",
            "push r11",
            ".cfi_def_cfa_offset 8",
            ".cfi_offset rip, -8",
            "ret",
            ".cfi_endproc",
            sym $function,
        )
    };
}

/// For `execle`, whose environment follows the null pointer that ends the arguments.
extern "C" fn execute_with_trailing_environment(name: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller of `execle` has passed both.
    let environment = unsafe { *arguments.add(iterate_strings(arguments).count() + 1) };
    execve(name, address_of(arguments), environment.cast())
}

export! {
    extern "C" fn execve(name: *const c_char, arguments: usize, environment: Strings) -> c_int {
        let program = Program { name, searches_path: false, is_spawned: false };
        // SAFETY: these are the function's arguments.
        execute_with_library(program, environment, |environment| unsafe {
            EXECVE.call([address_of(name), arguments, environment])
        })
    }

    extern "C" fn execvpe(name: *const c_char, arguments: usize, environment: Strings) -> c_int {
        let program = Program { name, searches_path: true, is_spawned: false };
        // SAFETY: these are the function's arguments.
        execute_with_library(program, environment, |environment| unsafe {
            EXECVPE.call([address_of(name), arguments, environment])
        })
    }

    extern "C" fn execv(name: *const c_char, arguments: usize) -> c_int {
        execve(name, arguments, get_environment())
    }

    extern "C" fn execvp(name: *const c_char, arguments: usize) -> c_int {
        execvpe(name, arguments, get_environment())
    }

    #[unsafe(naked)]
    extern "C" fn execl() {
        pass_arguments_as_array!(execv)
    }

    #[unsafe(naked)]
    extern "C" fn execlp() {
        pass_arguments_as_array!(execvp)
    }

    #[unsafe(naked)]
    extern "C" fn execle() {
        pass_arguments_as_array!(execute_with_trailing_environment)
    }

    extern "C" fn posix_spawn(pid: usize, name: *const c_char, actions: usize, attributes: usize, arguments: usize, environment: Strings) -> c_int {
        let program = Program { name, searches_path: false, is_spawned: true };
        // SAFETY: these are the function's arguments.
        execute_with_library(program, environment, |environment| unsafe {
            POSIX_SPAWN.call([pid, address_of(name), actions, attributes, arguments, environment])
        })
    }

    extern "C" fn posix_spawnp(pid: usize, name: *const c_char, actions: usize, attributes: usize, arguments: usize, environment: Strings) -> c_int {
        let program = Program { name, searches_path: true, is_spawned: true };
        // SAFETY: these are the function's arguments.
        execute_with_library(program, environment, |environment| unsafe {
            POSIX_SPAWNP.call([pid, address_of(name), actions, attributes, arguments, environment])
        })
    }
}
