//! Datasets in the user's own DataFusion session.

use arrowfeed::Dataset;
use arrowfeed::datafusion::prelude::SessionContext;

use crate::support::{integers, numbers};

#[test]
fn a_dataset_is_a_table_and_a_frame_is_a_dataset() -> arrowfeed::Result<()> {
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let context = SessionContext::new();
        context.register_table("numbers", numbers(100).filter("n >= 2")?.table_provider()?)?;
        assert_eq!(integers(&context.sql("select sum(n) s from numbers").await?.collect().await?, "s"), [4949]);
        // Read from inside the caller's runtime, which must not hang.
        let frame = context.sql("select n % 3 r from numbers group by r").await?;
        assert_eq!(integers(&Dataset::from_dataframe(frame)?.to_arrow()?, "r"), [2, 0, 1]);
        Ok(())
    })
}
