//! Window functions that look to the end of their partition. DataFusion's operator for them collects all of
//! its input, uncounted; this one holds only the partition that has not ended.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, WindowExpr};
use futures::stream::{self, TryStreamExt};

/// Runs in the place of its child, a [`WindowAggExec`], whose input has each partition's rows together.
#[derive(Debug)]
pub struct WindowRunsExec(Arc<dyn ExecutionPlan>);

impl WindowRunsExec {
    pub fn over(window: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self(window))
    }
}

struct Runs {
    input: SendableRecordBatchStream,
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    /// Rows that have been read and not given their values. They start where a partition does.
    held: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Runs {
    /// The rows of one or more whole partitions, with their values.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(batch) = self.input.try_next().await? {
            let last_start = self.partitions(&batch)?.pop().map_or(0, |last| last.start);
            let before = self.held.last().map(|held| held.slice(held.num_rows() - 1, 1));
            if batch.num_rows() == 0 {
                continue;
            }
            let seam = concat_batches(batch.schema_ref(), before.iter().chain([&batch.slice(0, 1)]))?;
            let mut ended = Vec::new();
            if last_start > 0 || self.partitions(&seam)?.len() > 1 {
                ended = std::mem::take(&mut self.held);
                ended.push(batch.slice(0, last_start));
                self.memory.free();
            }
            // They are copied into one batch when their partition ends.
            self.memory.try_grow(2 * batch.get_array_memory_size())?;
            self.held.push(batch.slice(last_start, batch.num_rows() - last_start));
            if !ended.is_empty() {
                return self.with_values(ended).map(Some);
            }
        }
        let last = std::mem::take(&mut self.held);
        (!last.is_empty()).then(|| self.with_values(last)).transpose()
    }

    fn partitions(&self, rows: &RecordBatch) -> Result<Vec<std::ops::Range<usize>>> {
        let keys = self.functions[0].partition_by().iter().map(|key| key.evaluate(rows)?.into_array(rows.num_rows()));
        match &keys.collect::<Result<Vec<_>>>()?[..] {
            [] => Ok(std::iter::once(0..rows.num_rows()).collect()),
            keys => Ok(partition(keys)?.ranges()),
        }
    }

    fn with_values(&self, batches: Vec<RecordBatch>) -> Result<RecordBatch> {
        let rows = concat_batches(&self.input.schema(), &batches)?;
        drop(batches);
        let (partitions, mut columns) = (self.partitions(&rows)?, rows.columns().to_vec());
        for function in &self.functions {
            let values = partitions.iter().map(|range| function.evaluate(&rows.slice(range.start, range.len())));
            let values: Vec<ArrayRef> = values.collect::<Result<_>>()?;
            columns.push(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

impl ExecutionPlan for WindowRunsExec {
    fn name(&self) -> &str {
        "WindowRunsExec"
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
        let window: &WindowAggExec =
            self.0.downcast_ref().ok_or_else(|| internal_datafusion_err!("there is no window"))?;
        let runs = Runs {
            memory: MemoryConsumer::new("a partition of a window").register(context.memory_pool()),
            input: window.input().execute(partition, context)?,
            functions: window.window_expr().to_vec(),
            schema: self.schema(),
            held: Vec::new(),
        };
        let batches = stream::try_unfold(runs, |mut runs| async { Ok(runs.next().await?.map(|batch| (batch, runs))) });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for WindowRunsExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
