//! From a kernel to a scalar UDF.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::base::error::{Error, Result, catching};
use crate::cache::Fingerprint;

/// A pure function of arrays, row by row.
pub(crate) trait Kernel: Send + Sync + 'static {
    fn name(&self) -> &str;

    /// Covers everything but the arguments that could change the result.
    fn fingerprint(&self) -> Fingerprint;

    /// The type of the result, or why the arguments will not do.
    fn output_type(&self, arguments: &[DataType]) -> Result<DataType>;

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef>;

    /// Whether it may run for a few rows just to print a dataset. The user's own code may not.
    fn is_light(&self) -> bool {
        true
    }

    fn as_key(&self) -> Option<super::draws::Key> {
        None
    }
}

pub(crate) fn call(kernel: impl Kernel, arguments: Vec<Expr>) -> Expr {
    let signature = match arguments.len() {
        0 => Signature::nullary(Volatility::Immutable),
        count => Signature::any(count, Volatility::Immutable),
    };
    ScalarUDF::new_from_impl(Udf { name: kernel.name().to_owned(), kernel: Arc::new(kernel), signature })
        .call(arguments)
}

/// One of our functions under another name.
pub(crate) fn renamed(function: &ScalarUDF, name: &str) -> Option<ScalarUDF> {
    let udf = (&**function.inner() as &dyn Any).downcast_ref::<Udf>()?;
    Some(ScalarUDF::new_from_impl(Udf { name: name.to_owned(), ..udf.clone() }))
}

/// The kernel, if the function is one of ours.
pub(crate) fn kernel_of(function: &ScalarUDF) -> Option<&dyn Kernel> {
    (&**function.inner() as &dyn Any).downcast_ref::<Udf>().map(|udf| &*udf.kernel)
}

#[derive(Clone)]
struct Udf {
    name: String,
    kernel: Arc<dyn Kernel>,
    signature: Signature,
}

impl fmt::Debug for Udf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel.name())
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.kernel.fingerprint() == other.kernel.fingerprint()
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kernel.fingerprint().hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.kernel.output_type(arguments)?)
    }

    /// Planning must not run a user's function.
    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        false
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let rows = call.number_rows;
        let arguments = call.args.into_iter().map(|value| value.into_array(rows)).collect::<Result<Vec<_>, _>>()?;
        let panicked = |message| Error::function(format!("{} panicked: {message}", self.name()));
        Ok(ColumnarValue::Array(catching(panicked, || self.kernel.run(&arguments, rows))?))
    }
}
