//! Reading from MySQL, whose snapshots cannot be shared.

use std::collections::BTreeSet;
use std::time::Duration;

use mysql_async::Value;
use mysql_async::prelude::Queryable;
use rowpump_job::{Error, ErrorKind, Result, TableName};

use super::decode::Decoder;
use super::{DIALECT, MySql};
use crate::changes::Log;
use crate::session::{BATCH_BYTES, BATCH_ROWS, Fetched, Frozen, Link, Reading, Select, Session};

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
/// Writers queue behind a lock that is waiting, so this is how long they can be held up.
pub const LOCK_PATIENCE: Duration = Duration::from_millis(100);
/// The least that every server takes.
const IMPATIENT: &str = "SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1";
const INTERRUPTED: u16 = 1317;

/// A session that keeps anybody from changing some tables until it is dropped, and those that may begin meanwhile.
type Held = (MySql, Vec<MySql>);

fn quoted(tables: &[TableName]) -> Vec<String> {
    tables.iter().map(|table| DIALECT.table(table)).collect::<BTreeSet<_>>().into_iter().collect()
}

impl MySql {
    /// `None` if others are in the way.
    pub(super) fn hold_still(
        &mut self,
        tables: &[TableName],
        count: usize,
        patience: Duration,
    ) -> Result<Option<Held>> {
        let (mut holder, mut companions) = (self.companion()?, Vec::new());
        companions.extend((0..count).map_while(|_| self.companion().ok()));
        // InnoDB knows of the locks only in a transaction.
        let sql = format!("{IMPATIENT}, autocommit = 0; LOCK TABLES {} READ", quoted(tables).join(" READ, "));
        let locked = holder
            .connection
            .wait(async |client| tokio::time::timeout(patience, client.query_drop(sql)).await.ok().transpose());
        match locked.map_err(Error::from) {
            Ok(Some(())) => Ok(Some((holder, companions))),
            Err(error) if error.kind != ErrorKind::Passing => Err(error),
            _ => {
                self.run(&format!("KILL {}", holder.connection.id)).ok();
                Ok(None)
            }
        }
    }

    /// Transactions that begin while nobody can change the tables see the same rows in them.
    pub(super) fn begin_with(&mut self, tables: &[TableName], held: Option<Held>) -> Result<Frozen> {
        let tables = quoted(tables);
        let (holder, mut companions) = held.map_or((None, Vec::new()), |(holder, own)| (Some(holder), own));
        self.run(BEGIN)?;
        companions.retain_mut(|companion| companion.run(BEGIN).is_ok());
        if holder.is_some_and(|mut holder| holder.run("UNLOCK TABLES").is_err()) {
            companions.clear();
        }
        // Each keeps the tables from being altered or emptied. A session that came to one later could wait for ever,
        // behind a statement that waits for the others.
        let opening: String = tables.iter().map(|table| format!("; SELECT 1 FROM {table} LIMIT 0")).collect();
        for table in &tables {
            // One that cannot be read is for its source to report.
            self.run(&format!("SELECT 1 FROM {table} LIMIT 0")).ok();
        }
        companions.retain_mut(|companion| companion.run(&format!("{IMPATIENT}{opening}")).is_ok());
        Ok(Frozen::Private(companions.into_iter().map(|own| Box::new(own) as Box<dyn Session>).collect()))
    }
}

impl Reading for MySql {
    fn freeze(&mut self, tables: &[TableName], readers: usize) -> Result<Frozen> {
        let is_shared = readers > 1 && !tables.is_empty();
        let held = is_shared.then(|| self.hold_still(tables, readers - 1, LOCK_PATIENCE).ok().flatten());
        self.begin_with(tables, held.flatten())
    }

    fn log(&mut self) -> Option<&mut dyn Log> {
        Some(self)
    }

    fn freezes_by_table(&self) -> bool {
        true
    }

    /// Only the binary protocol has all the digits of a FLOAT.
    fn read(&mut self, select: &Select, emit: &mut dyn FnMut(Vec<Fetched>) -> bool) -> Result<()> {
        let sql = select.bare.clone().unwrap_or_else(|| select.sql(&DIALECT, |_, _, name| name));
        let mut decoders: Vec<Decoder> =
            select.columns.iter().map(|(column, form)| Decoder::new(column, *form)).collect();
        self.run("SET SESSION TRANSACTION READ ONLY")?;
        let is_cut_short = self.connection.wait(async |client| {
            let (mut results, mut rows, mut bytes) = (client.exec_iter(sql, ()).await?, 0, 0);
            if results.columns_ref().len() != decoders.len() {
                return Ok(Err(Error::environment("the rows are not as they were described; has the table changed?")));
            }
            loop {
                let row = results.next().await?;
                let is_last = row.is_none();
                if let Some(row) = row {
                    for (decoder, value) in decoders.iter_mut().zip(row.unwrap_raw()) {
                        bytes += decoder.push(rows, value.unwrap_or(Value::NULL));
                    }
                    rows += 1;
                }
                if is_last || rows == BATCH_ROWS || bytes >= BATCH_BYTES {
                    let batch = decoders.iter_mut().map(Decoder::finish).collect::<Result<_>>();
                    match batch.map(|batch| rows == 0 || emit(batch)) {
                        Ok(true) if !is_last => (rows, bytes) = (0, 0),
                        ended => return Ok(ended.map(|_| !is_last)),
                    }
                }
            }
        })??;
        if is_cut_short { self.skip_the_rest() } else { Ok(()) }
    }
}

impl MySql {
    /// Only another session can stop a result. The transaction goes on.
    fn skip_the_rest(&mut self) -> Result<()> {
        if let Ok(mut other) = self.companion() {
            other.run(&format!("KILL QUERY {}", self.connection.id)).ok();
        }
        Ok(self.connection.wait(async |client| match client.ping().await {
            Err(mysql_async::Error::Server(error)) if error.code == INTERRUPTED => Ok(()),
            other => other,
        })?)
    }
}
