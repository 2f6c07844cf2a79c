//! C's conversions and operators on numbers and pointers.

use std::cmp::Ordering;

use anyhow::{Context as _, Result, bail};
use symbols::{Type, TypeKind, TypeRef};

use crate::classes::relative;
use crate::decimal_float::{self, is_decimal};
use crate::float::Float;
use crate::object::extend;
use crate::type_relations::{base_distance, have_same_representation, is_same_type};
use crate::{Builtin, Context, Object, complex, containers, fortran, simd, type_name, wide};

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn as_float(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn as_integer(self) -> i128 {
        match self {
            Self::Integer(value) => value,
            Self::Float(value) => value as i128,
        }
    }
}

impl Object {
    /// What a reference, or a pointer of Fortran's, refers to. Any other object stands for itself.
    pub fn referent(self, context: &dyn Context) -> Result<Self> {
        let referent = match &self.ty.bare().kind {
            TypeKind::Reference(target) => self.target(target, context)?,
            TypeKind::Association(_) => fortran::target(self.clone(), context)?,
            TypeKind::Record(_) if fortran::is_polymorphic(&self.ty) => {
                fortran::target(self.clone(), context)?
            }
            _ => return Ok(self),
        };
        Ok(referent.derived_from(&self, context))
    }

    /// What a pointer or reference points to.
    pub(crate) fn target(&self, ty: &TypeRef, context: &dyn Context) -> Result<Self> {
        match self.synthetic_target() {
            Some(target) => Ok(target.clone()),
            None if self.is_gone() => Ok(Self::gone(ty.clone())),
            None => Self::at(ty.clone(), self.bits(context)? as u64).settled(context),
        }
    }

    /// An array or function as a pointer to its start.
    pub(crate) fn decayed(self) -> Result<Self> {
        let target = match &self.ty.bare().kind {
            _ if self.ty.is_vector() => return Ok(self),
            TypeKind::Array(array) if !array.is_dense() => bail!("the elements have gaps between them"),
            TypeKind::Array(array) => array.element.clone(),
            TypeKind::Function { .. } => self.ty.clone(),
            _ => return Ok(self),
        };
        Ok(Self::from_bits(Type::pointer_to(target), self.program_address()?.into()))
    }

    pub(crate) fn place_in_memory(&self) -> Result<u64> {
        self.check_present()?;
        self.address().context("the value is not in memory, so it has no address")
    }

    pub(crate) fn number(&self, context: &dyn Context) -> Result<Number> {
        use TypeKind::*;
        self.check_present()?;
        match self.ty.bare().kind {
            Float => {
                Ok(Number::Float(crate::float::Float::decode(self.ty.bare(), self.bits(context)?)?.to_f64()))
            }
            Bool | Integer { .. } | Character { .. } | Enumeration { .. } | Pointer(_) => {
                Ok(Number::Integer(extend(self.bits(context)?, self.size()? * 8, self.ty.is_signed())))
            }
            Association(_) => self.clone().referent(context)?.number(context),
            Array(_) if fortran::is_array(&self.ty) => {
                bail!("an array is not one number; `any` or `all` make one of a comparison")
            }
            Array(_) if self.ty.is_vector() => bail!("a vector is not one number; index it, as in `v[0]`"),
            DecimalFloat => bail!("pardb does not compute with {}; cast it to double", type_name(&self.ty)),
            Array(_) | Function { .. } | Reference(_) => {
                self.clone().referent(context)?.decayed()?.number(context)
            }
            Unsupported(what) => bail!("cannot read a {what}"),
            _ => bail!("a value of type {} is not a number", type_name(&self.ty)),
        }
    }

    pub fn to_integer(&self, context: &dyn Context) -> Result<i128> {
        if wide::is_wide(&self.ty) {
            return wide::truncate(self, context);
        }
        Ok(self.number(context)?.as_integer())
    }

