//! The C library's functions behind those that this library exports.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering};

use super::elf;

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;

static DLSYM: AtomicUsize = AtomicUsize::new(0);

pub fn get_real_dlsym() -> usize {
    let mut address = DLSYM.load(Ordering::Relaxed);
    if address == 0 {
        address = elf::find_startup_symbol(c"dlsym").unwrap_or(0);
        DLSYM.store(address, Ordering::Relaxed);
    }
    address
}

/// The real `dlsym`, called from this library.
pub fn find_symbol(handle: usize, name: &CStr) -> Option<usize> {
    type Dlsym = Option<extern "C" fn(usize, *const c_char) -> usize>;
    // SAFETY: the address is null or that of `dlsym`.
    let dlsym = unsafe { core::mem::transmute::<usize, Dlsym>(get_real_dlsym()) }?;
    // `RTLD_NEXT` is relative to the return address, so this must not become a tail call.
    Some(core::hint::black_box(dlsym(handle, name.as_ptr()))).filter(|&address| address != 0)
}

/// The next definition of an interposed function.
pub struct NextFunction {
    name: &'static CStr,
    address: AtomicUsize,
}

impl NextFunction {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    /// The first call uses the loader, so it must not be made in a signal handler or a `vfork` child.
    pub fn get_address(&self) -> usize {
        let mut address = self.address.load(Ordering::Relaxed);
        if address == 0 {
            address = find_symbol(RTLD_NEXT, self.name).unwrap_or(0);
            self.address.store(address, Ordering::Relaxed);
        }
        address
    }

    /// Returns -1 if there is no such function.
    ///
    /// # Safety
    /// The function must take `arguments`, all of which are integers or pointers.
    pub unsafe fn call<const N: usize>(&self, arguments: [usize; N]) -> usize {
        type Function = Option<extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize>;
        let mut words = [0; 6];
        words[..N].copy_from_slice(&arguments);
        // SAFETY: the caller vouches for the signature. A function ignores the registers that it does not take.
        match unsafe { core::mem::transmute::<usize, Function>(self.get_address()) } {
            Some(function) => function(words[0], words[1], words[2], words[3], words[4], words[5]),
            None => usize::MAX,
        }
    }
}

/// Exports a function under its own name. In pardb itself, where it is only linted, it is unused.
macro_rules! export {
    ($($function:item)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        #[cfg_attr(not(preloaded), allow(dead_code))]
        $function
    )*};
}
pub(super) use export;
