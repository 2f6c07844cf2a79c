//! Finds the Python interpreter that `torchrun` starts its workers with.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::program::{file_name, find_program, read_script};

fn is_python(path: &Path) -> bool {
    file_name(path).starts_with("python")
}

/// Whether `words` start with `python -m torch.distributed.run`, which is equivalent to `torchrun`.
pub fn is_module_invocation(words: &[OsString]) -> bool {
    matches!(words, [python, option, module, ..]
        if option == "-m" && module == "torch.distributed.run" && is_python(python.as_ref()))
}

/// Returns the `sys.executable` of `launcher`, which is the `torchrun` script or Python itself.
pub fn find_interpreter(launcher: &Path) -> Option<PathBuf> {
    if is_python(launcher) {
        return std::path::absolute(launcher).ok();
    }
    let script = read_script(launcher)?;
    let mut lines = script.strip_prefix(b"#!")?.split(|&byte| byte == b'\n');
    let shebang = lines.next()?;
    // Where the interpreter's path does not fit in a shebang, pip and conda write a shell line that executes it.
    let interpreter = match lines.next().and_then(|line| line.strip_prefix(b"'''exec' ")) {
        Some([quote @ (b'"' | b'\''), quoted @ ..]) => quoted.split(|byte| byte == quote).next()?,
        Some(command) => find_python_word(command)?,
        None => find_python_word(shebang)?,
    };
    let path = find_program(OsStr::from_bytes(interpreter), ".".as_ref()).filter(|path| is_python(path))?;
    std::path::absolute(path).ok()
}

/// Skips `env` and its options.
fn find_python_word(command: &[u8]) -> Option<&[u8]> {
    command.split(u8::is_ascii_whitespace).find(|word| is_python(OsStr::from_bytes(word).as_ref()))
}
