//! Operands that are not evaluated, as those of `sizeof` and `whatis`. They assign nothing and call nothing.

use anyhow::{Result, anyhow};
use symbols::{TypeRef, Wanted};

use crate::{CallNeeded, Callee, Context, Expr, Object, evaluate};

/// A context that discards writes. It still reads, since the type of an array may depend on its run-time bounds.
struct ReadOnlyContext<'a> {
    inner: &'a dyn Context,
    /// Unreadable memory and the results of calls count as zeros.
    is_type_only: bool,
}

/// Returns an object with the type of `expression`. Its contents mean nothing.
pub fn evaluate_type(expression: &Expr, context: &dyn Context) -> Result<Object> {
    with_type_only(context, |context| evaluate(expression, context))
}

pub fn with_type_only<T>(context: &dyn Context, compute: impl FnOnce(&dyn Context) -> T) -> T {
    compute(&ReadOnlyContext { inner: context.type_only_source().unwrap_or(context), is_type_only: true })
}

/// Evaluates a count or a bound. The type of the result depends on its value, so zeros cannot stand in for that.
pub fn with_true_values<T>(
    context: &dyn Context,
    compute: impl FnOnce(&dyn Context) -> Result<T>,
) -> Result<T> {
    let Some(inner) = context.type_only_source() else { return compute(context) };
    compute(&ReadOnlyContext { inner, is_type_only: false }).map_err(|error| {
        if error.is::<CallNeeded>() { anyhow!("the type depends on the result of a call") } else { error }
    })
}

impl Context for ReadOnlyContext<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let result = self.inner.read(address, into);
        if result.is_err() && self.is_type_only {
            into.fill(0);
            return Ok(());
        }
        result
    }

    fn write(&self, _address: u64, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    fn set_register(&self, _number: u16, _value: u128) -> Result<()> {
        Ok(())
    }

    fn set_dollar(&self, _name: &str, _value: Object) -> Result<()> {
        Ok(())
    }

    fn type_only_source(&self) -> Option<&dyn Context> {
        self.is_type_only.then_some(self.inner)
    }

    fn lookup(&self, name: &str, file: Option<&str>) -> Result<Object> {
        self.inner.lookup(name, file)
    }

    fn lookup_type(&self, name: &str, wanted: Wanted) -> Option<TypeRef> {
        self.inner.lookup_type(name, wanted)
    }

    fn dollar(&self, name: &str) -> Result<Object> {
        self.inner.dollar(name)
    }

    fn symbol_at(&self, address: u64) -> Option<String> {
        self.inner.symbol_at(address)
    }

    fn is_fortran(&self) -> bool {
        self.inner.is_fortran()
    }

    fn is_cplusplus(&self) -> bool {
        self.inner.is_cplusplus()
    }

    fn linked_name_at(&self, address: u64) -> Option<&'static str> {
        self.inner.linked_name_at(address)
    }

    fn meaning_of(&self, object: &Object) -> Option<protocol::Value> {
        self.inner.meaning_of(object)
    }

    fn check_cancelled(&self) -> Result<()> {
        self.inner.check_cancelled()
    }

    fn is_programs_own(&self, name: &str) -> bool {
        self.inner.is_programs_own(name)
    }

    fn callers(&self, count: usize) -> Vec<Option<std::sync::Arc<str>>> {
        self.inner.callers(count)
    }

    fn functions(&self, name: &str) -> Vec<Callee> {
        self.inner.functions(name)
    }

    fn function_address(&self, linkage_name: &str) -> Option<u64> {
        self.inner.function_address(linkage_name)
    }
}
