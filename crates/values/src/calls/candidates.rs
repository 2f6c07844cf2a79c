//! Name lookup for calls: the functions among which overload resolution selects.

use anyhow::{Result, ensure};
use symbols::{Type, TypeKind, TypeRef, Wanted};

use super::Callee;
use crate::classes::lineage;
use crate::type_relations::{are_same_types, is_base_of, is_same_type};
use crate::{Context, parse_type, type_name};

/// How deep argument-dependent lookup goes into template arguments and pointers.
const ASSOCIATION_DEPTH_LIMIT: u32 = 4;

pub fn find_functions(name: &str, context: &dyn Context) -> Vec<Callee> {
    let mut functions = context.functions(name);
    for function in &mut functions {
        if function.signature.is_none() && function.is_mangled() {
            describe_from_mangled_name(function, context);
        }
    }
    functions
}

/// A mangled name has the parameters, but neither the return type nor whether there is a `this`.
fn describe_from_mangled_name(function: &mut Callee, context: &dyn Context) {
    let scope = enclosing_scopes(&function.name).into_iter().next().unwrap_or_default();
    let names = function.linkage_name.and_then(symbols::parameter_names);
    let parse_all = |names: Vec<String>| {
        names.iter().map(|name| parse_type(name, context).ok().flatten()).collect::<Option<Vec<_>>>()
    };
    let parameters = names.and_then(parse_all);
    if parameters.is_none() || is_class(scope, context) {
        function.obstacle = Some("it has no debug information, so how it takes its arguments is not known");
    }
    if let Some(parameters) = parameters {
        let kind = TypeKind::Function { result: Type::void(), parameters, variadic: false };
        function.signature = Some(Type::new(None, Some(1), kind));
        function.has_unknown_result = true;
    }
}

fn is_class(scope: &str, context: &dyn Context) -> bool {
    !scope.is_empty()
        && (scope.contains('<') || context.lookup_type(&format!("::{scope}"), Wanted::Tag).is_some())
}

/// The scopes around a qualified name, innermost first, without the global one.
fn enclosing_scopes(qualified_name: &str) -> Vec<&str> {
    let mut scopes = Vec::new();
    let mut depth = 0i32;
    for (index, character) in qualified_name.char_indices() {
        match character {
            '<' => depth += 1,
            '>' => depth -= 1,
            ':' if depth == 0 && qualified_name[index..].starts_with("::") => {
                scopes.push(&qualified_name[..index])
            }
            _ => {}
        }
    }
    scopes.reverse();
    scopes
}

fn add_associated_namespaces(ty: &TypeRef, depth: u32, namespaces: &mut Vec<String>, context: &dyn Context) {
    let inner = match &ty.bare().kind {
        _ if depth == ASSOCIATION_DEPTH_LIMIT => return,
        TypeKind::Pointer(target) | TypeKind::Reference(target) => vec![target.clone()],
        TypeKind::Array(array) => vec![array.element.clone()],
        TypeKind::Record(record) if !record.needs_keyword && !record.is_fortran() => {
            (0..).map_while(|index| record.template_argument(index)).collect()
        }
        TypeKind::Enumeration { needs_keyword: false, .. } => Vec::new(),
        _ => return,
    };
    if matches!(ty.bare().kind, TypeKind::Record(_) | TypeKind::Enumeration { .. }) {
        for class in lineage(ty) {
            let name = class.bare_name().replace("(anonymous namespace)::", "");
            let namespace = enclosing_scopes(&name).into_iter().find(|scope| !is_class(scope, context));
            let namespace = namespace.unwrap_or_default().to_owned();
            if !namespaces.contains(&namespace) {
                namespaces.push(namespace);
            }
        }
    }
    for ty in &inner {
        add_associated_namespaces(ty, depth + 1, namespaces, context);
    }
}

/// Argument-dependent lookup.
pub fn find_by_argument_types(name: &str, types: &[TypeRef], context: &dyn Context) -> Vec<Callee> {
    let mut namespaces = Vec::new();
    for ty in types {
        add_associated_namespaces(ty, 0, &mut namespaces, context);
    }
    let qualify = |namespace: &String| {
        if namespace.is_empty() { format!("::{name}") } else { format!("::{namespace}::{name}") }
    };
    namespaces.iter().flat_map(|namespace| find_functions(&qualify(namespace), context)).collect()
}

