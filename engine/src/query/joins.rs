//! Chooses how to join. A hash join cannot spill, so it is kept only where one side is known to fit in
//! memory; the others sort both sides and merge them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::memory::estimate_memory_size;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};

use super::ScanExec;

/// What a row is taken to need where only the number of rows is known.
const BYTES_FOR_ANY_ROW: usize = 1 << 10;

/// DataFusion's rules, with ours. The hash tables of a query may hold `most_bytes` together.
pub fn rules(most_bytes: usize) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    let selection = rules.iter().position(|rule| rule.name() == "join_selection").unwrap_or(0);
    // DataFusion's selection swaps sides on a guess. Merges are chosen before it, since they misread the
    // filter of a swapped join, and the sides of the others are put right after it.
    rules.insert(selection + 1, Arc::new(ChooseJoins { most_bytes: usize::MAX - 1 }));
    rules.insert(selection, Arc::new(ChooseJoins { most_bytes }));
    rules
}

#[derive(Debug)]
struct ChooseJoins {
    most_bytes: usize,
}

impl PhysicalOptimizerRule for ChooseJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let mut bytes_left = self.most_bytes;
        let choose = |node: Arc<dyn ExecutionPlan>| {
            let chosen = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
                best(join, &mut bytes_left)
            } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
                && join.join_type().supports_swap()
                && is_right_smaller(join.left(), join.right())
            {
                join.swap_inputs()
            } else if let Some(join) = node.downcast_ref::<CrossJoinExec>()
                && is_right_smaller(join.left(), join.right())
            {
                join.swap_inputs()
            } else {
                return Ok(Transformed::no(node));
            };
            chosen.map(Transformed::yes)
        };
        plan.transform_up(choose).data()
    }

    fn name(&self) -> &str {
        "choose_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_right_smaller(left: &Arc<dyn ExecutionPlan>, right: &Arc<dyn ExecutionPlan>) -> bool {
    table_bytes(right).is_some_and(|right| table_bytes(left).is_none_or(|left| right < left))
}

fn best(join: &HashJoinExec, bytes_left: &mut usize) -> Result<Arc<dyn ExecutionPlan>> {
    // A merge can stand in for neither of these.
    if join.null_aware || join.contains_projection() {
        return join.builder().build_exec();
    }
    let left = table_bytes(join.left()).unwrap_or(usize::MAX);
    let right = table_bytes(join.right()).filter(|_| join.join_type().supports_swap()).unwrap_or(usize::MAX);
    let Some(rest) = bytes_left.checked_sub(left.min(right)) else {
        return Ok(Arc::new(SortMergeJoinExec::try_new(
            join.left().clone(),
            join.right().clone(),
            join.on().to_vec(),
            join.filter().cloned(),
            *join.join_type(),
            vec![SortOptions::default(); join.on().len()],
            join.null_equality(),
        )?));
    };
    *bytes_left = rest;
    match left <= right {
        true => join.builder().with_partition_mode(PartitionMode::CollectLeft).build_exec(),
        false => join.swap_inputs(PartitionMode::CollectLeft),
    }
}

/// The size of a hash table of the plan's rows, unless it may give more rows than it reads. DataFusion's
/// statistics are guesses, and this must be a bound.
fn table_bytes(plan: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let (rows, bytes) = scan.size();
        // The batches are held beside the one batch that they are copied into.
        // The table has a hash and a row's number for each, and a chain of those with equal keys.
        return estimate_memory_size::<(u32, u64)>(rows, 2 * bytes + rows * size_of::<u32>()).ok();
    }
    match (plan.downcast_ref::<AggregateExec>(), &plan.children()[..], plan.cardinality_effect()) {
        (Some(aggregate), ..) if aggregate.group_expr().is_true_no_grouping() => Some(0),
        _ if let Some(rows) = plan.fetch() => Some(rows.saturating_mul(BYTES_FOR_ANY_ROW)),
        (_, [], _) => (plan.name() != "WorkTableExec").then_some(0),
        (_, [input], CardinalityEffect::Equal | CardinalityEffect::LowerEqual) => table_bytes(input),
        _ => None,
    }
}
