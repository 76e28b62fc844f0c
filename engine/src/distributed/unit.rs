//! A unit on a cluster is one query, with one task on the worker that the coordinator chose.

use std::sync::Arc;

use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExec, DistributedExt, NetworkBoundary, NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse,
    Stage,
};
use futures::stream::BoxStream;
use rowpump_job::Result;
use rowpump_proto::{Links, Unit, Update};
use url::Url;

use super::channels::Channels;
use super::codec::Codec;
use crate::unit_exec::{UnitExec, updates};

/// Runs a unit's plan on the worker at `url`. Dropping the stream stops it.
pub fn run_remotely(links: &Links, url: &str, unit: Unit) -> BoxStream<'static, Result<Update>> {
    updates(query(links, url, unit))
}

fn query(links: &Links, url: &str, unit: Unit) -> Result<SendableRecordBatchStream, DataFusionError> {
    let url = Url::parse(url).map_err(|error| DataFusionError::External(error.into()))?;
    let config = SessionConfig::new()
        .with_distributed_channel_resolver(Channels::new(links.clone(), tokio::runtime::Handle::current()))
        .with_distributed_route_tasks_handler(move |_: RouteTasksEvent| {
            Some(Ok(RouteTasksEventResponse::new(vec![url.clone()])))
        })
        .with_distributed_user_codec(Codec)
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
