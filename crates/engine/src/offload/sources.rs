//! Finds the user's file for a kernel that was compiled from a text in memory.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use protocol::Location;
use symbols::AdoptedSource;

use crate::{Mapped, Process};

/// How many entries of folders are looked at, and how deep.
const ENTRY_LIMIT: usize = 5000;
const DEPTH_LIMIT: usize = 3;
const SIZE_LIMIT: u64 = 16 << 20;
const EXTENSIONS: [&str; 4] = ["cl", "ocl", "clc", "opencl"];

/// Whether each function's name stands on its line.
fn declares(text: &[u8], functions: &[(String, u32, &str)]) -> bool {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    // A macro may have made the name.
    let is_there = |(_, number, name): &(String, u32, &str)| {
        let mut words = lines
            .get((*number as usize).wrapping_sub(1))
            .unwrap_or(&"")
            .split(|next: char| !next.is_alphanumeric() && next != '_');
        words.any(|word| {
            word == *name
                || word.len() > 2 && word.contains(char::is_uppercase) && !word.contains(char::is_lowercase)
        })
    };
    functions.iter().all(is_there)
}

fn kernel_files(folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut pending, mut found, mut left) =
        (folders.into_iter().map(|folder| (folder, 0)).collect::<VecDeque<_>>(), Vec::new(), ENTRY_LIMIT);
    while let Some((folder, depth)) = pending.pop_front() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(left) {
            left -= 1;
            let path = entry.path();
            if path
                .extension()
                .is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
            {
                found.push(path);
            } else if depth < DEPTH_LIMIT
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
            {
                pending.push_back((path, depth + 1));
            }
        }
    }
    found
}

fn read(path: &Path) -> Option<Vec<u8>> {
    path.metadata()
        .ok()
        .filter(|own| own.is_file() && own.len() <= SIZE_LIMIT)
        .and_then(|_| std::fs::read(path).ok())
}

impl Process {
    /// The files that the user has named come first.
    fn candidate_files(&self) -> impl Iterator<Item = PathBuf> {
        let (here, arguments) = self
            .target
            .invocation()
            .unwrap_or_else(|| (std::env::current_dir().unwrap_or_default(), Vec::new()));
        let mut named: Vec<_> = arguments.iter().map(|word| here.join(word)).collect();
        named.extend(self.breakpoints.definitions().filter_map(|own| {
            if let Location::Line { file, .. } = &own.location { Some(here.join(file)) } else { None }
        }));
        let around = std::iter::once_with(move || {
            let program = self.loaded.program().map(|program| program.module);
            let files = program.into_iter().flat_map(|module| {
                module.compiled_files().take(ENTRY_LIMIT).chain([module.path.to_string()])
            });
            let others: std::collections::BTreeSet<_> = files
                .filter_map(|file| Some(Path::new(&file).parent()?.to_owned()))
                .filter(|folder| *folder != here)
                .collect();
            kernel_files([here].into_iter().chain(others).collect())
        });
        named.into_iter().chain(around.flatten())
    }

    pub(super) fn find_source_of(&mut self, code: Mapped) -> Option<()> {
        let runtime = self.space().runtime_of(code)?;
        let is_made_up = runtime.made_up_sources().filter(|_| code.module.adopted_source().is_none())?;
        let functions = code.module.declarations(is_made_up);
        let (made_up, ledger) = (functions.first()?.0.clone(), &self.ledger);
        // Programs may have the same functions on the same lines, but their code comes in the order of their use.
        let used = if runtime.loads_at_launch() { &ledger.launched } else { &ledger.built };
        let fitting = || used.iter().filter(|text| declares(text, &functions));
        let unclaimed = || fitting().find(|text| !ledger.texts.values().any(|own| own == *text));
        let text = ledger.texts.get(&made_up).or_else(unclaimed).or_else(|| fitting().next_back()).cloned();
        // Some hosts add a line to the end of what they have read.
        let is_it = |own: &[u8]| {
            declares(own, &functions)
                && text.as_ref().is_none_or(|text| text.starts_with(own.trim_ascii_end()))
        };
        let file = self
            .candidate_files()
            .find_map(|path| Some((read(&path).filter(|own| is_it(own))?, path.canonicalize().ok()?)));
        self.ledger.texts.extend(text.clone().map(|text| (made_up, text)));
        let (path, text) = match (file, text) {
            (Some((own, path)), _) => (path.to_string_lossy().into_owned(), Some(own)),
            (None, Some(text)) => {
                (format!("opencl-{}.cl", symbols::short_digest(&text)), Some(Rc::as_ref(&text).into()))
            }
            (None, None) => ("opencl-text.cl".into(), None),
        };
        code.module.adopt_source(AdoptedSource { is_made_up, path, text });
        Some(())
    }
}
