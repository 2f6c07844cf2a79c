//! The starter, which stands before the program in the launcher line. It finds or starts its node's agent, lets that
//! take hold, and becomes the program.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, IntoRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use job::Placement;
use logging::LogError;
use protocol::{Stream, link};
use recorder::monitor::{ASAN_OPTION, CONFIG_VARIABLE};
use recorder::program_kind::{ProgramKind, classify_program};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::{pty, termios};

use crate::arrivals::{Admission, DESCRIPTOR_LIMIT, Hello, Linkage};
use crate::listener::check_peer;
use crate::node::{FROM_STARTER, NODE_WORD};
use crate::reach::{PARCEL_VARIABLE, Reach};

/// The first argument of a starter.
pub const STARTER_WORD: &str = "__start";

/// What an agent keeps of its starter's environment. With a rank's variables, it would pass for one.
const AGENT_VARIABLES: [&str; 6] =
    [PARCEL_VARIABLE, "HOME", "PATH", "TMPDIR", "XDG_CACHE_HOME", "LD_LIBRARY_PATH"];

/// The lowest descriptor that may take the recorder into a container. Programs have uses for lower ones.
const RECORDER_DESCRIPTOR: i32 = 200;

/// What a starter is told by its second word.
pub struct Orders {
    /// The name of the agent's door, or for a job that spans nodes the word of a [`Reach`].
    pub place: String,
    /// Those that the agent is to get.
    pub streams: Vec<Stream>,
    /// The program must run even if the agent cannot be reached.
    pub is_unattended: bool,
    pub debugs_kernels: bool,
    pub is_contained: bool,
}

impl Orders {
    /// The words to put before a program.
    pub fn words(&self) -> Result<Vec<OsString>> {
        let flags = [(self.is_unattended, 'u'), (self.debugs_kernels, 'k'), (self.is_contained, 'c')];
        let letters: String = self
            .streams
            .iter()
            .map(|&stream| letter(stream))
            .chain(flags.iter().filter(|own| own.0).map(|own| own.1))
            .collect();
        // The link names the file that is running, even if that has been replaced since.
        let mut program = std::env::current_exe().context("cannot find pardb's own executable")?;
        if !program.exists() {
            anyhow::ensure!(
                !self.place.contains('@'),
                "pardb has been replaced since it was started; start it again"
            );
            program = format!("/proc/{}/exe", std::process::id()).into();
        }
        Ok(vec![program.into(), STARTER_WORD.into(), format!("{}/{letters}", self.place).into()])
    }

    pub fn read(word: &str) -> Option<Self> {
        let (place, letters) = word.split_once('/')?;
        Some(Self {
            place: place.to_owned(),
            streams: [Stream::Stdout, Stream::Stderr]
                .into_iter()
                .filter(|&stream| letters.contains(letter(stream)))
                .collect(),
            is_unattended: letters.contains('u'),
            debugs_kernels: letters.contains('k'),
            is_contained: letters.contains('c'),
        })
    }
}

fn letter(stream: Stream) -> char {
    if stream == Stream::Stdout { 'o' } else { 'e' }
}

/// The reading and the writing end. Standard output is a terminal, so that C writes each line at once.
fn channel(stream: Stream) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let terminal = || {
        let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
        let far = pty::openpt(flags)?;
        pty::unlockpt(&far)?;
        let near = pty::ioctl_tiocgptpeer(&far, flags)?;
        let mut modes = termios::tcgetattr(&near)?;
        modes.make_raw();
        termios::tcsetattr(&near, termios::OptionalActions::Now, &modes)?;
        rustix::io::Result::Ok((far, near))
    };
    let pipe = || rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC);
    if stream == Stream::Stdout { terminal().or_else(|_| pipe()) } else { pipe() }
}

