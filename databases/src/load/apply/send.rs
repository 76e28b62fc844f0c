//! Sends a set to the database.

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use rowpump_connector::changes::{INSERT, lack_of};
use rowpump_connector::{Fault, FaultCode, schema};
use rowpump_job::Result;

use super::set::{Set, Step};
use super::shapes::{Shape, Shapes};
use super::stream::{Change, Row, gather};
use crate::dialect::Dialect;
use crate::load::writer::check_distinct;
use crate::session::{Failure, Merge, Outcome, Session, Statement};

pub struct Sender<'a, 'b, 'c> {
    pub session: &'a mut dyn Session,
    pub shapes: &'a mut Shapes,
    pub ignores: &'a dyn Fn(usize, FaultCode) -> bool,
    /// The faults of the rows that have been written all the same.
    pub ignored: Vec<(&'c Row<'b>, Fault)>,
    /// Why a row was kept from the database, if that is what has ended the set.
    pub misfit: Option<Fault>,
}

/// Whether the rows are new by their own word, and the table will say if they are not.
fn go_straight_in(step: Step, rows: &[&Row], shape: &Shape) -> bool {
    let is_fit = matches!(step, Step::Write { .. }) && shape.lacking.is_none() && rows[0].feed().trusts_inserts.get();
    is_fit && rows.iter().all(|row| row.operation() == INSERT)
}

impl<'b, 'c> Sender<'_, 'b, 'c> {
    /// Does what going back to a savepoint must not undo.
    pub fn prepare(&mut self, set: &Set) -> Result<()> {
        for (&step, rows) in &set.steps {
            if !go_straight_in(step, rows, &self.shapes.all[step.shape()]) {
                self.shapes.make_temporary(self.session, step.shape())?;
            }
        }
        set.inexact.keys().try_for_each(|&shape| self.shapes.make_temporary(self.session, shape))
    }

    pub fn send(&mut self, set: &Set<'c, 'b>) -> Outcome<()> {
        let inexact: Vec<_> = set.inexact.iter().collect();
        for of_table in inexact.chunk_by(|(_, left), (_, right)| left[0].feed().rank == right[0].feed().rank) {
            self.check_keys(of_table)?;
        }
        let feeds = |change: &Change| change.rows().map(|row| row.feed().number).collect::<Vec<_>>();
        set.moves.chunk_by(|left, right| feeds(left) == feeds(right)).try_for_each(|moves| self.send_moves(moves))?;
        for (&step, rows) in &set.steps {
            let sent = self.send_step(step, rows);
            sent.map_err(|failure| match failure {
                Failure::Other(error) => error.within(&rows[0].feed().context).into(),
                refused => refused,
            })?;
        }
        Ok(())
    }

    fn conform(&mut self, shape: usize, rows: &[&'c Row<'b>]) -> Outcome<RecordBatch> {
        let Shape { target, positions, .. } = &self.shapes.all[shape];
        let (conformed, faults) = target.conform(&gather(rows, positions)?)?;
        let is_ignored = |fault: &&Fault| (self.ignores)(rows[0].feed().destination, fault.code);
        if let Some(fault) = faults.iter().find(|fault| !is_ignored(fault)) {
            self.misfit = Some(fault.clone());
            return Err(Failure::Refused { message: fault.message.clone(), column: fault.column.clone() });
        }
        self.ignored.extend(faults.into_iter().map(|fault| (rows[fault.row], fault)));
        Ok(conformed)
    }

    /// Changes keep their order only by key, so all that is one key to the database must be one here.
    fn check_keys(&mut self, of_table: &[(&usize, &Vec<&'c Row<'b>>)]) -> Outcome<()> {
        let first = *of_table[0].0;
        for &(&shape, rows) in of_table {
            let keys = self.conform(shape, rows)?;
            let Merge { temporary, columns, .. } = self.shapes.all[first].merge();
            self.session.insert(temporary, columns, &keys)?;
        }
        let merge = self.shapes.all[first].merge();
        check_distinct(self.session, merge.temporary, merge.columns.iter())?;
        self.session.empty_temporary(&merge)
    }

    fn send_moves(&mut self, moves: &[&'c Change<'b>]) -> Outcome<()> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for end in 0..2 {
            // Each is there twice, for its two statements.
            let rows: Vec<&Row> =
                moves.iter().filter_map(|change| change.rows().nth(end)).flat_map(|row| [row; 2]).collect();
            let keys = self.conform(Shapes::of_key(rows[0].feed()), &rows)?;
            fields.extend(keys.schema_ref().fields().iter().cloned());
            columns.extend(keys.columns().iter().cloned());
        }
        let keys = schema::batch(&Schema::new(Fields::from(fields)).into(), columns, 2 * moves.len())?;
        let merge = self.shapes.all[Shapes::of_key(moves[0].row.feed())].merge();
        self.session.execute(&move_statements(self.session.dialect(), &merge), &[0, 1].repeat(moves.len()), &keys)
    }

    fn send_step(&mut self, step: Step, rows: &[&'c Row<'b>]) -> Outcome<()> {
        let conformed = self.conform(step.shape(), rows)?;
        let shape = &self.shapes.all[step.shape()];
        let merge @ Merge { table, temporary, columns, keys } = &shape.merge();
        if go_straight_in(step, rows, shape) {
            let inserted = self.session.insert(table, columns, &conformed);
            return inserted.inspect_err(|_| rows[0].feed().trusts_inserts.set(keys.is_empty()));
        }
        self.session.insert(temporary, columns, &conformed)?;
        if let Some(column) = &shape.lacking {
            let dialect = self.session.dialect();
            let ([top, limit], condition) = ((dialect.limit)(1), merge.condition(dialect));
            let is_new = format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})");
            if keys.is_empty()
                || !self
                    .session
                    .ask(&format!("SELECT {top}1 FROM {temporary} AS staged WHERE {is_new}{limit}"))?
                    .is_empty()
            {
                let message = lack_of(column, "the table has no such row to keep it from");
                return Err(Failure::Refused { message, column: Some(column.clone()) });
            }
        }
        match step {
            Step::Write { .. } => self.session.merge(merge)?,
            Step::DeleteEarly { .. } | Step::DeleteLate { .. } => self.session.delete(merge)?,
        }
        self.session.empty_temporary(merge)
    }
}

/// For rows of the old key's columns and then the new one's. The first makes room, in a table that has had these
/// changes before; the two keys may be one to the database.
fn move_statements(dialect: &Dialect, Merge { table, columns, .. }: &Merge) -> [Option<Statement>; 2] {
    let (old, new) = (0..columns.len(), columns.len()..2 * columns.len());
    // The `nth` mention of the key in its statement.
    let key = |nth: usize, between: &str| {
        let placeholders = (nth * columns.len() + 1..).map(dialect.placeholder);
        let pairs = columns
            .iter()
            .zip(placeholders)
            .map(|(column, value)| format!("{} = {value}", dialect.quote(&column.name)));
        pairs.collect::<Vec<_>>().join(between)
    };
    [
        format!("DELETE FROM {table} WHERE {} AND NOT ({})", key(0, " AND "), key(1, " AND ")),
        format!("UPDATE {table} SET {} WHERE {}", key(0, ", "), key(1, " AND ")),
    ]
    .map(|sql| Some(Statement { sql, parameters: new.clone().chain(old.clone()).collect() }))
}
