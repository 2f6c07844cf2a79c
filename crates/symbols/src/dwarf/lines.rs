//! Line tables.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::{AddressRange, Spans, Unit};
use crate::{FileAddress, Reader};

/// A stretch of code that belongs to one source line.
#[derive(Clone, Debug)]
pub struct Line {
    pub range: AddressRange,
    pub file: Arc<str>,
    pub line: u32,
    /// The compiler marked its start as a good place to stop.
    pub is_statement: bool,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub address: FileAddress,
    pub line: u32,
    pub file: u32,
    pub column: u16,
    pub is_statement: bool,
    pub ends_prologue: bool,
}

pub struct LineTable {
    files: Vec<Arc<str>>,
    /// Each sequence keeps its rows in the compiler's order, which is that of their addresses.
    sequences: Spans<(Vec<Row>, FileAddress)>,
}

impl LineTable {
    pub(super) fn read(unit: &Unit) -> Self {
        let files = unit.file_paths().into_iter().map(Arc::from).collect();
        let mut sequences = Vec::new();
        if let Some(program) = unit.skeleton().unit.line_program.clone() {
            let (mut program, mut rows, mut line_is_split) = (program.rows(), Vec::<Row>::new(), false);
            while let Ok(Some((_, raw))) = program.next_row() {
                if raw.end_sequence() {
                    let rows = std::mem::take(&mut rows);
                    let range =
                        rows.first().map(|first| gimli::Range { begin: first.address.0, end: raw.address() });
                    let range = range.and_then(|range| unit.info.code_range(range));
                    sequences.extend(range.map(|range| (range.clone(), (rows, range.end))));
                    continue;
                }
                // Line 0 is code that belongs to no line. It counts to the line before, as it does in GDB.
                let Some(line) = raw.line() else { continue };
                let row = Row {
                    address: FileAddress(raw.address()),
                    line: line.get() as u32,
                    file: raw.file_index() as u32,
                    column: if let gimli::ColumnType::Column(column) = raw.column() {
                        column.get() as u16
                    } else {
                        0
                    },
                    is_statement: raw.is_stmt(),
                    ends_prologue: raw.prologue_end(),
                };
                // The blocks into which a compiler splits one line are no places to stop.
                let together = || {
                    rows.iter()
                        .rev()
                        .take_while(|own| Some(own.address) == rows.last().map(|last| last.address))
                };
                // A row that another file's statement at its address outranks has not begun its line.
                let is_outranked = || {
                    together()
                        .find(|own| own.is_statement && own.address != row.address)
                        .is_some_and(|own| own.file != row.file)
                };
                let same_line =
                    rows.last().is_some_and(|last| (last.file, last.line) == (row.file, row.line))
                        && !is_outranked();
                line_is_split = same_line && line_is_split || raw.discriminator() != 0;
                if !(same_line && line_is_split) || row.ends_prologue {
                    rows.push(row);
                }
            }
        }
        Self { files, sequences: Spans::new(sequences) }
    }

    pub fn file(&self, index: u64) -> Option<&Arc<str>> {
        self.files.get(index as usize)
    }

    pub fn at(&self, address: FileAddress) -> Option<Line> {
        let (rows, end) = self.sequences.at(address).next()?;
        let after = rows.partition_point(|row| row.address <= address);
        let last = rows[..after].last()?;
        // Of several rows for one address, the last statement is the one about to run.
        let mut together = rows[..after].iter().rev().take_while(|row| row.address == last.address);
        let row = together.find(|row| row.is_statement).unwrap_or(last);
        Some(Line {
            range: row.address..rows.get(after).map_or(*end, |next| next.address),
            file: self.file(row.file.into())?.clone(),
            line: row.line,
            is_statement: row.is_statement,
        })
    }

    /// The rows inside a range that lies in one sequence.
    pub fn rows_in(&self, range: &AddressRange) -> &[Row] {
        let Some((rows, _)) = self.sequences.at(range.start).next() else { return &[] };
        let rest = &rows[rows.partition_point(|row| row.address < range.start)..];
        &rest[..rest.partition_point(|row| row.address < range.end)]
    }

    /// The statements of the files that `wanted` accepts.
    pub fn statements(&self, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Row> {
        let files: Vec<_> = self.files.iter().map(|file| wanted(file)).collect();
        let rows =
            self.sequences.values().flat_map(|(rows, end)| rows.iter().filter(|row| row.address < *end));
        rows.filter(move |row| row.is_statement && files.get(row.file as usize) == Some(&true))
    }
}

impl Unit {
    fn file_entries(&self) -> &[gimli::FileEntry<Reader>] {
        self.skeleton().unit.line_program.as_ref().map_or(&[], |program| program.header().file_names())
    }

    fn path_part(&self, value: super::entry::Attribute) -> PathBuf {
        self.skeleton()
            .attr_string(value)
            .map(|text| text.to_string_lossy().into_owned())
            .unwrap_or_default()
            .into()
    }

    fn in_build_directory(&self, path: &Path) -> String {
        let directory =
            self.skeleton().comp_dir.map(|directory| directory.to_string_lossy()).unwrap_or_default();
        // Debian builds name their directories from `.`, and repeat the build directory in each.
        let is_whole = directory.starts_with('.') && path.starts_with(&*directory);
        let path = tidy(&if is_whole { path.to_owned() } else { Path::new(&*directory).join(path) });
        self.info
            .module
            .adopted_source()
            .filter(|source| (source.is_made_up)(&path))
            .map_or(path, |source| source.path.clone())
    }

    /// The path of the file that was compiled.
    pub fn path(&self) -> Option<String> {
        Some(self.in_build_directory(Path::new(&*self.raw.name?.to_string_lossy())))
    }

    /// The paths of the line table's files, by their numbers.
    pub fn file_paths(&self) -> Vec<String> {
        let Some(header) = self.skeleton().unit.line_program.as_ref().map(|program| program.header()) else {
            return Vec::new();
        };
        let paths = self.file_entries().iter().map(|file| {
            let directory =
                file.directory(header).map(|directory| self.path_part(directory)).unwrap_or_default();
            self.in_build_directory(&directory.join(self.path_part(file.path_name())))
        });
        // Before DWARF 5, files count from 1.
        let own = (header.version() < 5).then(|| self.path().unwrap_or_default());
        own.into_iter().chain(paths).collect()
    }

    pub(super) fn mentions_file(&self, base_name: &str) -> bool {
        let mut names =
            self.file_entries().iter().filter_map(|file| self.skeleton().attr_string(file.path_name()).ok());
        names.any(|name| name.slice().ends_with(base_name.as_bytes()))
    }
}

/// Removes `.` and `..`, so that one file has one spelling.
fn tidy(path: &Path) -> String {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidied.file_name().is_some() => drop(tidied.pop()),
            part => tidied.push(part),
        }
    }
    tidied.to_string_lossy().into_owned()
}
