//! Finds the header below a title, or below the details of an export.

use rowpump_job::CsvOptions;

use super::blocks::Blocks;
use super::detection::Customs;
use super::index::Row;

/// In rows that are not empty.
pub const LONGEST_TITLE: usize = 20;
const ROWS_COMPARED: usize = 20;

/// The place of the header among the block's rows, which is not 0 only if a table plainly begins further down:
/// each row above is narrower or at least half empty, the header has no number or date, and either a column of
/// values lies under it or an empty line parts it from a lone title.
pub fn header_position(blocks: &Blocks, quote: Option<u8>) -> usize {
    let index = &blocks.index;
    let text = |row: &Row, field| blocks.glimpse(row, field, quote);
    let filled = |row: &Row| {
        let is_filled = |(start, end): (usize, usize)| start < end && blocks.bytes[start..end] != *b"\"\"";
        (0..row.fields).filter(|&field| is_filled(index.field(row, field))).count()
    };
    let rows = index.rows.iter().enumerate().map(|(position, row)| (position, row, filled(row)));
    let rows: Vec<_> = rows.filter(|&(.., filled)| filled > 0).take(LONGEST_TITLE + 1 + ROWS_COMPARED).collect();
    let customs = Customs::new(&CsvOptions::default(), false, [].into_iter());
    let is_header = |&candidate: &usize| {
        let (above, (position, header, names), below) = (&rows[..candidate], rows[candidate], &rows[candidate + 1..]);
        let table =
            || below.iter().take(ROWS_COMPARED).map(|&(_, row, _)| row).filter(|row| row.fields == header.fields);
        let has_values = |field| {
            let mut values = table().map(|row| text(row, field)).filter(|text| !text.is_empty()).peekable();
            !text(header, field).is_empty() && values.peek().is_some() && values.all(|text| customs.is_value(&text))
        };
        let stands_apart = || {
            above.iter().all(|&(.., filled)| filled == 1)
                && above[candidate - 1].0 + 1 < position
                && below.first().is_none_or(|&(next, ..)| next == position + 1)
        };
        names > 1
            && above
                .iter()
                .all(|&(_, row, filled)| filled * 2 <= names || (row.fields < header.fields && filled < names))
            && table().count() * 2 >= below.len().min(ROWS_COMPARED)
            && (0..header.fields).all(|field| !customs.is_value(&text(header, field)))
            && (stands_apart() || (0..header.fields).any(has_values))
    };
    (1..rows.len().min(LONGEST_TITLE + 1)).find(is_header).map_or(0, |candidate| rows[candidate].0)
}
