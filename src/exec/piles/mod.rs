//! An exact shuffle of more rows than memory holds, with long reads only.
//!
//! The order is known, so the rows of each stretch of an epoch can be listed beforehand. One sweep reads the source in
//! its stored order, and deals each row into the piles whose lists name it. A pile is then read into memory whole, and
//! serves the batches of its stretch. A *round* is one sweep, with as many piles as the cache has room for. Its first pile
//! stays in memory, so a round needs no room at all.
//!
//! The lists come from tracing the steps down the nodes, as a fetch would. So piles need know nothing of filters, mixes,
//! packing, ranks or resuming, and cannot change an order.

mod lists;
mod memory;
mod pile;
mod round;
mod sections;
mod stretch;
mod table;

pub(crate) use lists::{Schedule, direct_steps};
pub(crate) use round::{Pace, Round};
pub(crate) use table::SweptTable;
