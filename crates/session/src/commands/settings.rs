//! `set`, `show` and `handle`.

use anyhow::{Context, Result, bail};
use protocol::{FrameArguments, Request, SchedulerLocking, Signal};

use super::resume::seconds;
use super::{Call, number, split_word, table, typed_path};
use crate::{Cell, Report, Session};

fn switch(text: &str) -> Result<bool> {
    match text {
        "on" | "1" | "yes" | "" => Ok(true),
        "off" | "0" | "no" => Ok(false),
        _ => bail!("`{text}` is neither `on` nor `off`"),
    }
}

fn limit(text: &str) -> Result<u32> {
    Ok(if matches!(text, "unlimited" | "0") { u32::MAX } else { number(text, "a number or `unlimited`")? })
}

impl Session {
    pub(crate) fn send_settings(&mut self) -> Result<()> {
        self.request(Request::Configure(self.settings.clone())).map(drop)
    }

    pub(super) fn set(&mut self, call: Call) -> Result<()> {
        let (word, rest) = split_word(call.arguments);
        // As in GDB, `var` may be left out where nothing else can be meant.
        let is_assignment = if word.is_empty() {
            !rest.is_empty()
        } else {
            rest.starts_with('=')
                || rest.starts_with(['[', '.', '(', '%'])
                    && rest.contains('=')
                    && !call.arguments[word.len()..].starts_with(' ')
        };
        if is_assignment { self.set_variable(call) } else { self.dispatch(table::SETTINGS, "set ", call) }
    }

    pub(super) fn set_arguments(&mut self, call: Call) -> Result<()> {
        self.launch.arguments = Some(call.arguments.to_owned());
        Ok(())
    }

    pub(super) fn set_environment(&mut self, call: Call) -> Result<()> {
        let text = call.required("a variable")?;
        let (name, value) = text
            .split_once(['=', ' '])
            .map_or((text, None), |(name, value)| (name, Some(value.trim_start_matches(['=', ' ']))));
        self.set_variable_of_job(name, value.map(str::to_owned));
        Ok(())
    }

    /// With no value, it is removed.
    pub fn set_variable_of_job(&mut self, name: &str, value: Option<String>) {
        self.launch.environment.retain(|(known, _)| known != name);
        self.launch.environment.push((name.to_owned(), value));
    }

    pub(super) fn set_settle(&mut self, call: Call) -> Result<()> {
        self.settle = seconds(call.required("a number of seconds")?)?;
        Ok(())
    }

    pub(super) fn set_stall_report(&mut self, call: Call) -> Result<()> {
        self.stall_limit = seconds(call.required("a number of seconds")?)?;
        Ok(())
    }

    pub(super) fn set_recorder(&mut self, call: Call) -> Result<()> {
        self.launch.records = switch(call.arguments)?;
        Ok(())
    }

    pub(super) fn set_kernel_debug(&mut self, call: Call) -> Result<()> {
        self.launch.debugs_kernels = switch(call.arguments)?;
        Ok(())
    }

    pub(super) fn set_scheduler_locking(&mut self, call: Call) -> Result<()> {
        self.settings.scheduler_locking = match call.arguments {
            "off" | "replay" => SchedulerLocking::Off,
            "step" => SchedulerLocking::Step,
            "on" => SchedulerLocking::On,
            _ => bail!("scheduler-locking is `off`, `step` or `on`"),
        };
        self.send_settings()
    }

    pub(super) fn set_condition_evaluation(&mut self, call: Call) -> Result<()> {
        self.settings.compiles_conditions = match call.arguments.split_whitespace().collect::<Vec<_>>()[..] {
            ["condition-evaluation", "auto" | "target"] => true,
            ["condition-evaluation", "host"] => false,
            ["condition-evaluation", ..] => bail!("condition-evaluation is `auto` or `host`"),
            _ => return Ok(()),
        };
        self.send_settings()
    }

    pub(super) fn set_print(&mut self, call: Call) -> Result<()> {
        match split_word(call.arguments) {
            (word, value) if !word.is_empty() && "elements".starts_with(word) => {
                self.settings.print_elements = limit(value)?
            }
            (word, value) if !word.is_empty() && "repeats".starts_with(word) => {
                self.settings.print_repeats = limit(value)?
            }
            ("frame-arguments", value) => {
                self.settings.print_frame_arguments = match value {
                    "all" => FrameArguments::All,
                    "scalars" => FrameArguments::Scalars,
                    "none" | "presence" => FrameArguments::None,
                    _ => bail!("frame-arguments is `all`, `scalars` or `none`"),
                }
            }
            ("raw-values", value) => self.settings.print_raw = switch(value)?,
            ("pretty", value) => self.habits.style.is_pretty = switch(value)?,
            ("whole-templates", value) => self.habits.style.has_whole_templates = switch(value)?,
            ("object", value) if switch(value)? => {}
            (word, _) => bail!("`set print {word}` is not supported; `help set print` lists what is"),
        }
        self.console.report(Report::Style(self.habits.style));
        self.send_settings()
    }

