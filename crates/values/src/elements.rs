//! The elements of an array of any rank, in the order of memory.

use std::ops::Range;

use anyhow::{Context as _, Result};
use symbols::{ArrayStyle, TypeRef};

use crate::{Context, Object};

/// How much is read at once. It fits the processor's cache.
pub const BLOCK_SIZE: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub struct Dimension {
    pub count: u64,
    pub first: i64,
}

pub struct Elements {
    array: Object,
    /// Slowest first.
    pub dimensions: Vec<Dimension>,
    steps: Vec<i64>,
    pub element: TypeRef,
    pub count: u64,
    pub is_fortran: bool,
}

/// As `[3][4]` or `(4,3)`.
pub fn index_text(dimensions: &[Dimension], is_fortran: bool, mut position: u64) -> String {
    let fastest_first = dimensions.iter().rev().map(|own| {
        let index = own.first.wrapping_add_unsigned(position % own.count.max(1));
        position /= own.count.max(1);
        index.to_string()
    });
    let mut indexes: Vec<_> = fastest_first.collect();
    if is_fortran {
        return format!("({})", indexes.join(","));
    }
    indexes.reverse();
    format!("[{}]", indexes.join("]["))
}

impl Elements {
    pub fn of_array(array: &Object) -> Result<Self> {
        let style = array.ty.as_array().context("the value is no array")?.style;
        let (mut dimensions, mut steps, mut element) = (Vec::new(), Vec::new(), &array.ty);
        while let Some(own) = element.as_array().filter(|own| own.style == style) {
            let (count, step) = own
                .count
                .zip(own.step())
                .context("the array's length is not known; give it, as in `a[0]@n` or `a(1:n)`")?;
            dimensions.push(Dimension { count, first: own.first_index });
            steps.push(step);
            element = &own.element;
        }
        let count = dimensions
            .iter()
            .try_fold(1u64, |count, own| count.checked_mul(own.count))
            .context("the array's bounds are absurd")?;
        Ok(Self {
            array: array.clone(),
            dimensions,
            steps,
            element: element.clone(),
            count,
            is_fortran: style == ArrayStyle::Fortran,
        })
    }

    fn offset(&self, mut position: u64) -> u64 {
        self.dimensions.iter().zip(&self.steps).rev().fold(0u64, |offset, (own, &step)| {
            let index = position % own.count.max(1);
            position /= own.count.max(1);
            offset.wrapping_add(index.wrapping_mul(step as u64))
        })
    }

    pub fn at(&self, position: u64) -> Object {
        self.array.part(self.element.clone(), self.offset(position))
    }

    /// Fails at once for a length that memory does not bear out.
    pub fn check_end(&self, context: &dyn Context) -> Result<()> {
        let mut ends = [0, self.count.saturating_sub(1)].into_iter().filter(|_| self.count > 0);
        ends.try_for_each(|position| self.array.read(context, self.offset(position), &mut [0]))
    }

    /// How many elements follow each other in memory.
    fn run(&self, size: u64) -> u64 {
        let mut run = 1;
        for (own, &step) in self.dimensions.iter().zip(&self.steps).rev() {
            if own.count > 1 && Some(step as u64) != size.checked_mul(run) {
                break;
            }
            run *= own.count.max(1);
        }
        run
    }

    /// Where the elements are, if they have no gaps.
    pub fn dense_address(&self) -> Option<u64> {
        self.array.address().filter(|_| self.element.size().is_some_and(|size| self.run(size) == self.count))
    }

    /// Gives the bytes of a range of elements, without the gaps between them, in blocks of whole elements.
    pub fn read(
        &self,
        range: Range<u64>,
        context: &dyn Context,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let size = self
            .element
            .size()
            .filter(|size| (1..=BLOCK_SIZE).contains(size))
            .context("the size of an element is not known")?;
        let run = self.run(size);
        let (mut buffer, mut position) = (
            vec![0; ((BLOCK_SIZE / size).min(range.end.saturating_sub(range.start)) * size) as usize],
            range.start,
        );
        while position < range.end {
            let mut filled = 0;
            while position < range.end && filled < buffer.len() {
                let count = (run - position % run)
                    .min(range.end - position)
                    .min((buffer.len() - filled) as u64 / size);
                self.array.read(
                    context,
                    self.offset(position),
                    &mut buffer[filled..][..(count * size) as usize],
                )?;
                (filled, position) = (filled + (count * size) as usize, position + count);
            }
            context.check_cancelled()?;
            sink(&buffer[..filled])?;
        }
        Ok(())
    }
}
