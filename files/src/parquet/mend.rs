//! Footers that other writers got wrong, in ways that other readers forgive.

use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};

/// With the file's row count set to that of its row groups, since the library reads no rows of a file that
/// claims none, and without dictionary offsets of 0, which mean that there is no dictionary.
pub fn mend_counts_and_offsets(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = footer.file_metadata().clone();
    let mut groups = footer.into_builder().take_row_groups();
    for column in groups
        .iter_mut()
        .flat_map(RowGroupMetaData::columns_mut)
        .filter(|column| column.dictionary_page_offset() == Some(0))
    {
        *column = column.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    let rows = groups.iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let (creator, notes) = (file.created_by().map(String::from), file.key_value_metadata().cloned());
    Ok(ParquetMetaData::new(
        FileMetaData::new(file.version(), rows, creator, notes, file.schema_descr_ptr(), file.column_orders().cloned()),
        groups,
    ))
}

/// Dremio kept a list of its own as a column's field 15, which the standard has since given to a number,
/// and the library reads it as one. This renumbers it in the encoded footer, so that it is skipped.
pub fn hide_dremio_field(footer: &mut [u8]) -> Option<()> {
    Walk { bytes: footer, at: 0, path: Vec::new() }.value(STRUCT)
}

// The types of Thrift's compact protocol.
const LIST: u8 = 9;
const STRUCT: u8 = 12;
/// `row_groups`, `columns`, `meta_data`, and the field.
const DREMIO_FIELD: [u64; 4] = [4, 1, 3, 15];
const DEEPEST_NESTING: usize = 16;

struct Walk<'a> {
    bytes: &'a mut [u8],
    at: usize,
    /// The numbers of the fields that it is in.
    path: Vec<u64>,
}

impl Walk<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Some(value)
    }

    fn value(&mut self, kind: u8) -> Option<()> {
        match kind {
            1 | 2 => {}
            3 => self.at += 1,
            4..=6 => drop(self.varint()?),
            7 => self.at += 8,
            8 => {
                let length = self.varint()? as u32;
                self.at += length as usize;
            }
            LIST => {
                let header = self.byte().filter(|header| header & 15 > 2 && header & 15 != LIST)?;
                let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                (0..count.min(self.bytes.len() as u64)).try_for_each(|_| self.value(header & 15))?;
            }
            STRUCT if self.path.len() < DEEPEST_NESTING => self.fields()?,
            _ => return None,
        }
        Some(())
    }

    /// A field's header has its type, and how far its number is from the last one's.
    fn fields(&mut self) -> Option<()> {
        let mut number = 0;
        while let header @ 1.. = self.byte()? {
            let header_at = self.at - 1;
            number = if header >> 4 == 0 { self.varint()? >> 1 } else { number + u64::from(header >> 4) };
            self.path.push(number);
            if self.path == DREMIO_FIELD && header & 15 == LIST && header >> 4 != 0 {
                self.bytes[header_at] |= 0xf0;
            }
            self.value(header & 15)?;
            self.path.pop();
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_in_the_columns_field_15_is_renumbered() {
        let footer =
            |field: &[u8]| [&[0x18, 1, b'x', 0x39, 0x1c, 0x19, 0x1c, 0x3c, 0xd5, 2], field, &[0, 0, 0, 0]].concat();
        for (field, mended) in [([0x29, 0x1c, 0], [0xf9, 0x1c, 0]), ([0x25, 0x80, 1], [0x25, 0x80, 1])] {
            let mut bytes = footer(&field);
            hide_dremio_field(&mut bytes).unwrap();
            assert_eq!(bytes, footer(&mended));
        }
    }
}
