//! Keeps a step with its work-item, while the thread runs the others of the group.

use protocol::{Coordinates, Happening};
use target::ThreadId;

use super::step::{Action, Goal};
use crate::Process;
use crate::offload::Schedule;
use crate::process::Thread;

pub struct Followed {
    item: Coordinates,
    schedule: Schedule,
    /// The first place in the kernel's body, and where the runtime goes on after the work-group.
    ends: [u64; 2],
    /// The goals are all lines of the function, since the item may come back at any.
    is_awaited: bool,
    /// How often other items have passed a breakpoint meanwhile.
    passes: u64,
}

impl Process {
    pub(super) fn item_to_follow(&self, thread: &Thread) -> Option<Followed> {
        self.in_kernel(thread, |run| {
            let (item, body) = (run.work_item().ok()?.global, run.body()?);
            let ends = [run.code.in_process(body.function()?.after_prologue()), run.caller()?.pc];
            let schedule =
                Some(run.runtime.schedule(run)).filter(|&schedule| schedule != Schedule::Visible)?;
            Some(Followed { item, schedule, ends, is_awaited: false, passes: 0 })
        })
    }

    /// Says whether the stepping thread has come to `pc` as another work-item, and that has been dealt with.
    pub(super) fn has_strayed(&mut self, id: ThreadId, pc: u64) -> bool {
        let Some((stepping, thread)) =
            self.control.stepping.as_ref().zip(self.threads.iter().find(|thread| thread.id == id))
        else {
            return false;
        };
        let Some(followed) = stepping.followed.as_ref().filter(|_| stepping.thread == id) else {
            return false;
        };
        // Once only wrappers are left, the item has returned.
        let current =
            self.in_kernel(thread, |run| run.body().map(|_| run.work_item().ok().map(|item| item.global)));
        let (is_awaited, [first, after]) = (followed.is_awaited, followed.ends);
        if current == Some(Some(followed.item)) {
            self.change_followed(|followed| followed.is_awaited = false);
            return false;
        }
        if current.is_none() || followed.schedule == Schedule::InTurn {
            let note = format!("work-item {} has finished", followed.item);
            self.tell_passes();
            self.tell(Happening::Note(note));
            self.control.stepping.iter_mut().for_each(|stepping| stepping.let_go());
            self.aim([first, after].map(|address| Goal::anywhere(address, Action::Stop)).into(), false);
            // The next item may be at a breakpoint, or at a goal, already.
            return false;
        }
        if !is_awaited {
            let action = if stepping.is_by_line() { Action::Judge } else { Action::Stop };
            let goals = self.in_kernel(thread, |run| {
                let lines = run
                    .activations()
                    .filter_map(|call| call.function())
                    .flat_map(|function| function.statements());
                let lines = lines.map(|address| Goal::anywhere(run.code.in_process(address), action));
                // One item calls a function with a barrier for all, and the others only turn up inside.
                let callees =
                    stepping.entered_line().map(|line| run.bodies_called_by(line)).unwrap_or_default();
                Some(
                    callees
                        .into_iter()
                        .map(|address| Goal::anywhere(address, Action::Stop))
                        .chain(lines)
                        .collect::<Vec<_>>(),
                )
            });
            self.aim(goals.into_iter().flatten().chain([Goal::anywhere(after, action)]).collect(), false);
        }
        let has_passed = self.would_stop(id, pc);
        self.change_followed(|followed| {
            (followed.is_awaited, followed.passes) = (true, followed.passes + u64::from(has_passed))
        });
        self.thread_mut(id).into_iter().for_each(|thread| thread.counted = Some(pc));
        true
    }

    fn change_followed(&mut self, change: impl FnOnce(&mut Followed)) {
        self.control.stepping.as_mut().and_then(|stepping| stepping.followed.as_mut()).map(change);
    }

    pub(super) fn tell_passes(&mut self) {
        let mut passes = 0;
        self.change_followed(|followed| passes = std::mem::take(&mut followed.passes));
        if passes > 0 {
            let times = if passes == 1 { "once".into() } else { format!("{passes} times") };
            self.tell(Happening::Note(format!(
                "other work-items of the group passed a breakpoint {times} during the step"
            )));
        }
    }
}
