//! A formula as machine code, which leaves its result in `rax`.

use formula::{Binary, Float, Formula, Node, Unary};
use iced_x86::code_asm::*;

use super::Frame;
use crate::abi;

/// By DWARF number.
const GENERAL: [AsmRegister64; 16] =
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
const VECTORS: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];
/// Nothing is mapped below this. A null pointer is caught without a fault, which the program's signal mask might not allow.
const LOWEST_ADDRESS: i32 = 0x1_0000;

type Written = Result<(), IcedError>;

struct Writer<'a> {
    out: &'a mut CodeAssembler,
    site: u64,
    give_up: CodeLabel,
    has_floats: bool,
}

/// Whether it changes `xmm0`, `xmm1` and the flags of floating point.
pub fn has_floats(formula: &Formula) -> bool {
    match formula.node() {
        Node::Unary(operator, _) if !matches!(operator, Unary::Extend { .. }) => true,
        Node::Binary(Binary::Float(_), ..) => true,
        node => node.operands().into_iter().any(has_floats),
    }
}

pub fn write(
    out: &mut CodeAssembler,
    formula: &Formula,
    site: u64,
    give_up: CodeLabel,
    has_floats: bool,
) -> Written {
    Writer { out, site, give_up, has_floats }.formula(formula, 0)
}

