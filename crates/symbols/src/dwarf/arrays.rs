//! Arrays and Fortran's strings, whose bounds may lie in a frame or in a descriptor.

use anyhow::{Result, bail, ensure};
use formula::{Binary, Formula};
use gimli::{DwAt, constants as dw};

use super::entry::{Entry, EntryId};
use super::types::{NESTING_LIMIT, signed_number};
use crate::{
    Anchors, Expression, FileAddress, Machine, OptimizedOut, Type, TypeKind, TypeRef, Variable, leak,
};

/// The most that Fortran allows.
const RANK_LIMIT: u64 = 15;

/// Flang's descriptors are those of `ISO_Fortran_binding.h`: where they keep an element's size, the first stride, and
/// how far apart the dimensions are.
const C_DESCRIPTOR: (u64, u64, u64) = (8, 40, 24);

/// One dimension. That whose index varies fastest lies innermost.
#[derive(Clone)]
pub struct Array {
    pub element: TypeRef,
    pub count: Option<u64>,
    pub first_index: i64,
    /// In bytes, unless the elements follow each other.
    pub stride: Option<i64>,
    pub style: ArrayStyle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ArrayStyle {
    C,
    /// It fills a vector register.
    Vector,
    Fortran,
    /// A Fortran string.
    Text,
}

/// Why a Fortran variable has no value now, as `not allocated`.
#[derive(Debug)]
pub struct Absent(pub &'static str);

impl std::fmt::Display for Absent {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the value is {}", self.0)
    }
}

impl std::error::Error for Absent {}

#[derive(Clone, Copy)]
enum Bound {
    Fixed(i64),
    Computed(Expression),
    Stored(&'static Variable),
}

#[derive(Clone, Copy)]
struct Dimension {
    lower: Bound,
    upper: Option<Bound>,
    count: Option<Bound>,
    stride: Option<Bound>,
}

pub struct Shape {
    pub element: TypeRef,
    pub style: ArrayStyle,
    /// Fastest first. With a `rank`, the one stands for all.
    dimensions: Vec<Dimension>,
    rank: Option<Bound>,
    /// For a descriptor, where the elements are.
    data: Option<Expression>,
    presence: Option<(Bound, &'static str)>,
    is_flang: bool,
}

/// One dimension, for whatever bounds the running program gives it.
#[derive(Clone)]
pub struct Extent {
    pub first: Formula,
    /// It may be negative.
    pub count: Option<Formula>,
    pub step: Formula,
}

impl Extent {
    pub fn size(&self) -> Formula {
        self.count
            .clone()
            .map_or_else(Formula::unknown, |count| count.with(Binary::Multiply, self.step.clone()))
    }
}

impl Array {
    pub fn of(element: TypeRef, count: u64, style: ArrayStyle) -> Self {
        Self {
            element,
            count: Some(count),
            first_index: matches!(style, ArrayStyle::Fortran | ArrayStyle::Text).into(),
            stride: None,
            style,
        }
    }

    pub fn into_type(self) -> TypeRef {
        Type::new(None, None, TypeKind::Array(self))
    }

    /// From one element to the next, in bytes.
    pub fn step(&self) -> Option<i64> {
        self.stride.or_else(|| self.element.size()?.try_into().ok())
    }

    /// Whether the elements lie in order and without gaps.
    pub fn is_dense(&self) -> bool {
        (self.count <= Some(1) || self.stride.is_none_or(|stride| Some(stride as u64) == self.element.size()))
            && self.element.as_array().is_none_or(Self::is_dense)
    }
}

/// A frame that is executing `pc`, and the address of the descriptor if there is one.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub frame: &'a dyn Machine,
    pub pc: FileAddress,
    pub object: Option<u64>,
}

impl Bound {
    fn read(entry: &Entry, name: DwAt) -> Option<Self> {
        let value = entry.get(name)?;
        let stored = || {
            Some(Self::Stored(leak(Variable::read_as(
                &entry.unit.resolve(value).and_then(EntryId::read)?,
                "",
            ))))
        };
        signed_number(value)
            .map(Self::Fixed)
            .or_else(|| Some(Self::Computed(Expression::in_unit(entry.unit, value.exprloc_value()?))))
            .or_else(stored)
    }

