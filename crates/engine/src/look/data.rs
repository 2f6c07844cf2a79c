//! Values: printing one, and the work on whole arrays.

use std::io::Write;

use anyhow::{Context as _, Result, ensure};
use protocol::{Answer, Evaluation, Stretch};
use values::{Builtin, CallNeeded, Dissection, Object, Position};

use crate::Process;
use crate::context::FrameContext;
use crate::run::Pending;

/// A printed value above this size is not copied into the history, and `$N` reads it afresh.
const HISTORY_COPY_LIMIT: u64 = 64 << 10;

impl Process {
    /// With no request, it goes on with the one that has asked for a call.
    pub(super) fn evaluate(
        &mut self,
        thread: Option<u32>,
        request: Option<&Evaluation>,
    ) -> Result<Vec<Answer>> {
        let pending = match request {
            Some(request) => Pending::new(
                request.clone(),
                thread,
                self.in_frame(thread, |context| values::parse(&request.expression, context))?,
            ),
            None => self.calls.take_pending()?,
        };
        let Evaluation { format, is_raw, history, may_call, .. } = pending.request;
        let shown = self.in_frame(pending.thread, |context| {
            let to_binding = |(name, value): &(String, Option<i32>)| {
                let value =
                    value.map_or_else(Object::void, |value| Object::integer(Builtin::Int, value.into()));
                (format!("${name}"), value)
            };
            let bound: Vec<_> = pending.request.session_variables.iter().map(to_binding).collect();
            let context = FrameContext {
                bound: &bound,
                progress: may_call.then_some(&pending.progress),
                is_raw: is_raw || context.is_raw,
                ..context.clone()
            };
            let object = values::evaluate(&pending.expression, &context)?;
            let value = context.show(&object, format, Position::Alone)?;
            if let Some(number) = history {
                self.identity.recall.remember(
                    number,
                    if object.ty.size() <= Some(HISTORY_COPY_LIMIT) {
                        object.keepsake(&context)
                    } else {
                        object
                    },
                );
            }
            Ok(value)
        });
        // What the user has changed is no news for a watchpoint.
        if request.is_none() || pending.expression.assigns() {
            self.resample_watches();
        }
        match shown {
            Err(error) if error.is::<CallNeeded>() && may_call => {
                self.await_call(pending).map(|()| vec![Answer::Calls])
            }
            shown => Ok(vec![Answer::Value(shown?)]),
        }
    }
}

/// Evaluates what must leave the program as it is.
pub fn inspect(context: &FrameContext, text: &str) -> Result<Object> {
    let parsed = values::parse(text, context)?;
    ensure!(!parsed.assigns(), "this command changes nothing, so it takes no assignment");
    values::evaluate(&parsed, context)
}

pub fn save(context: &FrameContext, expression: &str, stem: &str, with_rank: bool) -> Result<String> {
    let path = if with_rank {
        format!("{stem}.{}.npy", context.process.identity.rank)
    } else {
        format!("{stem}.npy")
    };
    let array = inspect(context, expression)?;
    super::core_file::replace(path.as_ref(), 0o666, |file| {
        let mut out = std::io::BufWriter::new(file);
        let written = values::write_npy(&array, &mut out, context)?;
        out.flush().with_context(|| format!("cannot write to {path}")).map(|()| written)
    })
}

pub fn dissect(context: &FrameContext, expression: Option<&str>) -> Result<Vec<Answer>> {
    let mut dissection = Dissection::new(context);
    match expression {
        Some(text) => dissection.add(text, Ok(inspect(context, text)?)),
        None => {
            let viewpoint = context
                .viewpoint
                .filter(|_| context.frame.is_some())
                .context("this frame has no debug information (compile with -g)")?;
            let is_in_sight = |own: &&symbols::Variable| {
                context.find_local(own.name).is_some_and(|found| std::ptr::eq(found, *own))
            };
            for variable in
                viewpoint.variables().filter(|own| super::stacks::is_in_source(own)).filter(is_in_sight)
            {
                dissection.add(variable.name, context.local(variable));
            }
        }
    }
    Ok(dissection.parts.into_iter().map(Answer::Part).chain([Answer::Truth(true)]).collect())
}

/// A rank may lack some of the arrays.
pub fn open(context: &FrameContext, stretches: &[Stretch]) -> Result<Vec<Answer>> {
    let mut dissection = Dissection::new(context);
    for stretch in stretches {
        if inspect(context, &stretch.array).and_then(|array| dissection.open(stretch, &array)).is_err() {
            dissection.parts.push(protocol::Part::Uncompared(stretch.array.clone()));
        }
    }
    Ok(dissection.parts.into_iter().map(Answer::Part).collect())
}
