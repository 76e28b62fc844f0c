//! One table's share of a round: its changes, and then its rows if it is to be copied.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int32Array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use rowpump_connector::changes::{self, INSERT, UPDATE};
use rowpump_connector::{self as connector, Bookmark, Description, Outset, Scan, Split, pack, schema, unpack};
use rowpump_job::{Cdc, Error, Result};
use serde::{Deserialize, Serialize};

use super::position::Position;
use super::round::Ticket;
use super::spool::ten_bytes;
use super::{Followed, Lsn, Spool, log_of};
use crate::column::{Column, Kind};
use crate::session::{Fetched, Form, Select};
use crate::snapshot::{self, Lease};
use crate::source::batch::Shaping;
use crate::source::reader::{Emit, Reader};
use crate::source::{self, Part, splits};

/// How many of the layout's columns come before the table's.
const CONTROL_COLUMNS: usize = 4;
const LEAST_BYTES_IN_A_SPLIT: u64 = 4 << 20;

pub struct Source {
    pub table: source::Source,
    pub cdc: Cdc,
}

#[derive(Serialize, Deserialize)]
struct Layout {
    table: source::Layout,
    /// The positions of the columns that it has gained.
    added: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
enum Share {
    /// A table of the spool, and some of its blocks.
    Blocks(usize, Range<usize>),
    /// Rows of the table, with this operation.
    Rows(i32),
}

/// Copied rows stand after all that the snapshot has seen, and before all that it has not.
pub fn place_of_copy(snapshot: Lsn) -> (Lsn, Lsn) {
    (snapshot.saturating_sub(1), Lsn::MAX)
}

impl Source {
    /// `None` when the job is only looked over or rehearsed. The source then gives its table's rows.
    fn ticket(&self) -> Option<Ticket> {
        serde_json::from_str(self.table.outset.snapshot.as_ref()?).ok()
    }

    fn spool(&self) -> Result<Option<Arc<Spool>>> {
        let name = self.ticket().and_then(|ticket| ticket.spool);
        name.map(|name| self.table.databases.spools.find(&name).ok_or_else(snapshot::lost)).transpose()
    }

    fn lease_for_copying(&self) -> Result<Lease> {
        let snapshot = self.ticket().map_or(self.table.outset.snapshot.clone(), |ticket| ticket.copy);
        source::Source { outset: Outset { snapshot, ..Outset::default() }, ..self.table.clone() }.lease()
    }

    fn spooled_shares(&self, spool: &Spool, table: usize, threads: usize) -> Vec<(Share, Part)> {
        let blocks = &spool.blocks[table];
        let size = |blocks: &[Range<u64>]| blocks.iter().map(|block| block.end - block.start).sum::<u64>();
        let each = (size(blocks) / (4 * threads.max(1) as u64)).max(LEAST_BYTES_IN_A_SPLIT);
        let count = size(blocks).div_ceil(self.table.databases.split_bytes.unwrap_or(each).max(1));
        let step = blocks.len().div_ceil(count.max(1) as usize).max(1);
        let share = |(number, own): (usize, &[Range<u64>])| {
            let label = format!("the log of {} (part {})", self.table.spec, number + 1);
            let blocks = number * step..number * step + own.len();
            (Share::Blocks(table, blocks), Part { label, size: size(own), ..Part::default() })
        };
        blocks.chunks(step).enumerate().map(share).collect()
    }

    /// All of the table's rows as inserts, or else as updates those that have a value in a `filled` column. Also
    /// returns what to read them from.
    fn copied_shares(
        &self,
        followed: &Followed,
        filled: &[String],
        threads: usize,
    ) -> Result<(String, Vec<(Share, Part)>)> {
        self.lease_for_copying()?.with(|session| {
            let (mut table, label) = (followed.table.clone(), self.table.spec.to_string());
            let from = session.survey(&mut table, true)?;
            let has_value = filled.iter().map(|name| format!("{} IS NOT NULL", session.dialect().quote(name)));
            let has_value = has_value.reduce(|any, next| format!("{any} OR {next}"));
            let share = |mut part: Part| {
                let conditions = part.condition.iter().chain(&has_value).map(|own| format!("({own})"));
                part.condition = conditions.reduce(|all, next| format!("{all} AND {next}"));
                (Share::Rows(if filled.is_empty() { INSERT } else { UPDATE }), part)
            };
            let parts = splits::of(session, &table, &label, self.table.databases.split_bytes, threads)?;
            Ok((from, parts.into_iter().map(share).collect()))
        })
    }

    fn fetch_blocks(
        &self,
        table: usize,
        blocks: Range<usize>,
        select: Select,
    ) -> Result<impl FnOnce(Emit) -> Result<()> + use<>> {
        let spool = self.spool()?.ok_or_else(snapshot::lost)?;
        let source::Source { databases, spec, .. } = self.table.clone();
        Ok(move |emit: Emit| {
            databases.look(&spec.connection, |session| {
                let log = log_of(session.ok_or_else(snapshot::lost)?)?;
                for block in &spool.blocks[table][blocks] {
                    let mut control = spool.block(block)?;
                    let encoded = control.pop().ok_or_else(|| Error::internal("a block has no rows"))?;
                    let mut rows: Vec<&[u8]> = encoded.as_binary::<i32>().iter().flatten().collect();
                    if !emit(around(control, log.decode(&select.columns, &mut rows)?)) {
                        break;
                    }
                }
                Ok(())
            })
        })
    }

