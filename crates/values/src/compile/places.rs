//! Members, elements and targets, as formulas.

use formula::{Binary, Formula};
use symbols::{Anchors, ArrayStyle, Extent, Place, Type, TypeKind, TypeRef};

use super::numbers::Number;
use crate::arithmetic::is_promoted_field;
use crate::classes::member_path;
use crate::{Builtin, Context, Home, Object, fortran};

const LESS: Binary = Binary::Less { is_signed: true };

#[derive(Clone)]
pub struct Thing {
    pub(super) ty: TypeRef,
    pub(super) place: Place,
    /// For the bounds of arrays.
    pub(super) anchors: Option<Anchors>,
    /// If there are any, it is an array of `ty` whose first subscripts have been given. Fastest first.
    pub(super) extents: Vec<Extent>,
}

impl Thing {
    pub fn new(ty: TypeRef, place: Place, anchors: impl Into<Option<Anchors>>) -> Self {
        Self { ty, place, anchors: anchors.into(), extents: Vec::new() }
    }

    pub fn constant(object: &Object, context: &dyn Context) -> Option<Self> {
        (object.home == Home::Nowhere && object.ty.size()? <= 8).then_some(())?;
        object.check_present().ok()?;
        Some(Self::new(object.ty.clone(), Place::Value((object.bits(context).ok()? as u64).into()), None))
    }

    pub fn of_number(number: Number) -> Self {
        Self::new(number.ty.clone(), Place::Value(number.integer().unwrap_or_else(Formula::unknown)), None)
    }

    pub(super) fn at(&self, ty: &TypeRef, address: Formula) -> Self {
        Self::new(ty.clone(), Place::Memory(address), self.anchors.clone())
    }

    pub(super) fn start(&self) -> Option<Formula> {
        if let Place::Memory(address) = &self.place { Some(address.clone()) } else { None }
    }

    fn kind(&self) -> Option<&TypeKind> {
        self.extents.is_empty().then(|| &self.ty.bare().kind)
    }

    pub fn size(&self) -> Option<u64> {
        self.kind().and(self.ty.size())
    }

    pub fn address(&self) -> Option<Number> {
        self.kind().filter(|kind| !matches!(kind, TypeKind::Dynamic(_)))?;
        Number::of_bits(Type::pointer_to(self.ty.clone()), self.start()?)
    }

    pub fn number(self) -> Option<Number> {
        match self.kind()? {
            TypeKind::Array(array) if array.style == ArrayStyle::C => {
                self.at(&array.element, self.start()?).address()
            }
            _ => Number::of_bits(self.ty.clone(), self.place.word(self.ty.size()?)),
        }
    }

    pub fn referent(self) -> Option<Self> {
        let pointer = || self.place.clone().word(8);
        let found = match self.kind() {
            Some(TypeKind::Reference(target)) => self.at(target, pointer()),
            Some(TypeKind::Association(target)) => self.at(target, pointer().provided(pointer())),
            _ => self,
        };
        if !fortran::is_polymorphic(&found.ty) {
            return Some(found);
        }
        // The components of the declared type have the same places in any extension of it.
        let data = found.field("_data")?;
        let (TypeKind::Association(declared) | TypeKind::Pointer(declared)) = data.kind()? else {
            return None;
        };
        let address = data.place.clone().word(8);
        declared.as_record().map(|_| data.at(declared, address.clone().provided(address)))
    }

    pub fn target(self) -> Option<Self> {
        match self.kind()? {
            TypeKind::Pointer(target) => Some(self.at(target, self.place.clone().word(8))),
            TypeKind::Array(_) => self.index(0.into()),
            TypeKind::Record(_) => self.owned()?.target(),
            _ => None,
        }
    }

    /// As `.` and `->`, which reach a class's constants too, and through smart pointers.
    pub fn member(self, name: &str, context: &dyn Context) -> Option<Self> {
        let constant = || {
            let class = self.ty.pointee().unwrap_or(&self.ty);
            Self::constant(&Object::gone(class.clone()).find_member(name, context).ok()??, context)
        };
        self.clone().field(name).or_else(constant).or_else(|| self.owned()?.field(name))
    }

