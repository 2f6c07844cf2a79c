//! Finds debug information that lies outside a module. A file of another build is never used.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use object::Object;

use crate::elf::image::Image;

const DEFAULT_DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// Gets the debug file of a build-id from elsewhere. The second argument names the module for the user.
type Fetcher = Box<dyn Fn(&str, &str) -> Option<File> + Send + Sync>;
static FETCHER: OnceLock<Fetcher> = OnceLock::new();

pub fn set_fetcher(fetcher: Fetcher) {
    FETCHER.get_or_init(|| fetcher);
}

/// The ways to the files of containers.
static ROOTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Debug files are looked for below `root` too, as long as that is there.
pub fn add_root(root: PathBuf) {
    let mut roots = ROOTS.lock().unwrap_or_else(PoisonError::into_inner);
    roots.retain(|known| *known != root && known.exists());
    roots.push(root);
}

fn directories() -> Vec<PathBuf> {
    let chosen = std::env::var_os("PARDB_DEBUG_DIRS").unwrap_or_else(|| DEFAULT_DEBUG_DIRECTORY.into());
    std::env::split_paths(&chosen).collect()
}

fn open(path: &Path) -> Option<Image> {
    let roots = ROOTS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let inside = roots.iter().rev().filter_map(|root| Some(root.join(path.strip_prefix("/").ok()?)));
    Image::open(File::open([path.to_owned()].into_iter().chain(inside).find(|path| path.is_file())?).ok()?)
        .ok()
}

/// The first file with this build-id: among `hints`, in the debug directories, or from the fetcher.
pub fn by_build_id(build_id: &[u8], hints: Vec<PathBuf>, module: &str) -> Option<Image> {
    let hex = hex::encode(build_id);
    let (folder, name) = hex.split_at_checked(2)?;
    let listed = directories().into_iter().map(|top| top.join(format!(".build-id/{folder}/{name}.debug")));
    let is_it = |image: &Image| {
        image.build_id.as_deref() == Some(build_id)
            && [".debug_info", ".debug_str"].iter().any(|name| image.has_section(name))
    };
    let fetched = || Image::open(FETCHER.get()?(&hex, module)?).ok().filter(is_it);
    hints.into_iter().chain(listed).filter_map(|path| open(&path)).find(is_it).or_else(fetched)
}

/// The debug file of the module that `image` is, and that was loaded from `path`.
pub fn of_module(image: &Image, path: &str) -> Option<Image> {
    let link = image.elf.gnu_debuglink().ok().flatten();
    let real = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let linked = link.zip(real.parent()).into_iter().flat_map(|((name, _), folder)| {
        let mirrors =
            directories().into_iter().map(move |top| top.join(folder.strip_prefix("/").unwrap_or(folder)));
        [folder.to_owned(), folder.join(".debug")]
            .into_iter()
            .chain(mirrors)
            .map(move |place| place.join(&*String::from_utf8_lossy(name)))
    });
    match &image.build_id {
        Some(build_id) => by_build_id(build_id, linked.collect(), path),
        None => linked
            .filter_map(|path| open(&path))
            .find(|found| Some(crc32fast::hash(found.elf.data())) == link.map(|link| link.1)),
    }
}

/// The packed file of symbols that some distributions leave in a stripped module.
pub fn embedded_symbols(image: &Image) -> Option<Image> {
    let (mut packed, mut bytes) =
        (Some(image.section(".gnu_debugdata")).filter(|packed| !packed.is_empty())?, Vec::new());
    lzma_rs::xz_decompress(&mut packed, &mut bytes).ok()?;
    Image::parse(bytes.leak()).ok()
}
