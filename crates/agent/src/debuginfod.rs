//! Fetches debug files and sources from the servers of `DEBUGINFOD_URLS`, into the cache that elfutils' client uses.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use logging::LogError;
use protocol::{Event, base_name};
use ranks::RankSet;

use crate::link::Link;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// A server may have to unpack a large package first.
const ANSWER_PATIENCE: Duration = Duration::from_secs(90);
const BODY_PATIENCE: Duration = Duration::from_secs(1800);
/// An empty file in the cache says for this long that no server has the file.
const MISS_LIFE: Duration = Duration::from_secs(600);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const SIZE_LIMIT: u64 = 16 << 30;

#[derive(Clone)]
pub struct Debuginfod {
    /// One that has failed is dropped, so that it costs its timeout once.
    servers: Arc<Mutex<Vec<String>>>,
    cache: PathBuf,
    link: Link,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn cache_folder() -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

impl Debuginfod {
    /// Nothing, unless the user has named a server.
    pub fn new(link: Link) -> Option<Self> {
        let servers: Vec<_> = std::env::var("DEBUGINFOD_URLS")
            .ok()?
            .split_whitespace()
            .filter(|word| word.contains("://"))
            .map(str::to_owned)
            .collect();
        let usual = || Some(cache_folder()?.join("debuginfod_client"));
        let cache = variable("DEBUGINFOD_CACHE_PATH").or_else(usual).filter(|_| !servers.is_empty())?;
        // It fails only if it has been done before.
        _ = network::cryptography().install_default();
        Some(Self { servers: Arc::new(servers.into()), cache, link })
    }

    pub fn debug_file(&self, build_id: &str, module: &str) -> Option<File> {
        let what = format!("the debug information of {}", base_name(module));
        File::open(self.fetch(&format!("{build_id}/debuginfo"), &format!("{build_id}/debuginfo"), &what)?)
            .ok()
    }

    pub fn source(&self, build_id: &str, file: &str) -> Option<PathBuf> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(byte);
        let escaped: String = file
            .bytes()
            .map(|byte| if is_plain(&byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
            .collect();
        let name = format!("{build_id}/source{}", file.replace('/', "##"));
        self.fetch(&format!("{build_id}/source/{}", escaped.trim_start_matches('/')), &name, base_name(file))
    }

    fn fetch(&self, resource: &str, name: &str, what: &str) -> Option<PathBuf> {
        let path = self.cache.join(name);
        match fs::metadata(&path) {
            Ok(known) if known.size() > 0 => return Some(path),
            Ok(miss) if miss.modified().ok()?.elapsed().is_ok_and(|age| age < MISS_LIFE) => return None,
            _ => {}
        }
        let (mut servers, mut is_found) = (self.servers.lock().ok()?, false);
        let count = servers.len();
        servers.retain(|server| {
            let url = format!("{}/buildid/{resource}", server.trim_end_matches('/'));
            let outcome =
                if is_found { Ok(true) } else { self.await_download(url, path.clone(), what.into()) };
            self.link.tell(Event::Progress(None));
            let note = |error| {
                Event::Note(RankSet::default(), format!("nothing more is fetched from {server}: {error}"))
            };
            outcome.map(|has_it| is_found = has_it).map_err(|error| self.link.tell(note(error))).is_ok()
        });
        if !is_found && count > 0 && servers.len() == count {
            fs::create_dir_all(path.parent()?)
                .and_then(|()| fs::write(&path, ""))
                .log_error("cache a failed download");
        }
        is_found.then_some(path)
    }

    /// A silent server must not keep Ctrl-C from being heard.
    fn await_download(&self, url: String, path: PathBuf, what: String) -> Result<bool> {
        let (client, (sender, outcome)) = (self.clone(), crossbeam_channel::bounded(1));
        let wish = Arc::new(());
        let is_wanted = Arc::downgrade(&wish);
        std::thread::spawn(move || {
            sender.send(client.download(&url, &path, &what, &|| is_wanted.strong_count() > 0))
        });
        loop {
            match outcome.recv_timeout(PROGRESS_INTERVAL) {
                Err(error) if error.is_timeout() => {
                    ensure!(!self.link.is_cancelled(), "the download was interrupted")
                }
                outcome => return outcome?,
            }
        }
    }

    /// Says whether the server has the file.
    fn download(&self, url: &str, path: &Path, what: &str, is_wanted: &dyn Fn() -> bool) -> Result<bool> {
        self.link.tell(Event::Progress(Some(format!("asking for {what}"))));
        let request = ureq::get(url)
            .config()
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_recv_response(Some(ANSWER_PATIENCE));
        let body = match request.timeout_recv_body(Some(BODY_PATIENCE)).build().call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(false),
            response => response?.into_body(),
        };
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let total =
            body.content_length().map(|total| format!(" of {:.1}", total as f64 / 1e6)).unwrap_or_default();
        let (mut reader, mut file) =
            (body.into_with_config().limit(SIZE_LIMIT).reader(), tempfile::NamedTempFile::new_in(folder)?);
        let (mut buffer, mut done, mut told) = (vec![0; 256 << 10], 0, Instant::now());
        while let count @ 1.. = reader.read(&mut buffer)? {
            ensure!(is_wanted());
            file.write_all(&buffer[..count])?;
            done += count;
            if told.elapsed() >= PROGRESS_INTERVAL {
                told = Instant::now();
                self.link.tell(Event::Progress(Some(format!(
                    "downloading {what}: {:.1}{total} MB",
                    done as f64 / 1e6
                ))));
            }
        }
        file.persist(path)?;
        self.link.tell(Event::Note(
            RankSet::default(),
            format!("downloaded {what} ({:.1} MB)", done as f64 / 1e6),
        ));
        Ok(true)
    }
}
