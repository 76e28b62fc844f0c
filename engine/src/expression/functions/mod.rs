//! The transformations of DTS and SSIS that SQL has no function for, and the checks that DataFusion leaves out.

mod date_bin;
mod date_format;
mod only_row;
mod parse_date;
mod read_file;
mod reformat_date;
mod ssis_text;
mod whitespace;

use datafusion::logical_expr::ScalarUDF;

pub use self::only_row::only_row;
pub use self::read_file::JobFiles;

pub fn all() -> impl Iterator<Item = ScalarUDF> {
    whitespace::functions().into_iter().chain(read_file::functions()).chain(ssis_text::functions()).chain([
        reformat_date::function(),
        parse_date::function(),
        date_bin::function(),
    ])
}