    pub fn is_true(&self, context: &dyn Context) -> Result<bool> {
        if wide::is_wide(&self.ty) {
            return Ok(wide::compare(self, &truth(false, context), context)? != Some(Ordering::Equal));
        }
        if let Some(view) = containers::view(self, context)?
            && let Some(is_set) = view.is_set(context)
        {
            return is_set;
        }
        Ok(self.number(context)?.as_float() != 0.0)
    }

    pub(crate) fn cast(self, ty: &TypeRef, context: &dyn Context) -> Result<Self> {
        use TypeKind::*;
        // A symbol without debug information is whatever the user says it is.
        if let (Unsupported(_), None, Some(address)) = (&self.ty.kind, self.ty.stated_size, self.address()) {
            return Ok(Self::at(ty.clone(), address));
        }
        match &ty.bare().kind {
            Void => Ok(Self::void()),
            _ if fortran::is_array(ty) || fortran::is_text(ty) => fortran::convert(self, ty, context),
            Reference(target) => match relative(self.clone(), target, context)? {
                Some(related) => Ok(related),
                None => self.place_in_memory().map(|_| self.part(target.clone(), 0)),
            },
            _ if self.ty.is_vector() || ty.is_vector() => simd::cast(self, ty),
            DecimalFloat if is_decimal(&self.ty) && self.ty.size() == ty.size() => {
                Ok(self.with_type(ty.clone()))
            }
            DecimalFloat => bail!("pardb does not convert {} to {}", type_name(&self.ty), type_name(ty)),
            _ if is_decimal(&self.ty) => {
                decimal_float::DecimalFloat::read(&self, context)?.convert(ty, context)
            }
            Complex => complex::convert(&self, ty, context),
            _ if complex::is_complex(&self.ty) => complex::parts(&self)?[0].clone().cast(ty, context),
            Bool => Ok(Self::from_bits(ty.clone(), self.is_true(context)?.into())),
            Float if wide::is_wide(ty) => wide::convert(&self, ty, context),
            Float => float_object(ty.clone(), self.number(context)?.as_float()),
            Pointer(to) if pointee(&self).is_some() => {
                let address = self.bits(context)? as u64;
                // A null pointer stays one.
                let moved = pointee(&self)
                    .filter(|_| address != 0)
                    .map(|from| relative(Self::at(from.clone(), address), to, context));
                Ok(Self::from_bits(
                    ty.clone(),
                    moved.transpose()?.flatten().and_then(|moved| moved.address()).unwrap_or(address).into(),
                ))
            }
            Integer { .. } | Character { .. } | Enumeration { .. } | Pointer(_) => {
                Ok(Self::from_bits(ty.clone(), self.to_integer(context)? as u128))
            }
            Record(_) if relative(self.clone(), ty, context)?.is_some() => {
                self.cast(&Type::new(None, Some(8), Reference(ty.clone())), context)
            }
            // A shorter string is padded with zeros.
            Array(array)
                if array.element.size() == Some(1)
                    && self.ty.as_array().is_some()
                    && self.home == crate::Home::Nowhere
                    && self.ty.size()
                        < ty.size().filter(|&size| size <= crate::text::STRING_LIMIT as u64) =>
            {
                let mut bytes = self.bytes(context)?;
                bytes.resize(ty.size().unwrap_or(0) as usize, 0);
                Ok(Self::from_bytes(ty.clone(), &bytes))
            }
            _ if ty.size().is_some() && ty.size() == self.ty.size() => Ok(self.with_type(ty.clone())),
            _ => bail!("cannot convert {} to {}", type_name(&self.ty), type_name(ty)),
        }
    }

