//! The decimal floating-point types of IEEE 754, in the binary integer decimal encoding of x86-64 and AArch64.

use anyhow::{Context as _, Result, bail};
use symbols::{Type, TypeKind, TypeRef};

use crate::{Builtin, Context, Object, type_name, wide};

enum Magnitude {
    /// `coefficient` times ten to the `exponent`.
    Finite {
        coefficient: u128,
        exponent: i32,
    },
    Infinite,
    NotANumber,
}

pub struct DecimalFloat {
    is_negative: bool,
    magnitude: Magnitude,
}

pub fn is_decimal(ty: &Type) -> bool {
    matches!(ty.bare().kind, TypeKind::DecimalFloat)
}

impl DecimalFloat {
    pub fn read(object: &Object, context: &dyn Context) -> Result<Self> {
        Self::decode(object.bits(context)?, object.size()?)
    }

    fn decode(bits: u128, size: u64) -> Result<Self> {
        let (exponent_width, bias, digit_count) = match size {
            4 => (8, 101, 7),
            8 => (10, 398, 16),
            16 => (14, 6176, 34),
            _ => bail!("there is no decimal floating-point format of {size} bytes"),
        };
        let sign_position = size as u32 * 8 - 1;
        let field = |position: u32, width: u32| bits >> position & ((1 << width) - 1);
        let finite = |coefficient_width: u32, implied_bits: u128| {
            let coefficient = implied_bits << coefficient_width | field(0, coefficient_width);
            Magnitude::Finite {
                // A coefficient with too many digits is not canonical, and means zero.
                coefficient: if coefficient < 10u128.pow(digit_count) { coefficient } else { 0 },
                exponent: field(coefficient_width, exponent_width) as i32 - bias,
            }
        };
        let magnitude = match field(sign_position - 5, 5) {
            0b11111 => Magnitude::NotANumber,
            0b11110 => Magnitude::Infinite,
            0b11000.. => finite(sign_position - exponent_width - 2, 0b100),
            _ => finite(sign_position - exponent_width, 0),
        };
        Ok(Self { is_negative: field(sign_position, 1) == 1, magnitude })
    }

    /// Converts to a binary floating-point or an integer type.
    pub fn convert(&self, ty: &TypeRef, context: &dyn Context) -> Result<Object> {
        let text = self.to_string();
        match (&ty.bare().kind, ty.size(), &self.magnitude) {
            (TypeKind::Float, Some(4), _) => {
                Ok(Object::from_bits(ty.clone(), text.parse::<f32>()?.to_bits().into()))
            }
            (TypeKind::Float, Some(8), _) => {
                Ok(Object::from_bits(ty.clone(), text.parse::<f64>()?.to_bits().into()))
            }
            (TypeKind::Float, Some(9..), Magnitude::Finite { .. }) => wide::parse_as(&text, ty),
            (TypeKind::Bool, _, magnitude) => {
                let is_zero = matches!(magnitude, Magnitude::Finite { coefficient: 0, .. });
                Ok(Object::from_bits(ty.clone(), (!is_zero).into()))
            }
            (
                TypeKind::Integer { .. } | TypeKind::Character { .. },
                _,
                &Magnitude::Finite { coefficient, exponent },
            ) => {
                let scale = 10i128.checked_pow(exponent.unsigned_abs());
                let magnitude = if exponent < 0 {
                    scale.map_or(0, |scale| coefficient as i128 / scale)
                } else {
                    scale
                        .and_then(|scale| scale.checked_mul(coefficient as i128))
                        .context("the number is too large for an integer")?
                };
                Object::integer(Builtin::Int128, if self.is_negative { -magnitude } else { magnitude })
                    .cast(ty, context)
            }
            _ => bail!("cannot convert the decimal floating-point number {text} to {}", type_name(ty)),
        }
    }
}

/// The scientific string of IEEE 754, which keeps trailing zeros.
impl std::fmt::Display for DecimalFloat {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(if self.is_negative { "-" } else { "" })?;
        let (digits, exponent) = match self.magnitude {
            Magnitude::Finite { coefficient, exponent } => (coefficient.to_string(), exponent),
            Magnitude::Infinite => return out.write_str("Infinity"),
            Magnitude::NotANumber => return out.write_str("NaN"),
        };
        let integer_length = digits.len() as i32 + exponent;
        if exponent == 0 {
            out.write_str(&digits)
        } else if exponent > 0 || integer_length < -5 {
            let point = if digits.len() > 1 { "." } else { "" };
            write!(out, "{}{point}{}E{:+}", &digits[..1], &digits[1..], integer_length - 1)
        } else if integer_length > 0 {
            let (integer, fraction) = digits.split_at(integer_length as usize);
            write!(out, "{integer}.{fraction}")
        } else {
            write!(out, "0.{}{digits}", "0".repeat(integer_length.unsigned_abs() as usize))
        }
    }
}
