//! Overload resolution. The debug information has no default arguments, and of a template only the instances. Where
//! those could change the result, the call is refused.

use std::cmp::Ordering;

use anyhow::{Result, bail};
use symbols::{TypeKind, TypeRef, same_name};

use super::Callee;
use super::argument::CallArgument;
use super::conversion::{Conversion, Rank, convert_object, decayed_target, find_conversion};
use crate::type_relations::are_same_types;
use crate::{Context, type_name};

/// How many overloads an error lists.
const LISTED_LIMIT: usize = 8;

#[derive(Clone, Copy)]
pub enum CallForm<'a> {
    /// With the object that a method would be called on.
    Call(Option<&'a CallArgument>),
    /// A method takes the first operand as its object.
    Operator,
}

/// Why pardb cannot make a call that the compiler might select.
#[derive(Clone, Copy)]
enum Uncertainty {
    DefaultArguments,
    UserConversion,
    OtherInstance,
    MayBeHidden,
}

struct ViableFunction<'a> {
    callee: &'a Callee,
    /// One for the object, if the call has one, and one for each argument.
    conversions: Vec<Conversion>,
    uncertainty: Option<Uncertainty>,
}

/// The text between the angle brackets at the end of the name of a template instance.
fn template_arguments(name: &str) -> Option<&str> {
    let inner = name.strip_suffix('>')?;
    let mut depth = 1;
    let opening = inner.bytes().rposition(|byte| {
        depth += i32::from(byte == b'>') - i32::from(byte == b'<');
        depth == 0
    })?;
    (!inner[..opening].ends_with("operator")).then(|| &inner[opening + 1..])
}

/// Whether `parameter` is a template parameter, a reference to one or a pointer to one that `argument` could match.
fn is_deducible(parameter: &TypeRef, argument: &CallArgument, template_arguments: &str) -> bool {
    let is_template_argument = |ty: &TypeRef| {
        let name = type_name(ty.bare());
        template_arguments.split(',').chain([template_arguments]).any(|text| same_name(text.trim(), &name))
    };
    let value_type =
        if let TypeKind::Reference(target) = &parameter.bare().kind { target } else { parameter };
    is_template_argument(value_type)
        || value_type.pointee().is_some_and(is_template_argument)
            && decayed_target(&argument.value.ty).is_some()
}

impl<'a> ViableFunction<'a> {
    fn new(
        callee: &'a Callee,
        form: CallForm,
        arguments: &[CallArgument],
        deduces_arguments: bool,
        context: &dyn Context,
    ) -> Option<Self> {
        let (object, arguments) = match form {
            CallForm::Call(object) => (object, arguments),
            CallForm::Operator if callee.has_this => (arguments.first(), arguments.get(1..)?),
            CallForm::Operator => (None, arguments),
        };
        let uncertainty = callee.may_be_hidden.then_some(Uncertainty::MayBeHidden);
        let mut viable = Self { callee, conversions: Vec::new(), uncertainty };
        match (object, callee.signature.as_ref().zip(callee.this_type())) {
            (Some(object), Some((signature, class))) => {
                viable.conversions.push(convert_object(signature, class, object)?)
            }
            (Some(_), None) => viable.conversions.push(Conversion::of_rank(Rank::Exact)),
            (None, _) => {}
        }
        let parameters = callee.parameters();
        if arguments.len() < parameters.len() {
            let may_have_defaults =
                matches!(form, CallForm::Call(_)) && (callee.is_mangled() || callee.has_this);
            viable.uncertainty = Some(may_have_defaults.then_some(Uncertainty::DefaultArguments)?);
        } else if arguments.len() > parameters.len() && !callee.all_parameters().1 {
            return None;
        }
        let deduced = template_arguments(&callee.name).filter(|_| deduces_arguments);
        for (index, argument) in arguments.iter().enumerate() {
            let conversion = match parameters.get(index) {
                None => Conversion::of_rank(Rank::Ellipsis),
                // Fortran converts no argument, which passing it checks.
                Some(_) if callee.by_address.is_some() || context.is_fortran() => {
                    Conversion::of_rank(Rank::Exact)
                }
                Some(parameter) => match find_conversion(parameter, argument, context) {
                    Some(conversion) if conversion.rank == Rank::Exact => conversion,
                    _ if deduced.is_some_and(|deduced| is_deducible(parameter, argument, deduced)) => {
                        viable.uncertainty.get_or_insert(Uncertainty::OtherInstance);
                        Conversion::of_rank(Rank::Exact)
                    }
                    conversion => conversion?,
                },
            };
            if conversion.needs_user_code {
                viable.uncertainty.get_or_insert(Uncertainty::UserConversion);
            }
            viable.conversions.push(conversion);
        }
        Some(viable)
    }

    fn is_standard(&self) -> bool {
        self.conversions.iter().all(|conversion| conversion.rank != Rank::Nonstandard)
    }

    /// `Less` if no conversion is worse than that of `other`, and one is better. `None` if they are mixed.
    fn compare_conversions(
        &self,
        other: &Self,
        compare: fn(&Conversion, &Conversion) -> Ordering,
    ) -> Option<Ordering> {
        let mut result = Ordering::Equal;
        for (left, right) in self.conversions.iter().zip(&other.conversions) {
            match compare(left, right) {
                Ordering::Equal => {}
                order if result == order.reverse() => return None,
                order => result = order,
            }
        }
        Some(result)
    }

