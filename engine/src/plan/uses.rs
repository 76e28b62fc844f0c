//! What a family does with each of its sources' columns, so that they can be read with the least work.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use rowpump_connector::schema;
use rowpump_job::{Disposition, Result, Source, StepKind, Type};
use rowpump_proto::Storage;

use super::{Action, Plan, SetPlan};
use crate::Engine;
use crate::changes::Changes;

/// For each column of a source, as [`Scan`](rowpump_connector::Scan) takes them.
#[derive(Clone, Default)]
pub struct Uses {
    pub verbatim: Vec<bool>,
    pub as_json: Vec<bool>,
    pub unused: Vec<bool>,
}

impl Plan<'_> {
    /// A column that no step looks at is copied as it is, if all destinations can take it so. From text to text,
    /// `1.50` then stays `1.50` beside `2.5`, and no time goes into parsing and printing it. Between databases of
    /// one kind, values pass that no other could hold. From JSON to JSON, an object gains no keys.
    pub fn for_pumping(
        self,
        engine: &Engine,
        now: i64,
        sources: &[SchemaRef],
        takes_shortcuts: bool,
        storage: &BTreeMap<u32, Storage>,
    ) -> Result<Self> {
        // A union meets columns without regard to case.
        let fold = |name: &str| name.trim().to_lowercase();
        let used = self
            .sets
            .iter()
            .flat_map(SetPlan::columns_used)
            .chain(self.changes.values().flat_map(Changes::columns_used));
        let looked_at: HashSet<String> = used.map(|name| fold(&name)).collect();
        let (mut uses, mut schemas) = (Vec::new(), Vec::new());
        for ((set, source), columns) in self.family.sources().into_iter().zip(sources) {
            let is_free = |field: &Field| !looked_at.contains(&fold(field.name()));
            let is_unused = |field: &Field| {
                is_free(field)
                    && !self.needs_whole_rows(source)
                    && !self.needs(set, source.component.outputs.start, field.name())
            };
            let is_verbatim = |field: &Field| is_free(field) && self.takes_verbatim(source, field, storage);
            let (unused, verbatim): (Vec<_>, Vec<_>) =
                columns.fields().iter().map(|field| (is_unused(field), is_verbatim(field))).unzip();
            let is_json = |field: &Field| is_free(field) && self.takes_json(field, storage);
            let as_json: Vec<bool> = columns.fields().iter().map(|field| is_json(field)).collect();
            let fields = columns.fields().iter().enumerate().map(|(index, field)| {
                let field = match (as_json[index], verbatim[index]) {
                    (true, _) => schema::field(field.name(), Type::Json),
                    (_, true) => schema::verbatim(field),
                    _ => Field::clone(field),
                };
                field.clone().with_nullable(field.is_nullable() || unused[index])
            });
            schemas.push(Arc::new(Schema::new(fields.collect::<Fields>())));
            uses.push(Uses { verbatim, as_json, unused });
        }
        if schemas == sources {
            return Ok(Self { uses, ..self });
        }
        // A union may refuse text where it took the inferred type.
        Ok(Self::compile(engine, self.job, self.family, now, &schemas, takes_shortcuts)
            .map_or(self, |plain| Self { uses, ..plain }))
    }

    /// A file's row that a declared type rejects is shown with all of its columns.
    fn needs_whole_rows(&self, source: &Source) -> bool {
        let redirects = [source.component.on_error, source.component.on_truncation].contains(&Disposition::Redirect);
        source.files().is_some_and(|files| {
            self.family.is_tree() || source.cdc.is_some() || (redirects && !files.columns.is_empty())
        })
    }

    fn takes_verbatim(&self, source: &Source, field: &Field, storage: &BTreeMap<u32, Storage>) -> bool {
        let has_step =
            |is: fn(&StepKind) -> bool| self.family.sets.iter().flat_map(|set| &set.steps).any(|step| is(&step.kind));
        let written = self.family.sets.iter().flat_map(|set| set.writes());
        let written = written.filter_map(|(_, index)| Some((self.sinks.get(&index)?, storage.get(&(index as u32)))));
        let has_chapters = has_step(|kind| matches!(kind, StepKind::Nest(_)));
        let mut written = written.filter(|(sink, storage)| {
            sink.schema.index_of(field.name()).is_ok()
                || (storage.is_none() && (has_chapters || source.files().is_some()))
        });
        match source.files() {
            _ if has_step(|kind| matches!(kind, StepKind::Sql(_))) => false,
            Some(files) => {
                let is_plain = files.file.csv.decimal == b'.' && !field.data_type().is_nested();
                is_plain
                    && schema::inference(field).is_some()
                    && written.all(|(sink, storage)| match storage {
                        Some(storage) => storage.text_columns.contains(field.name()),
                        None => sink.destination.writes_text(),
                    })
            }
            None => {
                let own = field.metadata().get(schema::DATABASE);
                !has_step(|kind| matches!(kind, StepKind::Union))
                    && written.all(|(_, storage)| storage.is_some_and(|storage| Some(&storage.database) == own))
            }
        }
    }

    /// Whether a column of JSON is written to JSON columns, and nowhere else.
    fn takes_json(&self, field: &Field, storage: &BTreeMap<u32, Storage>) -> bool {
        let mut steps = self.family.sets.iter().flat_map(|set| &set.steps);
        let may_be_looked_into = (self.family.sets.len() > 1 && field.data_type().is_nested())
            || steps.any(|step| matches!(step.kind, StepKind::Sql(_) | StepKind::Union | StepKind::Nest(_)));
        let has_it =
            |index: &usize| self.sinks.get(index).is_some_and(|sink| sink.schema.index_of(field.name()).is_ok());
        let mut written =
            self.family.sets.iter().flat_map(|set| set.writes()).map(|(_, index)| index).filter(has_it).peekable();
        schema::is_from_json(field)
            && !may_be_looked_into
            && written.peek().is_some()
            && written
                .all(|index| storage.get(&(index as u32)).is_some_and(|own| own.json_columns.contains(field.name())))
    }

    /// Whether a column of an output gets as far as a destination, an error row, or a later phase.
    fn needs(&self, set: usize, output: usize, column: &str) -> bool {
        let plan = &self.sets[set];
        let Ok(position) = plan.schemas[output].index_of(column) else { return false };
        let is_key = plan.schemas[output].field(position).metadata().contains_key(schema::KEY);
        is_key
            || plan.set.outputs[output].readers.iter().any(|&index| {
                let (step, component) = (&plan.set.steps[index], &plan.set.steps[index].component);
                let cannot_fail = matches!(step.kind, StepKind::Select(_) | StepKind::Drop(_) | StepKind::Rename(_));
                let redirects = [component.on_error, component.on_truncation].contains(&Disposition::Redirect);
                let is_read = |(input, &own): (usize, &usize)| {
                    own == output
                        && match &plan.actions[index] {
                            Action::Query(query) => query.columns_read(input).contains(&position),
                            Action::Lookup(lookup) if input == 1 => lookup.columns_kept().contains(&column),
                            Action::Write(_) | Action::Union(_) => true,
                            _ => {
                                (redirects && !cannot_fail)
                                    || component.outputs.clone().any(|next| self.needs(set, next, column))
                            }
                        }
                };
                step.inputs.iter().enumerate().any(is_read)
            })
    }
}
