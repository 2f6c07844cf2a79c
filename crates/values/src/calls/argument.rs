//! An evaluated argument, with the properties of its expression that overload resolution depends on.

use anyhow::Result;
use symbols::{TypeKind, TypeRef};

use crate::evaluate::{operand, with_language_type};
use crate::unevaluated::with_type_only;
use crate::{Context, Expr, Home, Object, evaluate, evaluate_type};

pub struct CallArgument {
    pub value: Object,
    /// The Fortran pointer or allocatable scalar whose target `value` is.
    pub association: Option<Object>,
    pub is_lvalue: bool,
    pub is_const: bool,
    /// Written as a literal, which makes 0 a null pointer constant and a string `const`.
    pub is_literal: bool,
}

impl CallArgument {
    pub fn of_lvalue(value: Object) -> Self {
        let is_const = value.ty.has_qualifier("const");
        Self { value, association: None, is_lvalue: true, is_const, is_literal: false }
    }

    /// `value` is the result of `expression`, with any reference followed.
    pub fn new(expression: &Expr, value: Object, context: &dyn Context) -> Result<Self> {
        let is_literal = matches!(expression, Expr::Literal(_));
        let is_string_literal = is_literal && value.ty.as_array().is_some();
        Ok(Self {
            association: None,
            is_lvalue: is_string_literal || is_lvalue(expression, &value, context),
            is_const: is_string_literal
                || value.ty.has_qualifier("const")
                || context.is_cplusplus() && is_part_of_const_object(expression, &value, context),
            is_literal,
            value: with_language_type(expression, value, context)?,
        })
    }

    pub fn evaluate_all(expressions: &[Expr], context: &dyn Context) -> Result<Vec<Self>> {
        let evaluate_one = |expression| {
            let declared = evaluate(expression, context)?;
            let argument = Self::new(expression, declared.clone().referent(context)?, context)?;
            let is_association = matches!(declared.ty.bare().kind, TypeKind::Association(_));
            Ok(Self { association: is_association.then_some(declared), ..argument })
        };
        expressions.iter().map(evaluate_one).collect()
    }
}

fn is_lvalue_reference(ty: &TypeRef) -> bool {
    matches!(ty.bare().kind, TypeKind::Reference(_)) && !ty.bare().attributes.is_rvalue_reference
}

fn is_lvalue(expression: &Expr, value: &Object, context: &dyn Context) -> bool {
    let has_called = context.progress().is_some_and(|progress| progress.has_called(expression));
    match expression {
        Expr::Cast(ty, _) => is_lvalue_reference(ty),
        // The result is cached, so this repeats no call.
        _ if has_called => evaluate(expression, context).is_ok_and(|result| is_lvalue_reference(&result.ty)),
        Expr::Assign { gives_old: true, .. } => false,
        _ => value.home != Home::Nowhere || value.snapshot.is_some(),
    }
}

/// A member of a const object is const, although its declared type is not.
fn is_part_of_const_object(expression: &Expr, value: &Object, context: &dyn Context) -> bool {
    match expression {
        Expr::Member(base, _) | Expr::Index(base, _) => {
            let Ok(declared) = evaluate_type(expression, context) else { return false };
            let Ok(object) = with_type_only(context, |context| operand(base, context)) else { return false };
            match object.ty.pointee() {
                _ if matches!(declared.ty.bare().kind, TypeKind::Reference(_)) => false,
                Some(target) => target.has_qualifier("const"),
                None if matches!(
                    crate::containers::view(&object, context),
                    Ok(Some(crate::containers::View::Owner { .. }))
                ) =>
                {
                    false
                }
                None => object.ty.has_qualifier("const") || is_part_of_const_object(base, &object, context),
            }
        }
        Expr::Name { .. } => {
            let is_in_const_this = || {
                let this = context.lookup("this", None).ok()?;
                let class = this.ty.pointee().filter(|class| class.has_qualifier("const"))?;
                let offset = value.address()?.checked_sub(this.bits(context).ok()? as u64)?;
                Some(
                    offset < class.size()?
                        && this
                            .member_names()
                            .iter()
                            .any(|member| matches!(expression, Expr::Name { name, .. } if name == member)),
                )
            };
            is_in_const_this().unwrap_or(false)
        }
        _ => false,
    }
}
