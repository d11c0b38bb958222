//! The fingerprint of a plan: its sources, its verbs, and the functions in its expressions.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;

use super::verbs::cache::has_key;
use super::verbs::flat_map::FlatMap;
use super::{Plan, memoized};
use crate::base::error::Result;
use crate::base::notice;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::builtin;
use crate::ops::{Function, kernel_of};

/// Repeating a pass that is quicker than this is not worth a warning.
const SLOW_PASS: Duration = Duration::from_secs(2);

impl Plan {
    pub(crate) fn fingerprint(&self) -> Result<Fingerprint> {
        self.fingerprint_under(false)
    }

    fn fingerprint_under(&self, is_keyed: bool) -> Result<Fingerprint> {
        let compute = || {
            let mut hasher = Fingerprinter::new("step");
            self.verb.fingerprint(hasher.debug(self.fields()), is_keyed)?;
            for input in &self.inputs {
                hasher.part(input.fingerprint_under(is_keyed || has_key(self))?);
            }
            Ok(hasher.finish())
        };
        memoized(&self.fingerprints[usize::from(is_keyed)], || self.descend(compute)).copied()
    }

    /// The name of what this step's pass leaves in the cache.
    pub(crate) fn cache_key(&self) -> Result<Fingerprint> {
        Ok(Fingerprinter::new("pass").part(self.origin().fingerprint()?).finish())
    }

    /// Runs this step's pass with its cache key. If it is slow, and only a function's lack of a key keeps later runs
    /// from reusing it, says so.
    pub(super) fn cached_pass<T>(&self, pass: impl FnOnce(Fingerprint) -> Result<T>) -> Result<T> {
        let key = self.cache_key()?;
        let began = Instant::now();
        let result = pass(key)?;
        if began.elapsed() >= SLOW_PASS
            && !key.is_lasting()
            && let Some(name) = self.function_without_key()
        {
            notice::warn_once(format!(
                "a slow pass ran the function {name}, and every later run will repeat it; \
                 to reuse its results, give it key=\"v1\", and change that whenever they would change"
            ));
        }
        Ok(result)
    }

    fn function_without_key(&self) -> Option<String> {
        let mut found = None;
        self.walk(|step| {
            if let Some(FlatMap(function)) =
                step.downcast().filter(|FlatMap(function)| !function.fingerprint().is_lasting())
            {
                found.get_or_insert_with(|| format!("{function:?}"));
            }
            for expr in step.verb.exprs() {
                // The visitor cannot fail.
                let _ = expr.apply(|part| {
                    if let Expr::ScalarFunction(call) = part
                        && kernel_of(&call.func).is_some_and(|kernel| !kernel.fingerprint().is_lasting())
                    {
                        found.get_or_insert_with(|| call.name().to_owned());
                    }
                    Ok(TreeNodeRecursion::Continue)
                });
            }
            !has_key(step)
        });
        found
    }
}

/// See [`Verb::fingerprint`](super::Verb::fingerprint).
pub(super) fn add_expr(hasher: &mut Fingerprinter, expr: &Expr, is_keyed: bool) -> Result<()> {
    hasher.debug(expr);
    expr.apply(|node| {
        // The printed form of a nested value is ambiguous: `['a, b']` looks like `['a', 'b']`.
        if let Expr::Literal(value, _) = node {
            let batch = RecordBatch::try_from_iter([("value", value.to_array()?)])?;
            StreamWriter::try_new(&mut *hasher, batch.schema_ref())?.write(&batch)?;
        }
        if let Expr::ScalarFunction(call) = node {
            let is_builtin = || builtin(call.name()).is_ok_and(|known| known == call.func);
            let of_kernel = kernel_of(&call.func).map(|kernel| kernel.fingerprint());
            match of_kernel.or_else(|| (!is_builtin()).then(Fingerprint::unique)) {
                Some(function) if is_keyed && !function.is_lasting() => _ = hasher.bytes(Function::variant_of(node)),
                Some(function) => _ = hasher.part(function),
                None => {}
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