    pub(super) fn set_backtrace(&mut self, call: Call) -> Result<()> {
        match split_word(call.arguments) {
            ("fold", value) => self.habits.folds_backtraces = switch(value)?,
            ("past-main", value) => self.settings.backtrace_past_main = switch(value)?,
            (word, _) => bail!("`set backtrace {word}` is not supported; there are `fold` and `past-main`"),
        }
        self.send_settings()
    }

    pub(super) fn set_substitute_path(&mut self, call: Call) -> Result<()> {
        let [from, to] = &shell_words::split(call.arguments)?[..] else {
            bail!("this command needs two paths, FROM and TO")
        };
        self.sources.substitutions.retain(|known| known.0 != *from);
        self.sources.substitutions.insert(0, (from.into(), typed_path(to)));
        self.sources.forget();
        Ok(())
    }

    pub(super) fn unset(&mut self, call: Call) -> Result<()> {
        match split_word(call.arguments) {
            ("substitute-path", from) => {
                self.sources.substitutions.retain(|known| !from.is_empty() && known.0 != typed_path(from));
                self.sources.forget();
                Ok(())
            }
            ("environment" | "env", name) if !name.contains(['=', ' ']) => {
                self.set_environment(call.with(name))
            }
            _ => bail!("`unset` takes `substitute-path [FROM]` or `environment NAME`"),
        }
    }

    pub(super) fn directory(&mut self, call: Call) -> Result<()> {
        let whole = Some(typed_path(call.arguments)).filter(|path| path.is_dir());
        let several = || {
            Ok(shell_words::split(call.arguments)?
                .iter()
                .flat_map(|word| word.split(':'))
                .map(typed_path)
                .collect())
        };
        let added: Result<Vec<_>> = whole.map_or_else(several, |path| Ok(vec![path]));
        let added = added?;
        if let Some(missing) = added.iter().find(|path| !path.is_dir()) {
            bail!("{} is not a directory", missing.display());
        }
        if added.is_empty() {
            self.sources.directories.clear();
        }
        self.sources.directories.splice(..0, added);
        self.sources.forget();
        Ok(())
    }

    pub(super) fn set_logging(&mut self, call: Call) -> Result<()> {
        let log = &mut self.habits.log;
        let wanted = match split_word(call.required("`on`, `off` or `file FILE`")?) {
            ("file", path) => {
                log.path = typed_path(call.with(path).required("a file")?);
                log.is_on
            }
            ("overwrite", value) => return switch(value).map(|overwrite| log.appends = !overwrite),
            ("enabled", value) => switch(value)?,
            _ => switch(call.arguments)?,
        };
        self.console.log_to(wanted.then_some(&log.path), log.appends)?;
        log.is_on = wanted;
        Ok(())
    }

    pub(super) fn set_confirm(&mut self, call: Call) -> Result<()> {
        self.habits.confirms = switch(call.arguments)?;
        Ok(())
    }