/// Reports to the agent and becomes the program. It returns only if that fails.
pub fn start(arguments: &[OsString]) -> Result<std::convert::Infallible> {
    let [orders, program, rest @ ..] = arguments else { bail!("{STARTER_WORD} is for pardb's own use") };
    let (words, arguments) = (&arguments[1..], rest);
    let orders = orders.to_str().and_then(Orders::read).context("bad address")?;
    let path = crate::launch::resolve_command(program);
    let linkage = read_linkage(&path);
    let Admission { is_traced, recorder, preload_config } =
        match report(&orders, job::gains_privilege(words), linkage) {
            Err(error) if orders.is_unattended => {
                eprintln!("pardb: this rank runs undebugged: {error:#}");
                Admission::default()
            }
            admission => admission?,
        };
    // An unattended job is to run just as it would without pardb.
    if is_traced && !orders.is_unattended {
        crate::system::disable_address_randomisation();
    }
    let mut command = Command::new(&path);
    command.env_remove(PARCEL_VARIABLE);
    restore_launcher_variables(&mut command, program, arguments);
    crate::system::restore_inherited_signals(&mut command);
    if is_traced && orders.debugs_kernels {
        command.envs(runtimes::kernel_switches(|name| std::env::var_os(name).is_some()));
    }
    // A static program would see the variables, and only a wrapper passes them on.
    let can_preload =
        linkage == Linkage::Dynamic || job::is_wrapper(&path) || arguments.iter().any(is_program);
    match recorder.filter(|_| can_preload).and_then(|path| way_to_recorder(path, orders.is_contained)) {
        Some(recorder) => preload(&mut command, &recorder, preload_config, arguments),
        None => _ = command.args(arguments),
    }
    let error = command.arg0(program).exec();
    Err(error).with_context(|| format!("cannot run {} on {}", program.display(), job::host_name()))
}

fn is_program(word: &OsString) -> bool {
    job::find_program(word, ".".as_ref()).is_some()
}

fn read_linkage(path: &Path) -> Linkage {
    let read_at = |path: &CStr, offset, buffer: &mut [u8]| {
        std::fs::File::open(OsStr::from_bytes(path.to_bytes())).ok()?.read_at(buffer, offset).ok()
    };
    match classify_program(&CString::new(path.as_os_str().as_bytes()).unwrap_or_default(), &read_at) {
        ProgramKind::Static => Linkage::Static,
        // The exec fails, with an error of its own.
        ProgramKind::Unsupported if path.exists() => Linkage::Unsupported,
        _ => Linkage::Dynamic,
    }
}

/// Open MPI describes the command that it executes in two variables, which become part of `MPI_INFO_ENV`.
fn restore_launcher_variables(command: &mut Command, program: &OsStr, arguments: &[OsString]) {
    if std::env::var_os("OMPI_ARGV").is_some_and(|argv| argv.as_bytes().starts_with(STARTER_WORD.as_bytes()))
    {
        command.env("OMPI_COMMAND", Path::new(program).file_name().unwrap_or_default());
        if arguments.is_empty() {
            command.env_remove("OMPI_ARGV");
        } else {
            command.env("OMPI_ARGV", arguments.join(OsStr::new(" ")));
        }
    }
}

/// A container does not see the agent's descriptors, but it inherits this process's.
fn way_to_recorder(path: String, is_contained: bool) -> Option<String> {
    let file = std::fs::File::open(&path).ok()?;
    if !is_contained {
        return Some(path);
    }
    let kept = rustix::io::fcntl_dupfd_cloexec(file, RECORDER_DESCRIPTOR).ok()?;
    rustix::io::fcntl_setfd(&kept, rustix::io::FdFlags::empty()).ok()?;
    Some(runtimes::recorder_path("self", kept.into_raw_fd()))
}

/// Puts the recorder before the user's own preloads. With a `config`, the library passes itself on to later programs.
/// Without one, it must also be put where `env` is about to set those variables.
fn preload(command: &mut Command, recorder: &str, config: Option<String>, arguments: &[OsString]) {
    let additions = [("LD_PRELOAD", recorder), ("ASAN_OPTIONS", ASAN_OPTION)];
    for (name, first) in additions {
        let parts: Vec<OsString> = [first.into()].into_iter().chain(std::env::var_os(name)).collect();
        command.env(name, parts.join(OsStr::new(":")));
    }
    if let Some(config) = config {
        command.env(CONFIG_VARIABLE, config).args(arguments);
        return;
    }
    let mut is_setting = Path::new(command.get_program()).ends_with("env");
    command.args(arguments.iter().map(|word| {
        let setting = word.to_str().and_then(|word| word.split_once('='));
        is_setting &= setting.is_some();
        let added = setting.filter(|_| is_setting).and_then(|(name, own)| {
            Some(format!("{name}={}:{own}", additions.iter().find(|added| added.0 == name)?.1))
        });
        added.map_or_else(|| word.clone(), OsString::from)
    }));
}

