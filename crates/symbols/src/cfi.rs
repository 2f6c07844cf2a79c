//! Call frame information: how to get from a frame to its caller.

use std::sync::OnceLock;

use anyhow::Result;
use formula::Formula;
use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, RegisterRule, UnwindSection};

use crate::elf::image::Image;
use crate::{Anchors, Expression, FileAddress, Machine, Memo, Reader, leak, reader};

type Description = gimli::FrameDescriptionEntry<Reader>;

/// What holds at one address.
pub struct UnwindRule {
    frame_address: FrameRule,
    registers: Vec<(u16, Rule)>,
    /// The frame is the kernel's return path from a signal handler, so its caller made no call.
    pub is_signal_frame: bool,
    /// Where the code that the rule describes begins.
    pub function_start: FileAddress,
}

enum FrameRule {
    Register(u16, i64),
    Computed(Expression),
}

enum Rule {
    Lost,
    Unchanged,
    SavedAt(i64),
    Equals(i64),
    In(u16),
    SavedAtComputed(Expression),
    EqualsComputed(Expression),
}

/// What a register holds in the caller.
pub enum CallerValue {
    /// On purpose there is none. For the return address, this marks the outermost frame.
    Undefined,
    Known(u64),
    Unreadable,
}

impl UnwindRule {
    /// The canonical frame address: the stack pointer of the caller before its call.
    pub fn frame_address(&self, frame: &dyn Machine) -> Result<u64> {
        match &self.frame_address {
            FrameRule::Register(number, offset) => {
                Ok((frame.register(*number)? as u64).wrapping_add_signed(*offset))
            }
            FrameRule::Computed(expression) => expression.number(frame, None),
        }
    }

    pub fn frame_address_formula(&self, anchors: &Anchors) -> Formula {
        match &self.frame_address {
            FrameRule::Register(number, offset) => Formula::register(*number).plus(*offset as u64),
            FrameRule::Computed(expression) => expression.formula(anchors, None),
        }
    }

    /// The frame's address and the registers that it has saved, if the rule is so plain.
    pub fn formulas(
        &self,
        register: impl Fn(u16) -> Option<Formula>,
    ) -> Option<(Formula, Vec<(u16, Formula)>)> {
        let FrameRule::Register(number, offset) = self.frame_address else { return None };
        let frame_address = register(number)?.plus(offset as u64);
        let saved = self.registers.iter().map(|(number, rule)| {
            let Rule::SavedAt(offset) = *rule else { return None };
            Some((*number, frame_address.clone().plus(offset as u64).load(8)))
        });
        saved.collect::<Option<_>>().map(|saved| (frame_address, saved))
    }

    /// The registers that the rule speaks of, by their DWARF numbers.
    pub fn caller_registers(
        &self,
        frame: &dyn Machine,
        cfa: u64,
    ) -> impl Iterator<Item = (u16, CallerValue)> {
        self.registers.iter().map(move |(number, rule)| {
            let value = match rule {
                Rule::Lost => return (*number, CallerValue::Undefined),
                Rule::Unchanged => frame.register(*number).map(|value| value as u64),
                Rule::In(other) => frame.register(*other).map(|value| value as u64),
                Rule::SavedAt(offset) => frame.read_word(cfa.wrapping_add_signed(*offset)),
                Rule::Equals(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Rule::SavedAtComputed(place) => {
                    place.number(frame, Some(cfa)).and_then(|at| frame.read_word(at))
                }
                Rule::EqualsComputed(value) => value.number(frame, Some(cfa)),
            };
            (*number, value.map_or(CallerValue::Unreadable, CallerValue::Known))
        })
    }
}

pub struct UnwindTables {
    bases: BaseAddresses,
    vendor: gimli::Vendor,
    eh_frame: EhFrame<Reader>,
    header: Option<gimli::ParsedEhFrameHdr<Reader>>,
    /// Static programs have no search table.
    eh_frame_index: OnceLock<Vec<Description>>,
    debug_frame: OnceLock<(DebugFrame<Reader>, Vec<Description>)>,
    rules: Memo<FileAddress, Option<&'static UnwindRule>>,
}

impl UnwindTables {
    pub fn new(image: &Image) -> Self {
        let start = |name| image.section_range(name).map_or(0, |range| range.start.0);
        let bases = BaseAddresses::default()
            .set_eh_frame(start(".eh_frame"))
            .set_eh_frame_hdr(start(".eh_frame_hdr"))
            .set_text(start(".text"));
        // AArch64 has given one of the operations a meaning of its own.
        let vendor = if image.is_aarch64() { gimli::Vendor::AArch64 } else { gimli::Vendor::Default };
        let mut eh_frame = EhFrame::from(reader(image.section(".eh_frame")));
        eh_frame.set_vendor(vendor);
        Self {
            vendor,
            eh_frame,
            header: gimli::EhFrameHdr::from(reader(image.section(".eh_frame_hdr"))).parse(&bases, 8).ok(),
            bases,
            eh_frame_index: OnceLock::new(),
            debug_frame: OnceLock::new(),
            rules: Memo::default(),
        }
    }