    /// The conversion of an assignment or an argument. Unlike a cast, it never reinterprets bits.
    pub(crate) fn convert_implicitly(self, ty: &TypeRef, context: &dyn Context) -> Result<Self> {
        if let TypeKind::Unsupported(what) = self.ty.bare().kind {
            bail!("cannot read a {what}");
        }
        let is_convertible = match &ty.bare().kind {
            _ if fortran::is_array(ty) || fortran::is_text(ty) => true,
            TypeKind::Record(_) => base_distance(&self.ty, ty).is_some(),
            TypeKind::Array(array) => self.ty.as_array().is_some_and(|source| {
                let are_bytes = array.element.size() == Some(1) && source.element.size() == Some(1);
                are_bytes || have_same_representation(&source.element, &array.element)
            }),
            TypeKind::MemberPointer(_) | TypeKind::Unsupported(_) | TypeKind::Function { .. } => {
                is_same_type(&self.ty, ty)
            }
            _ => !self.ty.is_vector(),
        };
        anyhow::ensure!(is_convertible, "cannot convert {} to {}", type_name(&self.ty), type_name(ty));
        self.cast(ty, context)
    }
}

pub fn float_object(ty: TypeRef, value: f64) -> Result<Object> {
    let bits = Float::encode(ty.bare(), value)?;
    Ok(Object::from_bits(ty, bits))
}

pub fn truth(value: bool, context: &dyn Context) -> Object {
    Object::integer(if context.is_fortran() { Builtin::Logical } else { Builtin::Int }, value.into())
}

fn pointee(object: &Object) -> Option<&TypeRef> {
    object.ty.pointee()
}

/// The size and signedness of an integer after C's promotions.
pub(crate) fn promoted(ty: &Type) -> (u64, bool) {
    match ty.size().unwrap_or(4) {
        ..4 => (4, true),
        size => (size, ty.is_signed()),
    }
}

/// Whether a bit-field of this width counts as an `int`, whatever its own type is.
pub(crate) fn is_promoted_field(ty: &Type, bits: u64) -> bool {
    bits < 32 && matches!(ty.bare().kind, TypeKind::Integer { .. })
}

fn with_field_promoted(operand: Object, context: &dyn Context) -> Result<Object> {
    match operand.home {
        crate::Home::BitField { bits, .. } if is_promoted_field(&operand.ty, bits.into()) => {
            operand.cast(&Builtin::Int.ty(), context)
        }
        _ => Ok(operand),
    }
}

/// Those of the type in which two integers meet.
pub(crate) fn common_integer(left: &Type, right: &Type) -> (u64, bool) {
    match (promoted(left), promoted(right)) {
        (one, other) if one.0 == other.0 => (one.0, one.1 && other.1),
        (one, other) => one.max(other),
    }
}

pub fn unary(operator: &str, operand: &Object, context: &dyn Context) -> Result<Object> {
    match operator {
        _ if fortran::is_array(&operand.ty) => {
            return fortran::elemental(std::slice::from_ref(operand), context, &|own| {
                unary(operator, &own[0], context)
            });
        }
        _ if operand.ty.is_vector() => return simd::unary(operator, operand, context),
        "!" => return Ok(truth(!operand.is_true(context)?, context)),
        _ if complex::is_complex(&operand.ty) => {
            return binary(operator, Object::integer(Builtin::Int, 0), operand.clone(), context);
        }
        _ => {}
    }
    let operand = &with_field_promoted(operand.clone(), context)?;
    let (size, signed) = promoted(&operand.ty);
    let integer = |value| Ok(Object::integer(integer_result(size, signed, &[&operand.ty]), value));
    match (operator, operand.number(context)?) {
        _ if pointee(&operand.clone().decayed()?).is_some() => {
            bail!("`{operator}` needs a number, not {}", type_name(&operand.ty))
        }
        ("-", _) if wide::is_wide(&operand.ty) => wide::negate(operand, context),
        ("-", Number::Float(value)) => float_object(common_float(&[&operand.ty]).ty(), -value),
        ("+", Number::Float(_)) => Ok(operand.clone()),
        ("-", Number::Integer(value)) => integer(value.wrapping_neg()),
        ("~", Number::Integer(value)) => integer(!value),
        (_, Number::Integer(value)) => integer(value),
        _ => bail!("`{operator}` needs an integer"),
    }
}

