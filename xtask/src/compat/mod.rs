//! `cargo xtask compat`: runs third-party MPI software plain and under `pardb run`, and compares the two runs.

mod applications;
mod case;
mod compare;
mod libraries;
mod mpi4py;
mod mpich;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use case::Case;

/// How much of a suite runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    /// The part in `cargo xtask test`.
    Quick,
    Default,
    All,
}

/// Installs and builds what a suite needs, and returns its cases.
type PrepareSuite = fn(Extent) -> Result<Vec<Case>>;

const SUITES: [(&str, PrepareSuite); 10] = [
    ("mpi4py", mpi4py::prepare_cases),
    ("mpich", mpich::prepare_mpich_cases),
    ("mvapich", mpich::prepare_mvapich_cases),
    ("hdf5", libraries::prepare_hdf5_cases),
    ("petsc", libraries::prepare_petsc_cases),
    ("coarrays", libraries::prepare_coarray_cases),
    ("gromacs", applications::prepare_gromacs_cases),
    ("nwchem", applications::prepare_nwchem_cases),
    ("cp2k", applications::prepare_cp2k_cases),
    ("espresso", applications::prepare_espresso_cases),
];

const QUICK_SUITES: [&str; 2] = ["mpi4py", "mpich"];

/// The times of cases that take longer are printed.
const SLOW_CASE_DURATION: Duration = Duration::from_secs(10);

struct Options {
    suites: Vec<String>,
    extent: Extent,
    pardb: Option<PathBuf>,
    /// Only the cases whose names contain this run.
    case_filter: String,
}

#[derive(Default)]
struct Counts {
    identical: usize,
    different: usize,
    /// The cases that fail without pardb, and so are not compared.
    failing_plain: usize,
}

pub fn run(arguments: &[String]) -> Result<()> {
    let options = parse_options(arguments)?;
    crate::setup::for_tests()?;
    let pardb = match &options.pardb {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        None => crate::release_build()?,
    };
    run_suites(&options, &pardb)
}

pub fn run_quick(pardb: &Path) -> Result<()> {
    run_suites(&parse_options(&["--quick".into()])?, pardb)
}

fn parse_options(arguments: &[String]) -> Result<Options> {
    let suite_names = SUITES.map(|(name, _)| name);
    let mut options =
        Options { suites: Vec::new(), extent: Extent::Default, pardb: None, case_filter: String::new() };
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let mut get_value = || arguments.next().with_context(|| format!("{argument} needs a value"));
        match argument.as_str() {
            "--quick" => options.extent = Extent::Quick,
            "--all" => options.extent = Extent::All,
            "--pardb" => options.pardb = Some(get_value()?.into()),
            "--case" => options.case_filter = get_value()?.clone(),
            name if suite_names.contains(&name) => options.suites.push(name.into()),
            _ => bail!(
                "usage: cargo xtask compat [--quick | --all] [--pardb FILE] [--case TEXT] [SUITE...]\nsuites: {}",
                suite_names.join(" ")
            ),
        }
    }
    if options.suites.is_empty() {
        let names = if options.extent == Extent::Quick { &QUICK_SUITES[..] } else { &suite_names };
        options.suites = names.iter().map(|&name| name.into()).collect();
    }
    Ok(options)
}

fn run_suites(options: &Options, pardb: &Path) -> Result<()> {
    let output_directory = crate::get_target_directory().join("compat");
    let mut summary = vec![format!(
        "{:<10}{:>10}{:>10}{:>13}{:>9}",
        "suite", "identical", "different", "fails plain", "seconds"
    )];
    let mut failed_suites = Vec::new();
    for (name, prepare_cases) in
        SUITES.iter().filter(|(name, _)| options.suites.iter().any(|chosen| chosen == name))
    {
        let mut cases =
            prepare_cases(options.extent).with_context(|| format!("cannot prepare the suite {name}"))?;
        cases.retain(|case| case.name.contains(&options.case_filter));
        println!("{name}: {} cases", cases.len());
        let start = Instant::now();
        let Counts { identical, different, failing_plain } =
            run_cases(&cases, pardb, &output_directory.join(name))?;
        let seconds = start.elapsed().as_secs();
        summary.push(format!("{name:<10}{identical:>10}{different:>10}{failing_plain:>13}{seconds:>9}"));
        // A broken installation fails its plain runs, and must not pass for lack of comparisons.
        if different > 0 || identical <= 3 * failing_plain {
            failed_suites.push(*name);
        }
    }
    println!("\n{}", summary.join("\n"));
    ensure!(
        failed_suites.is_empty(),
        "these suites differ under `pardb run`, or have too few cases that pass without it: {}; their runs are in {}",
        failed_suites.join(" "),
        output_directory.display()
    );
    Ok(())
}

/// Keeps the files of each case that is not identical in a subdirectory of `suite_directory`.
fn run_cases(cases: &[Case], pardb: &Path, suite_directory: &Path) -> Result<Counts> {
    if suite_directory.exists() {
        fs::remove_dir_all(suite_directory)?;
    }
    let mut counts = Counts::default();
    for (index, case) in cases.iter().enumerate() {
        let directory = suite_directory.join(index.to_string());
        let plain = case.run_plain(&directory)?;
        if !case.has_passed(&plain) {
            println!("  {}: fails without pardb ({}); see {}", case.name, plain.status, directory.display());
            counts.failing_plain += 1;
            continue;
        }
        let debugged = case.run_under_pardb(pardb, &directory, &plain)?;
        if plain.duration.max(debugged.duration) > SLOW_CASE_DURATION {
            println!("  {}: {:.0?} plain, {:.0?} under pardb", case.name, plain.duration, debugged.duration);
        }
        let differences = compare::find_differences(case, &plain, &debugged)?;
        if differences.is_empty() {
            counts.identical += 1;
            fs::remove_dir_all(directory)?;
        } else {
            counts.different += 1;
            println!("  {}: DIFFERS; see {}", case.name, directory.display());
            differences
                .iter()
                .flat_map(|difference| difference.lines())
                .for_each(|line| println!("    {line}"));
        }
    }
    Ok(counts)
}

/// Returns the directory of the cache in which `name` is installed.
fn get_install_directory(name: &str) -> PathBuf {
    xtask::cache().join("compat").join(name)
}
