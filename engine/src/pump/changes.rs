//! Changes on their way through a set.

use arrow::array::{Array, BinaryArray, FixedSizeBinaryArray, Int32Array, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use rowpump_connector::changes::{LogPlace, MERGE, Staged, TRUNCATE, is_control};
use rowpump_connector::{Chunk, Fault, Reader, schema};
use rowpump_job::{Component, DestinationKind, Effect, Error, OPERATION_COLUMN, Result, WriteMode, find_column};

use super::flow::Flow;
use super::level::{Level, Places};
use super::pass::Pass;
use super::{Pump, Stop};
use crate::changes::{Changes, operations};
use crate::exchange::{Inputs, Scatter};
use crate::plan::Action;
use crate::rows;
use crate::steps::unknown_operations;

impl<'a> Pump<'a> {
    pub fn inputs(&self) -> &'a Inputs<'a> {
        self.inputs
    }

    pub fn scatter(&mut self) -> Result<&mut Scatter> {
        self.writers.scatter()
    }

    pub fn source_component(&self, source: usize) -> &'a Component {
        &self.plan.family.sources()[source].1.component
    }

    pub fn usual_file(&self, set: usize) -> &'a str {
        &self.plan.sets[set].shape.usual_file
    }

    pub fn count_dropped(&mut self, set: usize, rows: usize) {
        self.counts[set].dropped += rows as u64;
    }

    /// Counts a chunk as read, and deals with its bad rows. Returns the others.
    pub fn admit(&mut self, source: usize, chunk: Chunk, reader: &dyn Reader) -> Result<BooleanBuffer, Stop> {
        let ((set, source), Chunk { rows, faults, dropped }) = (self.plan.family.sources()[source], chunk);
        let (level, all, mut good) =
            (Level::top(rows.columns().to_vec(), Places::Reader(reader)), Flow::new(rows), None);
        self.one_batch(|pump| {
            let mut pass = Pass::new(pump, set, &level);
            good = pass.screen(&source.component, true, &all, faults)?;
            pass.counts().read += all.count() as u64 + dropped;
            pass.counts().dropped += dropped;
            pass.finish()
        })?;
        Ok(good.unwrap_or_else(|| BooleanBuffer::new_set(all.count())))
    }

    /// The `chosen` of some rows that begin with the stored columns.
    pub fn push_changes(
        &mut self,
        changes: &Changes,
        rows: &RecordBatch,
        places: Places,
        chosen: BooleanBuffer,
    ) -> Result<(), Stop> {
        let level = Level { changes: Some(changes), ..Level::top(changes.level(rows), places) };
        let (all, output) = (Flow::new(rows.clone()), self.source_component(changes.source).outputs.start);
        let operations = changes.lacks(&level.columns).map(|_| changes.operations(&level.columns)).transpose()?;
        let truncates =
            operations.iter().flat_map(|own| chosen.set_indices().filter(|&row| own.value(row) == TRUNCATE));
        let mut first = 0;
        for end in truncates.chain([all.count()]) {
            let run = match (first, end == all.count()) {
                (0, true) => chosen.clone(),
                _ => &chosen & &BooleanBuffer::collect_bool(all.count(), |row| (first..end).contains(&row)),
            };
            self.one_batch(|pump| {
                let mut pass = Pass::new(pump, changes.set, &level);
                pass.send(output, all.choose(&level.columns, &changes.output, Some(&run))?)?;
                pass.finish()?;
                if end < all.count() { pass.truncate(changes, output, end as u32) } else { Ok(()) }
            })?;
            first = end + 1;
        }
        Ok(())
    }
}

