//! Starts a plan at once, on the operators' threads, and keeps it a batch or two ahead of its reader.

use std::fmt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{FutureExt, StreamExt};
use rowpump_job::{Error, catch_panic};

use super::Resources;
use crate::expression::Fatal;

#[derive(Debug)]
pub struct AheadExec(Arc<dyn ExecutionPlan>);

impl AheadExec {
    pub fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self(input))
    }
}

impl ExecutionPlan for AheadExec {
    fn name(&self) -> &str {
        "AheadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (_, resources) = Resources::for_task(&context)?;
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 1);
        let (input, sender) = (self.0.clone(), stream.tx());
        let forward = async move {
            let mut batches = input.execute(partition, context)?;
            while let Some(batch) = batches.next().await
                && sender.send(Ok(batch?)).await.is_ok()
            {}
            Ok(())
        };
        // To another worker, a stream that panicked would look like one that has ended.
        let without_panic = AssertUnwindSafe(forward).catch_unwind().map(|outcome| {
            outcome.unwrap_or_else(|panic| Ok(catch_panic(|| resume_unwind(panic), Error::internal).map_err(Fatal)?))
        });
        stream.spawn_on(without_panic, resources.operators.handle());
        Ok(stream.build())
    }
}

impl DisplayAs for AheadExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
