//! An array or container of numbers, of any rank, read as a stream.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context as _, Result, bail, ensure};
use symbols::{TypeKind, TypeRef};

use crate::containers::{self, Source, View};
use crate::elements::{BLOCK_SIZE, Dimension, Elements};
use crate::object::extend;
use crate::{Context, Object, complex, type_name};

/// How deeply containers may nest.
const RANK_LIMIT: usize = 15;
/// Elements that come one by one are gathered into blocks of this size.
const GATHERED_SIZE: usize = 64 << 10;

/// Each further thread that reads an array needs this much to do.
const SIZE_PER_THREAD: u64 = 8 << 20;
/// More than these would only wait for memory.
const THREAD_LIMIT: usize = 8;

pub struct Numbers<'a> {
    root: Object,
    /// Slowest first. A scalar has none.
    pub dimensions: Vec<Dimension>,
    pub element: TypeRef,
    pub count: u64,
    pub is_fortran: bool,
    context: &'a dyn Context,
}

enum Level<'a> {
    Number(Object),
    Array(Elements),
    Walk(u64, containers::Walk<'a>),
}

pub fn is_number(ty: &TypeRef) -> bool {
    use TypeKind::*;
    matches!(ty.bare().kind, Bool | Integer { .. } | Character { .. } | Enumeration { .. } | Float | Complex)
        && ty.size().is_some_and(|size| size.is_power_of_two() && size <= 32)
}

fn level<'a>(object: &Object, context: &'a dyn Context) -> Result<Level<'a>> {
    let object = containers::plain(object.clone().referent(context)?, context)?;
    object.check_present()?;
    Ok(match containers::view(&object, context)? {
        Some(View::Items(items)) if items.mapped.is_none() => match &items.source {
            Source::Array(array) => Level::Array(Elements::of_array(array)?),
            Source::Walk(_) => Level::Walk(items.count, items.walk()),
        },
        _ if is_number(&object.ty) => Level::Number(object),
        _ if object.ty.as_array().is_some() => Level::Array(Elements::of_array(&object)?),
        _ if object.ty.pointee().is_some() => {
            bail!("a pointer does not tell how many elements follow; write `p[0]@n`")
        }
        _ => bail!("a value of type {} is not a number or an array of numbers", type_name(&object.ty)),
    })
}

/// The number that each element is, if its bytes are no more than that. So it is for `std::complex` and `std::atomic`.
pub fn plain_number(elements: &Elements, context: &dyn Context) -> Option<TypeRef> {
    let first = containers::plain(elements.at(0), context).ok()?;
    (is_number(&first.ty) && first.ty.size() == elements.element.size()).then_some(first.ty)
}

impl<'a> Numbers<'a> {
    pub fn of(root: &Object, context: &'a dyn Context) -> Result<Self> {
        let (mut dimensions, mut is_fortran, mut first) = (Vec::new(), false, root.clone());
        let element = loop {
            ensure!(
                dimensions.len() <= RANK_LIMIT,
                "the array is above the limit of {RANK_LIMIT} dimensions"
            );
            first = match level(&first, context)? {
                Level::Number(number) => break number.ty,
                Level::Array(elements) => {
                    elements.check_end(context)?;
                    dimensions.extend(&elements.dimensions);
                    is_fortran |= elements.is_fortran;
                    match plain_number(&elements, context) {
                        Some(number) => break number,
                        None => (elements.count > 0).then(|| elements.at(0)),
                    }
                }
                Level::Walk(count, mut walk) => {
                    dimensions.push(Dimension { count, first: 0 });
                    walk.next().transpose()?
                }
            }
            .context("the container is empty")?;
        };
        let count = dimensions
            .iter()
            .try_fold(1u64, |count, own| count.checked_mul(own.count))
            .context("the array's bounds are absurd")?;
        Ok(Self { root: root.clone(), dimensions, element, count, is_fortran, context })
    }

    /// Gives the bytes of all elements in order, in blocks of whole ones.
    pub fn read(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut gathered = Vec::new();
        self.read_level(&self.root, &self.dimensions, &mut |bytes| {
            if gathered.is_empty() && bytes.len() >= GATHERED_SIZE {
                return sink(bytes);
            }
            gathered.extend(bytes);
            if gathered.len() >= GATHERED_SIZE { sink(&std::mem::take(&mut gathered)) } else { Ok(()) }
        })?;
        sink(&gathered)
    }

    fn read_level(
        &self,
        object: &Object,
        dimensions: &[Dimension],
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let below = |own: &[Dimension]| {
            dimensions.strip_prefix(own).context("the rows differ in length; take one at a time")
        };
        match level(object, self.context)? {
            Level::Number(number) => sink(&number.bytes(self.context)?),
            Level::Array(elements) => match below(&elements.dimensions)? {
                [] if elements.element.size() == self.element.size() => {
                    elements.read(0..elements.count, self.context, sink)
                }
                inner => (0..elements.count)
                    .try_for_each(|position| self.read_level(&elements.at(position), inner, sink)),
            },
            Level::Walk(count, mut walk) => {
                let inner = below(&[Dimension { count, first: 0 }])?;
                walk.try_for_each(|item| self.read_level(&item?, inner, sink))
            }
        }
    }

