//! A program on disk in the place of a process, so that it can be looked at before it runs.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use symbols::{FileAddress, Module};
use target::{Architecture, Layout, Target};

pub struct ProgramFile {
    path: PathBuf,
    module: &'static Module,
}

impl ProgramFile {
    pub fn open(path: &Path) -> Result<Self> {
        let module = Module::open(File::open(path)?, path).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.to_owned(), module })
    }
}

impl Target for ProgramFile {
    fn architecture(&self) -> Architecture {
        Architecture::of_machine(self.module.machine()).unwrap_or_default()
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let last = address.wrapping_add(into.len().max(1) as u64 - 1);
        if address == 0 || ![address, last].into_iter().all(|end| self.module.contains(FileAddress(end))) {
            bail!("cannot access memory at address {address:#x}");
        }
        let stored = self.module.bytes_at(FileAddress(address));
        let count = stored.len().min(into.len());
        into[..count].copy_from_slice(&stored[..count]);
        into[count..].fill(0);
        Ok(())
    }

    fn layout(&self) -> Result<Layout> {
        Ok(Layout { entry_point: self.module.entry_point().0, ..Layout::default() })
    }

    fn program(&self) -> Result<(File, PathBuf)> {
        Ok((File::open(&self.path)?, self.path.clone()))
    }
}
