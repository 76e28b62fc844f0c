//! Every call into datafusion-distributed. A unit on a cluster is one query, with one task on the worker
//! that the coordinator chose.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, DistributedExec, DistributedExt, NetworkBoundary, NetworkCoalesceExec, RouteTasksEvent,
    RouteTasksEventResponse, Stage, Worker, WorkerChannel, WorkerQueryContext,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::stream::BoxStream;
use prost::Message;
use rowpump_job::{Error, Result};
use rowpump_proto::{Link, Links, MOST_MESSAGE_BYTES, Unit, Update};
use tonic::service::Routes;
use url::Url;

use crate::Engine;
use crate::unit_exec::{UnitExec, updates};

/// The service by which a worker takes plans.
pub fn worker_routes(engine: Arc<Engine>) -> Routes {
    let worker = Worker::from_session_builder(move |mut query: WorkerQueryContext| {
        query.builder.config().get_or_insert_default().set_extension(engine.clone());
        // A unit compiles its own expressions, and registering every function for each query is slow.
        query.builder.scalar_functions().take();
        std::future::ready(Ok(query.builder.with_distributed_user_codec(UnitCodec).build()))
    });
    Routes::new(worker.into_worker_server().max_decoding_message_size(MOST_MESSAGE_BYTES))
}

/// Runs a unit's plan on the worker at `url`. Dropping the stream stops it.
pub fn run_remotely(links: &Links, url: &str, unit: Unit) -> BoxStream<'static, Result<Update>> {
    updates(query(links, url, unit))
}

fn query(links: &Links, url: &str, unit: Unit) -> Result<SendableRecordBatchStream, DataFusionError> {
    let link = links.to(url).map_err(|error| DataFusionError::External(error.into()))?;
    let url = Url::parse(url).map_err(|error| DataFusionError::External(error.into()))?;
    let config = SessionConfig::new()
        .with_distributed_channel_resolver(OneWorker(link))
        .with_distributed_route_tasks_handler(move |_: RouteTasksEvent| {
            Some(Ok(RouteTasksEventResponse::new(vec![url.clone()])))
        })
        .with_distributed_user_codec(UnitCodec)
        .with_distributed_compression(None)?
        .with_distributed_metrics_collection(false)?;
    // The library's planner would keep a stage of one task on the coordinator, so the stage is made here.
    let boundary = NetworkCoalesceExec::try_new(Arc::new(UnitExec::new(unit)), 1, 1)?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        (stage.query_id, stage.num) = (uuid::Uuid::new_v4(), 1);
    }
    let context = TaskContext::default().with_session_config(config);
    DistributedExec::new(boundary.with_input_stage(stage)?).execute(0, Arc::new(context))
}

pub fn link_failure(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(status) = cause.downcast_ref::<tonic::Status>() => {
            rowpump_proto::from_status(status.clone())
        }
        root => Error::passing(root.message()),
    }
}

struct OneWorker(Link);

#[async_trait]
impl ChannelResolver for OneWorker {
    async fn get_worker_client_for_url(&self, _: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.0.clone())))
    }
}

#[derive(Debug)]
struct UnitCodec;

impl PhysicalExtensionCodec for UnitCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        Ok(Arc::new(UnitExec::new(Unit::decode(bytes).map_err(|error| internal_datafusion_err!("{error}"))?)))
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<(), DataFusionError> {
        let plan =
            plan.downcast_ref::<UnitExec>().ok_or_else(|| internal_datafusion_err!("{} is not a unit", plan.name()))?;
        bytes.extend(plan.unit.encode_to_vec());
        Ok(())
    }
}
