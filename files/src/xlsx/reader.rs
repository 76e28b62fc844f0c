//! Finds a sheet's cells. Parsing its XML is most of the work, so that has a thread to itself.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxCellReader, XlsxError};
use rowpump_job::{self as job, Error, Result, catch_panic, find_column};
use zip::ZipArchive;

use super::text::{Cell, spell_sheet};
use crate::format::ahead::{Ahead, Supply};
use crate::format::text::{Decoded, Decoding};
use crate::format::{Finding, Input};
use crate::store::{Blob, BlobReader, Entry, Tally};

/// Text comes so slowly from a sheet that a look at its first rows should not wait for more.
pub const CHUNK_BYTES: usize = 64 << 10;
const CELLS_AT_ONCE: usize = 4096;
/// How the names end of the parts that are held in memory, and the most that one may unpack to.
const HELD_PARTS: [&str; 5] = ["sharedstrings.xml", "styles.xml", "theme1.xml", "workbook.xml", ".rels"];
const LARGEST_HELD_PART: u64 = 1 << 30;
const LAST_CELL: (u32, u32) = (1_048_575, 16_383);

struct Workbook {
    entry: Entry,
    contents: Xlsx<BufReader<Seeker>>,
    packed: Arc<Tally>,
}

/// The workbook that was read last. Opening one reads all of its texts, and inference comes back to it several times.
#[derive(Clone, Default)]
pub struct Spare(Arc<Mutex<Option<Workbook>>>);

impl Spare {
    fn replace(&self, workbook: Option<Workbook>) -> Option<Workbook> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), workbook)
    }
}

impl Workbook {
    fn open(file: &Input, blob: &Arc<dyn Blob>) -> Result<Self> {
        if let Some(open) = file.spare.replace(None).filter(|open| open.entry == file.entry) {
            return Ok(open);
        }
        let packed = Tally::new(blob);
        let bytes = |blob| {
            BufReader::with_capacity(
                CHUNK_BYTES,
                Seeker { reader: BlobReader { blob, offset: 0 }, size: file.entry.size },
            )
        };
        let open =
            || check_held_parts(bytes(blob.clone())).and_then(|()| Xlsx::new(bytes(packed.clone())).map_err(failure));
        let contents = catch_panic(open, damaged)?;
        Ok(Self { entry: file.entry.clone(), contents, packed })
    }

    fn spell(&mut self, sheet: &str, supply: &Supply) -> Result<()> {
        let mut reader = self.contents.worksheet_cells_reader(sheet).map_err(failure)?;
        let (sender, batches) = sync_channel::<Result<Vec<Cell>>>(2);
        std::thread::scope(|scope| {
            let speller =
                std::thread::Builder::new().spawn_scoped(scope, || spell_sheet(batches.into_iter(), supply))?;
            if let Err(error) = catch_panic(|| send_cells(&mut reader, &sender), damaged) {
                sender.send(Err(error)).ok();
            }
            drop(sender);
            speller.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// Goes by the sizes that the archive declares, past which nothing is unpacked. What is no archive is left to the
/// library, which can tell a workbook with a password.
fn check_held_parts(bytes: impl Read + Seek) -> Result<()> {
    let Ok(archive) = ZipArchive::new(bytes) else { return Ok(()) };
    for part in (0..archive.len()).filter_map(|index| archive.by_index_data(index).ok()) {
        let name = part.name().unwrap_or_default();
        if part.size() > LARGEST_HELD_PART && HELD_PARTS.iter().any(|ending| name.to_lowercase().ends_with(ending)) {
            let (size, most) = (part.size().div_ceil(1 << 20), LARGEST_HELD_PART >> 20);
            return Err(Error::data(format!(
                "its part {name} would be held in memory, and has {size} MiB where {most} are allowed; save the sheet as CSV"
            )));
        }
    }
    Ok(())
}

struct Seeker {
    reader: BlobReader,
    size: u64,
}

impl Read for Seeker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl Seek for Seeker {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(shift) => self.size.checked_add_signed(shift),
            SeekFrom::Current(shift) => self.reader.offset.checked_add_signed(shift),
        };
        self.reader.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.reader.offset)
    }
}

/// Also says which sheet it is.
pub fn open(source: &job::FileSource, file: &Input, blob: &Arc<dyn Blob>) -> Result<(Decoded, Finding)> {
    let mut workbook = Workbook::open(file, blob).map_err(|error| error.within(&file.name))?;
    let sheets = workbook.contents.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<&str> = sheets.clone().map(|sheet| sheet.name.as_str()).collect();
    let chosen = match &source.file.sheet {
        Some(sheet) => find_column(&sheet.text, &names).map_err(|cause| {
            sheet.at.problem(format!("in {}, {}", file.name, cause.replacen("no column", "no sheet", 1)))
        })?,
        None => sheets.clone().position(|sheet| sheet.visible == SheetVisible::Visible).unwrap_or(0),
    };
    let sheet = names.get(chosen).ok_or_else(|| damaged("it has no sheet").within(&file.name))?.to_string();
    let others = sheets.filter(|other| other.name != sheet && other.visible == SheetVisible::Visible);
    let others: Vec<_> = others.map(|other| format!("`{}`", other.name)).collect();
    let warns = source.file.sheet.is_none() && !others.is_empty();
    let advice =
        if warns { format!(" is read, and not {} (`sheet` chooses one)", others.join(", ")) } else { String::new() };
    let choice = Finding::on(&file.name, format!("the sheet `{sheet}`{advice}"), warns);
    let (decoding, spare) =
        (Decoding { packed: Some(workbook.packed.clone()), ..Decoding::default() }, file.spare.clone());
    let input = Ahead::new(&file.name, move |supply| {
        let spelled = workbook.spell(&sheet, supply);
        spare.replace(Some(workbook));
        spelled
    })?;
    Ok((Decoded { input: Box::new(input), offset: 0, decoding }, choice))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("it cannot be read as an .xlsx workbook, and may be damaged or of another kind: {cause}"))
}

fn failure(error: XlsxError) -> Error {
    match error {
        XlsxError::Io(cause) => cause.downcast().unwrap_or_else(damaged),
        XlsxError::Password => Error::data("it has a password, or is an old .xls file; save it again as a plain .xlsx"),
        other => damaged(other),
    }
}

fn send_cells<'a>(
    reader: &mut XlsxCellReader<'a, BufReader<Seeker>>,
    sender: &SyncSender<Result<Vec<Cell<'a>>>>,
) -> Result<()> {
    let send = |cells| sender.send(Ok(cells)).map_err(|_| Error::cancelled());
    let (mut cells, mut last) = (Vec::new(), None);
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(failure)? {
        let (row, column) = cell.pos;
        if last.replace(cell.pos) >= Some(cell.pos) || row > LAST_CELL.0 || column > LAST_CELL.1 {
            return Err(damaged("its cells are out of order"));
        }
        match cell.value {
            DataRef::Empty if cell.formula.is_none() => {}
            DataRef::Empty => {
                let cell = rust_xlsxwriter::utility::row_col_to_cell(row, column as u16);
                return Err(Error::data(format!(
                    "the formula in {cell} was never calculated; open the workbook and save it"
                )));
            }
            value => cells.push((row, column, value)),
        }
        if cells.len() == CELLS_AT_ONCE {
            send(std::mem::replace(&mut cells, Vec::with_capacity(CELLS_AT_ONCE)))?;
        }
    }
    send(cells)
}
