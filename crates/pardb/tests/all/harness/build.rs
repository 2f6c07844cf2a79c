use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Mpi, command, run};

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// The number of the line that ends in the comment `@marker`.
pub fn line_of(name: &str, marker: &str) -> u64 {
    let text = std::fs::read_to_string(source(name)).unwrap();
    let index = text.lines().position(|line| line.trim_end_matches(" */").ends_with(&format!("@{marker}")));
    index.unwrap_or_else(|| panic!("{name} has no @{marker}")) as u64 + 1
}

/// One way to compile a test program.
#[derive(Clone, Debug)]
pub struct Build {
    pub source: &'static str,
    pub compiler: &'static str,
    pub flags: String,
    pub mpi: Option<Mpi>,
}

impl Build {
    pub fn of(source: &'static str) -> Self {
        Self { source, compiler: "gcc", flags: "-g".into(), mpi: None }
    }

    /// GCC and Clang, each at `-O0` and `-O2`.
    pub fn all_of(source: &'static str) -> [Self; 4] {
        [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")]
            .map(|(compiler, level)| Self { compiler, ..Self::of(source) }.with(level))
    }

    /// The launcher line of `job.c`.
    pub fn job(mpi: Mpi, ranks: u32, arguments: &str) -> String {
        Self::of("job.c").under(mpi).launched(ranks, arguments)
    }

    /// Its launcher line.
    pub fn launched(&self, ranks: u32, arguments: &str) -> String {
        format!("{} -n {ranks} {} {arguments}", self.mpi.unwrap().launcher(), self.path())
    }

    pub fn with(mut self, flags: &str) -> Self {
        self.flags = format!("{} {flags}", self.flags);
        self
    }

    pub fn under(self, mpi: Mpi) -> Self {
        Self { mpi: Some(mpi), ..self }
    }

    pub fn is_optimised(&self) -> bool {
        self.flags.contains("-O2")
    }

    /// As `flow.c:12`.
    pub fn at(&self, marker: &str) -> String {
        format!("{}:{}", self.source, self.line(marker))
    }

    pub fn line(&self, marker: &str) -> u64 {
        line_of(self.source, marker)
    }

    /// Compiles it, once for all tests.
    pub fn path(&self) -> String {
        static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
        let mut hasher = std::hash::DefaultHasher::new();
        std::hash::Hash::hash(&format!("{self:?}"), &mut hasher);
        let folder =
            format!("{}/programs/{:x}", env!("CARGO_TARGET_TMPDIR"), std::hash::Hasher::finish(&hasher));
        let (stem, extension) = self.source.split_once('.').unwrap();
        let path = format!("{folder}/{}", stem.rsplit('/').next().unwrap());
        let once = BUILT.lock().unwrap().entry(path.clone()).or_default().clone();
        once.get_or_init(|| {
            let compiler = match (extension, self.compiler) {
                ("f90", "flang-new-19") => self.compiler,
                ("f90", _) => "gfortran",
                ("cpp", "gcc") => "g++",
                ("cpp", "clang") => "clang++",
                _ => self.compiler,
            };
            std::fs::create_dir_all(&folder).unwrap();
            let mut compile = self.mpi.map_or_else(|| command(compiler), |mpi| mpi.compiler(compiler));
            compile
                .arg(source(self.source))
                .args(["-Werror", "-pthread", "-o", &path])
                .args((!compiler.starts_with("flang")).then_some("-Wall"))
                .args(self.flags.split(' '));
            run(compile.current_dir(&folder));
        });
        path
    }
}
