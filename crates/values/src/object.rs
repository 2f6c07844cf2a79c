//! A typed thing in a process. Memory is read only when its contents are needed.

use std::rc::Rc;

use anyhow::{Context as _, Result, bail};
use symbols::{
    Absent, Array, FileAddress, Machine, Member, OptimizedOut, Piece, Setting, Source, Storage, Type,
    TypeKind, TypeRef, Variable,
};

use crate::snapshot::SnapshotPart;
use crate::{Builtin, Context, type_name};

/// The largest value that is copied out of a process as a whole.
const COPY_LIMIT: u64 = 1 << 20;

#[derive(Clone)]
pub struct Object {
    pub ty: TypeRef,
    pub home: Home,
    contents: Contents,
    /// Set if it was reached through a convenience variable or a history value.
    pub(crate) snapshot: Option<SnapshotPart>,
}

/// Where an assignment would go.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Nowhere,
    Memory(u64),
    BitField { address: u64, skip: u8, bits: u8 },
    Register(u16),
}

#[derive(Clone)]
enum Contents {
    AtHome,
    Held(Rc<[u8]>),
    /// The bytes that are optimised out are `None`.
    Partial(Vec<Option<u8>>),
    Gone,
    /// Why a Fortran variable has no value now.
    Absent(&'static str),
    /// A pointer that the optimiser has done away with, and its target.
    Synthetic(Box<Object>),
}

/// Memory with no frame, which is all that a descriptor needs.
pub(crate) struct Memory<'a>(pub &'a dyn Context);

impl Machine for Memory<'_> {
    fn register(&self, _: u16) -> Result<u128> {
        bail!(OptimizedOut)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.0.read(address, into)
    }

    fn relocate(&self, address: FileAddress) -> u64 {
        address.0
    }
}

impl Object {
    pub fn at(ty: TypeRef, address: u64) -> Self {
        Self { ty, home: Home::Memory(address), contents: Contents::AtHome, snapshot: None }
    }

    pub fn from_bytes(ty: TypeRef, bytes: &[u8]) -> Self {
        match ty.size().and_then(|size| bytes.get(..usize::try_from(size).ok()?)) {
            Some(bytes) => {
                Self { contents: Contents::Held(bytes.into()), ty, home: Home::Nowhere, snapshot: None }
            }
            None => Self::gone(ty),
        }
    }

    /// The value of this type that has the low bits of `bits`.
    pub fn from_bits(ty: TypeRef, bits: u128) -> Self {
        Self::from_bytes(ty, &bits.to_le_bytes())
    }

    pub fn integer(builtin: Builtin, value: i128) -> Self {
        Self::from_bits(builtin.ty(), value as u128)
    }

    pub fn gone(ty: TypeRef) -> Self {
        Self { ty, home: Home::Nowhere, contents: Contents::Gone, snapshot: None }
    }

    pub fn absent(ty: TypeRef, why: &'static str) -> Self {
        Self { ty, home: Home::Nowhere, contents: Contents::Absent(why), snapshot: None }
    }

    fn synthetic(ty: TypeRef, target: Self) -> Self {
        Self { ty, home: Home::Nowhere, contents: Contents::Synthetic(target.into()), snapshot: None }
    }

    pub fn void() -> Self {
        Self::from_bits(Type::void(), 0)
    }

    pub fn living_in(self, home: Home) -> Self {
        Self { home, ..self }
    }

    pub fn with_type(self, ty: TypeRef) -> Self {
        Self { ty, ..self }
    }

    /// A variable as it is in a frame that is executing `address`.
    pub fn of_variable(variable: &Variable, frame: &dyn Machine, address: FileAddress) -> Result<Self> {
        Self::within(variable, frame, address, true)
    }

