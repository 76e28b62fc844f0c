//! What the database is told for a set.

use std::sync::Arc;
use std::sync::atomic::Ordering;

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

pub struct Command {
    shape: Arc<Shape>,
    verb: Verb,
    rows: RecordBatch,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    /// Changes keep their order only by key, so all that is one key to the database must be one here. The first adds
    /// keys to those that the second then looks at.
    NoteKeys,
    CheckKeys,
    /// Its rows have the old key and the new one, twice each.
    Move,
    /// For rows that are new by their own word, in a table that will say if they are not.
    Insert,
    Merge,
    Delete,
}

/// A set's commands, and what is wrong with any of its rows.
#[derive(Default)]
pub struct Commands<'a, 'b> {
    pub all: Vec<Command>,
    pub faults: Vec<(&'a Row<'b>, Fault)>,
}

impl<'a, 'b> Commands<'a, 'b> {
    pub fn of(set: &Set<'a, 'b>, shapes: &Shapes) -> Result<Self> {
        let (mut commands, inexact) = (Self::default(), set.inexact.iter().collect::<Vec<_>>());
        for of_table in inexact.chunk_by(|(_, left), (_, right)| left[0].feed().rank == right[0].feed().rank) {
            for (number, &(&shape, rows)) in (1..).zip(of_table) {
                let verb = if number < of_table.len() { Verb::NoteKeys } else { Verb::CheckKeys };
                let rows = commands.conform(&shapes.all[shape], rows)?;
                commands.all.push(Command { shape: shapes.all[*of_table[0].0].clone(), verb, rows });
            }
        }
        let feeds = |change: &Change| change.rows().map(|row| row.feed().number).collect::<Vec<_>>();
        for moves in set.moves.chunk_by(|left, right| feeds(left) == feeds(right)) {
            commands.add_moves(moves, shapes)?;
        }
        for (&step, rows) in &set.steps {
            let shape = shapes.all[step.shape()].clone();
            let verb = match step {
                Step::DeleteEarly { .. } | Step::DeleteLate { .. } => Verb::Delete,
                _ if shape.trusts_inserts() && rows.iter().all(|row| row.operation() == INSERT) => Verb::Insert,
                _ => Verb::Merge,
            };
            let rows = commands.conform(&shape, rows)?;
            commands.all.push(Command { shape, verb, rows });
        }
        Ok(commands)
    }

    fn conform(&mut self, shape: &Shape, rows: &[&'a Row<'b>]) -> Result<RecordBatch> {
        let (conformed, faults) = shape.target.conform(&gather(rows, &shape.positions)?)?;
        self.faults.extend(faults.into_iter().map(|fault| (rows[fault.row], fault)));
        Ok(conformed)
    }

    fn add_moves(&mut self, moves: &[&'a Change<'b>], shapes: &Shapes) -> Result<()> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for end in 0..2 {
            let rows = moves.iter().filter_map(|change| change.rows().nth(end));
            let rows: Vec<&Row> = rows.flat_map(|row| [row; 2]).collect();
            let keys = self.conform(&shapes.all[Shapes::of_key(rows[0].feed())], &rows)?;
            fields.extend(keys.schema_ref().fields().iter().cloned());
            columns.extend(keys.columns().iter().cloned());
        }
        let rows = schema::batch(&Schema::new(Fields::from(fields)).into(), columns, 2 * moves.len())?;
        self.all.push(Command {
            shape: shapes.all[Shapes::of_key(moves[0].row.feed())].clone(),
            verb: Verb::Move,
            rows,
        });
        Ok(())
    }

    /// The first fault that keeps a row from being written.
    pub fn misfit(&self, ignores: &dyn Fn(usize, FaultCode) -> bool) -> Option<&Fault> {
        let mut faults = self.faults.iter();
        faults.find(|(row, fault)| !ignores(row.feed().destination, fault.code)).map(|(_, fault)| fault)
    }
}

impl Command {
    /// Makes its temporary table, if it needs one, and returns that. Going back to a savepoint would undo this.
    pub fn prepare(&self, session: &mut dyn Session) -> Result<String> {
        if matches!(self.verb, Verb::Move | Verb::Insert) { Ok(String::new()) } else { self.shape.temporary(session) }
    }

    pub fn run(&self, session: &mut dyn Session) -> Outcome<()> {
        self.send(session).map_err(|failure| match failure {
            Failure::Other(error) => error.within(&self.shape.context).into(),
            refused => refused,
        })
    }

    fn send(&self, session: &mut dyn Session) -> Outcome<()> {
        let (Self { shape, verb, rows }, temporary) = (self, &self.prepare(session)?);
        let (table, columns, keys) = (&*shape.table, &*shape.target.columns, shape.target.keys());
        let merge = &Merge { table, temporary, columns, keys };
        match verb {
            Verb::Move => {
                let statements = move_statements(session.dialect(), merge);
                return session.execute(&statements, &[0, 1].repeat(rows.num_rows() / 2), rows);
            }
            Verb::Insert => {
                let distrust = |_: &Failure| shape.has_clashed.store(!keys.is_empty(), Ordering::Relaxed);
                return session.insert(table, columns, rows).inspect_err(distrust);
            }
            Verb::NoteKeys => return session.insert(temporary, columns, rows),
            _ => session.insert(temporary, columns, rows)?,
        }
        shape.lacking.iter().try_for_each(|column| check_all_are_there(session, merge, column))?;
        match verb {
            Verb::CheckKeys => check_distinct(session, temporary, columns.iter())?,
            Verb::Delete => session.delete(merge)?,
            _ => session.merge(merge)?,
        }
        session.empty_temporary(merge)
    }
}

/// For rows that lack a column, which they can only keep.
fn check_all_are_there(session: &mut dyn Session, merge: &Merge, column: &str) -> Outcome<()> {
    let (Merge { table, temporary, keys, .. }, dialect) = (merge, session.dialect());
    let ([top, limit], condition) = ((dialect.limit)(1), merge.condition(dialect));
    let is_new = format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})");
    if !keys.is_empty()
        && session.ask(&format!("SELECT {top}1 FROM {temporary} AS staged WHERE {is_new}{limit}"))?.is_empty()
    {
        return Ok(());
    }
    Err(Failure::Refused {
        message: lack_of(column, "the table has no such row to keep it from"),
        column: Some(column.into()),
    })
}

/// The first makes room, in a table that has had these changes before. The two keys may be one to the database, and a
/// cascade may have moved the row already. MySQL can look at the table that it deletes from only through a copy.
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
    let (mention, times) =
        (|nth| key(nth, " AND "), |nth| new.clone().chain(old.clone()).chain(old.clone()).take(nth * columns.len()));
    let is_there =
        format!("EXISTS (SELECT 1 FROM (SELECT DISTINCT 1 AS one FROM {table} WHERE {}) AS moving)", mention(2));
    [
        (format!("DELETE FROM {table} WHERE {} AND NOT ({}) AND {is_there}", mention(0), mention(1)), 3),
        (format!("UPDATE {table} SET {} WHERE {}", key(0, ", "), mention(1)), 2),
    ]
    .map(|(sql, mentions)| Some(Statement { sql, parameters: times(mentions).collect() }))
}
