//! Nested columns of random shapes, held equal to what the library makes of them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, LargeListArray, ListArray, MapArray, RecordBatch, StringArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::column::page::Page;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rand::prelude::*;
use rowpump_connector::Encoder;
use rowpump_job::ParquetOptions;

use super::writer::ParquetEncoder;
use crate::store::memory::Memory;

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

/// rowpump's file, written in batches of random sizes, and the library's.
fn write_both_ways(random: &mut StdRng, whole: &RecordBatch) -> (Vec<u8>, Vec<u8>) {
    let (options, own) = (ParquetOptions { old_readers: random.random_bool(0.2) }, Memory::default());
    let mut encoder =
        Box::new(ParquetEncoder::new(&options, whole.schema_ref(), usize::MAX, Box::new(own.clone())).unwrap());
    let mut written = 0;
    while written < whole.num_rows() {
        let length = random.random_range(0..=whole.num_rows() - written);
        encoder.write(&whole.slice(written, length)).unwrap();
        written += length;
    }
    encoder.finish().unwrap();
    let mut library = ArrowWriter::try_new(Vec::new(), whole.schema(), None).unwrap();
    library.write(whole).unwrap();
    (own.bytes(), library.into_inner().unwrap())
}

#[test]
fn nested_columns_read_back_as_the_library_s_do_and_pages_begin_with_a_row() {
    let mut later_pages = 0;
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (rows, depth) = if seed % 10 == 0 { (8000, 2) } else { (random.random_range(1..60), 4) };
        let (field, array) = column(random, "n", rows, depth, true);
        let schema = Arc::new(Schema::new(vec![field]));
        let (own, library) = write_both_ways(random, &RecordBatch::try_new(schema, vec![array]).unwrap());
        assert!(read(own.clone()) == read(library), "seed {seed}");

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

/// Its values repeat more in one stretch than in another, so that dictionaries are kept, refused and outgrown.
fn flat_column(random: &mut StdRng, rows: usize) -> ArrayRef {
    let (shifts, share) =
        ([(); 2].map(|()| *[63, 60, 54, 33, 0].choose(random).unwrap()), *[0.0, 0.3].choose(random).unwrap());
    let number = |row| (!random.random_bool(share)).then(|| random.random::<i64>() >> shifts[row * 2 / rows]);
    let numbers: Int64Array = (0..rows).map(number).collect();
    let texts =
        |repeats| numbers.iter().map(|number| Some(format!("{}é", number?).repeat(repeats))).collect::<StringArray>();
    let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
    let kinds = [DataType::Int8, DataType::Int16, DataType::Int32, DataType::Int64, DataType::Decimal128(9, 1), micros];
    match kinds.get(random.random_range(0..9)) {
        Some(kind) => cast(&numbers, kind).unwrap(),
        None => Arc::new(texts(random.random_range(0..4))),
    }
}

#[test]
fn flat_columns_and_their_bounds_read_back_as_the_library_s_do() {
    let bounds = |file: &[u8]| {
        let builder = ParquetRecordBatchReaderBuilder::try_new(Bytes::copy_from_slice(file)).unwrap();
        let statistics = builder.metadata().row_group(0).column(0).statistics().unwrap();
        let exact = [
            (statistics.min_is_exact(), statistics.min_bytes_opt()),
            (statistics.max_is_exact(), statistics.max_bytes_opt()),
        ];
        exact.map(|(is_exact, bound)| bound.filter(|_| is_exact).map(Vec::from))
    };
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let rows = if seed % 8 == 0 { 40_000 } else { random.random_range(1..300) };
        let whole = RecordBatch::try_from_iter_with_nullable([("n", flat_column(random, rows), true)]).unwrap();
        let (own, library) = write_both_ways(random, &whole);
        assert_eq!(bounds(&own), bounds(&library), "seed {seed}");
        assert!(read(own) == read(library), "seed {seed}");
    }
}
