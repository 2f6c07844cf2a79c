//! DWARF expressions, evaluated against whatever can supply registers and memory.

use anyhow::{Context, Result, bail};
use gimli::{EvaluationResult as Needs, Location, UnitOffset, Value, ValueType, constants as dw};

use super::Unit;
use super::entry::Attribute;
use crate::{FileAddress, Parameter, Reader, Variable};

/// Ends an expression that loops for ever.
const OPERATION_LIMIT: u32 = 10_000;

/// The error for a value that no longer exists anywhere.
#[derive(Debug)]
pub struct OptimizedOut;

impl std::fmt::Display for OptimizedOut {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("value has been optimized out")
    }
}

impl std::error::Error for OptimizedOut {}

/// One frame of a process, as an expression sees it.
pub trait Machine {
    /// By its DWARF number. A register whose value in this frame is lost gives [`OptimizedOut`].
    fn register(&self, number: u16) -> Result<u128>;
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    /// Where an address of the expression's own module lies in the process.
    fn relocate(&self, address: FileAddress) -> u64;

    fn frame_base(&self) -> Result<u64> {
        bail!(OptimizedOut)
    }

    fn frame_address(&self) -> Result<u64> {
        bail!(OptimizedOut)
    }

    fn thread_local(&self, _offset: u64) -> Result<u64> {
        bail!("a thread-local variable needs a thread")
    }

    /// What the caller passed.
    fn entry_value(&self, _parameter: Parameter) -> Result<u64> {
        bail!(OptimizedOut)
    }

    fn read_word(&self, address: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }
}

/// A part of a value, or all of it if `bits` is absent.
pub struct Piece {
    pub bits: Option<u64>,
    /// How many bits of the source come before the piece.
    pub skip_bits: u64,
    pub source: Source,
}

pub enum Source {
    Memory(u64),
    Register(u16),
    Bytes(Vec<u8>),
    /// A pointer to so many bytes into a variable that has no address.
    SyntheticPointer(Option<Box<Variable>>, i64),
    Missing,
}

#[derive(Clone, Copy)]
pub struct Expression {
    pub(super) bytes: gimli::Expression<Reader>,
    pub(super) encoding: gimli::Encoding,
    pub(super) unit: Option<&'static Unit>,
    /// The address of the descriptor that it is about.
    object: Option<u64>,
}

impl Expression {
    pub(crate) fn standalone(bytes: gimli::Expression<Reader>, encoding: gimli::Encoding) -> Self {
        Self { bytes, encoding, unit: None, object: None }
    }

    pub(super) fn in_unit(unit: &'static Unit, bytes: gimli::Expression<Reader>) -> Self {
        Self { bytes, encoding: unit.raw.encoding(), unit: Some(unit), object: None }
    }

    /// The expression that a single location or a location list gives for `address`.
    pub(super) fn at(unit: &'static Unit, location: Attribute, address: FileAddress) -> Option<Self> {
        let from_list = || {
            let mut entries = unit.access().attr_locations(location).ok()??.map_while(Result::ok);
            Some(entries.find(|entry| (entry.range.begin..entry.range.end).contains(&address.0))?.data)
        };
        Some(Self::in_unit(unit, location.exprloc_value().or_else(from_list)?))
    }

    pub(super) fn of_object(self, object: Option<u64>) -> Self {
        Self { object, ..self }
    }

    fn operations(&self) -> impl Iterator<Item = gimli::Operation<Reader>> {
        self.bytes.operations(self.encoding).map_while(Result::ok)
    }

    /// Whether it needs no frame.
    pub fn is_static(&self) -> bool {
        use gimli::Operation::{Address, AddressIndex, TLS};
        self.operations().any(|own| matches!(own, Address { .. } | AddressIndex { .. } | TLS))
            && !self.operations().any(|own| matches!(own, gimli::Operation::StackValue))
    }

    /// The offset from the frame base that the expression starts with.
    pub fn frame_offset(&self) -> Option<i64> {
        match self.operations().next()? {
            gimli::Operation::FrameOffset { offset } => Some(offset),
            _ => None,
        }
    }

    /// For an argument: whether the caller has passed its address.
    pub fn is_indirect(&self) -> bool {
        use gimli::Operation::{Deref, RegisterOffset};
        matches!(self.operations().last(), Some(Deref { .. } | RegisterOffset { offset: 0, .. }))
    }

    /// The register, if the expression says no more than that the value is in it.
    pub fn as_parameter(&self) -> Option<Parameter> {
        let first = self.bytes.operations(self.encoding).next().ok()??;
        matches!(first, gimli::Operation::Register { .. })
            .then(|| Parameter::parse(self.bytes, self.encoding))?
    }

