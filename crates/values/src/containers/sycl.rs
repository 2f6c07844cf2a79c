//! The classes of SYCL by their contents, as DPC++ lays them out on a device and on the host.

use anyhow::{Context as _, Result, ensure};
use symbols::{Array, ArrayStyle, Type};

use super::View;
use super::layout::{DAMAGED, Layout, UnknownLayout};
use crate::{Builtin, Context, Object, type_name};

/// No device has more elements than this.
const COUNT_LIMIT: u64 = 1 << 44;

/// An argument of the class's template that is a number.
fn number_argument(own: &Layout, index: usize) -> Result<u64> {
    let arguments = own.object.ty.bare_name().split_once('<').ok_or(UnknownLayout)?.1;
    let mut depth = 0;
    let mut arguments = arguments.split(|next| {
        depth += i32::from(next == '<') - i32::from(next == '>');
        depth == 0 && next == ',' || depth < 0
    });
    Ok(arguments
        .nth(index)
        .and_then(|text| text.trim().trim_end_matches(['U', 'L']).parse().ok())
        .ok_or(UnknownLayout)?)
}

/// The numbers of an `id` or a `range` among the parts of `holder`, which on the host may be a reference to one.
fn axes(holder: &Layout, names: &[&str], count: u64) -> Result<Vec<u64>> {
    let part = holder.part(names)?.referent(holder.context)?;
    let array = Layout { object: &part, ..*holder }.part(&["common_array"])?;
    (0..count).map(|axis| Ok(array.element(axis)?.bits(holder.context)? as u64)).collect()
}

fn listed(axes: &[u64]) -> String {
    format!("{{{}}}", axes.iter().map(u64::to_string).collect::<Vec<_>>().join(", "))
}

/// The part of the buffer that it was made for, whose indexes count from its offset.
fn accessor<'a>(own: &Layout<'_, 'a>) -> Result<View<'a>> {
    let (element, rank) = (own.argument(0)?, number_argument(own, 1)?);
    let on_host =
        own.part(&["MAccData"]).ok().map(|data| crate::dereference(data, own.context)).transpose()?;
    let holder = Layout { object: on_host.as_ref().unwrap_or(own.object), ..*own };
    let whole = axes(&holder, &["MemRange", "MMemoryRange"], rank)?;
    let range = if own.class == "local_accessor" {
        whole.clone()
    } else {
        axes(&holder, &["AccessRange", "MAccessRange"], rank)?
    };
    let mut start = holder.part(&["MData"])?.referent(own.context)?.bits(own.context)? as u64;
    ensure!(range.iter().zip(&whole).all(|(own, all)| own <= all), DAMAGED);
    ensure!(
        whole
            .iter()
            .try_fold(1u64, |count, &own| count.checked_mul(own))
            .is_some_and(|count| count < COUNT_LIMIT),
        DAMAGED
    );
    // A device's pointer has the offset in it already.
    let offset = if on_host.is_some() { axes(&holder, &["MOffset"], rank)? } else { vec![0; range.len()] };
    let (mut ty, mut step) = (element, own.element_size()?);
    for axis in (0..range.len()).rev() {
        start = start.wrapping_add(offset[axis].wrapping_mul(step));
        let stride = Some(step as i64).filter(|_| Some(step) != ty.size());
        ty = Array { stride, ..Array::of(ty, range[axis], ArrayStyle::C) }.into_type();
        step = step.wrapping_mul(whole[axis]);
    }
    Ok(match Object::at(ty, start) {
        single if rank == 0 => View::Same(single),
        array => own.array_items(format!("sycl::{} of range {}", own.class, listed(&range)), array),
    })
}

/// It has no data, and asks the runtime.
fn nd_item<'a>(own: &Layout<'_, 'a>) -> Result<View<'a>> {
    let ty = Type::array_of(Builtin::Long.ty(), number_argument(own, 0)?.min(3));
    let field = |name: &str| {
        let all = own.context.dollar(&format!("_workitem_{name}"));
        (
            name.to_owned(),
            all.map_or_else(|_| Object::absent(ty.clone(), "not known"), |all| all.part(ty.clone(), 0)),
        )
    };
    Ok(View::Fields { title: "sycl::nd_item", fields: ["global_id", "local_id"].map(field).into() })
}

