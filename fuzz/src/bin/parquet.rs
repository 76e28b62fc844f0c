//! Parquet, whose footer is mended before the library reads it.
#![no_main]

use std::sync::LazyLock;

use rowpump_fuzz::{check, sources};

static SOURCES: LazyLock<Vec<rowpump_job::Source>> = LazyLock::new(|| sources(&["format: parquet"]));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(&SOURCES, bytes));
