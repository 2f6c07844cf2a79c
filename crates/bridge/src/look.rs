//! Answers the user's questions.

use anyhow::{Result, anyhow};
use protocol::{Answer, Evaluation, Library, Owner, Printf, Query, SymbolLevel, VariableKind};

use crate::Bridge;
use crate::record::{Fields, quoted};

impl Bridge {
    pub(crate) fn unsupported(&self) -> anyhow::Error {
        anyhow!("this does not work under {}; `vendor COMMAND` reaches that directly", self.debugger.name)
    }

    /// Gives pardb's `$` names the debugger's spelling. Texts in quotes stay.
    pub(crate) fn translate(&self, expression: &str) -> String {
        let translate_code = |code: &str| {
            let mut parts = code.split('$');
            let head = parts.next().unwrap_or_default().to_owned();
            parts.fold(head, |all, part| {
                let (name, rest) = part.split_at(
                    part.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(part.len()),
                );
                let remembered = name
                    .parse()
                    .ok()
                    .map(|number| self.history.get(&number).map_or("$_void".into(), String::clone));
                all + &remembered.or_else(|| self.vendor.spelling_of(name)).unwrap_or(format!("${name}"))
                    + rest
            })
        };
        let pieces = expression.split('"').enumerate();
        Vec::from_iter(
            pieces.map(|(index, piece)| if index % 2 == 0 { translate_code(piece) } else { piece.into() }),
        )
        .join("\"")
    }

    pub(crate) fn evaluate(&mut self, expression: &str) -> Result<String> {
        let answer = self.debugger.command(&format!("-data-evaluate-expression {}", quoted(expression)))?;
        Ok(answer.text("value").unwrap_or_default().into())
    }

    pub(crate) fn printf(&mut self, Printf { format, arguments }: &Printf) -> Result<String> {
        let arguments: String = arguments.iter().map(|own| format!(", {}", self.translate(own))).collect();
        self.debugger.console(&format!("printf {format}{arguments}"))
    }

    fn print(
        &mut self,
        Evaluation { expression, format, is_raw, history, .. }: &Evaluation,
    ) -> Result<Answer> {
        let letters: String = is_raw.then_some('r').into_iter().chain(*format).collect();
        let slash = if letters.is_empty() { "" } else { "/" };
        let expression =
            self.device_variable(expression).unwrap_or_else(|| Ok(self.translate(expression)))?;
        let said = self.debugger.console(&format!("print -- {slash}{letters} {expression}"))?;
        let (number, text) =
            said.trim_end().split_once(" = ").filter(|own| own.0.starts_with('$')).unwrap_or(("", "void"));
        self.history.extend(history.zip(Some(number.into())));
        Ok(Answer::Value(if format.is_some() {
            protocol::Value::Scalar(text.into())
        } else {
            self.value_of(text)
        }))
    }

    /// Values come whole, so nothing can be opened.
    fn parts(&mut self, request: &protocol::Parts) -> Result<Vec<Answer>> {
        anyhow::ensure!(request.path.is_empty() && request.assigned.is_none(), self.unsupported());
        let level = self.enter_frame()?.1 + request.callers as usize;
        self.debugger.command(&format!("-stack-select-frame {level}"))?;
        let all = match &request.expression {
            Some(text) => {
                let shown = self.evaluate(&self.translate(text))?;
                vec![(text.clone(), self.value_of(&shown))]
            }
            None => {
                let all = [
                    self.variables(VariableKind::Argument, [0, 0], false)?,
                    self.variables(VariableKind::Local, [0, 0], false)?,
                ];
                let named = |answer| {
                    if let Answer::Variable(own) = answer { Some((own.slot.name, own.value)) } else { None }
                };
                all.into_iter().flatten().filter_map(named).collect()
            }
        };
        let page = (0..request.count).zip(all.into_iter().skip(request.start as usize));
        let slot =
            |index, name| protocol::Slot { thread: 0, depth: 0, kind: VariableKind::Local, index, name };
        Ok(page
            .map(|(index, (name, value))| {
                Answer::Variable(protocol::Variable { slot: slot(index, name), value })
            })
            .collect())
    }