pub fn view<'a>(own: &Layout<'_, 'a>) -> Result<Option<View<'a>>> {
    let fields = |title, parts: &[(&str, &str)]| {
        let found =
            parts.iter().filter_map(|&(name, member)| Some((name.to_owned(), own.part(&[member]).ok()?)));
        View::Fields { title, fields: found.collect() }
    };
    Ok(Some(match own.class {
        "id" | "range" => own.array_items(String::new(), own.part(&["common_array"])?),
        "vec" | "marray" => {
            let ty = Type::array_of(own.argument(0)?, number_argument(own, 1)?);
            own.array_items(String::new(), own.object.part(ty, 0))
        }
        "item" => fields("sycl::item", &[("id", "MIndex"), ("range", "MExtent")]),
        "nd_range" => {
            fields("sycl::nd_range", &[("global_range", "globalSize"), ("local_range", "localSize")])
        }
        "group" => fields(
            "sycl::group",
            &[("group_id", "index"), ("local_range", "localRange"), ("group_range", "groupRange")],
        ),
        "nd_item" => nd_item(own)?,
        "accessor" | "host_accessor" | "local_accessor" => accessor(own)?,
        // Only the runtime knows which copy of its elements is the current one.
        "buffer" => {
            let range = listed(&axes(own, &["Range"], number_argument(own, 1)?)?);
            let element = own.argument(0)?;
            View::Holder {
                title: format!("sycl::buffer<{}> of range {range}", type_name(&element)),
                label: "",
                inner: None,
            }
        }
        _ => return Ok(None),
    }))
}

/// The numbers of a subscript that is an `id` or an `item`.
pub fn subscripts(at: &Object, context: &dyn Context) -> Result<Option<Vec<Object>>> {
    if !at.ty.bare_name().starts_with("sycl::") {
        return Ok(None);
    }
    match super::view(at, context)? {
        Some(View::Items(items)) => items.walk().collect::<Result<_>>().map(Some),
        Some(View::Fields { fields, .. }) => match &fields.first().context("the item has no id")?.1 {
            id if id.ty.as_record().is_some() => subscripts(id, context),
            axes => (0..axes.ty.as_array().and_then(|own| own.count).unwrap_or(0))
                .map(|axis| axes.element(axis))
                .collect::<Result<_>>()
                .map(Some),
        },
        _ => Ok(None),
    }
}

/// Of an item whose fields are its id and its range.
pub fn linear_id(fields: &[(String, Object)], context: &dyn Context) -> Result<u64> {
    let axes =
        |index: usize| subscripts(&fields.get(index).ok_or(UnknownLayout)?.1, context)?.context(DAMAGED);
    axes(0)?.iter().zip(&axes(1)?).try_fold(0u64, |id, (own, size)| {
        Ok(id.wrapping_mul(size.bits(context)? as u64).wrapping_add(own.bits(context)? as u64))
    })
}

/// OpenCL's `v.x`, `v.zyx` and `v.s3`. Nothing for any other value or name.
pub fn components(vector: &Object, name: &str, context: &dyn Context) -> Option<Result<Object>> {
    let array = vector.ty.as_array().filter(|array| array.style == ArrayStyle::Vector)?;
    let lanes: Option<Vec<u64>> = match name.strip_prefix(['s', 'S']).filter(|digits| !digits.is_empty()) {
        Some(digits) => digits.chars().map(|digit| digit.to_digit(16).map(u64::from)).collect(),
        None => name.chars().map(|letter| Some("xyzw".find(letter)? as u64)).collect(),
    };
    Some(match &lanes.filter(|lanes| lanes.iter().all(|&lane| Some(lane) < array.count))?[..] {
        &[lane] => vector.element(lane),
        lanes => {
            let bytes: Result<Vec<_>> =
                lanes.iter().map(|&lane| vector.element(lane)?.bytes(context)).collect();
            bytes.map(|bytes| {
                Object::from_bytes(Type::array_of(array.element.clone(), lanes.len() as u64), &bytes.concat())
            })
        }
    })
}
