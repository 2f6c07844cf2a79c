//! The classes of C++'s standard library and of SYCL by their contents. This module has what libstdc++ and libc++ share.

mod gnu;
mod layout;
mod llvm;
mod methods;
mod sycl;

use anyhow::{Result, ensure};
use layout::{Layout, UnknownLayout};
pub use methods::{call_method, index};
pub use sycl::components;
use symbols::{Type, TypeKind, TypeRef};

use crate::{Builtin, Context, Home, Object, type_name};

pub enum View<'a> {
    /// An array of characters.
    Text(Object),
    Items(Items<'a>),
    /// It holds one value or none, as `optional` does.
    Holder {
        title: String,
        label: &'static str,
        inner: Option<Object>,
    },
    /// A smart pointer. `is_alive` says whether its target may be read.
    Owner {
        title: String,
        pointer: Object,
        is_alive: bool,
        use_count: Option<i64>,
    },
    /// Values of different types, with their labels.
    Fields {
        title: &'static str,
        fields: Vec<(String, Object)>,
    },
    /// It is no more than this value.
    Same(Object),
}

pub struct Items<'a> {
    pub title: String,
    pub count: u64,
    pub source: Source<'a>,
    /// For a map, whose items are its keys: the type of a value, and how far behind its key it lies.
    pub mapped: Option<(TypeRef, u64)>,
}

pub type Walk<'a> = Box<dyn Iterator<Item = Result<Object>> + 'a>;

pub enum Source<'a> {
    Array(Object),
    Walk(Walk<'a>),
}

impl<'a> Items<'a> {
    pub fn walk(self) -> Walk<'a> {
        match self.source {
            Source::Array(array) => Box::new((0..self.count).map(move |position| array.element(position))),
            Source::Walk(walk) => walk,
        }
    }
}

/// The value that goes with a key of a map.
pub fn mapped_value(key: &Object, (ty, offset): &(TypeRef, u64)) -> Object {
    Object::at(ty.clone(), key.address().unwrap_or(0).wrapping_add(*offset))
}

impl View<'_> {
    /// What it gives as a condition.
    pub fn is_set(&self, context: &dyn Context) -> Option<Result<bool>> {
        match self {
            Self::Holder { label: "", inner: Some(inner), .. }
            | Self::Owner { pointer: inner, .. }
            | Self::Same(inner) => Some(inner.is_true(context)),
            Self::Holder { inner, .. } => Some(Ok(inner.is_some())),
            _ => None,
        }
    }
}

/// The number or pointer that a wrapper stands for. Any other object stands for itself.
pub fn plain(object: Object, context: &dyn Context) -> Result<Object> {
    Ok(match view(&object, context)? {
        Some(
            View::Holder { inner: Some(inner), .. } | View::Owner { pointer: inner, .. } | View::Same(inner),
        ) => inner,
        // Fortran 2008 wraps a library's handle in a record.
        None if object.ty.as_record().is_some()
            && object.ty.size() == Some(4)
            && context.meaning_of(&object).is_some() =>
        {
            object.with_type(Builtin::Int.ty())
        }
        _ => object,
    })
}

/// As `vector`, for a template of the standard library or of SYCL.
pub fn class_of(ty: &Type) -> Option<&str> {
    let name = ty.as_record().map(|_| ty.bare_name()).filter(|name| name.ends_with('>'))?;
    let own = ["std::", "__gnu_cxx::", "sycl::"].iter().find_map(|start| name.strip_prefix(start))?;
    own.split('<').next()?.rsplit("::").next().filter(|_| is_one_template(name))
}

