//! Keeps a value that the log has left out from being taken for NULL.

use arrow::array::Array;
use arrow::datatypes::Schema;
use rowpump_connector::changes::{DELETE, is_control, lack_of, mask_has};
use rowpump_connector::schema;
use rowpump_job::{DestinationKind, Effect, Expression, StepKind};

use super::Stop;
use super::flow::Flow;
use super::pass::Pass;
use crate::plan::{Action, SetPlan};

/// Captured columns, by their places among those.
#[derive(Default)]
struct Needs {
    of_any: Vec<usize>,
    /// A delete is all about its key, unless something decides by its other values.
    of_all_but_deletes: Vec<usize>,
}

pub fn captured(columns: &Schema, name: &str) -> Option<usize> {
    columns.field_with_name(name).ok()?.metadata().get(schema::CAPTURED)?.parse().ok()
}

/// What the set's new columns are made of.
pub fn ingredients(plan: &SetPlan) -> Vec<usize> {
    let makers = plan.set.steps.iter().zip(&plan.actions).filter_map(|(step, action)| match (&step.kind, action) {
        (StepKind::Derive(_) | StepKind::Convert(_), Action::Row { step: own, .. }) => Some((step.inputs[0], own)),
        _ => None,
    });
    makers
        .flat_map(|(input, own)| {
            own.columns_used().into_iter().filter_map(move |name| captured(&plan.schemas[input], &name))
        })
        .collect()
}

impl Pass<'_, '_> {
    /// Fails if a step needs a value that one of the rows lacks.
    pub fn check_lacks(&self, step: usize, input: usize, flow: &Flow) -> Result<(), Stop> {
        let Some((changes, lacks)) = self.level.changes.and_then(|own| Some((own, own.lacks(&self.level.columns)?)))
        else {
            return Ok(());
        };
        if lacks.null_count() == lacks.len() {
            return Ok(());
        }
        let (operations, mut needs) = (changes.operations(&self.level.columns)?, <[Option<Needs>; 4]>::default());
        for (at, row) in
            flow.origins.values().iter().map(|&row| row as usize).enumerate().filter(|&(_, row)| lacks.is_valid(row))
        {
            let choice = usize::from(flow.choice(at));
            let Needs { of_any, of_all_but_deletes } =
                needs[choice].get_or_insert_with(|| self.needs(step, input, choice));
            let mut needed = of_any.iter().chain(of_all_but_deletes.iter().filter(|_| operations.value(row) != DELETE));
            if let Some(&place) = needed.find(|&&place| mask_has(lacks.value(row), place)) {
                let need = format!("`{}` needs it", self.plan.set.steps[step].component.name);
                let cause = lack_of(changes.output.field(changes.captured[place]).name(), &need);
                return Err(self.bad_rows(format!("{}: {cause}", self.level.origin(row))));
            }
        }
        Ok(())
    }

    /// `choice` is the query that a row has chosen.
    fn needs(&self, index: usize, input: usize, choice: usize) -> Needs {
        let step = &self.plan.set.steps[index];
        let columns = &self.plan.schemas[step.inputs[input]];
        let all = || schema::names(columns).into_iter().map(String::from);
        let places = |names: Vec<String>| names.iter().filter_map(|name| captured(columns, name)).collect::<Vec<_>>();
        let reads = |names| Needs { of_all_but_deletes: places(names), ..Needs::default() };
        let decides = |names: Vec<String>| {
            let is_made = names.iter().any(|name| captured(columns, name).is_none() && !is_control(name));
            Needs {
                of_any: [places(names), if is_made { ingredients(self.plan) } else { Vec::new() }].concat(),
                ..Needs::default()
            }
        };
        let named_in = |query: &Expression| {
            let sql = query.sql.to_lowercase().replace(":\"", ":");
            let is_whole = |rest: &str| !rest.starts_with(|next: char| next.is_alphanumeric() || next == '_');
            decides(
                all().filter(|name| sql.split(&format!(":{}", name.to_lowercase())).skip(1).any(is_whole)).collect(),
            )
        };
        match (&step.kind, &self.plan.actions[index]) {
            (StepKind::Select(_) | StepKind::Drop(_) | StepKind::Rename(_), _) => Needs::default(),
            (StepKind::Derive(_) | StepKind::Convert(_), Action::Row { step, .. }) => reads(step.columns_used()),
            (_, Action::Row { step, .. }) => decides(step.columns_used()),
            (_, Action::Lookup(lookup)) => decides(lookup.key_names(input)),
            (_, Action::Query(query)) => {
                reads(query.columns_read(input).iter().map(|&at| columns.field(at).name().clone()).collect())
            }
            (_, Action::Union(union)) => {
                reads(all().filter(|name| captured(&union.schema, name) != captured(columns, name)).collect())
            }
            (&StepKind::Write(destination), _) => match &self.pump.plan.job.destinations[destination].kind {
                DestinationKind::Discard => Needs::default(),
                DestinationKind::Database(own) if own.applies() => Needs::default(),
                DestinationKind::Database(own) => match &own.effect {
                    Effect::Query(query) => named_in(query),
                    Effect::Queries(queries) => queries[choice].as_ref().map(named_in).unwrap_or_default(),
                    Effect::Table { .. } => reads(all().collect()),
                },
                _ => reads(all().collect()),
            },
            _ => reads(all().collect()),
        }
    }
}
