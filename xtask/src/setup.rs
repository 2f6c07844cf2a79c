//! Installs what the tests and the benchmark need, and says what it installs. Only Debian's packages need root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::mpi::Mpi;
use xtask::{cache, run, run_quietly};

use crate::command;

const FOR_BENCHMARK: &str =
    "gcc gdb elfutils libc6-dbg python3.11-dbg openmpi-bin libopenmpi-dev make libblas-dev dpkg-dev g++";
const FOR_TESTS: &str = "gfortran clang libomp-dev gcc-12-multilib mpich libmpich-dev numactl tmux dwz lammps lammps-examples \
                         python3-mpi4py shellcheck cppcheck chromium libclang-rt-dev time debuginfod llvm xz-utils \
                         flang-19 libc++-dev libc++abi-dev python3-numpy groff-base";
const FOR_DEVICES: &str = "pocl-opencl-icd ocl-icd-opencl-dev clang-19 clang-tools-19 lld-19";
const FOR_CLUSTER: &str =
    "openssh-server openssh-client iproute2 slurmctld slurmd slurm-client munge libpmi2-0 bubblewrap procps";
const FOR_STUBS: &str =
    "gdbserver gdb-multiarch lldb-19 qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross";
const NODE_TOOLS: &str = "@vscode/debugadapter-testsupport@1.68 @vscode/debugprotocol@1.68 @vscode/vsce@3 \
    ajv@8 ajv-draft-04@1 typescript@5 oxlint@1 @types/node@22 @types/vscode@1.80";
const PYTHON_TOOLS: &str = "py-rattler==0.30.* ruff mypy";

