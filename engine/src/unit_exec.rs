//! A unit of work as a DataFusion plan, whose rows are its updates and last of all its receipt.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use rowpump_job::{Error, Result, catch_panic};
use rowpump_proto::{Receipt, Unit, Update};

use crate::Engine;
use crate::expression::Fatal;
use crate::unit::Watcher;

static UPDATES: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("update", DataType::Binary, false)])));

#[derive(Debug)]
pub struct UnitExec {
    pub unit: Arc<Unit>,
    properties: Arc<PlanProperties>,
}

impl UnitExec {
    pub fn new(unit: Unit) -> Self {
        let equivalences = EquivalenceProperties::new(UPDATES.clone());
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { unit: Arc::new(unit), properties: Arc::new(properties) }
    }
}

impl Engine {
    /// Runs a unit's plan in this process, which does all of the job's. Dropping the stream stops it.
    pub fn run(self: &Arc<Self>, unit: Unit) -> BoxStream<'static, Result<Update>> {
        let context = TaskContext::default().with_session_config(SessionConfig::new().with_extension(self.clone()));
        let place = self.line.join(&unit);
        updates(UnitExec::new(unit).execute(0, Arc::new(context))).inspect(move |_| _ = &place).boxed()
    }
}

/// A unit's own failure is in its receipt, so a failure of the plan is one of the worker or the link.
pub fn updates(batches: Result<SendableRecordBatchStream, DataFusionError>) -> BoxStream<'static, Result<Update>> {
    let failure = |error| Fatal::within(&error).unwrap_or_else(|| Error::passing(error.find_root().message()));
    let batches = stream::iter([batches]).try_flatten().map_err(failure);
    let decode = |batch: RecordBatch| {
        let messages = batch.columns().first().and_then(|column| column.as_binary_opt::<i32>());
        let updates: Vec<_> = messages.into_iter().flatten().flatten().map(rowpump_proto::decode).collect();
        stream::iter(updates)
    };
    batches.map_ok(decode).try_flatten().boxed()
}

pub fn engine_of(context: &TaskContext) -> Result<Arc<Engine>, DataFusionError> {
    context.session_config().get_extension().ok_or_else(|| internal_datafusion_err!("this process has no engine"))
}

fn batch(update: &Update) -> Result<RecordBatch, DataFusionError> {
    Ok(RecordBatch::try_new(UPDATES.clone(), vec![Arc::new(BinaryArray::from_vec(vec![&update.encode_to_vec()]))])?)
}

impl ExecutionPlan for UnitExec {
    fn name(&self) -> &str {
        "UnitExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion, DataFusionError>,
    ) -> Result<TreeNodeRecursion, DataFusionError> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream, DataFusionError> {
        let engine = engine_of(&context)?;
        let mut stream = RecordBatchReceiverStreamBuilder::new(UPDATES.clone(), 2);
        let (sender, unit) = (stream.tx(), self.unit.clone());
        stream.spawn_blocking(move || {
            // Progress may be dropped. It is the closing of the channel that tells the unit to stop.
            let mut watcher = Watcher::new(|update| {
                if let Some(update) = update {
                    sender.try_send(batch(&update)).ok();
                }
                !sender.is_closed()
            });
            let outcome = catch_panic(|| engine.perform(&unit, &mut watcher), Error::internal);
            let receipt =
                outcome.unwrap_or_else(|error: Error| Receipt { failure: Some(error.into()), ..Receipt::default() });
            sender.blocking_send(batch(&Update { receipt: Some(receipt), ..Update::default() })).ok();
            Ok(())
        });
        Ok(stream.build())
    }
}

impl DisplayAs for UnitExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "UnitExec: attempt={}", self.unit.attempt)
    }
}
