//! A family's sources of changes, and what its destinations need of them.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use rowpump_connector::schema;
use rowpump_job::{DestinationKind, Family, Job, OPERATION_COLUMN, Problem, Result, Step, StepKind, find_column};

use super::{Action, SetPlan};
use crate::changes::Changes;
use crate::pump::lacks::captured;

/// By source.
pub fn of(family: &Family, schemas: &[SchemaRef]) -> Result<BTreeMap<usize, Changes>> {
    let sources = family.sources().into_iter().zip(schemas).enumerate();
    let of_source = sources.filter_map(|(number, ((set, source), columns))| {
        Some(Changes::new((set, number), source, source.cdc.as_ref()?, columns).map(|changes| (number, changes)))
    });
    Ok(of_source.collect::<Result<_, Problem>>()?)
}

/// Refuses a destination that could not tell a delete from an insert, and notes what `apply` is given.
pub fn fit_to_writes(job: &Job, sets: &[SetPlan], changes: &mut BTreeMap<usize, Changes>) -> Result<()> {
    for (number, plan) in sets.iter().enumerate() {
        for (step, destination) in plan.set.writes().map(|(step, index)| (step, &job.destinations[index])) {
            let (input, columns) = (step.inputs[0], &plan.schemas[step.inputs[0]]);
            let are_changes = plan.set.sources_of(input).any(|source| source.cdc.is_some());
            let has_operation = find_column(OPERATION_COLUMN, &schema::names(columns)).is_ok();
            let is_unclear = match &destination.kind {
                _ if destination.applies() => !are_changes,
                DestinationKind::Discard => false,
                _ => {
                    are_changes
                        && !plan.set.outputs[input].carries_rejects
                        && !plan.set.steps_before(input).any(|own| reads_operation(plan, own))
                }
            };
            if is_unclear && !has_operation {
                let cause =
                    format!("without `{OPERATION_COLUMN}`, a delete or an update would pass for a new row here");
                return Err(destination.at.problem(format!("{cause}; keep that column")).into());
            }
            for own in changes.values_mut().filter(|own| own.set == number && destination.applies()) {
                own.kept_by_apply.extend(schema::names(columns).into_iter().filter_map(|name| captured(columns, name)));
            }
        }
    }
    Ok(())
}

fn reads_operation(plan: &SetPlan, step: &Step) -> bool {
    let mut actions = plan.set.steps.iter().zip(&plan.actions).filter(|(own, _)| std::ptr::eq(*own, step));
    matches!(step.kind, StepKind::Sql(_))
        || actions.any(|(_, action)| matches!(action, Action::Row { step, .. } if find_column(OPERATION_COLUMN, &step.columns_used()).is_ok()))
}
