//! The machine code of a filter, and what each of its instructions means for a thread that stops before it.

use iced_x86::code_asm::*;
use iced_x86::{BlockEncoderOptions, Instruction};

use super::{Filter, Jump, compute};
use crate::decode;

/// Where the code keeps things, above its stack pointer.
pub struct Frame;

impl Frame {
    /// Those that it changes, with their DWARF numbers. They come first.
    pub const GENERAL: [(AsmRegister64, u16); 3] = [(rax, 0), (rcx, 2), (rdx, 1)];
    /// Two bytes: the overflow flag, and the low byte of the flags.
    pub const FLAGS: usize = 24;
    pub const VECTORS: usize = 32;
    pub const FLOAT_CONTROL: usize = 64;
    pub const TEMPORARIES: usize = 72;
    pub const DEPTH: usize = 24;
    /// It includes the red zone.
    pub const SIZE: usize = Self::TEMPORARIES + 8 * Self::DEPTH + 128;
}

/// What has to be taken from the frame. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Saved {
    Nothing,
    StackPointer,
    General,
    Flags,
    Floats,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It may as well begin again.
    Testing,
    /// It has passed unless the sign flag is set.
    Counting,
    Passed,
    /// It is about to run what stands at this address.
    Copy {
        of: u64,
        has_pushed: bool,
    },
}

pub struct Code {
    pub bytes: Vec<u8>,
    pub trap: u64,
    /// By address.
    places: Vec<(u64, Saved, Stage)>,
}

struct Writer {
    out: CodeAssembler,
    meanings: Vec<(Saved, Stage)>,
    has_floats: bool,
}

type Written = Result<(), IcedError>;

/// Round to nearest, and no traps.
const USUAL_FLOAT_CONTROL: u32 = 0x1f80;

impl Writer {
    /// Says what the instructions since the last such call mean.
    fn mean(&mut self, saved: Saved, stage: Stage) {
        self.meanings.resize(self.out.instructions().len(), (saved, stage));
    }

    fn all_saved(&self) -> Saved {
        if self.has_floats { Saved::Floats } else { Saved::Flags }
    }

    fn save(&mut self) -> Written {
        self.out.lea(rsp, rsp - Frame::SIZE)?;
        self.mean(Saved::Nothing, Stage::Testing);
        for (index, (register, _)) in Frame::GENERAL.into_iter().enumerate() {
            self.out.mov(rsp + 8 * index, register)?;
        }
        self.mean(Saved::StackPointer, Stage::Testing);
        // `popf` is slow, and would bring back the flag of a single step.
        self.out.lahf()?;
        self.out.seto(al)?;
        self.out.mov(rsp + Frame::FLAGS, ax)?;
        self.mean(Saved::General, Stage::Testing);
        if self.has_floats {
            self.out.movdqu(rsp + Frame::VECTORS, xmm0)?;
            self.out.movdqu(rsp + (Frame::VECTORS + 16), xmm1)?;
            self.out.stmxcsr(rsp + Frame::FLOAT_CONTROL)?;
            self.out.mov(dword_ptr(rsp + (Frame::FLOAT_CONTROL + 4)), USUAL_FLOAT_CONTROL)?;
            self.out.ldmxcsr(rsp + (Frame::FLOAT_CONTROL + 4))?;
            self.mean(Saved::Flags, Stage::Testing);
        }
        Ok(())
    }

    fn restore(&mut self, stage: Stage) -> Written {
        if self.has_floats {
            self.out.ldmxcsr(rsp + Frame::FLOAT_CONTROL)?;
            self.out.movdqu(xmm0, rsp + Frame::VECTORS)?;
            self.out.movdqu(xmm1, rsp + (Frame::VECTORS + 16))?;
        }
        self.out.movzx(eax, word_ptr(rsp + Frame::FLAGS))?;
        self.out.add(al, 0x7f)?;
        self.out.sahf()?;
        for (index, (register, _)) in Frame::GENERAL.into_iter().enumerate() {
            self.out.mov(register, rsp + 8 * index)?;
        }
        self.out.lea(rsp, rsp + Frame::SIZE)?;
        self.mean(self.all_saved(), stage);
        Ok(())
    }