    fn value(self, setting: Setting, dimension: Option<u64>) -> Result<i64> {
        match self {
            Self::Fixed(number) => Ok(number),
            Self::Computed(expression) => {
                Ok(expression.of_object(setting.object).number(setting.frame, dimension)? as i64)
            }
            Self::Stored(variable) => variable.integer(setting),
        }
    }

    fn formula(self, anchors: &Anchors, object: &Formula) -> Formula {
        match self {
            Self::Fixed(number) => (number as u64).into(),
            Self::Computed(expression) => expression.formula(anchors, Some(object)),
            Self::Stored(variable) => {
                let read = |(place, size): (crate::Place, u64)| place.word(size).extend(8 * size, true);
                variable
                    .place(anchors, Some(object))
                    .zip(variable.ty().size())
                    .map_or_else(Formula::unknown, read)
            }
        }
    }
}

impl Shape {
    /// Where the elements are, and the dimensions, fastest first. `object` is the address of the array or its descriptor.
    pub fn extents(&self, anchors: &Anchors, object: &Formula) -> Option<(Formula, Vec<Extent>)> {
        (self.rank.is_none() && !self.is_flang && self.style != ArrayStyle::Text).then_some(())?;
        let (value, mut extents) = (|bound: Bound| bound.formula(anchors, object), Vec::<Extent>::new());
        for own in &self.dimensions {
            let from_upper = || Some(value(own.upper?).with(Binary::Subtract, value(own.lower)).plus(1));
            let dense = extents.last().map_or(self.element.size()?.into(), Extent::size);
            extents.push(Extent {
                first: value(own.lower),
                count: own.count.map(value).or_else(from_upper),
                step: own.stride.map_or(dense, value),
            });
        }
        let data = self.data.map(|data| data.formula(anchors, Some(object)));
        let data = data.map_or(object.clone(), |data| data.clone().provided(data));
        Some((data.provided(self.presence.map_or(1.into(), |(test, _)| value(test))), extents))
    }

    /// The number of dimensions, where that is fixed.
    pub fn rank(&self) -> Option<usize> {
        self.rank.is_none().then_some(self.dimensions.len())
    }

    /// Whether a call passes more for it than the address of its elements.
    pub fn has_descriptor(&self) -> bool {
        self.data.is_some() || self.style == ArrayStyle::Text
    }

    /// Whether the bounds and the address of the elements are in a descriptor.
    pub fn has_data_location(&self) -> bool {
        self.data.is_some()
    }

    /// Whether it is a descriptor that is neither allocatable nor a pointer.
    pub fn is_plain_descriptor(&self) -> bool {
        self.data.is_some() && self.presence.is_none()
    }

    /// The offsets from the frame base of the variables in which the code stores the bounds.
    pub fn bound_offsets(&self, pc: FileAddress) -> Vec<i64> {
        let bounds = self.dimensions.iter().flat_map(|dimension| {
            [Some(dimension.lower), dimension.upper, dimension.count, dimension.stride]
        });
        let offset_of = |bound| match bound {
            Bound::Fixed(_) => None,
            Bound::Computed(expression) => expression.frame_offset(),
            Bound::Stored(variable) if variable.is_argument => None,
            Bound::Stored(variable) => variable.frame_offset(pc),
        };
        let mut offsets: Vec<_> = bounds.flatten().filter_map(offset_of).collect();
        if let TypeKind::Dynamic(string) = &self.element.bare().kind {
            offsets.extend(string.bound_offsets(pc));
        }
        offsets
    }

    fn is_fixed(&self) -> bool {
        let mut bounds = self
            .dimensions
            .iter()
            .flat_map(|own| [Some(own.lower), own.upper, own.count, own.stride])
            .flatten();
        self.data.is_none() && self.rank.is_none() && bounds.all(|bound| matches!(bound, Bound::Fixed(_)))
    }

