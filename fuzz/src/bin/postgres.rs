//! PostgreSQL's binary values.
//!
//! These modules are private to their crate, so they are compiled in here.
#![no_main]
#![allow(dead_code)]

#[path = "../../../databases/src/column.rs"]
mod column;
#[path = "../../../databases/src/postgres/decode.rs"]
mod decode;
#[path = "../../../databases/src/postgres/numeric.rs"]
mod numeric;

/// This and `changes` stand in for modules that would bring all of their crate.
mod session {
    pub struct Fetched {
        pub values: arrow::array::ArrayRef,
        pub odd: Vec<Odd>,
    }

    pub struct Odd {
        pub row: usize,
        pub text: String,
        pub cause: Option<&'static str>,
    }
}

mod changes {
    pub fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        let length = i32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        usize::try_from(length).map_or(Some(None), |length| rest.split_off(..length).map(Some))
    }
}

use column::{Column, Kind};
use decode::Decoder;
use rowpump_connector::special;
use rowpump_job::{ErrorKind, Type};

/// `decode` takes these from its parent.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

const TYPES: [&str; 16] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "real",
    "double",
    "decimal(9,2)",
    "decimal(38,0)",
    "decimal(38,37)",
    "text",
    "binary",
    "date",
    "time",
    "timestamp",
    "uuid",
    "json",
];

/// The bytes are values, each after its length, as COPY sends them.
fn values(choice: u8, mut rest: &[u8]) {
    let item: Type = TYPES[usize::from(choice) % TYPES.len()].parse().expect("a type");
    let kind = if choice & 0x80 == 0 { Kind::Plain(item) } else { Kind::List(item) };
    let code = if item == Type::Json { postgres_types::Type::JSONB.oid() } else { 0 };
    let (mut decoder, mut rows) = (Decoder::of(&Column { kind, code, ..Column::default() }), 0);
    while !rest.is_empty() {
        if decoder.take(std::slice::from_mut(&mut rest)).is_none() {
            return;
        }
        rows += 1;
    }
    match decoder.finish() {
        Ok(fetched) => assert_eq!(fetched.values.len(), rows),
        Err(error) => assert_ne!(error.kind, ErrorKind::Internal, "{error}"),
    }
}

fn number(scale: u8, bytes: &[u8]) {
    let is_decimal =
        |value: &i128| value.unsigned_abs() < 10_u128.pow(Type::MOST_DIGITS.into()) || *value == special::NAN;
    let whole = bytes.first_chunk().map(|bytes| i128::from_le_bytes(*bytes) >> (bytes[0] % 128));
    for value in numeric::decode(bytes, scale).into_iter().chain(whole).filter(is_decimal) {
        let mut sent = Vec::new();
        numeric::encode(value, scale, &mut sent);
        let value_sent = changes::next_value(&mut &sent[..]).flatten().expect("a value");
        assert_eq!(numeric::decode(value_sent, scale), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [choice, rest @ ..] = bytes {
        values(*choice, rest);
        number(choice % (Type::MOST_DIGITS + 1), rest);
    }
});
