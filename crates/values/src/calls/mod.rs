//! Calls of the program's own functions, methods and operators.

mod argument;
mod candidates;
mod conversion;
mod overload;
mod passing;
mod progress;

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use symbols::{TypeKind, TypeRef};

use self::argument::CallArgument;
use self::overload::CallForm;
pub use self::progress::{CallNeeded, Progress};
use self::progress::{Stage, result_of};
use crate::classes::relative;
use crate::containers::{self, View};
use crate::evaluate::dereference;
use crate::type_relations::base_distance;
use crate::unevaluated::with_type_only;
use crate::{Builtin, Context, Expr, Object, type_name};

/// A function that a call may mean.
#[derive(Clone, Default)]
pub struct Callee {
    /// Qualified, and with its template arguments.
    pub name: Arc<str>,
    pub linkage_name: Option<&'static str>,
    /// `None` if it has no code of its own.
    pub address: Option<u64>,
    /// `None` if it has no debug information.
    pub signature: Option<TypeRef>,
    /// The return type in `signature` is not reliable, so the call needs a cast.
    pub has_unknown_result: bool,
    /// It only returns the address of the real function.
    pub is_resolver: bool,
    pub has_this: bool,
    pub is_virtual: bool,
    pub vtable_index: Option<u64>,
    /// For Fortran: whether each argument is passed by its address.
    pub by_address: Option<Vec<bool>>,
    /// For a nested function: the address of its host's variables.
    pub static_chain: Option<u64>,
    /// A derived class hides it, unless that has a using-declaration which the compiler has not recorded.
    pub may_be_hidden: bool,
    /// Why it cannot be called safely.
    pub obstacle: Option<&'static str>,
}

pub enum Argument {
    Value(TypeRef, Vec<u8>),
    /// The bytes are put on the stack, and their address is passed.
    Temporary(Vec<u8>),
}

pub struct Invocation {
    pub function: u64,
    pub arguments: Vec<Argument>,
    /// `None` if it is not known.
    pub result: Option<TypeRef>,
    pub static_chain: Option<u64>,
}

impl Callee {
    /// The declared parameters with `this`, and whether more may follow.
    fn all_parameters(&self) -> (&[TypeRef], bool) {
        match self.signature.as_ref().map(|signature| &signature.bare().kind) {
            Some(TypeKind::Function { parameters, variadic, .. }) => (parameters, *variadic),
            _ => (&[], true),
        }
    }

    /// The declared parameters without `this`.
    fn parameters(&self) -> &[TypeRef] {
        self.all_parameters().0.get(usize::from(self.has_this)..).unwrap_or_default()
    }

    /// The class that `this` points to, with the method's qualifiers.
    fn this_type(&self) -> Option<&TypeRef> {
        self.all_parameters().0.first().filter(|_| self.has_this)?.pointee()
    }

    fn result_type(&self) -> Option<&TypeRef> {
        match &self.signature.as_ref()?.bare().kind {
            TypeKind::Function { result, .. } if !self.has_unknown_result => Some(result),
            _ => None,
        }
    }

    fn is_mangled(&self) -> bool {
        self.linkage_name.is_some_and(|name| name.starts_with("_Z"))
    }
}

/// A call whose overload has been selected.
struct ResolvedCall<'a> {
    node: &'a Expr,
    callee: Callee,
    object: Option<&'a CallArgument>,
    arguments: &'a [CallArgument],
    /// The type that the result is cast to.
    cast: Option<&'a TypeRef>,
    /// A qualified name such as `Base::area` calls that very function.
    is_qualified: bool,
}