pub fn debian_packages(packages: &str) -> Result<()> {
    let is_installed = |package| {
        run_quietly(command("dpkg-query", "-W -f ${db:Status-Status}").arg(package))
            .is_ok_and(|state| state == "installed")
    };
    let missing: Vec<_> = packages.split_whitespace().filter(|package| !is_installed(*package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let is_root = run_quietly(&mut command("id", "-u"))?.trim() == "0";
    println!("installing Debian packages{}: {}", if is_root { "" } else { " with sudo" }, missing.join(" "));
    let apt = |arguments| {
        command(
            if is_root { "env" } else { "sudo" },
            &format!("DEBIAN_FRONTEND=noninteractive apt-get -qq {arguments}"),
        )
    };
    run(&mut apt("update"))?;
    run_quietly(apt("install -y --no-install-recommends").args(missing)).map(drop)
}

/// Fills a folder of the cache, unless that has been done. Half of an earlier try is thrown away.
pub fn once(folder: &Path, what: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = folder.join("installed");
    if fs::read_to_string(&stamp).is_ok_and(|done| done == what) {
        return Ok(());
    }
    println!("installing {what} in {}", folder.display());
    fs::remove_dir_all(folder).ok();
    fs::create_dir_all(folder)?;
    install().with_context(|| format!("cannot install {what}"))?;
    Ok(fs::write(stamp, what)?)
}

pub fn python() -> PathBuf {
    cache().join("python/bin/python")
}

pub fn for_benchmark() -> Result<()> {
    debian_packages(&format!("{FOR_BENCHMARK} {FOR_CLUSTER} {FOR_STUBS}"))?;
    for_devices()?;
    let folder = cache().join("hpcc");
    once(&folder, "HPC Challenge 1.5.0, built from Debian's source", || build_hpcc(&folder))
}

pub fn large_program() -> Result<PathBuf> {
    let folder = cache().join("large");
    once(&folder, "a large C++ program", || crate::bench::large::build(&folder))
        .map(|()| folder.join("large"))
}

/// Gives the folder that has its commands.
pub fn mdb() -> Result<PathBuf> {
    let (folder, package) = (cache().join("mdb"), "mdb-debugger==1.0.*");
    python_environment(&folder, package).map(|()| folder.join("bin"))
}

fn python_environment(folder: &Path, packages: &str) -> Result<()> {
    debian_packages("python3-venv")?;
    once(folder, &format!("the Python packages {packages}"), || {
        run_quietly(command("/usr/bin/python3", "-m venv").arg(folder))?;
        run_quietly(&mut command(folder.join("bin/python"), &format!("-m pip install {packages}"))).map(drop)
    })
}

/// Gives the folder that has the tools.
pub fn for_dist() -> Result<PathBuf> {
    let (folder, packages) = (cache().join("dist"), "maturin==1.* ziglang==0.14.*");
    once(&folder, &format!("{packages}, and glibc 2.28 with a compiler from conda-forge"), || {
        run_quietly(command("/usr/bin/python3", "-m venv").arg(folder.join("python")))?;
        run_quietly(&mut command(folder.join("python/bin/pip"), &format!("install {packages}")))?;
        from_conda_forge(&folder.join("old"), "gcc_impl_linux-64 sysroot_linux-64=2.28")
    })?;
    Ok(folder)
}

pub fn for_tests() -> Result<()> {
    debian_packages(&format!("{FOR_BENCHMARK} {FOR_TESTS}"))?;
    for_benchmark()?;
    for_gpu()?;
    for_editors()?;
    let directory = xtask::pytorch();
    once(&directory, "PyTorch from conda-forge, for torchrun", || {
        from_conda_forge(&directory, "pytorch-cpu=2")
    })?;
    let folder = xtask::apptainer();
    once(&folder, "Apptainer from conda-forge", || from_conda_forge(&folder, "apptainer=1.4"))?;
    for (mpi, package) in Mpi::ALL.into_iter().filter_map(|mpi| Some((mpi, mpi.conda_package()?))) {
        once(&mpi.prefix(), &format!("{package} from conda-forge"), || {
            from_conda_forge(&mpi.prefix(), package)?;
            if mpi == Mpi::Intel {
                // Intel's header and compiler wrapper are only on PyPI.
                run_quietly(
                    command(python(), "-m pip install --no-deps impi-devel==2021.17.0 --prefix")
                        .arg(mpi.prefix()),
                )?;
            }
            Ok(())
        })?;
    }
    let folder = Mpi::Debug.prefix();
    once(&folder, "MPICH with line tables, built from Debian's source in a few minutes", || {
        build_debug_mpi(&folder)
    })?;
    // Debian's gfortran cannot read the modules of conda-forge's MPIs.
    let folder = xtask::mpi::newer_gfortran();
    once(&folder, "gfortran from conda-forge", || from_conda_forge(&folder, "gfortran"))
}

fn for_editors() -> Result<()> {
    let node = xtask::node();
    once(&node, &format!("Node.js and {NODE_TOOLS}"), || {
        from_conda_forge(&node, "nodejs=22")?;
        run_quietly(with_node("bin/npm", &format!("install --silent {NODE_TOOLS} --prefix")).arg(&node))?;
        run_quietly(
            command(python(), "-m pip install --no-deps debugpy==1.8.* --target").arg(node.join("debugpy")),
        )
        .map(drop)
    })?;
    once(&xtask::helix(), "Helix from conda-forge", || from_conda_forge(&xtask::helix(), "helix=25"))?;
    xtask::PYTHONS.into_iter().try_for_each(|version| {
        let folder = xtask::python(version);
        once(&folder, &format!("Python {version} from conda-forge"), || {
            from_conda_forge(&folder, &format!("python={version}"))
        })
    })
}

/// `script` is below the folder of Node.js.
pub fn with_node(script: &str, arguments: &str) -> Command {
    let mut script = command(xtask::node().join(script), arguments);
    script.env(
        "PATH",
        format!("{}/bin:{}", xtask::node().display(), std::env::var("PATH").unwrap_or_default()),
    );
    script
}

pub fn for_gpu() -> Result<()> {
    python_tools()?;
    once(&xtask::cuda(), "cuda-gdb and nvcc from conda-forge", || {
        from_conda_forge(&xtask::cuda(), "cuda-gdb=13 cuda-nvcc=13")
    })
}

fn python_tools() -> Result<()> {
    python_environment(&cache().join("python"), PYTHON_TOOLS)
}

pub fn from_conda_forge(folder: &Path, packages: &str) -> Result<()> {
    run_quietly(command(python(), "xtask/conda_install.py").arg(folder).args(packages.split(' '))).map(drop)
}

/// The runtimes for offloaded code, and a GDB that is new enough for them.
fn for_devices() -> Result<()> {
    debian_packages(FOR_DEVICES)?;
    python_tools()?;
    let sycl = "dpcpp_impl_linux-64==2025.3.2 dpcpp_linux-64==2025.3.2 intel-opencl-rt=2025.3";
    for (name, packages) in [("sycl", sycl), ("gdb", "gdb=18")] {
        let folder = cache().join(name);
        once(&folder, &format!("{packages} from conda-forge"), || from_conda_forge(&folder, packages))?;
    }
    let (folder, packages) = (
        cache().join("fpga"),
        "intel-opencl-fpga-emu-rt==2025.0.5 intel-opencl-rt==2025.0.5 intel-sycl-rt==2025.0.5",
    );
    once(&folder, packages, || {
        run_quietly(
            command(python(), &format!("-m pip install --ignore-installed {packages} --prefix")).arg(&folder),
        )?;
        // The packaged file holds a placeholder for the path.
        fs::create_dir(folder.join("icd"))?;
        Ok(fs::write(folder.join("icd/emu.icd"), format!("{}/lib/libintelocl_emu.so\n", folder.display()))?)
    })?;
    // Debian lets only one version of OpenMP's library be installed.
    let folder = cache().join("omp");
    once(&folder, "Debian's libomp 19", || {
        let mut unpack = command("sh", "-ec");
        unpack.arg(
            "apt-get download libomp-19-dev libomp5-19; for deb in *.deb; do dpkg -x $deb .; done; rm *.deb",
        );
        in_folder(unpack, &folder)
    })
}

fn in_folder(mut command: Command, folder: &Path) -> Result<()> {
    run_quietly(command.current_dir(folder)).map(drop)
}

/// Unpacks the upstream source of a Debian package, without Debian's patches.
pub fn unpack_source(folder: &Path, package: &str) -> Result<()> {
    // apt gets source lists of its own, so that those of the system stay as they are.
    let lists = folder.join("apt");
    fs::create_dir_all(lists.join("lists/partial"))?;
    let targets = run_quietly(
        command("apt-get", "indextargets --no-release-info --format")
            .arg("deb-src $(REPO_URI) $(RELEASE) main"),
    )?;
    let mut sources: Vec<_> = targets.lines().filter(|line| line.contains("/debian/ ")).collect();
    sources.sort_unstable();
    sources.dedup();
    fs::write(lists.join("sources.list"), sources.join("\n") + "\n")?;
    let apt = |arguments: &str| {
        let mut apt = command("apt-get", arguments);
        for (name, path) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", "."),
        ] {
            apt.arg(format!("-oDir::{name}={}", lists.join(path).display()));
        }
        apt
    };
    in_folder(apt("update"), folder)?;
    let fetched = in_folder(apt(&format!("source --tar-only --download-only {package}")), folder);
    fs::remove_dir_all(lists)?;
    let is_upstream = |path: &PathBuf| path.to_string_lossy().contains(".orig.tar");
    let archive = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).find(is_upstream);
    let archive =
        archive.ok_or_else(|| fetched.err().unwrap_or(anyhow::anyhow!("there is no source archive")))?;
    run_quietly(command("tar", "xf").arg(archive).current_dir(folder)).map(drop)
}

