//! Floating-point numbers of every width, and their exact decimal digits.

use anyhow::{Result, bail};
use rustc_apfloat::ieee::{BFloat, Double, Half};
use rustc_apfloat::{Float as _, FloatConvert};
use symbols::Type;

#[derive(Clone, Copy)]
pub struct Float {
    negative: bool,
    magnitude: Magnitude,
    /// How many digits tell any two numbers of the type apart.
    pub digits: usize,
}

#[derive(Clone, Copy)]
enum Magnitude {
    /// `mantissa` times two to the `exponent`.
    Finite {
        mantissa: u128,
        exponent: i32,
    },
    Infinite,
    NotANumber,
}

/// The bits of the fraction and of the exponent, whether the leading one is stored, and the digits to show.
type Format = (u32, u32, bool, usize);

const DOUBLE: Format = (52, 11, false, 17);

fn format_of(ty: &Type) -> Result<Format> {
    let name = ty.name.as_deref().unwrap_or_default();
    Ok(match ty.stated_size {
        Some(2) if name.contains("bf16") => (7, 8, false, 4),
        Some(2) => (10, 5, false, 5),
        Some(4) => (23, 8, false, 9),
        Some(8) => DOUBLE,
        Some(16) if name.contains("128") || name.contains("16") => (112, 15, false, 36),
        Some(10 | 16) => (63, 15, true, 21),
        _ => bail!("the floating-point format of {name} is not known"),
    })
}

fn narrowed<F: rustc_apfloat::Float>(value: f64) -> u128
where
    Double: FloatConvert<F>,
{
    Double::from_bits(value.to_bits().into()).convert(&mut false).value.to_bits()
}

pub fn is_quadruple(ty: &Type) -> bool {
    format_of(ty).is_ok_and(|format| format.0 == 112)
}

impl Float {
    pub fn decode(ty: &Type, bits: u128) -> Result<Self> {
        Ok(Self::unpack(format_of(ty)?, bits))
    }

    pub fn of(value: f64) -> Self {
        Self::unpack(DOUBLE, value.to_bits().into())
    }

    fn unpack((fraction_bits, exponent_bits, stores_one, digits): Format, bits: u128) -> Self {
        let stored_bits = fraction_bits + u32::from(stores_one);
        let (fraction, all_ones) = (bits & ((1 << fraction_bits) - 1), (1 << exponent_bits) - 1);
        let biased = (bits >> stored_bits) as i32 & all_ones;
        let leading = if stores_one { bits >> fraction_bits & 1 } else { u128::from(biased != 0) };
        let magnitude = match fraction {
            0 if biased == all_ones => Magnitude::Infinite,
            _ if biased == all_ones => Magnitude::NotANumber,
            _ => Magnitude::Finite {
                mantissa: leading << fraction_bits | fraction,
                exponent: biased.max(1) - all_ones / 2 - fraction_bits as i32,
            },
        };
        Self { negative: bits >> (stored_bits + exponent_bits) & 1 == 1, magnitude, digits }
    }

    pub fn encode(ty: &Type, value: f64) -> Result<u128> {
        let (fraction_bits, exponent_bits, stores_one, _) = format_of(ty)?;
        match fraction_bits {
            23 => return Ok((value as f32).to_bits().into()),
            52 => return Ok(value.to_bits().into()),
            10 => return Ok(narrowed::<Half>(value)),
            7 => return Ok(narrowed::<BFloat>(value)),
            _ => {}
        }
        let (all_ones, one) = ((1i32 << exponent_bits) - 1, 1u128 << fraction_bits);
        let (biased, mantissa) = match Self::of(value).magnitude {
            Magnitude::Infinite => (all_ones, one),
            Magnitude::NotANumber => (all_ones, one | one >> 1),
            Magnitude::Finite { mantissa: 0, .. } => (0, 0),
            Magnitude::Finite { mantissa, exponent } => (
                exponent + mantissa.ilog2() as i32 + all_ones / 2,
                mantissa << (fraction_bits - mantissa.ilog2()),
            ),
        };
        let head = u128::from(value.is_sign_negative()) << exponent_bits | biased as u128;
        Ok(if stores_one {
            head << (fraction_bits + 1) | mantissa
        } else {
            head << fraction_bits | mantissa & !one
        })
    }

    pub fn to_f64(self) -> f64 {
        let magnitude = match self.magnitude {
            // In two steps, since the power alone may be out of range where the product is not.
            Magnitude::Finite { mantissa, exponent } => {
                mantissa as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
            }
            Magnitude::Infinite => f64::INFINITY,
            Magnitude::NotANumber => f64::NAN,
        };
        if self.negative { -magnitude } else { magnitude }
    }

    /// As C's `printf` gives it for the conversion `e`, `f` or `g`.
    pub fn format(self, conversion: char, precision: usize) -> String {
        let body = match self.magnitude {
            Magnitude::Infinite => "inf".to_owned(),
            Magnitude::NotANumber => "nan".to_owned(),
            Magnitude::Finite { mantissa, exponent } => {
                let decimal = match conversion {
                    // The standard library rounds a `double` to so many digits as exactly, and much faster.
                    'g' if self.digits <= DOUBLE.3 && mantissa != 0 => {
                        Decimal::of_double(self.to_f64().abs(), precision.max(1))
                    }
                    _ => Decimal::exact(mantissa, exponent),
                };
                match conversion {
                    'e' => decimal.rounded(precision as i32 + 1).scientific(precision),
                    'f' => decimal.clone().rounded(decimal.point + precision as i32).fixed(precision),
                    _ => decimal.rounded(precision.max(1) as i32).shortest(precision.max(1)),
                }
            }
        };
        format!("{}{body}", if self.negative { "-" } else { "" })
    }
}

