//! The back end for stubs that speak GDB's remote protocol: gdbserver, lldb-server and QEMU's.
//!
//! A round trip may take milliseconds. So requests that do not depend on each other are written together, and changes to
//! traps and threads wait until the engine has made all of them.

mod description;
mod files;
mod link;
mod memory;
mod packet;
mod process;
mod processes;
mod reply;
mod running;
mod stub;

pub use files::FileSources;
pub use link::Link;
pub use process::Remote;
pub use stub::Stub;