pub(crate) fn common_float(types: &[&TypeRef]) -> Builtin {
    let floats = types.iter().filter(|ty| matches!(ty.bare().kind, TypeKind::Float));
    // Fortran's literals take the kind of what they meet.
    let widest = floats.filter(|ty| !Builtin::UnkindedReal.is(ty)).map(|ty| ty.size()).max();
    widest.map_or(Builtin::UnkindedReal, |size| if size > Some(4) { Builtin::Double } else { Builtin::Float })
}

pub fn comparison(operator: &str, order: Option<Ordering>, context: &dyn Context) -> Option<Object> {
    let holds = match operator {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => !order.is_some_and(Ordering::is_eq),
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => return None,
    };
    Some(truth(holds, context))
}

pub fn binary(operator: &str, left: Object, right: Object, context: &dyn Context) -> Result<Object> {
    if fortran::is_array(&left.ty) || fortran::is_array(&right.ty) {
        return fortran::elemental(&[left, right], context, &|own| {
            binary(operator, own[0].clone(), own[1].clone(), context)
        });
    }
    if left.ty.is_vector() || right.ty.is_vector() {
        return simd::binary(operator, left, right, context);
    }
    if let Some(result) = crate::text::operate(operator, &left, &right, context)? {
        return Ok(result);
    }
    let plain = |operand| with_field_promoted(containers::plain(operand, context)?, context);
    let (left, right) = (plain(left)?, plain(right)?);
    match operator {
        "&&" => return Ok(truth(left.is_true(context)? && right.is_true(context)?, context)),
        "||" => return Ok(truth(left.is_true(context)? || right.is_true(context)?, context)),
        ".eqv." | ".neqv." => {
            return Ok(truth(
                (left.is_true(context)? == right.is_true(context)?) == (operator == ".eqv."),
                context,
            ));
        }
        _ if complex::is_complex(&left.ty) || complex::is_complex(&right.ty) => {
            return complex::compute(operator, &left, &right, context);
        }
        _ => {}
    }
    let names = || format!("{} and {}", type_name(&left.ty), type_name(&right.ty));
    let (left, right) = (left.clone().decayed()?, right.clone().decayed()?);
    let is_comparison = matches!(operator, "==" | "!=" | "<" | "<=" | ">" | ">=");
    let is_float = |object: &Object| matches!(object.ty.bare().kind, TypeKind::Float);
    let is_meaningful = match (pointee(&left).is_some(), pointee(&right).is_some()) {
        (false, false) => true,
        _ if is_float(&left) || is_float(&right) => false,
        (true, false) => is_comparison || matches!(operator, "+" | "-"),
        (false, true) => is_comparison || operator == "+",
        (true, true) => is_comparison || operator == "-",
    };
    if !is_meaningful {
        bail!("`{operator}` has no meaning for {}", names());
    }
    if wide::is_wide(&left.ty) || wide::is_wide(&right.ty) {
        let compared = comparison(operator, wide::compare(&left, &right, context)?, context);
        return compared.map_or_else(|| wide::compute(operator, &left, &right, context), Ok);
    }
    let (a, b) = match (left.number(context)?, right.number(context)?) {
        (Number::Integer(a), Number::Integer(b)) => (a, b),
        (a, b) => {
            return float_binary(
                operator,
                a.as_float(),
                b.as_float(),
                common_float(&[&left.ty, &right.ty]),
                context,
            );
        }
    };
    let stride = |target: &TypeRef| {
        let size = target.size().filter(|&size| size > 0).map(i128::from);
        size.with_context(|| format!("the size of {} is not known", type_name(target)))
    };
    let moved = |pointer: &Object, address: i128, steps: i128, target| {
        Ok(Object::from_bits(
            pointer.ty.clone(),
            address.wrapping_add(steps.wrapping_mul(stride(target)?)) as u128,
        ))
    };
    match (operator, pointee(&left), pointee(&right)) {
        ("+", Some(target), None) => return moved(&left, a, b, target),
        ("-", Some(target), None) => return moved(&left, a, b.wrapping_neg(), target),
        ("+", None, Some(target)) => return moved(&right, b, a, target),
        ("-", Some(target), Some(_)) => return Ok(Object::integer(Builtin::Long, (a - b) / stride(target)?)),
        _ => {}
    }
    // An operand whose value is not needed causes no error.
    let b =
        if context.type_only_source().is_some() && b == 0 && matches!(operator, "/" | "%") { 1 } else { b };
    if matches!(operator, "<<" | ">>") {
        return shift(operator, a, b, &left.ty);
    }
    let (size, signed) = common_integer(&left.ty, &right.ty);
    let (a, b) = (extend(a as u128, size * 8, signed), extend(b as u128, size * 8, signed));
    let order = if signed { a.cmp(&b) } else { (a as u128).cmp(&(b as u128)) };
    let value = match operator {
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" | "%" if b == 0 => bail!("division by zero"),
        "/" if signed => a.wrapping_div(b),
        "%" if signed => a.wrapping_rem(b),
        "/" => (a as u128 / b as u128) as i128,
        "%" => (a as u128 % b as u128) as i128,
        "**" if b < 0 && a == 0 => bail!("division by zero"),
        "**" if b < 0 => {
            if a.abs() == 1 {
                a.pow((b & 1) as u32)
            } else {
                0
            }
        }
        "**" => a.wrapping_pow(b.try_into()?),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        _ => {
            return comparison(operator, Some(order), context)
                .with_context(|| format!("unknown operator `{operator}`"));
        }
    };
    Ok(Object::integer(integer_result(size, signed, &[&left.ty, &right.ty]), value))
}

