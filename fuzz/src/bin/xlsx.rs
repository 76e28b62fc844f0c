//! A sheet's cells. Changed bytes would only break an archive's checksums, so the input is made into a workbook.
#![no_main]

use std::sync::LazyLock;

use rowpump_fuzz::{check, sources};
use rust_xlsxwriter::{Format, Workbook};

static SOURCES: LazyLock<Vec<rowpump_job::Source>> = LazyLock::new(|| {
    sources(&[
        "format: xlsx",
        "format: xlsx, csv: {header: false, skip_rows: 1}, columns: {n: 'decimal(9,2)', d: date}",
    ])
});

// A line is a row, with commas between its cells. A number after `d` is a date, and one after `h` a duration.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    for (row, line) in (0..).zip(text.lines()) {
        for (column, cell) in (0..).zip(line.split(',')).filter(|(_, cell)| !cell.is_empty()) {
            let format = if cell.starts_with('d') {
                "yyyy-mm-dd"
            } else if cell.starts_with('h') {
                "[h]:mm"
            } else {
                ""
            };
            let written = match (cell.trim_start_matches(['d', 'h']).parse::<f64>(), cell.parse::<bool>()) {
                (Ok(number), _) => sheet.write_with_format(row, column, number, &Format::new().set_num_format(format)),
                (_, Ok(truth)) => sheet.write(row, column, truth),
                _ => sheet.write(row, column, cell.replace(';', ",").replace('~', "\n")),
            };
            written.expect("a cell that a sheet can hold");
        }
    }
    check(&SOURCES, &workbook.save_to_buffer().expect("a workbook"));
});
