//! The runtimes for offloaded code that the tests and the benchmark use.

use std::path::PathBuf;

use crate::cache;

/// What an OpenCL or SYCL program runs on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    Pocl,
    IntelCpu,
    FpgaEmulator,
}

impl Device {
    pub fn vendors(self) -> PathBuf {
        match self {
            Self::Pocl => "/etc/OpenCL/vendors/pocl.icd".into(),
            Self::IntelCpu => cache().join("sycl/etc/OpenCL/vendors"),
            Self::FpgaEmulator => cache().join("fpga/icd"),
        }
    }

    /// What makes a program find this device and no other.
    pub fn environment(self) -> Vec<(&'static str, String)> {
        let mut all = vec![("OCL_ICD_VENDORS", self.vendors().display().to_string())];
        if self != Self::Pocl {
            // The emulator's own SYCL library is too old for the compiler.
            all.push(("LD_LIBRARY_PATH", format!("{0}/sycl/lib:{0}/fpga/lib", cache().display())));
        }
        all
    }
}

pub fn sycl_compiler() -> String {
    format!("{}/sycl/bin/icpx", cache().display())
}

pub const OPENMP_COMPILER: &str = "clang-19";

pub fn openmp_flags() -> String {
    format!(
        "-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu -L{0} -Wl,-rpath,{0}",
        cache().join("omp/usr/lib/llvm-19/lib").display()
    )
}

/// One that is new enough for SYCL's debug information.
pub fn gdb() -> PathBuf {
    cache().join("gdb/bin/gdb")
}
