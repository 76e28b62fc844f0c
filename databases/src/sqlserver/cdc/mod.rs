//! SQL Server's change tables, which its capture job fills from the log. A transaction's place is its commit's LSN.

mod instances;
mod rows;
mod values;

use std::time::{Duration, Instant};

use rowpump_job::{Error, Result, TableName};

use super::SqlServer;
use crate::changes::{Capture, Followed, Log, Lsn, gap};
use crate::column::Column;
use crate::session::{Answer, Fetched, Form, Frozen, Link, Reading};

/// Tables are read one after another, for this many transactions at a time.
const TRANSACTIONS_AT_ONCE: u32 = 10_000;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Even in an idle database, the capture job notes how far it is every five minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(11 * 60);
/// Writers queue behind a lock that is waiting, and one of them must not be a deadlock's victim.
const IMPATIENT: &str = "SET LOCK_TIMEOUT 5000; SET DEADLOCK_PRIORITY LOW";
const START_THE_JOB: &str = "see that SQL Server Agent and the database's capture job are running";

fn spelled(place: Lsn) -> String {
    format!("0x{place:020X}")
}

/// What selects an LSN for [`place`].
fn as_text(lsn: &str) -> String {
    format!("CONVERT(varchar(22), {lsn}, 1)")
}

/// Zeros stand for none.
fn place(answer: &Answer, column: usize) -> Option<Lsn> {
    let digits = answer.get(column)?.trim_start_matches("0x").replace(':', "");
    Lsn::from_str_radix(&digits, 16).ok().filter(|&place| place > 0)
}

impl SqlServer {
    /// A place above all that has committed, captured or not.
    fn end_of_log(&mut self) -> Result<Lsn> {
        let found = self.ask_one("SELECT log_end_lsn FROM sys.dm_db_log_stats(DB_ID())").map_err(Error::from);
        let found = found.and_then(|own| place(&own, 0).ok_or_else(|| Error::environment("the server does not say")));
        let needs = "which needs the primary replica of SQL Server 2016 SP2 or later, and VIEW DATABASE STATE";
        Ok(found.map_err(|error| error.within(format!("cannot learn where the log ends, {needs}")))? + 1)
    }

    /// A place above the next transactions that have been captured, if there are any.
    fn captured_from(&mut self, from: Lsn) -> Result<Option<Lsn>> {
        let last = self.ask_one(&format!(
            "SELECT {} FROM (SELECT TOP ({TRANSACTIONS_AT_ONCE}) start_lsn FROM cdc.lsn_time_mapping \
             WHERE start_lsn >= {} ORDER BY start_lsn) AS captured",
            as_text("MAX(start_lsn)"),
            spelled(from)
        ))?;
        Ok(place(&last, 0).map(|last| last + 1))
    }
}

impl Log for SqlServer {
    /// A database that is restored to an earlier time goes on along another fork.
    fn origin(&mut self) -> Result<String> {
        let found = self.ask_one(
            "SELECT d.is_cdc_enabled, r.recovery_fork_guid FROM sys.databases AS d \
             LEFT JOIN sys.database_recovery_status AS r ON r.database_id = d.database_id WHERE d.name = DB_NAME()",
        )?;
        match found.is_true(0) {
            true => Ok(format!("recovery fork {}", found.text(1))),
            false => Err(Error::environment("the database captures no changes; run EXEC sys.sp_cdc_enable_db")),
        }
    }

    fn examine(&mut self, followed: &mut Followed) -> Result<()> {
        self.origin()?;
        self.check_captured(followed)
    }

    /// It may have been given values before an instance captured it.
    fn may_have_filled(&mut self, _: &Followed, _: &Column) -> Result<bool> {
        Ok(true)
    }

    /// A change table just has fewer rows once it has been cleaned up, and its least LSN is raised before that.
    fn check_reach(&mut self, _: &str, tables: &[(&TableName, Lsn)]) -> Result<()> {
        for &(table, from) in tables {
            if self.instances(table)?.iter().all(|instance| instance.least > from) {
                let from = spelled(from);
                return Err(gap(format!(
                    "the changes of `{table}` from {from} have been cleaned up, or were not captured"
                )));
            }
        }
        Ok(())
    }

    /// What the capture job has not come to is left for the next round.
    fn end(&mut self) -> Result<Lsn> {
        let last = self.ask_one(&format!("SELECT {}", as_text("sys.fn_cdc_get_max_lsn()")))?;
        Ok(place(&last, 0).map_or(0, |last| last + 1))
    }

    /// While nobody can change the tables, they are as at the log's end, however far behind the capture job is.
    fn freeze_at(&mut self, tables: &[TableName], readers: usize) -> Result<(Frozen, Lsn)> {
        let mut holder = self.allows_snapshots()?.then(|| Self::connect(&self.server)).transpose()?;
        if let Some(holder) = &mut holder {
            holder.run(IMPATIENT)?;
            holder.begin_reading(tables, false)?;
        }
        let frozen = (self.freeze(tables, readers)?, self.end_of_log()?);
        // This fails if the locks have been lost meanwhile.
        holder.map_or(Ok(()), |mut holder| holder.run("ROLLBACK"))?;
        Ok(frozen)
    }

    fn read(&mut self, _: &str, capture: &mut Capture) -> Result<()> {
        let (mut from, mut heard) = (capture.from, Instant::now());
        while capture.reach(from)? {
            let is_due = from < capture.until;
            let Some(captured) = self.captured_from(from)? else {
                if is_due && heard.elapsed() > LONGEST_SILENCE {
                    return Err(Error::environment(format!("changes are not being captured; {START_THE_JOB}")));
                }
                std::thread::sleep(LOOK_EVERY);
                continue;
            };
            let until = if is_due { captured.min(capture.until) } else { captured };
            (0..capture.tables.len()).try_for_each(|table| rows::read(self, table, from..until, capture))?;
            (from, heard) = (until, Instant::now());
        }
        Ok(())
    }

    fn decode(&mut self, columns: &[(Column, Form)], rows: &mut [&[u8]]) -> Result<Vec<Fetched>> {
        columns.iter().map(|(column, form)| values::take_column(column, *form, rows)).collect()
    }

    fn locate(&mut self, place: Lsn) -> Result<(String, Option<u64>)> {
        Ok((spelled(place), None))
    }
}
