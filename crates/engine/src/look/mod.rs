//! Answers the user's questions about a process that stands still.

mod code;
mod core_file;
mod data;
mod memory;
mod names;
mod parts;
mod stacks;

use anyhow::{Context as _, Result, bail};
pub use code::{site, starts_instruction};
use protocol::{Answer, Library, Location, NameKind, Query, SymbolLevel};

use crate::Process;
use crate::context::{FrameContext, UnknownName, Viewpoint};
use crate::run::locate;
use crate::unwind::Unwound;

impl Process {
    pub(crate) fn answer(
        &mut self,
        thread: Option<u32>,
        query: &Query,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Answer>> {
        match query {
            Query::Evaluate(request) => self.evaluate(thread, Some(request)),
            Query::EvaluateOn => self.evaluate(thread, None),
            Query::CheckWatch { watch, condition } => {
                self.check_watch(watch, condition.as_deref()).map(|lasts| vec![Answer::Truth(lasts)])
            }
            Query::Where => self.whereabouts(thread),
            Query::WhereBriefly => self.describe_stop(thread, false),
            Query::SelectFrame(choice) => {
                self.select_frame(thread, choice).and_then(|()| self.whereabouts(thread))
            }
            Query::SelectThread(number) => {
                self.selected = Some(self.chosen_thread(Some(*number))?.id);
                self.whereabouts(None)
            }
            Query::SelectWorkItem(item) => self.select_work_item(*item).and_then(|()| self.whereabouts(None)),
            // Only on a GPU has a thread several lanes.
            Query::SelectLane(0) => self.whereabouts(thread),
            Query::SelectLane(_) => bail!("the thread has only lane 0"),
            Query::Lanes => Ok(vec![Answer::Lanes { active: vec![0], selected: 0 }]),
            Query::Vendor(_) => bail!("no GPU debugger has this rank; start pardb with --gpu"),
            Query::WorkItems => Ok(self.work_items()),
            Query::Devices => Ok(self.devices()),
            Query::Kernels => Ok(self.kernels()),
            Query::Backtrace(options) => self.backtrace(thread, options),
            Query::Threads => Ok(self.places_of_threads()),
            Query::Variables(kind) => self.variables(thread, *kind),
            Query::Parts(request) => self.parts(thread, request),
            Query::Libraries => Ok(self.libraries()),
            Query::Process => {
                let program =
                    self.loaded.program().map(|program| program.module.path.to_string()).unwrap_or_default();
                Ok(vec![Answer::Process { pid: self.pid(), program, threads: self.threads.len() as u32 }])
            }
            Query::Breakpoints => Ok(self.describe_breakpoints()),
            Query::Locate { location, entry } => Ok(self.sites_of(location, *entry)),
            Query::CheckCondition { location, condition } => {
                self.check_condition(location, condition).map(|()| Vec::new())
            }
            Query::Waiting => Ok(vec![Answer::Truth(self.is_waiting())]),
            Query::Pulse
            | Query::Record { .. }
            | Query::Posture
            | Query::Diagnose
            | Query::DataDigest
            | Query::CheckWorld(_) => self.space().runtimes().answer(query, &self.scene(None)),
            Query::MemoryUse => {
                let sizes = ["VmRSS", "VmHWM", "RssShmem", "VmSwap", "VmSize"]
                    .map(|name| self.target.memory_use(name));
                let [resident, peak, shared, swapped, reserved] =
                    sizes.map(|size| size.map(|bytes| (bytes + (1 << 19)) >> 20));
                Ok(vec![Answer::MemoryUse {
                    resident: resident?,
                    peak: peak?,
                    shared: shared?,
                    swapped: swapped?,
                    reserved: reserved?,
                }])
            }
            Query::CoreSize => Ok(vec![Answer::Size(self.save_core(None)?)]),
            Query::SaveCore(stem) => self
                .save_core(Some(format!("{stem}.{}", self.identity.rank)))
                .map(|_| vec![Answer::Truth(true)]),
            Query::Examine { expression, count, format, size } => {
                let (text, next) = self.in_frame(thread, |context| {
                    let start =
                        expression.as_deref().map(|text| memory::address_of(context, text)).transpose()?;
                    memory::examine(
                        context,
                        start.or(self.next_to_examine).context("`x` needs an address")?,
                        *count,
                        *format,
                        *size,
                    )
                })?;
                self.next_to_examine = Some(next);
                Ok(vec![Answer::Text(text)])
            }
            _ => self.in_frame(thread, |context| {
                answer_in_frame(&FrameContext { is_cancelled, ..context.clone() }, query)
            }),
        }
    }

    /// Runs `look` in the selected frame, or in none if nothing runs.
    pub(crate) fn in_frame<T>(
        &self,
        thread: Option<u32>,
        look: impl FnOnce(&FrameContext) -> Result<T>,
    ) -> Result<T> {
        // Global variables can be read even where the thread cannot.
        let thread = (!self.threads.is_empty()).then(|| self.chosen_thread(thread)).transpose()?;
        let stack = thread.and_then(|thread| self.stack_of(thread).ok());
        let stack = stack.unwrap_or_else(|| self.stack_from(None, Unwound::default()));
        let context = match thread.and_then(|thread| stacks::selected_level(thread, &stack).ok()) {
            Some((_, level)) => self.context(&stack).in_level(&level),
            None => self.context(&stack),
        };
        look(&context).map_err(|error| {
            match (thread.and_then(|thread| thread.stuck.as_ref()), error.is::<UnknownName>()) {
                (Some(why), true) => anyhow::anyhow!("its frames cannot be read: the thread is {why}"),
                _ => with_hint(error, &context),
            }
        })
    }

    fn libraries(&self) -> Vec<Answer> {
        let space = self.space();
        let describe = |object| {
            let symbols = match space.open(object) {
                Err(why) => SymbolLevel::Unreadable(why.clone()),
                Ok(code) if code.module.has_debug_info() => SymbolLevel::Debug,
                Ok(code) if code.module.has_local_names() => SymbolLevel::Names,
                Ok(_) => SymbolLevel::Exported,
            };
            let sample =
                space.open(object).as_ref().map(|code| code.module.sample_lines()).unwrap_or_default();
            let (lines, source) = (
                (sample.iter().flatten().count() as u32, sample.len() as u32),
                sample.iter().flatten().next().cloned(),
            );
            Answer::Library(Library { path: object.name.clone(), symbols, lines, source })
        };
        self.loaded.all_objects().filter(|object| !space.is_hidden(object)).map(describe).collect()
    }

    fn sites_of(&self, location: &Location, entry: bool) -> Vec<Answer> {
        let space = self.space();
        let sites = locate(space, space.modules(), location, &mut Default::default()).into_iter().map(
            |(code, found)| {
                let mut site = site(
                    space,
                    code,
                    code.in_process(if entry { found.entry } else { found.address }),
                    found.call,
                );
                let declared = found.call.filter(|_| entry).and_then(|call| call.declared_at());
                if let Some((file, line)) = declared.filter(|_| !matches!(location, Location::Line { .. })) {
                    (site.frame.file, site.frame.line) = (Some(file), Some(line));
                }
                Answer::Site { breakpoint: None, site }
            },
        );
        sites.collect()
    }

    /// It is enough that the condition has a meaning at one of the places.
    fn check_condition(&self, location: &Location, condition: &str) -> Result<()> {
        let (space, stack) = (self.space(), self.stack_from(None, Unwound::default()));
        let mut verdicts = locate(space, space.modules(), location, &mut Default::default()).into_iter().map(
            |(code, found)| {
                let viewpoint = Viewpoint::at(code, code.in_process(found.address), found.call);
                let context = FrameContext { viewpoint, ..self.context(&stack) };
                let parsed = values::parse(condition, &context)?;
                if parsed.assigns() {
                    bail!("the condition would change the program; to compare, write `==`");
                }
                parsed.check_names(&context).map_err(|error| with_hint(error, &context))
            },
        );
        let first = verdicts.next().unwrap_or(Ok(()));
        first.or_else(|error| verdicts.find(Result::is_ok).unwrap_or(Err(error)))
    }
}

fn with_hint(error: anyhow::Error, context: &FrameContext) -> anyhow::Error {
    let Some(UnknownName(name)) = error.downcast_ref() else { return error };
    let similar = names::similar(context, NameKind::Variable, name);
    let lacks_debug_info =
        context.frame.and_then(|(_, activation)| activation.code).filter(|_| context.viewpoint.is_none());
    let hint = match (similar.first(), lacks_debug_info) {
        _ if context.frame.is_some_and(|(_, call)| context.stack.runs_script(&call)) => {
            format!(": {}", stacks::NO_SCRIPT_VARIABLES)
        }
        (_, Some(code)) if code.owner != protocol::Owner::Program => {
            format!(": this frame is in {}; `bt` shows yours", protocol::base_name(&code.module.path))
        }
        (_, Some(code)) => {
            format!(": {} has no debug information for this frame (compile with -g)", code.module.path)
        }
        (Some(similar), _) => format!("; did you mean `{similar}`?"),
        _ => String::new(),
    };
    protocol::Error::new(protocol::ErrorKind::UnknownSymbol, format!("{error}{hint}")).into()
}

fn answer_in_frame(context: &FrameContext, query: &Query) -> Result<Vec<Answer>> {
    let names = |names: Vec<String>| Ok(names.into_iter().map(Answer::Name).collect());
    let answer = match query {
        Query::Stats(expression) => {
            Answer::Stats(values::statistics(&data::inspect(context, expression)?, context)?)
        }
        Query::Picture { expression, resolution } => {
            Answer::Picture(values::picture(&data::inspect(context, expression)?, *resolution, context)?)
        }
        Query::Save { expression, stem, with_rank } => {
            Answer::Text(data::save(context, expression, stem, *with_rank)?)
        }
        Query::Dissect(expression) => return data::dissect(context, expression.as_deref()),
        Query::Open(stretches) => return data::open(context, stretches),
        Query::Test(expression) => Answer::Truth(context.evaluate(expression)?.is_true(context)?),
        Query::Printf(protocol::Printf { format, arguments }) => {
            let arguments: Vec<_> =
                arguments.iter().map(|text| context.evaluate(text)).collect::<Result<_>>()?;
            Answer::Text(values::printf(format, &arguments, context)?)
        }
        Query::TypeOf { expression, expand } => Answer::Text(type_text(context, expression, *expand)?),
        Query::Disassemble { start, end, raw, as_in_file } => {
            Answer::Text(code::disassemble(context, start.as_deref(), end.as_deref(), *raw, *as_in_file)?)
        }
        Query::Instructions(address) => return code::instructions(context, *address),
        Query::CodeAddress(expression) => Answer::Location(code::location_of(context, expression)?),
        Query::Registers(wanted) => return memory::registers(context, wanted),
        Query::Complete { kind, prefix } => return names(names::complete(context, *kind, prefix)),
        Query::Search { kind, pattern } => return names(names::search(context, *kind, pattern)?),
        Query::Similar { kind, name } => return names(names::similar(context, *kind, name)),
        _ => bail!("this rank cannot answer that"),
    };
    Ok(vec![answer])
}

fn type_text(context: &FrameContext, text: &str, expand: bool) -> Result<String> {
    let ty = match values::parse_type(text, context)? {
        // `whatis` of an alias says what it stands for.
        Some(ty) => match &ty.kind {
            symbols::TypeKind::Alias(target) => target.clone(),
            _ => ty,
        },
        None => values::evaluate_type(&values::parse(text, context)?, context)?.ty,
    };
    Ok(if expand { values::type_definition(&ty) } else { values::type_name(&ty) })
}