    fn within(variable: &Variable, frame: &dyn Machine, pc: FileAddress, follows: bool) -> Result<Self> {
        if variable.is_misdescribed() {
            bail!("the compiler does not describe the type of `{}`", variable.name);
        }
        let ty = variable.ty();
        // gfortran 12 does this for an assumed-shape array of assumed-length strings.
        if ty.name.is_none()
            && ty.as_record().is_some_and(|record| record.is_fortran() && record.members().is_none())
        {
            bail!("the compiler does not describe the type of `{}`", variable.name);
        }
        let sized =
            || ty.settled(Setting { frame, pc, object: None }).ok().flatten().map_or(ty.clone(), |own| own.0);
        let pieces = match variable.storage_at(pc) {
            Storage::Gone => return Ok(Self::gone(sized())),
            Storage::Constant(bytes) => return Ok(Self::from_bytes(sized(), bytes)),
            Storage::Located(expression) => expression.locate(frame),
        };
        let found = pieces.and_then(|pieces| match &pieces[..] {
            [Piece { bits: None, source: Source::Memory(0), .. }] if variable.is_optional() => {
                Ok(Self::absent(ty.clone(), "not present"))
            }
            [Piece { bits: None, source: Source::Memory(address), .. }] => {
                Self::at(ty.clone(), *address).settled_in(frame, pc)
            }
            [Piece { bits: None, source: Source::SyntheticPointer(Some(whole), offset), .. }] if follows => {
                let (TypeKind::Pointer(target) | TypeKind::Reference(target)) = &ty.bare().kind else {
                    bail!(OptimizedOut)
                };
                let target = Self::within(whole, frame, pc, false)?.part(target.clone(), *offset as u64);
                Ok(Self::synthetic(ty.clone(), target))
            }
            _ => Self::assemble(&sized(), &pieces, frame),
        });
        found.or_else(|error| match error.is::<OptimizedOut>() {
            true => Ok(Self::gone(sized())),
            false => error.downcast().map(|Absent(why)| Self::absent(sized(), why)),
        })
    }

    /// The elements in the place of a descriptor.
    pub(crate) fn settled(self, context: &dyn Context) -> Result<Self> {
        if matches!(self.ty.bare().kind, TypeKind::Dynamic(_)) {
            self.settled_in(&Memory(context), FileAddress(0))
        } else {
            Ok(self)
        }
    }

    fn settled_in(self, frame: &dyn Machine, pc: FileAddress) -> Result<Self> {
        let Some(address) = self.address() else { return Ok(Self::gone(self.ty)) };
        match self.ty.settled(Setting { frame, pc, object: Some(address) }) {
            Ok(Some((ty, data))) => Ok(Self::at(ty, data.unwrap_or(address))),
            Ok(None) => Ok(self),
            Err(error) => error.downcast().map(|Absent(why)| Self::absent(self.ty, why)),
        }
    }

