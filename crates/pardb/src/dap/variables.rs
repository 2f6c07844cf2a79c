//! Variables of a group of ranks. One that differs shows its summary, and opens by rank.

use anyhow::{Context, Result, bail};
use protocol::Parts;
use ranks::{Groups, RankSet};
use serde_json::{Value, json};
use session::Branch;

use super::Adapter;
use super::wire::Fields;
use crate::render;

/// For an editor that asks for no pages.
const UNPAGED: u64 = 1000;

/// What a number of the editor's stands for. A frame is the parts of its root.
#[derive(Clone)]
pub enum Handle {
    Parts(RankSet, Parts),
    /// One part, which is the first of the page, in each of these groups of ranks.
    ByRank(Vec<(RankSet, protocol::Value)>, Parts, Option<protocol::Shape>),
}

impl Adapter {
    pub(super) fn handle(&mut self, handle: Handle) -> usize {
        self.handles.push(handle);
        self.handles.len()
    }

    fn named_handle(&self, arguments: &Value, name: &str) -> Result<Handle> {
        let index = arguments.number(name)?.checked_sub(1);
        index
            .and_then(|index| self.handles.get(index as usize))
            .cloned()
            .with_context(|| format!("that `{name}` is no longer valid"))
    }

    /// With no frame, the ranks in focus.
    pub(super) fn frame(&self, arguments: &Value) -> Result<(RankSet, Parts)> {
        let overview = self.session.overview();
        match arguments.get("frameId").map(|_| self.named_handle(arguments, "frameId")).transpose()? {
            Some(Handle::Parts(ranks, scope)) => Ok((ranks, scope)),
            _ => Ok((overview.focus.intersection(&overview.all), Parts::default())),
        }
    }

    pub(super) fn scopes(&mut self, arguments: &Value) -> Result<Value> {
        self.named_handle(arguments, "frameId")?;
        Ok(
            json!({"scopes": [{"name": "Locals", "presentationHint": "locals", "variablesReference": arguments["frameId"], "expensive": false}]}),
        )
    }

    /// `place` is a page that begins with it.
    fn variable(&mut self, ranks: &RankSet, place: Parts, Branch { variable, shape, .. }: Branch) -> Value {
        let (elements, has_members) =
            shape.as_ref().map_or((0, false), |own| (own.elements, own.has_members));
        let (handle, count) = match variable.values.by_rank()[..] {
            [_] => {
                let inside = Parts {
                    path: [&place.path[..], &[place.start]].concat(),
                    start: 0,
                    assigned: None,
                    ..place
                };
                ((elements > 0 || has_members).then(|| Handle::Parts(ranks.clone(), inside)), elements)
            }
            ref groups => {
                let each = groups.iter().map(|own| (own.0.clone(), own.1.clone())).collect();
                (
                    Some(Handle::ByRank(each, Parts { assigned: None, ..place }, shape.clone())),
                    groups.len() as u64,
                )
            }
        };
        json!({
            "name": variable.name,
            "value": render::one_line(&variable.values),
            "type": shape.as_ref().map(|own| render::short_name(&own.type_name)),
            "evaluateName": shape.as_ref().and_then(|own| own.expression.as_ref()),
            "variablesReference": handle.map_or(0, |handle| self.handle(handle)),
            "indexedVariables": (count > 0).then_some(count.min(i32::MAX as u64)),
        })
    }

