//! The frames of an interpreter's scripts, which take the place of the native calls that run them.

use protocol::Frame;

use crate::loaded::Mapped;
use crate::space::Space;
use crate::unwind::Activation;

/// One native call of an interpreter.
#[derive(Clone)]
pub struct ScriptCall {
    /// An address in that call's part of the stack.
    pub anchor: u64,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Default)]
pub struct Scripts {
    /// The interpreter, where it runs any.
    pub code: Option<Mapped>,
    /// By their anchors.
    calls: Vec<ScriptCall>,
    pub trouble: Option<String>,
}

impl Scripts {
    pub fn read(space: Space) -> Self {
        let mut scripts = Self::default();
        for code in space.loaded.interpreters().filter_map(|object| space.open(object).clone().ok()) {
            match space
                .runtimes()
                .script_calls(code, &|address, into| space.target.read(address, into).is_ok())
            {
                Ok(calls) if calls.is_empty() => {}
                Ok(calls) => (scripts.code, scripts.calls) = (Some(code), calls),
                Err(error) => scripts.trouble = Some(error.to_string()),
            }
        }
        scripts.calls.sort_by_key(|call| call.anchor);
        scripts
    }

    pub fn frames_in(&self, activation: &Activation) -> Option<&[Frame]> {
        let (low, high) =
            activation.sp().zip(activation.frame_address).filter(|_| activation.code == self.code)?;
        let call = self.calls.get(self.calls.partition_point(|call| call.anchor < low))?;
        Some(&call.frames[..]).filter(|frames| call.anchor < high && !frames.is_empty())
    }
}
