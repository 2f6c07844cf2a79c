//! The classes of [`crate::containers`] whose contents lie in one piece, as formulas.

use formula::{Binary, Formula};
use symbols::{ArrayStyle, Extent, Type};

use super::numbers::Number;
use super::places::Thing;
use crate::Builtin;
use crate::containers::class_of;

impl Thing {
    fn is_a(&self, class: &str) -> bool {
        self.extents.is_empty()
            && class_of(&self.ty) == Some(class)
            && self.ty.bare_name().starts_with("std::")
    }

    /// By its path in libstdc++, or else in libc++.
    fn part(&self, paths: [&str; 2]) -> Option<Self> {
        paths.iter().find_map(|path| path.split('.').try_fold(self.clone(), Self::field))
    }

    /// The pointer in a smart one. It comes first, unless a deleter takes room.
    pub(super) fn owned(&self) -> Option<Self> {
        (self.is_a("shared_ptr") || self.is_a("unique_ptr") && self.ty.size() == Some(8)).then_some(())?;
        let own = self.ty.as_record()?.template_argument(0)?;
        let target = own.as_array().map_or(&own, |array| &array.element);
        Some(self.at(&Type::pointer_to(target.clone()), self.start()?))
    }

    pub(super) fn elements(self) -> Option<Self> {
        if self.is_a("array") {
            return self.part(["_M_elems", "__elems_"])?.opened(ArrayStyle::C);
        }
        let is_span = self.is_a("span");
        (is_span || self.is_a("vector") && !self.ty.bare_name().split_once('<')?.1.starts_with("bool,"))
            .then_some(())?;
        let first = self
            .part(if is_span { ["_M_ptr", "__data_"] } else { ["_M_impl._M_start", "__begin_"] })?
            .target()?;
        let size = first.ty.size()?;
        let count = match is_span {
            true => self.part(["_M_extent._M_extent_value", "__size_"])?.number()?.integer()?,
            false => {
                let end = self.part(["_M_impl._M_finish", "__end_"])?.target()?.start()?;
                end.with(Binary::Subtract, first.start()?).with(Binary::Divide { is_signed: true }, size)
            }
        };
        Some(Self {
            extents: vec![Extent { first: 0.into(), count: Some(count), step: size.into() }],
            ..first
        })
    }

    pub fn call(self, method: &str, arguments: &[Formula]) -> Option<Self> {
        if let Some(pointer) = self.owned() {
            let is_own = matches!(method, "get" | "use_count");
            return if is_own {
                (method == "get").then_some(pointer)
            } else {
                pointer.call(method, arguments)
            };
        }
        let all = if self.ty.pointee().is_some() { self.target()? } else { self }.elements()?;
        let count = all.extents.last()?.count.clone()?;
        let number = |ty: Builtin, word| Number::of_bits(ty.ty(), word).map(Self::of_number);
        match (method, arguments) {
            ("size", []) => number(Builtin::UnsignedLong, count),
            ("empty", []) => number(Builtin::Bool, count.is_zero()),
            ("at", [index]) => all.narrowed(index.clone(), true),
            ("front", []) => all.narrowed(0.into(), true),
            ("back", []) => all.narrowed(count.plus(u64::MAX), true),
            ("data", []) => all.narrowed(0.into(), false)?.address().map(Self::of_number),
            _ => None,
        }
    }
}
