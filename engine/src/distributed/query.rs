//! Spreads a query over the workers. Each stage has one task on each worker, or one task in all.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DesiredTaskCountHandler, DistributedExec,
    DistributedExt, DistributedLeafExec, NetworkBoundary, NetworkBoundaryExt, NetworkCoalesceExec, RouteTasksEvent,
    RouteTasksEventResponse, RouteTasksHandler, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    ScaleUpLeafNodeHandler, SessionStateBuilderExt, Stage, WorkerResolver,
};
use futures::executor::block_on;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::channels::Channels;
use super::codec::Codec;
use super::travel;
use crate::Engine;
use crate::query::{AheadExec, Resources, ScanExec, for_running, worker_session};

/// On the calls that carry a part of a query, and not a unit.
pub const HEADER: &str = "rowpump-query";
/// What a worker may have received from another, and not yet used.
const CONNECTION_BUFFER_BYTES: usize = 2 << 20;

type Plan = Arc<dyn ExecutionPlan>;

/// The session in which a worker runs a part of a query.
pub fn task_session(builder: SessionStateBuilder, engine: &Arc<Engine>) -> Result<SessionStateBuilder> {
    Ok(worker_session(builder, engine)?.with_distributed_channel_resolver(channels(engine)?))
}

fn channels(engine: &Engine) -> Result<Channels> {
    let links = engine.links.clone().ok_or_else(|| internal_datafusion_err!("this process has no links"))?;
    Ok(Channels::new(links, Resources::of(engine)?.messages.clone()))
}

/// The plan as it runs on `workers`, and the context to run it in. `None` if it has to stay here.
pub fn spread(
    logical: &LogicalPlan,
    plan: Plan,
    session: &SessionState,
    engine: &Engine,
    workers: &[String],
) -> Result<Option<(Plan, Arc<TaskContext>)>> {
    if let Err(reason) = travel::check(logical, &plan, &session.task_ctx()) {
        tracing::info!("a query runs on one worker: {}", reason.message());
        return Ok(None);
    }
    // A stage of one task runs on the first, and its rows are wanted here.
    let (own, others): (Vec<_>, Vec<_>) = workers.iter().partition(|url| **url == engine.url);
    let urls = own
        .into_iter()
        .chain(others)
        .map(|url| Url::parse(url).map_err(|error| DataFusionError::External(error.into())));
    let workers = Workers(urls.collect::<Result<_>>()?);
    let session = SessionStateBuilder::new_from_existing(session.clone())
        .with_query_planner(Arc::new(Planned(plan)))
        .with_distributed_planner()
        .with_distributed_worker_resolver(workers.clone())
        .with_distributed_desired_task_count_handler(workers.clone())
        .with_distributed_scale_up_leaf_node_handler(workers.clone())
        .with_distributed_route_tasks_handler(workers)
        .with_distributed_channel_resolver(channels(engine)?)
        .with_distributed_user_codec(Codec)
        .with_distributed_passthrough_headers(HeaderMap::from_iter([(
            HeaderName::from_static(HEADER),
            HeaderValue::from(1),
        )]))?
        .with_distributed_shuffle_batch_size(session.config().batch_size())?
        .with_distributed_worker_connection_buffer_budget_bytes(CONNECTION_BUFFER_BYTES)?
        .with_distributed_children_isolator_unions(false)?
        .with_distributed_compression(None)?
        .with_distributed_metrics_collection(false)?
        .build();
    let staged = block_on(session.query_planner().create_physical_plan(logical, &session))?;
    if !staged.is::<DistributedExec>() {
        return Ok(None);
    }
    let staged = for_running(staged.transform_up(merging_in_each_task).data()?)?;
    Ok(Some((staged.transform_up(with_stage_ahead).data()?, session.task_ctx())))
}

/// A task's partitions share one connection and its buffer. A merge that waited for one of them, behind
/// another's rows, would wait for ever, so each task merges its own first.
fn merging_in_each_task(node: Plan) -> Result<Transformed<Plan>> {
    let boundary = node
        .downcast_ref::<SortPreservingMergeExec>()
        .and_then(|merge| merge.input().downcast_ref::<NetworkCoalesceExec>());
    let Some(Stage::Local(stage)) = boundary.map(NetworkBoundary::input_stage) else {
        return Ok(Transformed::no(node));
    };
    let mut stage = stage.clone();
    stage.plan = replace_children_if_necessary(node.clone(), vec![stage.plan])?;
    let boundary =
        NetworkCoalesceExec::try_new(stage.plan.clone(), stage.tasks, 1)?.with_input_stage(Stage::Local(stage))?;
    replace_children_if_necessary(node, vec![boundary]).map(Transformed::yes)
}

/// Moves a stage's work off the threads that serve calls. The library must still find its own operator on top.
fn with_stage_ahead(node: Plan) -> Result<Transformed<Plan>> {
    let Some(Stage::Local(stage)) = node.as_network_boundary().map(NetworkBoundary::input_stage) else {
        return Ok(Transformed::no(node));
    };
    let top = stage.plan.clone();
    let ahead = match &top.children()[..] {
        [input] if top.is::<RepartitionExec>() || top.is::<BroadcastExec>() => {
            replace_children_if_necessary(top.clone(), vec![AheadExec::over(Arc::clone(input))])?
        }
        _ => AheadExec::over(top.clone()),
    };
    replace_children_if_necessary(node, vec![ahead]).map(Transformed::yes)
}

/// Hands the library a plan that has been made already.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(self.0.clone())
    }
}

/// The `n`th task of every stage runs on the `n`th of them.
#[derive(Clone)]
struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

impl RouteTasksHandler for Workers {
    fn handle(&self, event: RouteTasksEvent) -> Option<Result<RouteTasksEventResponse>> {
        Some(Ok(RouteTasksEventResponse::new(self.0.iter().cycle().take(event.task_count).cloned().collect())))
    }
}

#[async_trait]
impl DesiredTaskCountHandler for Workers {
    async fn handle(&self, event: DesiredTaskCountEvent<'_>) -> Option<Result<DesiredTaskCountEventResponse>> {
        event.plan.is::<ScanExec>().then(|| Ok(DesiredTaskCountEventResponse::desired(self.0.len())))
    }
}

impl ScaleUpLeafNodeHandler for Workers {
    /// A parcel is read where it lies, if a task runs there.
    fn handle(&self, event: ScaleUpLeafNodeEvent) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
        let scan = event.plan.downcast_ref::<ScanExec>()?;
        let mut shares = vec![Vec::new(); event.task_count];
        for (index, parcel) in scan.parcels.iter().enumerate() {
            let holder = Url::parse(&parcel.url).ok().and_then(|url| self.0.iter().position(|worker| *worker == url));
            shares[holder.unwrap_or(index) % event.task_count].push(parcel.clone());
        }
        let scans = shares.into_iter().map(|parcels| Arc::new(scan.with_parcels(parcels)) as Plan);
        let leaf = DistributedLeafExec::try_new(event.plan.clone(), scans);
        Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
    }
}