/// Nothing for any other class, and for a version of the library whose layout is not known.
pub fn view<'a>(object: &Object, context: &'a dyn Context) -> Result<Option<View<'a>>> {
    let name = object.ty.as_record().map_or("", |_| object.ty.bare_name());
    if name.starts_with("sycl::") && name.ends_with("::half") {
        return Ok(object.find_member("Data", context)?.map(View::Same));
    }
    let Some(class) = class_of(&object.ty) else { return Ok(None) };
    object.check_present()?;
    let layout = Layout { object, class, context };
    if name.starts_with("sycl::") {
        return known(sycl::view(&layout));
    }
    let particular = if name.starts_with("std::__1::") { llvm::view(&layout) } else { gnu::view(&layout) };
    known(particular.transpose().or_else(|| shared(&layout).transpose()).transpose())
}

fn known(view: Result<Option<View>>) -> Result<Option<View>> {
    match view {
        Err(error) if error.is::<UnknownLayout>() => Ok(None),
        found => found,
    }
}

/// As opposed to a class inside one, such as `vector<T>::rebind<U>`.
fn is_one_template(name: &str) -> bool {
    let mut depth = 0;
    let closes_all = |&byte: &u8| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        byte == b'>' && depth == 0
    };
    name.bytes().filter(closes_all).count() == 1
}

fn shared<'a>(own: &Layout<'_, 'a>) -> Result<Option<View<'a>>> {
    let (object, class, context) = (own.object, own.class, own.context);
    let of_length = |array: Object| {
        own.array_items(
            format!(
                "std::{class} of length {}",
                array.ty.as_array().and_then(|array| array.count).unwrap_or(0)
            ),
            array,
        )
    };
    Ok(Some(match class {
        "array" => own.array_items(
            String::new(),
            own.part(&["_M_elems", "__elems_"])
                .ok()
                .filter(|array| array.ty.as_array().is_some_and(|array| array.count > Some(0)))
                .ok_or(UnknownLayout)?,
        ),
        "span" => {
            let fixed =
                || object.ty.bare_name().trim_end_matches(['>', 'U', 'L']).rsplit(' ').next()?.parse().ok();
            let count = fixed()
                .filter(|&count| count != u64::MAX)
                .map_or_else(|| own.word(&["_M_extent_value", "__size", "__size_"]), Ok)?;
            of_length(own.array(own.word(&["_M_ptr", "__data", "__data_"])?, count)?)
        }
        "initializer_list" => {
            of_length(own.array(own.word(&["_M_array", "__begin_"])?, own.word(&["_M_len", "__size_"])?)?)
        }
        "basic_string_view" => View::Text(Object::at(
            Type::array_of(own.character(), own.word(&["_M_len", "__size", "__size_"])?),
            own.word(&["_M_str", "__data", "__data_"])?,
        )),
        "stack" | "queue" | "priority_queue" => match view(&own.part(&["c"])?, context)? {
            Some(View::Items(inner)) => {
                View::Items(Items { title: format!("std::{class} wrapping: {}", inner.title), ..inner })
            }
            _ => return Ok(None),
        },
        "pair" => View::Fields {
            title: "",
            fields: vec![("first".into(), own.member("first")?), ("second".into(), own.member("second")?)],
        },
        "complex" => {
            let name = if object.ty.bare_name().contains("long") { "complex long double" } else { "complex" };
            ensure!(
                object.ty.bare_name().contains("float") || object.ty.bare_name().contains("double"),
                UnknownLayout
            );
            View::Same(object.clone().with_type(Type::new(Some(name), object.ty.size(), TypeKind::Complex)))
        }
        "atomic" => {
            let inner = own
                .argument(0)
                .map(|ty| object.part(ty, 0))
                .or_else(|_| own.part(&["_M_i", "_M_p", "_M_fp", "__a_value"]))?;
            View::Holder {
                title: format!("std::atomic<{}>", type_name(&inner.ty)),
                label: "",
                inner: Some(inner),
            }
        }
        "optional" => {
            let (ty, is_set) = (own.argument(0)?, own.part(&["_M_engaged", "__engaged_"])?.bits(context)?);
            ensure!(is_set <= 1, layout::DAMAGED);
            let title = format!(
                "std::optional<{}>{}",
                type_name(&ty),
                if is_set == 1 { "" } else { " [no contained value]" }
            );
            View::Holder {
                title,
                label: "[contained value]",
                inner: (is_set == 1).then(|| object.part(ty, 0)),
            }
        }
        "variant" => variant(own)?,
        "tuple" => View::Fields {
            title: "std::tuple containing",
            fields: tuple(object, context, 0)?
                .into_iter()
                .map(|(index, field)| (format!("[{index}]"), field))
                .collect(),
        },
        "bitset" => {
            let count = object
                .ty
                .bare_name()
                .trim_end_matches(['>', 'U', 'L'])
                .rsplit('<')
                .next()
                .and_then(|digits| digits.parse().ok());
            bits("std::bitset", object.address().ok_or(UnknownLayout)?, count.ok_or(UnknownLayout)?, context)
        }
        "reference_wrapper" => View::Same(Object::at(own.argument(0)?, own.word(&["_M_data", "__f_"])?)),
        "__normal_iterator" | "__wrap_iter" => View::Same(own.part(&["_M_current", "__i", "__i_"])?),
        _ => return Ok(None),
    }))
}

