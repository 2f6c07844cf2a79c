use std::process::{Child, Command, Stdio};

use super::{Build, Debugger, Outcome, PARDB, batch, command, words};

/// One way for pardb to have a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Native,
    Gdbserver,
    GdbserverMulti,
    LldbServer,
    Qemu,
    QemuStatic,
    Gdb,
    CudaGdb,
}

pub const SYSROOT: &str = "/usr/aarch64-linux-gnu";

/// A stub that waits for a connection.
pub struct Listener {
    pub child: Child,
    pub name: String,
    _folder: tempfile::TempDir,
}

impl Listener {
    pub fn qemu(build: &Build, arguments: &str) -> Self {
        Self::start(|socket| format!("qemu-aarch64 -L {SYSROOT} -g {socket} {} {arguments}", build.path()))
    }

    /// `line` gets the path of a socket.
    fn start(line: impl FnOnce(&str) -> String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = format!("{}/stub", folder.path().display());
        let words = words(line(&socket).trim_end());
        let child = command(&words[0]).args(&words[1..]).stdout(Stdio::piped()).spawn().unwrap();
        super::until("the stub listens", || std::fs::exists(&socket).unwrap().then_some(()));
        Self { child, name: format!("unix:{socket}"), _folder: folder }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// `pardb connect`, with its options and stubs.
pub fn connect(options: &str, stubs: &[&str]) -> Debugger {
    let options = options.split_whitespace();
    Debugger::spawn(
        command(PARDB).args(["--json", "connect"]).args(options).args(stubs).stdin(Stdio::piped()),
    )
}

impl Backend {
    /// Those that pardb's own engine drives.
    pub const TARGETS: [Self; 6] =
        [Self::Native, Self::Gdbserver, Self::GdbserverMulti, Self::LldbServer, Self::Qemu, Self::QemuStatic];
    pub const BRIDGES: [Self; 2] = [Self::Gdb, Self::CudaGdb];

    pub fn all() -> Vec<Self> {
        [&Self::TARGETS[..], &Self::BRIDGES].concat()
    }

    pub fn is_emulated(self) -> bool {
        matches!(self, Self::Qemu | Self::QemuStatic)
    }

    pub fn build(self, source: &'static str) -> Build {
        let cross = Build { compiler: "aarch64-linux-gnu-gcc", ..Build::of(source) };
        match self {
            Self::Qemu => cross,
            Self::QemuStatic => cross.with("-static -mbranch-protection=standard"),
            _ => Build::of(source),
        }
    }

    /// pardb's options for a bridge.
    pub fn options(self) -> String {
        match self {
            Self::Gdb => "--gpu-debugger gdb".into(),
            Self::CudaGdb => format!("--gpu-debugger {}/bin/cuda-gdb", xtask::cuda().display()),
            _ => "--nx".into(),
        }
    }

    /// Returns the commands that make `gdbserver --multi` ready to run `line`, a program and its arguments.
    fn get_gdbserver_commands(line: &str) -> [String; 4] {
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        [
            "target extended-remote | gdbserver --multi -".into(),
            format!("file {program}"),
            format!("set remote exec-file {program}"),
            format!("set args {arguments}"),
        ]
    }

    /// Starts a session in which `run` launches `line`, a program without MPI and its arguments.
    pub fn load_program(self, line: &str) -> Debugger {
        self.load_program_with(command(PARDB), line)
    }

    /// As [`Self::load_program`]. `pardb` is a command without arguments, whose environment the caller has set.
    pub fn load_program_with(self, mut pardb: Command, line: &str) -> Debugger {
        pardb.arg("--json").stdin(Stdio::piped());
        match self {
            Self::Native => Debugger::spawn(pardb.args(words(line))),
            Self::GdbserverMulti => {
                let mut debugger = Debugger::spawn(pardb.arg("--nx"));
                debugger.run(&Self::get_gdbserver_commands(line).join("\n"));
                debugger
            }
            _ => panic!("{self:?} cannot load a program without running it"),
        }
    }

    /// Launches a program without MPI, and stops at a marker.
    pub fn run_to_marker(self, build: &Build, marker: &str) -> Debugger {
        let mut debugger = self.load_program(&build.path());
        assert_eq!(debugger.run(&format!("break {}\nrun", build.at(marker))).only("reason"), "breakpoint");
        debugger
    }

    /// As [`batch`], for a program without MPI.
    pub fn run_batch(self, commands: &[&str], line: &str) -> Outcome {
        match self {
            Self::Native => batch(commands, line),
            Self::GdbserverMulti => {
                let setup = Self::get_gdbserver_commands(line);
                let mut outcome = batch(&[&setup.each_ref().map(String::as_str), commands].concat(), "--nx");
                // The first report belongs to the setup, and shows that the stub is in use.
                outcome.reports.remove(0).assert_says("message", &["connected to | gdbserver"]);
                outcome
            }
            _ => panic!("{self:?} cannot load a program without running it"),
        }
    }

    /// Stopped in `main`.
    pub fn start(self, build: &Build, arguments: &str) -> Debugger {
        let line = format!("{} {arguments}", build.path()).trim_end().to_owned();
        let mut debugger = match self {
            Self::Gdbserver => connect("", &[&format!("| gdbserver - {line}")]),
            Self::LldbServer => {
                let stub =
                    Listener::start(|socket| format!("lldb-server-19 gdbserver unix://{socket} -- {line}"));
                connect("", &[&stub.name.clone()]).keeping(stub)
            }
            Self::Qemu | Self::QemuStatic => {
                let qemu = Listener::qemu(build, arguments);
                connect(&format!("--sysroot {SYSROOT}"), &[&qemu.name.clone()]).keeping(qemu)
            }
            Self::GdbserverMulti => {
                let mut debugger = Debugger::start("--nx");
                debugger.run(&format!(
                    "target extended-remote | gdbserver --multi -\nset remote exec-file {}",
                    words(&line)[0]
                ));
                debugger.run(&format!("set args {arguments}"));
                debugger
            }
            _ => Debugger::start(&format!("{} {line}", self.options())),
        };
        let is_connected = !matches!(self, Self::Native | Self::GdbserverMulti | Self::Gdb | Self::CudaGdb);
        let stop = debugger.run(if is_connected { "tbreak main\ncontinue" } else { "start" });
        assert_eq!(stop.only("frame/function"), "main", "{self:?}");
        debugger
    }
}
