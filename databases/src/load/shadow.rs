//! Loading a new or a replaced table by several sessions at once.

use rowpump_connector::{Bookmark, TransactionPlan};
use rowpump_job::{Error, Result, TableName, WriteMode};

use super::target;
use crate::column::Table;
use crate::session::{Failure, Session};
use crate::tables::{self, OWN_PREFIX};

pub struct Shadow {
    pub destination: usize,
    /// Each in a transaction of its own.
    pub sessions: Vec<Box<dyn Session>>,
    name: TableName,
    table: TableName,
    replaces: bool,
    /// The clause for a new table's, which is quicker to add to all the rows than to keep up as they come.
    key: Option<String>,
}

/// What the names of a job's shadows begin with.
pub fn prefix(job: &str) -> String {
    format!("{OWN_PREFIX}{}_", &Bookmark::id(job)[..16])
}

impl Shadow {
    /// `None` unless one is worth it, and would change nothing but the time.
    pub fn make(
        session: &mut dyn Session,
        plan: &TransactionPlan,
        place: usize,
        found: Option<&Table>,
    ) -> Result<Option<(Self, Table)>> {
        let (dialect, intake) = (session.dialect(), &plan.destinations[place]);
        let Some((written, write)) = intake.destination.table().filter(|_| plan.sessions > 1) else { return Ok(None) };
        let tables = plan.destinations.iter().filter_map(|other| other.destination.table());
        let is_shared = tables.filter(|(other, _)| other.name.eq_ignore_ascii_case(&written.name)).count() > 1;
        // Those could need the table before it is in its place.
        let has_sql = plan
            .destinations
            .iter()
            .any(|other| other.destination.table().is_none() || !other.destination.before_sql.is_empty());
        let (columns, key) = target::new_table(&intake.destination, &intake.schema, dialect).unwrap_or_default();
        let is_fit = match found {
            Some(_) => write == WriteMode::Replace,
            None => {
                !write.goes_by_key() && !columns.is_empty() && columns.iter().all(|column| column.labels.is_empty())
            }
        };
        let Some(shadows) = session.shadows().filter(|_| is_fit && !is_shared && !has_sql) else { return Ok(None) };
        let mut first = shadows.companion()?;
        let table = found.map_or_else(|| tables::place_for(first.as_mut(), written), |found| Ok(found.name.clone()))?;
        let name = TableName {
            name: format!("{}{}_{place}", prefix(&plan.job), &Bookmark::id(&plan.name)[..8]),
            ..table.clone()
        };
        let Some(own) = first.shadows() else { return Ok(None) };
        let made = match found {
            Some(_) if own.copy_definition(&table, &name)? => tables::require(first.as_mut(), &name)?,
            None if own.has_room_for(&table)? => tables::create(first.as_mut(), &name, &columns, &key, false)?,
            _ => return Ok(None),
        };
        let key = tables::primary_key(first.as_ref(), &columns, &key).filter(|_| found.is_none());
        let others = (1..plan.sessions).map(|_| shadows.companion());
        let mut sessions: Vec<_> = others.chain([Ok(first)]).collect::<Result<_>>()?;
        sessions.iter_mut().try_for_each(|session| session.run(dialect.begin))?;
        Ok(Some((Self { destination: place, sessions, name, table, replaces: found.is_some(), key }, made)))
    }

    pub fn swap(self, session: &mut dyn Session) -> Result<()> {
        self.sessions.into_iter().try_for_each(|mut own| own.run("COMMIT"))?;
        let add_key = self.key.map(|key| format!("ALTER TABLE {} ADD {key}", session.dialect().table(&self.table)));
        let swapped = session.shadows().map_or(Ok(()), |shadows| shadows.swap(&self.name, &self.table, self.replaces));
        swapped.and_then(|()| add_key.map_or(Ok(()), |sql| session.run(&sql))).map_err(|failure| match failure {
            // The next try is on one session, with the indexes there to say which rows they refuse.
            Failure::Refused { message, .. } => Error::passing(message),
            Failure::Other(error) => error,
        })
    }
}