fn integer_result(size: u64, signed: bool, operands: &[&TypeRef]) -> Builtin {
    let result = Builtin::integer(size, signed);
    let has_long_long = size == 8 && operands.iter().any(|ty| ty.bare_name().ends_with("long long"));
    if has_long_long { result.as_long_long() } else { result }
}

/// The type of `condition ? left : right`, if both are real numbers of different types.
pub(crate) fn common_arithmetic_type(left: &TypeRef, right: &TypeRef) -> Option<TypeRef> {
    use TypeKind::{Bool, Character, Enumeration, Float, Integer};
    let is_real = |ty: &TypeRef| {
        matches!(ty.bare().kind, Bool | Character { .. } | Enumeration { .. } | Float | Integer { .. })
    };
    if !is_real(left) || !is_real(right) || is_same_type(left, right) {
        return None;
    }
    let floats = [left, right].into_iter().filter(|ty| matches!(ty.bare().kind, Float));
    let (size, signed) = common_integer(left, right);
    Some(
        floats
            .max_by_key(|ty| ty.size())
            .cloned()
            .unwrap_or(integer_result(size, signed, &[left, right]).ty()),
    )
}

fn shift(operator: &str, value: i128, by: i128, ty: &TypeRef) -> Result<Object> {
    let (size, signed) = promoted(ty);
    let by = u64::try_from(by).ok().filter(|&by| by < size.min(16) * 8);
    let by = by.context("the shift is negative, or as wide as the type")?;
    let shifted = match operator {
        "<<" => value << by,
        _ if signed => value >> by,
        _ => (value as u128 >> by) as i128,
    };
    Ok(Object::integer(integer_result(size, signed, &[ty]), shifted))
}

fn float_binary(operator: &str, a: f64, b: f64, ty: Builtin, context: &dyn Context) -> Result<Object> {
    let narrow = |value: f64| if ty == Builtin::Float { f64::from(value as f32) } else { value };
    let (a, b) = (narrow(a), narrow(b));
    let value = match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "**" if b == 2.0 => a * a,
        "**" => a.powf(b),
        _ => {
            return comparison(operator, a.partial_cmp(&b), context)
                .with_context(|| format!("`{operator}` needs integers"));
        }
    };
    float_object(ty.ty(), value)
}
