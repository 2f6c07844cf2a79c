//! Traps for floating-point exceptions, by the masks in each thread's MXCSR.
//!
//! An operation that has trapped gets its usual result by running once more, alone and masked.

use anyhow::{Context, Result};

use super::process::Traced;
use super::sys;
use crate::{Cause, ThreadId};

/// MXCSR has its masks this far above its flags.
const MASK_SHIFT: u32 = 7;

#[derive(Clone, Copy, Default)]
pub(super) struct FloatTraps {
    /// The exceptions that the thread has been set up for.
    wanted: u8,
    /// Those of them that pardb unmasked. The program had done so for the others.
    unmasked: u8,
    /// The program may restore an environment that it saved while any of these were unmasked.
    ever_unmasked: u8,
    /// The flags that were cleared to see which ones the operation raises.
    cleared: Option<u8>,
    pub is_excused: bool,
    /// It is running the operation masked. The flag says whether its caller asked for a single step too.
    passing: Option<bool>,
}

impl FloatTraps {
    /// A new thread or process gets its maker's MXCSR.
    pub fn inherited(self) -> Self {
        Self { cleared: None, is_excused: false, passing: None, ..self }
    }
}

/// Changes the flags and the masks, and gives them as they were.
fn change(thread: ThreadId, new: impl FnOnce(u8, u8) -> (u8, u8)) -> Option<(u8, u8)> {
    const PLACE: u32 = 64;
    let mut area = sys::float_registers(thread).ok()?;
    let old = ((area[1] >> PLACE) as u8 & 0x3f, (area[1] >> (PLACE + MASK_SHIFT)) as u8 & 0x3f);
    let (flags, masks) = new(old.0, old.1);
    if (flags, masks) != old {
        area[1] ^= u128::from(flags ^ old.0) << PLACE | u128::from(masks ^ old.1) << (PLACE + MASK_SHIFT);
        sys::set_float_registers(thread, &area).ok()?;
    }
    Some(old)
}

impl Traced {
    pub(super) fn set_float_traps(&mut self, id: ThreadId, wanted: u8) -> Option<()> {
        let traps = &mut self.threads.get_mut(&id).filter(|thread| thread.float.wanted != wanted)?.float;
        let (_, masks) = change(id, |flags, masks| (flags, (masks | traps.unmasked) & !wanted))?;
        (traps.wanted, traps.unmasked) = (wanted, (masks | traps.unmasked) & wanted);
        traps.ever_unmasked |= traps.unmasked;
        Some(())
    }

    /// Gets a thread ready to resume, and says whether it must do so by a single step.
    pub(super) fn prepare_float_traps(&mut self, id: ThreadId, single_step: bool, has_signal: bool) -> bool {
        self.set_float_traps(id, self.float_errors);
        let Some(thread) = self.threads.get_mut(&id).filter(|thread| thread.float.is_excused) else {
            return single_step;
        };
        if !has_signal && !thread.suspended {
            change(id, |flags, masks| (flags, masks | thread.float.ever_unmasked));
            thread.float.passing = Some(single_step);
        }
        single_step || thread.float.passing.is_some()
    }

    /// What a stop really means. Nothing, if the thread has to run into the same trap again first.
    pub(super) fn sift_float_traps(&mut self, id: ThreadId, cause: Cause) -> Option<Cause> {
        let Some(thread) = self.threads.get_mut(&id).filter(|thread| thread.float.ever_unmasked != 0) else {
            return Some(cause);
        };
        let traps = &mut thread.float;
        if let Some(was_asked_for) = traps.passing.take() {
            change(id, |flags, masks| (flags, masks & !traps.unmasked));
            if let Cause::Watched { places, .. } = cause {
                traps.is_excused = false;
                return Some(Cause::Watched { places, has_stepped: was_asked_for });
            }
            let has_passed = matches!(cause, Cause::Stepped);
            traps.is_excused = !has_passed && matches!(cause, Cause::Paused | Cause::Signal(_));
            return Some(if has_passed && !was_asked_for { Cause::Paused } else { cause });
        }
        let cleared = traps.cleared.take();
        let is_float = matches!(cause, Cause::Signal(libc::SIGFPE))
            && sys::signal_info(id).is_ok_and(|info| FLOAT_CODES.contains(&info.si_code));
        let state = (is_float || cleared.is_some())
            .then(|| change(id, |flags, masks| (flags | cleared.unwrap_or(0), masks)));
        let raised = state.flatten().map_or(0, |(flags, masks)| flags & !masks & traps.ever_unmasked);
        Some(match raised {
            _ if !is_float || raised == 0 => cause,
            _ if traps.is_excused => Cause::Paused,
            // Flags stay set once they are, so some of these may be old.
            _ if raised.count_ones() > 1 && cleared.is_none() => {
                traps.cleared = change(id, |_, masks| (0, masks)).map(|old| old.0);
                return None;
            }
            _ => Cause::FloatError(raised),
        })
    }
}

/// From `FPE_FLTDIV` to `FPE_FLTINV`.
const FLOAT_CODES: std::ops::RangeInclusive<i32> = 3..=7;

pub(super) fn vector_register(thread: ThreadId, index: usize) -> Result<Vec<u8>> {
    const LEGACY: usize = 160;
    let area = sys::extended_registers(thread)?;
    let part = |start: usize, size: usize, index: usize| area.get(start + size * index..)?.get(..size);
    let component = |number, size, index| {
        Some(sys::extended_offset(number))
            .filter(|&start| start != 0)
            .and_then(|start| part(start, size, index))
    };
    let parts = match index {
        ..16 => [part(LEGACY, 16, index), component(2, 16, index), component(6, 32, index)],
        _ => [component(7, 64, index - 16), None, None],
    };
    parts[0].context("there is no such register")?;
    Ok(parts.into_iter().map_while(|part| part).flatten().copied().collect())
}
