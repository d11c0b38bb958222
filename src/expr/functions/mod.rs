//! The registry of the expression functions, which the bindings, SQL and saved plans find by name.
//!
//! A function is declared once, inside one of two macros. `deferred!` suits nearly all: the call stays as it was
//! written until it is bound, when its body sees the types of its operands. `immediate!` is for what the planner must
//! see before that, such as aggregates and Python's operators.

#[macro_use]
mod declare;

pub mod agg;
mod deferred;
pub mod dt;
pub(super) mod general;
mod kernels;
pub mod list;
pub mod math;
pub(crate) mod matrix;
mod parameters;
mod patterns;
pub mod str;
#[cfg(test)]
mod testing;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;
use deferred::Function;
pub(super) use deferred::expand;

use crate::base::error::{Error, Result};

const TABLES: [&[Function]; 8] = [
    agg::DEFERRED,
    agg::IMMEDIATE,
    dt::DEFERRED,
    general::DEFERRED,
    general::IMMEDIATE,
    list::DEFERRED,
    math::DEFERRED,
    str::DEFERRED,
];

fn all() -> impl Iterator<Item = &'static Function> {
    TABLES.into_iter().flatten()
}

/// The function of this name, such as `str_head`.
pub fn find(name: &str) -> Result<&'static Function> {
    let found = all().find(|function| name.strip_prefix(function.prefix) == Some(function.name));
    found.ok_or_else(|| Error::invalid(format!("there is no function {name:?}")))
}

/// The deferred functions as SQL and saved plans call them, such as `af_str_head`.
pub(super) fn udfs() -> impl Iterator<Item = Arc<ScalarUDF>> {
    all().filter(|function| function.is_deferred).map(|function| Arc::new(function.udf()))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_functions_have_one_name() {
        let names: HashSet<_> = all().map(|function| [function.prefix, function.name].concat()).collect();
        assert_eq!(names.len(), all().count());
    }
}