impl Writer<'_> {
    /// `depth` temporaries are in use.
    fn formula(&mut self, formula: &Formula, depth: usize) -> Written {
        match formula.node() {
            Node::Constant(value) => self.out.mov(rax, *value),
            Node::Register(number) => self.register(*number),
            Node::Load(address, size) => self.formula(address, depth).and_then(|()| self.load(*size)),
            Node::Unary(operator, inner) => self.formula(inner, depth).and_then(|()| self.unary(*operator)),
            Node::Binary(operator, left, right) if depth < Frame::DEPTH => {
                if let Some(value) = right.constant() {
                    self.formula(left, depth)?;
                    self.out.mov(rcx, value)?;
                } else {
                    self.formula(right, depth)?;
                    self.out.mov(rsp + (Frame::TEMPORARIES + 8 * depth), rax)?;
                    self.formula(left, depth + 1)?;
                    self.out.mov(rcx, rsp + (Frame::TEMPORARIES + 8 * depth))?;
                }
                self.binary(*operator)
            }
            Node::Choice([test, then, otherwise]) => {
                let (mut other, mut end) = (self.out.create_label(), self.out.create_label());
                self.formula(test, depth)?;
                self.out.test(rax, rax)?;
                self.out.jz(other)?;
                self.formula(then, depth)?;
                self.out.jmp(end)?;
                self.out.set_label(&mut other)?;
                self.formula(otherwise, depth)?;
                // An instruction can have only one label.
                self.out.set_label(&mut end)?;
                self.out.nop()
            }
            _ => self.out.jmp(self.give_up),
        }
    }

    /// As it was at the site.
    fn register(&mut self, number: u16) -> Written {
        if let Some(index) = Frame::GENERAL.iter().position(|own| own.1 == number) {
            return self.out.mov(rax, rsp + 8 * index);
        }
        match (number, usize::from(number)) {
            (abi::STACK_POINTER, _) => self.out.lea(rax, rsp + Frame::SIZE),
            (abi::PROGRAM_COUNTER, _) => self.out.mov(rax, self.site),
            (abi::THREAD_POINTER, _) => self.out.mov(rax, qword_ptr(0).fs()),
            (_, index @ 0..=15) => self.out.mov(rax, GENERAL[index]),
            (_, index @ 17..19) if self.has_floats => {
                self.out.mov(rax, rsp + (Frame::VECTORS + 16 * (index - 17)))
            }
            (_, index @ 17..33) => self.out.movq(rax, VECTORS[index - 17]),
            _ => self.out.jmp(self.give_up),
        }
    }

    fn load(&mut self, size: u8) -> Written {
        self.out.cmp(rax, LOWEST_ADDRESS)?;
        self.out.jb(self.give_up)?;
        match size {
            1 => self.out.movzx(eax, byte_ptr(rax)),
            2 => self.out.movzx(eax, word_ptr(rax)),
            4 => self.out.mov(eax, dword_ptr(rax)),
            _ => self.out.mov(rax, qword_ptr(rax)),
        }
    }

    fn unary(&mut self, operator: Unary) -> Written {
        let out = &mut *self.out;
        if let Unary::Extend { bits, is_signed } = operator {
            let spare = 64 - u32::from(bits);
            out.shl(rax, spare)?;
            return if is_signed { out.sar(rax, spare) } else { out.shr(rax, spare) };
        }
        out.movq(xmm0, rax)?;
        match operator {
            Unary::FloatOfSigned => out.cvtsi2sd(xmm0, rax)?,
            Unary::FloatOfSingle => out.cvtss2sd(xmm0, xmm0)?,
            Unary::SquareRoot => out.sqrtsd(xmm0, xmm0)?,
            Unary::SingleOfFloat => out.cvtsd2ss(xmm0, xmm0)?,
            _ => {
                // What is out of range becomes the one number from which 1 cannot be taken.
                out.cvttsd2si(rax, xmm0)?;
                out.cmp(rax, 1)?;
                return out.jo(self.give_up);
            }
        }
        out.movq(rax, xmm0)
    }

    /// The right operand is in `rcx`.
    fn binary(&mut self, operator: Binary) -> Written {
        let out = &mut *self.out;
        match operator {
            Binary::Add => out.add(rax, rcx),
            Binary::Subtract => out.sub(rax, rcx),
            Binary::Multiply => out.imul_2(rax, rcx),
            Binary::And => out.and(rax, rcx),
            Binary::Or => out.or(rax, rcx),
            Binary::Xor => out.xor(rax, rcx),
            Binary::Divide { is_signed } => self.divide(is_signed),
            Binary::Remainder { is_signed } => self.divide(is_signed).and_then(|()| self.out.mov(rax, rdx)),
            Binary::ShiftLeft | Binary::ShiftRight { .. } => {
                out.cmp(rcx, 64)?;
                out.jae(self.give_up)?;
                match operator {
                    Binary::ShiftLeft => out.shl(rax, cl),
                    Binary::ShiftRight { is_signed: true } => out.sar(rax, cl),
                    _ => out.shr(rax, cl),
                }
            }
            Binary::Equal | Binary::Less { .. } => {
                out.cmp(rax, rcx)?;
                match operator {
                    Binary::Equal => out.sete(al)?,
                    Binary::Less { is_signed: true } => out.setl(al)?,
                    _ => out.setb(al)?,
                }
                out.movzx(eax, al)
            }
            Binary::Float(operator) => self.of_floats(operator),
        }
    }

    /// It gives up on the divisors that can fault, which are 0 and -1.
    fn divide(&mut self, is_signed: bool) -> Written {
        let out = &mut *self.out;
        out.lea(rdx, rcx + 1)?;
        out.cmp(rdx, 1)?;
        out.jbe(self.give_up)?;
        if is_signed {
            out.cqo().and_then(|()| out.idiv(rcx))
        } else {
            out.xor(edx, edx).and_then(|()| out.div(rcx))
        }
    }

    fn of_floats(&mut self, operator: Float) -> Written {
        let out = &mut *self.out;
        out.movq(xmm0, rax)?;
        out.movq(xmm1, rcx)?;
        match operator {
            Float::Add => out.addsd(xmm0, xmm1),
            Float::Subtract => out.subsd(xmm0, xmm1),
            Float::Multiply => out.mulsd(xmm0, xmm1),
            Float::Divide => out.divsd(xmm0, xmm1),
            Float::Equal => out.cmpeqsd(xmm0, xmm1),
            Float::Less => out.cmpltsd(xmm0, xmm1),
            Float::LessOrEqual => out.cmplesd(xmm0, xmm1),
        }?;
        out.movq(rax, xmm0)?;
        if matches!(operator, Float::Equal | Float::Less | Float::LessOrEqual) {
            out.and(eax, 1)
        } else {
            Ok(())
        }
    }
}
