//! Examines one rank's set-up.

use std::path::Path;

use engine::{Scene, SceneModule};
use protocol::{Answer, Build, Finding, Owner, Severity};
use symbols::Module;

use crate::installation::{Installation, Vendor, prefix_of, quoted, real_path};
use crate::loader::{Search, header_of};
use crate::{launcher, lines, record};

/// How many of the program's source files are checked.
const SOURCE_LIMIT: usize = 100;

pub fn examine(scene: &Scene) -> Vec<Answer> {
    let Some(program) = scene.modules(|_| false).into_iter().next() else { return Vec::new() };
    let (all, mut findings) = (Installation::loaded(scene), Vec::new());
    let build = |module: &'static Module, sources| Build {
        path: real_path(&*module.path).to_string_lossy().into_owned(),
        mpi: None,
        build_id: module.build_id_text(),
        sources,
        mismatch: None,
    };
    // Static libraries and sanitizers bring files along, whose sources nobody expects. Those lie elsewhere than `main`'s.
    let top = |file: &str| Path::new(file).iter().take(3).collect::<std::path::PathBuf>();
    let home =
        main_of(program.module).and_then(|main| Some(top(&program.module.line_at(main.address)?.file)));
    let is_own = |file: &String| Some(top(file)) == home && !file.ends_with('>');
    let mut builds = vec![build(
        program.module,
        program.module.compiled_files().filter(is_own).take(SOURCE_LIMIT).collect(),
    )];
    findings.extend(check_program(&program, scene));
    findings.extend(two_libraries(&all, scene));
    findings.extend(lines::missing_part(program.module));
    for mpi in &all {
        let mismatch = launcher::mismatch(mpi, scene);
        let own = SceneModule { module: mpi.module, owner: Owner::Mpi };
        findings.extend(mpi.source().is_none().then(|| lines::explain("MPI_Barrier", &own, scene)));
        findings.extend(optimised(mpi.module, "PMPI_Barrier"));
        match record::world_size(scene) {
            Some(world) if scene.has_peers() => findings.extend(launcher::check_world(world, scene)),
            // There is no telling yet, or one rank alone would not show it.
            _ => findings.extend(launcher::suspicion(mpi, scene).filter(|_| all.len() == 1)),
        }
        builds.push(Build {
            mpi: Some(mpi.name()),
            mismatch,
            ..build(mpi.module, mpi.source().into_iter().collect())
        });
    }
    if let [only] = &all[..] {
        findings.extend(
            other_header(program.module, only, scene)
                .or_else(|| other_on_run_path(program.module, only, scene)),
        );
    }
    findings.into_iter().map(Answer::Finding).chain(builds.into_iter().map(Answer::Build)).collect()
}

fn main_of(program: &Module) -> Option<symbols::Symbol> {
    symbols::MAIN_NAMES.into_iter().find_map(|name| program.c_symbol(name))
}

fn check_program(program: &SceneModule, scene: &Scene) -> Option<Finding> {
    match main_of(program.module).filter(|main| program.module.line_at(main.address).is_some()) {
        Some(main) => optimised(program.module, main.name),
        None => Some(lines::explain("main", program, scene)),
    }
}

fn optimised(module: &'static Module, function: &str) -> Option<Finding> {
    module
        .function_at(module.symbols_named(function).first()?.address)
        .filter(|function| function.is_optimised())?;
    let message = format!("{} is optimised, so steps may jump about and variables may be gone", module.path);
    let fix = "make clean && make CFLAGS='-g -O0' CXXFLAGS='-g -O0' FFLAGS='-g -O0'  # only if that gets in the way";
    Some(Severity::Note.finding("optimised", &module.path, message, fix.into()))
}

