//! The declaration of an operator, and the kernel that every declared operator runs as.

use std::any::Any;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::draws;
use super::options::{Options, Parameter, Settings};
use super::udf::{FieldKernel, SavedCall, call, call_of};
use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};

/// All that SQL, saved plans, Python and the cache know of an operator. The registry lists each one.
#[derive(Debug)]
pub(crate) struct Declaration {
    /// The name in SQL and in saved plans.
    pub(crate) name: &'static str,
    /// The inputs and the options, in the order that SQL takes them. Only the last input may be optional.
    pub(crate) parameters: &'static [Parameter],
    /// Whether a random key follows the inputs. See [`Draws::of`](draws::Draws::of).
    pub(crate) is_random: bool,
    /// Makes the operator, or says why the options do not go together.
    pub(crate) build: fn(&Options) -> Result<Box<dyn Operator>>,
}

/// The computation of an operator whose options are known.
pub(crate) trait Operator: Any + Send + Sync {
    /// The field of the result, or why the inputs will not do.
    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field>;

    fn run(&self, inputs: &Inputs) -> Result<ArrayRef>;

    /// Adds anything besides the options that could change the result.
    fn add_identity(&self, _: &mut Fingerprinter) {}

    /// What `explain` says of how the operator runs.
    fn remark(&self) -> Option<String> {
        None
    }

    /// Whether a row's result depends on the other rows of its batch.
    fn needs_batch(&self) -> bool {
        false
    }
}

/// One batch of an operator's inputs, in the order of their parameters.
pub(crate) struct Inputs<'a> {
    pub(crate) fields: &'a [FieldRef],
    pub(crate) arrays: &'a [ArrayRef],
    /// What [`Operator::output_field`] gave.
    pub(crate) output: &'a Field,
    pub(crate) rows: usize,
}

/// The field of a result that has nothing to state but its type.
pub(crate) fn plain_field(data_type: DataType) -> Field {
    Field::new("", data_type, true)
}

impl Declaration {
    /// A call of the operator. Fails if a setting is wrong.
    pub(crate) fn call(&'static self, settings: &Settings) -> Result<Expr> {
        let mut arguments = Vec::new();
        let options = Options::bind(self.name, self.parameters, settings, &mut arguments)?;
        options.check_constant()?;
        arguments.extend(self.is_random.then(draws::key));
        let operator = (self.build)(&options)?;
        Ok(call(Declared { declaration: self, options, operator }, arguments))
    }

    /// Like [`call`](Self::call), for a public function whose types admit no wrong setting.
    #[expect(clippy::expect_used, reason = "only a mistake in this crate can fail it, whatever the values are")]
    pub(crate) fn call_typed(&'static self, settings: &Settings) -> Expr {
        self.call(settings).expect("a typed function disagrees with its operator's declaration")
    }
}

/// The operator and its arguments, if `expr` is a call of an `O`.
pub(crate) fn operator_of<O: Operator>(expr: &Expr) -> Option<(&O, &[Expr])> {
    let (declared, arguments) = call_of::<Declared>(expr)?;
    Some(((&*declared.operator as &dyn Any).downcast_ref()?, arguments))
}

struct Declared {
    declaration: &'static Declaration,
    options: Options,
    operator: Box<dyn Operator>,
}

impl FieldKernel for Declared {
    fn name(&self) -> &str {
        self.declaration.name
    }

    fn fingerprint(&self) -> Fingerprint {
        let mut hasher = Fingerprinter::new("operator");
        self.operator.add_identity(hasher.part(self.options.fingerprint()));
        hasher.finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        self.operator.output_field(arguments)
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        self.operator.run(&Inputs { fields, arrays, output, rows })
    }

    fn saved_call(&self, arguments: &[Expr]) -> Option<SavedCall> {
        let mut settings = self.options.settings(arguments);
        let names = self.declaration.parameters.iter().map(|parameter| parameter.name);
        let inputs = names.filter_map(|name| {
            let place = self.options.place(name)?;
            settings.remove(name);
            Some(arguments[place].clone())
        });
        let inputs = inputs.collect();
        let tokenizer = settings.remove("tokenizer").and(self.options.tokenizer().ok().cloned());
        Some(SavedCall { name: self.name().to_owned(), inputs, tokenizer, settings, steps: Vec::new() })
    }

    fn remark(&self) -> Option<String> {
        self.operator.remark()
    }

    fn needs_batch(&self) -> bool {
        self.operator.needs_batch()
    }
}
