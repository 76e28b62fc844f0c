//! What a server and a table must be like for the log to tell all that happens.

use std::collections::HashMap;

use rowpump_job::{Error, Result};

use super::tokens::{self, Quoting, Token};
use crate::column::{Column, Table};
use crate::mysql::types::Declared;
use crate::mysql::{DIALECT, MySql};
use crate::session::Link;

/// Each with the value that it must have, if the server has it at all.
const REQUIRED: [(&str, &str); 4] =
    [("log_bin", "ON"), ("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_value_options", "")];

impl MySql {
    /// Returns what tells the server from others.
    pub(super) fn check_settings(&mut self) -> Result<String> {
        let settings = self.ask(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image', \
             'binlog_row_value_options', 'log_slave_updates', 'log_replica_updates', 'wsrep_on', 'server_id', 'server_uuid')",
        )?;
        let settings: HashMap<_, _> = settings.iter().filter_map(|own| own.get(0).zip(own.get(1))).collect();
        let lacking = |name: &str, value: &str| {
            let how =
                if name.starts_with("log_") { "a restart of the server" } else { "new sessions for all who write" };
            Err(Error::environment(format!("reading the log needs `{name} = '{value}'`, and then {how}")))
        };
        for (name, value) in REQUIRED {
            // MariaDB's FULL_NODUP is another matter.
            if settings.get(name).is_some_and(|own| *own != value) {
                return lacking(name, value);
            }
        }
        let relays = ["log_replica_updates", "log_slave_updates"].into_iter().find(|own| settings.contains_key(own));
        if let Some(name) = relays.filter(|name| settings[name] != "ON")
            && (settings.get("wsrep_on") == Some(&"ON") || self.is_replica()?)
        {
            return lacking(name, "ON");
        }
        self.last_file()?;
        Ok(format!("server {}", settings.get("server_uuid").or(settings.get("server_id")).unwrap_or(&"")))
    }

    fn is_replica(&mut self) -> Result<bool> {
        Ok(match self.is_mariadb {
            true => self.ask_one("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?.number::<u32>(1) > Some(0),
            false => !self.ask("SHOW REPLICA STATUS")?.is_empty(),
        })
    }

    /// Since version 9.6, MySQL logs what its foreign keys do to rows.
    pub(super) fn logs_cascades(&mut self) -> Result<bool> {
        Ok(self.ask_one("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'")?.get(1) == Some("OFF"))
    }

    /// Unlike `information_schema`, this shows foreign keys to a user who may only read.
    pub(super) fn definition(&mut self, table: &Table) -> Result<Vec<Token>> {
        let created = self.ask_one(&format!("SHOW CREATE TABLE {}", DIALECT.table(&table.name)))?;
        Ok(tokens::of(&created.text(1), Quoting::default()))
    }

    /// Also gives enums and sets their labels.
    pub(super) fn check_table(&mut self, table: &mut Table) -> Result<()> {
        let (definition, name) = (self.definition(table)?, DIALECT.table(&table.name));
        let marked = |mark: &str| table.columns.iter().find(|own| own.declared.contains(mark) && !has_labels(own));
        let cause = if !tokens::has(&definition, &["ENGINE", "=", "InnoDB"]) {
            "it is not an InnoDB table, and so no copy of it is at one place in the log".into()
        } else if tokens::has(&definition, &["WITH", "SYSTEM", "VERSIONING"]) {
            "the log has the history of a system-versioned table among its rows".into()
        } else if tokens::cascades(&definition) && !self.logs_cascades()? {
            "the log leaves out what its foreign keys do ON DELETE or ON UPDATE; make them RESTRICT".into()
        } else if let Some(column) = marked("COMPRESSED") {
            format!("its column `{}` is COMPRESSED", column.name)
        } else if let Some(column) = marked("/* mariadb-5.3 */").or(marked("/* 5.5 binary format */")) {
            format!("its column `{}` is stored in an old way; run ALTER TABLE {name} FORCE", column.name)
        } else {
            for column in table.columns.iter_mut().filter(|column| has_labels(column)) {
                column.labels = self.labels(&name, column)?;
            }
            return Ok(());
        };
        Err(Error::environment(format!("cannot read the log of `{}`, since {cause}", table.name)))
    }

    /// The catalog shows `?` for any character beyond three bytes, and then only a column can tell.
    fn labels(&mut self, table: &str, column: &Column) -> Result<Vec<String>> {
        let declared = tokens::of(&column.declared, Quoting::default());
        let shown = declared.into_iter().filter_map(|own| if let Token::Text(text) = own { Some(text) } else { None });
        let shown: Vec<String> = shown.collect();
        if !shown.iter().any(|label| label.contains('?')) {
            return Ok(shown);
        }
        let is_set = Declared::of(column).name == "set";
        let numbers = (0..shown.len() as u64).map(|at| format!("({})", if is_set { 1 << at } else { at + 1 }));
        let exact = self.companion()?.ask(&format!(
            "CREATE TEMPORARY TABLE rowpump_labels SELECT {} AS label FROM {table} LIMIT 0; \
             INSERT INTO rowpump_labels VALUES {}; SELECT label FROM rowpump_labels ORDER BY label",
            DIALECT.quote(&column.name),
            numbers.collect::<Vec<_>>().join(", ")
        ));
        let within = format!("cannot make a temporary table to learn the labels of `{}`", column.name);
        Ok(exact.map_err(|failure| Error::from(failure).within(within))?.iter().map(|own| own.text(0)).collect())
    }
}

fn has_labels(column: &Column) -> bool {
    matches!(Declared::of(column).name, "enum" | "set")
}