    /// Evaluates it as the place of a value.
    pub fn locate(&self, machine: &dyn Machine) -> Result<Vec<Piece>> {
        if self.bytes.0.is_empty() {
            bail!(OptimizedOut);
        }
        let convert = |piece: gimli::Piece<Reader>| Piece {
            bits: piece.size_in_bits,
            skip_bits: piece.bit_offset.unwrap_or(0),
            source: match piece.location {
                Location::Empty => Source::Missing,
                Location::Register { register } => Source::Register(register.0),
                Location::Address { address } => Source::Memory(address),
                Location::Value { value } => Source::Bytes(bits_of(value).to_le_bytes().to_vec()),
                Location::Bytes { value } => Source::Bytes(value.to_vec()),
                Location::ImplicitPointer { value, byte_offset } => {
                    let entry =
                        self.unit.and_then(|unit| unit.resolve(Attribute::DebugInfoRef(value))?.read());
                    Source::SyntheticPointer(
                        entry.map(|entry| Variable::read_as(&entry, "").into()),
                        byte_offset,
                    )
                }
            },
        };
        Ok(self.run(machine, None)?.result().into_iter().map(convert).collect())
    }

    /// Evaluates it as a number, with `initial` on the stack.
    pub fn number(&self, machine: &dyn Machine, initial: Option<u64>) -> Result<u64> {
        let evaluation = self.run(machine, initial)?;
        match (evaluation.value_result(), evaluation.as_result().first().map(|piece| &piece.location)) {
            (Some(value), _) | (_, Some(&Location::Value { value })) => Ok(bits_of(value)),
            (_, Some(Location::Register { register })) => Ok(machine.register(register.0)? as u64),
            _ => bail!(OptimizedOut),
        }
    }

    fn run(&self, machine: &dyn Machine, initial: Option<u64>) -> Result<gimli::Evaluation<Reader>> {
        let mut evaluation = self.bytes.evaluation(self.encoding);
        evaluation.set_max_iterations(OPERATION_LIMIT);
        initial.inspect(|&initial| evaluation.set_initial_value(initial));
        self.object.inspect(|&object| evaluation.set_object_address(object));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.context("the debug information cannot be evaluated")? {
                Needs::Complete => return Ok(evaluation),
                Needs::RequiresMemory { address, size, base_type, .. } => {
                    let mut bytes = [0; 8];
                    machine.read(address, bytes.get_mut(..size.into()).ok_or(OptimizedOut)?)?;
                    evaluation.resume_with_memory(self.typed(base_type, u64::from_le_bytes(bytes))?)
                }
                Needs::RequiresRegister { register, base_type } => evaluation
                    .resume_with_register(self.typed(base_type, machine.register(register.0)? as u64)?),
                Needs::RequiresFrameBase => evaluation.resume_with_frame_base(machine.frame_base()?),
                Needs::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(machine.frame_address()?)
                }
                Needs::RequiresTls(offset) => evaluation.resume_with_tls(machine.thread_local(offset)?),
                Needs::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(relocate(machine, address)?)
                }
                Needs::RequiresIndexedAddress { index, relocate: is_address } => {
                    let value = self.unit.ok_or(OptimizedOut)?.access().address(index)?;
                    evaluation.resume_with_indexed_address(if is_address {
                        relocate(machine, value)?
                    } else {
                        value
                    })
                }
                Needs::RequiresBaseType(offset) => evaluation.resume_with_base_type(self.value_type(offset)?),
                Needs::RequiresEntryValue(operand) => {
                    let bits =
                        machine.entry_value(Parameter::parse(operand, self.encoding).ok_or(OptimizedOut)?)?;
                    let base_type = match operand.operations(self.encoding).last() {
                        Some(Ok(
                            gimli::Operation::RegisterOffset { base_type, .. }
                            | gimli::Operation::Deref { base_type, .. },
                        )) => base_type,
                        _ => UnitOffset(0),
                    };
                    evaluation.resume_with_entry_value(self.typed(base_type, bits)?)
                }
                Needs::RequiresParameterRef(offset) => {
                    let parameter = Parameter::Removed(self.unit.ok_or(OptimizedOut)?.at(offset).key());
                    evaluation.resume_with_parameter_ref(machine.entry_value(parameter)?)
                }
                _ => bail!(OptimizedOut),
            };
        }
    }

    fn value_type(&self, offset: UnitOffset) -> Result<ValueType> {
        if offset.0 == 0 {
            return Ok(ValueType::Generic);
        }
        let read = || {
            let entry = self.unit?.at(offset).read()?;
            let Attribute::Encoding(encoding) = entry.get(dw::DW_AT_encoding)? else { return None };
            ValueType::from_encoding(encoding, entry.number(dw::DW_AT_byte_size)?)
        };
        Ok(read().ok_or(OptimizedOut)?)
    }

    fn typed(&self, base_type: UnitOffset, bits: u64) -> Result<Value> {
        Ok(match self.value_type(base_type)? {
            ValueType::F32 => Value::F32(f32::from_bits(bits as u32)),
            ValueType::F64 => Value::F64(f64::from_bits(bits)),
            integer => Value::from_u64(integer, bits)?,
        })
    }
}

/// A linker gives address zero to what it discarded.
fn relocate(machine: &dyn Machine, address: u64) -> Result<u64> {
    Ok((address != 0).then(|| machine.relocate(FileAddress(address))).ok_or(OptimizedOut)?)
}

fn bits_of(value: Value) -> u64 {
    match value {
        Value::F32(number) => number.to_bits().into(),
        Value::F64(number) => number.to_bits(),
        integer => integer.to_u64(u64::MAX).unwrap_or_default(),
    }
}
