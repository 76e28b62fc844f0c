//! Nested columns of random shapes, held equal to what the library makes of them.

use std::io::Write;
use std::sync::{Arc, Mutex};

use arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, LargeListArray, ListArray, MapArray, RecordBatch, StringArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::column::page::Page;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rand::prelude::*;
use rowpump_connector::{Encoder, Stage};
use rowpump_job::{ParquetOptions, Result};

use super::writer::ParquetEncoder;

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Stage for Memory {
    fn finish(self: Box<Self>) -> Result<u64> {
        Ok(0)
    }
}

/// Offsets do not start at 0, and NULLs hide values of their own.
fn column(random: &mut StdRng, name: &str, rows: usize, depth: usize, may_be_null: bool) -> (FieldRef, ArrayRef) {
    let is_nullable = may_be_null && random.random_bool(0.7);
    let share = *[0.0, 0.0, 0.05, 0.5, 1.0].choose(random).unwrap();
    let nulls = is_nullable.then(|| (0..rows).map(|_| !random.random_bool(share)).collect::<NullBuffer>());
    let (shortest, longest) = *[(0, 0), (0, 3), (1, 4), (0, 9)].choose(random).unwrap();
    let lengths: Vec<usize> = (0..=rows).map(|_| random.random_range(shortest..=longest)).collect();
    let (items, offsets) =
        (lengths.iter().sum::<usize>(), OffsetBuffer::<i32>::from_lengths(lengths.clone()).slice(1, rows));
    let spread = *[3, 1 << 40].choose(random).unwrap();
    let kind = if depth == 0 { random.random_range(0..5) } else { random.random_range(3..11) };
    let mut numbers = || (0..rows).map(|_| random.random_range(-spread..spread)).collect::<Vec<i64>>();
    let array: ArrayRef = match kind {
        0 => Arc::new(Float64Array::new(numbers().iter().map(|&number| number as f64).collect(), nulls)),
        1 => cast(&Int64Array::new(numbers().into(), nulls), &DataType::Decimal128(18, 2)).unwrap(),
        2 => cast(&Int64Array::new(numbers().into(), nulls), &DataType::Utf8View).unwrap(),
        3 => Arc::new(Int64Array::new(numbers().into(), nulls)),
        4 => {
            let (offsets, bytes, _) = StringArray::from_iter_values(numbers().iter().map(i64::to_string)).into_parts();
            Arc::new(StringArray::new(offsets, bytes, nulls))
        }
        5 | 6 => {
            let (item, values) = column(random, "item", items, depth - 1, true);
            Arc::new(ListArray::new(item, offsets, values, nulls))
        }
        7 => {
            let (item, values) = column(random, "item", items, depth - 1, true);
            Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(lengths).slice(1, rows), values, nulls))
        }
        8 => {
            let pair = [column(random, "key", items, 0, false), column(random, "value", items, depth - 1, true)];
            let pairs = StructArray::from(pair.to_vec());
            let field = Field::new("entries", pairs.data_type().clone(), false);
            Arc::new(MapArray::new(field.into(), offsets, pairs, nulls, false))
        }
        _ => {
            let members = ["a", "b", "c"].map(|name| column(random, name, rows, depth - 1, true));
            let (members, values): (Vec<_>, Vec<_>) = members.into_iter().unzip();
            Arc::new(StructArray::new(members.into(), values, nulls))
        }
    };
    (Field::new(name, array.data_type().clone(), is_nullable).into(), array)
}

/// The rows, and for each leaf its entries and its NULLs.
fn read(file: Vec<u8>) -> (Vec<RecordBatch>, Vec<(i64, Option<u64>)>) {
    let builder = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file)).unwrap();
    let leaves = builder.metadata().row_group(0).columns().iter();
    let counts = leaves.map(|leaf| (leaf.num_values(), leaf.statistics().unwrap().null_count_opt())).collect();
    (builder.build().unwrap().map(|batch| batch.unwrap()).collect(), counts)
}

#[test]
fn nested_columns_read_back_as_the_library_s_do_and_pages_begin_with_a_row() {
    let mut later_pages = 0;
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (rows, depth) = if seed % 10 == 0 { (8000, 2) } else { (random.random_range(1..60), 4) };
        let (field, array) = column(random, "n", rows, depth, true);
        let schema = Arc::new(Schema::new(vec![field]));
        let (whole, own) = (RecordBatch::try_new(schema.clone(), vec![array]).unwrap(), Memory::default());
        let options = ParquetOptions { old_readers: random.random_bool(0.2) };
        let mut encoder = Box::new(ParquetEncoder::new(&options, &schema, usize::MAX, Box::new(own.clone())).unwrap());
        let mut written = 0;
        while written < rows {
            let length = random.random_range(0..=rows - written);
            encoder.write(&whole.slice(written, length)).unwrap();
            written += length;
        }
        encoder.finish().unwrap();
        let mut library = ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
        library.write(&whole).unwrap();
        let own = own.0.lock().unwrap().clone();
        assert!(read(own.clone()) == read(library.into_inner().unwrap()), "seed {seed}");

        let file = SerializedFileReader::new(Bytes::from(own)).unwrap();
        let group = file.get_row_group(0).unwrap();
        for (number, leaf) in group.metadata().columns().iter().enumerate() {
            let greatest = leaf.column_descr().max_rep_level() as u64;
            let pages = group.get_column_page_reader(number).unwrap().map(|page| page.unwrap());
            for page in pages.filter(Page::is_data_page).skip(1).filter(|_| greatest > 0) {
                // After the levels' length and the first run's header.
                let first = page.buffer()[4..].iter().skip_while(|byte| **byte >= 0x80).nth(1).unwrap();
                assert_eq!(first & ((1 << super::bits::width_of(greatest)) - 1), 0, "seed {seed}");
                later_pages += 1;
            }
        }
    }
    assert!(later_pages > 10);
}
