//! A function that gives its argument, and that DataFusion's optimiser cannot look into.

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::Expr;

use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::{FieldKernel, call};

/// `value`, in a form that the optimiser cannot look into. It counts as needing `others` too.
pub(crate) fn opaque(value: Expr, others: impl IntoIterator<Item = Expr>) -> Expr {
    call(Opaque, [value].into_iter().chain(others).collect())
}

struct Opaque;

impl FieldKernel for Opaque {
    fn name(&self) -> &str {
        "opaque"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        Ok(Field::clone(&arguments[0]))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, _: usize) -> Result<ArrayRef> {
        Ok(ArrayRef::clone(&arguments[0]))
    }
}