    fn into_type(self) -> TypeRef {
        let fixed =
            |bound, _| if let Bound::Fixed(number) = bound { Ok(number) } else { bail!(OptimizedOut) };
        let known = self
            .is_fixed()
            .then(|| self.nest(self.element.clone(), self.dimensions.len() as u64, fixed, |_| Ok(None)).ok());
        known.flatten().unwrap_or_else(|| Type::new(None, None, TypeKind::Dynamic(Box::new(self))))
    }

    fn nest(
        &self,
        element: TypeRef,
        rank: u64,
        value: impl Fn(Bound, u64) -> Result<i64>,
        unstated_stride: impl Fn(u64) -> Result<Option<i64>>,
    ) -> Result<TypeRef> {
        (0..rank).try_fold(element, |element, index| {
            let own = self.dimensions[(index as usize).min(self.dimensions.len() - 1)];
            let first_index = value(own.lower, index)?;
            let from_upper =
                || Some(value(own.upper?, index).ok()?.wrapping_sub(first_index).wrapping_add(1));
            let count = own
                .count
                .and_then(|count| value(count, index).ok())
                .or_else(from_upper)
                .map(|count| count.max(0) as u64);
            let stride =
                own.stride.map_or_else(|| unstated_stride(index), |stride| value(stride, index).map(Some))?;
            Ok(Array { element, count, first_index, stride, style: self.style }.into_type())
        })
    }