    fn whereabouts(&mut self) -> Result<Vec<Answer>> {
        let mut answers = vec![Answer::Place(self.place(None)?)];
        answers.extend(self.variables(VariableKind::Argument, [0, 0], true).unwrap_or_default());
        answers.extend(self.task()?.map(Answer::Task));
        let control = &self.control;
        answers.extend(control.returned.clone().filter(|_| control.level == Some(0)).map(Answer::Returned));
        answers.extend(
            control
                .change
                .clone()
                .map(Answer::Change)
                .into_iter()
                .chain(control.cause.clone().map(Answer::Cause)),
        );
        Ok(answers)
    }

    /// A thread may end, or be of a kind that has no frames, and that is no reason to leave the others out.
    pub(crate) fn in_each_thread(
        &mut self,
        mut act: impl FnMut(&mut Self) -> Result<Vec<Answer>>,
    ) -> Result<Vec<Answer>> {
        let numbers = self.thread_numbers()?;
        let mut of_one = |number| {
            self.in_thread(Some(number), &mut act)
                .unwrap_or_else(|error| vec![Answer::Error(error.to_string().into())])
        };
        Ok(numbers.into_iter().flat_map(&mut of_one).collect())
    }

    /// The debugger cannot tell whether the rank has left the call meanwhile.
    fn is_waiting(&mut self) -> Result<bool> {
        let frames = self.in_thread(Some(1), Self::frames)?;
        let entry = frames.iter().rposition(|own| own.owner == Owner::Mpi);
        let call = entry.and_then(|entry| Some((frames.len() - entry, frames.get(entry + 1)?.clone())));
        let before = std::mem::replace(&mut self.control.last_call, call.clone());
        Ok(call.is_some() && before.is_none_or(|before| Some(before) == call))
    }

    pub(crate) fn answer(&mut self, query: &Query) -> Result<Vec<Answer>> {
        match query {
            Query::Where | Query::WhereBriefly => self.whereabouts(),
            Query::SelectFrame(choice) => self.select_frame(choice).and_then(|()| self.whereabouts()),
            Query::SelectThread(thread) => self.select_thread(*thread).and_then(|()| self.whereabouts()),
            Query::SelectWorkItem(item) => self.select_item(*item).and_then(|()| self.whereabouts()),
            Query::SelectLane(lane) => self.select_lane(*lane).and_then(|()| self.whereabouts()),
            Query::Lanes => Ok(vec![self.lanes()?]),
            Query::Devices => Ok(self.devices()?.into_iter().map(|own| Answer::Device(own.0, 0)).collect()),
            Query::Kernels => self.kernels(),
            Query::WorkItems => self.work_items(),
            Query::Backtrace(options) if options.all_threads => {
                self.in_each_thread(|bridge| bridge.backtrace(options))
            }
            Query::Backtrace(options) => self.backtrace(options),
            Query::Threads => {
                let selected = self.selected_thread().ok();
                self.in_each_thread(|bridge| Ok(vec![Answer::Place(bridge.place(selected)?)]))
            }
            Query::Variables(kind) => {
                Ok([vec![Answer::Place(self.place(None)?)], self.variables(*kind, [0, 0], false)?].concat())
            }
            Query::Parts(request) => self.parts(request),
            Query::Instructions(address) => {
                let listing = self.debugger.command(&format!("-data-disassemble -a {address:#x} -- 0"))?;
                let instructions = listing.list("asm_insns").iter().filter_map(|own| {
                    let address = u64::from_str_radix(own.text("address")?.strip_prefix("0x")?, 16).ok()?;
                    Some(Answer::Instruction(address, own.text("inst")?.into()))
                });
                Ok(instructions.collect())
            }
            Query::Breakpoints => self.list_breakpoints(),
            Query::Locate { location, .. } => self.try_location(location, None),
            Query::CheckCondition { location, condition } => {
                self.try_location(location, Some(condition)).map(|_| Vec::new())
            }
            Query::Posture => {
                let frames = self.in_thread(Some(1), Self::frames)?;
                let user = frames.iter().position(|own| own.owner == Owner::Program).unwrap_or(0);
                Ok(vec![Answer::Posture((self.subject.posture_of)(&frames, user))])
            }
            Query::Waiting => Ok(vec![Answer::Truth(self.is_waiting()?)]),
            Query::Process => {
                let threads = self.thread_numbers()?.len() as u32;
                Ok(vec![Answer::Process { pid: self.subject.pid, program: self.program.clone(), threads }])
            }
            Query::Libraries => {
                let symbols = SymbolLevel::Unreadable(format!("{} reads it", self.debugger.name));
                let library = |path: &str| Library {
                    path: path.into(),
                    symbols: symbols.clone(),
                    lines: (0, 0),
                    source: None,
                };
                Ok(self.libraries().iter().map(|own| Answer::Library(library(&own.1))).collect())
            }
            Query::Similar { .. } | Query::Diagnose => Ok(Vec::new()),
            _ => self.enter_frame().and_then(|_| self.answer_in_frame(query)),
        }
    }

