//! Types as their language spells them.

use symbols::{Array, ArrayStyle, Type, TypeKind};

pub fn type_name(ty: &Type) -> String {
    declare(ty, String::new(), false)
}

/// As `ptype` shows it: through aliases, and with the members of the record at its core.
pub fn type_definition(ty: &Type) -> String {
    declare(ty, String::new(), true)
}

/// C declares inside out: `inner` is what has been said of the name so far.
fn declare(ty: &Type, inner: String, expand: bool) -> String {
    let with_inner = |base: &str| format!("{base}{}{inner}", if inner.is_empty() { "" } else { " " });
    let grouped = || if inner.starts_with(['*', '&']) { format!("({inner})") } else { inner.clone() };
    let tagged = |keyword: &str, needs_keyword: bool| match &ty.name {
        Some(name) if needs_keyword || expand => format!("{keyword} {name}"),
        Some(name) => name.to_string(),
        None if expand => keyword.to_owned(),
        None => format!("{keyword} {{...}}"),
    };
    match &ty.kind {
        TypeKind::Alias(target) if expand => declare(target, inner, expand),
        TypeKind::Pointer(target) if ty.name.is_none() => declare(target, format!("*{inner}"), expand),
        TypeKind::Reference(target) => declare(target, format!("&{inner}"), expand),
        TypeKind::Qualified(qualifier, target) => match target.kind {
            TypeKind::Pointer(_) | TypeKind::Reference(_) => {
                declare(target, format!(" {}", with_inner(qualifier)), expand)
            }
            _ => {
                let rest = declare(target, inner, expand);
                if rest.starts_with(qualifier) { rest } else { format!("{qualifier} {rest}") }
            }
        },
        TypeKind::Association(target) => declare(target, inner, expand),
        TypeKind::MemberPointer(class) => with_inner(&format!("<member of {}> *", type_name(class))),
        TypeKind::Array(array) if array.style == ArrayStyle::Text => {
            with_inner(&format!("character*{}", array.count.map_or("(*)".into(), |count| count.to_string())))
        }
        TypeKind::Array(array) if array.style == ArrayStyle::Fortran => {
            let all: Vec<_> = std::iter::successors(Some(array), |outer| {
                outer.element.as_array().filter(|own| own.style == ArrayStyle::Fortran)
            })
            .collect();
            let listed: Vec<_> = all.iter().rev().map(|own| bounds(own)).collect();
            with_inner(&format!(
                "{} ({})",
                declare(&all[all.len() - 1].element, String::new(), expand),
                listed.join(",")
            ))
        }
        TypeKind::Array(array) => declare(
            &array.element,
            format!("{}[{}]", grouped(), array.count.map(|count| count.to_string()).unwrap_or_default()),
            expand,
        ),
        TypeKind::Dynamic(shape) => match (shape.style, shape.rank()) {
            (ArrayStyle::Text, _) => with_inner("character(:)"),
            (ArrayStyle::Fortran, rank) => with_inner(&format!(
                "{} ({})",
                declare(&shape.element, String::new(), expand),
                rank.map_or("..".into(), |rank| vec![":"; rank].join(","))
            )),
            (_, rank) => declare(&shape.element, grouped() + &"[]".repeat(rank.unwrap_or(1)), expand),
        },
        TypeKind::Record(record) if record.is_fortran() && !expand => {
            with_inner(&format!("Type {}", ty.bare_name()))
        }
        TypeKind::Record(record) if record.is_fortran() => {
            let line = |member: &symbols::Member| {
                format!("    {} :: {}\n", type_name(&member.ty), member.name.unwrap_or_default())
            };
            let body = format!(
                "\n{}End Type {}",
                record.members().unwrap_or_default().iter().map(line).collect::<String>(),
                ty.bare_name()
            );
            with_inner(&format!("Type {}{body}", ty.bare_name()))
        }
        TypeKind::Function { result, parameters, variadic } => {
            let mut list: Vec<_> = parameters.iter().map(|parameter| type_name(parameter)).collect();
            list.extend((*variadic && !list.is_empty()).then(|| "...".to_owned()));
            list.extend((!*variadic && list.is_empty()).then(|| "void".to_owned()));
            declare(result, format!("{}({})", grouped(), list.join(", ")), expand)
        }
        TypeKind::Record(record) if expand => {
            let (bases, fields): (Vec<_>, Vec<_>) =
                record.members().unwrap_or_default().iter().partition(|one| one.is_base);
            let bases: Vec<_> = bases.iter().map(|base| type_name(&base.ty)).collect();
            let bases = if bases.is_empty() { String::new() } else { format!(" : {}", bases.join(", ")) };
            let lines = fields.iter().map(|field| {
                let width = field.bits.map(|bits| format!(" : {bits}")).unwrap_or_default();
                format!(
                    "    {}{width};\n",
                    declare(&field.ty, field.name.unwrap_or_default().to_owned(), false)
                )
            });
            let lines = lines.chain(
                record
                    .statics()
                    .iter()
                    .map(|own| format!("    static {};\n", declare(own.ty(), own.name.to_owned(), false))),
            );
            let body = if record.members().is_some() {
                lines.collect()
            } else {
                "    <incomplete type>\n".to_owned()
            };
            with_inner(&format!("{}{bases} {{\n{body}}}", tagged(record.keyword, true)))
        }
        TypeKind::Record(record) => with_inner(&tagged(record.keyword, record.needs_keyword)),
        TypeKind::Enumeration { enumerators, .. } if expand => {
            let implied =
                [0].into_iter().chain(enumerators.iter().map(|enumerator| enumerator.1.wrapping_add(1)));
            let spell = |(&(name, value), implied): (&(&str, i128), i128)| {
                if value == implied { name.to_owned() } else { format!("{name} = {value}") }
            };
            let list: Vec<_> = enumerators.iter().zip(implied).map(spell).collect();
            with_inner(&format!("{} {{{}}}", tagged("enum", true), list.join(", ")))
        }
        TypeKind::Enumeration { needs_keyword, .. } => with_inner(&tagged("enum", *needs_keyword)),
        TypeKind::Unsupported(what) if ty.name.is_none() => with_inner(&format!("<{what}>")),
        _ => with_inner(ty.name.as_deref().unwrap_or("?")),
    }
}

fn bounds(array: &Array) -> String {
    let last = array.count.map_or("*".into(), |count| {
        array.first_index.wrapping_add_unsigned(count).wrapping_sub(1).to_string()
    });
    if array.first_index == 1 { last } else { format!("{}:{last}", array.first_index) }
}