    fn fetch_rows(&self, operation: i32, select: Select) -> Result<impl FnOnce(Emit) -> Result<()> + use<>> {
        let (lsn, sequence) = place_of_copy(self.ticket().and_then(|ticket| ticket.next.lsn).unwrap_or(0));
        let (lease, mut mask) = (self.lease_for_copying()?, Vec::new());
        changes::write_mask(select.columns.len(), |_| true, &mut mask);
        let control = move |count: usize| -> Vec<ArrayRef> {
            let same = |bytes: &[u8]| Arc::new(BinaryArray::new_repeated(bytes, count));
            let (operations, lacks) = (Int32Array::from_value(operation, count), BinaryArray::new_null(count));
            vec![same(&ten_bytes(lsn)), same(&ten_bytes(sequence)), Arc::new(operations), same(&mask), Arc::new(lacks)]
        };
        Ok(move |emit: Emit| {
            let count = |columns: &[Fetched]| columns.first().map_or(0, |first| first.values.len());
            lease.with(|session| session.read(&select, &mut |columns| emit(around(control(count(&columns)), columns))))
        })
    }
}

/// The table's columns, in the layout of changes.
fn around(control: Vec<ArrayRef>, table: Vec<Fetched>) -> Vec<Fetched> {
    let mut columns: Vec<Fetched> = control.into_iter().map(|values| Fetched { values, odd: Vec::new() }).collect();
    columns.splice(CONTROL_COLUMNS..CONTROL_COLUMNS, table);
    columns
}

impl connector::Source for Source {
    fn describe(&self, threads: usize) -> Result<Description> {
        let (ticket, spool, spec) = (self.ticket(), self.spool()?, &self.table.spec);
        let position = Position::decode(self.table.outset.position()?.as_deref())?;
        let (followed, filled, mut shares) = match &spool {
            Some(spool) => {
                let table = spool.tables.iter().position(|own| own.source == (spec.at, spec.to_string()));
                let table = table.ok_or_else(|| Error::internal("a table's log has not been read"))?;
                (spool.tables[table].clone(), &spool.filled[table][..], self.spooled_shares(spool, table, threads))
            }
            None => {
                let found = self.lease_for_copying()?.with(|session| {
                    log_of(session)?.origin()?;
                    Followed::find(session, spec, &self.cdc, None)
                });
                (found?, &[][..], Vec::new())
            }
        };
        if ticket.is_some() && followed.position != position {
            return Err(Bookmark::overtaken());
        }
        let mut from = String::new();
        if !filled.is_empty() || (followed.from().is_none() && (self.cdc.initial_load || ticket.is_none())) {
            let copied;
            (from, copied) = self.copied_shares(&followed, filled, threads)?;
            shares.extend(copied);
        }
        let columns = followed.table.columns.iter().map(|own| Column { is_required: false, ..own.clone() });
        let table = source::Layout {
            database: followed.database.into(),
            columns: columns.collect(),
            key: followed.table.key.clone(),
            from,
            query: None,
            condition: None,
        };
        let added = (0..table.columns.len()).filter(|&at| followed.is_added(&table.columns[at])).collect();
        let split = |share: (Share, Part)| {
            Ok(Split { bytes: pack(&share)?, label: share.1.label, size: share.1.size, continues: false })
        };
        Ok(Description {
            layout: pack(&Layout { table, added })?,
            version: String::new(),
            splits: shares.into_iter().map(split).collect::<Result<_>>()?,
            advance: ticket.map(|ticket| pack(&followed.position_at(ticket.next))).transpose()?,
            notes: followed.notes,
        })
    }

    fn version(&self) -> Result<String> {
        self.table.version()
    }

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef> {
        let Layout { table, added } = unpack(layout)?;
        let fields = self.table.fields(&table)?.into_iter().enumerate().map(|(at, (mut field, _))| {
            field.metadata_mut().extend(added.contains(&at).then(|| (schema::ADDED.into(), String::new())));
            field
        });
        Ok(Arc::new(Schema::new(changes::layout(fields))))
    }

    fn widen(&self, layout: &[u8], widenings: &[Vec<u8>]) -> Result<Vec<u8>> {
        self.table.widen(layout, widenings)
    }

    fn read(&self, mut scan: Scan) -> Result<Box<dyn connector::Reader>> {
        let (Layout { table, .. }, (share, part)): (_, (Share, Part)) = (unpack(scan.layout)?, unpack(scan.split)?);
        (scan.verbatim, scan.unused) = (scan.verbatim.iter().skip(CONTROL_COLUMNS).copied().collect(), Vec::new());
        let (select, own) = self.table.selection(&table, &part, &scan)?;
        let plain = |field: Field| {
            let column = Column { kind: Kind::of(&field), ..Column::default() };
            Shaping::new(&column, field, None, Form::Typed, true)
        };
        let mut shapings: Vec<Shaping> = changes::layout(std::iter::empty()).into_iter().map(plain).collect();
        shapings.splice(CONTROL_COLUMNS..CONTROL_COLUMNS, own);
        Ok(Box::new(match share {
            Share::Blocks(table, blocks) => {
                Reader::start(self.fetch_blocks(table, blocks, select)?, shapings, None, part, scan.rows)?
            }
            Share::Rows(operation) => {
                Reader::start(self.fetch_rows(operation, select)?, shapings, None, part, scan.rows)?
            }
        }))
    }

    fn next_position(&self, _: &[u8], advance: &[u8]) -> Result<String> {
        unpack::<Position>(advance)?.encode()
    }
}
