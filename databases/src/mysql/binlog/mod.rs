//! The binary log of MySQL and MariaDB, read as a replica would. The server keeps nothing for a job.

mod checks;
mod dump;
mod effect;
mod events;
mod files;
mod json;
mod kinds;
mod pending;
mod rows;
mod tokens;
mod values;
mod watch;

use std::collections::HashMap;
use std::time::Duration;

use rowpump_job::{Error, Result, TableName};

use self::dump::Dump;
use self::effect::Effect;
use self::files::Place;
use self::kinds::{Kind, Statement};
use super::MySql;
use super::read::LOCK_PATIENCE;
use crate::changes::{Capture, Followed, Log, Lsn, gap};
use crate::column::{Column, Filling};
use crate::session::{Fetched, Form, Frozen, Link, Reading};

/// Each waits longer than the last, and then leaves the writers alone for as long.
const TRIES_TO_LOCK: u32 = 10;

/// What a session has learned of the log.
#[derive(Default)]
pub struct Memory {
    /// By the number of their file.
    stamps: HashMap<u32, u16>,
    /// One that was opened for its stamp, and can still be read.
    dump: Option<Dump>,
}

fn damaged<E>(_: E) -> Error {
    Error::environment("the server has sent an event that rowpump cannot read")
}

impl MySql {
    /// MariaDB knows where in the log its snapshots are.
    fn place_of_snapshot(&mut self) -> Result<Place> {
        let mut last = None;
        // Sessions that ask at the same instant can get each other's answers.
        loop {
            let found = self.ask("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")?;
            let [file, offset] = &found[..] else { return Err(damaged(())) };
            let now = (file.text(1), offset.number(1).ok_or(()).map_err(damaged)?);
            if last.as_ref() == Some(&now) {
                return self.place_in(&now.0, now.1);
            }
            last = Some(now);
        }
    }

    /// The rows of an XA transaction are logged when it is prepared, and only a lock waits for its commit.
    fn has_had_xa(&mut self) -> Result<bool> {
        let is_any_prepared = !self.ask("XA RECOVER")?.is_empty();
        Ok(is_any_prepared || self.ask_one("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")?.get(1) != Some("0"))
    }

    /// While nobody can change the tables, they are as at the log's end.
    fn freeze_locked(&mut self, tables: &[TableName], readers: usize) -> Result<(Frozen, Lsn)> {
        for patience in (1..=TRIES_TO_LOCK).map(|tries| LOCK_PATIENCE * tries) {
            let held = self.hold_still(tables, readers.saturating_sub(1), patience);
            if let Some(held) = held.map_err(|error| error.within("cannot lock the tables for their copy"))? {
                let (file, offset) = self.last_file()?;
                return Ok((self.begin_with(tables, Some(held))?, self.place_in(&file, offset)?.into()));
            }
            std::thread::sleep(patience);
        }
        let longest: Duration = LOCK_PATIENCE * TRIES_TO_LOCK;
        Err(Error::passing(format!("the tables cannot be copied while others write to them for over {longest:?}")))
    }
}

impl Log for MySql {
    fn origin(&mut self) -> Result<String> {
        self.check_settings()
    }

    fn examine(&mut self, followed: &mut Followed) -> Result<()> {
        self.check_table(&mut followed.table)
    }

    /// Its default may have been dropped since, so the statement that added it is looked for.
    fn may_have_filled(&mut self, followed: &Followed, column: &Column) -> Result<bool> {
        let from = followed.from().filter(|_| !column.is_required && column.filling != Filling::Computed);
        let (Some(from), end) = (from, self.end()?) else { return Ok(true) };
        let mut dump = self.dump_from(from.into())?;
        while Lsn::from(dump.place) < end {
            if let Some(event) = dump.next()?
                && let Kind::Statement = Kind::of(&event)?
                && let Effect::Extends { table, columns, has_default, .. } = Statement::of(&event)?.effect
                && table == followed.table.name
                && columns.contains(&column.name)
            {
                return Ok(has_default);
            }
        }
        Ok(true)
    }

    fn check_reach(&mut self, _: &str, tables: &[(&TableName, Lsn)]) -> Result<()> {
        let (files, mut places) = (self.files()?, tables.iter().map(|&(_, place)| place).collect::<Vec<_>>());
        places.sort_unstable();
        places.dedup();
        for place in places.into_iter().map(Place::from) {
            let Some(file) = files.iter().find(|file| file.number == place.file) else {
                return Err(gap(format!("the server no longer has file {} of its log", place.file)));
            };
            if file.bytes < place.offset || self.place_in(&file.name, place.offset)? != place {
                return Err(gap(format!("{} is not the file that was read; the log has been reset", file.name)));
            }
        }
        Ok(())
    }

    fn end(&mut self) -> Result<Lsn> {
        let (file, offset) = self.last_file()?;
        self.place_in(&file, offset).map(Lsn::from)
    }

    fn freeze_at(&mut self, tables: &[TableName], readers: usize) -> Result<(Frozen, Lsn)> {
        if self.is_mariadb {
            let (frozen, place) = (self.freeze(tables, readers)?, self.place_of_snapshot()?);
            if !self.has_had_xa()? {
                return Ok((frozen, place.into()));
            }
            self.run("ROLLBACK")?;
        }
        self.freeze_locked(tables, readers)
    }

    fn read(&mut self, _: &str, capture: &mut Capture) -> Result<()> {
        if !capture.reach(capture.from)? {
            return Ok(());
        }
        let dump = self.dump_from(capture.from.into())?;
        events::read(self, dump, capture)
    }

    fn decode(&mut self, columns: &[(Column, Form)], rows: &mut [&[u8]]) -> Result<Vec<Fetched>> {
        columns.iter().map(|(column, form)| values::take_column(self, column, *form, rows)).collect()
    }

    fn locate(&mut self, place: Lsn) -> Result<(String, Option<u64>)> {
        let (Place { file: number, offset, .. }, files) = (place.into(), self.files()?);
        let Some(at) = files.iter().position(|file| file.number == number) else {
            return Ok((format!("{number:06}:{offset}"), None));
        };
        let behind = files[at..].iter().map(|file| file.bytes).sum::<u64>().checked_sub(offset);
        Ok((format!("{}:{offset}", files[at].name), behind))
    }
}