    fn copy(&mut self, original: decode::Instruction) -> Written {
        let (mut own, of): (Instruction, _) = (original.0, original.address());
        // The encoder would take a jump to this address for one to the copy.
        own.set_ip(0);
        own.as_near_branch();
        let is_call = own.is_call_near() || own.is_call_near_indirect();
        if is_call {
            self.out.push(original.end() as i32)?;
            self.mean(Saved::Nothing, Stage::Copy { of, has_pushed: false });
            self.out.mov(dword_ptr(rsp + 4), (original.end() >> 32) as u32)?;
            own.set_code(if own.is_call_near() {
                iced_x86::Code::Jmp_rel32_64
            } else {
                iced_x86::Code::Jmp_rm64
            });
        }
        self.out.add_instruction(own)?;
        self.mean(Saved::Nothing, Stage::Copy { of, has_pushed: is_call });
        Ok(())
    }

    fn write(&mut self, filter: &Filter, jump: &Jump) -> Written {
        let [mut trap, mut miss, mut copies] = [(); 3].map(|()| self.out.create_label());
        self.out.set_prefer_short_branch(false);
        self.save()?;
        compute::write(&mut self.out, &filter.test, filter.site, trap, self.has_floats)?;
        self.out.test(rax, rax)?;
        self.out.jz(miss)?;
        if let Some(counter) = filter.counter {
            self.out.mov(rcx, counter)?;
            self.out.lock().sub(qword_ptr(rcx), 1)?;
            self.mean(self.all_saved(), Stage::Testing);
            self.out.js(trap)?;
            self.mean(self.all_saved(), Stage::Counting);
            self.restore(Stage::Passed)?;
            self.out.jmp(copies)?;
            self.mean(Saved::Nothing, Stage::Passed);
        }
        self.out.set_label(&mut trap)?;
        self.out.int3()?;
        self.out.set_label(&mut miss)?;
        self.restore(Stage::Testing)?;
        self.out.set_label(&mut copies)?;
        self.out.nop()?;
        self.mean(Saved::Nothing, Stage::Passed);
        jump.covered.iter().try_for_each(|&own| self.copy(own))?;
        let end = jump.covered[jump.covered.len() - 1].end();
        self.out.jmp(end)?;
        self.mean(Saved::Nothing, Stage::Copy { of: end, has_pushed: false });
        Ok(())
    }
}

impl Code {
    /// Nothing, if a covered instruction cannot reach its data or its target from there.
    pub fn new(filter: &Filter, jump: &Jump) -> Option<Self> {
        let has_floats = compute::has_floats(&filter.test);
        let mut writer = Writer { out: CodeAssembler::new(64).ok()?, meanings: Vec::new(), has_floats };
        writer.write(filter, jump).ok()?;
        let options =
            BlockEncoderOptions::DONT_FIX_BRANCHES | BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS;
        let encoded = writer.out.assemble_options(jump.target, options).ok()?.inner;
        let place = |(&offset, (saved, stage))| {
            (offset != u32::MAX).then(|| (jump.target + u64::from(offset), saved, stage))
        };
        let places =
            encoded.new_instruction_offsets.iter().zip(writer.meanings).map(place).collect::<Option<_>>()?;
        let trap = writer.out.instructions().iter().position(|own| own.code() == iced_x86::Code::Int3)?;
        let trap = jump.target + u64::from(encoded.new_instruction_offsets[trap]);
        Some(Self { bytes: encoded.code_buffer, trap, places })
    }

    pub fn meaning(&self, pc: u64) -> Option<(Saved, Stage)> {
        let (_, saved, stage) = self.places[self.places.binary_search_by_key(&pc, |own| own.0).ok()?];
        Some((saved, stage))
    }

    /// Where a covered instruction runs.
    pub fn copy_of(&self, address: u64) -> Option<u64> {
        Some(self.places.iter().find(|own| own.2 == Stage::Copy { of: address, has_pushed: false })?.0)
    }
}
