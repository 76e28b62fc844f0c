//! Change data capture: from change tables, Debezium events and logs, to files and tables.

/// Makes a test of each of some functions, for one kind of database.
macro_rules! for_database {
    ($make:path, $file:ident: $($name:ident),*) => {
        $(#[test]
        fn $name() {
            $crate::changes::$file::$name($make);
        })*
    };
}

#[macro_use]
pub mod logs;

pub mod applying;
mod debezium;
mod jobs;
mod model;
mod mysql;
mod postgres;
mod sqlserver;

/// A change table of `id` and `columns`, from lines that have an operation and the values, each a transaction.
pub fn change_table(columns: &str, lines: &str) -> String {
    let lines =
        lines.split_whitespace().zip(1..).map(|(line, number)| format!("0x{number:020x},0x{number:020x},{line}\n"));
    format!("__$start_lsn,__$seqval,__$operation,id,{columns}\n{}", lines.collect::<String>())
}
