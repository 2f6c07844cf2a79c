//! Whether a source file is the one that was compiled, and the source of code that was compiled from a string.

use std::time::SystemTime;

use crate::Module;

/// How many of a file's last functions must all have moved. An edit moves all that follows it.
const FUNCTIONS_CHECKED: usize = 3;

const SOURCE_SIZE_LIMIT: u64 = 64 << 20;

/// What the debug information knows of one source file.
pub struct Compiled {
    pub module: &'static Module,
    /// Clang records it, and GCC does not.
    checksum: Option<[u8; 16]>,
    /// By line.
    functions: Vec<(u32, &'static str)>,
}

/// The source of a module whose compiler was given a text, and made up a name for it.
pub struct AdoptedSource {
    /// Whether a path is such a name.
    pub is_made_up: fn(&str) -> bool,
    pub path: String,
    pub text: Option<Vec<u8>>,
}

pub fn short_digest(bytes: &[u8]) -> String {
    format!("{:x}", md5::compute(bytes))[..6].to_owned()
}

impl Module {
    pub fn adopted_source(&self) -> Option<&AdoptedSource> {
        self.adopted_source.get()
    }

    /// The lines of the source file at `path`, for what a compiler leaves out of the debug information. `None` if the
    /// file is not on this node or was saved after the build.
    pub fn read_source_lines(&self, path: &str) -> Option<&'static [String]> {
        self.locations.source_lines.get(path.to_owned(), || {
            let metadata = std::fs::metadata(path).ok()?;
            let is_current = metadata.modified().ok()? <= self.modified()?;
            if !is_current || !metadata.is_file() || metadata.len() > SOURCE_SIZE_LIMIT {
                return None;
            }
            let bytes = std::fs::read(path).ok()?;
            let lines: Vec<_> = String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect();
            Some(&*lines.leak())
        })
    }

    /// It must come before any line is looked up.
    pub fn adopt_source(&self, source: AdoptedSource) {
        self.adopted_source.get_or_init(|| source);
    }

    /// The file, line and name of each function that is declared in a file that `wanted` accepts. It looks up no line.
    pub fn declarations(&'static self, wanted: fn(&str) -> bool) -> Vec<(String, u32, &'static str)> {
        let all =
            self.debug_info().into_iter().flat_map(|info| info.units()).flat_map(|unit| unit.declarations());
        all.filter(|own| wanted(&own.0)).collect()
    }
}

impl Compiled {
    /// The text of a file that need not be on any disk.
    pub fn kept_text(&self, path: &str) -> Option<&'static [u8]> {
        self.module.adopted_source().filter(|source| source.path == path)?.text.as_deref()
    }

    /// It looks only in units that have been read, which is where the path has come from.
    pub fn of(path: &str) -> Option<Self> {
        Module::in_use().into_iter().rev().find_map(|module| {
            let (unit, checksum) =
                module.debug_info()?.open_units().find_map(|unit| Some((unit, unit.checksum_of(path)?)))?;
            Some(Self { module, checksum, functions: unit.functions_declared_in(path) })
        })
    }

    /// Why `text` is not what was compiled. `saved` is when it was, if it is still at its own place.
    pub fn why_stale(&self, text: &[u8], saved: Option<SystemTime>) -> Option<String> {
        if let Some(checksum) = self.checksum {
            return (md5::compute(text).0 != checksum)
                .then(|| "its checksum differs from the one that was compiled".into());
        }
        let lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
        let is_there = |&(number, name): &(u32, &str)| {
            let line = String::from_utf8_lossy(lines.get(number as usize - 1)?);
            let mut words = line
                .split(|next: char| !next.is_alphanumeric() && next != '_')
                .filter(|word| !word.is_empty());
            // A macro may make the name, or put something before it.
            let is_macro =
                |word: &str| line.contains(&format!("{word}(")) && !word.contains(char::is_lowercase);
            let name = name.split('<').next()?.trim_start_matches('~').to_lowercase();
            words
                .find(|word| {
                    is_macro(word) || word.len() + 1 >= name.len() && name.ends_with(&word.to_lowercase())
                })
                .map(drop)
        };
        let last = || self.functions.iter().rev().take(FUNCTIONS_CHECKED);
        match last().next() {
            Some((line, name)) if last().all(|function| is_there(function).is_none()) => {
                Some(format!("`{name}` was compiled at line {line}, and is not there"))
            }
            _ => (saved? > self.module.modified()?).then(|| "it was saved after the build".into()),
        }
    }
}
