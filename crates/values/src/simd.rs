//! Operators on SIMD vectors, which apply to each lane as in GCC's and Clang's vector extensions.

use anyhow::{Context as _, Result, bail, ensure};
use symbols::{Array, ArrayStyle, TypeKind, TypeRef};

use crate::{Builtin, Context, Object, arithmetic, type_name};

fn lane_layout(vector: &TypeRef) -> Result<(&TypeRef, u64)> {
    let array = vector.as_array().context("the value is no vector")?;
    Ok((&array.element, array.count.context("the vector's length is not known")?))
}

fn is_float(ty: &TypeRef) -> bool {
    matches!(ty.bare().kind, TypeKind::Float)
}

/// Builds a vector of type `ty` from the values of its lanes.
fn collect_lanes(
    ty: &TypeRef,
    context: &dyn Context,
    lane: impl Fn(u64) -> Result<Object>,
) -> Result<Object> {
    let (lane_type, lane_count) = lane_layout(ty)?;
    let size =
        ty.size().filter(|&size| size <= 1 << 16).context("the vector is above the limit of 64 KiB")?;
    let mut bytes = Vec::new();
    for index in 0..lane_count {
        bytes.extend(lane(index)?.cast(lane_type, context)?.bytes(context)?);
    }
    bytes.resize(size as usize, 0);
    Ok(Object::from_bytes(ty.clone(), &bytes))
}

/// The result of a comparison: signed integers as wide as the lanes of `vector`, -1 where `holds` and 0 elsewhere.
fn collect_mask(
    vector: &TypeRef,
    context: &dyn Context,
    holds: impl Fn(u64) -> Result<bool>,
) -> Result<Object> {
    let (lane_type, lane_count) = lane_layout(vector)?;
    let mask_lane = Builtin::integer(lane_type.size().unwrap_or(4), true);
    let mask_type = Array::of(mask_lane.ty(), lane_count, ArrayStyle::Vector).into_type();
    collect_lanes(&mask_type, context, |index| Ok(Object::integer(mask_lane, -i128::from(holds(index)?))))
}

/// Converts a scalar operand to the lane type. As the compilers do, it refuses one whose value would change.
fn broadcast(scalar: Object, lane_type: &TypeRef, context: &dyn Context) -> Result<Object> {
    let is_number = matches!(
        scalar.ty.bare().kind,
        TypeKind::Bool | TypeKind::Integer { .. } | TypeKind::Character { .. } | TypeKind::Enumeration { .. }
    );
    ensure!(
        is_number || is_float(&scalar.ty) && is_float(lane_type),
        "cannot combine {} with a vector of {}",
        type_name(&scalar.ty),
        type_name(lane_type)
    );
    let lane = scalar.clone().cast(lane_type, context)?;
    let restored = lane.clone().cast(&scalar.ty, context)?;
    let differs = |left: &Object, right: &Object| {
        arithmetic::binary("!=", left.clone(), right.clone(), context)?.is_true(context)
    };
    let is_nan = differs(&scalar, &scalar)?;
    ensure!(
        is_nan || !differs(&restored, &scalar)?,
        "converting the scalar to the vector's {} would change its value; cast it",
        type_name(lane_type)
    );
    Ok(lane)
}

/// At least one operand must be a vector.
pub fn binary(operator: &str, left: Object, right: Object, context: &dyn Context) -> Result<Object> {
    let vector_type = if left.ty.is_vector() { left.ty.clone() } else { right.ty.clone() };
    let (lane_type, lane_count) = lane_layout(&vector_type)?;
    let check_operand = |operand: Object| {
        if !operand.ty.is_vector() {
            return broadcast(operand, lane_type, context);
        }
        let (other_type, other_count) = lane_layout(&operand.ty)?;
        let is_compatible = other_count == lane_count
            && other_type.size() == lane_type.size()
            && is_float(other_type) == is_float(lane_type);
        ensure!(
            is_compatible,
            "`{operator}` needs vectors of one type, not {} and {}",
            type_name(&vector_type),
            type_name(&operand.ty)
        );
        Ok(operand)
    };
    let (left, right) = (check_operand(left)?, check_operand(right)?);
    let compute_lane = |index| {
        let lane_of = |operand: &Object| {
            if operand.ty.is_vector() { operand.element(index) } else { Ok(operand.clone()) }
        };
        arithmetic::binary(operator, lane_of(&left)?, lane_of(&right)?, context)
    };
    match operator {
        "==" | "!=" | "<" | "<=" | ">" | ">=" => {
            collect_mask(&vector_type, context, |index| compute_lane(index)?.is_true(context))
        }
        "&&" | "||" => bail!("`{operator}` is not computed for vectors"),
        _ => collect_lanes(&vector_type, context, compute_lane),
    }
}

pub fn unary(operator: &str, vector: &Object, context: &dyn Context) -> Result<Object> {
    if operator == "!" {
        return collect_mask(&vector.ty, context, |index| Ok(!vector.element(index)?.is_true(context)?));
    }
    collect_lanes(&vector.ty, context, |index| arithmetic::unary(operator, &vector.element(index)?, context))
}

/// A cast from or to a vector keeps the bits. The other type must be a vector or an integer of the same size.
pub fn cast(value: Object, ty: &TypeRef) -> Result<Object> {
    let is_castable = |ty: &TypeRef| {
        ty.as_array().is_some()
            || matches!(ty.bare().kind, TypeKind::Integer { .. } | TypeKind::Character { .. })
    };
    ensure!(
        is_castable(&value.ty) && is_castable(ty) && value.ty.size() == ty.size(),
        "cannot convert {} to {}",
        type_name(&value.ty),
        type_name(ty)
    );
    Ok(value.with_type(ty.clone()))
}
