//! A function's entry in the registry, the UDF that stands for a deferred call, and the expansion of such calls.
//!
//! A body is not given the operands themselves, but stand-ins that carry their types. So it needs no schema, and the
//! same expansion also tells DataFusion the type of a call that is not bound yet.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::parameters::Parameter;
use crate::base::error::{Error, Result};
use crate::expr::{annotations, limits, literals};

/// Comes before a function's name in SQL, where DataFusion has other meanings for `round`, `list_sort` and the like.
const SQL_PREFIX: &str = "af_";

/// An expression function, as the registry holds it.
#[derive(Debug)]
pub struct Function {
    pub(super) prefix: &'static str,
    pub(super) name: &'static str,
    /// The parameters, in order.
    pub parameters: &'static [Parameter],
    pub(super) is_deferred: bool,
    pub(super) body: fn(&[Expr]) -> Result<Expr>,
}

impl Function {
    /// The call with these arguments, of which the options are literals. Fails if it passes the limits.
    pub fn call(&'static self, arguments: Vec<Expr>) -> Result<Expr> {
        let depth = arguments.iter().map(limits::depth_of).max().unwrap_or(0);
        limits::with_stack(depth, || {
            limits::admit(if self.is_deferred { self.udf().call(arguments) } else { (self.body)(&arguments)? })
        })
    }

    /// Fails if an option among `arguments` is wrong. The operands should be null literals.
    pub fn check_options(&self, arguments: &[Expr]) -> Result<()> {
        (self.body)(arguments).map(drop)
    }

    pub(super) fn udf(&'static self) -> ScalarUDF {
        let name = [SQL_PREFIX, self.prefix, self.name].concat();
        ScalarUDF::new_from_impl(Deferred {
            function: self,
            name,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
    }

    /// What a call on stand-ins and literals expands to. No deferred call is left in it.
    fn template(&self, arguments: &[Expr]) -> Result<Expr> {
        let schema = DFSchema::empty();
        let is_needless = |Cast { expr, field }: &Cast| {
            let to = field.data_type();
            !to.is_nested() && coerced_type(expr, &schema).is_ok_and(|from| from == *to)
        };
        let without_needless_casts = expand_all((self.body)(arguments)?, &schema)?.data.transform_up(|node| {
            Ok(match node {
                Expr::Cast(cast) if is_needless(&cast) => Transformed::yes(*cast.expr),
                other => Transformed::no(other),
            })
        })?;
        Ok(without_needless_casts.data)
    }

    /// What a call on `arguments` expands to.
    fn expansion(&self, arguments: &[Expr], schema: &DFSchema) -> Result<Expr> {
        let shown = arguments.iter().enumerate().map(|(place, argument)| match argument {
            Expr::Literal(..) => Ok(argument.clone()),
            _ => Ok(stand_in(place, coerced_type(argument, schema)?)),
        });
        let filled = self.template(&shown.collect::<Result<Vec<_>>>()?)?.transform_up(|node| {
            Ok(match place_of(&node) {
                Some(place) => Transformed::yes(arguments[place].clone()),
                None => Transformed::no(node),
            })
        })?;
        Ok(filled.data)
    }
}

/// Stands for the argument at `place`, of this type.
pub(super) fn stand_in(place: usize, data_type: DataType) -> Expr {
    Expr::ScalarVariable(Arc::new(Field::new("", data_type, true)), vec![place.to_string()])
}

fn place_of(expr: &Expr) -> Option<usize> {
    let Expr::ScalarVariable(_, names) = expr else { return None };
    names.first()?.parse().ok()
}

/// The type that `expr` will have. Before coercion, DataFusion gives a product of uint64 and int64 too few digits.
fn coerced_type(expr: &Expr, schema: &DFSchema) -> DataFusionResult<DataType> {
    match expr.get_type(schema)? {
        decimal if decimal.is_decimal() => {
            ExprSimplifier::new(SimplifyContext::builder().build()).coerce(expr.clone(), schema)?.get_type(schema)
        }
        other => Ok(other),
    }
}

/// The type of an expression in the body of a deferred function. One that has none is left for coercion to report.
pub(super) fn type_of(expr: &Expr) -> DataType {
    let schema = DFSchema::empty();
    let expanded = expand_all(expr.clone(), &schema);
    expanded.and_then(|expanded| coerced_type(&expanded.data, &schema)).unwrap_or(DataType::Null)
}

/// The function and the arguments, if `expr` is a deferred call.
pub(super) fn deferred_call(expr: &Expr) -> Option<(&'static Function, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let deferred = (&**call.func.inner() as &dyn Any).downcast_ref::<Deferred>()?;
    Some((deferred.function, &call.args))
}

/// Replaces each deferred call in `expr` by what it means for the types of its operands. It comes before coercion.
pub(in crate::expr) fn expand(expr: Expr, schema: &DFSchema) -> DataFusionResult<Transformed<Expr>> {
    if !expr.exists(|node| Ok(deferred_call(node).is_some()))? {
        return Ok(Transformed::no(expr));
    }
    let expanded = expand_all(expr, schema)?;
    limits::measure(&expanded.data)?;
    Ok(expanded)
}

fn expand_all(expr: Expr, schema: &DFSchema) -> DataFusionResult<Transformed<Expr>> {
    let mut added_operations = 0;
    expr.transform_up(|mut node| {
        let Some((function, arguments)) = deferred_call(&node) else {
            // These two rewrites change a type, which the calls above must see.
            let changed = literals::make_unsigned(&mut node, schema) || annotations::cast_the_values(&mut node, schema);
            return Ok(Transformed::new_transformed(node, changed));
        };
        // An expansion may use an operand twice, so nested calls can double the size at each level.
        let expansion = function.expansion(arguments, schema)?;
        added_operations += limits::measure(&expansion)?.operations.saturating_sub(limits::measure(&node)?.operations);
        limits::check_size(0, added_operations)?;
        Ok(Transformed::yes(expansion))
    })
}

/// The UDF of a deferred function. It is expanded, and never evaluated.
#[derive(Debug)]
struct Deferred {
    function: &'static Function,
    name: String,
    signature: Signature,
}

impl PartialEq for Deferred {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Deferred {}

impl Hash for Deferred {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Deferred {
    fn not_expanded<T>(&self) -> DataFusionResult<T> {
        Err(Error::internal(format!("{} was not expanded", self.name)).into())
    }
}

impl ScalarUDFImpl for Deferred {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        self.not_expanded()
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let shown = call.arg_fields.iter().zip(call.scalar_arguments).map(|(field, value)| match *value {
            Some(value) => lit(value.clone()),
            None => stand_in(0, field.data_type().clone()),
        });
        let data_type = coerced_type(&self.function.template(&shown.collect::<Vec<_>>())?, &DFSchema::empty())?;
        Ok(Arc::new(Field::new(&self.name, data_type, true)))
    }

    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        false
    }

    /// Expands the call in a plan that a user's own DataFusion session optimises.
    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> DataFusionResult<ExprSimplifyResult> {
        let schema = context.schema();
        let expansion = literals::correct(self.function.expansion(&arguments, schema)?, schema)?.data;
        Ok(ExprSimplifyResult::Simplified(ExprSimplifier::new(context.clone()).coerce(expansion, schema)?))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        self.not_expanded()
    }
}
