//! Which MPI a library is, and what else belongs to its installation.

use std::path::{Path, PathBuf};

use engine::{Scene, SceneModule};
use symbols::Module;

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    OpenMpi,
    Mpich,
    Intel,
    Other,
}

#[derive(Clone)]
pub struct Installation {
    pub module: &'static Module,
    /// With its links followed.
    pub path: PathBuf,
    pub vendor: Vendor,
    pub version: Option<String>,
}

/// The folder above `bin`, `lib` or `include`.
pub fn prefix_of(path: &Path) -> &Path {
    let is_part =
        |folder: &&Path| ["bin", "lib", "lib64", "include"].iter().any(|name| folder.ends_with(name));
    let prefix = path.ancestors().find(is_part).and_then(Path::parent).unwrap_or(path);
    if prefix == "/" { "/usr".as_ref() } else { prefix }
}

pub fn real_path(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().canonicalize().unwrap_or_else(|_| path.as_ref().into())
}

pub fn quoted(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}

impl Vendor {
    pub fn name(self) -> &'static str {
        ["Open MPI", "MPICH", "Intel MPI", "an unknown MPI"][self as usize]
    }
}

impl Installation {
    /// Nothing for a module that is not an MPI itself, such as a binding.
    pub fn of(module: &'static Module) -> Option<Self> {
        let symbol = |name| module.export(name).or_else(|| module.symbols_named(name).first().copied());
        // A static program has only the parts that it uses.
        ["PMPI_Get_version", "MPIR_Err_return_comm", "ompi_mpi_errors_are_fatal_comm_handler"]
            .into_iter()
            .find_map(symbol)?;
        let text = |name| {
            let text = std::ffi::CStr::from_bytes_until_nul(module.bytes_at(symbol(name)?.address)).ok()?;
            Some(text.to_string_lossy().into_owned())
        };
        // Intel's library has the version of the MPICH that it came from under that name, and its own under none.
        let of_intel = || {
            let is_version = |text: &&[u8]| matches!(text, [b'2', b'0', _, _, b'.', rest @ ..] if (1..6).contains(&rest.len()) && rest[0].is_ascii_digit());
            module
                .constants()
                .split(|&byte| byte == 0)
                .find(is_version)
                .map(|text| String::from_utf8_lossy(text).into_owned())
        };
        let (vendor, version) = match () {
            () if module.export("I_MPI_Check_image_status").is_some() => (Vendor::Intel, of_intel()),
            () if symbol("ompi_mpi_comm_world").is_some() => (Vendor::OpenMpi, text("ompi_version_string")),
            () if symbol("MPIR_Err_return_comm").is_some() => (Vendor::Mpich, text("MPII_Version_string")),
            () => (Vendor::Other, None),
        };
        Some(Self { module, path: real_path(&*module.path), vendor, version })
    }

    /// Every MPI in the process, in the order of loading.
    pub fn loaded(scene: &Scene) -> Vec<Self> {
        let modules = scene.modules(job::is_mpi_library);
        // A program's full table may be huge, and matters only if no library is there.
        let is_candidate = |(index, own): &(usize, &SceneModule)| {
            modules.len() == 1 || *index > 0 && own.module.export("PMPI_Get_version").is_some()
        };
        modules.iter().enumerate().filter(is_candidate).filter_map(|(_, own)| Self::of(own.module)).collect()
    }

    /// As `Open MPI 4.1.4`.
    pub fn name(&self) -> String {
        [self.vendor.name()].into_iter().chain(self.version.as_deref()).collect::<Vec<_>>().join(" ")
    }

    /// The source file of one of its functions. Some builds have lines for a few files only, so this asks about
    /// one that users step into.
    pub fn source(&self) -> Option<String> {
        let symbol = self
            .module
            .symbols_named("PMPI_Barrier")
            .iter()
            .chain(self.module.symbols_named("PMPI_Init"))
            .chain(self.module.symbols_named("PMPI_Init_thread"))
            .next()?;
        Some(self.module.line_at(symbol.address)?.file.to_string())
    }

    /// Its own `mpiexec` or `mpicc`. A distribution that has several MPIs marks theirs with a suffix.
    pub fn command(&self, name: &str) -> Option<PathBuf> {
        let (folder, suffix) = (
            prefix_of(&self.path).join("bin"),
            if self.vendor == Vendor::OpenMpi { "openmpi" } else { "mpich" },
        );
        [format!("{name}.{suffix}"), name.to_owned()]
            .into_iter()
            .map(|name| folder.join(name))
            .find(|path| path.exists())
    }
}
