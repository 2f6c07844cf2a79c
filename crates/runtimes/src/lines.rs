//! Why code has no source lines, and the next step towards having them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use engine::{Scene, SceneModule};
use protocol::{Finding, Owner, Severity};

use crate::installation::{Installation, Vendor, prefix_of, quoted, real_path};
use crate::loader::Search;

thread_local! {
    /// All ranks ask the same, and asking the package manager takes a while.
    static DEBUG_PACKAGES: RefCell<HashMap<String, Option<String>>> = RefCell::default();
}

/// The line that installs the debug information of a file of the distribution's.
fn debug_package(path: &str) -> Option<String> {
    let ask = |program, options: &[&str], path: &Path| {
        let output = Command::new(program)
            .args(options)
            .arg(path)
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).split(':').next()?.trim().to_owned())
    };
    let find = || {
        let real = Some(real_path(path)).filter(|real| real.starts_with("/usr"))?;
        let of_debian =
            ask("dpkg-query", &["-S"], &real).or_else(|| ask("dpkg-query", &["-S"], path.as_ref()));
        match of_debian.as_deref() {
            Some("libc6") => Some("sudo apt install libc6-dbg".into()),
            Some(package) => {
                Some(format!("sudo apt install {package}-dbgsym  # from the archive of debug packages"))
            }
            None => Some(format!(
                "sudo dnf debuginfo-install {}  # as root",
                ask("rpm", &["-qf", "--qf", "%{NAME}"], &real)?
            )),
        }
    };
    DEBUG_PACKAGES.with_borrow_mut(|known| known.entry(path.to_owned()).or_insert_with(find).clone())
}

fn rebuild(mpi: &Installation) -> String {
    let (name, options) = match mpi.vendor {
        Vendor::OpenMpi => ("openmpi", "--enable-debug CFLAGS='-g -O0'"),
        Vendor::Mpich | Vendor::Intel => ("mpich", "--enable-g=dbg --enable-fast=O0"),
        Vendor::Other => ("mpi", "CFLAGS='-g -O0'"),
    };
    let place = match mpi.vendor {
        Vendor::Intel => {
            "Intel publishes no sources, but a program built for it runs on MPICH; in MPICH's source".into()
        }
        _ => format!("in the source of {}", mpi.name()),
    };
    match prefix_of(&mpi.path).to_string_lossy().contains("/spack/") {
        true => format!("spack install --keep-stage {name} cflags='-g -O0'"),
        false => {
            format!("./configure --prefix=\"$HOME/{name}-debug\" {options} && make -j install  # {place}")
        }
    }
}

pub fn explain(function: &str, own: &SceneModule, scene: &Scene) -> Finding {
    let (module, path) = (own.module, real_path(&*own.module.path));
    if let Some(finding) =
        missing_part(module).filter(|_| own.owner == Owner::Program && !path.starts_with("/usr"))
    {
        return finding;
    }
    let missing = match () {
        () if module.has_debug_info() => "has line tables for some of its files only",
        () if module.has_local_names() => "has no line tables",
        () => "has no line tables, and no names for its inner functions",
    };
    let is_mpi = own.owner == Owner::Mpi || crate::mpi::call_name(function).is_some();
    let finding = |message, fix| {
        let severity =
            if own.owner == Owner::Program && !is_mpi { Severity::Warning } else { Severity::Note };
        severity.finding("no-line-table", &path.to_string_lossy(), message, fix)
    };
    let Some(mpi) =
        is_mpi.then(|| Installation::of(module).or_else(|| Installation::loaded(scene).pop())).flatten()
    else {
        let fix = debug_package(&module.path).unwrap_or_else(|| {
            format!(
                "make clean && make CFLAGS=-g CXXFLAGS=-g FFLAGS=-g  # build {} with -g, and do not strip it",
                quoted(&path)
            )
        });
        return finding(format!("{function} has no source lines: {} {missing}", path.display()), fix);
    };
    let role = if mpi.module == module { "" } else { "a part of " };
    let message =
        format!("{function} has no source lines: {} is {role}{} and {missing}", path.display(), mpi.name());
    let search = Search::of(scene).filter(|_| mpi.source().is_none());
    let rival = search
        .as_ref()
        .and_then(|search| Some((search, search.rivals(&mpi).find(|rival| rival.0.source().is_some())?)));
    match (rival, debug_package(&module.path)) {
        (Some((search, (rival, way))), _) => {
            let (other, rule) = (rival.path.display(), search.rule(&mpi));
            let more = format!(
                "{other} ({}), {way}, has them. The first was loaded instead because {rule}",
                rival.name()
            );
            finding(format!("{message}. {more}"), search.switch(&mpi, &rival))
        }
        (None, Some(package)) => {
            finding(message, format!("{package}; or: {}", rebuild(&mpi).replace("  # ", ", ")))
        }
        (None, None) => finding(message, rebuild(&mpi)),
    }
}

pub fn missing_part(module: &'static symbols::Module) -> Option<Finding> {
    let part = module.missing_part()?;
    let message =
        format!("{} keeps debug information in {part}, which is missing or of another build", module.path);
    let fix = format!("make clean && make  # or put {} back", quoted(part.as_ref()));
    Some(Severity::Warning.finding("missing-debug-file", &module.path, message, fix))
}
