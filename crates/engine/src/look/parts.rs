//! Opens a value for a view, without changing which frame is selected.

use anyhow::{Context as _, Result, anyhow};
use protocol::{Answer, Parts, Shape, Slot, Value, Variable, VariableKind};
use values::{Part, Position};

use super::stacks::{is_in_source, selected_level};
use crate::Process;
use crate::context::FrameContext;

/// The most parts of one page.
const PAGE_LIMIT: u32 = 1000;

fn roots(context: &FrameContext, expression: Option<&str>) -> Result<Vec<Part>> {
    if let Some(text) = expression {
        return Ok(vec![Part {
            name: text.into(),
            expression: Some(text.into()),
            object: Ok(super::data::inspect(context, text)?),
        }]);
    }
    let mut variables: Vec<_> =
        context.viewpoint.iter().flat_map(|own| own.variables()).filter(|own| is_in_source(own)).collect();
    variables.retain(|&own| context.find_local(own.name).is_some_and(|found| std::ptr::eq(found, own)));
    variables.sort_by_key(|own| !own.is_argument);
    Ok(variables
        .into_iter()
        .map(|own| Part {
            name: own.name.into(),
            expression: Some(own.name.into()),
            object: context.local(own),
        })
        .collect())
}

fn page(context: &FrameContext, request: &Parts) -> Result<Vec<Part>> {
    let mut whole = None::<Part>;
    let below = |whole: Option<Part>, start: u64, count: usize| match whole {
        None => Ok(roots(context, request.expression.as_deref())?
            .into_iter()
            .skip(start as usize)
            .take(count)
            .collect()),
        Some(own) => values::page(&own.object?, own.expression.as_deref(), start, count, context)
            .map(|page| page.parts),
    };
    for &index in &request.path {
        whole = Some(below(whole, index, 1)?.pop().context("this rank's value has no such part")?);
    }
    below(whole, request.start, request.count.min(PAGE_LIMIT) as usize)
}

fn describe(context: &FrameContext, index: u32, Part { name, expression, object }: Part) -> Vec<Answer> {
    let shape = object.as_ref().ok().map(|object| {
        let first = values::page(object, None, 0, 1, context).ok();
        let (elements, has_parts) = first.map_or((0, false), |page| (page.elements, !page.parts.is_empty()));
        Shape {
            index,
            type_name: values::type_name(&object.ty),
            expression,
            has_members: has_parts && elements == 0,
            elements,
        }
    });
    let value = object.and_then(|object| context.show(&object, None, Position::InList));
    let value = value.unwrap_or_else(|error| Value::Absent(protocol::Absence::Error(error.to_string())));
    let slot = Slot { thread: 0, depth: 0, kind: VariableKind::Local, index, name };
    shape.map(Answer::Shape).into_iter().chain([Answer::Variable(Variable { slot, value })]).collect()
}

impl Process {
    pub(super) fn parts(&mut self, thread: Option<u32>, request: &Parts) -> Result<Vec<Answer>> {
        let answers = self.in_frame(thread, |selected| {
            let outer = || {
                let number =
                    selected_level(self.chosen_thread(thread)?, selected.stack)?.0 + request.callers as usize;
                Ok::<_, anyhow::Error>(
                    selected
                        .clone()
                        .in_level(&selected.stack.levels().nth(number).context("the frame is gone")?),
                )
            };
            let context = if request.callers == 0 { selected.clone() } else { outer()? };
            if let Some(text) = &request.assigned {
                let object = page(&context, request)?
                    .into_iter()
                    .next()
                    .map_or(Err(anyhow!("there is no such part")), |own| own.object)?;
                FrameContext { bound: &[("pardb_part".into(), object)], ..context.clone() }
                    .evaluate(&format!("pardb_part = {text}"))?;
            }
            Ok((0..)
                .zip(page(&context, request)?)
                .flat_map(|(index, part)| describe(&context, index, part))
                .collect())
        });
        request.assigned.iter().for_each(|_| self.resample_watches());
        answers
    }
}