/// `0.DIGITS` times ten to the `point`, with no zero at either end of the digits.
#[derive(Clone)]
struct Decimal {
    digits: Vec<u8>,
    point: i32,
}

impl Decimal {
    fn exact(mantissa: u128, exponent: i32) -> Self {
        const BASE: u64 = 1_000_000_000;
        if mantissa == 0 {
            return Self { digits: Vec::new(), point: 1 };
        }
        let (mantissa, exponent) =
            (mantissa >> mantissa.trailing_zeros(), exponent + mantissa.trailing_zeros() as i32);
        let quotients = std::iter::successors(Some(mantissa), |rest| {
            Some(rest / u128::from(BASE)).filter(|&rest| rest > 0)
        });
        let mut limbs: Vec<_> = quotients.map(|rest| (rest % u128::from(BASE)) as u64).collect();
        // Dividing by two is multiplying by five and moving the point.
        let (factor, mut remaining) = (if exponent < 0 { 5u64 } else { 2 }, exponent.unsigned_abs());
        while remaining > 0 {
            let (power, mut carry) = (remaining.min(12), 0);
            for limb in &mut limbs {
                let product = *limb * factor.pow(power) + carry;
                (*limb, carry) = (product % BASE, product / BASE);
            }
            limbs.extend((carry > 0).then_some(carry));
            remaining -= power;
        }
        let all = limbs
            .iter()
            .rev()
            .flat_map(|limb| (0..9).rev().map(move |place| (limb / 10u64.pow(place) % 10) as u8));
        let digits: Vec<_> = all.skip_while(|&digit| digit == 0).collect();
        Self { point: digits.len() as i32 + exponent.min(0), digits }.trimmed()
    }

    fn of_double(value: f64, digits: usize) -> Self {
        let text = format!("{value:.*e}", digits - 1);
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        let digits = digits.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0').collect();
        Self { digits, point: exponent.parse().unwrap_or(0) + 1 }.trimmed()
    }

    fn trimmed(mut self) -> Self {
        while self.digits.pop_if(|digit| *digit == 0).is_some() {}
        self
    }

    /// Keeps so many digits. A tie goes to the even one.
    fn rounded(mut self, keep: i32) -> Self {
        let Ok(keep) = usize::try_from(keep) else { return Self { digits: Vec::new(), point: 1 } };
        let dropped = self.digits.split_off(keep.min(self.digits.len()));
        let is_odd = self.digits.last().is_some_and(|last| last % 2 == 1);
        if dropped[..] > [5][..] || dropped == [5] && is_odd {
            while self.digits.pop_if(|digit| *digit == 9).is_some() {}
            match self.digits.last_mut() {
                Some(last) => *last += 1,
                None => (self.digits, self.point) = (vec![1], self.point + 1),
            }
        }
        self.trimmed()
    }

    fn spell(&self, places: std::ops::Range<i32>) -> String {
        let digit =
            |place: i32| usize::try_from(place).ok().and_then(|place| self.digits.get(place)).unwrap_or(&0);
        places.map(|place| char::from(b'0' + digit(place))).collect()
    }

    fn with_point_at(&self, point: i32, decimals: usize) -> String {
        let whole = if point > 0 { self.spell(0..point) } else { "0".to_owned() };
        format!(
            "{whole}{}{}",
            if decimals > 0 { "." } else { "" },
            self.spell(point..point + decimals as i32)
        )
    }

    fn fixed(&self, decimals: usize) -> String {
        self.with_point_at(self.point, decimals)
    }

    fn scientific(&self, decimals: usize) -> String {
        format!("{}e{:+03}", self.with_point_at(1, decimals), self.point - 1)
    }

    fn shortest(&self, precision: usize) -> String {
        if (-3..=precision as i32).contains(&self.point) {
            self.fixed((self.digits.len() as i32 - self.point).max(0) as usize)
        } else {
            self.scientific(self.digits.len() - 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Builtin;

    #[test]
    fn general_format_is_that_of_c() {
        let cases = [
            (0.1, "0.10000000000000001"),
            (1e-5, "1.0000000000000001e-05"),
            (0.001, "0.001"),
            (1e17, "1e+17"),
        ];
        for (value, text) in
            cases.into_iter().chain([(100.0, "100"), (-0.0, "-0"), (f64::NEG_INFINITY, "-inf")])
        {
            assert_eq!(Float::of(value).format('g', 17), text);
        }
    }

    proptest! {
        #![proptest_config(crate::evaluate::tests::seeded())]

        #[test]
        fn digits_agree_with_the_standard_library(value in any::<f64>(), small in -1e4..1e4, precision in 0..20usize) {
            prop_assert_eq!(Float::of(value).format('g', 17).parse(), Ok(value));
            prop_assert_eq!(Float::of(value).format('f', precision), format!("{value:.precision$}"));
            prop_assert_eq!(Float::of(small).format('f', precision), format!("{small:.precision$}"));
        }

        #[test]
        fn a_long_double_holds_any_double(value in any::<f64>()) {
            let ty = Builtin::LongDouble.ty();
            prop_assert_eq!(Float::decode(&ty, Float::encode(&ty, value).unwrap()).unwrap().to_f64(), value);
        }
    }
}
