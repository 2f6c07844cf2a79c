//! The places in a process's code that a location means.

use protocol::{Location, Owner};
use symbols::{CodeLocation, FileAddress};

use crate::gfortran::true_start;
use crate::loaded::Mapped;
use crate::offload::locate_kernel;
use crate::space::Space;

/// What earlier modules had of a location, which decides what counts in later ones.
#[derive(Default)]
pub struct Findings {
    /// The nearest line that has code.
    pub(super) line: Option<u32>,
    is_in_program: bool,
}

/// The places that `location` means in `modules`.
pub fn locate(
    space: Space,
    modules: impl Iterator<Item = Mapped>,
    location: &Location,
    findings: &mut Findings,
) -> Vec<(Mapped, CodeLocation)> {
    let line = if let Location::Line { line, .. } = location { Some(*line) } else { None };
    let in_module = |code: Mapped, found: &'static [CodeLocation]| {
        found.iter().map(move |own| {
            (code, CodeLocation { address: true_start(space, code, own.address, line), ..*own })
        })
    };
    match location {
        Location::FloatError { .. } | Location::Watch(_) => Vec::new(),
        Location::Exception { is_thrown } => {
            let name = if *is_thrown { "__cxa_throw" } else { "__cxa_begin_catch" };
            modules
                .filter_map(|code| Some((code, CodeLocation::at(code.c_function(name)?.address))))
                .collect()
        }
        Location::Entry => {
            let program = modules.filter(|&code| Some(code) == space.loaded.program());
            program.map(|code| (code, CodeLocation::at(code.module.entry_point()))).take(1).collect()
        }
        Location::Main => {
            let program = modules.filter(|&code| Some(code) == space.loaded.program()).take(1);
            let main = |code: Mapped| symbols::MAIN_NAMES.map(|name| code.module.locate_function(name));
            program
                .filter_map(|code| {
                    Some(in_module(code, main(code).into_iter().find(|found| !found.is_empty())?))
                })
                .flatten()
                .collect()
        }
        Location::Address { module, address } => {
            let holders = modules.filter(|code| *code.module.path == **module);
            let place = CodeLocation::at(FileAddress(*address));
            // The file may have been rebuilt since the address was chosen.
            holders
                .filter(|code| crate::look::starts_instruction(*code, place.address))
                .map(|code| (code, place))
                .collect()
        }
        Location::Function { name, file } => {
            let is_in_file = |(code, found): &(Mapped, CodeLocation)| {
                let defined_in = || code.module.line_at(found.entry).map(|line| line.file);
                file.as_ref()
                    .is_none_or(|file| defined_in().is_some_and(|path| symbols::path_matches(&path, file)))
            };
            let mut found = Vec::new();
            for code in modules {
                let kernels = locate_kernel(space, code, name);
                if !kernels.is_empty() {
                    found.extend(kernels.into_iter().map(|place| (code, place)).filter(is_in_file));
                    continue;
                }
                // The loader's copies of library functions, and the C library's private namesakes of the user's, are not meant.
                let is_exported = || code.module.export(name).is_some();
                let is_meant = match code.owner {
                    _ if space.loaded.is_loader(code) => {
                        name.trim_start_matches('_').starts_with("dl") || is_exported()
                    }
                    Owner::System | Owner::Offload => !findings.is_in_program || is_exported(),
                    _ => true,
                };
                let own = is_meant
                    .then(|| in_module(code, code.module.locate_function(name)))
                    .into_iter()
                    .flatten()
                    .filter(is_in_file);
                for (_, place) in own {
                    findings.is_in_program |= code.owner == Owner::Program;
                    found.extend(implementations(code, place).into_iter().map(|place| (code, place)));
                }
            }
            found
        }
        Location::Line { file, line: wanted } => {
            let nearest_in = |code: Mapped| {
                let runtime = space.runtime_of(code);
                let (line, found) = code.module.locate_line(
                    file,
                    *wanted,
                    runtime.is_some_and(|runtime| runtime.copies_lines()),
                )?;
                // A device has only a part of the file, and the line may belong to a kernel that is still to come.
                let is_inside =
                    || found.iter().filter_map(|own| own.call?.declared_at()).any(|start| start.1 <= *wanted);
                (runtime.is_none() || line == *wanted || is_inside()).then_some((code, (line, found)))
            };
            let found: Vec<_> = modules.filter_map(nearest_in).collect();
            findings.line = found.iter().map(|(_, (own, _))| *own).chain(findings.line).min();
            let nearest = found.into_iter().filter(|(_, (own, _))| Some(*own) == findings.line);
            nearest.flat_map(|(code, (_, found))| in_module(code, found)).collect()
        }
    }
}

/// The functions among which an IFUNC resolver chooses. It may have run long ago, so all of them count.
fn implementations(code: Mapped, location: CodeLocation) -> Vec<CodeLocation> {
    let Some(resolver) = code.module.symbol_at(location.address).filter(|_| location.is_resolver) else {
        return vec![location];
    };
    let bytes = code.module.bytes_at(resolver.address);
    let own = &bytes[..bytes.len().min(resolver.size as usize)];
    let referenced =
        code.architecture().referenced_addresses(own, resolver.address.0).into_iter().map(FileAddress);
    let starts_function = |&address: &FileAddress| {
        code.module.unwind_rule(address).is_some_and(|rule| rule.function_start == address)
    };
    referenced.filter(starts_function).map(CodeLocation::at).collect()
}