    pub(super) fn field(self, name: &str) -> Option<Self> {
        let record = if matches!(self.kind()?, TypeKind::Pointer(_)) { self.target()? } else { self };
        member_path(&record.ty, name)?.into_iter().try_fold(record.clone(), |outer, member| {
            let (start, offset) = (outer.start()?, member.offset_bits?);
            let Some(bits) = member.bits else { return Some(outer.at(&member.ty, start.plus(offset / 8))) };
            // Only bytes that belong to the field are read.
            let byte = |index: u64| {
                start.clone().plus(offset / 8 + index).load(1).with(Binary::ShiftLeft, 8 * index)
            };
            let bytes = (0..(offset % 8 + bits.min(64)).div_ceil(8))
                .map(byte)
                .reduce(|low, high| low.with(Binary::Or, high))?;
            let value = bytes
                .with(Binary::ShiftRight { is_signed: false }, offset % 8)
                .extend(bits, member.ty.is_signed());
            let ty = if is_promoted_field(&member.ty, bits) { Builtin::Int.ty() } else { member.ty.clone() };
            Some(Self::new(ty, Place::Value(value), None))
        })
    }

    /// An array as its extents, if it has this style.
    pub(super) fn opened(self, style: ArrayStyle) -> Option<Self> {
        match self.kind() {
            None => Some(self),
            Some(TypeKind::Dynamic(shape)) if shape.style == style => {
                let (data, extents) = shape.extents(self.anchors.as_ref()?, &self.start()?)?;
                Some(Self { extents, ..self.at(&shape.element, data) })
            }
            Some(TypeKind::Array(array)) if array.style == style => {
                let all =
                    if style == ArrayStyle::Fortran { fortran::dimensions(&self.ty) } else { vec![array] };
                let extent = |own: &&symbols::Array| {
                    let (first, step) = ((own.first_index as u64).into(), (own.step()? as u64).into());
                    Some(Extent { first, count: own.count.map(Formula::from), step })
                };
                let extents = all.iter().rev().map(extent).collect::<Option<_>>()?;
                Some(Self { extents, ..self.at(&all.last()?.element, self.start()?) })
            }
            _ => None,
        }
    }

    /// Gives the slowest subscript.
    pub(super) fn narrowed(mut self, index: Formula, is_checked: bool) -> Option<Self> {
        let Extent { first, count, step } = self.extents.pop()?;
        let mut position = index.clone().with(Binary::Subtract, first.clone());
        if is_checked {
            let is_below_end = count.map_or(1.into(), |count| position.clone().with(LESS, count));
            position = position.provided(index.with(LESS, first).choose(0, is_below_end));
        }
        Some(Self { place: Place::Memory(self.start()?.plus(position.with(Binary::Multiply, step))), ..self })
    }

    /// An element of a Fortran array.
    pub fn select(self, subscripts: Vec<Formula>) -> Option<Self> {
        let array = self.opened(ArrayStyle::Fortran).filter(|own| own.extents.len() == subscripts.len())?;
        subscripts.into_iter().rev().try_fold(array, |array, index| array.narrowed(index, true))
    }

    pub fn index(self, index: Formula) -> Option<Self> {
        match self.kind() {
            Some(TypeKind::Pointer(ty)) => {
                let size = ty.size().filter(|&size| size > 0).map(Formula::from);
                let first = self.target()?;
                let size =
                    size.or_else(|| Some(first.clone().opened(ArrayStyle::C)?.extents.last()?.size()))?;
                Some(first.at(&first.ty, first.start()?.plus(index.with(Binary::Multiply, size))))
            }
            Some(TypeKind::Record(_)) => match self.owned() {
                Some(pointer) => pointer.index(index),
                None => self.elements()?.narrowed(index, true),
            },
            _ => self.opened(ArrayStyle::C)?.narrowed(index, false),
        }
    }

    /// What `size` and its kin say of a Fortran array. It gives up on one that is empty or not there.
    pub fn inquire(self, name: &str, dimension: Option<u64>) -> Option<Number> {
        let array = self.opened(ArrayStyle::Fortran)?;
        let count = |own: &Extent| {
            own.count.clone().map(|count| count.clone().provided(Formula::from(0).with(LESS, count)))
        };
        let chosen = || array.extents.get(usize::try_from(dimension?).ok()?.checked_sub(1)?);
        let word = match (name, dimension) {
            ("allocated" | "associated", None) => 1.into(),
            ("size", None) => {
                let times = |all: Formula, own| Some(all.with(Binary::Multiply, count(own)?));
                array.extents.iter().try_fold(1.into(), times)?
            }
            ("size", _) => count(chosen()?)?,
            ("lbound", _) => chosen()?.first.clone().provided(count(chosen()?)?),
            ("ubound", _) => chosen()?.first.clone().plus(count(chosen()?)?).plus(u64::MAX),
            _ => return None,
        };
        // A larger one would have another type.
        let fits = word.clone().extend(32, true).with(Binary::Equal, word.clone());
        Number::of_bits(Builtin::Int.ty(), word.provided(fits).provided(array.start()?))
    }
}
