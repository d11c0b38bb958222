//! From a kernel to a scalar UDF.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::options::Settings;
use super::tokenizer::Tokenizer;
use crate::base::error::{Error, Result, catching};
use crate::cache::Fingerprint;

/// A call of an operator or a chain as it was asked for, from which the registry builds it again.
#[derive(Default)]
pub(crate) struct SavedCall {
    /// The name of the operator, or of the chain's family.
    pub(crate) name: String,
    pub(crate) inputs: Vec<Expr>,
    pub(crate) tokenizer: Option<Tokenizer>,
    /// The other settings of an operator.
    pub(crate) settings: Settings,
    /// The steps of a chain, from its start.
    pub(crate) steps: Vec<(String, Settings)>,
}

/// Writes an expression for a person to read.
pub(crate) type Show = fn(&Expr) -> String;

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

    /// What `explain` says of how it runs.
    fn remark(&self) -> Option<String> {
        None
    }
}

/// A [`Kernel`] that needs more than types: tensors have their shapes in their fields.
pub(crate) trait FieldKernel: Any + Send + Sync {
    fn name(&self) -> &str;

    fn fingerprint(&self) -> Fingerprint;

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field>;

    fn run_on(&self, fields: &[FieldRef], arguments: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef>;

    /// How `explain` writes a call with these arguments, where its name and the arguments would not say enough.
    fn show_call(&self, _arguments: &[Expr], _: Show) -> Option<String> {
        None
    }

    /// How a saved plan holds a call with these arguments, if it can.
    fn saved_call(&self, _arguments: &[Expr]) -> Option<SavedCall> {
        None
    }

    fn is_light(&self) -> bool {
        true
    }

    fn as_key(&self) -> Option<super::draws::Key> {
        None
    }

    fn remark(&self) -> Option<String> {
        None
    }

    /// Whether planning may run it on constants. It must not run a user's function.
    fn is_foldable(&self) -> bool {
        false
    }

    /// Whether it gives the rows of one call to several threads.
    fn shares_rows(&self) -> bool {
        false
    }

    /// Whether a row's result depends on the other rows of its batch.
    fn needs_batch(&self) -> bool {
        false
    }
}

impl<K: Kernel> FieldKernel for K {
    fn name(&self) -> &str {
        Kernel::name(self)
    }

    fn fingerprint(&self) -> Fingerprint {
        Kernel::fingerprint(self)
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        let types: Vec<_> = arguments.iter().map(|field| field.data_type().clone()).collect();
        Ok(Field::new("", self.output_type(&types)?, true))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, rows: usize) -> Result<ArrayRef> {
        self.run(arguments, rows)
    }

    fn is_light(&self) -> bool {
        Kernel::is_light(self)
    }

    fn as_key(&self) -> Option<super::draws::Key> {
        Kernel::as_key(self)
    }

    fn remark(&self) -> Option<String> {
        Kernel::remark(self)
    }
}

/// A call of `kernel`. Two calls are equal if their fingerprints and their arguments are.
pub(crate) fn call(kernel: impl FieldKernel, arguments: Vec<Expr>) -> Expr {
    let signature = match arguments.len() {
        0 => Signature::nullary(Volatility::Immutable),
        count => Signature::any(count, Volatility::Immutable),
    };
    let name = kernel.name().to_owned();
    let udf = Udf { name, fingerprint: kernel.fingerprint(), kernel: Arc::new(kernel), signature };
    ScalarUDF::new_from_impl(udf).call(arguments)
}

/// One of our functions under another name.
pub(crate) fn renamed(function: &ScalarUDF, name: &str) -> Option<ScalarUDF> {
    let udf = (&**function.inner() as &dyn Any).downcast_ref::<Udf>()?;
    Some(ScalarUDF::new_from_impl(Udf { name: name.to_owned(), ..udf.clone() }))
}

/// The kernel, if the function is one of ours.
pub(crate) fn kernel_of(function: &ScalarUDF) -> Option<&dyn FieldKernel> {
    (&**function.inner() as &dyn Any).downcast_ref::<Udf>().map(|udf| &*udf.kernel)
}

/// The kernel and its arguments, if `expr` is a call of a `K`.
pub(crate) fn call_of<K: FieldKernel>(expr: &Expr) -> Option<(&K, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some(((kernel_of(&call.func)? as &dyn Any).downcast_ref()?, &call.args))
}

/// Whether `expr` calls a kernel that passes `test`.
pub(crate) fn has_kernel(expr: &Expr, test: fn(&dyn FieldKernel) -> bool) -> bool {
    let passes =
        |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(call) if kernel_of(&call.func).is_some_and(test)));
    expr.exists(passes).unwrap_or(false)
}

#[derive(Clone)]
struct Udf {
    name: String,
    kernel: Arc<dyn FieldKernel>,
    /// The kernel's fingerprint, kept because DataFusion compares and hashes expressions many times.
    fingerprint: Fingerprint,
    signature: Signature,
}

impl fmt::Debug for Udf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel.name())
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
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
        let fields: Vec<_> =
            arguments.iter().map(|argument| Arc::new(Field::new("", argument.clone(), true))).collect();
        Ok(self.kernel.output_field(&fields)?.data_type().clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> datafusion::error::Result<FieldRef> {
        Ok(Arc::new(self.kernel.output_field(call.arg_fields)?.with_name(self.name())))
    }

    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        self.kernel.is_foldable()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let rows = call.number_rows;
        let arguments = call.args.into_iter().map(|value| value.into_array(rows)).collect::<Result<Vec<_>, _>>()?;
        let panicked = |message| Error::function(format!("{} panicked: {message}", self.name()));
        let run = || self.kernel.run_on(&call.arg_fields, &arguments, &call.return_field, rows);
        Ok(ColumnarValue::Array(catching(panicked, run)?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use datafusion::prelude::ident;

    use super::*;
    use crate::cache::Fingerprinter;

    struct Identity(Fingerprint);

    impl Kernel for Identity {
        fn name(&self) -> &str {
            "identity"
        }

        fn fingerprint(&self) -> Fingerprint {
            self.0
        }

        fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
            Ok(arguments[0].clone())
        }

        fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
            Ok(Arc::clone(&arguments[0]))
        }
    }

    #[test]
    fn calls_are_equal_when_their_fingerprints_and_arguments_are() {
        let fingerprints = [Fingerprinter::new("lasting").finish(), Fingerprint::unique(), Fingerprint::unique()];
        let calls = |fingerprint| ["a", "a", "b"].map(|column| call(Identity(fingerprint), vec![ident(column)]));
        assert_eq!(fingerprints.into_iter().flat_map(calls).collect::<HashSet<_>>().len(), 6);
    }
}