    fn is_better_than(&self, other: &Self) -> bool {
        let is_template = |function: &Self| template_arguments(&function.callee.name).is_some();
        match self.compare_conversions(other, Conversion::compare) {
            Some(Ordering::Equal) => !is_template(self) && is_template(other),
            order => order == Some(Ordering::Less),
        }
    }
}

fn format_overload(callee: &Callee) -> String {
    let parameters: Vec<_> = callee.parameters().iter().map(|ty| type_name(ty)).collect();
    let is_const = callee.this_type().is_some_and(|class| class.has_qualifier("const"));
    format!("{}({}){}", callee.name, parameters.join(", "), if is_const { " const" } else { "" })
}

/// One function may be found by several lookups, in several modules, and at each place where it was inlined.
fn remove_duplicates(mut overloads: Vec<Callee>) -> Vec<Callee> {
    if overloads.iter().any(|callee| callee.signature.is_some() && callee.address.is_some()) {
        overloads.retain(|callee| callee.signature.is_some());
    }
    overloads.sort_by_key(|callee| (callee.address.is_none(), callee.has_unknown_result));
    let is_rvalue_qualified = |callee: &Callee| {
        callee.signature.as_ref().is_some_and(|signature| signature.attributes.is_rvalue_reference)
    };
    let mut distinct: Vec<Callee> = Vec::new();
    for callee in overloads {
        let is_duplicate = distinct.iter().any(|other| {
            let is_same_fortran_name = other.by_address.is_some() && callee.by_address.is_some();
            same_name(&other.name, &callee.name)
                && is_rvalue_qualified(other) == is_rvalue_qualified(&callee)
                && (is_same_fortran_name
                    || are_same_types(other.all_parameters().0, callee.all_parameters().0))
                || other.address.is_some() && other.address == callee.address && other.name == callee.name
        });
        if !is_duplicate {
            distinct.push(callee);
        }
    }
    distinct
}

/// `name` is as the user has typed it.
pub fn select(
    name: &str,
    overloads: Vec<Callee>,
    form: CallForm,
    arguments: &[CallArgument],
    context: &dyn Context,
) -> Result<Callee> {
    let overloads = remove_duplicates(overloads);
    let deduces_arguments = template_arguments(name).is_none();
    let viable = overloads
        .iter()
        .filter_map(|callee| ViableFunction::new(callee, form, arguments, deduces_arguments, context));
    let (uncertain, mut certain): (Vec<_>, Vec<_>) =
        viable.partition(|function| function.uncertainty.is_some());
    if certain.iter().any(ViableFunction::is_standard) {
        certain.retain(ViableFunction::is_standard);
    }
    let is_best = |function: &&ViableFunction| {
        certain.iter().all(|other| std::ptr::eq(*function, other) || function.is_better_than(other))
    };
    let best = certain.iter().find(is_best);
    if best.is_none() && !certain.is_empty() {
        let listed: Vec<_> =
            certain.iter().take(LISTED_LIMIT).map(|function| format_overload(function.callee)).collect();
        bail!("the call is ambiguous; cast the arguments to pick one of: {}", listed.join("; "));
    }
    // One that only ties with the best would make the call invalid, so it cannot be what the program means.
    let beats_best = |function: &&ViableFunction| {
        best.is_none_or(|best| {
            !best.is_standard()
                || function.compare_conversions(best, Conversion::compare_rank) == Some(Ordering::Less)
        })
    };
    let rival = uncertain.iter().filter(|function| function.is_standard()).find(beats_best);
    let note = rival.and_then(|function| {
        let reason = match function.uncertainty? {
            Uncertainty::DefaultArguments => "may have default arguments, which the debug information does not record; pass all arguments",
            Uncertainty::MayBeHidden => "may be visible through a using-declaration, which Clang does not record; cast the object or the arguments",
            Uncertainty::UserConversion => "would need a constructor or a conversion function, which pardb does not call",
            Uncertainty::OtherInstance => "is a template whose instance for these argument types is not in the program; cast the arguments",
        };
        Some(format!("{} {reason}", format_overload(function.callee)))
    });
    let listed: Vec<_> = overloads.iter().take(LISTED_LIMIT).map(format_overload).collect();
    match (best, note) {
        (Some(best), None) => Ok(best.callee.clone()),
        (Some(best), Some(note)) => {
            bail!("the compiler might not select {}: {note}", format_overload(best.callee))
        }
        (None, Some(note)) => bail!("these arguments fit none of: {}. {note}", listed.join("; ")),
        (None, None) => bail!("these arguments fit none of: {}", listed.join("; ")),
    }
}

/// Whether `callee` is an operator that takes each enumeration among `operands` as it is.
pub fn takes_enumeration_operands(callee: &Callee, operands: &[CallArgument], context: &dyn Context) -> bool {
    let Some(function) = ViableFunction::new(callee, CallForm::Operator, operands, true, context) else {
        return false;
    };
    let is_exact = |(operand, conversion): (&CallArgument, &Conversion)| {
        conversion.rank == Rank::Exact
            || !matches!(operand.value.ty.bare().kind, TypeKind::Enumeration { .. })
    };
    function.uncertainty.is_none()
        && function.is_standard()
        && operands.iter().zip(&function.conversions).all(is_exact)
}
