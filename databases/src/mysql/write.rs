//! Writing to MySQL.

use arrow::array::RecordBatch;
use rowpump_connector::Bookmark;
use rowpump_job::{Error, Result, TableName, Type};

use super::catalog::is_of;
use super::types::{self, COLLATE, Declared};
use super::{DIALECT, MySql, literal};
use crate::column::{Column, Kind};
use crate::session::{Catalog, Failure, Link, Merge, Outcome, Statement, Writing};

/// A job that replaces a table waits this long for another that does.
const REPLACE_SECONDS: u32 = 7 * 24 * 3600;

impl MySql {
    /// The collation in which only the same text is equal, trailing spaces included.
    fn exact_collation(&self) -> &'static str {
        if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" }
    }
}

impl Writing for MySql {
    fn type_for(&mut self, column: &Column, is_key: bool) -> Result<String> {
        let (declared, exact) = (&column.declared, self.exact_collation());
        let is_mariadbs = matches!(column.kind, Kind::Plain(Type::Uuid) | Kind::Other);
        if declared.is_empty()
            || (is_mariadbs && !self.is_mariadb)
            || (column.kind == Kind::Plain(Type::Json) && self.is_mariadb)
        {
            return Ok(types::type_for(column, exact, self.is_mariadb));
        }
        if Declared::of(column).name == "timestamp" {
            // Otherwise it would be NOT NULL, and take the time of each update. Older servers do not allow this.
            self.run("SET explicit_defaults_for_timestamp = 1").ok();
            return Ok(format!("{declared}{}", if column.is_required || is_key { "" } else { " NULL" }));
        }
        // MySQL and MariaDB each lack some of the other's.
        let Some((bare, collation)) = declared.rsplit_once(COLLATE) else { return Ok(declared.clone()) };
        let character_set = collation.split('_').next().unwrap_or_default();
        let is_known = self.run(&format!("DO convert('' USING {character_set}){COLLATE}{collation}")).is_ok();
        Ok(if is_known { declared.clone() } else { format!("{bare}{COLLATE}{exact}") })
    }

    fn fit(&mut self, columns: &mut [Column], key: &[usize]) {
        types::fit_key(columns, key);
        types::fit_row(columns, key);
        // Otherwise a table is refused for the longest row that it could have. MySQL asks for a privilege.
        self.run("SET innodb_strict_mode = 0").ok();
    }

    fn check_destination(&mut self, table: &TableName) -> Result<()> {
        let lacking = self.ask_one(&format!(
            "SELECT engine FROM information_schema.tables WHERE {} \
             AND engine IN (SELECT engine FROM information_schema.engines WHERE savepoints = 'NO')",
            is_of(table)
        ))?;
        lacking.get(0).map_or(Ok(()), |engine| {
            Err(Error::invalid(format!(
                "`{table}` is a {engine} table, so a job that fails could not take its rows back; \
                 run `ALTER TABLE {} ENGINE = InnoDB`",
                table.name
            )))
        })
    }

    /// Asking for one that exists takes a privilege too.
    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self
            .ask(&format!("SELECT 1 FROM information_schema.schemata WHERE schema_name = {}", literal(name)))?
            .is_empty()
        {
            self.run(&format!("CREATE DATABASE IF NOT EXISTS {}", DIALECT.quote(name)))?;
        }
        Ok(())
    }

    fn clear(&mut self, tables: &[&TableName], _: bool) -> Result<()> {
        let quoted: Vec<String> = tables.iter().map(|table| DIALECT.table(table)).collect();
        // Without these, a job that replaces the same table at the same time could leave its rows too.
        let mut locks: Vec<String> =
            quoted.iter().map(|table| format!("rowpump replaces {}", Bookmark::id(table))).collect();
        locks.sort();
        for lock in locks {
            if !self.lock(&lock, REPLACE_SECONDS)? {
                return Err(Error::passing("another job is replacing the table"));
            }
        }
        // Foreign keys are checked row by row, which rows that refer to each other cannot pass.
        let place = |table: &TableName| tables.iter().position(|own| *own == table);
        let is_knot = |(child, parent): &(_, _)| place(parent).is_some() && place(child) >= place(parent);
        let checks = u8::from(!self.references()?.iter().any(is_knot));
        let deletions: String = quoted.iter().map(|table| format!("DELETE FROM {table};")).collect();
        Ok(self.run(&format!("SET foreign_key_checks = {checks}; {deletions} SET foreign_key_checks = 1"))?)
    }

    fn insert(&mut self, table: &str, columns: &[Column], rows: &RecordBatch) -> Outcome<()> {
        self.add_rows(table, columns, rows)
    }

    fn merge(&mut self, merge: &Merge) -> Outcome<()> {
        let (Merge { table, temporary, .. }, condition) = (merge, merge.condition(&DIALECT));
        let changes: Vec<String> =
            merge.changed(&DIALECT).iter().map(|name| format!("{table}.{name} = staged.{name}")).collect();
        if !changes.is_empty() {
            self.run(&format!("UPDATE {table} JOIN {temporary} AS staged ON {condition} SET {}", changes.join(", ")))?;
        }
        if let Err(failure) = self.run(&merge.insert(&DIALECT, "")) {
            // A column that has no default is refused even when no row is new.
            let new = format!(
                "SELECT 1 FROM {temporary} AS staged WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})"
            );
            if matches!(failure, Failure::Other(_)) || !self.ask(&format!("{new} LIMIT 1"))?.is_empty() {
                return Err(failure);
            }
        }
        Ok(())
    }

    fn delete(&mut self, merge: &Merge) -> Outcome<()> {
        let (Merge { table, temporary, .. }, condition) = (merge, merge.condition(&DIALECT));
        self.run(&format!("DELETE {table} FROM {table} JOIN {temporary} AS staged ON {condition}"))
    }

    fn empty_temporary(&mut self, Merge { table, temporary, columns, .. }: &Merge) -> Outcome<()> {
        // TRUNCATE would commit, and deleted rows stay in the way of each scan until the transaction ends.
        self.run(&format!(
            "DROP TEMPORARY TABLE {temporary}; CREATE TEMPORARY TABLE {temporary} AS SELECT {} FROM {table} WHERE 1 = 0",
            DIALECT.list(*columns)
        ))
    }

    fn execute(&mut self, statements: &[Option<Statement>], choices: &[u8], rows: &RecordBatch) -> Outcome<()> {
        self.run_queries(statements, choices, rows)
    }
}