impl ResolvedCall<'_> {
    fn invoke(&self, context: &dyn Context) -> Result<Object> {
        let callee = &self.callee;
        let result = callee.result_type().or(self.cast).cloned();
        if context.type_only_source().is_some() {
            let ty = result.with_context(|| {
                format!("the return type of `{}` is not known; cast the call", callee.name)
            })?;
            let size = ty.size().filter(|&size| size <= 1 << 20).unwrap_or(0);
            return Ok(Object::from_bytes(ty, &vec![0; size as usize]));
        }
        if let Some(obstacle) = callee.obstacle {
            bail!("cannot call `{}`: {obstacle}", callee.name);
        }
        // A class that is returned in memory needs a hidden argument.
        ensure!(
            result.is_some() || !callee.is_mangled(),
            "`{}` has no debug information, so its return type is not known; cast the call",
            callee.name
        );
        let this = self.find_this(context)?;
        let mut function = self.find_entry_point(this.as_ref(), context)?;
        if callee.is_resolver {
            let resolve = || {
                Ok(Invocation {
                    function,
                    arguments: Vec::new(),
                    result: Some(Builtin::Long.ty()),
                    static_chain: None,
                })
            };
            function = result_of((self.node, Stage::Resolved), context, resolve)?.bits(context)? as u64;
        }
        result_of((self.node, Stage::Returned), context, || {
            let mut arguments = Vec::new();
            if let Some((object, class)) = this.as_ref().zip(callee.this_type()) {
                arguments.push(passing::pass_reference(object, class, context)?);
            }
            for (index, argument) in self.arguments.iter().enumerate() {
                arguments.push(passing::pass_argument(callee, index, argument, context)?);
            }
            Ok(Invocation { function, arguments, result, static_chain: callee.static_chain })
        })
    }

    /// The subobject of the class that declares the method.
    fn find_this(&self, context: &dyn Context) -> Result<Option<Object>> {
        let Some(class) = self.callee.this_type() else { return Ok(None) };
        let object =
            self.object.map(|object| &object.value).filter(|value| base_distance(&value.ty, class).is_some());
        let Some(object) = object else {
            bail!("`{}` needs an object of type {}", self.callee.name, type_name(class))
        };
        Ok(Some(relative(object.clone(), class, context)?.unwrap_or(object.clone())))
    }

    fn find_entry_point(&self, this: Option<&Object>, context: &dyn Context) -> Result<u64> {
        let name = &self.callee.name;
        let Some(this) = this.filter(|_| self.callee.is_virtual && !self.is_qualified) else {
            return self.callee.address.with_context(|| {
                format!("the compiler has left no copy of `{name}` that can be called; one that was inlined or never used has no code")
            });
        };
        // The entry adjusts `this` for the overrider, even if that has no debug information.
        let index =
            self.callee.vtable_index.with_context(|| format!("the vtable entry of `{name}` is not known"))?;
        let vtable = this.part(Builtin::UnsignedLong.ty(), 0).bits(context)? as u64;
        let entry = Object::at(Builtin::UnsignedLong.ty(), vtable.wrapping_add(index.wrapping_mul(8)));
        Ok(entry.bits(context).context("the object's vtable pointer is not valid")? as u64)
    }
}

/// The object of the selected frame's method.
fn find_frame_object(context: &dyn Context) -> Option<CallArgument> {
    let this = context.lookup("this", None).ok().filter(|this| this.ty.pointee().is_some())?;
    dereference(this, context).ok().map(CallArgument::of_lvalue)
}

/// `object` is the value of `callee`, which for an overloaded name is just one of the functions.
pub fn function(
    node: &Expr,
    callee: &Expr,
    object: Result<Object>,
    arguments: &[Expr],
    cast: Option<&TypeRef>,
    context: &dyn Context,
) -> Result<Object> {
    let is_pointer = object.as_ref().is_ok_and(|object| object.ty.pointee().is_some());
    let name = match callee {
        Expr::Name { name, .. } if !is_pointer => Some(name.as_str()),
        _ => None,
    };
    let is_qualified = name.is_some_and(|name| symbols::without_template_arguments(name).contains("::"));
    let frame_object = name.filter(|_| context.is_cplusplus()).and_then(|_| find_frame_object(context));
    let mut overloads = Vec::new();
    if let Some((name, this)) = name.zip(frame_object.as_ref()).filter(|_| !is_qualified) {
        overloads = candidates::find_declared_methods(&this.value.ty, name, context)?;
    }
    let is_member = !overloads.is_empty();
    if let Some(name) = name.filter(|_| !is_member) {
        overloads = candidates::find_functions(name, context);
    }
    let find_by_arguments = |arguments: &[CallArgument]| {
        let types: Vec<_> = arguments.iter().map(|argument| argument.value.ty.clone()).collect();
        let name = name.filter(|_| !is_member && !is_qualified && !context.is_fortran());
        name.map(|name| candidates::find_by_argument_types(name, &types, context)).unwrap_or_default()
    };
    // A misspelt name must not run the side effects of the arguments.
    if overloads.is_empty() && object.is_err() && context.type_only_source().is_none() {
        let unevaluated = with_type_only(context, |context| CallArgument::evaluate_all(arguments, context));
        if find_by_arguments(&unevaluated.unwrap_or_default()).is_empty() {
            return object;
        }
    }
    let arguments = CallArgument::evaluate_all(arguments, context)?;
    overloads.extend(find_by_arguments(&arguments));
    if overloads.is_empty() {
        let object = object?;
        let target = if is_pointer { dereference(object, context)? } else { object };
        ensure!(
            matches!(target.ty.bare().kind, TypeKind::Function { .. }),
            "a value of type {} is no function",
            type_name(&target.ty)
        );
        let address = if name.is_some() { None } else { Some(target.place_in_memory()?) };
        let name = name.unwrap_or("f").into();
        overloads.push(Callee { name, address, signature: Some(target.ty), ..Callee::default() });
    }
    let name = name.unwrap_or("f");
    if frame_object.is_none() {
        overloads.retain(|overload| !overload.has_this);
        ensure!(!overloads.is_empty(), "`{name}` needs an object, as in `object.{name}()`");
    }
    let object = frame_object.as_ref();
    let callee = overload::select(name, overloads, CallForm::Call(object), &arguments, context)?;
    ResolvedCall { node, callee, object, arguments: &arguments, cast, is_qualified }.invoke(context)
}

