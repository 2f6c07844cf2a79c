//! Classes: their members, their bases, and what an object really is.

use anyhow::{Result, bail};
use symbols::{Member, Storage, Type, TypeRef, Variable, Wanted, same_name};

use crate::{Context, Object, type_name};

/// Base classes and anonymous members nest less deeply than this, unless the data is damaged.
const NESTING_LIMIT: usize = 64;
/// Bounds the walk of a hierarchy with many diamonds.
const VISIT_LIMIT: u32 = 100_000;

/// An extended type of Fortran has its parent as a first component, which is named like the parent.
fn is_inherited(owner: &Type, member: &Member) -> bool {
    member.is_base
        || owner.as_record().is_some_and(|record| record.is_fortran())
            && member.offset_bits == Some(0)
            && member.name == Some(member.ty.bare_name())
}

/// Visits the path to each member, also through bases and anonymous members. A class's own come first.
fn visit_members<'a>(ty: &'a Type, visit: &mut dyn FnMut(&[&'a Member])) {
    fn walk<'a>(
        ty: &'a Type,
        path: &mut Vec<&'a Member>,
        left: &mut u32,
        visit: &mut dyn FnMut(&[&'a Member]),
    ) {
        let members = ty
            .as_record()
            .and_then(|record| record.members())
            .filter(|_| path.len() < NESTING_LIMIT && *left > 0)
            .unwrap_or_default();
        for inherited in [false, true] {
            for member in members.iter().filter(|member| is_inherited(ty, member) == inherited) {
                *left = left.saturating_sub(1);
                path.push(member);
                visit(path);
                if inherited || member.name.is_none() {
                    walk(&member.ty, path, left, visit);
                }
                path.pop();
            }
        }
    }
    walk(ty, &mut Vec::new(), &mut VISIT_LIMIT.clone(), visit);
}

fn paths(ty: &Type, wanted: impl Fn(&Member) -> bool) -> Vec<Vec<&Member>> {
    let mut found = Vec::new();
    visit_members(ty, &mut |path| {
        found.extend(path.last().is_some_and(|last| wanted(last)).then(|| path.to_vec()))
    });
    found
}

/// The way to the member with this name, through base classes and anonymous members.
pub(crate) fn member_path<'a>(ty: &'a Type, name: &str) -> Option<Vec<&'a Member>> {
    let ignores_case = ty.as_record().is_some_and(|record| record.is_fortran());
    let is_wanted = |own: &str| {
        own == name
            || ignores_case && own.eq_ignore_ascii_case(name)
            || is_closure(ty) && own.strip_prefix("__") == Some(name)
    };
    paths(ty, |member| member.name.is_some_and(is_wanted)).into_iter().next()
}

/// The class and all its bases, nearest first.
pub fn lineage(ty: &TypeRef) -> Vec<TypeRef> {
    [ty.clone()].into_iter().chain(base_depths(ty).into_iter().map(|(_, base)| base)).collect()
}

/// All bases, nearest first, each with the number of derivations that lead to it.
pub fn base_depths(ty: &Type) -> Vec<(u32, TypeRef)> {
    let mut bases = paths(ty, |member| member.is_base);
    bases.sort_by_key(Vec::len);
    bases.iter().filter_map(|path| Some((path.len() as u32, path.last()?.ty.clone()))).collect()
}

impl Object {
    fn follow(&self, path: &[&Member], context: &dyn Context) -> Result<Self> {
        path.iter().try_fold(self.clone(), |outer, member| outer.member(member, context))
    }

    /// The member with this name, in a base class or an anonymous member too.
    pub fn find_member(&self, name: &str, context: &dyn Context) -> Result<Option<Self>> {
        if let Some(path) = member_path(&self.ty, name) {
            return self.follow(&path, context).map(Some);
        }
        let of_class = |class: TypeRef| {
            Some(static_member(
                &class,
                class.as_record()?.statics().iter().find(|own| own.name == name)?,
                context,
            ))
        };
        Ok(lineage(&self.ty).into_iter().find_map(of_class))
    }

