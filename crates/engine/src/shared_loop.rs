//! The variables of a loop that Clang has shared out for OpenMP. Where the bounds are not constant, the debug information describes
//! copies that only serve to test whether the loop runs at all, so the real ones are found in the code.

use symbols::Variable;
use target::Flow;
use values::Object;

use crate::context::FrameContext;

pub struct SharedLoop {
    /// Outermost first, each with its real address.
    pub counters: Vec<(&'static Variable, u64)>,
    pub is_in_iteration: bool,
}

impl FrameContext<'_> {
    /// Nothing, if the frame's function has no such loop. In optimised code it has no counters.
    pub(crate) fn shared_loop(&self) -> Option<SharedLoop> {
        let (viewpoint, (_, call)) = (self.viewpoint?, self.frame?);
        let blocks = viewpoint.function.body.blocks_at(viewpoint.address).map(symbols::Scope::variables);
        let variables =
            blocks.filter(|variables| variables.iter().any(|own| own.name == ".omp.iv")).last()?;
        let object =
            |variable| Object::of_variable(variable, &self.machine(viewpoint.code), viewpoint.address).ok();
        let [number, lowest, highest] = ["iv", "lb", "ub"].map(|name| {
            variables.iter().position(|own| {
                own.name.strip_prefix(".omp.").is_some_and(|rest| rest.trim_start_matches("comb.") == name)
            })
        });
        let (number, value) =
            (number?, |index: Option<usize>| object(&variables[index?])?.to_integer(self).ok());
        let is_in_iteration =
            lowest.is_none() || (value(lowest)..=value(highest)).contains(&value(Some(number)));
        let addresses: Vec<_> = variables.iter().map(|own| object(own)?.address()).collect();

        // Each run of stores that follows a load of the iteration's number.
        let mut runs = vec![Vec::new()];
        let mut is_deriving = false;
        for instruction in viewpoint.code.code_of(viewpoint.code.symbol_at(call.address())?).iter() {
            let [loaded, stored] = [instruction.loaded_slot(), instruction.stored_slot()]
                .map(|slot| slot?.address(&call.registers));
            let begins = loaded.is_some() && loaded == addresses[number];
            runs.extend(begins.then(Vec::new));
            is_deriving = begins || is_deriving && instruction.flow() == Flow::Next;
            runs.last_mut()?.extend(stored.filter(|_| is_deriving));
        }
        let is_users = |index: &usize| variables[*index].artificial && !variables[*index].name.contains('.');
        let copies: Vec<_> = (number..lowest.unwrap_or(number)).filter(is_users).collect();
        let described = |index: usize| Some((&variables[index], addresses[index]?));
        let second = |&copy: &usize| {
            described(
                (copy + 1..variables.len()).rfind(|&other| variables[other].name == variables[copy].name)?,
            )
        };
        let counters = if copies.is_empty() {
            let first_described = |run: &Vec<u64>| {
                run.iter().find_map(|&stored| addresses.iter().position(|&own| own == Some(stored)))
            };
            let mut found: Vec<_> = runs.iter().filter_map(first_described).filter(is_users).collect();
            found.sort_unstable();
            found.dedup();
            found.into_iter().filter_map(described).collect()
        } else {
            copies.iter().map(second).collect::<Option<_>>().unwrap_or_else(|| {
                // The frame is laid out downwards: what is described, the real counters, and then what the loop's body needs.
                let end = addresses.iter().flatten().min();
                let below: std::collections::BTreeSet<_> =
                    runs.iter().flatten().filter(|&stored| Some(stored) < end).collect();
                copies.iter().map(|&copy| &variables[copy]).zip(below.into_iter().rev().copied()).collect()
            })
        };
        // A variable-length array has a location list even at -O0, which makes its whole unit look optimised.
        let are_all_in_frame =
            addresses.iter().all(Option::is_some) && !variables.iter().any(Variable::has_location_list);
        let is_optimised = viewpoint.function.is_optimised() && !are_all_in_frame;
        Some(SharedLoop { counters: if is_optimised { Vec::new() } else { counters }, is_in_iteration })
    }

    /// The real variable, if this one is only a copy of a loop's.
    pub(crate) fn loop_counter(&self, variable: &Variable) -> Option<Object> {
        (variable.artificial && !variable.is_argument && !variable.name.starts_with(['.', '_']))
            .then_some(())?;
        let (_, address) =
            self.shared_loop()?.counters.into_iter().find(|own| own.0.name == variable.name)?;
        Some(Object::at(variable.ty().clone(), address))
    }
}
