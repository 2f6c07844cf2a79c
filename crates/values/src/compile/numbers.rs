//! The operators of [`crate::arithmetic`], as formulas.

use formula::{Binary, Float, Formula, Unary};
use symbols::{TypeKind, TypeRef};

use crate::Builtin;
use crate::arithmetic::{common_float, common_integer, promoted};

const SIGN: u64 = 1 << 63;

/// An integer is widened to 64 bits, and a float to a double.
#[derive(Clone)]
pub struct Number {
    pub ty: TypeRef,
    word: Formula,
}

fn is_negative(word: &Formula) -> Formula {
    word.clone().with(Binary::Less { is_signed: true }, 0)
}

impl Number {
    pub fn of_bits(ty: TypeRef, bits: Formula) -> Option<Self> {
        use TypeKind::*;
        let word = match (&ty.bare().kind, ty.size()?) {
            (Float, 4) => bits.unary(Unary::FloatOfSingle),
            (Float, 8) => bits,
            (Bool | Integer { .. } | Character { .. } | Enumeration { .. } | Pointer(_), size @ ..=8) => {
                bits.extend(8 * size, ty.is_signed())
            }
            _ => return None,
        };
        Some(Self { ty, word })
    }

    fn of_double(ty: TypeRef, double: Formula) -> Option<Self> {
        let is_single = ty.size() == Some(4);
        Self::of_bits(ty, if is_single { double.unary(Unary::SingleOfFloat) } else { double })
    }

    pub fn truth(word: Formula) -> Self {
        Self { ty: Builtin::Int.ty(), word }
    }

    fn is_float(&self) -> bool {
        matches!(self.ty.bare().kind, TypeKind::Float)
    }

    pub fn integer(self) -> Option<Formula> {
        (!self.is_float()).then_some(self.word)
    }

    fn double(&self) -> Formula {
        let converted = self.word.clone().unary(Unary::FloatOfSigned);
        match promoted(&self.ty) {
            _ if self.is_float() => self.word.clone(),
            (8, false) => converted.provided(is_negative(&self.word).is_zero()),
            _ => converted,
        }
    }

    pub fn is_true(&self) -> Formula {
        let equal = if self.is_float() { Binary::Float(Float::Equal) } else { Binary::Equal };
        self.word.clone().with(equal, 0).is_zero()
    }

    /// The result would have the type of the one that is chosen, so both must compute alike.
    pub fn choose(test: Formula, then: Self, otherwise: Self) -> Option<Self> {
        let kind = |own: &Self| {
            let is_unkinded = Builtin::UnkindedReal.is(&own.ty);
            own.ty.pointee().is_none().then(|| (own.is_float(), is_unkinded, promoted(&own.ty)))
        };
        (kind(&then)? == kind(&otherwise)?).then_some(())?;
        Some(Self { word: test.choose(then.word, otherwise.word), ..then })
    }

    pub fn cast(self, ty: &TypeRef) -> Option<Self> {
        let class = |ty: &TypeRef| ty.pointee().filter(|own| own.as_record().is_some()).cloned();
        // A cast between classes may move the pointer.
        if class(ty).zip(class(&self.ty)).is_some_and(|(to, from)| to.bare_name() != from.bare_name()) {
            return None;
        }
        match ty.bare().kind {
            TypeKind::Bool => Self::of_bits(ty.clone(), self.is_true()),
            TypeKind::Float => Self::of_double(ty.clone(), self.double()),
            _ if self.is_float() => Self::of_bits(ty.clone(), self.word.unary(Unary::SignedOfFloat)),
            _ => Self::of_bits(ty.clone(), self.word),
        }
    }

    pub fn unary(self, operator: &str) -> Option<Self> {
        let (size, is_signed) = promoted(&self.ty);
        let word = match (operator, self.is_float()) {
            _ if self.ty.pointee().is_some() => return None,
            ("-", true) => return Some(Self { word: self.word.with(Binary::Xor, SIGN), ..self }),
            (_, true) => return (operator == "+").then_some(self),
            ("-", _) => Formula::from(0).with(Binary::Subtract, self.word),
            ("~", _) => self.word.with(Binary::Xor, u64::MAX),
            _ => self.word,
        };
        Self::of_bits(Builtin::integer(size, is_signed).ty(), word)
    }

