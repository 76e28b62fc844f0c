//! The foreign keys that bear on a transaction's tables.

use rowpump_job::{Error, Result, TableName};

use crate::session::Session;

pub struct Relations {
    /// By destination.
    tables: Vec<Option<TableName>>,
    /// Each a child and its parent, which is one of those.
    references: Vec<(TableName, TableName)>,
}

impl Relations {
    pub fn among(session: &mut dyn Session, tables: Vec<Option<TableName>>) -> Result<Self> {
        let mut references = if tables.iter().any(Option::is_some) { session.references()? } else { Vec::new() };
        references.retain(|(_, parent)| tables.iter().flatten().any(|table| table == parent));
        Ok(Self { tables, references })
    }

    fn refers(&self, child: usize, parent: usize) -> bool {
        let own = self.tables[child].as_ref().zip(self.tables[parent].as_ref());
        self.references.iter().any(|(child, parent)| own == Some((child, parent)))
    }

    pub fn refers_to_itself(&self, destination: usize) -> bool {
        self.refers(destination, destination)
    }

    /// Whether any table refers to this one.
    pub fn has_children(&self, destination: usize) -> bool {
        self.references.iter().any(|(_, parent)| Some(parent) == self.tables[destination].as_ref())
    }

    pub fn has_self_reference(&self) -> bool {
        self.references.iter().any(|(child, parent)| child == parent)
    }

    /// The destinations in the job's order, but each after its parents; and whether that could be had.
    pub fn order(&self) -> (Vec<usize>, bool) {
        let (mut left, mut order, mut is_sound) = ((0..self.tables.len()).collect::<Vec<_>>(), Vec::new(), true);
        while !left.is_empty() {
            let waits = |own: usize| {
                let mut parents = self
                    .references
                    .iter()
                    .filter(|(child, parent)| Some(child) == self.tables[own].as_ref() && child != parent);
                parents.any(|(_, parent)| left.iter().any(|&other| self.tables[other].as_ref() == Some(parent)))
            };
            let ready = left.iter().position(|&own| !waits(own));
            is_sound &= ready.is_some();
            order.push(left.remove(ready.unwrap_or(0)));
        }
        (order, is_sound)
    }

    /// Empties the tables of the destinations that `replaces` chooses. Rows elsewhere that refer to theirs would
    /// either stop that or go with them. Once the transaction `has_written`, checks of such rows may be waiting.
    pub fn clear(&self, session: &mut dyn Session, replaces: impl Fn(usize) -> bool, has_written: bool) -> Result<()> {
        let chosen = self.order().0.into_iter().rev().filter(|&destination| replaces(destination));
        let mut tables: Vec<&TableName> = chosen.filter_map(|destination| self.tables[destination].as_ref()).collect();
        tables.dedup();
        let others: Vec<_> = self
            .references
            .iter()
            .filter(|(child, parent)| tables.contains(&parent) && !tables.contains(&child))
            .collect();
        for (child, parent) in &others {
            if has_rows(session, child)? {
                let advice = "write both in one job, or use `write: upsert`";
                return Err(Error::data(format!(
                    "cannot empty `{parent}`, since `{child}` refers to its rows; {advice}"
                )));
            }
        }
        if tables.is_empty() { Ok(()) } else { session.clear(&tables, has_written || !others.is_empty()) }
    }
}

pub fn has_rows(session: &mut dyn Session, table: &TableName) -> Result<bool> {
    let [top, limit] = (session.dialect().limit)(1);
    Ok(!session.ask(&format!("SELECT {top}1 FROM {}{limit}", session.dialect().table(table)))?.is_empty())
}
