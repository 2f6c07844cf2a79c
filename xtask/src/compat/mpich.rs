//! MPICH's test suite from Debian's source, on MPICH and on MVAPICH.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::mpi::Mpi;
use xtask::run_quietly;

use super::case::Case;
use super::{Extent, get_install_directory};
use crate::setup;

/// Larger tests take minutes on a small machine.
const RANK_LIMIT: u32 = 8;

/// The attributes of the tests that are expected to fail, or that need much time or memory.
const EXCLUDING_ATTRIBUTES: [&str; 5] = ["xfail", "resultTest", "mpiexecarg", "timeLimit", "mem"];

/// The C sources of the suite's support library, below its top directory.
const SUPPORT_SOURCES: &str = "util/mtest.c util/mtest_common.c util/dtypes.c dtpools/src/dtpools.c \
    dtpools/src/dtpools_attr.c dtpools/src/dtpools_custom.c dtpools/src/dtpools_desc.c \
    dtpools/src/dtpools_init_verify.c dtpools/src/dtpools_misc.c";

/// A line of a `testlist` file.
struct Test {
    source: PathBuf,
    rank_count: u32,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug)]
enum Library {
    Mpich4,
    Mpich5,
    /// MPICH 4 with the device ch3.
    MpichCh3,
    Mvapich,
}

pub fn prepare_mpich_cases(extent: Extent) -> Result<Vec<Case>> {
    let stride = match extent {
        Extent::Quick => 60,
        Extent::Default => 6,
        Extent::All => 1,
    };
    prepare_sample(stride, 0, |test| match test.rank_count {
        // The packaged builds use UCX, with which MPI_Comm_spawn fails.
        _ if test.source.iter().any(|component| component == "spawn") => Library::MpichCh3,
        ..=2 => Library::Mpich4,
        // MPICH 4 waits without yielding the processor, which makes it slow with more ranks than cores.
        _ => Library::Mpich5,
    })
}

pub fn prepare_mvapich_cases(extent: Extent) -> Result<Vec<Case>> {
    let directory = get_install_directory("mvapich");
    setup::once(&directory, "MVAPICH 4.1 from conda-forge", || {
        setup::from_conda_forge(&directory, "mvapich=4.1")
    })?;
    // The offset gives MVAPICH other tests than MPICH.
    prepare_sample(if extent == Extent::All { 1 } else { 30 }, 3, |_| Library::Mvapich)
}

/// Builds every `stride`th test, starting at `offset`.
fn prepare_sample(
    stride: usize,
    offset: usize,
    choose_library: impl Fn(&Test) -> Library,
) -> Result<Vec<Case>> {
    let mut tests = Vec::new();
    read_test_list(&get_suite_directory(), &mut tests)?;
    let mut cases = Vec::new();
    for test in tests.iter().skip(offset % stride).step_by(stride) {
        let library = choose_library(test);
        match build_test(test, library)? {
            Some(executable) => cases.push(create_case(test, library, executable)?),
            None => {
                println!("  {} does not compile with {library:?}", get_test_name(&test.source)?.display())
            }
        }
    }
    Ok(cases)
}

fn get_suite_directory() -> PathBuf {
    xtask::mpi::debug_source().join("test/mpi")
}

/// Returns a name such as `pt2pt/sendself`.
fn get_test_name(source: &Path) -> Result<PathBuf> {
    Ok(source.strip_prefix(get_suite_directory())?.with_extension(""))
}

/// Appends the tests of `directory/testlist`, and of the subdirectories that it names, to `tests`.
fn read_test_list(directory: &Path, tests: &mut Vec<Test>) -> Result<()> {
    let path = directory.join("testlist");
    let list = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    for line in list.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(name) = words.next() else { continue };
        if directory.join(name).is_dir() {
            read_test_list(&directory.join(name), tests)?;
            continue;
        }
        let rank_count = words.next().and_then(|count| count.parse().ok()).unwrap_or(1);
        let attributes: Vec<_> = words.filter_map(|word| word.split_once('=')).collect();
        let get_values =
            |key| attributes.iter().filter(move |(name, _)| *name == key).map(|(_, value)| *value);
        // A test without a source of its name is a variant that only the suite's makefiles can build.
        let mut sources =
            ["c", "f", "f90"].iter().map(|extension| directory.join(format!("{name}.{extension}")));
        let Some(source) = sources.find(|source| source.exists()) else { continue };
        if rank_count > RANK_LIMIT || attributes.iter().any(|(name, _)| EXCLUDING_ATTRIBUTES.contains(name)) {
            continue;
        }
        let variables = get_values("env").filter_map(|assignment| assignment.split_once('='));
        tests.push(Test {
            source,
            rank_count,
            arguments: get_values("arg").map(str::to_owned).collect(),
            environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        });
    }
    Ok(())
}

