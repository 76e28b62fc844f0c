//! A step that writes.

use arrow::array::ArrayRef;
use rowpump_connector::{Fault, FaultCode};
use rowpump_job::{Result, StepKind};

use super::flow::Flow;
use super::pass::Pass;
use super::{Stop, loads};
use crate::plan::Write;
use crate::rows::{self, NO_ROW};

const NO_PLACE: &str = "this row has no place: no parent has it in its chapter, or the first that has was not \
                        written. In `hierarchical` mode a row goes under each parent that is, or is left out";

impl Pass<'_, '_> {
    /// Rows that have chapters, or go into one, are only held here, and written on the way back up.
    pub fn write(&mut self, index: usize, write: &Write, flow: &Flow) -> Result<(), Stop> {
        let step = &self.plan.set.steps[index];
        let (StepKind::Write(destination) | StepKind::Nest(destination)) = step.kind else { return Ok(()) };
        let is_nested = matches!(step.kind, StepKind::Nest(_));
        let (sink, parents) = (self.pump.plan.sinks.get(&destination), self.written_parents(flow));
        let mut faults = sink.map_or(Ok(Vec::new()), |sink| sink.destination.refusals(&flow.rows))?;
        let database = self.pump.plan.job.destinations[destination].database();
        faults.extend(database.into_iter().flat_map(|database| loads::without_query(database, flow)));
        let applies = database.is_some_and(|database| database.applies());
        faults.extend(applies.then(|| self.operations(flow)).transpose()?.into_iter().flat_map(|(_, faults)| faults));
        if is_nested || !write.keys.is_empty() {
            let orphans = (0..flow.count()).filter(|&row| parents.get(row).is_none_or(|&parent| parent == NO_ROW));
            faults.extend(orphans.map(|row| Fault {
                row,
                code: FaultCode::Orphan,
                column: None,
                message: NO_PLACE.into(),
            }));
        }
        let mut columns = flow.rows.columns().to_vec();
        if let Some(written) = self.parents.and_then(|written| written.rows.as_ref()) {
            let keys: Vec<ArrayRef> = write.keys.iter().map(|&position| written.column(position).clone()).collect();
            columns.extend(if keys.is_empty() { keys } else { rows::take_or_null(&keys, &parents)? });
            let [theirs, own] = &write.own_keys;
            if let Some(column) = own.names().next() {
                let is_equal = own.of(&flow.rows)?.equality(&theirs.of(written)?)?;
                let strays =
                    (0..flow.count()).filter(|&row| parents[row] != NO_ROW && !is_equal(row, parents[row] as usize));
                let message = "the row has this column already, and not with its parent's key; `drop` or `rename` it, \
                               or have `relate` name another";
                let fault =
                    |row| Fault { row, code: FaultCode::Orphan, column: Some(column.clone()), message: message.into() };
                faults.extend(strays.map(fault));
            }
        }
        let good = self.screen(&step.component, false, flow, faults)?;
        if good.as_ref().is_some_and(|good| good.count_set_bits() == 0) {
            return Ok(());
        }
        let accepted = flow.choose(&columns, &write.without_chapters, good.as_ref())?;
        if database.is_some() {
            self.stage_for_load(destination, &accepted)?;
        } else if write.chapters.is_empty() && !is_nested {
            self.pump.writers.write(destination, &accepted.rows)?;
        }
        self.copied.extend(write.copies.then(|| accepted.origins.clone()));
        self.placed.extend(self.plan.placed().map(|_| accepted));
        Ok(())
    }

    /// For each row, where its parent is among the rows that the parents' set wrote, or `NO_ROW`. Empty at the top.
    fn written_parents(&self, flow: &Flow) -> Vec<u32> {
        let (Some((_, parents)), Some(written)) = (&self.level.above, self.parents) else { return Vec::new() };
        flow.origins.values().iter().map(|&row| written.positions[parents[row as usize] as usize]).collect()
    }
}
