//! From a logical plan to running operators.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, displayable};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::executor::block_on;
use rowpump_proto::Parcel;

use super::inputs::Kept;
use super::{AheadExec, Query, Resources, WindowRunsExec, joins, scan, short_keys};
use crate::expression::{SESSION, all_functions};
use crate::{Engine, distributed};

/// Each partition sorts and merges on its own, and needs about this much to do it well.
const LEAST_BYTES_FOR_PARTITION: usize = 32 << 20;
/// A merge holds dozens of batches, so they must be a small part of a partition's memory.
const BATCHES_IN_MEMORY: usize = 256;
const MOST_BATCH_ROWS: usize = 8192;

/// Plans the query for inputs without rows.
pub fn rehearse(query: &Query) -> Result<()> {
    let mut session = SESSION.clone();
    *session.config_mut() = config(query, vec![Vec::new(); query.columns_read.len()]);
    plan(&query.plan, &session).map(drop)
}

pub fn start(
    query: &Query,
    engine: &Arc<Engine>,
    inputs: Vec<Vec<Parcel>>,
    workers: &[String],
) -> Result<SendableRecordBatchStream> {
    let budget = Resources::of(engine)?.budget.bytes();
    let (rows, bytes) = scan::size(inputs.iter().flatten());
    let is_divisible = inputs.iter().any(|parcels| parcels.len() > 1) && !must_run_in_order(&query.plan)?;
    let is_spread = is_divisible && workers.len() > 1;
    // DataFusion plans no shuffle for one partition.
    let partitions = match is_divisible {
        true => engine.threads.min(budget / LEAST_BYTES_FOR_PARTITION).max(if is_spread { 2 } else { 1 }),
        false => 1,
    };
    let batch_rows = (budget / partitions / BATCHES_IN_MEMORY / (bytes / rows.max(1)).max(1)).clamp(1, MOST_BATCH_ROWS);

    let is_narrow =
        |parcels: &Vec<Parcel>| matches!(scan::size(parcels), (rows, bytes) if bytes <= rows * short_keys::WIDEST_ROW);
    let logical = match !is_spread && inputs.iter().all(is_narrow) {
        true => &short_keys::rewrite(query.plan.clone())?,
        false => &query.plan,
    };
    let rules = joins::rules(budget / 2);
    let config = config(query, inputs).with_target_partitions(partitions).with_batch_size(batch_rows);
    let builder =
        SessionStateBuilder::new().with_default_features().with_config(config).with_physical_optimizer_rules(rules);
    let session = worker_session(builder, engine)?.build();

    let whole = plan(logical, &session)?;
    let spread = is_spread
        .then(|| distributed::spread(&query.plan, whole.clone(), &session, engine, workers))
        .transpose()?
        .flatten();
    let (plan, context) = match spread {
        Some(spread) => spread,
        None => (for_running(in_one_partition(whole))?, session.task_ctx()),
    };
    tracing::debug!("a query runs as\n{}", displayable(plan.as_ref()).indent(false));
    AheadExec::over(plan).execute(0, context)
}

/// Makes a session fit to run a query, or a part of one.
pub fn worker_session(mut builder: SessionStateBuilder, engine: &Arc<Engine>) -> Result<SessionStateBuilder> {
    let config = builder.config().get_or_insert_default();
    config.set_extension(engine.clone());
    configure(config.options_mut());
    builder.scalar_functions().get_or_insert_default().extend(all_functions());
    Ok(builder.with_runtime_env(Resources::of(engine)?.environment.clone()))
}

fn config(query: &Query, inputs: Vec<Vec<Parcel>>) -> SessionConfig {
    let kept = Kept(query.columns_read.iter().cloned().zip(inputs).collect(), query.shelf);
    let mut config = SessionConfig::new().with_extension(Arc::new(kept));
    configure(config.options_mut());
    config
}

fn configure(ConfigOptions { execution, optimizer, .. }: &mut ConfigOptions) {
    execution.time_zone.clone_from(&SESSION.config_options().execution.time_zone);
    // It takes a difference in nullability or in metadata for an error.
    execution.skip_physical_aggregate_schema_check = true;
    // Merges are granted what they ask for, and need nothing set aside.
    execution.sort_spill_reservation_bytes = 0;
    execution.enforce_batch_size_in_joins = true;
    // Groups that are this many do not stay in cache, and making them twice costs more than it saves.
    execution.skip_partial_aggregation_probe_ratio_threshold = 0.5;
    optimizer.enable_round_robin_repartition = false;
    // Nothing in a scan could use them.
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}

/// Planning waits for nothing.
fn plan(logical: &LogicalPlan, session: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    block_on(DefaultPhysicalPlanner::default().create_physical_plan(logical, session))
}

/// A query that only passes its input's rows along keeps their order, and a recursive one cannot be divided.
fn must_run_in_order(plan: &LogicalPlan) -> Result<bool> {
    let is_unordered = |call: &Expr| {
        !call.exists(|node| Ok(matches!(node, Expr::WindowFunction(call) if !call.params.partition_by.is_empty() || !call.params.order_by.is_empty()))).unwrap_or(true)
    };
    let reorders = |node: &LogicalPlan| match node {
        LogicalPlan::Window(window) => Ok(!window.window_expr.iter().all(is_unordered)),
        LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Sort(_) | LogicalPlan::Union(_) => Ok(true),
        _ => Ok(false),
    };
    // What picks or numbers rows as they come must see them in the source's order.
    let find_arrival = |node: &LogicalPlan| match node {
        LogicalPlan::RecursiveQuery(_) => Ok(TreeNodeRecursion::Stop),
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) if !node.exists(reorders)? => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    // The first row that NOT IN looks for is only counted, and any will do.
    let is_first_found = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::SubqueryAlias(subquery)
            if subquery.alias.table().starts_with("__correlated_sq") && subquery.input.max_rows() == Some(1))
    };
    let found =
        plan.apply(|node| if is_first_found(node) { Ok(TreeNodeRecursion::Jump) } else { find_arrival(node) })?;
    Ok(!plan.exists(reorders)? || found == TreeNodeRecursion::Stop)
}

fn in_one_partition(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    if plan.output_partitioning().partition_count() > 1 { Arc::new(CoalescePartitionsExec::new(plan)) } else { plan }
}

/// The last changes to a plan, which keep it within its memory. No optimizer may see it afterwards.
pub fn for_running(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let fit = |node: Arc<dyn ExecutionPlan>| {
        let change_inputs: fn(_) -> _ = if node.is::<RepartitionExec>() {
            // With several input partitions it hangs when it spills.
            in_one_partition
        } else if node.is::<SortMergeJoinExec>() {
            // A side that nobody reads yet would pile up in its shuffle.
            AheadExec::over
        } else if node.is::<WindowAggExec>() {
            return Ok(Transformed::yes(WindowRunsExec::over(node)));
        } else {
            return Ok(Transformed::no(node));
        };
        let inputs = node.children().into_iter().cloned().map(change_inputs).collect();
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    };
    plan.transform_up(fit).data()
}