fn two_libraries(all: &[Installation], scene: &Scene) -> Option<Finding> {
    let [first, second, ..] = all else { return None };
    let name = job::Needs::of(&second.path).and_then(|needs| needs.own_name);
    let needs_it = |own: &SceneModule| {
        job::Needs::of((*own.module.path).as_ref())
            .is_some_and(|needs| name.as_ref().is_some_and(|name| needs.libraries.contains(name)))
    };
    let user = scene
        .modules(|path| !job::is_mpi_library(path))
        .into_iter()
        .find(needs_it)
        .map(|own| own.module.path.to_string());
    let message = format!(
        "two MPIs are loaded, whose handles mean nothing to each other: {} ({}) and {} ({}){}",
        first.name(),
        first.path.display(),
        second.name(),
        second.path.display(),
        user.as_ref().map(|user| format!(", which {user} needs")).unwrap_or_default()
    );
    let compiler = first.command("mpicc").map_or("mpicc".into(), |path| quoted(&path));
    let fix = format!(
        "make clean && make CC={compiler}  # for {}",
        quoted(user.as_deref().unwrap_or("everything").as_ref())
    );
    Some(Severity::Error.finding("mixed-mpi", "", message, fix))
}

/// The vendor and the version that a header defines.
fn read_header(path: &Path) -> Option<(Vendor, String)> {
    let text = std::fs::read_to_string(path.with_file_name("mpi.h")).ok()?;
    let value = |name: &str| {
        let mut definitions = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        definitions.find_map(|words| {
            matches!(words[..], ["#define", own, _, ..] if own == name).then(|| words[2].trim_matches('"'))
        })
    };
    let of_open_mpi = || {
        let parts = ["MAJOR", "MINOR", "RELEASE"].map(|part| value(&format!("OMPI_{part}_VERSION")));
        Some((Vendor::OpenMpi, parts.into_iter().collect::<Option<Vec<_>>>()?.join(".")))
    };
    let named = |vendor, name| Some((vendor, value(name)?.to_owned()));
    of_open_mpi()
        .or_else(|| named(Vendor::Intel, "I_MPI_VERSION"))
        .or_else(|| named(Vendor::Mpich, "MPICH_VERSION"))
}

fn other_header(program: &'static Module, mpi: &Installation, scene: &Scene) -> Option<Finding> {
    let header = real_path(header_of(program)?);
    let (vendor, version) = read_header(&header)?;
    let is_same_place = [prefix_of(&header), "/usr".as_ref()].contains(&prefix_of(&mpi.path))
        && header.starts_with(prefix_of(&mpi.path));
    let is_same_version = mpi.version.as_ref().is_none_or(|own| version.starts_with(own));
    (vendor != mpi.vendor || !is_same_version || !is_same_place && mpi.module != program).then_some(())?;
    let search = Search::of(scene)?;
    let is_same_family = (vendor == Vendor::OpenMpi) == (mpi.vendor == Vendor::OpenMpi);
    let message = format!(
        "the program was compiled against {} {version} ({}), but loads {} ({}) because {}",
        vendor.name(),
        header.display(),
        mpi.name(),
        mpi.path.display(),
        if is_same_family { search.rule(mpi) } else { "it was linked with that one".into() }
    );
    let own =
        search.rivals(mpi).map(|rival| rival.0).find(|rival| prefix_of(&rival.path) == prefix_of(&header));
    let compiler = || {
        format!("make clean && make CC={}", mpi.command("mpicc").map_or("mpicc".into(), |path| quoted(&path)))
    };
    let fix = own.map_or_else(compiler, |own| search.switch(mpi, &own));
    // Within a family the binary interface is kept. Across families, every handle is wrong.
    let severity = if is_same_family { Severity::Warning } else { Severity::Error };
    Some(severity.finding("other-mpi", &program.path, message, fix))
}

/// A Fortran module leaves no header in the debug information, but its compiler wrapper leaves a run path.
fn other_on_run_path(program: &'static Module, mpi: &Installation, scene: &Scene) -> Option<Finding> {
    let search = Search::of(scene)?;
    let meant = search.on_run_path().filter(|meant| meant.path != mpi.path)?;
    let message = format!(
        "the program was linked with {} ({}), but loads {} ({}) because {}",
        meant.name(),
        meant.path.display(),
        mpi.name(),
        mpi.path.display(),
        search.rule(mpi)
    );
    Some(Severity::Warning.finding("other-mpi", &program.path, message, search.switch(mpi, &meant)))
}
