//! Writing and caching as tasks that any machine can run, in any order and more than once. The host language hands
//! them out, so there is no scheduler here.
//!
//! A job is a list of stages: the passes that the plan needs, and then the output. A task does one range of positions
//! of a stage, puts its files in a folder that all machines share, and then puts a receipt. A part with a receipt is
//! never done again.

mod exchange;
mod job;
mod receipts;
mod stage;
mod target;
mod tree;
mod worker;

pub use job::Job;
pub use tree::with_shared_caches;
pub use worker::Worker;

/// The file by which a worker can tell that it sees the job's folder, and not one of the same name on its own disk.
const TOKEN: &str = "_job";
