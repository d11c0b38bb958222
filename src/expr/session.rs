//! The DataFusion session in which expressions are planned, and its functions by name.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};
use datafusion::prelude::{SessionConfig, ident};

use super::functions;
use crate::base::error::{Error, Result};
use crate::base::process::PerProcess;
use crate::ops::length;

/// Names are literal, a subquery keeps its order, and strings keep the type that they are stored with.
pub(crate) fn config() -> SessionConfig {
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.enable_ident_normalization = false;
    config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    config
}

/// The functions that every session has beside DataFusion's, or in their place.
pub(crate) fn added_functions() -> Vec<Arc<ScalarUDF>> {
    let mut added: Vec<_> = functions::udfs().collect();
    // DataFusion's `length` would count the characters of a printed list.
    if let Expr::ScalarFunction(call) = length::length(ident("")) {
        added.push(call.func);
    }
    added
}

/// The session that all filters and maps of this process share.
pub(crate) fn session() -> &'static SessionState {
    static SESSION: PerProcess<SessionState> = PerProcess::new(|| {
        let mut builder = SessionStateBuilder::new().with_config(config()).with_default_features();
        builder.scalar_functions().get_or_insert_default().extend(added_functions());
        builder.build()
    });
    SESSION.get()
}

/// One of the session's scalar functions, by name.
pub(crate) fn builtin(name: &str) -> Result<Arc<ScalarUDF>> {
    let function = session().scalar_functions().get(name).cloned();
    function.ok_or_else(|| Error::invalid(format!("there is no function {name:?}")))
}

/// One of the session's aggregate functions, by name.
pub(crate) fn builtin_aggregate(name: &str) -> Result<Arc<AggregateUDF>> {
    let function = session().aggregate_functions().get(name).cloned();
    function.ok_or_else(|| Error::invalid(format!("there is no aggregate {name:?}")))
}