/// The methods that `class` itself declares, and those with code that only another compilation unit declares.
fn find_own_methods(class: &TypeRef, name: &str, context: &dyn Context) -> Vec<Callee> {
    let class_name = class.bare_name();
    let mut defined = if class_name.is_empty() {
        Vec::new()
    } else {
        context.functions(&format!("::{class_name}::{name}"))
    };
    let declarations = class.as_record().map(|record| record.find_methods(name)).unwrap_or_default();
    if declarations.is_empty() {
        for method in defined.iter_mut().filter(|method| method.signature.is_none()) {
            method.obstacle =
                Some("the debug information does not declare it (with Clang, add -fstandalone-debug)");
        }
        return defined;
    }
    defined.retain(|method| method.signature.is_some());
    let mut methods = Vec::new();
    for declaration in declarations {
        let mut method = Callee {
            name: format!("{class_name}::{}", declaration.name).into(),
            linkage_name: declaration.linkage_name,
            signature: Some(declaration.signature),
            has_this: declaration.has_this,
            is_virtual: declaration.is_virtual,
            vtable_index: declaration.vtable_index,
            ..Callee::default()
        };
        let is_definition = |definition: &Callee| match method.linkage_name.zip(definition.linkage_name) {
            Some((declared, defined)) => declared == defined,
            None => {
                symbols::same_name(&definition.name, &method.name)
                    && are_same_types(definition.all_parameters().0, method.all_parameters().0)
            }
        };
        let (definitions, others): (Vec<_>, Vec<_>) = defined.into_iter().partition(is_definition);
        defined = others;
        match definitions.into_iter().find(|definition| definition.address.is_some()) {
            // Only the definition has a return type that is declared `auto`.
            Some(definition) => {
                (method.address, method.signature, method.obstacle) =
                    (definition.address, definition.signature, definition.obstacle)
            }
            None => method.address = method.linkage_name.and_then(|name| context.function_address(name)),
        }
        methods.push(method);
    }
    methods.extend(defined);
    methods
}

/// Member lookup among the declarations of `class` and its bases. A class hides the names of its bases.
pub fn find_declared_methods(class: &TypeRef, name: &str, context: &dyn Context) -> Result<Vec<Callee>> {
    let classes = lineage(class);
    let declares_name = |class: &&TypeRef| {
        class.as_record().is_some_and(|record| {
            !record.find_methods(name).is_empty() || !record.find_using_bases(name).is_empty()
        })
    };
    let declaring: Vec<_> = classes.iter().filter(declares_name).collect();
    let mut visible =
        declaring.iter().filter(|base| !declaring.iter().any(|derived| is_base_of(base, derived)));
    let Some(owner) = visible.next() else { return Ok(Vec::new()) };
    if let Some(other) = visible.find(|other| !is_same_type(other, owner)) {
        anyhow::bail!("`{name}` is ambiguous: both {} and {} declare it", type_name(owner), type_name(other));
    }
    let mut methods = find_own_methods(owner, name, context);
    let Some(record) = owner.as_record() else { return Ok(methods) };
    let used_bases = record.find_using_bases(name);
    let may_be_hidden = !record.records_using_declarations();
    for base in lineage(owner).iter().skip(1) {
        if !may_be_hidden && !used_bases.iter().any(|used| used == base.bare_name()) {
            continue;
        }
        ensure!(!is_base_of(base, base), "the debug information makes {} its own base", type_name(base));
        // Without the declarations, all bases are visited here, so none needs to be searched twice.
        let inherited_methods = match base.as_record() {
            Some(record) if may_be_hidden && record.find_methods(name).is_empty() => continue,
            _ if may_be_hidden => find_own_methods(base, name, context),
            _ => find_declared_methods(base, name, context)?,
        };
        for inherited in inherited_methods {
            let is_const =
                |method: &Callee| method.this_type().is_some_and(|class| class.has_qualifier("const"));
            let hides = |method: &Callee| {
                are_same_types(method.parameters(), inherited.parameters())
                    && is_const(method) == is_const(&inherited)
            };
            if !methods.iter().any(hides) {
                methods.push(Callee { may_be_hidden, ..inherited });
            }
        }
    }
    Ok(methods)
}

/// As [`find_declared_methods`], and otherwise by the names of the functions that have code.
pub fn find_methods(class: &TypeRef, name: &str, context: &dyn Context) -> Result<Vec<Callee>> {
    let declared = find_declared_methods(class, name, context)?;
    if !declared.is_empty() {
        return Ok(declared);
    }
    let mut defined = lineage(class).into_iter().map(|class| find_own_methods(&class, name, context));
    Ok(defined.find(|methods| !methods.is_empty()).unwrap_or_default())
}
