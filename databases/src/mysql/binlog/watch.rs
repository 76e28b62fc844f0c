//! Which columns each followed table has, as the log goes on, and the statements that put an end to following it.
//!
//! Rows are logged without the names of their columns. But a job never gets past a statement that changes those,
//! unless it only adds some, and the job knows of them.

use mysql_async::binlog::events::TableMapEvent;
use rowpump_connector::excerpt;
use rowpump_job::{Error, Result, TableName};

use super::effect::Effect;
use super::kinds::Statement;
use super::rows::Layout;
use crate::changes::{Capture, Followed, START_AFRESH};
use crate::mysql::MySql;
use crate::session::Link;

const AS_STATEMENT: &str = "may have been written by a session whose `binlog_format` is not ROW";

pub struct Watch<'a> {
    session: &'a mut MySql,
    tables: &'a [Followed],
    /// By table: the positions of the columns that it has so far.
    present: Vec<Vec<usize>>,
    ignores_case: bool,
    /// Views, functions and tables with triggers, once they are needed.
    indirect: Option<Vec<TableName>>,
}

/// The error for what has happened to a table that cannot be followed.
pub fn lost(followed: &Followed, how: &str) -> Error {
    Error::data(format!("`{}` {how}, so the log does not tell all its changes. {START_AFRESH}", followed.table.name))
}

impl<'a> Watch<'a> {
    pub fn new(session: &'a mut MySql, tables: &'a [Followed]) -> Result<Self> {
        let known =
            |own: &Followed| (0..own.table.columns.len()).filter(|&at| !own.is_added(&own.table.columns[at])).collect();
        let ignores_case = session.ask_one("SELECT @@lower_case_table_names <> 0")?.is_true(0);
        Ok(Self { session, tables, present: tables.iter().map(known).collect(), ignores_case, indirect: None })
    }

    fn is_same(&self, left: &str, right: &str) -> bool {
        left == right || (self.ignores_case && left.to_lowercase() == right.to_lowercase())
    }

    fn is_same_table(&self, left: &TableName, right: &TableName) -> bool {
        self.is_same(&left.name, &right.name)
            && left.schema.as_ref().zip(right.schema.as_ref()).is_some_and(|(left, right)| self.is_same(left, right))
    }

    /// Two sources may read one table.
    fn named(&self, names: &[TableName]) -> Vec<usize> {
        let is_named = |at: &usize| names.iter().any(|name| self.is_same_table(name, &self.tables[*at].table.name));
        (0..self.tables.len()).filter(is_named).collect()
    }

    /// For each followed table that a map is of. It is an error only once a change needs it.
    pub fn layouts(&mut self, map: &TableMapEvent) -> Vec<(usize, Result<Layout>)> {
        let name = TableName { schema: Some(map.database_name().into()), name: map.table_name().into() };
        self.named(&[name]).into_iter().map(|table| (table, self.layout(map, table))).collect()
    }

    fn layout(&mut self, map: &TableMapEvent, table: usize) -> Result<Layout> {
        let (followed, present) = (&self.tables[table], &self.present[table]);
        // MariaDB has a hidden column for each unique key that is too long to be indexed as it is.
        let hidden = match self.session.is_mariadb && map.columns_count() > present.len() as u64 {
            false => 0,
            true if present.len() == followed.table.columns.len() => usize::MAX,
            true => self.session.definition(&followed.table)?.iter().filter(|own| own.is("HASH")).count(),
        };
        let layout = Layout::new(map, table, &followed.table.columns, present, hidden);
        layout.ok_or_else(|| lost(followed, "has other columns in the log than it is known to have had"))
    }

    pub fn hear(&mut self, Statement { sql, effect, is_local }: &Statement, capture: &mut Capture) -> Result<()> {
        let all = || (0..self.tables.len()).collect::<Vec<_>>();
        let (names, mut how) = match effect {
            Effect::Truncates(table) | Effect::Extends { table, .. } => (std::slice::from_ref(table), None),
            Effect::Replaces(names) => (&names[..], Some("has been changed")),
            Effect::Writes(names) => (&names[..], Some(AS_STATEMENT)),
            _ => (&[][..], Some("has been dropped")),
        };
        let mut tables = match effect {
            Effect::DropsSchema(schema) => {
                let is_in = |at: &usize| self.tables[*at].table.name.schema.iter().any(|own| self.is_same(own, schema));
                all().into_iter().filter(is_in).collect()
            }
            _ => self.named(names),
        };
        // The log has a statement in the character set of its client.
        let garbled = names.iter().any(|own| own.to_string().contains(char::REPLACEMENT_CHARACTER));
        if garbled && tables.is_empty() {
            tables = all().into_iter().filter(|&at| !self.tables[at].table.name.to_string().is_ascii()).collect();
            how = Some("may be named by a client that does not use UTF-8");
        }
        if matches!(effect, Effect::Writes(_)) && self.leads_elsewhere(names)? {
            tables = (0..self.tables.len()).collect();
        }
        tables.retain(|&table| capture.is_wanted(table));
        let Some(&first) = tables.first() else { return Ok(()) };
        let how = match (how, effect) {
            (Some(how), _) => how,
            _ if *is_local => AS_STATEMENT,
            (_, Effect::Extends { cascades: true, .. }) if !self.session.logs_cascades()? => {
                "has been given a foreign key that changes rows"
            }
            (_, Effect::Extends { columns, .. }) => return tables.iter().try_for_each(|&own| self.add(own, columns)),
            _ => return capture.truncate(&tables),
        };
        Err(lost(&self.tables[first], &format!("{how} ({})", excerpt(sql))))
    }

    fn add(&mut self, table: usize, columns: &[String]) -> Result<()> {
        let (followed, present) = (&self.tables[table], &mut self.present[table]);
        for name in columns {
            let place = followed.table.columns.iter().position(|own| own.name.to_lowercase() == name.to_lowercase());
            let place = place.ok_or_else(|| followed.altered(name, "has come and gone"))?;
            if let Err(at) = present.binary_search(&place) {
                present.insert(at, place);
            }
        }
        Ok(())
    }

    /// Whether writing to any of these, or calling it, can write to a table that is not named.
    fn leads_elsewhere(&mut self, names: &[TableName]) -> Result<bool> {
        if self.indirect.is_none() {
            let found = self.session.ask(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'VIEW'; \
                 SELECT event_object_schema, event_object_table FROM information_schema.triggers; \
                 SELECT routine_schema, routine_name FROM information_schema.routines",
            )?;
            self.indirect =
                Some(found.iter().map(|own| TableName { schema: Some(own.text(0)), name: own.text(1) }).collect());
        }
        Ok(self.indirect.iter().flatten().any(|own| names.iter().any(|name| self.is_same_table(name, own))))
    }
}