impl Library {
    fn get_launcher(self) -> PathBuf {
        match self {
            Self::Mpich4 | Self::MpichCh3 => Mpi::Mpich4.launcher().into(),
            Self::Mpich5 => Mpi::Mpich5.launcher().into(),
            Self::Mvapich => get_install_directory("mvapich").join("bin/mpiexec"),
        }
    }

    fn get_compiler(self, is_fortran: bool) -> Command {
        let compiler = if is_fortran { "gfortran" } else { "gcc" };
        let mut command = match self {
            Self::Mpich4 => Mpi::Mpich4.compiler(compiler),
            Self::Mpich5 => Mpi::Mpich5.compiler(compiler),
            Self::MpichCh3 => Mpi::Debug.compiler(compiler),
            Self::Mvapich => {
                let prefix = get_install_directory("mvapich");
                let mut wrapper =
                    Command::new(prefix.join(if is_fortran { "bin/mpif90" } else { "bin/mpicc" }));
                wrapper
                    .env("MPICH_CC", "gcc")
                    .env("MPICH_FC", xtask::mpi::newer_gfortran().join("bin/gfortran"));
                wrapper.arg(format!("-Wl,-rpath,{}/lib", prefix.display()));
                wrapper
            }
        };
        command.args(["-g", "-w"]).args(is_fortran.then_some("-fallow-argument-mismatch"));
        for include in ["include", "dtpools", "dtpools/include"] {
            command.arg("-I").arg(get_suite_directory().join(include));
        }
        command
    }
}

/// Returns the executable, or `None` if the test needs a file that only the suite's makefiles generate.
fn build_test(test: &Test, library: Library) -> Result<Option<PathBuf>> {
    let suite = get_suite_directory();
    let build_directory = get_install_directory(&format!("tests-{library:?}").to_lowercase());
    setup::once(&build_directory, &format!("the support library of MPICH's tests for {library:?}"), || {
        let mut compiler = library.get_compiler(false);
        compiler.arg("-c").args(SUPPORT_SOURCES.split(' ').map(|source| suite.join(source)));
        run_quietly(compiler.current_dir(&build_directory))?;
        run_quietly(Command::new("sh").args(["-c", "ar rcs libmtest.a *.o"]).current_dir(&build_directory))
            .map(drop)
    })?;
    let name = get_test_name(&test.source)?;
    let executable = build_directory.join(&name);
    if executable.exists() {
        return Ok(Some(executable));
    }
    let output_directory = executable.parent().context("the test has no directory")?;
    fs::create_dir_all(output_directory)?;
    let extension = test.source.extension().unwrap_or_default();
    let mut compiler = library.get_compiler(extension != "c");
    compiler.args(list_sources(&test.source)?).arg("-o").arg(&executable).current_dir(output_directory);
    if extension == "f" {
        compiler.arg(suite.join("util/mtest_f77.f"));
    } else if extension == "f90" {
        compiler.arg(suite.join("util/mtest_f90.f90"));
    } else if name.iter().any(|component| component == "threads") {
        compiler.arg("-DMTEST_USE_THREAD").arg(suite.join("util/mtest_thread.c"));
    } else {
        compiler.arg(suite.join("util/mtest_single.c"));
    }
    compiler.arg(build_directory.join("libmtest.a")).args(["-lm", "-pthread"]);
    let output = compiler.output().with_context(|| format!("cannot run {compiler:?}"))?;
    Ok(output.status.success().then_some(executable))
}

/// Returns the sources that `Makefile.am` lists for the test, which by default is `main_source` alone.
fn list_sources(main_source: &Path) -> Result<Vec<PathBuf>> {
    let makefile = fs::read_to_string(main_source.with_file_name("Makefile.am"))?;
    let variable = format!("{}_SOURCES = ", main_source.file_stem().unwrap_or_default().display());
    Ok(match makefile.lines().find_map(|line| line.strip_prefix(&variable)) {
        Some(names) => names.split_whitespace().map(|name| main_source.with_file_name(name)).collect(),
        None => vec![main_source.to_owned()],
    })
}

fn create_case(test: &Test, library: Library, executable: PathBuf) -> Result<Case> {
    let name = get_test_name(&test.source)?;
    let program = name.file_name().unwrap_or_default().display();
    let arguments = test.arguments.join(" ");
    let mut case = Case::new(
        format!("{library:?} {} -n {} {arguments}", name.display(), test.rank_count).trim_end(),
        library.get_launcher(),
        &format!("-n {} ./{program} {arguments}", test.rank_count),
    );
    case.environment = test.environment.iter().map(|(name, value)| (name.clone(), value.into())).collect();
    // The tests of MPI_Comm_spawn start `./NAME` again.
    case.inputs.push(executable);
    case.success_text = "No Errors";
    case.has_unordered_output = test.rank_count > 1;
    Ok(case)
}
