//! A table's capture instances. Each has the columns that it was made with, so a new column takes a second one.

use rowpump_job::{Error, Result, TableName};

use super::{START_THE_JOB, as_text, place};
use crate::changes::{Followed, Lsn};
use crate::column::Column;
use crate::session::{Answer, Link};
use crate::sqlserver::types::Declared;
use crate::sqlserver::{DIALECT, SqlServer, literal};

pub struct Instance {
    /// That of its change table.
    id: String,
    pub name: String,
    /// It has all the changes from here on.
    pub least: Lsn,
    allows_switches: bool,
    pub columns: Vec<Captured>,
}

pub struct Captured {
    pub name: String,
    /// One that is dropped and added again has another.
    id: String,
    /// Its bit in the masks, from 0.
    pub bit: usize,
}

impl Instance {
    pub fn column(&self, name: &str) -> Option<&Captured> {
        self.columns.iter().find(|own| own.name == name)
    }
}

/// Whether a change table never has its old values.
pub fn is_old_lob(column: &Column) -> bool {
    matches!(Declared::of(&column.declared).base, "text" | "ntext" | "image")
}

fn object_id(table: &TableName) -> String {
    format!("OBJECT_ID({})", literal(&DIALECT.table(table)))
}

/// The command that makes an instance beside the others.
fn enabling(table: &TableName, others: &[Instance]) -> String {
    let (schema, name) = (table.schema.as_deref().unwrap_or_default(), &table.name);
    let free = (2..)
        .map(|number| format!("{schema}_{name}_{number}"))
        .find(|own| others.iter().all(|other| other.name != *own));
    let instance = free.filter(|_| !others.is_empty()).map(|own| format!(", @capture_instance = {}", literal(&own)));
    let (schema, name, instance) = (literal(schema), literal(name), instance.unwrap_or_default());
    format!(
        "EXEC sys.sp_cdc_enable_table @source_schema = {schema}, @source_name = {name}, @role_name = NULL{instance}"
    )
}

impl SqlServer {
    /// The older comes first. A column that is computed, or has been dropped, is always NULL in them, and is left out.
    pub(super) fn instances(&mut self, table: &TableName) -> Result<Vec<Instance>> {
        let found = self.ask(&format!(
            "SELECT t.object_id, t.capture_instance, {}, t.partition_switch, c.column_name, c.column_id, c.column_ordinal \
             FROM cdc.change_tables AS t JOIN cdc.captured_columns AS c ON c.object_id = t.object_id \
             JOIN sys.columns AS s ON s.object_id = t.source_object_id AND s.column_id = c.column_id \
             WHERE t.source_object_id = {} AND s.is_computed = 0 ORDER BY t.create_date, t.object_id",
            as_text("sys.fn_cdc_get_min_lsn(t.capture_instance)"),
            object_id(table)
        ))?;
        let column = |own: &Answer| {
            Some(Captured { name: own.text(4), id: own.text(5), bit: own.number::<usize>(6)?.checked_sub(1)? })
        };
        let instance = |columns: &[Answer]| {
            let (first, columns) = (&columns[0], columns.iter().filter_map(column).collect());
            let (name, allows_switches) = (first.text(1), first.is_true(3));
            let Some(least) = place(first, 2) else {
                let advice = format!("{START_THE_JOB}, and that the user has the instance's role");
                return Err(Error::environment(format!("the capture instance `{name}` has no least LSN; {advice}")));
            };
            Ok(Instance { id: first.text(0), name, least, allows_switches, columns })
        };
        found.chunk_by(|left, right| left.get(0) == right.get(0)).map(instance).collect()
    }

    pub(super) fn check_captured(&mut self, followed: &mut Followed) -> Result<()> {
        let (table, instances) = (&followed.table, self.instances(&followed.table.name)?);
        let command = enabling(&table.name, &instances);
        let refusal = |cause| Error::environment(format!("cannot read the changes of `{}`, since {cause}", table.name));
        let Some(newest) = instances.last() else { return Err(refusal(format!("none are captured; run {command}"))) };
        if let Some(name) = self.added_since(newest, &table.columns)? {
            return Err(refusal(format!(
                "`{}` lacks the new column `{name}`; run {command}, and keep both instances until the job has run",
                newest.name
            )));
        }
        let partitions = format!(
            "SELECT COUNT(*) FROM sys.partitions WHERE object_id = {} AND index_id < 2",
            object_id(&table.name)
        );
        if newest.allows_switches && self.ask_one(&partitions)?.number::<u64>(0) > Some(1) {
            let cause =
                format!("a switch of its partitions would not be captured; run {command}, @allow_partition_switch = 0");
            return Err(refusal(cause));
        }
        let lob = table.columns.iter().find(|own| is_old_lob(own) && newest.column(&own.name).is_some());
        if let Some(Column { name, .. }) = lob.filter(|_| followed.mode.needs_old_values()) {
            let mode = followed.mode.name();
            return Err(refusal(format!("`{mode}` needs old values, which `{name}` only has as a `(max)` type")));
        }
        for (column, definition) in followed.table.columns.iter().zip(&mut followed.definitions) {
            definition.extend(newest.column(&column.name).map(|own| format!(" (column {})", own.id)));
        }
        followed.retain(|column| newest.column(&column.name).is_some())
    }

    /// A column that an instance lacks, and was not made to leave out.
    fn added_since(&mut self, instance: &Instance, columns: &[Column]) -> Result<Option<String>> {
        if columns.iter().all(|own| instance.column(&own.name).is_some()) {
            return Ok(None);
        }
        let found = self.ask_one(&format!(
            "SELECT s.name FROM cdc.ddl_history AS h JOIN sys.columns AS s ON s.object_id = h.source_object_id \
             WHERE h.object_id = {0} AND s.is_computed = 0 AND CHARINDEX(N'ADD', UPPER(h.ddl_command)) > 0 \
             AND CHARINDEX(UPPER(s.name), UPPER(h.ddl_command) COLLATE DATABASE_DEFAULT) > 0 \
             AND s.column_id > (SELECT MAX(column_id) FROM cdc.captured_columns WHERE object_id = {0})",
            instance.id
        ))?;
        Ok(found.get(0).map(String::from))
    }
}
