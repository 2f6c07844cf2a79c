//! `cargo xtask`: set-up, checks, the demo and the benchmark.

mod bench;
mod compat;
mod dist;
mod setup;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use xtask::{root, run};

const USAGE: &str = "usage: cargo xtask TASK
  demo           show pardb finding a bug in one rank, and a deadlock
  test [FILTER]  install what the tests need, then run the linters and the tests
  compat [SUITE] compare third-party software plain and under `pardb run`; `compat --help` has the options
  dist           make the wheel and the tarball, and try each way of installing
  soak           join one job 1,000 times, and end pardb in every way
  gpu            debug a CUDA kernel on this machine's GPU, and keep what cuda-gdb has said
  bench [WORK]   time pardb beside its peers";

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match words.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("demo", [])) => demo(),
        Some(("test", filter)) => test(filter),
        Some(("compat", arguments)) => compat::run(arguments),
        Some(("dist", [])) => dist::make_and_check(),
        Some(("soak", [])) => soak(),
        Some(("gpu", [])) => gpu(),
        Some(("bench", wanted)) => bench::run(wanted),
        _ => Err(anyhow::anyhow!(USAGE)),
    };
    outcome.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A command that runs at the top of the checkout.
fn command(program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(root());
    command
}

fn cargo(arguments: &str) -> Command {
    command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), arguments)
}

fn release_build() -> Result<PathBuf> {
    run(&mut cargo("build --release --locked"))?;
    Ok(get_target_directory().join("release/pardb"))
}

fn get_target_directory() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn test(filter: &[String]) -> Result<()> {
    setup::for_tests()?;
    if filter.is_empty() {
        lint()?;
    }
    run(cargo("test --workspace --locked").args(filter))?;
    if filter.is_empty() {
        // `cargo test` has built this executable for the integration tests.
        compat::run_quick(&get_target_directory().join("debug/pardb"))?;
    }
    Ok(())
}

fn soak() -> Result<()> {
    setup::for_tests()?;
    run(cargo("test --locked --test all -- --nocapture soak::").env("PARDB_SOAK_ROUNDS", "1000"))
}

fn gpu() -> Result<()> {
    setup::for_gpu()?;
    let folder = root().join("target/transcripts");
    std::fs::create_dir_all(&folder)?;
    println!("the conversation with cuda-gdb goes to {}", folder.display());
    run(cargo("test --locked --test all -- --ignored gpu::").env("PARDB_MI_TRANSCRIPTS", folder))
}

fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
    run(&mut command("shellcheck", ".ci/run xtask/cluster"))?;
    let cppcheck = "--quiet --error-exitcode=1 --enable=warning --inline-suppr bench examples crates/pardb/tests/programs";
    run(&mut command("cppcheck", cppcheck))?;
    let (scripts, packages) =
        ("editors/vscode/extension.js crates/pardb/tests/dap/client.js", xtask::node().join("node_modules"));
    run(&mut setup::with_node("node_modules/.bin/oxlint", &format!("--deny-warnings {scripts}")))?;
    let mut types = setup::with_node(
        "node_modules/.bin/tsc",
        &format!(
            "--noEmit --strict --checkJs --skipLibCheck --target es2022 --module commonjs --types node,vscode {scripts}"
        ),
    );
    run(types.arg("--typeRoots").arg(packages.join("@types")).arg("--baseUrl").arg(&packages))?;
    run(&mut command(setup::python(), "-m ruff check --no-cache xtask crates"))?;
    run(&mut command(
        setup::python(),
        "-m mypy --strict --cache-dir=/dev/null xtask crates/pardb/tests/programs/waiting.py crates/pardb/tests/programs/worker.py",
    ))
}

fn demo() -> Result<()> {
    let has = |program| xtask::run_quietly(command("sh", "-c").arg(format!("command -v {program}"))).is_ok();
    if !has("mpicc") || !has("mpirun") {
        setup::debian_packages("gcc openmpi-bin libopenmpi-dev")?;
    }
    let (pardb, folder) = (release_build()?, tempfile::tempdir()?);
    run(command("mpicc", "-g -O0 examples/heat.c -lm -o").arg(folder.path().join("heat")))?;
    println!(
        "\nexamples/heat.c gives a wrong result on 4 ranks. This is `pardb mpirun -n 4 ./heat` finding out why:\n"
    );
    let script = std::fs::read_to_string(root().join("examples/heat.pardb"))?;
    let mut session = Command::new(&pardb);
    for line in script.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix('#') {
            Some(remark) => session.args(["-ex", &format!("echo \\n#{remark}")]),
            None => session.args(["-ex", &format!("echo (pardb) {line}"), "-ex", line]),
        };
    }
    let status = session
        .args("--batch --nx mpirun -n 4 ./heat".split(' '))
        .current_dir(&folder)
        .envs(xtask::mpi::ENVIRONMENT)
        .status()?;
    ensure!(status.success(), "the demo failed: {status}");

    run(command("mpicc", "-g -O0 examples/halo.c -o").arg(folder.path().join("halo")))?;
    println!("\nexamples/halo.c never ends. This is `pardb run mpirun -n 4 ./halo`:");
    let mut unattended = command(pardb, "run mpirun -n 4 ./halo");
    let status = unattended.current_dir(&folder).envs(xtask::mpi::ENVIRONMENT).status()?;
    ensure!(status.code() == Some(124), "the deadlock was not found: {status}");
    Ok(())
}
