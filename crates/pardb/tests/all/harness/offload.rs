use std::process::{Command, Stdio};

pub use xtask::offload::Device;

use super::{Build, Debugger, PARDB, command, line_of, source, words};

/// One way to run the same kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offload {
    OpenCl(Device),
    Sycl(Device),
    OpenMp,
}

impl Offload {
    pub const ALL: [Self; 6] = [
        Self::Sycl(Device::IntelCpu),
        Self::OpenCl(Device::Pocl),
        Self::OpenCl(Device::IntelCpu),
        Self::OpenCl(Device::FpgaEmulator),
        Self::Sycl(Device::FpgaEmulator),
        Self::OpenMp,
    ];

    pub fn sycl_build(source: &'static str, flags: &str) -> Build {
        Build { compiler: xtask::offload::sycl_compiler().leak(), ..Build::of(source) }
            .with("-fsycl")
            .with(flags)
    }

    pub fn build(self) -> Build {
        match self {
            Self::OpenCl(_) => Build::of("opencl.c").with("-lOpenCL"),
            Self::Sycl(_) => Self::sycl_build("sycl.cpp", "-O0"),
            Self::OpenMp => Build { compiler: xtask::offload::OPENMP_COMPILER, ..Build::of("target.c") }
                .with(&xtask::offload::openmp_flags()),
        }
    }

    pub fn kernel_file(self) -> &'static str {
        if let Self::OpenCl(_) = self { "kernels.cl" } else { self.build().source }
    }

    pub fn line(self, marker: &str) -> u64 {
        line_of(self.kernel_file(), marker)
    }

    pub fn at(self, marker: &str) -> String {
        format!("{}:{}", self.kernel_file(), self.line(marker))
    }

    /// The name of the first kernel.
    pub fn scale(self) -> String {
        if self == Self::OpenMp { format!("scale_l{}", self.line("submit")) } else { "scale".into() }
    }

    pub fn program_line(self, mode: &str) -> String {
        let kernels = if let Self::OpenCl(_) = self {
            format!(" {}", source("kernels.cl").display())
        } else {
            String::new()
        };
        format!("{}{kernels} {mode}", self.build().path())
    }

    pub fn command(self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = command(program);
        command.env("POCL_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/pocl"));
        if let Self::OpenCl(device) | Self::Sycl(device) = self {
            command.envs(device.environment());
        }
        command
    }

    /// `line` is the rest of pardb's command line.
    pub fn pardb(self, line: &str) -> Debugger {
        Debugger::spawn(self.command(PARDB).arg("--json").args(words(line)).stdin(Stdio::piped()))
    }

    pub fn debugger(self, mode: &str) -> Debugger {
        self.pardb(&self.program_line(mode))
    }
}