/// MPICH with line tables, shared and static. Its name is that of Debian's, so either can stand in for the other.
fn build_debug_mpi(prefix: &Path) -> Result<()> {
    unpack_source(prefix, "mpich")?;
    let source = xtask::mpi::debug_source();
    let unpacked = fs::read_dir(prefix)?.flatten().map(|entry| entry.path()).find(|path| path.is_dir());
    fs::rename(unpacked.context("the archive is empty")?, &source)?;
    let options = "--with-device=ch3 --enable-g=dbg --enable-fast=O0 --disable-f08 --disable-cxx --disable-romio \
    --disable-static --without-hwloc --with-pm=none --enable-wrapper-rpath MPILIBNAME=mpich FFLAGS=-fallow-argument-mismatch FCFLAGS=-fallow-argument-mismatch";
    let mut configure = command("./configure", options);
    configure.arg(format!("--prefix={}", prefix.display()));
    in_folder(configure, &source)?;
    in_folder(command("make", &format!("-j{} install", std::thread::available_parallelism()?)), &source)?;
    // The same objects make the static library, which saves compiling them twice.
    let mut archive = command("sh", "-c");
    archive
        .arg("find src modules -path '*/.libs/*.o' ! -name '*fort_la-*' | xargs ar qcs ../libmpich-static.a");
    in_folder(archive, &source)
}

fn build_hpcc(folder: &Path) -> Result<()> {
    unpack_source(folder, "hpcc")?;
    let source = xtask::hpcc();
    fs::copy(source.join("hpl/setup/Make.Linux_PII_FBLAS"), source.join("hpl/Make.dbg"))?;
    let mut make = command("make", "arch=dbg CC=mpicc.openmpi LINKER=mpicc.openmpi MPdir= MPinc= MPlib=");
    make.args([
        "LAlib=-lblas -lm",
        "F2CDEFS=-DAdd_ -DF77_INTEGER=int -DStringSunStyle",
        "CCFLAGS=$(HPL_DEFS) -g -O2 -DHPL_NO_MPI_DATATYPE",
    ]);
    in_folder(make, &source)
}
