//! The operands of an instruction that a thread has stopped at.

use iced_x86::{Mnemonic, OpKind, Register};

use super::decode::Instruction;
use crate::Registers;
use crate::{Target, ThreadId};

/// The whole register that `register` is a part of, or the base of a segment.
pub(crate) fn general(registers: &Registers, register: Register) -> Option<u64> {
    match register {
        Register::FS => registers.get(super::abi::THREAD_POINTER),
        Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
        _ => registers.get(number_of(register)?),
    }
}

/// DWARF's number for the general register that this one is a part of.
pub(crate) fn number_of(register: Register) -> Option<u16> {
    register
        .is_gpr()
        .then(|| [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15][register.full_register().number()])
}

pub(crate) fn address(instruction: Instruction, operand: u32, registers: &Registers) -> Option<u64> {
    instruction.0.virtual_address(operand, 0, |register, _, _| general(registers, register))
}

fn bytes(target: &dyn Target, thread: ThreadId, instruction: Instruction, operand: u32) -> Option<Vec<u8>> {
    let (registers, register) = (target.registers(thread).ok()?, instruction.0.op_register(operand));
    let mut bytes = match instruction.0.op_kind(operand) {
        OpKind::Register if register.is_vector_register() => {
            target.vector_register(thread, register.number()).ok()?
        }
        OpKind::Register => general(&registers, register)?.to_le_bytes().into(),
        _ => {
            let mut bytes = vec![0; instruction.0.memory_size().size()];
            return target.read(address(instruction, operand, &registers)?, &mut bytes).ok().map(|()| bytes);
        }
    };
    bytes.truncate(register.size());
    Some(bytes)
}

/// For a division of integers, whether that is by zero.
pub fn divides_by_zero(target: &dyn Target, thread: ThreadId, instruction: Instruction) -> Option<bool> {
    matches!(instruction.0.mnemonic(), Mnemonic::Div | Mnemonic::Idiv).then_some(())?;
    Some(bytes(target, thread, instruction, 0)?.iter().all(|&byte| byte == 0))
}

/// The mnemonic, without the `v` of AVX.
fn name(instruction: Instruction) -> String {
    format!("{:?}", instruction.0.mnemonic()).to_lowercase().trim_start_matches('v').to_owned()
}

/// Comparisons and conversions to integers raise an exception for a NaN, but make none.
pub fn only_inspects(instruction: Instruction) -> bool {
    let name = name(instruction);
    let to_integer = name.split_once('2').is_some_and(|(_, to)| to.ends_with("si") || to.ends_with('q'));
    ["comi", "ucomi", "cmp", "min", "max"].iter().any(|start| name.starts_with(start))
        || name.starts_with("cvt") && to_integer
}

/// As `1 / 0`, or `{1, 2} / {0, 4}` for vectors.
pub fn float_operation(target: &dyn Target, thread: ThreadId, instruction: Instruction) -> Option<String> {
    let name = name(instruction);
    let source = name.strip_prefix("cvt").and_then(|rest| rest.split_once('2')).map(|(from, _)| from);
    let (stem, format) =
        source.map_or_else(|| name.split_at_checked(name.len() - 2), |from| Some(("cvt", from)))?;
    let operand = |index| {
        let bytes = bytes(target, thread, instruction, index)?;
        let lanes: Vec<_> = match format {
            "ss" | "ps" => {
                bytes.as_chunks().0.iter().map(|lane| format!("{:?}", f32::from_le_bytes(*lane))).collect()
            }
            "sd" | "pd" => {
                bytes.as_chunks().0.iter().map(|lane| format!("{:?}", f64::from_le_bytes(*lane))).collect()
            }
            _ => return None,
        };
        let lanes: Vec<_> = lanes.iter().map(|lane| lane.trim_end_matches(".0").to_lowercase()).collect();
        if format.starts_with('s') {
            lanes.into_iter().next()
        } else {
            Some(format!("{{{}}}", lanes.join(", ")))
        }
    };
    let count =
        instruction.0.op_kinds().filter(|kind| matches!(kind, OpKind::Register | OpKind::Memory)).count();
    let all: Vec<_> = (0..count as u32).map(operand).collect::<Option<_>>()?;
    let infix =
        [("add", '+'), ("sub", '-'), ("mul", '*'), ("div", '/')].into_iter().find(|known| known.0 == stem);
    let fused = stem
        .split_at_checked(stem.len().saturating_sub(3))
        .filter(|(kind, _)| matches!(*kind, "fmadd" | "fmsub" | "fnmadd" | "fnmsub"));
    Some(match (&all[..], infix, fused) {
        ([.., left, right], Some((_, sign)), _) => format!("{left} {sign} {right}"),
        // The digits of the name give the order of the operands.
        ([_, _, _], _, Some((kind, order))) => {
            let [a, b, c] = [0, 1, 2].map(|at| &all[usize::from(order.as_bytes()[at] - b'1')]);
            let (negation, sign) =
                (if kind.contains('n') { "-" } else { "" }, if kind.ends_with("add") { '+' } else { '-' });
            format!("{negation}({a} * {b}) {sign} {c}")
        }
        ([.., last], ..) if stem == "sqrt" => format!("sqrt({last})"),
        ([.., last], ..) if stem == "cvt" => format!("(float) {last}"),
        _ => format!("{name} of {}", all.join(" and ")),
    })
}