    /// The names that can follow `.` or `->`.
    pub fn member_names(&self) -> Vec<&'static str> {
        use symbols::TypeKind::{Association, Pointer, Reference};
        let ty = if let Pointer(target) | Reference(target) | Association(target) = &self.ty.bare().kind {
            target
        } else {
            &self.ty
        };
        let members = paths(ty, |_| true).into_iter().filter_map(|path| path.last()?.name);
        let statics = lineage(ty).into_iter().flat_map(|class| {
            class
                .as_record()
                .into_iter()
                .flat_map(|record| record.statics())
                .map(|own| own.name)
                .collect::<Vec<_>>()
        });
        members.chain(statics).collect()
    }

    /// The whole object that this one is a part of, by its table of virtual functions.
    pub fn most_derived(&self, context: &dyn Context) -> Option<Self> {
        self.ty.as_record().filter(|record| !record.needs_keyword && !record.is_fortran())?;
        let address = self.address()?;
        let path = paths(&self.ty, |member| member.name.is_some_and(|name| name.starts_with("_vptr")))
            .into_iter()
            .next()?;
        let table = self.follow(&path, context).ok()?.bits(context).ok()? as u64;
        // The table's address is that of its first function, which may be its very end.
        let class = symbols::display_name(context.linked_name_at(table.wrapping_sub(1))?)
            .strip_prefix("vtable for ")?
            .to_owned();
        (!same_name(&class, self.ty.bare_name())).then_some(())?;
        let to_top = Self::at(crate::Builtin::Long.ty(), table.wrapping_sub(16)).bits(context).ok()? as u64;
        let ty = context.lookup_type(&format!("::{class}"), Wanted::Tag)?;
        lineage(&ty)
            .iter()
            .any(|base| base.bare_name() == self.ty.bare_name())
            .then(|| Self::at(ty, address.wrapping_add(to_top)))
    }
}

/// GCC names neither a lambda's class nor, as the source does, what it captures.
pub fn is_closure(ty: &Type) -> bool {
    let is_unnamed = ty.bare().name.as_deref().is_none_or(|name| name.contains("<lambda"));
    is_unnamed
        && ty.as_record().is_some_and(|record| {
            !record.needs_keyword
                && record.keyword != "union"
                && record
                    .members()
                    .unwrap_or_default()
                    .iter()
                    .all(|member| member.name.is_some_and(|name| name.starts_with("__")))
        })
}

pub fn static_member(class: &Type, member: &Variable, context: &dyn Context) -> Object {
    match member.storage_at(symbols::FileAddress(0)) {
        Storage::Constant(bytes) => Object::from_bytes(member.ty().clone(), bytes),
        _ => context
            .lookup(&format!("::{}::{}", class.bare_name(), member.name), None)
            .unwrap_or_else(|_| Object::gone(member.ty().clone())),
    }
}

/// The object as one of its bases, or as a class that is derived from it. Nothing, if the two are not related.
pub fn relative(object: Object, to: &TypeRef, context: &dyn Context) -> Result<Option<Object>> {
    let ways =
        |from, to: &Type| paths(from, |member| member.is_base && member.ty.bare_name() == to.bare_name());
    let ambiguous = || bail!("the cast from {} to {} is ambiguous", type_name(&object.ty), type_name(to));
    let mut bases = ways(&object.ty, to)
        .into_iter()
        .map(|path| object.follow(&path, context))
        .collect::<Result<Vec<_>>>()?;
    bases.dedup_by_key(|base| base.address());
    match (&bases[..], &ways(to, &object.ty)[..]) {
        ([], []) => Ok(None),
        ([base], _) => Ok(Some(base.clone().with_type(to.clone()))),
        ([], downwards) => match (
            downwards[0].iter().map(|member| member.offset_bits).sum::<Option<u64>>(),
            object.most_derived(context),
        ) {
            (Some(bits), _) if downwards.len() == 1 => {
                Ok(Some(Object::at(to.clone(), object.place_in_memory()?.wrapping_sub(bits / 8))))
            }
            // Only the object itself knows where its virtual base lies.
            (_, Some(whole)) if whole.ty.bare_name() == to.bare_name() => Ok(Some(whole)),
            (_, Some(whole)) if !ways(&whole.ty, to).is_empty() => relative(whole, to, context),
            _ => ambiguous(),
        },
        _ => ambiguous(),
    }
}
