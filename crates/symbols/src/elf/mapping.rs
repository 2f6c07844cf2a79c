//! Maps files that somebody else may truncate.
#![allow(unsafe_code)]

use std::fs::File;
use std::sync::Once;

/// Maps the whole file for good. Past the end of a file that was cut short later, it reads as zeros.
pub fn map(file: &File) -> std::io::Result<&'static [u8]> {
    static GUARD: Once = Once::new();
    GUARD.call_once(|| {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = replace_lost_page as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
    });
    // SAFETY: the bytes can change if the file is rewritten. All readers check bounds, the handler covers
    // truncation, and `notice_changed_files` retires such a file.
    Ok(&crate::leak(unsafe { memmap2::Mmap::map(file) }?)[..])
}

/// Gives back the memory for a part of what [`map`] has returned. It is read from the file again if need be.
pub fn release(part: &'static [u8]) {
    const PAGE: usize = 4096;
    let pages = part.get(part.as_ptr().align_offset(PAGE)..).unwrap_or_default();
    // SAFETY: these are whole pages of a file's mapping, which nobody has written to.
    unsafe {
        libc::madvise(pages.as_ptr().cast_mut().cast(), pages.len() / PAGE * PAGE, libc::MADV_DONTNEED)
    };
}

extern "C" fn replace_lost_page(_: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`. The page that is replaced has no contents any more.
    unsafe {
        let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = ((*info).si_addr() as usize & !(size - 1)) as *mut libc::c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page
        {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
        }
    }
}