    /// Gives each block's position, its values, and its bytes.
    pub fn each_block(&self, sink: &mut impl FnMut(u64, &[f64], &[u8])) -> Result<()> {
        let (mut position, mut values) = (0, Vec::new());
        self.read(&mut |bytes| {
            decode(&self.element, bytes, &mut values, self.context)?;
            sink(position, &values, bytes);
            position += values.len() as u64;
            Ok(())
        })
    }

    /// What `sum_up` makes of each block, in order.
    pub fn map_blocks<T: Send>(&self, sum_up: impl Fn(u64, &[f64], &[u8]) -> T + Sync) -> Result<Vec<T>> {
        if let Some(all) = self.map_in_threads(&sum_up) {
            return Ok(all);
        }
        let mut all = Vec::new();
        self.each_block(&mut |start, values, bytes| all.push(sum_up(start, values, bytes))).map(|()| all)
    }

    /// The kernel's copying is most of the work. Nothing if it fails, for the plain way to say why.
    fn map_in_threads<T: Send>(&self, sum_up: &(impl Fn(u64, &[f64], &[u8]) -> T + Sync)) -> Option<Vec<T>> {
        let Level::Array(elements) = level(&self.root, self.context).ok()? else { return None };
        let (ty, size) =
            (&self.element, self.element.size().filter(|&size| Some(size) == elements.element.size())?);
        let length = self
            .count
            .checked_mul(size)
            .filter(|&length| elements.dimensions == self.dimensions && length >= 2 * SIZE_PER_THREAD)?;
        let (start, read, next) =
            (elements.dense_address()?, self.context.shared_reader()?, AtomicU64::new(0));
        let work = |goes_on: &dyn Fn() -> bool| {
            let (mut buffer, mut values, mut done) = (vec![0; BLOCK_SIZE as usize], Vec::new(), Vec::new());
            while let Some(at) = Some(next.fetch_add(BLOCK_SIZE, Relaxed)).filter(|&at| at < length) {
                let bytes = &mut buffer[..BLOCK_SIZE.min(length - at) as usize];
                if !(goes_on()
                    && read(start.wrapping_add(at), bytes)
                    && decode_common(ty, bytes, &mut values))
                {
                    next.store(length, Relaxed);
                    return None;
                }
                done.push((at, sum_up(at / size, &values, bytes)));
            }
            Some(done)
        };
        let count = std::thread::available_parallelism()
            .ok()?
            .get()
            .min(THREAD_LIMIT)
            .min((length / SIZE_PER_THREAD) as usize);
        let mut all: Vec<_> = std::thread::scope(|scope| {
            let others: Vec<_> = (1..count).map(|_| scope.spawn(|| work(&|| true))).collect();
            let own = work(&|| self.context.check_cancelled().is_ok());
            let parts: Option<Vec<_>> =
                others.into_iter().map(|other| other.join().ok()?).chain([own]).collect();
            Some(parts?.into_iter().flatten().collect())
        })?;
        all.sort_unstable_by_key(|block| block.0);
        Some(all.into_iter().map(|block| block.1).collect())
    }
}

/// The exact values of a block, if they are integers.
pub fn integers<'b>(ty: &TypeRef, bytes: &'b [u8]) -> Option<impl Iterator<Item = i128> + use<'b>> {
    let size = ty
        .size()
        .filter(|&size| size <= 16 && !matches!(ty.bare().kind, TypeKind::Float | TypeKind::Complex))?;
    let is_signed = ty.is_signed();
    Some(bytes.chunks_exact(size as usize).map(move |own| {
        extend(own.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)), size * 8, is_signed)
    }))
}

/// Says whether the type is one that the processor converts by itself.
fn decode_common(ty: &TypeRef, bytes: &[u8], values: &mut Vec<f64>) -> bool {
    values.clear();
    match (&ty.bare().kind, ty.size().unwrap_or(1), integers(ty, bytes)) {
        (TypeKind::Float, 8, _) => {
            values.extend(bytes.as_chunks().0.iter().map(|own| f64::from_le_bytes(*own)))
        }
        (TypeKind::Float, 4, _) => {
            values.extend(bytes.as_chunks().0.iter().map(|own| f64::from(f32::from_le_bytes(*own))))
        }
        (TypeKind::Integer { signed: true }, 4, _) => {
            values.extend(bytes.as_chunks().0.iter().map(|own| f64::from(i32::from_le_bytes(*own))))
        }
        (_, _, Some(exact)) => values.extend(exact.map(|own| own as f64)),
        _ => return false,
    }
    true
}

/// A complex number gives its magnitude.
pub fn decode(ty: &TypeRef, bytes: &[u8], values: &mut Vec<f64>, context: &dyn Context) -> Result<()> {
    if complex::is_complex(ty) {
        decode(&complex::part_type(ty), bytes, values, context)?;
        *values =
            values.as_chunks().0.iter().map(|&[real, imaginary]| complex::hypot(real, imaginary)).collect();
    } else if !decode_common(ty, bytes, values) {
        for own in bytes.chunks_exact(ty.size().unwrap_or(1) as usize) {
            values.push(Object::from_bytes(ty.clone(), own).number(context)?.as_float());
        }
    }
    Ok(())
}
