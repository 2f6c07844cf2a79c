//! The types that exist without debug information.

use std::sync::LazyLock;

use symbols::{Type, TypeKind, TypeRef};

#[derive(Clone, Copy, PartialEq)]
pub enum Builtin {
    Bool,
    Char,
    UnsignedChar,
    Short,
    UnsignedShort,
    Int,
    UnsignedInt,
    Long,
    UnsignedLong,
    Int128,
    UnsignedInt128,
    Float,
    Double,
    LongDouble,
    Half,
    Quadruple,
    Logical,
    /// A Fortran literal such as `0.1`.
    UnkindedReal,
    SignedChar,
    LongLong,
    UnsignedLongLong,
}

/// In the order of [`Builtin`].
static TYPES: LazyLock<Vec<TypeRef>> = LazyLock::new(|| {
    let mut types = vec![Type::new(Some("bool"), Some(1), TypeKind::Bool)];
    for (name, size) in [("char", 1), ("short", 2), ("int", 4), ("long", 8), ("__int128", 16)] {
        for (name, signed) in [(name.to_owned(), true), (format!("unsigned {name}"), false)] {
            let kind = if size == 1 { TypeKind::Character { signed } } else { TypeKind::Integer { signed } };
            types.push(Type::new(Some(&name), Some(size), kind));
        }
    }
    let floats = [("float", 4), ("double", 8), ("long double", 16), ("_Float16", 2), ("_Float128", 16)];
    types.extend(floats.map(|(name, size)| Type::new(Some(name), Some(size), TypeKind::Float)));
    types.extend([
        Type::new(Some("logical"), Some(4), TypeKind::Bool),
        Type::new(Some("real"), Some(8), TypeKind::Float),
        Type::new(Some("signed char"), Some(1), TypeKind::Character { signed: true }),
        Type::new(Some("long long"), Some(8), TypeKind::Integer { signed: true }),
        Type::new(Some("unsigned long long"), Some(8), TypeKind::Integer { signed: false }),
    ]);
    types
});

impl Builtin {
    pub fn ty(self) -> TypeRef {
        TYPES[self as usize].clone()
    }

    pub(crate) fn is(self, ty: &TypeRef) -> bool {
        std::sync::Arc::ptr_eq(ty, &TYPES[self as usize])
    }

    /// The smallest integer type of at least `size` bytes.
    pub fn integer(size: u64, signed: bool) -> Self {
        let pair = match size {
            ..=1 => [Self::UnsignedChar, Self::Char],
            2 => [Self::UnsignedShort, Self::Short],
            3..=4 => [Self::UnsignedInt, Self::Int],
            5..=8 => [Self::UnsignedLong, Self::Long],
            _ => [Self::UnsignedInt128, Self::Int128],
        };
        pair[usize::from(signed)]
    }

    /// `long long` for `long`. The two have one size, but select different overloads.
    pub(crate) fn as_long_long(self) -> Self {
        match self {
            Self::Long => Self::LongLong,
            Self::UnsignedLong => Self::UnsignedLongLong,
            other => other,
        }
    }

    /// The type that a run of keywords such as `unsigned long int` names.
    pub(crate) fn from_words(words: &[&str]) -> Self {
        let has = |word| words.contains(&word);
        let sizes = [("char", 1), ("short", 2), ("long", 8), ("__int128", 16)];
        match () {
            () if has("double") && has("long") => Self::LongDouble,
            () if has("double") => Self::Double,
            () if has("float") => Self::Float,
            () if has("bool") || has("_Bool") => Self::Bool,
            () if has("signed") && has("char") => Self::SignedChar,
            () if words.iter().filter(|word| **word == "long").count() == 2 => {
                Self::integer(8, !has("unsigned")).as_long_long()
            }
            () => Self::integer(
                sizes.iter().find(|size| has(size.0)).map_or(4, |size| size.1),
                !has("unsigned"),
            ),
        }
    }

    /// The fixed-width names, which a program's debug information has only if the program uses them.
    pub(crate) fn from_standard_name(name: &str) -> Option<Self> {
        let bits = name.trim_start_matches('u').strip_prefix("int").and_then(|rest| rest.strip_suffix("_t"));
        match (name, bits) {
            ("size_t", _) | (_, Some("ptr")) => Some(Self::integer(8, name.starts_with('i'))),
            ("int8_t", _) => Some(Self::SignedChar),
            ("_Float16" | "__fp16", _) => Some(Self::Half),
            ("_Float128" | "__float128", _) => Some(Self::Quadruple),
            (_, Some(bits @ ("8" | "16" | "32" | "64"))) => {
                Some(Self::integer(bits.parse::<u64>().ok()? / 8, name.starts_with('i')))
            }
            _ => None,
        }
    }
}