/// GCC may leave the arguments of such a template out, so the alternatives are found in the chain of unions.
fn variant<'a>(own: &Layout<'_, 'a>) -> Result<View<'a>> {
    let stored = own.part(&["_M_index", "__index"])?;
    let index = crate::object::extend(stored.bits(own.context)?, stored.size()? * 8, true);
    if index == -1 {
        return Ok(View::Holder {
            title: "std::variant [no contained value]".into(),
            label: "",
            inner: None,
        });
    }
    let inside = |outer: &Object, names: &[&str]| Layout { object: outer, ..*own }.part(names);
    let mut alternatives = own.part(&["_M_u", "__data"])?;
    for _ in 0..index.unsigned_abs().min(1 << 16) {
        alternatives =
            inside(&alternatives, &["_M_rest", "__tail"]).map_err(|_| anyhow::anyhow!(layout::DAMAGED))?;
    }
    let slot =
        inside(&alternatives, &["_M_first", "__head"]).map_err(|_| anyhow::anyhow!(layout::DAMAGED))?;
    let ty = Layout { object: &slot, ..*own }.argument(0)?;
    Ok(View::Holder {
        title: format!("std::variant [index {index}]"),
        label: "",
        inner: Some(own.object.part(ty, 0)),
    })
}

/// Each element is a base class whose name has its number.
fn tuple(
    object: &Object,
    context: &dyn Context,
    depth: u32,
) -> Result<std::collections::BTreeMap<u32, Object>> {
    let members =
        object.ty.as_record().and_then(|record| record.members()).filter(|_| depth < 64).unwrap_or_default();
    let name = object.ty.bare_name();
    if let Some(rest) =
        ["std::_Head_base<", "std::__1::__tuple_leaf<"].iter().find_map(|start| name.strip_prefix(start))
    {
        let index =
            rest.split(|next: char| !next.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
        let (index, member) = index.zip(members.first()).ok_or(UnknownLayout)?;
        return Ok([(index, object.member(member, context)?)].into());
    }
    members.iter().try_fold(Default::default(), |mut all: std::collections::BTreeMap<_, _>, member| {
        all.extend(tuple(&object.member(member, context)?, context, depth + 1)?);
        Ok(all)
    })
}

fn bits<'a>(class: &str, start: u64, count: u64, context: &'a dyn Context) -> View<'a> {
    let bit = move |index: u64| {
        let byte = Object::at(Builtin::UnsignedChar.ty(), start.wrapping_add(index / 8)).bits(context)?;
        let home =
            Home::BitField { address: start.wrapping_add(index / 8), skip: (index % 8) as u8, bits: 1 };
        Ok(Object::from_bits(Builtin::Bool.ty(), byte >> (index % 8) & 1).living_in(home))
    };
    View::Items(Items {
        title: format!("{class} of length {count}"),
        count,
        source: layout::walk((0..count).map(bit)),
        mapped: None,
    })
}
