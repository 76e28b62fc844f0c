//! A rehearsal's databases. They are read as they are, and a transaction only files the rows that it is given.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt8Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use rowpump_connector::{
    Apply, Bookmark, Databases, Fitting, Incoming, Intake, Load, Snapshot, Storage, Transaction, TransactionPlan,
    arrow_failure, schema,
};
use rowpump_job::{self as job, Choice, DatabaseDestination, DatabaseSource, Effect, Listing, Result, TableName};

use super::{StandIn, lock};

/// Names the query that a row has chosen.
const CHOICE: &str = "(query)";

#[derive(Default)]
pub struct Ledger {
    open: HashMap<String, Weak<Filing>>,
    /// Files of Arrow streams, each with the index of its destination.
    committed: Vec<(usize, PathBuf)>,
}

impl Ledger {
    pub fn committed(&self, destination: usize) -> Vec<PathBuf> {
        self.committed.iter().filter(|(own, _)| *own == destination).map(|(_, path)| path.clone()).collect()
    }
}

impl Databases for StandIn {
    fn list(&self, listing: &Listing) -> Result<Vec<TableName>> {
        self.real.databases()?.list(listing)
    }

    fn snapshot(&self, job: &str, sources: &[&DatabaseSource], readers: usize) -> Result<Box<dyn Snapshot>> {
        self.real.databases()?.snapshot(job, sources, readers)
    }

    fn examine(&self, destination: &DatabaseDestination, schema: &SchemaRef) -> Result<Storage> {
        self.real.databases()?.examine(destination, schema)
    }

    fn fitting(&self, destination: &DatabaseDestination, schema: &SchemaRef) -> Result<Option<Fitting>> {
        self.real.databases()?.fitting(destination, schema)
    }

    fn bookmark(&self, _: &DatabaseDestination, _: &str) -> Result<Option<Bookmark>> {
        Ok(None)
    }

    fn begin(&self, plan: TransactionPlan) -> Result<Arc<dyn Transaction>> {
        let filing = Arc::new(Filing { stand_in: self.clone(), plan });
        lock(&self.ledger).open.insert(filing.plan.name.clone(), Arc::downgrade(&filing));
        Ok(filing)
    }

    fn transaction(&self, name: &str) -> Option<Arc<dyn Transaction>> {
        Some(lock(&self.ledger).open.get(name)?.upgrade()?)
    }

    /// Only a transaction that is lost is asked about, and it takes its rows with it.
    fn has_committed(&self, _: &DatabaseDestination, _: &str, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn tidy(&self, _: &DatabaseDestination, _: &str, _: &[String]) -> Result<()> {
        Ok(())
    }
}

struct Filing {
    stand_in: StandIn,
    plan: TransactionPlan,
}

impl Filing {
    fn path(&self, place: usize) -> PathBuf {
        self.stand_in.folder.join(format!("{}-{place}.arrows", self.plan.name))
    }

    /// Among the job's destinations.
    fn index(&self, place: usize) -> Option<usize> {
        let planned = &self.plan.destinations[place].destination;
        // The destinations of a source's `tables` are written in one place.
        let is_same = |own: &DatabaseDestination| own.at == planned.at && own.to_string() == planned.to_string();
        self.stand_in.job.destinations.iter().position(|own| own.database().is_some_and(is_same))
    }
}

impl Transaction for Filing {
    fn can_stream(&self) -> bool {
        false
    }

    fn order(&self) -> Vec<usize> {
        (0..self.plan.destinations.len()).collect()
    }

    fn load(&self, load: Load) -> Result<()> {
        let intake = &self.plan.destinations[load.destination];
        let fitting = self.stand_in.fitting(&intake.destination, &intake.schema)?;
        let mut file = BufWriter::new(File::options().create(true).append(true).open(self.path(load.destination))?);
        for incoming in load.batches {
            let incoming = incoming?;
            let (rows, faults) = match &fitting {
                Some(fit) => fit(&incoming.rows)?,
                None => (as_given(intake, &incoming)?, Vec::new()),
            };
            let mut is_taken = vec![true; rows.num_rows()];
            faults.iter().filter(|fault| !(load.ignores)(fault.code)).for_each(|fault| is_taken[fault.row] = false);
            if !faults.is_empty() {
                (load.on_faults)(&incoming.rows, faults)?;
            }
            if let Some(table) = self.index(load.destination) {
                let columns = intake.schema.fields().len();
                lock(&self.stand_in.refusals).withhold(table, &incoming.rows, columns, &mut is_taken)?;
            }
            // A stream for each batch, since a value that only text can hold changes its column's type.
            let mut write = || {
                let mut stream = StreamWriter::try_new(&mut file, rows.schema_ref())?;
                stream.write(&filter_record_batch(&rows, &BooleanArray::from(is_taken.clone()))?)?;
                stream.finish()
            };
            write().map_err(arrow_failure)?;
        }
        Ok(file.flush()?)
    }

    /// The changes are filed as they come, like any other rows.
    fn apply(&self, Apply { destinations, open, ignores, on_faults, .. }: Apply) -> Result<()> {
        destinations.into_iter().try_for_each(|destination| {
            let incoming = |rows: RecordBatch| Incoming { choices: UInt8Array::from_value(0, rows.num_rows()), rows };
            self.load(Load {
                destination,
                batches: &mut open(destination)?.map(|rows| rows.map(incoming)),
                ignores: &|code| ignores(destination, code),
                on_faults: &mut |rows, faults| on_faults(destination, rows, faults),
            })
        })
    }

    fn finish(&self, _: &[(usize, Bookmark)]) -> Result<()> {
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        let filed = (0..self.plan.destinations.len()).filter_map(|place| Some((self.index(place)?, self.path(place))));
        lock(&self.stand_in.ledger).committed.extend(filed.filter(|(_, path)| path.exists()));
        Ok(())
    }
}

/// The destination's own columns, and each row's choice if it has one to make.
fn as_given(intake: &Intake, Incoming { rows, choices }: &Incoming) -> Result<RecordBatch> {
    let count = intake.schema.fields().len();
    let (mut fields, mut columns) = (rows.schema_ref().fields()[..count].to_vec(), rows.columns()[..count].to_vec());
    if matches!(intake.destination.effect, Effect::Queries(_)) {
        let names = choices.values().iter().map(|&choice| Choice::NAMES[usize::from(choice)]);
        fields.push(schema::field(CHOICE, job::Type::Text).into());
        columns.push(Arc::new(StringArray::from_iter_values(names)) as ArrayRef);
    }
    schema::batch(&Schema::new(fields).into(), columns, rows.num_rows())
}