/// The first starter of a node to take the door hands it to a new agent.
fn find_agent(place: &str) -> Result<UnixStream> {
    if !place.contains('@') {
        return UnixStream::connect_addr(&SocketAddr::from_abstract_name(place)?).with_context(|| {
            format!("pardb did not expect a rank on {}, and has opened no port; give it --address with one that the nodes can reach", job::host_name())
        });
    }
    let door = SocketAddr::from_abstract_name(Reach::read(place)?.0.door_name())?;
    let Ok(listener) = UnixListener::bind_addr(&door) else {
        // The door's maker has bound it, and is about to listen.
        let attempts = (0..1000).map(|attempt| {
            std::thread::sleep(std::time::Duration::from_millis(attempt.min(5)));
            UnixStream::connect_addr(&door)
        });
        return attempts.flatten().next().context("this node's agent has gone");
    };
    let socket = UnixStream::connect_addr(&door)?;
    let mut agent = Command::new(std::env::current_exe()?);
    agent.args([NODE_WORD, place, FROM_STARTER]).env_clear();
    agent.envs(AGENT_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // It forks at once, so that the rank has no child that it does not know of.
    agent
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?
        .wait()
        .log_error("wait for the agent to fork");
    Ok(socket)
}

fn report(orders: &Orders, is_privileged: bool, linkage: Linkage) -> Result<Admission> {
    const TURNED_AWAY: &str = "pardb's agent turned this rank away";
    let socket = find_agent(&orders.place)?;
    check_peer(&socket)?;
    // Under Yama only ancestors may trace, unless the process names another.
    let agent = rustix::process::Pid::from_raw(link::receive(&socket).context(TURNED_AWAY)?);
    agent.map(|agent| rustix::process::set_ptracer(rustix::process::PTracer::ProcessID(agent)));

    let streams = orders.streams.clone();
    let channels: Vec<_> = streams.iter().map(|&stream| channel(stream)).collect::<Result<_, _>>()?;
    let standard =
        |stream| if stream == Stream::Stdout { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
    let pmi_descriptor = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    let launcher_channels: Vec<_> = pmi_descriptor
        .iter()
        .flat_map(|&pmi| [pmi, libc::STDOUT_FILENO, libc::STDERR_FILENO])
        .filter_map(crate::system::duplicate_descriptor)
        .collect();
    let descriptors: Vec<_> = streams
        .iter()
        .zip(&channels)
        .flat_map(|(&stream, (far, _))| [far.as_fd(), standard(stream)])
        .chain(launcher_channels.iter().map(AsFd::as_fd))
        .collect();
    let placement = Placement::from_variables(|name| std::env::var(name).ok());
    let hello = Hello {
        rank: placement.as_ref().map(|own| own.rank),
        size: placement.and_then(|own| own.size),
        streams,
        is_privileged,
        linkage,
        is_contained: orders.is_contained,
    };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTOR_LIMIT))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&descriptors));
    let bytes = [link::encode(&link::GREETING)?, link::encode(&hello)?].concat();
    rustix::net::sendmsg(&socket, &[IoSlice::new(&bytes)], &mut extras, SendFlags::empty())?;

    let admission = link::receive::<Result<Admission, String>>(&socket)
        .context(TURNED_AWAY)?
        .map_err(|why| anyhow!(why))?;
    for (stream, (_, near)) in hello.streams.iter().zip(&channels) {
        if *stream == Stream::Stdout {
            rustix::stdio::dup2_stdout(near)
        } else {
            rustix::stdio::dup2_stderr(near)
        }?;
    }
    Ok(admission)
}
