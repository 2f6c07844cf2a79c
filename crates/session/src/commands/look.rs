//! The commands that look at stacks, threads, values and memory.

use anyhow::{Context, Result, bail};
use protocol::{Answer, BacktraceOptions, FrameChoice, Printf, Query};
use ranks::{Groups, RankSet};

use super::{Call, lldb, number, split_word, table};
use crate::{Caveats, Report, Session, Stacks};

pub const FORMATS: &str = "xzotducafs";

/// Takes `/x` off the front.
pub fn split_format(text: &str) -> (&str, &str) {
    let Some(rest) = text.strip_prefix('/') else { return ("", text) };
    let end = rest.find(|next: char| !next.is_ascii_alphanumeric()).unwrap_or(rest.len());
    (&rest[..end], rest[end..].trim_start())
}

/// Splits at the commas that are outside all brackets and quotes.
pub fn split_at_commas(text: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut escaped) = (0, None, false);
    let is_separator = |character: char| {
        match (character, quote) {
            _ if std::mem::take(&mut escaped) => {}
            ('\\', Some(_)) => escaped = true,
            (_, Some(open)) => quote = Some(open).filter(|&open| open != character),
            ('"' | '\'', None) => quote = Some(character),
            ('(' | '[', None) => depth += 1,
            (')' | ']', None) => depth -= 1,
            _ => return character == ',' && depth == 0,
        }
        false
    };
    text.split(is_separator).map(str::trim).collect()
}

pub fn printf(parts: &[&str]) -> Result<Printf> {
    let (format, arguments) = parts
        .split_first()
        .filter(|own| own.0.starts_with('"'))
        .context("this command needs a format in double quotes")?;
    Ok(Printf { format: (*format).into(), arguments: arguments.iter().map(|&text| text.into()).collect() })
}

impl Session {
    /// Asks the call's ranks, or the programs if nothing runs. It fails if nobody can answer.
    pub(super) fn look(&mut self, call: Call, query: Query) -> Result<(Groups<Answer>, Caveats)> {
        let asked = self.ask_or_preview(call.ranks, call.thread, query)?;
        self.require_answers(asked)
    }

    /// As [`Session::look`], for what only a live rank can tell.
    pub(super) fn look_live(&mut self, call: Call, query: Query) -> Result<(Groups<Answer>, Caveats)> {
        self.addressed(call.ranks)?;
        self.look(call, query)
    }

    pub(super) fn backtrace(&mut self, call: Call, all_threads: bool) -> Result<()> {
        let mut options = BacktraceOptions { all_threads, arguments: true, ..BacktraceOptions::default() };
        let mut fold = self.habits.folds_backtraces;
        for word in call.arguments.split_whitespace() {
            match word {
                "full" | "-full" => options.locals = true,
                "-all" => fold = false,
                "all" => options.all_threads = true,
                _ => {
                    options.limit = Some(
                        number::<std::num::NonZeroI32>(word, "`full`, `-all` or a number of frames")?.get(),
                    )
                }
            }
        }
        let (answers, caveats) = self.look_live(call, Query::Backtrace(options))?;
        self.say(Self::stacks_report(
            &answers,
            caveats,
            fold && options.limit.is_none(),
            options.all_threads,
        ));
        Ok(())
    }

    pub(crate) fn stacks_report(
        answers: &Groups<Answer>,
        caveats: Caveats,
        fold: bool,
        all_threads: bool,
    ) -> Report {
        let stacks = answers
            .select(|answer| if let Answer::Stack(stack) = answer { Some(stack.clone()) } else { None });
        let variables = answers
            .select(|answer| if let Answer::Variable(one) = answer { Some(one.clone()) } else { None });
        Report::Stacks(Stacks { stacks, variables, fold, all_threads, caveats })
    }

    pub(super) fn show_frames(&mut self, call: Call, query: Query) -> Result<()> {
        let (answers, caveats) = self.look_live(call, query)?;
        let spots = self.spots(&answers, &RankSet::all());
        spots.first().inspect(|spot| self.habits.look_at(&spot.place.frame));
        self.say(Report::Frames(spots, caveats));
        Ok(())
    }

    pub(super) fn frame(&mut self, call: Call) -> Result<()> {
        let choice = match split_word(call.arguments) {
            ("", "") => return self.show_frames(call, Query::Where),
            (word, _) if lldb::has_command("frame", word) => return self.lldb("frame", call),
            ("apply", rest) if !rest.is_empty() => {
                bail!("`frame apply` is not supported; `bt full` shows all variables")
            }
            ("level", level) if !level.is_empty() => {
                FrameChoice::Level(number(level, "the number of a frame")?)
            }
            ("function", name) if !name.is_empty() => FrameChoice::Function(name.to_owned()),
            (word, _) if word.starts_with(|first: char| first.is_ascii_digit() || first == '-') => {
                FrameChoice::Level(number(call.arguments, "the number of a frame")?)
            }
            _ => FrameChoice::Function(call.arguments.to_owned()),
        };
        self.show_frames(call, Query::SelectFrame(choice))
    }

    pub(super) fn move_frame(&mut self, call: Call, choice: fn(i32) -> FrameChoice) -> Result<()> {
        let count: i32 =
            if call.arguments.is_empty() { 1 } else { number(call.arguments, "a number of frames")? };
        self.show_frames(call, Query::SelectFrame(choice(count.max(-i32::MAX))))
    }