    pub(super) fn show(&mut self, call: Call) -> Result<()> {
        let on_off = |on: bool| if on { "on" } else { "off" }.to_owned();
        let limit = |limit: u32| if limit == u32::MAX { "unlimited".to_owned() } else { limit.to_string() };
        let joined = |items: Vec<String>| items.join(", ");
        let (environment, sources) = (self.launch.environment.iter(), &self.sources);
        let all = [
            (
                "args",
                self.launch
                    .arguments
                    .clone()
                    .or_else(|| Some(self.line.as_ref()?.arguments_text()))
                    .unwrap_or_default(),
            ),
            (
                "environment",
                joined(
                    environment
                        .map(|(name, value)| {
                            value.as_ref().map_or(format!("no {name}"), |value| format!("{name}={value}"))
                        })
                        .collect(),
                ),
            ),
            ("settle", self.settle.as_secs_f64().to_string()),
            ("recorder", on_off(self.launch.records)),
            ("kernel-debug", on_off(self.launch.debugs_kernels)),
            ("stall-report", self.stall_limit.as_secs_f64().to_string()),
            ("scheduler-locking", format!("{:?}", self.settings.scheduler_locking).to_lowercase()),
            (
                "breakpoint condition-evaluation",
                if self.settings.compiles_conditions { "auto" } else { "host" }.into(),
            ),
            ("print elements", limit(self.settings.print_elements)),
            ("print repeats", limit(self.settings.print_repeats)),
            ("print frame-arguments", format!("{:?}", self.settings.print_frame_arguments).to_lowercase()),
            ("print pretty", on_off(self.habits.style.is_pretty)),
            ("print raw-values", on_off(self.settings.print_raw)),
            ("print whole-templates", on_off(self.habits.style.has_whole_templates)),
            ("backtrace fold", on_off(self.habits.folds_backtraces)),
            ("backtrace past-main", on_off(self.settings.backtrace_past_main)),
            (
                "directories",
                joined(sources.directories.iter().map(|path| path.display().to_string()).collect()),
            ),
            (
                "substitute-path",
                joined(
                    sources
                        .substitutions
                        .iter()
                        .map(|(from, to)| format!("{} {}", from.display(), to.display()))
                        .collect(),
                ),
            ),
            (
                "sysroot",
                self.remote.files.sysroot.as_ref().map(|path| path.display().to_string()).unwrap_or_default(),
            ),
            ("remote exec-file", self.remote.exec_file.clone().unwrap_or_default()),
            ("logging", on_off(self.habits.log.is_on)),
            ("logging file", self.habits.log.path.display().to_string()),
            ("bytes-received", self.agent.bytes_received().to_string()),
            ("confirm", on_off(self.habits.confirms)),
        ];
        let wanted = all.into_iter().filter(|(name, _)| name.starts_with(call.arguments));
        let rows: Vec<_> = wanted.map(|(name, value)| vec![name.into(), value.into()]).collect();
        if rows.is_empty() {
            bail!("there is no setting `{}`; `show` lists them", call.arguments);
        }
        self.show_plain_table("settings", &["setting", "value"], rows);
        Ok(())
    }

    pub(super) fn handle_signals(&mut self, call: Call) -> Result<()> {
        if call.has_prefix {
            bail!("`handle` holds for all ranks, so it takes no prefix");
        }
        let (mut signals, mut actions) = (Vec::new(), Vec::new());
        for word in call.arguments.split_whitespace() {
            match word {
                "stop" | "nostop" | "print" | "noprint" | "pass" | "nopass" | "ignore" | "noignore" => {
                    actions.push(word)
                }
                "all" => signals
                    .extend(Signal::all().filter(|signal| ![Signal::INT, Signal::TRAP].contains(signal))),
                _ => signals.push(
                    Signal::parse(word)
                        .with_context(|| format!("`{word}` is neither a signal nor an action"))?,
                ),
            }
        }
        signals.first().context("this command needs a signal, as in `handle SIGUSR1 nostop`")?;
        for &signal in signals.iter().filter(|_| !actions.is_empty()) {
            let mut policy = self.settings.policy(signal);
            for action in &actions {
                match *action {
                    "stop" => (policy.stop, policy.print) = (true, true),
                    "nostop" => policy.stop = false,
                    "print" => policy.print = true,
                    "noprint" => (policy.stop, policy.print) = (false, false),
                    passing => policy.pass = matches!(passing, "pass" | "noignore"),
                }
            }
            self.settings.signals.insert(signal, policy);
        }
        self.send_settings()?;
        self.show_signals(signals);
        Ok(())
    }

    pub(super) fn info_signals(&mut self, call: Call) -> Result<()> {
        let one =
            || Signal::parse(call.arguments).with_context(|| format!("`{}` is not a signal", call.arguments));
        self.show_signals(if call.arguments.is_empty() { Signal::all().collect() } else { vec![one()?] });
        Ok(())
    }

    fn show_signals(&mut self, signals: Vec<Signal>) {
        let row = |signal: Signal| {
            let policy = self.settings.policy(signal);
            vec![
                signal.to_string().into(),
                Cell::Flag(policy.stop),
                Cell::Flag(policy.print),
                Cell::Flag(policy.pass),
                signal.meaning().into(),
            ]
        };
        let rows: Vec<_> = signals.into_iter().map(row).collect();
        self.show_plain_table("signals", &["signal", "stop", "print", "pass", "meaning"], rows);
    }
}