    pub fn binary(self, operator: &str, right: Self) -> Option<Self> {
        match operator {
            ">" => right.binary("<", self),
            ">=" => right.binary("<=", self),
            "**" if right.word.constant() == Some(2)
                && promoted(&right.ty) == (4, true)
                && !right.is_float() =>
            {
                self.clone().binary("*", self)
            }
            ".eqv." => Some(Self::truth(self.is_true().with(Binary::Equal, right.is_true()))),
            ".neqv." => Some(Self::truth(self.is_true().with(Binary::Xor, right.is_true()))),
            "!=" => Some(Self::truth(self.binary("==", right)?.word.is_zero())),
            "==" | "<" | "<=" if !self.is_float() && !right.is_float() => self.of_integers(operator, right),
            "-" if right.ty.pointee().is_some() => {
                let size = self.ty.pointee()?.size().filter(|&size| size > 0)?;
                // Addresses that far apart would not fit.
                let is_near = is_negative(&self.word.clone().with(Binary::Or, right.word.clone())).is_zero();
                let bytes = self.word.with(Binary::Subtract, right.word).provided(is_near);
                Self::of_bits(Builtin::Long.ty(), bytes.with(Binary::Divide { is_signed: true }, size))
            }
            _ if self.ty.pointee().is_some() => self.moved(operator, right),
            _ if right.ty.pointee().is_some() => (operator == "+").then(|| right.moved(operator, self))?,
            _ if self.is_float() || right.is_float() => self.of_floats(operator, right),
            _ => self.of_integers(operator, right),
        }
    }

    fn moved(self, operator: &str, steps: Self) -> Option<Self> {
        let size = self.ty.pointee()?.size().filter(|&size| size > 0 && steps.ty.pointee().is_none())?;
        let operator =
            [("+", Binary::Add), ("-", Binary::Subtract)].into_iter().find(|own| own.0 == operator)?.1;
        Some(Self { word: self.word.with(operator, steps.integer()?.with(Binary::Multiply, size)), ..self })
    }

    fn of_floats(self, operator: &str, right: Self) -> Option<Self> {
        let ty = common_float(&[&self.ty, &right.ty]).ty();
        let (left, right) = (self.cast(&ty)?.word, right.cast(&ty)?.word);
        let result = |operator| left.with(Binary::Float(operator), right);
        match operator {
            "+" => Self::of_double(ty, result(Float::Add)),
            "-" => Self::of_double(ty, result(Float::Subtract)),
            "*" => Self::of_double(ty, result(Float::Multiply)),
            "/" => Self::of_double(ty, result(Float::Divide)),
            "==" => Some(Self::truth(result(Float::Equal))),
            "<" => Some(Self::truth(result(Float::Less))),
            "<=" => Some(Self::truth(result(Float::LessOrEqual))),
            _ => None,
        }
    }

    fn of_integers(self, operator: &str, right: Self) -> Option<Self> {
        let is_shift = matches!(operator, "<<" | ">>");
        let (size, is_signed) =
            if is_shift { promoted(&self.ty) } else { common_integer(&self.ty, &right.ty) };
        let (left, less) = (self.word.extend(8 * size, is_signed), Binary::Less { is_signed });
        let right = match is_shift {
            true => right.word.clone().provided(right.word.with(Binary::Less { is_signed: false }, 8 * size)),
            false => right.word.extend(8 * size, is_signed),
        };
        let operator = match operator {
            "==" => return Some(Self::truth(left.with(Binary::Equal, right))),
            "<" => return Some(Self::truth(left.with(less, right))),
            "<=" => return Some(Self::truth(right.with(less, left).is_zero())),
            "+" => Binary::Add,
            "-" => Binary::Subtract,
            "*" => Binary::Multiply,
            "/" => Binary::Divide { is_signed },
            "%" => Binary::Remainder { is_signed },
            "&" => Binary::And,
            "|" => Binary::Or,
            "^" => Binary::Xor,
            "<<" => Binary::ShiftLeft,
            ">>" => Binary::ShiftRight { is_signed },
            _ => return None,
        };
        Self::of_bits(Builtin::integer(size, is_signed).ty(), left.with(operator, right))
    }
}

