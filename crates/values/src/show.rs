//! Turns an object into the value that the user sees.

use anyhow::{Result, bail};
use protocol::{Item, Notation, Pointer, Value};
use symbols::{Absent, ArrayStyle, OptimizedOut, Record, Type, TypeKind, TypeRef};

use crate::containers::{self, Items, Source, View};
use crate::decimal_float::{DecimalFloat, is_decimal};
use crate::float::Float;
use crate::object::extend;
use crate::text::{character_size, narrowed, quote, quote_with_repeats, read_string};
use crate::{Builtin, Context, Object, classes, complex, fortran, type_name};

const DEPTH_LIMIT: u32 = 20;

/// How many smart pointers in a row are followed.
const FOLLOW_LIMIT: u32 = 3;
/// The most scalars in one value, whatever `print elements` says, and that number as a multiple of the setting.
const VALUE_LIMIT: u64 = 4_000_000;
const VALUES_PER_ELEMENT: u64 = 100;
/// How many bytes of one value are searched for equal elements.
const SCAN_LIMIT: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct Style {
    /// The letter after `print/`.
    pub format: Option<char>,
    pub elements: u32,
    pub repeats: u32,
    /// Containers, handles and objects show their members as they are declared.
    pub is_raw: bool,
}

/// Where a value is shown, which decides how much it says.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    /// A pointer shows its type, and unreadable memory is an error.
    Alone,
    InList,
    /// Only scalars are spelled out.
    InFrameLine,
}

pub fn show(object: &Object, context: &dyn Context, style: Style, position: Position) -> Result<Value> {
    let values_left = (u64::from(style.elements).max(200) * VALUES_PER_ELEMENT).min(VALUE_LIMIT);
    let mut printer = Printer {
        context,
        style,
        values_left,
        scan_left: SCAN_LIMIT,
        followed: 0,
        is_in_static: false,
        virtual_bases: Vec::new(),
    };
    if position == Position::Alone && object.ty.size() > Some(0) && object.address().is_some() {
        object.read(context, 0, &mut [0])?;
    }
    match printer.whole_object(object, position, 0) {
        Err(error) if error.is::<OptimizedOut>() || error.is::<Absent>() || position != Position::Alone => {
            Ok(absent(&error))
        }
        result => result,
    }
}

pub fn absent(error: &anyhow::Error) -> Value {
    Value::Absent(match error.downcast_ref() {
        Some(Absent(why)) => (*why).into(),
        None if error.is::<OptimizedOut>() => protocol::Absence::OptimizedOut,
        None => protocol::Absence::Error(error.to_string()),
    })
}

fn is_error(value: &Value) -> bool {
    matches!(value, Value::Absent(protocol::Absence::Error(_)))
}

struct Printer<'a> {
    context: &'a dyn Context,
    style: Style,
    values_left: u64,
    scan_left: u64,
    /// How many smart pointers have led here.
    followed: u32,
    /// A static member may be of its own class.
    is_in_static: bool,
    /// Those that the object has shown, since it has each only once.
    virtual_bases: Vec<String>,
}

impl<'a> Printer<'a> {
    /// A part that cannot be read does not keep the rest from showing.
    fn part(&mut self, object: Result<Object>, depth: u32) -> Value {
        object
            .and_then(|object| self.value(&object, Position::InList, depth + 1))
            .unwrap_or_else(|error| absent(&error))
    }

    fn most_derived(&self, object: &Object) -> Option<Object> {
        (!self.style.is_raw).then(|| object.most_derived(self.context))?
    }

