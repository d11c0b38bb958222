//! Expressions with the names and meanings of Polars, as the Python package has them.
//!
//! Each function takes and gives DataFusion's [`Expr`](crate::Expr), so they mix with its operators and methods.
//! Positions count from 0, and negative ones from the end. A null gives null unless a function says otherwise.
//!
//! ```
//! use std::sync::Arc;
//! use arrowfeed::arrow::array::{ArrayRef, AsArray, StringArray};
//! use arrowfeed::arrow::datatypes::Int64Type;
//! use arrowfeed::expr::{list, math, str};
//! use arrowfeed::{Dataset, col, lit};
//!
//! let texts: ArrayRef = Arc::new(StringArray::from(vec![" a b c "]));
//! let words = list::len(str::split(str::strip_chars(col("text"), None), " "));
//! let pairs = Dataset::from_dict([("text", texts)])?.map("pairs", math::floor_divide(words, lit(2_i64)))?;
//! let rows = pairs.take(&[0])?;
//! assert_eq!(rows[0]["pairs"].as_primitive::<Int64Type>().value(0), 1);
//! # Ok::<(), arrowfeed::Error>(())
//! ```
//!
//! # Errors
//!
//! A function that gives a plain `Expr` is checked by the verb that is given it, once the columns' types are known. A
//! wrong type or option fails there with [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), and so does an expression
//! that passes [`MAX_DEPTH`] or [`MAX_OPERATIONS`].

pub(crate) mod annotations;
mod bind;
pub(crate) mod cast;
mod columns;
mod compile;
#[cfg(test)]
#[cfg(all(feature = "audio", feature = "image"))]
mod conformance;
pub(crate) mod corrections;
pub(crate) mod dialect;
pub(crate) mod floats;
pub(crate) mod functions;
pub(crate) mod limits;
mod literals;
pub(crate) mod opaque;
pub(crate) mod operators;
mod parse;
pub(crate) mod saved;
mod session;

pub(crate) use bind::bind;
pub use cast::checked_cast;
pub(crate) use columns::{Binder, columns_read, index_of};
pub(crate) use compile::compile;
pub use functions::general::{
    Closed, add, all_of, any_of, concat_arr, concat_str, fill_null, is_between, is_in, is_in_list, output_name, xor,
};
pub use functions::{agg, dt, list, math, str};
pub use limits::{MAX_DEPTH, MAX_OPERATIONS};
pub(crate) use parse::parse;
pub(crate) use session::{added_functions, builtin, builtin_aggregate, config, session};