    fn assemble(ty: &TypeRef, pieces: &[Piece], frame: &dyn Machine) -> Result<Self> {
        let size = ty.size().filter(|&size| size <= COPY_LIMIT).ok_or(OptimizedOut)? as usize;
        let (mut bytes, mut known_bits, mut position) = (vec![0u8; size], vec![0u8; size], 0);
        for piece in pieces {
            let count = piece.bits.unwrap_or(u64::MAX).min((size * 8 - position) as u64) as usize;
            let skip = piece.skip_bits.min(COPY_LIMIT) as usize;
            let source = match &piece.source {
                Source::Bytes(bytes) => bytes.clone(),
                Source::Register(number) => match frame.register(*number) {
                    Err(error) if error.is::<OptimizedOut>() => Vec::new(),
                    value => value?.to_le_bytes().to_vec(),
                },
                Source::Memory(address) => {
                    let mut bytes = vec![0; (skip + count).div_ceil(8)];
                    frame.read(*address, &mut bytes)?;
                    bytes
                }
                Source::Missing | Source::SyntheticPointer(..) => Vec::new(),
            };
            for (to, from) in (position..position + count).zip(skip..source.len() * 8) {
                bytes[to / 8] |= (source[from / 8] >> (from % 8) & 1) << (to % 8);
                known_bits[to / 8] += 1;
            }
            position += count;
        }
        let home = match pieces {
            [Piece { bits: None, source: Source::Register(number), .. }] => Home::Register(*number),
            _ => Home::Nowhere,
        };
        let known = bytes.into_iter().zip(known_bits).map(|(byte, bits)| (bits == 8).then_some(byte));
        Ok(Self { ty: ty.clone(), home, contents: Contents::of(known.collect()), snapshot: None })
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.contents, Contents::Gone)
    }

    pub fn why_absent(&self) -> Option<&'static str> {
        if let Contents::Absent(why) = self.contents { Some(why) } else { None }
    }

    /// Fails for what has no value at all.
    pub(crate) fn check_present(&self) -> Result<()> {
        match self.contents {
            Contents::Gone => bail!(OptimizedOut),
            Contents::Absent(why) => bail!(Absent(why)),
            _ => Ok(()),
        }
    }

    pub(crate) fn synthetic_target(&self) -> Option<&Self> {
        if let Contents::Synthetic(target) = &self.contents { Some(target) } else { None }
    }

    /// Whether reading it reads the process.
    pub(crate) fn is_at_home(&self) -> bool {
        matches!(self.contents, Contents::AtHome)
    }

    pub fn address(&self) -> Option<u64> {
        if let Home::Memory(address) = self.home { Some(address) } else { None }
    }

    pub fn size(&self) -> Result<u64> {
        if let Some(why) = self.why_absent() {
            bail!(Absent(why));
        }
        if let TypeKind::Unsupported(what) = self.ty.bare().kind {
            bail!("cannot read a {what}");
        }
        self.ty.size().with_context(|| format!("the size of {} is not known", type_name(&self.ty)))
    }

    /// Reads a part of the contents.
    pub(crate) fn read(&self, context: &dyn Context, offset: u64, into: &mut [u8]) -> Result<()> {
        let range = offset as usize..(offset as usize).saturating_add(into.len());
        match (&self.contents, self.home) {
            (Contents::AtHome, Home::Memory(address)) => context.read(address.wrapping_add(offset), into)?,
            (Contents::Held(bytes), _) => into.copy_from_slice(bytes.get(range).ok_or(OptimizedOut)?),
            (Contents::Partial(bytes), _) => {
                let part: Option<Vec<_>> = bytes.get(range).and_then(|part| part.iter().copied().collect());
                into.copy_from_slice(&part.ok_or(OptimizedOut)?);
            }
            _ => self.check_present().and(Err(OptimizedOut.into()))?,
        }
        Ok(())
    }

    /// Those of an array come without the gaps between its elements.
    pub fn bytes(&self, context: &dyn Context) -> Result<Vec<u8>> {
        let size = Some(self.size()?).filter(|&size| size <= COPY_LIMIT);
        let mut bytes = vec![0; size.context("the value is above the limit of 1 MiB for a copy")? as usize];
        match self.ty.as_array().filter(|array| !array.is_dense() && !bytes.is_empty()) {
            Some(Array { count: Some(count), .. }) => {
                let each = bytes.len() / *count as usize;
                for (position, place) in (0..).zip(bytes.chunks_mut(each)) {
                    place.copy_from_slice(&self.element(position)?.bytes(context)?);
                }
            }
            _ => self.read(context, 0, &mut bytes)?,
        }
        Ok(bytes)
    }

    /// The contents of a scalar, widened with zeros.
    pub fn bits(&self, context: &dyn Context) -> Result<u128> {
        let mut bytes = [0; 16];
        let size = if self.is_gone() { 0 } else { self.size()? as usize };
        self.read(context, 0, bytes.get_mut(..size).context("the number is wider than 128 bits")?)?;
        Ok(u128::from_le_bytes(bytes))
    }

    /// A copy that keeps today's contents. A huge value stays where it is.
    pub fn frozen(&self, context: &dyn Context) -> Self {
        let is_code = matches!(self.ty.bare().kind, TypeKind::Function { .. });
        match self.bytes(context) {
            Ok(bytes) if self.ty.as_array().is_some_and(|array| !array.is_dense()) => {
                Self::from_bytes(dense(&self.ty), &bytes)
            }
            Ok(bytes) if !is_code => Self { contents: Contents::Held(bytes.into()), ..self.clone() },
            _ => self.clone(),
        }
    }

    /// As [`Object::frozen`], of the most derived object, whose other members would otherwise be read afresh.
    pub(crate) fn frozen_whole(&self, context: &dyn Context) -> Self {
        let whole = self.is_at_home().then(|| self.most_derived(context)).flatten();
        whole.as_ref().unwrap_or(self).frozen(context)
    }

    /// The same object with other contents.
    pub(crate) fn with_bytes(self, bytes: &[u8]) -> Self {
        Self { contents: Contents::Held(bytes.into()), ..self }
    }

    /// As [`Object::frozen`], for keeping long. A string's characters lie outside it, so it becomes an array of them.
    pub fn keepsake(&self, context: &dyn Context) -> Self {
        let is_reference = matches!(self.ty.bare().kind, TypeKind::Reference(_));
        if is_reference || matches!(self.ty.bare().kind, TypeKind::Association(_)) {
            let referent = self.clone().referent(context).ok().filter(|referent| referent.is_at_home());
            return match referent.map(|referent| referent.frozen_whole(context)) {
                Some(copy) if is_reference => Self::synthetic(self.ty.clone(), copy),
                Some(copy) => copy,
                None => self.frozen(context),
            };
        }
        let Ok(Some(crate::containers::View::Text(text))) = crate::containers::view(self, context) else {
            return self.frozen_whole(context);
        };
        let copy = text.ty.as_array().zip(text.bytes(context).ok()).and_then(|(array, bytes)| {
            Some(Self::from_bytes(
                Type::array_of(array.element.clone(), array.count? + 1),
                &[&bytes[..], &[0; 4]].concat(),
            ))
        });
        copy.unwrap_or_else(|| self.clone())
    }

    /// The part of this type that lies `offset` bytes in.
    pub(crate) fn part(&self, ty: TypeRef, offset: u64) -> Self {
        if let Some(why) = self.why_absent() {
            return Self::absent(ty, why);
        }
        let home = self.address().map_or(Home::Nowhere, |address| Home::Memory(address.wrapping_add(offset)));
        let range = ty.size().and_then(|size| Some(offset as usize..offset.checked_add(size)? as usize));
        let held = range.and_then(|range| match &self.contents {
            Contents::Held(bytes) => Some(Contents::Held(bytes.get(range)?.into())),
            Contents::Partial(bytes) => Some(Contents::of(bytes.get(range)?.to_vec())),
            _ => None,
        });
        let otherwise = if home == Home::Nowhere { Contents::Gone } else { Contents::AtHome };
        let is_stored = held.is_some() && ty.size() > Some(0);
        let snapshot = self.snapshot.as_ref().map(|whole| whole.narrow(is_stored.then_some(offset)));
        Self { ty, home, contents: held.unwrap_or(otherwise), snapshot }
    }

    /// A dense copy of the section of this type that begins `offset` bytes into a held value.
    pub(crate) fn gathered(&self, ty: &TypeRef, offset: i64) -> Result<Self> {
        fn gather(from: &[u8], ty: &Type, offset: i64, into: &mut Vec<u8>) -> Option<()> {
            match ty.as_array() {
                Some(array) => (0..array.count? as i64)
                    .try_for_each(|at| gather(from, &array.element, offset + at * array.step()?, into)),
                None => from
                    .get(usize::try_from(offset).ok()?..)?
                    .get(..ty.size()? as usize)
                    .map(|bytes| into.extend(bytes)),
            }
        }
        let (Contents::Held(held), mut bytes) = (&self.contents, Vec::new()) else { bail!(OptimizedOut) };
        gather(held, ty, offset, &mut bytes).ok_or(OptimizedOut)?;
        Ok(Self::from_bytes(dense(ty), &bytes))
    }

    /// Of an array, counted from 0.
    pub fn element(&self, position: u64) -> Result<Self> {
        let array = self.ty.as_array().context("the value is no array")?;
        let step = array
            .step()
            .with_context(|| format!("the size of {} is not known", type_name(&array.element)))?;
        Ok(self.part(array.element.clone(), position.wrapping_mul(step as u64)))
    }

    pub(crate) fn member(&self, member: &Member, context: &dyn Context) -> Result<Self> {
        if self.is_gone() {
            return Ok(Self::gone(member.ty.clone()));
        }
        let Some(offset) = member.offset_bits else {
            let (place, address) =
                (member.virtual_place.context("the member's place is not known")?, self.place_in_memory()?);
            let offset = place.number(&Memory(context), Some(address))?.wrapping_sub(address);
            return Ok(self.part(member.ty.clone(), offset));
        };
        let Some(bits) = member.bits else {
            let ty =
                crate::fortran::deferred_string(self, member, context).unwrap_or_else(|| member.ty.clone());
            return self.part(ty, offset / 8).settled(context);
        };
        let (skip, bits) = ((offset % 8) as u8, bits.clamp(1, 120) as u8);
        let mut bytes = [0; 16];
        self.read(context, offset / 8, &mut bytes[..usize::from(skip + bits).div_ceil(8)])?;
        let value = extend(u128::from_le_bytes(bytes) >> skip, bits.into(), member.ty.is_signed());
        let home = |address: u64| Home::BitField { address: address.wrapping_add(offset / 8), skip, bits };
        Ok(Self {
            home: self.address().map_or(Home::Nowhere, home),
            snapshot: self.snapshot.as_ref().map(|whole| whole.narrow_to_bit_field(offset / 8, skip, bits)),
            ..Self::from_bits(member.ty.clone(), value as u128)
        })
    }

    /// Stores `value`, which has this object's type, and gives the object as it is then.
    pub(crate) fn assign(&self, value: &Self, context: &dyn Context) -> Result<Self> {
        if let Some(part) = &self.snapshot {
            return part.assign(value, context);
        }
        match self.home {
            Home::Memory(_) if self.ty.as_array().is_some_and(|array| !array.is_dense()) => {
                let count = self.ty.as_array().and_then(|array| array.count).unwrap_or(0);
                (0..count).try_for_each(|position| {
                    self.element(position)?.assign(&value.element(position)?, context).map(drop)
                })?;
                return Ok(self.clone());
            }
            Home::Memory(address) => context.write(address, &value.bytes(context)?)?,
            Home::Register(number) => context.set_register(number, value.bits(context)?)?,
            Home::BitField { address, skip, bits } => {
                let (mut bytes, count) = ([0; 16], usize::from(skip + bits).div_ceil(8));
                context.read(address, &mut bytes[..count])?;
                let (mask, new) = (((1u128 << bits) - 1) << skip, value.bits(context)?);
                context.write(
                    address,
                    &(u128::from_le_bytes(bytes) & !mask | new << skip & mask).to_le_bytes()[..count],
                )?;
                return Ok(Self::from_bits(
                    self.ty.clone(),
                    extend(new, bits.into(), self.ty.is_signed()) as u128,
                ));
            }
            Home::Nowhere => {
                self.check_present()?;
                bail!("the left side has no place in memory or in a register, so it cannot be changed")
            }
        }
        Ok(Self { home: self.home, snapshot: None, ..value.frozen(context) })
    }
}

impl Contents {
    fn of(bytes: Vec<Option<u8>>) -> Self {
        match bytes.iter().copied().collect::<Option<_>>() {
            Some(whole) => Self::Held(whole),
            None if bytes.iter().all(Option::is_none) => Self::Gone,
            None => Self::Partial(bytes),
        }
    }
}

/// The number that the low `bits` bits of `raw` stand for.
pub(crate) fn extend(raw: u128, bits: u64, signed: bool) -> i128 {
    let spare = 128 - bits.clamp(1, 128);
    if signed { (raw << spare) as i128 >> spare } else { (raw << spare >> spare) as i128 }
}

/// The type of a copy, whose elements follow each other.
pub(crate) fn dense(ty: &TypeRef) -> TypeRef {
    ty.as_array().map_or(ty.clone(), |array| {
        Array { element: dense(&array.element), stride: None, ..array.clone() }.into_type()
    })
}