    fn view_of(&self, object: &Object) -> Result<Option<View<'a>>> {
        if self.style.is_raw { Ok(None) } else { containers::view(object, self.context) }
    }

    /// What is named or pointed to may be more than its type says. A member cannot.
    fn whole_object(&mut self, object: &Object, position: Position, depth: u32) -> Result<Value> {
        let Some(whole) = self.most_derived(object).filter(|_| position != Position::InFrameLine) else {
            return self.value(object, position, depth);
        };
        let mut value = self.value(&whole, position, depth)?;
        if let Value::Whole(shown) = &mut value {
            shown.title = format!("({}) {}", type_name(&whole.ty), shown.title);
        }
        Ok(value)
    }

    fn value(&mut self, object: &Object, position: Position, depth: u32) -> Result<Value> {
        self.values_left = self.values_left.saturating_sub(1);
        object.check_present()?;
        if let Some(meaning) = (!self.style.is_raw && self.style.format.is_none())
            .then(|| self.context.meaning_of(object))
            .flatten()
        {
            return Ok(meaning);
        }
        let cast = || (position == Position::Alone).then(|| type_name(&object.ty));
        let scalar = |text: String| Ok(Value::Scalar(text));

        match (&object.ty.bare().kind, self.view_of(object)?) {
            (TypeKind::Void, _) => scalar("void".into()),
            (TypeKind::Unsupported(what), _) => bail!("cannot read a {what}"),
            (TypeKind::Dynamic(_), _) => bail!(OptimizedOut),
            (_, Some(View::Text(text))) => self.characters(&text, false),
            (_, Some(View::Same(inner))) => self.value(&inner, position, depth + 1),
            (TypeKind::Array(array), _) if array.style == ArrayStyle::Text => {
                self.array(object, depth, &mut 1)
            }
            (TypeKind::Array(_) | TypeKind::Record(_), _) if position == Position::InFrameLine => {
                scalar("...".into())
            }
            (TypeKind::Array(_) | TypeKind::Record(_) | TypeKind::Reference(_), _)
                if depth >= DEPTH_LIMIT || self.values_left == 0 =>
            {
                scalar("{...}".into())
            }
            (_, Some(view)) => self.container(view, depth),
            (TypeKind::Array(_), _) => self.array(object, depth, &mut self.style.elements.into()),
            (TypeKind::Record(_), _) if fortran::is_polymorphic(&object.ty) && !self.style.is_raw => {
                self.associated(object, position, depth)
            }
            (TypeKind::Association(_), _) if self.style.is_raw && object.synthetic_target().is_none() => {
                Ok(self.address(None, object.bits(self.context)? as u64, None))
            }
            (TypeKind::Association(_), _) => self.associated(object, position, depth),
            (TypeKind::Record(record), _) => {
                let outer = std::mem::take(&mut self.virtual_bases);
                let value = self.record(object, record, depth);
                self.virtual_bases = outer;
                Ok(value)
            }
            (TypeKind::Reference(_), _) => {
                let referent = object.clone().referent(self.context)?;
                let inner = if position == Position::Alone { Position::InList } else { position };
                let value =
                    self.whole_object(&referent, inner, depth + 1).unwrap_or_else(|error| absent(&error));
                let Some(address) = referent.address() else { return Ok(value) };
                let pointer = Pointer {
                    cast: cast(),
                    address: Some(address),
                    target: None,
                    is_valid: !is_error(&value),
                };
                Ok(Value::Reference(Box::new((pointer, value))))
            }
            _ if object.synthetic_target().is_some() => bail!(Absent("synthetic pointer")),
            (TypeKind::Function { .. }, _) => scalar(format!(
                "{{{}}} {}",
                type_name(&object.ty),
                self.address(None, object.place_in_memory()?, None)
            )),
            (TypeKind::Complex, _) => {
                let [real, imaginary] = complex::parts(object)?.map(|part| self.part(Ok(part), depth));
                scalar(if object.ty.bare_name().contains("kind=") {
                    format!("({real},{imaginary})")
                } else {
                    format!("{real} + {imaginary}i")
                })
            }
            _ if self.style.format.is_some_and(|format| format != 's') => self.formatted(object),
            (TypeKind::MemberPointer(class), _) => self.member_pointer(object, class),
            (TypeKind::Pointer(target), _) => {
                let (address, is_plain_string) = (
                    object.bits(self.context)? as u64,
                    character_size(target) == Some(1) && matches!(object.ty.kind, TypeKind::Pointer(_)),
                );
                let whole = (position == Position::Alone)
                    .then(|| self.most_derived(&Object::at(target.clone(), address)))
                    .flatten();
                Ok(match whole {
                    Some(whole) => self.address(
                        Some(format!("{} *", type_name(&whole.ty))),
                        whole.place_in_memory()?,
                        None,
                    ),
                    None => self.address(cast().filter(|_| !is_plain_string), address, Some(target)),
                })
            }
            _ => self.natural(object).map(Value::Scalar),
        }
    }

    /// A pointer of Fortran's shows its target, but a component does not lead on through a linked list.
    fn associated(&mut self, object: &Object, position: Position, depth: u32) -> Result<Value> {
        let target = object.clone().referent(self.context)?;
        match target.address().filter(|_| depth > 0 && target.ty.as_record().is_some()) {
            Some(address) if self.followed > 0 || !fortran::is_polymorphic(&object.ty) => {
                Ok(self.address(None, address, None))
            }
            _ => self.following(|printer| printer.value(&target, position, depth + 1)),
        }
    }

    fn following<T>(&mut self, show: impl FnOnce(&mut Self) -> T) -> T {
        self.followed += 1;
        let shown = show(self);
        self.followed -= 1;
        shown
    }

    fn member_pointer(&self, object: &Object, class: &Type) -> Result<Value> {
        let (bits, is_method) = (object.bits(self.context)? as u64, object.size()? > 8);
        let members = class.as_record().and_then(Record::members).unwrap_or_default();
        let name = members
            .iter()
            .find(|member| !is_method && member.offset_bits == bits.checked_mul(8))
            .and_then(|member| member.name);
        Ok(match (is_method, bits, name) {
            (true, 0, _) | (false, u64::MAX, _) => Value::Scalar("NULL".into()),
            (true, _, _) if bits & 1 == 1 => Value::Scalar(format!("&virtual table offset {}", bits / 8)),
            (true, _, _) => self.address(None, bits, None),
            (false, _, name) => {
                Value::Scalar(name.map_or(bits.to_string(), |name| format!("&{}::{name}", type_name(class))))
            }
        })
    }

    fn container(&mut self, view: View, depth: u32) -> Result<Value> {
        let (title, items) = match view {
            View::Items(items) => return self.items(items, depth),
            View::Holder { title, label, inner } => (
                title,
                inner.into_iter().map(|inner| Item::new(label, self.part(Ok(inner), depth))).collect(),
            ),
            View::Fields { title, fields } => (
                title.into(),
                fields
                    .into_iter()
                    .map(|(name, field)| Item::new(name, self.part(Ok(field), depth)))
                    .collect(),
            ),
            View::Owner { title, pointer, is_alive, .. } => {
                let mut items = vec![Item::new("get()", self.part(Ok(pointer.clone()), depth))];
                if let Some(target) = pointer
                    .ty
                    .pointee()
                    .filter(|_| is_alive && self.followed < FOLLOW_LIMIT && !title.ends_with("[]>"))
                {
                    let shown = pointer.target(target, self.context).and_then(|target| {
                        self.following(|printer| printer.whole_object(&target, Position::InList, depth + 1))
                    });
                    items.push(Item::new("*get()", shown.unwrap_or_else(|error| absent(&error))));
                }
                (title, items)
            }
            View::Text(inner) | View::Same(inner) => return self.value(&inner, Position::InList, depth + 1),
        };
        Ok(Value::whole(if title.is_empty() { title } else { title + " = " }, Notation::Record, items, false))
    }

    fn items(&mut self, items: Items, depth: u32) -> Result<Value> {
        let title = if items.title.is_empty() { String::new() } else { format!("{} = ", items.title) };
        let (count, mapped) = (items.count, items.mapped.clone());
        if let Source::Array(array) = &items.source {
            let (shown, has_more) = self.elements(array, count, depth, &mut self.style.elements.into())?;
            return Ok(Value::whole(title, Notation::List, shown, has_more));
        }
        let mut shown = Vec::new();
        for item in items.walk().take(self.style.elements as usize) {
            if self.values_left == 0 {
                break;
            }
            let value = item
                .as_ref()
                .ok()
                .zip(mapped.as_ref())
                .map(|(key, mapped)| containers::mapped_value(key, mapped));
            let first = self.part(item, depth);
            shown.push(match value {
                Some(value) => Item::new(format!("[{first}]"), self.part(Ok(value), depth)),
                None => Item::new("", first),
            });
        }
        let has_more = (shown.len() as u64) < count;
        Ok(Value::whole(
            title,
            if mapped.is_some() { Notation::Record } else { Notation::List },
            shown,
            has_more,
        ))
    }

    fn natural(&self, object: &Object) -> Result<String> {
        let (ty, bits) = (object.ty.bare(), object.bits(self.context)?);
        let number = extend(bits, object.size()? * 8, ty.is_signed());
        Ok(match &ty.kind {
            TypeKind::Float => Float::decode(ty, bits).map(|float| float.format('g', float.digits))?,
            TypeKind::DecimalFloat => DecimalFloat::read(object, self.context)?.to_string(),
            TypeKind::Bool if bits <= 1 && ty.bare_name().starts_with("logical") => {
                [".FALSE.", ".TRUE."][bits as usize].into()
            }
            TypeKind::Bool if bits <= 1 => (bits == 1).to_string(),
            TypeKind::Character { .. } if ty.bare_name() == "character" => quote(&[bits as u8], '\''),
            TypeKind::Character { .. } => {
                let (bytes, prefix) = narrowed(object.bytes(self.context)?, ty);
                format!("{number} {prefix}{}", quote(&bytes, '\''))
            }
            TypeKind::Enumeration { enumerators, .. } => enumerator(enumerators, number),
            _ if ty.is_signed() => number.to_string(),
            _ => bits.to_string(),
        })
    }

    fn formatted(&self, object: &Object) -> Result<Value> {
        let is_float = matches!(object.ty.bare().kind, TypeKind::Float);
        let (bits, width) = (object.bits(self.context)?, object.size()? * 8);
        Ok(Value::Scalar(match self.style.format {
            Some('x') => format!("{bits:#x}"),
            Some('z') => format!("0x{bits:0digits$x}", digits = width as usize / 4),
            Some('o') => format!("{}{bits:o}", if bits == 0 { "" } else { "0" }),
            Some('t') => format!("{bits:b}"),
            Some('d') => extend(bits, width, true).to_string(),
            Some('u') => bits.to_string(),
            Some('c') => {
                let byte = object.to_integer(self.context)? as u8;
                format!(
                    "{} {}",
                    extend(byte.into(), 8, is_float || object.ty.is_signed()),
                    quote(&[byte], '\'')
                )
            }
            Some('a') => return Ok(self.address(None, bits as u64, None)),
            Some('f') if is_float || is_decimal(&object.ty) => self.natural(object)?,
            // As in GDB, the bits are read as the floating-point type of the same size.
            Some('f') if width == 32 => self.natural(&Object::from_bits(Builtin::Float.ty(), bits))?,
            Some('f') if width == 64 => self.natural(&Object::from_bits(Builtin::Double.ty(), bits))?,
            Some('f') => object.to_integer(self.context)?.to_string(),
            format => bail!("there is no format /{}", format.unwrap_or_default()),
        }))
    }

    fn address(&self, cast: Option<String>, address: u64, target: Option<&TypeRef>) -> Value {
        let symbol = self.context.symbol_at(address).map(|name| format!("<{name}>"));
        let text = target
            .and_then(|target| Some((target, character_size(target)?)))
            .filter(|_| address != 0)
            .map(|(character, size)| {
                let limit = u64::from(self.style.elements).min(SCAN_LIMIT) as usize;
                let read = if size == 1 {
                    read_string(|at, into| self.context.read(at, into), address, limit)
                } else {
                    self.read_wide(address, size, limit)
                };
                read.map_or_else(
                    |error| absent(&error).to_string(),
                    |(bytes, ended)| self.string(bytes, character, !ended),
                )
            });
        // A pointer to the end of an array may lie just past what is mapped.
        let is_valid = address != 0
            && [address, address - 1].into_iter().any(|at| self.context.read(at, &mut [0]).is_ok());
        let target = [symbol, text].into_iter().flatten().reduce(|one, other| one + " " + &other);
        Value::Pointer(Box::new(Pointer { cast, address: Some(address), target, is_valid }))
    }

    fn read_wide(&self, address: u64, size: u64, limit: usize) -> Result<(Vec<u8>, bool)> {
        let (mut bytes, unit) = (Vec::new(), &mut [0; 4][..size as usize]);
        for index in 0..limit as u64 {
            self.context.read(address.wrapping_add(index * size), unit)?;
            if unit.iter().all(|&byte| byte == 0) {
                return Ok((bytes, true));
            }
            bytes.extend(&*unit);
        }
        Ok((bytes, false))
    }

    fn string(&self, bytes: Vec<u8>, character: &Type, has_more: bool) -> String {
        let (bytes, prefix) = narrowed(bytes, character);
        let mark = if character.bare_name() == "character" { '\'' } else { '"' };
        let (text, cut) =
            quote_with_repeats(&bytes, mark, self.style.elements as usize, self.style.repeats as usize);
        format!("{prefix}{text}{}", if cut || has_more { "..." } else { "" })
    }

    /// An array of characters. C's ends in a zero that is no part of it.
    fn characters(&mut self, text: &Object, is_terminated: bool) -> Result<Value> {
        let Some((array, size)) = text.ty.as_array().and_then(|array| Some((array, array.element.size()?)))
        else {
            bail!("not a string")
        };
        let whole = array.count.unwrap_or(0).saturating_mul(size);
        // Repeats let more be shown than the limit says.
        let wanted = whole.min(self.scan_left.max(256)).min(u64::from(self.style.elements).max(1024) << 10);
        let mut bytes = vec![0; wanted as usize];
        text.read(self.context, 0, &mut bytes)?;
        self.scan_left = self.scan_left.saturating_sub(wanted);
        if is_terminated && wanted == whole && bytes.ends_with(&[0; 4][..size as usize]) {
            bytes.truncate((whole - size) as usize);
        }
        Ok(Value::Scalar(self.string(bytes, &array.element, wanted < whole)))
    }

    fn record(&mut self, object: &Object, record: &Record, depth: u32) -> Value {
        let Some(members) = record.members() else { return Value::Absent("incomplete type".into()) };
        let (is_closure, is_raw) = (!self.style.is_raw && classes::is_closure(&object.ty), self.style.is_raw);
        let is_hidden = |member: &&symbols::Member| {
            record.is_fortran() && !is_raw && member.name.is_some_and(|name| name.starts_with('_'))
        };
        let shown = members.iter().filter(|member| !is_hidden(member)).filter_map(|member| {
            let name = match member.name.unwrap_or_default() {
                _ if member.is_base => format!("<{}>", type_name(&member.ty)),
                name if is_closure => name[2..].into(),
                name => name.into(),
            };
            let part = object.member(member, self.context);
            if member.is_base && member.offset_bits.is_none() {
                if self.virtual_bases.contains(&name) {
                    return None;
                }
                self.virtual_bases.push(name.clone());
            }
            let value = match (&part, member.ty.as_record()) {
                (Ok(base), Some(record))
                    if member.is_base
                        && depth < DEPTH_LIMIT
                        && base.check_present().is_ok()
                        && self.view_of(base).is_ok_and(|view| view.is_none()) =>
                {
                    self.record(base, record, depth + 1)
                }
                _ => self.part(part, depth),
            };
            Some(Item::new(name, value))
        });
        let mut items: Vec<_> = shown.collect();
        if !is_raw && !self.is_in_static && !object.ty.bare_name().starts_with("std::") {
            self.is_in_static = true;
            for own in record.statics() {
                items.push(Item::new(
                    format!("static {}", own.name),
                    self.part(Ok(classes::static_member(&object.ty, own, self.context)), depth),
                ));
            }
            self.is_in_static = false;
        }
        Value::whole(
            "",
            if record.is_fortran() { Notation::FortranRecord } else { Notation::Record },
            items,
            false,
        )
    }

    /// `budget` is shared by the rows of an array with several dimensions.
    fn array(&mut self, object: &Object, depth: u32, budget: &mut u64) -> Result<Value> {
        let Some(array) = object.ty.as_array() else { bail!("not an array") };
        let is_fortran = matches!(array.style, ArrayStyle::Fortran | ArrayStyle::Text);
        let Some(count) = array.count.filter(|&count| (count > 0 || is_fortran) && array.step().is_some())
        else {
            return Ok(self.address(
                None,
                object.place_in_memory()?,
                Some(&array.element).filter(|_| !is_fortran),
            ));
        };
        let is_string = matches!(array.style, ArrayStyle::C | ArrayStyle::Text)
            && character_size(&array.element).is_some();
        if array.style == ArrayStyle::Text && !array.is_dense() {
            let characters =
                Object::from_bytes(crate::object::dense(&object.ty), &object.bytes(self.context)?);
            return self.array(&characters, depth, budget);
        }
        if is_string && array.is_dense() && self.style.format.is_none_or(|format| format == 's') {
            *budget = budget.saturating_sub(1);
            // Of one that is partly gone, each character speaks for itself.
            match self.characters(object, !is_fortran) {
                Err(error) if error.is::<OptimizedOut>() && object.check_present().is_ok() => {}
                shown => return shown,
            }
        }
        let notation = match is_fortran {
            true if fortran::is_array(&array.element) => Notation::FortranColumns,
            true => Notation::FortranList,
            false => Notation::List,
        };
        let (items, has_more) = self.elements(object, count, depth, budget)?;
        Ok(Value::whole("", notation, items, has_more))
    }

    fn elements(
        &mut self,
        object: &Object,
        count: u64,
        depth: u32,
        budget: &mut u64,
    ) -> Result<(Vec<Item>, bool)> {
        let stride = object
            .ty
            .as_array()
            .filter(|array| array.is_dense())
            .and_then(|array| array.element.size())
            .filter(|&size| size > 0);
        let (mut items, mut next) = (Vec::new(), 0);
        while next < count && *budget > 0 && self.values_left > 0 {
            let item = object.element(next)?;
            let value = if item.ty.as_array().is_some() && depth < DEPTH_LIMIT {
                self.values_left -= 1;
                self.array(&item, depth + 1, budget).unwrap_or_else(|error| absent(&error))
            } else {
                *budget -= 1;
                self.part(Ok(item), depth)
            };
            let run = stride.map_or(1, |stride| self.equal_run(object, next, count, stride));
            let repeats = if run > self.style.repeats.into() { run } else { 1 };
            if repeats > 1 {
                *budget = budget.saturating_sub(u64::from(self.style.repeats).saturating_sub(1));
            }
            // After unreadable memory there is no telling where the array ends.
            if is_error(&value) {
                *budget = 0;
            }
            items.push(Item { name: String::new(), value, repeats });
            next += repeats;
        }
        Ok((items, next < count))
    }

    /// How many elements from `first` on are the same, if that may be more than the threshold.
    fn equal_run(&mut self, array: &Object, first: u64, count: u64, stride: u64) -> u64 {
        let (mut run, mut batch, mut model, mut bytes) = (0, 2, Vec::new(), Vec::new());
        while count - first > self.style.repeats.into() && first + run < count {
            let length = batch.min(count - first - run).saturating_mul(stride);
            if length > self.scan_left {
                break;
            }
            bytes.resize(length as usize, 0);
            if array.read(self.context, (first + run).wrapping_mul(stride), &mut bytes).is_err() {
                break;
            }
            if run == 0 {
                model = bytes[..stride as usize].to_vec();
            }
            let equal = bytes.chunks(stride as usize).take_while(|element| **element == model).count() as u64;
            self.scan_left -= equal * stride;
            run += equal;
            if equal * stride < length {
                break;
            }
            batch = (batch * 4).min((64 << 10) / stride).max(1);
        }
        run
    }
}

fn enumerator(enumerators: &[(&str, i128)], value: i128) -> String {
    if let Some((name, _)) = enumerators.iter().find(|enumerator| enumerator.1 == value) {
        return (*name).to_owned();
    }
    let are_flags = enumerators.iter().all(|enumerator| enumerator.1.count_ones() <= 1);
    if !are_flags || value <= 0 {
        return value.to_string();
    }
    let mut names: Vec<_> =
        enumerators.iter().filter(|flag| flag.1 & value != 0).map(|flag| flag.0.to_owned()).collect();
    let unknown = enumerators.iter().fold(value, |rest, flag| rest & !flag.1);
    names.extend((unknown != 0).then(|| format!("unknown: {unknown:#x}")));
    format!("({})", names.join(" | "))
}
