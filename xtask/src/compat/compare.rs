//! Compares the exit status, the output and the written files of two runs of a case.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::bytes::Regex;

use super::case::{Case, Run};

/// Returns a description of each difference.
pub fn find_differences(case: &Case, plain: &Run, debugged: &Run) -> Result<Vec<String>> {
    let mut differences = Vec::new();
    if plain.status != debugged.status {
        differences.push(format!("plain: {}, pardb: {}", plain.status, debugged.status));
    }
    let patterns = case.volatile_patterns.iter().map(|pattern| Regex::new(&format!("(?m){pattern}")));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    let mut paths = BTreeSet::from(["stdout".into(), "stderr".into()]);
    for run in [plain, debugged] {
        list_files(&run.directory, "work".as_ref(), &mut paths)?;
    }
    for path in paths {
        let [expected_path, actual_path] = [plain, debugged].map(|run| run.directory.join(&path));
        if !expected_path.exists() || !actual_path.exists() {
            let writer = if actual_path.exists() { "the run under pardb" } else { "the plain run" };
            differences.push(format!("only {writer} wrote {}", path.display()));
        } else if !case.volatile_files.iter().any(|name| path.ends_with(name)) {
            let expected = read_lines(&expected_path, &patterns, case.has_unordered_output)?;
            let actual = read_lines(&actual_path, &patterns, case.has_unordered_output)?;
            let difference = describe_first_difference(&expected, &actual);
            differences.extend(difference.map(|text| format!("{}, {text}", path.display())));
        }
    }
    Ok(differences)
}

/// Adds the regular files below `root/directory` to `paths`, relative to `root`. The inputs are symbolic links.
fn list_files(root: &Path, directory: &Path, paths: &mut BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(root.join(directory))? {
        let entry = entry?;
        let path = directory.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            list_files(root, &path, paths)?;
        } else if entry.file_type()?.is_file() {
            paths.insert(path);
        }
    }
    Ok(())
}

fn read_lines(path: &Path, volatile_patterns: &[Regex], is_unordered: bool) -> Result<Vec<Vec<u8>>> {
    let mut contents = fs::read(path)?;
    for pattern in volatile_patterns {
        contents = pattern.replace_all(&contents, b"").into_owned();
    }
    let mut lines: Vec<_> = contents.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    if is_unordered {
        lines.sort();
    }
    Ok(lines)
}

fn describe_first_difference(expected: &[Vec<u8>], actual: &[Vec<u8>]) -> Option<String> {
    let index =
        (0..expected.len().max(actual.len())).find(|&index| expected.get(index) != actual.get(index))?;
    let [expected, actual] = [expected, actual]
        .map(|lines| lines.get(index).map_or("(end of file)".into(), |line| line.escape_ascii().to_string()));
    Some(format!("normalised line {}:\n  plain: {expected:.200}\n  pardb: {actual:.200}", index + 1))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// Compares a job with its run under a stand-in for pardb, which runs the job and then the shell code `fault`.
    fn compare_with_fault(fault: &str) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        let pardb = directory.path().join("stand-in");
        fs::write(&pardb, format!("#!/bin/sh\nshift\n\"$@\"\n{fault}\n")).unwrap();
        fs::set_permissions(&pardb, PermissionsExt::from_mode(0o755)).unwrap();
        let mut case = Case::new("job", "sh", "-c");
        case.command.push("echo pid $$ done; echo 42 > result; echo $$ > log".into());
        case.volatile_patterns = &[r"pid \d+"];
        case.volatile_files = &["log"];
        let plain = case.run_plain(directory.path()).unwrap();
        assert!(case.has_passed(&plain));
        let debugged = case.run_under_pardb(&pardb, directory.path(), &plain).unwrap();
        find_differences(&case, &plain, &debugged).unwrap()
    }

    #[test]
    fn every_kind_of_difference_is_found() {
        assert_eq!(compare_with_fault(""), [""; 0]);
        for (fault, expected) in [
            ("exit 3", "plain: exit status: 0, pardb: exit status: 3"),
            ("echo note", "stdout, normalised line 2"),
            ("echo report >&2", "stderr, normalised line 1"),
            ("echo 43 > result", "work/result, normalised line 1"),
            ("rm log", "only the plain run wrote work/log"),
            ("mkdir new; touch new/core", "only the run under pardb wrote work/new/core"),
        ] {
            let differences = compare_with_fault(fault);
            assert!(
                differences.len() == 1 && differences[0].starts_with(expected),
                "{fault}: {differences:?}"
            );
        }
    }
}
