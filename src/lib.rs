//! Feeds model training from memory-mapped Arrow and Parquet.
//!
//! ```
//! use std::sync::Arc;
//! use arrowfeed::arrow::array::{ArrayRef, Int64Array};
//! use arrowfeed::{Dataset, col};
//!
//! let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100));
//! let dataset = Dataset::from_dict([("n", numbers)])? // or Dataset::open("corpus/*.parquet")
//!     .filter("n % 2 = 0")?
//!     .map("square", col("n") * col("n"))?
//!     .shuffle(0)?
//!     .batch(10)?;
//! for batch in dataset.loader().build()?.epoch(0) {
//!     let batch = batch?;
//!     let (squares, shape) = batch.tensor::<i64>("square")?;
//!     assert_eq!(shape, [10]);
//!     assert!(squares.iter().all(|square| square % 4 == 0));
//! }
//! # Ok::<(), arrowfeed::Error>(())
//! ```
//!
//! # Features
//!
//! All are on by default. With `default-features = false`, what remains is tables, text,
//! volumes and SQL, on local files.
//!
//! - `image`: the modules `image` and `video`, COCO annotations, and previews.
//! - `audio`: the module `audio`.
//! - `cuda`: the module `cuda`, and what `to_device` and `pin_memory` do.
//! - `cloud`: data at any URL, such as `s3://`, `https://` and `hf://`. Tokenizers load from the Hub without it.
//! - `hdfs`: data at `hdfs://` URLs. It needs `cloud`.
//! - `cli`: the `arrowfeed` command.
//!
//! Asking for what was left out, as in SQL, a saved plan or a URL, fails with an error that names the feature.
//!
//! # Stability
//!
//! What these pages show keeps working in later releases, and so do stored loader states, plans and datasets. Hidden
//! items, the module `host` and any [`Epoch`] of other items than [`Batch`] serve the Python bindings, and may change.
//! So may what Serde makes of the options; only a [`State`] is for storing. Types of [`arrow`], [`datafusion`] and
//! [`half`] are those of the releases in use here, so name them through these re-exports.
//!
//! # Architecture
//!
//! A batch is a pure function of the plan, the epoch and the position, so nothing has to be read to learn
//! what comes next. Each module uses only those above it:
//!
//! | Module | Its job |
//! |---|---|
//! | `base` | Errors, the keyed hash, buffer pools and threads, all rebuilt after a fork |
//! | `order` | From a position to a row: permutations and selections |
//! | `cache` | Fingerprints, atomic publishing, locks and the budget |
//! | `storage` | Objects in S3 and other stores: listing, ranged reads through the cache, uploads |
//! | `ops` | Kernels, and the adapter that makes a kernel a DataFusion UDF |
//! | `device` | Pinned memory, the upload and the GPU's kernels |
//! | `format` | A source for each format, the gather kernel, and the writers |
//! | `expr` | Expressions: typed functions, SQL, coercion, and their saved form |
//! | `exec` | The nodes that fetch any rows of any epoch, the passes that build their indices, and SQL queries |
//! | `plan` | The verbs, as one DataFusion logical plan; the optimizer's rules; and lowering to nodes |
//! | `loader` | Ordered prefetch, and batches as tensors |
//! | `dataset` | Opening, reading, showing, writing and saving a dataset |
//! | `cluster` | Writing and caching as tasks that any machine can run, in any order |
//! | `cli` | The `arrowfeed` command |

#![cfg_attr(
    not(all(feature = "audio", feature = "cli", feature = "cloud", feature = "cuda", feature = "image")),
    allow(dead_code, unused_imports, reason = "shared code may serve only a feature that is off")
)]

mod base;
mod cache;
#[cfg(feature = "cli")]
mod cli;
mod cluster;
mod dataset;
#[cfg_attr(not(feature = "cuda"), path = "device/absent.rs")]
mod device;
mod exec;
pub mod expr;
mod format;
mod loader;
mod ops;
mod order;
mod plan;
mod storage;

pub use base::error::{Error, ErrorKind, Result};
pub use base::on_error::OnError;
pub use datafusion::prelude::{Expr, lit};
pub use dataset::Compiled;
#[cfg(feature = "image")]
pub use dataset::PreviewOptions;
pub use exec::batching::{Batching, Side};
pub use exec::nodes::pack::Overflow;
pub use format::write::{Compression, WriteOptions};
pub use format::{FileFormat, FileIndex, Format, OpenOptions};
pub use loader::{Batch, Element, Epoch, Loader, LoaderBuilder, State, Stats};
#[cfg(feature = "audio")]
pub use ops::audio;
pub use ops::{Function, random, text, volume};
#[cfg(feature = "image")]
pub use ops::{image, video};
pub use order::Remainder;
pub use plan::verbs::aggregate::GroupBy;
pub use plan::verbs::join::Join;
pub use plan::verbs::pack::Packing;
pub use plan::verbs::sample::Sampling;
pub use plan::verbs::to_device::Placement;
pub use plan::{Dataset, IntoExpr, col};
pub use {arrow, datafusion, half};

/// NVIDIA GPUs. See [`Dataset::to_device`].
#[cfg(feature = "cuda")]
pub mod cuda {
    pub use crate::device::{DeviceMemory, DeviceTensor, RawEvent, RawStream, device_count, is_available};
}

/// What the bindings to another language need. It is not part of the stable API.
#[doc(hidden)]
pub mod host {
    pub use crate::base::buffers::mark_shared;
    pub use crate::base::interrupt::{check_cancelled, interruptible, shut_down};
    pub use crate::base::notice::{Console, set_console};
    pub use crate::base::size::parse_bytes;
    #[cfg(feature = "cli")]
    pub use crate::cli::run_command_line;
    pub use crate::cluster::{Job, Worker, with_shared_caches};
    pub use crate::dataset::{
        Attached, attach, attachments, batching_flags, call_verb, compiled_from_json, compiled_to_json, glance,
        pickle_plan, plan_from_json, plan_to_json, source_fingerprint, unpickle_plan, varies_by_epoch,
    };
    #[cfg(feature = "cuda")]
    pub use crate::device::{PinnedAllocator, offer_cuda_libraries, set_reclaimer};
    pub use crate::expr::functions::find as expr_function;
    pub use crate::expr::limits::{check_size as check_expr_size, without_aliases};
    pub use crate::loader::columns::{BatchColumn, BatchColumns, Memory, Tensor};
    pub use crate::loader::owned::{into_columns, owned_batch_at, owned_epoch};
    pub use crate::loader::remote::{Ask, Role, answer, ask_elsewhere};
    pub use crate::ops::options::Settings;
    pub use crate::ops::registry::{call_operator, operators_json};
    pub use crate::ops::tensor::is_bfloat16;
    #[cfg(feature = "image")]
    pub use crate::ops::video::ffmpeg::offer_ffmpeg;
}
