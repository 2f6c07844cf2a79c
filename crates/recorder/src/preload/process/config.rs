//! The library's settings, and the environment variables that bring them.
//!
//! The variables are removed before `main`, so the program sees the environment that it would have without pardb.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, Ordering};

use crate::monitor::{ASAN_OPTION, CONFIG_VARIABLE, Mode};
use crate::preload::{library, system};

pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
pub const ASAN_VARIABLE: &str = "ASAN_OPTIONS";

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

pub struct Config {
    pub mode: Mode,
    pub wrapper_pid: u32,
    pub socket_name: &'static [u8],
    pub library_path: &'static CStr,
    /// The whole `NAME=VALUE` entry.
    pub entry: &'static CStr,
    program_prefixes: &'static [u8],
}

struct ConfigCell(UnsafeCell<Option<Config>>);

// SAFETY: it is written once, by the constructor or by the first `pthread_create`, when there is only one thread.
unsafe impl Sync for ConfigCell {}

static CONFIG: ConfigCell = ConfigCell(UnsafeCell::new(None));
static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// The entries of a null-terminated array of strings, which may itself be null.
///
/// # Safety
/// The array must stay valid while the iterator is used.
pub unsafe fn iterate_strings<'a>(array: *const *const c_char) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: the caller vouches for the array.
    (0..).map_while(move |index| unsafe {
        let entry = if array.is_null() { None } else { (*array.add(index)).as_ref() };
        entry.map(|entry| CStr::from_ptr(entry))
    })
}

/// The value of an entry `NAME=VALUE`, if it has this name.
pub fn get_value<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// bash has a `getenv` of its own, so the array is used directly.
pub fn get_environment() -> *mut *const c_char {
    // SAFETY: it only copies the pointer.
    unsafe { environ }
}

pub fn get_variable(name: &str) -> Option<&'static [u8]> {
    // SAFETY: the environment is such an array.
    unsafe { iterate_strings(get_environment()) }.find_map(|entry| get_value(entry, name))
}

/// Joins byte strings and a zero in memory that is never freed.
fn store_string(parts: &[&[u8]]) -> Option<&'static CStr> {
    let length = parts.iter().map(|part| part.len()).sum::<usize>() + 1;
    // SAFETY: the mapping has that length, and nothing else refers to it.
    let buffer = unsafe { core::slice::from_raw_parts_mut(system::map_memory(length)? as *mut u8, length) };
    join_into(buffer, parts)
}

/// Returns nothing if the parts and a zero do not fit.
pub fn join_into<'a>(buffer: &'a mut [u8], parts: &[&[u8]]) -> Option<&'a CStr> {
    let mut length = 0;
    for part in parts {
        buffer.get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
    }
    *buffer.get_mut(length)? = 0;
    CStr::from_bytes_until_nul(buffer).ok()
}

impl Config {
    /// Returns nothing where the library was preloaded only to record, as in a container.
    pub fn get() -> Option<&'static Self> {
        // SAFETY: see `ConfigCell`.
        unsafe {
            if !IS_LOADED.swap(true, Ordering::Relaxed) {
                *CONFIG.0.get() = Self::load();
            }
            (*CONFIG.0.get()).as_ref()
        }
    }

    fn load() -> Option<Self> {
        // It is copied, since a program may overwrite its initial environment to set its title.
        let entry = store_string(&[CONFIG_VARIABLE.as_bytes(), b"=", get_variable(CONFIG_VARIABLE)?])?;
        let mut fields = get_value(entry, CONFIG_VARIABLE)?.splitn(4, |&byte| byte == b',');
        let is_monitored = fields.next()? == [Mode::Monitored as u8];
        Some(Self {
            mode: if is_monitored { Mode::Monitored } else { Mode::Traced },
            wrapper_pid: core::str::from_utf8(fields.next()?).ok()?.parse().ok()?,
            socket_name: fields.next()?,
            program_prefixes: fields.next()?,
            library_path: library::get_recorder_path()?,
            entry,
        })
    }

    /// Whether the agent has asked to be notified of a program with this file name.
    pub fn lists_program(&self, path: &CStr) -> bool {
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        self.program_prefixes.split(|&byte| byte == b'/').any(|prefix| name.starts_with(prefix))
    }

    /// The variables that are lists, each with the element that pardb puts first.
    pub fn get_list_prefixes(&self) -> [(&'static str, &'static [u8]); 2] {
        [(PRELOAD_VARIABLE, self.library_path.to_bytes()), (ASAN_VARIABLE, ASAN_OPTION.as_bytes())]
    }

    /// Returns what an entry was before pardb changed it, or nothing if pardb has added it.
    fn get_original_entry(&self, entry: &'static CStr) -> Option<&'static CStr> {
        if get_value(entry, CONFIG_VARIABLE).is_some() {
            return None;
        }
        for (name, prefix) in self.get_list_prefixes() {
            match get_value(entry, name).and_then(|value| value.strip_prefix(prefix)) {
                Some([]) => return None,
                Some([b':', original @ ..]) => return store_string(&[name.as_bytes(), b"=", original]),
                _ => {}
            }
        }
        Some(entry)
    }

    /// The array is changed in place, since `main` gets it as its third argument.
    pub fn restore_environment(&self) {
        let array = get_environment();
        let mut kept_count = 0;
        // SAFETY: the environment is such an array, and no entry is written before it has been read.
        unsafe {
            for entry in iterate_strings(array).filter_map(|entry| self.get_original_entry(entry)) {
                *array.add(kept_count) = entry.as_ptr();
                kept_count += 1;
            }
            *array.add(kept_count) = core::ptr::null();
        }
    }
}

/// Removes the library from `LD_PRELOAD` while other threads may be reading that, by overwriting it with separators.
pub fn blank_preload_entry() {
    let (Some(list), Some(path)) = (get_variable(PRELOAD_VARIABLE), library::get_recorder_path()) else {
        return;
    };
    for element in list.split(|byte| b": ".contains(byte)).filter(|element| *element == path.to_bytes()) {
        // SAFETY: the strings of the environment are writable, and this one keeps its length.
        unsafe { (system::address_of(element) as *mut u8).write_bytes(b':', element.len()) };
    }
}