    fn answer_in_frame(&mut self, query: &Query) -> Result<Vec<Answer>> {
        let text = match query {
            Query::Evaluate(request) if request.expression == "$_returned" => {
                self.history.extend(request.history.zip(Some("$".into())));
                return Ok(Vec::new());
            }
            Query::Evaluate(request) => return Ok(vec![self.print(request)?]),
            Query::Test(expression) => {
                // An enumerator or a reference does not show whether it is zero.
                let expression = self.translate(expression);
                let shown =
                    self.evaluate(&format!("!!({expression})")).or_else(|_| self.evaluate(&expression))?;
                return Ok(vec![Answer::Truth(!matches!(
                    shown.split(' ').next(),
                    Some("0" | "-0" | "0x0" | "false" | ".FALSE.")
                ))]);
            }
            Query::CheckWatch { watch, .. } => {
                return self.evaluate(&watch.expression).map(|_| vec![Answer::Truth(false)]);
            }
            Query::Complete { prefix, .. } => {
                let found =
                    self.debugger.command(&format!("-complete {}", quoted(&format!("p {prefix}"))))?;
                return Ok(found
                    .list("matches")
                    .iter()
                    .filter_map(|own| Some(Answer::Name(own.as_str()?.strip_prefix("p ")?.into())))
                    .collect());
            }
            Query::Registers(names) => {
                let listing = self.debugger.console(&format!("info registers {}", names.join(" ")))?;
                let register = |(index, line): (u32, &str)| {
                    let mut words = line.split_whitespace().map(str::to_owned);
                    Some(Answer::Register {
                        index,
                        name: words.next()?,
                        raw: words.next()?,
                        natural: Vec::from_iter(words).join(" "),
                    })
                };
                return Ok((0..).zip(listing.lines()).filter_map(register).collect());
            }
            Query::Printf(printf) => self.printf(printf)?,
            Query::Vendor(line) => self.debugger.pass(line)?,
            Query::TypeOf { expression, expand } => {
                let said = self.debugger.console(&format!(
                    "{} {}",
                    if *expand { "ptype" } else { "whatis" },
                    self.translate(expression)
                ))?;
                said.trim_start_matches("type = ").trim_end().into()
            }
            Query::Examine { expression, count, format, size } => {
                let size = size.map_or("", |size| ["b", "h", "w", "g"][size.ilog2().min(3) as usize]);
                self.debugger.console(&format!(
                    "x/{count}{format}{size} {}",
                    self.translate(expression.as_deref().unwrap_or_default())
                ))?
            }
            Query::Disassemble { start, end, raw, .. } => {
                let range = Vec::from_iter([start, end].into_iter().flatten().cloned()).join(",");
                self.debugger.console(&format!("disassemble {}{range}", if *raw { "/r " } else { "" }))?
            }
            _ => return Err(self.unsupported()),
        };
        Ok(vec![Answer::Text(text)])
    }
}
