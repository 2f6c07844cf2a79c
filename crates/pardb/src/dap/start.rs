//! `launch` and `attach`. They are turned into pardb's own command line.

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use session::Session;

use super::wire::Fields;
use super::{Adapter, Editor, Heard, Server};
use crate::arguments::{Arguments, Mode};
use crate::render::Text;

/// Editors hand over numbers as texts, and texts that are numbers as numbers.
fn word(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

fn launch_words(arguments: &Value) -> Result<Vec<String>> {
    let mut line = match arguments["command"].as_str() {
        Some(line) => shell_words::split(line)?,
        None => arguments.texts("command")?,
    };
    let first =
        line.first_mut().context(r#"`launch` needs a `command`, such as ["mpirun", "-n", "8", "./app"]"#)?;
    let on_path = arguments["env"]["PATH"]
        .as_str()
        .filter(|_| !first.contains('/'))
        .into_iter()
        .flat_map(std::env::split_paths);
    if let Some(path) = { on_path }.map(|folder| folder.join(&*first)).find(|path| path.is_file()) {
        *first = path.to_string_lossy().into();
    }
    Ok([vec!["--".into()], line].concat())
}

fn attach_words(arguments: &Value) -> Result<Vec<String>> {
    let (stubs, cores) = (arguments.texts("stubs")?, arguments.texts("cores")?);
    if !cores.is_empty() {
        return Ok([vec!["core".into(), "--".into(), arguments.text("program")?.into()], cores].concat());
    }
    let option = |name: &str| word(&arguments[name]).map(|value| format!("--{name}={value}"));
    // VS Code gives every configuration a `name`, so that counts only where nothing else says what is meant.
    let name = option("name").filter(|_| stubs.is_empty());
    let mut words = Vec::from_iter(option("pid").or(option("job")).or(name));
    words.extend(["program", "sysroot"].into_iter().filter_map(option));
    ensure!(
        !words.is_empty() || !stubs.is_empty(),
        "`attach` needs `pid`, `name`, `job`, `stubs`, or `program` and `cores`"
    );
    words.extend(arguments.texts("hosts")?.iter().map(|host| format!("--hosts={host}")));
    Ok([words, vec![if stubs.is_empty() { "attach" } else { "connect" }.into(), "--".into()], stubs].concat())
}

fn arguments_of(request: &Value, read: fn(&Value) -> Result<Vec<String>>) -> Result<Arguments> {
    let words = request.texts("options")?.into_iter().chain(read(request)?).map(OsString::from);
    Arguments::read(&Vec::from_iter(words)).map_err(|refusal| anyhow!(refusal.message()))
}

fn set_variables(session: &mut Session, request: &Value) {
    for (name, value) in request["env"].as_object().into_iter().flatten() {
        session.set_variable_of_job(name, word(value));
    }
}

impl Adapter {
    /// The command that starts the job. An attached one has none.
    pub(super) fn first_command(&self) -> Option<&'static str> {
        self.is_launch.then_some(if self.configuration["stopOnEntry"] == true { "start &" } else { "run &" })
    }

    /// The user may have edited the configuration since the last start.
    pub(super) fn restart(&mut self, latest: &Value) -> Result<Value> {
        if self.is_launch && latest.get("command").is_some() && *latest != self.configuration {
            for name in ["cwd", "options", "noDebug"] {
                ensure!(latest[name] == self.configuration[name], "a changed `{name}` needs a new session");
            }
            let Arguments { mode: Mode::Launch(line), program, .. } = arguments_of(latest, launch_words)?
            else {
                bail!("the `options` leave nothing to launch")
            };
            self.session.load(&line, program)?;
            for name in self.configuration["env"].as_object().into_iter().flat_map(|all| all.keys()) {
                self.session.set_variable_of_job(name, std::env::var(name).ok());
            }
            set_variables(&mut self.session, latest);
            self.configuration = latest.clone();
        }
        self.start_job(self.first_command().context("only a job that was launched can be started again")?)
    }
}

impl Server {
    pub(super) fn start(&mut self, is_launch: bool, request: &Value) -> Result<()> {
        if let Some(folder) = request["cwd"].as_str() {
            std::env::set_current_dir(folder).with_context(|| format!("cannot go to {folder}"))?;
        }
        let arguments = arguments_of(request, if is_launch { launch_words } else { attach_words })?;
        let heard = std::rc::Rc::<std::cell::RefCell<Heard>>::default();
        let editor = Editor {
            wire: self.wire.clone(),
            heard: heard.clone(),
            inputs: self.inputs.clone(),
            texts: [Text::new(false), Text::new(false)],
        };
        let mut session =
            Session::new(Box::new(editor), crate::options(&arguments, self.interrupts.clone(), true)?)?;
        set_variables(&mut session, request);
        crate::begin(&mut session, &arguments)?;
        self.adapter = Some(Adapter {
            wire: self.wire.clone(),
            session,
            heard,
            origin: self.origin,
            is_launch,
            configuration: request.clone(),
            is_configured: false,
            threads: Default::default(),
            breakpoints: Default::default(),
            handles: Vec::new(),
            sources: Vec::new(),
        });
        Ok(())
    }
}