    pub(super) fn thread(&mut self, call: Call) -> Result<()> {
        match split_word(call.arguments) {
            ("", "") => self.show_frames(call, Query::Where),
            (word, _) if lldb::has_command("thread", word) => self.lldb("thread", call),
            ("apply" | "app" | "a", rest) => match rest.split_once(' ').unwrap_or((rest, "")) {
                ("all-lanes", line) => self.apply_to_lanes(call.with(line), "*"),
                (lanes, line) if lanes.starts_with(':') => self.apply_to_lanes(call.with(line), &lanes[1..]),
                _ => self.thread_apply(call.with(rest)),
            },
            _ if call.arguments.contains(':') => {
                let (thread, lane) = call.arguments.split_once(':').unwrap_or_default();
                self.select_lane(call, thread, lane)
            }
            _ => {
                self.show_frames(call, Query::SelectThread(number(call.arguments, "the number of a thread")?))
            }
        }
    }

    fn thread_apply(&mut self, call: Call) -> Result<()> {
        let start = call
            .arguments
            .find(|next: char| !next.is_ascii_digit() && !" -".contains(next))
            .unwrap_or(call.arguments.len());
        let (wanted, line) = match split_word(call.arguments) {
            ("all", line) => (None, line),
            _ => {
                let numbers = call.arguments[..start]
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(",")
                    .parse::<RankSet>();
                (
                    Some(numbers.ok().context("`thread apply` needs `all`, or threads such as 1 3-5")?),
                    &call.arguments[start..],
                )
            }
        };
        let (word, arguments) = split_word(line);
        let command = table::find(
            table::COMMANDS,
            Some(word).filter(|word| !word.is_empty()).context("`thread apply` needs a command")?,
            "",
        )?;
        if wanted.is_none() && command.names[0] == "backtrace" {
            return self.backtrace(call.with(arguments), true);
        }
        let (answers, _) = self.look_live(call, Query::Threads)?;
        let threads = answers.select(|answer| match answer {
            Answer::Place(place)
                if wanted.as_ref().map_or(!place.helper, |wanted| wanted.contains(place.thread)) =>
            {
                Some(place.thread)
            }
            _ => None,
        });
        if threads.is_empty() {
            bail!("no rank in focus has such a thread");
        }
        for (ranks, thread) in threads {
            self.note(format!("thread {thread}:"));
            if let Err(error) =
                (command.run)(self, Call { arguments, ranks: &ranks, thread: Some(thread), ..call })
            {
                self.fail(&error);
            }
        }
        Ok(())
    }

    pub(super) fn look_text(&mut self, call: Call, query: Query) -> Result<(Groups<String>, Caveats)> {
        let (answers, caveats) = self.look(call, query)?;
        Ok((
            answers.select(|answer| if let Answer::Text(text) = answer { Some(text.clone()) } else { None }),
            caveats,
        ))
    }

    fn show_text(&mut self, call: Call, kind: &'static str, query: Query) -> Result<()> {
        let (texts, caveats) = self.look_text(call, query)?;
        self.say(Report::Text { kind, texts, caveats });
        Ok(())
    }

    pub(super) fn vendor(&mut self, call: Call) -> Result<()> {
        self.addressed(call.ranks)?;
        self.show_text(call, "vendor", Query::Vendor(call.required("a command of the GPU debugger")?.into()))
    }

    pub(super) fn printf(&mut self, call: Call) -> Result<()> {
        self.show_text(call, "printf", Query::Printf(printf(&split_at_commas(call.arguments))?))
    }

    pub(super) fn type_of(&mut self, call: Call, expand: bool) -> Result<()> {
        self.show_text(
            call,
            "type",
            Query::TypeOf { expression: call.required("an expression or a type")?.to_owned(), expand },
        )
    }

    pub(super) fn examine(&mut self, call: Call) -> Result<()> {
        let (spelled, expression) = split_format(call.arguments);
        let letters = spelled.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let digits = &spelled[..spelled.len() - letters.len()];
        let (last_count, mut format, mut size) = self.habits.examined;
        let count = if digits.is_empty() {
            if call.arguments.is_empty() { last_count } else { 1 }
        } else {
            number(digits, "a count")?
        };
        for letter in letters.chars() {
            match "bhwg".find(letter) {
                Some(power) => size = Some(1 << power),
                None if FORMATS.contains(letter) || letter == 'i' => format = letter,
                None => bail!("`{letter}` is neither a format ({FORMATS}i) nor a size (bhwg)"),
            }
        }
        // These have a size of their own.
        size = size.filter(|_| letters.contains(['b', 'h', 'w', 'g']) || !letters.contains(['c', 'f']));
        self.habits.examined = (count, format, size);
        let expression = Some(expression.to_owned()).filter(|text| !text.is_empty());
        self.show_text(call, "memory", Query::Examine { expression, count, format, size })
    }

    pub(super) fn disassemble(&mut self, call: Call) -> Result<()> {
        let (letters, range) = split_format(call.arguments);
        if !matches!(letters, "" | "r") {
            bail!("`disassemble /{letters}` is not supported");
        }
        let mut ends = split_at_commas(range).into_iter().filter(|text| !text.is_empty()).map(str::to_owned);
        let (start, end) = (ends.next(), ends.next());
        let query = |as_in_file| Query::Disassemble {
            start: start.clone(),
            end: end.clone(),
            raw: letters == "r",
            as_in_file,
        };
        let (mut texts, mut caveats) = self.look_text(call, query(false))?;
        if texts.len() > 1 {
            let in_file = self.look_text(call, query(true))?;
            if in_file.0.len() < texts.len() {
                self.note("the ranks have this code at different addresses, so those of its file are shown");
                (texts, caveats) = in_file;
            }
        }
        self.say(Report::Text { kind: "disassembly", texts, caveats });
        Ok(())
    }
}