    pub fn rule_at(
        &self,
        address: FileAddress,
        debug_frame: impl FnOnce() -> &'static [u8],
    ) -> Option<&'static UnwindRule> {
        self.rules.get(address, || {
            let from_eh_frame =
                self.in_eh_frame(address).and_then(|found| self.rule(&self.eh_frame, &found, address));
            let rule = from_eh_frame.or_else(|| {
                let (section, index) = self.debug_frame.get_or_init(|| {
                    let mut section = DebugFrame::from(reader(debug_frame()));
                    section.set_vendor(self.vendor);
                    (section, self.index(&section))
                });
                self.rule(section, search(index, address)?, address)
            });
            rule.map(leak)
        })
    }

    fn in_eh_frame(&self, address: FileAddress) -> Option<Description> {
        match self.header.as_ref().and_then(|header| header.table()) {
            Some(table) => {
                table.fde_for_address(&self.eh_frame, &self.bases, address.0, EhFrame::cie_from_offset).ok()
            }
            None => search(self.eh_frame_index.get_or_init(|| self.index(&self.eh_frame)), address).cloned(),
        }
    }

    fn index<S: UnwindSection<Reader>>(&self, section: &S) -> Vec<Description> {
        let (mut index, mut entries) = (Vec::new(), section.entries(&self.bases));
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                index.extend(partial.parse(S::cie_from_offset));
            }
        }
        index.sort_by_key(Description::initial_address);
        index
    }

    fn rule(
        &self,
        section: &impl UnwindSection<Reader>,
        found: &Description,
        at: FileAddress,
    ) -> Option<UnwindRule> {
        let mut context = gimli::UnwindContext::new();
        let row = found.unwind_info_for_address(section, &self.bases, &mut context, at.0).ok()?;
        let expression = |stored: &gimli::UnwindExpression<usize>| {
            Some(Expression::standalone(stored.get(section).ok()?, found.cie().encoding()))
        };
        let frame_address = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => FrameRule::Register(register.0, *offset),
            CfaRule::Expression(stored) => FrameRule::Computed(expression(stored)?),
        };
        let convert = |rule: &RegisterRule<usize>| match rule {
            RegisterRule::SameValue => Some(Rule::Unchanged),
            RegisterRule::Offset(offset) => Some(Rule::SavedAt(*offset)),
            RegisterRule::ValOffset(offset) => Some(Rule::Equals(*offset)),
            RegisterRule::Register(other) => Some(Rule::In(other.0)),
            RegisterRule::Expression(stored) => expression(stored).map(Rule::SavedAtComputed),
            RegisterRule::ValExpression(stored) => expression(stored).map(Rule::EqualsComputed),
            _ => None,
        };
        Some(UnwindRule {
            frame_address,
            registers: row
                .registers()
                .map(|(number, rule)| (number.0, convert(rule).unwrap_or(Rule::Lost)))
                .collect(),
            is_signal_frame: found.is_signal_trampoline(),
            function_start: FileAddress(found.initial_address()),
        })
    }
}

fn search(index: &[Description], address: FileAddress) -> Option<&Description> {
    let before = &index[..index.partition_point(|entry| entry.initial_address() <= address.0)];
    before.last().filter(|entry| entry.contains(address.0))
}
