//! The MPIs that pardb is tested with.

use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich4,
    Mpich5,
    Intel,
    /// MPICH 4 with line tables.
    Debug,
}

/// Lets Open MPI run as root, and with more ranks than cores.
pub const ENVIRONMENT: [(&str, &str); 5] = [
    // Through hwloc, launchers and ranks would load PoCL, whose handlers swallow SIGFPE and SIGUSR1.
    ("HWLOC_COMPONENTS", "-opencl"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];

impl Mpi {
    pub const ALL: [Self; 5] = [Self::OpenMpi4, Self::OpenMpi5, Self::Mpich4, Self::Mpich5, Self::Intel];

    /// One of each family.
    pub const FAMILIES: [Self; 2] = [Self::OpenMpi4, Self::Mpich4];

    /// The package of conda-forge, for those that Debian lacks.
    pub fn conda_package(self) -> Option<&'static str> {
        match self {
            Self::OpenMpi4 | Self::Mpich4 | Self::Debug => None,
            Self::OpenMpi5 => Some("openmpi=5.0"),
            Self::Mpich5 => Some("mpich=5.0"),
            Self::Intel => Some("impi_rt=2021.17"),
        }
    }

    pub fn prefix(self) -> PathBuf {
        crate::cache().join(format!("{self:?}").to_lowercase())
    }

    pub fn launcher(self) -> String {
        match self {
            Self::OpenMpi4 => "mpirun.openmpi".into(),
            Self::Mpich4 | Self::Debug => "mpiexec.mpich".into(),
            _ => self.prefix().join("bin/mpiexec").display().to_string(),
        }
    }

    /// The wrapper around `compiler`, which is one for C, C++ or Fortran.
    pub fn compiler(self, compiler: &str) -> Command {
        let (wrapper, language) = match compiler {
            "gfortran" => ("mpif90", "FC"),
            "g++" | "clang++" => ("mpicxx", "CXX"),
            _ => ("mpicc", "CC"),
        };
        let mut command = Command::new(match self {
            Self::OpenMpi4 => format!("{wrapper}.openmpi").into(),
            Self::Mpich4 => format!("{wrapper}.mpich").into(),
            _ => self.prefix().join("bin").join(wrapper),
        });
        let compiler = match (self, language) {
            (Self::OpenMpi5 | Self::Mpich5, "FC") => newer_gfortran().join("bin/gfortran"),
            _ => compiler.into(),
        };
        command
            .envs(["OMPI", "MPICH", "I_MPI"].map(|prefix| (format!("{prefix}_{language}"), &compiler)))
            .env("I_MPI_ROOT", self.prefix());
        command.args(self.conda_package().map(|_| format!("-Wl,-rpath,{}/lib", self.prefix().display())));
        command.args(
            (self == Self::Intel && language == "FC")
                .then(|| format!("-I{}/include/mpi/gfortran/12.4.0", self.prefix().display())),
        );
        command
    }
}

pub fn newer_gfortran() -> PathBuf {
    crate::cache().join("gfortran")
}

/// Where the sources of [`Mpi::Debug`] are, as its debug information has it.
pub fn debug_source() -> PathBuf {
    Mpi::Debug.prefix().join("source")
}
