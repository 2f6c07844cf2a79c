//! `catch fpe`: which floating-point exceptions are a stop.

use protocol::{FloatError, Reason, base_name};
use target::{ThreadId, abi, operands};

use crate::Process;

pub fn bits(kinds: &[FloatError]) -> u8 {
    kinds.iter().fold(0, |bits, &kind| bits | abi::FLOAT_ERRORS[kind as usize])
}

impl Process {
    pub(super) fn raised_float_error(&mut self, id: ThreadId, raised: u8) {
        // A thread that is not excused meets the same trap again, so none is lost.
        if self.control.is_halting() {
            return;
        }
        self.target.excuse_float_error(id);
        let instruction =
            self.target.registers(id).and_then(|registers| self.space().instruction(registers.pc()));
        let Some(instruction) = instruction
            .ok()
            .and_then(target::Instruction::on_x86_64)
            .filter(|&instruction| !operands::only_inspects(instruction))
        else {
            return;
        };
        self.refresh_libraries();
        let scene = self.scene(Some(id));
        if self.space().runtimes().expects_float_errors(&scene) {
            return;
        }
        let frames = scene.frames().0;
        let is_inside = |name: &str| {
            frames.iter().map(|own| &own.frame).any(|frame| {
                let library = frame.module.as_deref().map(base_name).and_then(|own| own.strip_prefix(name));
                let function = frame.function.as_deref().unwrap_or_default();
                library.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
                    || [
                        function,
                        function.rsplit("::").next().unwrap_or(function),
                        function.trim_end_matches('_'),
                    ]
                    .iter()
                    .any(|own| own.eq_ignore_ascii_case(name))
            })
        };
        let Some(caught) = self.breakpoints.count_float_error(raised, is_inside) else { return };
        let results = [
            "an invalid operation makes a NaN",
            "a division by zero makes an infinity",
            "an overflow makes an infinity",
            "an underflow loses precision",
        ];
        let what = results[abi::FLOAT_ERRORS.iter().position(|bit| bit & caught != 0).unwrap_or(0)];
        // A function such as `log` raises its exception by some operation that has nothing to do with its argument.
        let is_in_library = frames.first().is_some_and(|own| own.frame.owner == protocol::Owner::System);
        let operation = match is_in_library {
            true => Some("a function of the maths library got an argument outside its range".into()),
            false => operands::float_operation(&*self.target, id, instruction),
        };
        self.fail(
            id,
            Reason::FloatError,
            operation.map_or(what.to_owned(), |operation| format!("{what}: {operation}")),
        );
    }
}