pub fn intrinsic(name: &str, arguments: &[Number], is_fortran: bool) -> Option<Number> {
    let is_nan = |one: &Number| one.clone().binary("!=", one.clone());
    let double = |one: &Number| one.clone().cast(&Builtin::Double.ty());
    arguments.iter().all(|one| one.ty.pointee().is_none()).then_some(())?;
    match (name, arguments) {
        ("isnan" | "ieee_is_nan", [one]) => is_nan(one),
        ("isfinite" | "ieee_is_finite", [one]) => {
            Some(Number::truth(is_nan(&one.clone().binary("-", one.clone())?)?.word.is_zero()))
        }
        ("isinf", [one]) => {
            let is_finite = intrinsic("isfinite", arguments, is_fortran)?.word;
            Some(Number::truth(is_finite.with(Binary::Or, is_nan(one)?.word).is_zero()))
        }
        ("sqrt", [one]) => {
            let ty = if is_fortran && one.is_float() { one.ty.clone() } else { Builtin::Double.ty() };
            Number::of_double(ty, one.double().unary(Unary::SquareRoot))
        }
        ("real", [one]) => one.clone().cast(&Builtin::Float.ty()),
        ("dble", [one]) => one.clone().cast(&Builtin::Double.ty()),
        ("int", [one]) => one.clone().cast(&Builtin::Long.ty()),
        ("min" | "max", [first, rest @ ..]) if !rest.is_empty() => {
            rest.iter().try_fold(first.clone(), |best, next| {
                let wins = next.clone().binary(if name == "min" { "<" } else { ">" }, best.clone())?;
                Number::choose(wins.word, next.clone(), best)
            })
        }
        ("fabs", [one]) => Number::of_double(Builtin::Double.ty(), one.double().with(Binary::And, !SIGN)),
        ("abs", [one]) => {
            let [same, negated] = ["+", "-"].map(|sign| one.clone().unary(sign));
            let (same, is_below) = (same?, one.clone().binary("<", Number::truth(0.into()))?.word);
            Some(Number { word: is_below.choose(negated?.word, same.word), ..same })
        }
        ("fmax" | "fmin", [one, other]) => {
            let (one, other) = (double(one)?, double(other)?);
            let wins = other.clone().binary(if name == "fmin" { "<" } else { ">" }, one.clone())?.word;
            // Which of two zeros it gives is the library's choice.
            let differs =
                one.word.clone().with(Binary::Xor, other.word.clone()).with(Binary::Equal, SIGN).is_zero();
            let best = Number::choose(wins.with(Binary::Or, is_nan(&one)?.word), other, one)?;
            Some(Number { word: best.word.provided(differs), ..best })
        }
        ("pow", [one, two])
            if two.word.constant() == Some(if two.is_float() { 2f64.to_bits() } else { 2 }) =>
        {
            double(one)?.binary("*", double(one)?)
        }
        ("fabsf" | "sqrtf", [one]) => {
            let single = |own: Number| own.cast(&Builtin::Float.ty());
            single(intrinsic(&name[..4], &[single(one.clone())?], is_fortran)?)
        }
        ("iand", [one, other]) => one.clone().binary("&", other.clone()),
        ("btest", [bits, place]) => {
            let bit = bits.clone().binary(">>", place.clone())?.binary("&", Number::truth(1.into()))?;
            Some(Number::truth(bit.word))
        }
        ("modulo", [one, other]) => {
            let rest = one.clone().binary("%", other.clone())?;
            let signs = is_negative(&rest.word).with(Binary::Xor, is_negative(&other.word));
            Number::choose(rest.word.clone().choose(signs, 0), rest.clone().binary("+", other.clone())?, rest)
        }
        ("mod", [one, other]) => one.clone().binary("%", other.clone()),
        _ => None,
    }
}
