//! The transformations of DTS that SQL has no function for.

mod date_format;
mod read_file;
mod reformat_date;
mod whitespace;

use datafusion::logical_expr::ScalarUDF;

pub use self::read_file::JobFiles;

pub fn all() -> impl Iterator<Item = ScalarUDF> {
    whitespace::functions().into_iter().chain(read_file::functions()).chain([reformat_date::function()])
}
