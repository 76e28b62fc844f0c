//! Lines made a column at a time, held equal to those made a value at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use rand::prelude::*;
use rowpump_connector::values::{Renderer, RowRenderer, Slots, Template};
use rowpump_job::{CsvOptions, Quoting};

use super::{Style, stream_encoder};
use crate::store::memory::Memory;

/// NULLs hide values of their own, and the rows do not start at 0.
fn column(random: &mut StdRng, rows: usize) -> ArrayRef {
    let share = *[0.0, 0.0, 0.2, 1.0].choose(random).unwrap();
    let nulls = Some((0..=rows).map(|_| !random.random_bool(share)).collect::<NullBuffer>());
    let spread = *[3, 100_000, 90_000_000].choose(random).unwrap();
    let numbers = Int64Array::new((0..=rows).map(|_| random.random_range(-spread..spread)).collect(), nulls.clone());
    let alphabet: Vec<char> = ["ab", "abcdefgh,é", "a,;|\"\\\n\r-1N"].choose(random).unwrap().chars().collect();
    let longest = *[2, 17, 70].choose(random).unwrap();
    let texts = (0..=rows).map(|_| {
        let length = if random.random_bool(0.0005) { 20_000 } else { random.random_range(0..longest) };
        (0..length).map(|_| alphabet.choose(random).unwrap()).collect::<String>()
    });
    let (offsets, bytes, _) = StringArray::from_iter_values(texts).into_parts();
    let texts = StringArray::new(offsets, bytes, nulls);
    let micros = cast(
        &numbers.unary::<_, arrow::datatypes::Int64Type>(|number| number * 12_345_678_901),
        &DataType::Timestamp(TimeUnit::Microsecond, None),
    );
    let column = match random.random_range(0..11) {
        0 => Ok(Arc::new(numbers) as ArrayRef),
        1 => cast(&numbers, &DataType::Decimal128(38, random.random_range(0..12))),
        2 => cast(&cast(&numbers, &DataType::Int32).unwrap(), &DataType::Date32),
        3 => cast(&numbers, &DataType::Boolean),
        4 => micros,
        5 => Ok(Arc::new(Float64Array::from_unary(&numbers, |number| 1.0 / number as f64)) as ArrayRef),
        6 => cast(&texts, &DataType::Utf8View),
        7 => cast(&texts, &DataType::Binary),
        8 => Ok(Arc::new(texts.iter().collect::<StringArray>()) as ArrayRef),
        _ => Ok(Arc::new(texts) as ArrayRef),
    };
    column.unwrap().slice(1, rows)
}

fn batch(random: &mut StdRng) -> RecordBatch {
    let rows = if random.random_bool(0.05) { 1100 } else { random.random_range(1..20) };
    let columns = (0..random.random_range(2..6)).map(|index| ("n\"".repeat(index * 9), column(random, rows)));
    RecordBatch::try_from_iter(columns).unwrap()
}

fn plain_csv(options: &CsvOptions, rows: &RecordBatch) -> String {
    let (style, quote) = (Style::new(options), char::from(options.quote));
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    let columns: Vec<_> = columns.map(|(field, array)| (field, Renderer::new(field, array).unwrap())).collect();
    let line = |row| {
        let fields = columns.iter().map(|(field, values)| {
            if values.is_null(row) {
                return options.null_text.to_string();
            }
            let mut text = Vec::new();
            values.write(row, &mut text).unwrap();
            let mark = if field.data_type().is_numeric() { char::from(options.decimal) } else { '.' };
            let text = String::from_utf8(text).unwrap().replace('.', &mark.to_string());
            match options.quoting == Quoting::Always || style.needs_quotes(text.as_bytes()) {
                true => format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}"))),
                false => text,
            }
        });
        fields.collect::<Vec<_>>().join(options.delimiter.as_deref().unwrap()) + options.line_end
    };
    (0..rows.num_rows()).map(line).collect()
}

#[test]
fn csv_is_what_a_value_at_a_time_would_give() {
    for seed in 0..600 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut options = CsvOptions { header: false, ..CsvOptions::default() };
        options.delimiter = Some([",", ",", ",", "-", ";", "||"].choose(random).unwrap().to_string());
        match random.random_range(0..10) {
            0 => options.quoting = Quoting::Always,
            1 => options.null_text = ["N", "1", &"null".repeat(20)].choose(random).unwrap().to_string(),
            2 => options.decimal = b',',
            3 => options.line_end = "\r\n",
            4 => options.quote = b':',
            _ => {}
        }
        let (rows, file) = (batch(random), Memory::default());
        let mut encoder = stream_encoder(&options, rows.schema_ref(), Box::new(file.clone())).unwrap();
        encoder.write(&rows).and_then(|()| encoder.finish()).unwrap();
        assert!(file.bytes() == plain_csv(&options, &rows).as_bytes(), "seed {seed}");
    }
}

#[test]
fn json_is_what_a_row_at_a_time_would_give() {
    let mut slots = Slots::default();
    for seed in 0..400 {
        let batch = batch(&mut StdRng::seed_from_u64(seed));
        let (objects, rows) = (RowRenderer::new(&batch).unwrap(), seed as usize % 2..batch.num_rows());
        let (mut template, mut quick) = (Template::new(rows.clone()), Vec::new());
        objects.add_to(&mut template, rows.clone()).and_then(|()| template.write(&mut slots, &mut quick)).unwrap();
        assert!(quick == rows.map(|row| objects.json(row).unwrap()).collect::<String>().as_bytes(), "seed {seed}");
    }
}
