//! Passes the library on through `system` and `popen`, which take no environment.
//!
//! Changing `environ` around the call would race with other threads. So the command is wrapped in one that starts a
//! second shell with the variables.

use core::ffi::{CStr, c_char};

use super::config::Config;
use super::exec::get_config_to_propagate;
use crate::monitor::CONFIG_VARIABLE;
use crate::preload::interpose::{NextFunction, export};
use crate::preload::library::Block;
use crate::preload::system::address_of;

/// Linux refuses an argument that is longer than 128 KiB.
const COMMAND_LIMIT: usize = 127 << 10;

static SYSTEM: NextFunction = NextFunction::new(c"system");
static POPEN: NextFunction = NextFunction::new(c"popen");

fn write_quoted(text: &[u8], write: &mut dyn FnMut(&[u8])) {
    for (index, part) in text.split(|&byte| byte == b'\'').enumerate() {
        if index > 0 {
            write(b"\\'");
        }
        for piece in [b"'", part, b"'"] {
            write(piece);
        }
    }
}

fn write_wrapped_command(config: &Config, command: &CStr, write: &mut dyn FnMut(&[u8])) {
    write(b"export ");
    for (name, prefix) in config.get_list_prefixes() {
        let name = name.as_bytes();
        for piece in [name, b"=\"", prefix, b"${", name, b"+:$", name, b"}\" "] {
            write(piece);
        }
    }
    let (assignment, value) = config.entry.to_bytes().split_at(CONFIG_VARIABLE.len() + 1);
    write(assignment);
    write_quoted(value, write);
    write(b"; exec /bin/sh -c ");
    write_quoted(command.to_bytes(), write);
    write(b" sh\0");
}

/// Returns nothing if the command is to run as it is.
fn wrap_command(command: *const c_char) -> Option<Block> {
    let config = get_config_to_propagate()?;
    // SAFETY: the command is null or a string.
    let command = unsafe { CStr::from_ptr(command.as_ref()?) };
    let mut length = 0;
    write_wrapped_command(config, command, &mut |piece| length += piece.len());
    if length > COMMAND_LIMIT {
        return None;
    }
    let mut block = Block::EMPTY;
    let buffer = block.resize::<u8>(length)?;
    let mut offset = 0;
    write_wrapped_command(config, command, &mut |piece| {
        buffer[offset..offset + piece.len()].copy_from_slice(piece);
        offset += piece.len();
    });
    Some(block)
}

/// It is inlined, so that a backtrace has the exported function.
#[inline(always)]
fn run_command(function: &NextFunction, command: *const c_char, mode: usize) -> usize {
    let wrapped = wrap_command(command);
    let address = wrapped.as_ref().map_or(address_of(command), |block| block.address);
    // SAFETY: both functions take a command, and `popen` takes a mode.
    unsafe { function.call([address, mode]) }
}

export! {
    extern "C" fn system(command: *const c_char) -> usize {
        run_command(&SYSTEM, command, 0)
    }

    extern "C" fn popen(command: *const c_char, mode: usize) -> usize {
        run_command(&POPEN, command, mode)
    }
}
