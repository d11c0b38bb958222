//! Running a query within a memory limit, on a runtime of our own, so that the caller needs none.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use futures::channel::oneshot;
use futures::future::select;
use parking_lot::Mutex;

use super::Prepared;
use super::memory::QueryPool;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt::{self, CancelGuard};
use crate::base::size;
use crate::base::workers::{STACK_BYTES, Workers};
use crate::cache::{Cache, Fingerprint};
use crate::expr;
use crate::format::{MemorySource, Source, arrays, schema, stored};

/// A result up to this size stays in memory.
const SMALL_BYTES: usize = 16 << 20;
/// The memory limit that each thread must have for each row of its batches, which DataFusion does not count.
const LIMIT_PER_BATCH_ROW: usize = 128 << 10;

/// The result of `query`, which is the table `key` of the cache if it is large.
///
/// `prepare_tables` runs the passes of its tables on this thread, where Ctrl-C is heard and progress is shown.
pub(crate) fn run(
    key: Fingerprint,
    query: &Prepared,
    prepare_tables: impl FnOnce() -> Result<()>,
) -> Result<Arc<dyn Source>> {
    if let Ok(Some(entry)) = Cache::from_env()?.find(key) {
        return stored::open(entry);
    }
    prepare_tables()?;
    let schema = Arc::clone(&query.schema);
    let running = Running::start(query.plan.clone(), Arc::clone(&schema))?;
    let (mut head, mut bytes) = (Vec::new(), 0);
    while bytes <= SMALL_BYTES {
        let Some(batch) = running.next()? else { return Ok(Arc::new(MemorySource::new(schema, head)?)) };
        bytes += arrays::batch_bytes(&batch);
        head.push(batch);
    }
    let (rest, parts) = (Mutex::new(running), std::iter::once(0..0).collect());
    stored::build_once(key, stored::Task { label: "Running the query".into(), schema, parts }, move |_, sink| {
        let rest = rest.lock();
        head.iter()
            .cloned()
            .map(Ok)
            .chain(std::iter::from_fn(|| rest.next().transpose()))
            .try_for_each(|batch| sink(batch?, 0))
    })
}

/// A query on its own thread. Dropping this stops it.
struct Running {
    /// `None` marks the end, so that a thread that died is not taken for a finished one.
    batches: Receiver<Result<Option<RecordBatch>>>,
    schema: arrow::datatypes::SchemaRef,
    /// Stops the operators that are at work.
    _cancel: CancelGuard,
    /// Wakes the query if it is waiting.
    _stop: oneshot::Sender<()>,
}

impl Running {
    fn start(plan: LogicalPlan, schema: arrow::datatypes::SchemaRef) -> Result<Self> {
        let workers = Workers::current()?;
        let threads = if super::order::needs_one_thread(&plan)? { 1 } else { workers.threads() };
        let limit = crate::base::memory::budget()?;
        let (sender, batches) = sync_channel(2);
        let (stop, stopped) = oneshot::channel();
        let cancel = CancelGuard::default();
        let initializer = || {
            let join_pool = workers.thread_initializer();
            let token = cancel.token();
            move || {
                join_pool();
                token.bind_thread();
            }
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(initializer())
            .enable_time()
            .build()?;
        let initialize = initializer();
        std::thread::Builder::new().name("arrowfeed-query".into()).stack_size(STACK_BYTES).spawn(move || {
            initialize();
            let work = async {
                let outcome = execute(plan, threads, limit, &sender).await;
                let _ = sender.send(outcome.map(|()| None));
            };
            runtime.block_on(select(Box::pin(work), stopped));
        })?;
        Ok(Self { batches, schema, _cancel: cancel, _stop: stop })
    }

    fn next(&self) -> Result<Option<RecordBatch>> {
        let message = interrupt::receive(&self.batches)?.ok_or_else(|| Error::internal("a query ended early"))?;
        let conform = |batch: RecordBatch| {
            let columns = batch.columns().iter().zip(self.schema.fields());
            let columns = columns.map(|(column, field)| schema::conform(column, field.data_type()));
            arrays::batch(&self.schema, columns.collect::<Result<_>>()?, batch.num_rows())
        };
        message?.map(conform).transpose()
    }
}

async fn execute(
    plan: LogicalPlan,
    threads: usize,
    limit: u64,
    out: &SyncSender<Result<Option<RecordBatch>>>,
) -> Result<()> {
    // The batches that are on their way are not counted, so a small limit needs small ones.
    let (first_rows, mut delivered) = ((limit as usize / threads / LIMIT_PER_BATCH_ROW).clamp(1024, 8192), false);
    // A hash join cannot spill, and a merge holds a batch of every run. So a query that does not fit is run
    // again with joins that sort, and with smaller batches. DataFusion counts about half of what a query takes, so
    // only the last attempt may count up to the whole limit.
    for (hash_joins, batch_rows, counted) in
        [(true, first_rows, limit / 2), (false, 1024, limit / 2), (false, 64, limit)]
    {
        let mut config = expr::config().with_target_partitions(threads).with_batch_size(batch_rows);
        config.options_mut().optimizer.prefer_hash_join = hash_joins;
        let pool = QueryPool::new(counted, limit, threads);
        let _trimming = Arc::clone(&pool).trim_while_crowded()?;
        let context =
            SessionContext::new_with_config_rt(config, RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc()?);
        let attempt = async {
            let physical = context.execute_logical_plan(plan.clone()).await?.create_physical_plan().await?;
            let mut stream = execute_stream(super::cancel::with_checks(physical)?, context.task_ctx())?;
            while let Some(batch) = stream.next().await.transpose()? {
                delivered = true;
                out.send(Ok(Some(batch))).map_err(|_| Error::interrupted())?;
            }
            Ok::<_, DataFusionError>(())
        };
        match attempt.await {
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {}
            Err(error) if error.to_string().contains("Physical plan does not support logical expression") => {
                return Err(Error::invalid("a correlated subquery of this form cannot be run; write it as a join"));
            }
            outcome => return Ok(outcome?),
        }
        if delivered {
            break;
        }
    }
    let message = format!("the query needs more than {} of memory; raise ARROWFEED_MEMORY_LIMIT", size::bytes(limit));
    Err(Error::new(ErrorKind::Io, message))
}
