//! Why the dynamic loader took one MPI library, and which others it could have had.

use std::fs::File;
use std::path::{Path, PathBuf};

use engine::Scene;
use job::Needs;
use symbols::Module;

use crate::installation::{Installation, prefix_of, quoted, real_path};

/// What the loader went by in one process.
pub struct Search {
    program: &'static Module,
    needs: Needs,
    preloads: Vec<PathBuf>,
    library_path: Vec<PathBuf>,
    command_path: Vec<PathBuf>,
}

/// The `mpi.h` or `mpif.h` that a program was compiled with.
pub fn header_of(program: &'static Module) -> Option<PathBuf> {
    program
        .source_files()
        .find(|file| file.ends_with("/mpi.h") || file.ends_with("/mpif.h"))
        .map(PathBuf::from)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| real_path(entry.path())).collect()
}

fn open(path: &Path) -> Option<Installation> {
    path.to_str().filter(|path| path.contains(".so") && job::is_mpi_library(path))?;
    Installation::of(Module::open(File::open(path).ok()?, path).ok()?)
}

impl Search {
    pub fn of(scene: &Scene) -> Option<Self> {
        let (program, pid) = (scene.modules(|_| false).first()?.module, scene.pid()?);
        let list = |name| {
            job::variable_of(pid, name)
                .iter()
                .flat_map(std::env::split_paths)
                .filter(|path| path != "")
                .collect()
        };
        Some(Self {
            program,
            needs: Needs::of((*program.path).as_ref()).unwrap_or_default(),
            preloads: job::preloads_of(pid),
            library_path: list("LD_LIBRARY_PATH"),
            command_path: list("PATH"),
        })
    }

    fn place_in<'a>(mpi: &Installation, folders: &'a [PathBuf]) -> Option<&'a PathBuf> {
        let name = Needs::of(&mpi.path)?.own_name?;
        folders.iter().find(|folder| real_path(folder.join(&name)) == mpi.path)
    }

    fn is_preloaded(&self, mpi: &Installation) -> bool {
        self.preloads.iter().any(|path| real_path(path) == mpi.path)
    }

    /// The rule that chose the library, to follow "because".
    pub fn rule(&self, mpi: &Installation) -> String {
        let by = |folders, rule: &str| {
            Self::place_in(mpi, folders).map(|folder| format!("{} is {rule}", folder.display()))
        };
        let later = if self.needs.runpath.is_empty() {
            ""
        } else {
            ", which the loader searches before the program's RUNPATH"
        };
        (self.is_preloaded(mpi).then(|| "LD_PRELOAD names it".to_owned()))
            .or_else(|| by(&self.needs.rpath, "in the program's RPATH, which the loader searches first"))
            .or_else(|| by(&self.library_path, &format!("in LD_LIBRARY_PATH{later}")))
            .or_else(|| by(&self.needs.runpath, "in the program's RUNPATH"))
            .unwrap_or_else(|| match Path::new(&*mpi.module.path).starts_with("/lib") || mpi.path.starts_with("/usr") {
                true => "no RPATH, LD_LIBRARY_PATH or RUNPATH has a library of that name, so the loader took the system's".into(),
                false => "the loader's cache, or a library that needs it, leads there".into(),
            })
    }

    /// The MPI that the program's own run path leads to.
    pub fn on_run_path(&self) -> Option<Installation> {
        let folders = self.needs.rpath.iter().chain(&self.needs.runpath);
        let names = || self.needs.libraries.iter().filter(|name| job::is_mpi_library(name));
        // A Fortran program may name only the binding, whose library lies beside the main one.
        let files = folders
            .filter(|folder| names().any(|name| folder.join(name).exists()))
            .flat_map(|folder| files_in(folder));
        files.into_iter().find_map(|path| open(&path))
    }

    /// The other MPIs in reach, each with the way to it.
    pub fn rivals(&self, loaded: &Installation) -> impl Iterator<Item = (Installation, &'static str)> {
        let beside = |path: PathBuf| ["lib", "lib64"].map(|name| prefix_of(&real_path(&path)).join(name));
        let compiler = self.command_path.iter().map(|folder| folder.join("mpicc")).find(|path| path.exists());
        let places: [(Vec<PathBuf>, _); 4] = [
            (
                header_of(self.program).into_iter().flat_map(beside).collect(),
                "which the program was compiled against",
            ),
            ([&self.needs.rpath[..], &self.needs.runpath].concat(), "which is on the program's run path"),
            (self.library_path.clone(), "which is in LD_LIBRARY_PATH"),
            (compiler.into_iter().flat_map(beside).collect(), "which lies beside the mpicc on PATH"),
        ];
        let loaded = loaded.path.clone();
        let files = places.into_iter().flat_map(|(folders, way)| {
            folders.into_iter().flat_map(|folder| files_in(&folder)).map(move |path| (path, way))
        });
        files.filter(move |(path, _)| *path != loaded).filter_map(|(path, way)| Some((open(&path)?, way)))
    }

    /// A shell line after which the program uses `wanted`.
    pub fn switch(&self, loaded: &Installation, wanted: &Installation) -> String {
        let name = |mpi: &Installation| Needs::of(&mpi.path)?.own_name;
        let folder = quoted(wanted.path.parent().unwrap_or(&wanted.path));
        match () {
            () if name(loaded) != name(wanted) => {
                let compiler = wanted.command("mpicc").map_or("mpicc".into(), |path| quoted(&path));
                format!(
                    "make clean && make CC={compiler}  # link the program with that MPI, and use its launcher"
                )
            }
            // Nothing else comes before these two.
            () if self.is_preloaded(loaded) || Self::place_in(loaded, &self.needs.rpath).is_some() => {
                match wanted.path.to_string_lossy().contains([' ', ':']) {
                    // The loader would split such a path.
                    true => format!(
                        "ln -sf {} \"$HOME/.libmpi-debug.so\" && export LD_PRELOAD=\"$HOME/.libmpi-debug.so\"",
                        quoted(&wanted.path)
                    ),
                    false => format!("export LD_PRELOAD={}", quoted(&wanted.path)),
                }
            }
            () => format!("export LD_LIBRARY_PATH={folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"),
        }
    }
}