impl Pass<'_, '_> {
    /// Takes a truncate past the steps, which could make nothing of it, to each destination of the source's changes.
    fn truncate(&mut self, changes: &Changes, source: usize, row: u32) -> Result<(), Stop> {
        let (set, job) = (self.plan.set, self.pump.plan.job);
        let is_fed = |output: usize| set.sources_of(output).any(|own| own.component.has(source));
        for output in (0..set.outputs.len()).filter(|&output| is_fed(output) && !set.outputs[output].carries_rejects) {
            let columns = schema::nullable(&self.plan.schemas[output]);
            let value = |name: &String, data_type| match changes.output.index_of(name).ok().filter(|_| is_control(name))
            {
                Some(at) if changes.output.field(at).data_type() == data_type => {
                    self.level.columns[at].slice(row as usize, 1)
                }
                _ => new_null_array(data_type, 1),
            };
            let values: Vec<_> = columns.fields().iter().map(|field| value(field.name(), field.data_type())).collect();
            let is_told = columns.index_of(OPERATION_COLUMN).is_ok_and(|at| values[at].is_valid(0));
            let flow = Flow {
                rows: schema::batch(&columns, values, 1)?,
                origins: UInt32Array::from(vec![row]),
                choices: None,
            };
            let writes = || set.writes().filter(|(step, _)| step.inputs[0] == output);
            self.counts().outputs[output] += u64::from(output == source || writes().next().is_some());
            for (step, index) in writes() {
                let destination = &job.destinations[index];
                let table = destination.database().and_then(|own| Some((own.connection.number, own.table()?.0)));
                let has_others = job
                    .sets()
                    .filter(|other| other.name != set.name)
                    .flat_map(|other| other.writes())
                    .any(|(_, other)| {
                        job.destinations[other].database().and_then(|own| Some((own.connection.number, own.table()?.0)))
                            == table
                    });
                let cause = match &destination.kind {
                    DestinationKind::Discard => None,
                    _ if destination.applies() => has_others.then_some("another set writes its table too"),
                    DestinationKind::Database(own)
                        if !matches!(own.effect, Effect::Table { write: WriteMode::Append, .. }) =>
                    {
                        Some("only `write: apply` or a log can take that")
                    }
                    _ => (!is_told).then_some("it has no `__$operation` to say so"),
                };
                if let Some(cause) = cause {
                    let (name, origin) = (&step.component.name, self.level.origin(row as usize));
                    return Err(self.bad_rows(format!(
                        "destination `{name}`: at {origin} the source's table is emptied, and {cause}. Empty what it has written by hand; after `rowpump cdc drop`, a job that reads a log then begins with a new copy"
                    )));
                }
                let number = set.steps.iter().position(|own| std::ptr::eq(own, step)).unwrap_or_default();
                if let Action::Write(write) = &self.plan.actions[number] {
                    self.write(number, write, &flow)?;
                }
            }
        }
        Ok(())
    }

    /// Each row's operation, as the steps have left it or else as its source has it; and the rows that have none.
    pub fn operations(&self, flow: &Flow) -> Result<(Int32Array, Vec<Fault>)> {
        let at_source = self.level.changes.map(|own| own.operations(&self.level.columns)).transpose()?;
        let is_truncate =
            at_source.is_some_and(|own| flow.origins.values().iter().any(|&row| own.value(row as usize) == TRUNCATE));
        let (field, column) =
            match (find_column(OPERATION_COLUMN, &schema::names(flow.rows.schema_ref())), self.level.changes) {
                (Ok(at), _) if !is_truncate => (flow.rows.schema_ref().field(at), flow.rows.column(at).clone()),
                (_, Some(Changes { stored, operation: at, .. })) => {
                    (stored.field(*at), rows::take(&self.level.columns[*at..=*at], flow.origins.values())?.remove(0))
                }
                _ => return Err(Error::data(format!("`write: apply` needs a column `{OPERATION_COLUMN}`"))),
            };
        let numbers = operations(field, &column, if is_truncate { TRUNCATE } else { MERGE })?;
        let faults = unknown_operations(field, &column, &numbers)?;
        Ok((numbers, faults))
    }

    /// What the rows must take along to be applied.
    pub fn staged(&self, flow: &Flow) -> Result<Staged> {
        let (origins, columns) = (flow.origins.values(), &self.level.columns);
        let places = self.level.changes.map(|own| own.places(columns, &mut Vec::new())).transpose()?;
        let mut order = Vec::with_capacity(flow.count() * Staged::ORDER_BYTES as usize);
        for &row in origins {
            places.as_ref().map_or(LogPlace::default(), |places| places.get(row as usize)).write(&mut order);
            [self.pump.inputs.read.number, self.pump.batches, row]
                .iter()
                .for_each(|own| order.extend(own.to_be_bytes()));
        }
        let lacks =
            match self.level.changes.and_then(|own| own.lacks(columns)).filter(|own| own.null_count() < own.len()) {
                Some(lacks) => {
                    origins.iter().map(|&row| lacks.is_valid(row as usize).then(|| lacks.value(row as usize))).collect()
                }
                None => BinaryArray::new_null(flow.count()),
            };
        let order = FixedSizeBinaryArray::new(Staged::ORDER_BYTES, order.into(), None);
        Ok(Staged { order, operations: self.operations(flow)?.0, lacks })
    }
}
