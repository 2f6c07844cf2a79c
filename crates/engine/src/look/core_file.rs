//! Writes a core file.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use target::CorePlan;

use crate::{HIDDEN_LIBRARY_COPY, Process};

/// Where the loader's record of a library has the address of its name.
const NAME_FIELD: u64 = 8;
/// A place in the hidden library's first page that only the loader has a use for.
const NAME_PLACE: std::ops::Range<u64> = 2048..4096;

/// A file of that name stays until the new one is whole.
pub(super) fn replace<T>(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&std::fs::File) -> Result<T>,
) -> Result<T> {
    let folder = path.parent().context("the file has no folder")?;
    let file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(mode))
        .tempfile_in(folder)
        .map_err(|error| anyhow!("cannot write to {}: {}", folder.display(), error.kind()))?;
    let written = write(file.as_file())?;
    file.persist(path).map(|_| written).with_context(|| format!("cannot write to {}", path.display()))
}

impl Process {
    /// With no path, only works out the size.
    pub(super) fn save_core(&self, path: Option<String>) -> Result<u64> {
        let mut plan = CorePlan {
            thread: self.chosen_thread(None)?.id,
            signal: self.stopping_signal(),
            patches: Vec::new(),
        };
        let Some(path) = path.as_deref().map(Path::new) else { return self.target.save_core(None, &plan) };
        // Another debugger cannot unwind through the hidden library without its file, so the core names a copy.
        let (space, copy) = (self.space(), path.with_file_name(HIDDEN_LIBRARY_COPY));
        let name = [copy.as_os_str().as_bytes(), b"\0"].concat();
        let object = self.loaded.objects().iter().find(|object| space.is_hidden(object));
        if let Some((object, code)) = object.zip(space.hidden()).filter(|_| name.len() < NAME_PLACE.count()) {
            replace(&copy, 0o600, |mut file| Ok(file.write_all(space.runtimes().hidden_library())?))?;
            let place = code.bias + NAME_PLACE.start;
            plan.patches = vec![(place, name), (object.node + NAME_FIELD, place.to_le_bytes().into())];
        }
        replace(path, 0o600, |file| self.target.save_core(Some(file), &plan))
    }
}