    fn resolve(&self, setting: Setting) -> Result<(TypeRef, Option<u64>)> {
        if let Some((_, why)) = self.presence.filter(|(test, _)| matches!(test.value(setting, None), Ok(0))) {
            bail!(Absent(why));
        }
        let data =
            self.data.map(|data| data.of_object(setting.object).number(setting.frame, None)).transpose()?;
        ensure!(data != Some(0), Absent("not allocated"));
        let element = self
            .element
            .settled(Setting { object: None, ..setting })?
            .map_or(self.element.clone(), |own| own.0);
        let rank =
            self.rank.map_or(Ok(self.dimensions.len() as i64), |rank| rank.value(setting, None))? as u64;
        ensure!(rank <= RANK_LIMIT || self.rank.is_none(), "the array's descriptor is not initialised");
        // Flang 19 states no strides, and calls every derived type an integer.
        let descriptor =
            setting.object.filter(|_| self.is_flang && data.is_some() && self.style == ArrayStyle::Fortran);
        let field = |offset: u64| {
            descriptor.map(|start| setting.frame.read_word(start.wrapping_add(offset))).transpose()
        };
        ensure!(
            field(C_DESCRIPTOR.0)?.is_none_or(|size| Some(size) == element.size()),
            "the compiler does not describe the array's elements"
        );
        let stride = |index| Ok(field(C_DESCRIPTOR.1 + C_DESCRIPTOR.2 * index)?.map(|stride| stride as i64));
        Ok((
            self.nest(element, rank, |bound, index| bound.value(setting, self.rank.map(|_| index)), stride)?,
            data,
        ))
    }
}

impl Type {
    /// The type with its bounds filled in, and where a descriptor has its elements. Nothing, if it has no such bounds.
    pub fn settled(&self, setting: Setting) -> Result<Option<(TypeRef, Option<u64>)>> {
        let rebuilt = |kind| TypeRef::new(Type { name: self.name.clone(), kind, ..*self });
        let behind = |inner: &TypeRef, wrap: &dyn Fn(TypeRef) -> TypeKind| {
            Ok(inner
                .settled(Setting { object: None, ..setting })
                .ok()
                .flatten()
                .map(|own| (rebuilt(wrap(own.0)), None)))
        };
        match &self.kind {
            TypeKind::Dynamic(shape) if shape.data.is_some() && setting.object.is_none() => Ok(None),
            TypeKind::Dynamic(shape) => shape.resolve(setting).map(Some),
            TypeKind::Alias(inner) => {
                Ok(inner.settled(setting)?.map(|(inner, data)| (rebuilt(TypeKind::Alias(inner)), data)))
            }
            TypeKind::Qualified(word, inner) => Ok(inner
                .settled(setting)?
                .map(|(inner, data)| (rebuilt(TypeKind::Qualified(word, inner)), data))),
            TypeKind::Pointer(inner) => behind(inner, &TypeKind::Pointer),
            TypeKind::Reference(inner) => behind(inner, &TypeKind::Reference),
            TypeKind::Association(inner) => behind(inner, &TypeKind::Association),
            TypeKind::Array(array) => {
                behind(&array.element, &|element| TypeKind::Array(Array { element, ..array.clone() }))
            }
            TypeKind::Record(record) if self.stated_size.is_none() => {
                let resolved = record.resolve_variable_length(setting)?;
                Ok(resolved.map(|record| (rebuilt(TypeKind::Record(record)), None)))
            }
            _ => Ok(None),
        }
    }
}

fn shape(entry: &Entry, element: TypeRef, style: ArrayStyle, dimensions: Vec<Dimension>) -> TypeRef {
    let tests = [(dw::DW_AT_allocated, "not allocated"), (dw::DW_AT_associated, "not associated")];
    let presence = tests.into_iter().find_map(|(name, why)| Some((Bound::read(entry, name)?, why)));
    let data = entry
        .get(dw::DW_AT_data_location)
        .and_then(|data| Some(Expression::in_unit(entry.unit, data.exprloc_value()?)));
    Shape {
        element,
        style,
        dimensions,
        rank: Bound::read(entry, dw::DW_AT_rank),
        data,
        presence,
        is_flang: entry.unit.is_flang(),
    }
    .into_type()
}

pub(super) fn read_array(entry: &Entry, element: TypeRef) -> TypeRef {
    let style = match () {
        () if entry.unit.is_fortran() => ArrayStyle::Fortran,
        () if entry.flag(dw::DW_AT_GNU_vector) => ArrayStyle::Vector,
        () => ArrayStyle::C,
    };
    let usual = Dimension {
        lower: Bound::Fixed((style == ArrayStyle::Fortran).into()),
        upper: None,
        count: None,
        stride: None,
    };
    let ranges = entry
        .children()
        .filter(|child| matches!(child.tag(), dw::DW_TAG_subrange_type | dw::DW_TAG_generic_subrange));
    let read = |range: Entry| {
        let [lower, upper, count, stride] =
            [dw::DW_AT_lower_bound, dw::DW_AT_upper_bound, dw::DW_AT_count, dw::DW_AT_byte_stride]
                .map(|name| Bound::read(&range, name));
        Dimension { lower: lower.unwrap_or(usual.lower), upper, count, stride }
    };
    let mut dimensions: Vec<_> = ranges.take(NESTING_LIMIT as usize).map(read).collect();
    dimensions.extend(dimensions.is_empty().then_some(usual));
    if style != ArrayStyle::Fortran {
        dimensions.reverse();
    }
    shape(entry, element, style, dimensions)
}

pub(super) fn read_string(entry: &Entry) -> TypeRef {
    // The attribute names a variable, or else gives the place of the length.
    let length = entry.get(dw::DW_AT_string_length).map(|length| {
        // Before DWARF 5, it names the variable by a call.
        let called = length.exprloc_value().and_then(|place| {
            match place.operations(entry.unit.raw.encoding()).next() {
                Ok(Some(gimli::Operation::Call { offset: gimli::DieReference::UnitRef(offset) }))
                    if place.0.len() == 5 =>
                {
                    Some(entry.unit.at(offset))
                }
                _ => None,
            }
        });
        match called.or_else(|| entry.unit.resolve(length)).and_then(EntryId::read) {
            Some(holder) => Variable::read_as(&holder, ""),
            None => Variable::length_at(entry, length),
        }
    });
    let count =
        length.map(|length| Bound::Stored(leak(length))).or_else(|| Bound::read(entry, dw::DW_AT_byte_size));
    shape(
        entry,
        Type::fortran_character(),
        ArrayStyle::Text,
        vec![Dimension { lower: Bound::Fixed(1), upper: None, count, stride: None }],
    )
}
