//! What is cut out of users' code: SQL for a database, scripts, and the date formats of `reformat_date`.
//!
//! These modules are private to their crates, so they are compiled in here.
#![no_main]
#![allow(dead_code)]

#[path = "../../../databases/src/column.rs"]
mod column;
#[path = "../../../engine/src/expression/functions/date_format.rs"]
mod date_format;
#[path = "../../../databases/src/dialect.rs"]
mod dialect;
#[path = "../../../engine/src/steps/script/tokens.rs"]
mod tokens;
#[path = "../../../databases/src/user_sql.rs"]
mod user_sql;

/// The real one would bring all of its crate.
mod session {
    pub struct Statement {
        pub sql: String,
        pub parameters: Vec<usize>,
    }
}

use arrow::datatypes::{DataType, Field, Schema};
use chrono::NaiveDateTime;
use date_format::DateFormat;
use dialect::{Dialect, STANDARD_SAVEPOINT, Syntax, Traits, standard_limit};
use rowpump_job::{Expression, Params, Place};

/// Each bit turns on one of the things that some database has.
fn dialect(bits: usize) -> Dialect {
    let [backslash_escapes, hash_comments, postgres_strings, bracket_names, ddl_commits] =
        std::array::from_fn(|bit| bits >> bit & 1 == 1);
    Dialect {
        name: "any",
        quotes: ['"', '"'],
        literal: |text| format!("'{text}'"),
        placeholder: |_| "?".into(),
        limit: standard_limit,
        syntax: Syntax { backslash_escapes, hash_comments, postgres_strings, bracket_names },
        begin: "BEGIN",
        savepoint: STANDARD_SAVEPOINT,
        empty: "DELETE FROM",
        special_words: &[],
        traits: Traits { ddl_commits, has_one_writer: false, has_instants: true, is_loosely_typed: false },
    }
}

fn sql(text: &str) {
    let (dialect, params) = (dialect(text.len()), Params::default());
    let written = Expression { sql: text.into(), at: Place::default(), quoted: false };
    let columns = Schema::new(["a", "é", "a \"b"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec());
    if let Ok(statement) = user_sql::statement(&written, &params, &dialect, &columns) {
        assert!(statement.sql.matches('?').count() >= statement.parameters.len());
    }
    if let Ok(sql) = user_sql::with_params(&written, &params, &dialect) {
        assert!(text.starts_with(&sql) || text.contains("${"), "SQL without parameters became {sql}");
    }
    user_sql::words(text, &dialect);
}

fn script(text: &str) {
    let mut end = 0;
    for token in tokens::tokens(text) {
        assert!(token.start >= end && !token.text.is_empty() && text[token.start..].starts_with(token.text));
        end = token.start + token.text.len();
    }
}

fn date(format: &str, text: &str) {
    let Ok(format) = DateFormat::new(format) else { return };
    let spell = |moment: &NaiveDateTime| {
        let mut text = String::new();
        format.write(moment, &mut text).expect("room for text");
        text
    };
    let usual: NaiveDateTime = "2027-11-25T21:45:30.123456789".parse().expect("a moment");
    // What is written is a text that fits the format, which the fuzzer would seldom find.
    for text in [text, &spell(&usual), &(spell(&usual) + text)] {
        format.parse(text, 30).as_ref().map(spell);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    sql(text);
    script(text);
    let (format, value) = text.split_once('\n').unwrap_or((text, ""));
    date(format, value);
});