    pub(super) fn variables(&mut self, arguments: &Value) -> Result<Value> {
        let (start, count) = (
            arguments.number("start").unwrap_or(0),
            arguments.number("count").ok().filter(|&count| count > 0).unwrap_or(UNPAGED),
        );
        let mut all: Vec<_> = match self.named_handle(arguments, "variablesReference")? {
            Handle::ByRank(..) if arguments["filter"] == "named" => Vec::new(),
            Handle::ByRank(groups, place, shape) => {
                let variable = |(ranks, value): (RankSet, _)| {
                    // Lengths may differ too.
                    let own = shape.as_ref().filter(|own| own.elements > 0).and_then(|_| {
                        self.session.parts(&ranks, Parts { count: 1, ..place.clone() }).ok()?.pop()?.shape
                    });
                    let variable = session::Named {
                        name: ranks.named(),
                        values: Groups::from_iter([(ranks.clone(), value)]),
                    };
                    self.variable(
                        &ranks,
                        place.clone(),
                        Branch { index: 0, variable, shape: own.or(shape.clone()) },
                    )
                };
                groups
                    .into_iter()
                    .skip(start as usize)
                    .take(count.min(UNPAGED) as usize)
                    .map(variable)
                    .collect()
            }
            Handle::Parts(ranks, whole) => {
                let branches = self
                    .session
                    .parts(&ranks, Parts { start, count: count.min(UNPAGED) as u32, ..whole.clone() })?;
                let is_element =
                    |own: &Branch| own.variable.name.starts_with(['[', '(']) && !whole.path.is_empty();
                let wanted =
                    branches.into_iter().filter(|own| arguments["filter"] != "named" || !is_element(own));
                wanted
                    .map(|own| {
                        self.variable(
                            &ranks,
                            Parts { start: start + u64::from(own.index), ..whole.clone() },
                            own,
                        )
                    })
                    .collect()
            }
        };
        if all.len() as u64 == UNPAGED && arguments["count"] != UNPAGED {
            let note = format!(
                "a request gives at most {UNPAGED}; an expression such as a[{UNPAGED}]@100 shows others"
            );
            all.push(json!({"name": "...", "value": note, "variablesReference": 0}));
        }
        Ok(json!({"variables": all}))
    }

    /// The ranks of the variable that the request names, and a page that begins with it.
    fn find(&mut self, arguments: &Value) -> Result<(RankSet, Parts)> {
        let name = arguments.text("name")?;
        match self.named_handle(arguments, "variablesReference")? {
            Handle::ByRank(groups, place, _) => Ok((
                groups.into_iter().find(|own| own.0.named() == name).context("there are no such ranks")?.0,
                place,
            )),
            Handle::Parts(ranks, whole) => {
                // A plain index tells its page.
                let guess = name
                    .trim_matches(['[', ']', '(', ')'])
                    .parse::<u64>()
                    .map_or(0, |index| index.saturating_sub(1));
                for start in [guess, 0] {
                    let page = self
                        .session
                        .parts(&ranks, Parts { start, count: UNPAGED as u32, ..whole.clone() })?;
                    if let Some(own) = page.iter().find(|own| own.variable.name == name) {
                        return Ok((ranks, Parts { start: start + u64::from(own.index), ..whole }));
                    }
                }
                bail!("pardb does not find `{name}` there; use `set var` in the console")
            }
        }
    }

    fn first_of(&mut self, ranks: &RankSet, place: Parts) -> Result<Value> {
        let place = Parts { count: 1, ..place };
        let branch = self.session.parts(ranks, place.clone())?.pop().context("it has no value")?;
        Ok(self.variable(ranks, place, branch))
    }

    pub(super) fn set_variable(&mut self, arguments: &Value) -> Result<Value> {
        let (ranks, place) = self.find(arguments)?;
        self.threads.is_stale = true;
        self.first_of(&ranks, Parts { assigned: Some(arguments.text("value")?.into()), ..place })
    }

    pub(super) fn evaluate(&mut self, arguments: &Value) -> Result<Value> {
        let (ranks, scope) = self.frame(arguments)?;
        let mut shown =
            self.first_of(&ranks, Parts { expression: Some(arguments.text("expression")?.into()), ..scope })?;
        shown["result"] = shown["value"].take();
        Ok(shown)
    }

    /// The id is the ranks and the expression.
    pub(super) fn data_breakpoint_info(&mut self, arguments: &Value) -> Result<Value> {
        let (ranks, place) = match arguments["variablesReference"].as_u64() {
            Some(1..) => self.find(arguments)?,
            _ => self.frame(arguments).map(|(ranks, scope)| {
                (ranks, Parts { expression: arguments["name"].as_str().map(Into::into), ..scope })
            })?,
        };
        let is_selected = place.callers == 0;
        Ok(match self.first_of(&ranks, place)?["evaluateName"].as_str().filter(|_| is_selected) {
            Some(expression) => {
                json!({"dataId": format!("{ranks} {expression}"), "description": format!("{expression} in {}", ranks.named_briefly()), "accessTypes": ["write", "read", "readWrite"]})
            }
            None => {
                json!({"dataId": null, "description": "only what the innermost frame has a name for can be watched"})
            }
        })
    }
}
