//! An array with run-time bounds that an OpenMP region shares. Clang describes it as a reference to its first element,
//! after one artificial parameter `vla` for each of its lengths. GCC gives it the host's type, whose bounds are
//! offsets in the host's frame.

use anyhow::{Context as _, Result};
use symbols::{Array, ArrayStyle, FileAddress, Host, Shape, Type, TypeKind, Variable};
use values::Object;

use crate::context::FrameContext;

fn is_length_parameter(variable: &Variable) -> bool {
    variable.is_argument && variable.artificial && variable.name == "vla"
}

/// The number of dimensions, and whether the length of any is computed at run time.
fn count_dimensions(ty: &Type) -> (usize, bool) {
    let (rank, is_dynamic, element) = match &ty.bare().kind {
        TypeKind::Dynamic(shape) => (shape.rank().unwrap_or(1), true, &shape.element),
        TypeKind::Array(array) => (1, array.count.is_none(), &array.element),
        _ => return (0, false),
    };
    let (inner_rank, is_inner_dynamic) = count_dimensions(element);
    (rank + inner_rank, is_dynamic || is_inner_dynamic)
}

/// The shape of the array that `ty` is or refers to, if its bounds are in a frame.
fn find_frame_shape(ty: &Type, pc: FileAddress) -> Option<&Shape> {
    match &ty.bare().kind {
        TypeKind::Association(target) => find_frame_shape(target, pc),
        TypeKind::Dynamic(shape) if !shape.has_data_location() && !shape.bound_offsets(pc).is_empty() => {
            Some(shape)
        }
        _ => None,
    }
}

impl FrameContext<'_> {
    /// The host of the region, if the bounds of `variable` are in the host's frame.
    pub(crate) fn find_host_of_bounds(&self, variable: &Variable) -> Option<&'static Host> {
        let viewpoint = self.viewpoint.filter(|viewpoint| viewpoint.call.is_region())?;
        let shape = find_frame_shape(variable.ty(), viewpoint.address)?;
        let (host, original) = self.host_with(variable.name)?;
        std::ptr::eq(shape, find_frame_shape(original.ty(), viewpoint.address)?).then_some(host)
    }

    /// `described` has the right address, and bounds that were read from the wrong frame.
    pub(crate) fn read_with_host_bounds(
        &self,
        variable: &Variable,
        host: &Host,
        described: Object,
    ) -> Result<Object> {
        let described = described.referent(self)?;
        let Some(address) = described.address() else { return Ok(described) };
        let unknown = || {
            Object::absent(
                variable.ty().clone(),
                "of unknown bounds, which are in the frame of the region's host",
            )
        };
        Ok(self.find_in_host_frames(host, variable.name, address).unwrap_or_else(unknown))
    }

    /// The `vla` parameters directly before `variable`, outermost dimension first. `None` if `variable` is not passed
    /// by reference to a region with such parameters.
    fn find_length_parameters(&self, variable: &Variable) -> Option<&'static [Variable]> {
        let call = self.viewpoint?.call;
        if !variable.is_argument || !matches!(variable.ty().kind, TypeKind::Reference(_)) || !call.is_region()
        {
            return None;
        }
        let index = call.variables().iter().position(|parameter| std::ptr::eq(parameter, variable))?;
        let earlier = &call.variables()[..index];
        let count = earlier.iter().rev().take_while(|parameter| is_length_parameter(parameter)).count();
        earlier.iter().any(is_length_parameter).then(|| &earlier[index - count..])
    }

    /// The variable in the function that holds the region.
    fn find_original(&self, variable: &Variable) -> Option<&'static Variable> {
        let viewpoint = self.viewpoint?;
        let hosts = viewpoint
            .code
            .module
            .locate_function(&viewpoint.call.name()?)
            .iter()
            .filter_map(|host| host.call);
        hosts.filter(|host| !host.is_region()).flat_map(|host| host.nested_variables()).find(|original| {
            original.name == variable.name
                && variable.declaration_line.is_none_or(|line| original.declaration_line == Some(line))
        })
    }

    pub(crate) fn is_shared_vla(&self, variable: &Variable) -> bool {
        let Some(lengths) = self.find_length_parameters(variable) else { return false };
        self.find_original(variable).map_or(!lengths.is_empty(), |original| count_dimensions(original.ty()).1)
    }

    /// `first_element` is what the debug information describes.
    pub(crate) fn read_shared_vla(&self, variable: &Variable, first_element: Object) -> Result<Object> {
        let (Some(address), Some(original)) = (first_element.address(), self.find_original(variable)) else {
            return Ok(Object::absent(first_element.ty, "not described by the compiler"));
        };
        let rank = count_dimensions(original.ty()).0.saturating_sub(count_dimensions(&first_element.ty).0);
        let lengths = self.find_length_parameters(variable).unwrap_or_default();
        let mut lengths = lengths.iter().rev();
        let mut ty = first_element.ty;
        for _ in 0..rank {
            // Arrays of one type share their parameters, which leaves the lengths of the later ones unknown.
            let length = lengths
                .next()
                .map(|length| self.local(length))
                .filter(|length| !length.as_ref().is_ok_and(Object::is_gone));
            let count = length.map(|length| {
                u64::try_from(length?.to_integer(self)?).context("the array's length is negative")
            });
            ty = Array { count: count.transpose()?, ..Array::of(ty, 0, ArrayStyle::C) }.into_type();
        }
        Ok(Object::at(ty, address))
    }
}