/// `owner` is the expression before the `.` or `->`, and its value.
pub fn method(
    node: &Expr,
    owner: (&Expr, Object),
    name: &str,
    arguments: &[Expr],
    context: &dyn Context,
) -> Result<Object> {
    let mut object = CallArgument::new(owner.0, owner.1, context)?;
    let arguments = CallArgument::evaluate_all(arguments, context)?;
    let values: Vec<_> = arguments.iter().map(|argument| argument.value.clone()).collect();
    loop {
        if object.value.ty.pointee().is_some() {
            object = CallArgument::of_lvalue(dereference(object.value, context)?);
        }
        let Some(view) = containers::view(&object.value, context)? else { break };
        let is_wrapper = matches!(view, View::Holder { .. } | View::Owner { .. })
            || matches!(&view, View::Same(inner) if inner.ty.pointee().is_some());
        if let Some(result) = containers::call_method(view, name, &values, context)? {
            return Ok(result);
        }
        if !is_wrapper {
            break;
        }
        context.check_cancelled()?;
        object = CallArgument::of_lvalue(dereference(object.value, context)?);
    }
    let mut overloads = candidates::find_methods(&object.value.ty, name, context)?;
    if overloads.is_empty()
        && let Some(whole) = object.value.most_derived(context)
    {
        overloads = candidates::find_methods(&whole.ty, name, context)?;
        object.value = whole.derived_from(&object.value, context);
    }
    ensure!(
        !overloads.is_empty(),
        "{} has no method `{name}` that can be called; one that was inlined or never used has no code",
        type_name(&object.value.ty)
    );
    let callee = overload::select(name, overloads, CallForm::Call(Some(&object)), &arguments, context)?;
    ResolvedCall {
        node,
        callee,
        object: Some(&object),
        arguments: &arguments,
        cast: None,
        is_qualified: false,
    }
    .invoke(context)
}

/// The overloads of an operator, as methods and as functions, and its operands as arguments.
fn find_operators(
    name: &str,
    operands: &[(&Expr, Object)],
    context: &dyn Context,
) -> Result<(Vec<Callee>, Vec<CallArgument>)> {
    let to_argument =
        |(expression, value): &(&Expr, Object)| CallArgument::new(expression, value.clone(), context);
    let arguments = operands.iter().map(to_argument).collect::<Result<Vec<_>>>()?;
    let types: Vec<_> = operands.iter().map(|(_, value)| value.ty.clone()).collect();
    let mut overloads = candidates::find_functions(name, context);
    // Inside a method, the class's own operators hide the functions from a call, but not from an operator.
    if overloads.iter().any(|overload| overload.has_this) {
        overloads = candidates::find_functions(&format!("::{name}"), context);
    }
    overloads.extend(candidates::find_by_argument_types(name, &types, context));
    if types[0].as_record().is_some() {
        overloads.extend(candidates::find_methods(&types[0], name, context)?);
    }
    Ok((overloads, arguments))
}

/// Whether the program overloads `operator` for exactly these types, so that the built-in one does not apply.
pub fn has_enumeration_operator(
    operator: &str,
    operands: &[(&Expr, Object)],
    context: &dyn Context,
) -> Result<bool> {
    let (overloads, arguments) = find_operators(&format!("operator{operator}"), operands, context)?;
    Ok(overloads.iter().any(|overload| overload::takes_enumeration_operands(overload, &arguments, context)))
}

/// Calls a unary or binary operator that the program has overloaded.
pub fn operator(
    node: &Expr,
    operator: &str,
    operands: &[(&Expr, Object)],
    context: &dyn Context,
) -> Result<Object> {
    let name = format!("operator{operator}");
    let (overloads, operands) = find_operators(&name, operands, context)?;
    let types: Vec<_> = operands.iter().map(|operand| type_name(&operand.value.ty)).collect();
    ensure!(!overloads.is_empty(), "the program has no `{name}` for {}", types.join(" and "));
    let callee = overload::select(&name, overloads, CallForm::Operator, &operands, context)?;
    let (object, arguments) = operands.split_at(usize::from(callee.has_this));
    ResolvedCall { node, callee, object: object.first(), arguments, cast: None, is_qualified: false }
        .invoke(context)
}
