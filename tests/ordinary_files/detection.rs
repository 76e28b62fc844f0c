//! Spellings, titles and delimiters that the job does not mention.

use super::{explained, typed};
use crate::harness::Sandbox;

const CLEAN: &str = "id,name,price,qty,placed\n1,Zoë,1234.50,1200,2024-03-04\n2,\"a, b\",-7.25,3,2024-11-25\n";

fn read(text: &str, keys: &str) -> String {
    typed(&Sandbox::with(&[("in.csv", text)]), &format!("file: in.csv, {keys}"))
}

#[test]
fn other_spellings_give_the_rows_of_a_clean_file() {
    let clean = read(CLEAN, "");
    for saved in [
        "id;name;price;qty;placed\n1;Zoë;1234,50;1200;04/03/2024\n2;a, b;-7,25;3;25/11/2024\n",
        "id;name;price;qty;placed\n1;Zoë;1.234,50;1.200;4.3.2024\n2;a, b;7,25-;3;25.11.2024\n",
        "id\tname\tprice\tqty\tplaced\n1\tZoë\t1\u{a0}234,50\t1\u{a0}200\t2024/03/04\n2\ta, b\t−7,25\t3\t2024/11/25\n",
        "id,name,price,qty,placed\n1,Zoë,\"1,234.50\",\"1,200\",3/4/2024\n2,\"a, b\",(7.25),3,11/25/2024\n",
        "id|name|price|qty|placed\n 1|Zoë|1'234.50|1'200|4 Mar 2024\n 2|a, b|   -7.25|    3|November 25, 2024\n",
        "id, name, price, qty, placed\n1, Zoë, 1234.50, 1200, 2024-03-04\n2, \"a, b\", -7.25, 3, 2024-11-25\n",
        &CLEAN.replace("1234.50", "１２３４．５０"),
        &format!("\"sep=,\"\r\n{CLEAN}"),
        &format!("Sales; March\n\n{CLEAN}"),
        &format!("Sales,,,,\n,,,,\n{CLEAN},,,,\n"),
        &format!("Exported by,Ann\nOn,2024-12-01\n{CLEAN}"),
        &format!("Order,,Amounts,,\n{CLEAN}"),
    ] {
        assert_eq!(read(saved, ""), clean, "{saved:?}");
    }
}

#[test]
fn explain_shows_what_was_detected() {
    let sandbox = Sandbox::with(&[("in.csv", "Sales\n\nid;price;placed\n1;1.234,5;31/01/2024\nTotal;1.234,5;\n")]);
    let shown = explained(&sandbox, "file: in.csv");
    for note in [
        "delimited by ';'",
        "line 3 is taken for the header",
        "`price` reads '1.234,5' as 1234.5",
        "`placed` reads '31/01/2024' as 2024-01-31",
        "`id` is text, because in.csv, line 5 has 'Total'",
    ] {
        assert!(shown.contains(note), "{note}: {shown}");
    }
    sandbox.rowpump("copy in.csv out.parquet").exits(0, &["line 3 is taken for the header", "skip_rows"]);
}

#[test]
fn an_ambiguous_column_stays_text_and_the_setting_is_named() {
    for (text, value, setting, keys, read_as) in [
        (
            "v,n\n03/04/2024,1\n",
            "03/04/2024",
            "`format`",
            "columns: {v: {type: date, format: '%d/%m/%Y'}}",
            "\"2024-04-03\"",
        ),
        (
            "v,n\n31/01/24,1\n",
            "31/01/24",
            "`format`",
            "columns: {v: {type: date, format: '%d/%m/%y'}}",
            "\"2024-01-31\"",
        ),
        ("v;n\n1,234;1\n", "1,234", "`decimal`", "csv: {decimal: '.'}", "1234"),
        ("v;n\n1,234;1\n", "1,234", "`decimal`", "csv: {decimal: ','}", "1.234"),
        ("v,n\n\"1,5\",1\n", "1,5", "`decimal`", "csv: {decimal: ','}", "1.5"),
    ] {
        let sandbox = Sandbox::with(&[("in.csv", text)]);
        sandbox.rowpump("copy in.csv out.jsonl").exits(0, &["`v` is text", value, setting]);
        assert_eq!(sandbox.read("out.jsonl"), format!("{{\"v\":\"{value}\",\"n\":1}}\n"));
        let job = "source: {file: in.csv}\nsteps: [{derive: {w: v * 2}}]\ndestination: {file: out.csv}";
        sandbox.run(job).exits(2, &["`v` was inferred as text", value, setting]);
        assert_eq!(read(text, keys), format!("{{\"v\":{read_as},\"n\":1}}\n"));
    }
}

#[test]
fn codes_and_columns_of_two_spellings_stay_as_they_are() {
    let text = "a;b;c;d;e;f\n1,5;31/01/2024;123 456 789;(1);192.168.100.200;007,5\n1.5;01/31/2024;;(2);;\n";
    let sandbox = Sandbox::with(&[("in.csv", text)]);
    sandbox.rowpump("copy in.csv out.parquet").ok();
    sandbox.run("source: {file: out.parquet}\ndestination: {file: out.csv, csv: {delimiter: ';'}}").ok();
    assert_eq!(sandbox.read("out.csv"), text);
}

#[test]
fn text_that_is_only_copied_to_text_keeps_its_spelling() {
    let sandbox = Sandbox::with(&[("in.csv", "a;b\n1.234,5;31/01/2024\n")]);
    assert_eq!(sandbox.rows("in.csv"), "a,b\n\"1.234,5\",31/01/2024\n");
}

#[test]
fn a_column_that_a_step_takes_as_text_keeps_its_spelling() {
    let sandbox = Sandbox::with(&[("in.csv", "Unit price;placed\n1.234,5;31/01/2024\n")]);
    for (steps, expected) in [
        (r#"{derive: {x: "translate(\"Unit price\", ',.', '.')"}}"#, "1234.5"),
        (r#"{derive: {x: "\"Unit price\" * length(placed)"}}"#, "12345.0"),
        (r#"{derive: {x: "'on ' || placed"}}"#, "on 31/01/2024"),
        (r#"{derive: {x: "reformat_date(placed, 'dd/MM/yyyy', 'yyyy-MM')"}}"#, "2024-01"),
        (r#"{rename: {placed: a}}, {derive: {b: a}}, {derive: {x: "RIGHT(B, 4)"}}"#, "2024"),
        (r#"{sql: "SELECT CAST(placed AS text) AS x FROM input"}"#, "31/01/2024"),
        (r#"{script: {columns: {x: text}, code: "row.x = row.placed;"}}"#, "31/01/2024"),
        (r#"{derive: {x: "date_part('month', placed)"}}"#, "1"),
    ] {
        sandbox
            .run(&format!(
                "source: {{file: in.csv}}\nsteps: [{steps}, {{select: x}}]\ndestination: {{file: out.parquet}}"
            ))
            .ok();
        assert_eq!(sandbox.rows("out.parquet"), format!("x\n{expected}\n"), "{steps}");
    }
}

#[test]
fn a_late_value_decides_however_the_file_is_split() {
    for (early, late, first) in [
        ("03/04/2024", "25/11/2024", "\"2024-04-03\""),
        ("03/04/2024", "11/25/2024", "\"2024-03-04\""),
        ("25/11/2024", "11/25/2024", "\"25/11/2024\""),
        ("1.200", "1.234,5", "1200.0"),
        ("1,5", "1.5", "\"1,5\""),
        ("2024-03-04", "2024-03-04 10:00:00", "\"2024-03-04T00:00:00\""),
    ] {
        let row = |value| format!("{value};{}\n", "x".repeat(400));
        let sandbox = Sandbox::with(&[("in.csv", &format!("v;pad\n{}{}", row(early).repeat(2000), row(late)))]);
        for size in ["100KB", "10MB"] {
            sandbox.rowpump(&format!("copy in.csv out.jsonl --split-size {size}")).ok();
            assert!(sandbox.read("out.jsonl").starts_with(&format!("{{\"v\":{first},")), "{early}, then {late}");
        }
    }
}

#[test]
fn a_declared_type_stays_strict_and_names_the_setting() {
    let sandbox = Sandbox::with(&[("in.csv", "a;b;c\n1,5;1,234.5;31/01/2024\n")]);
    for (column, setting) in [("a: double", "`decimal`"), ("b: double", "`grouping: true`"), ("c: date", "`format`")] {
        sandbox
            .run(&format!("source: {{file: in.csv, columns: {{{column}}}}}\ndestination: {{file: out.csv}}"))
            .exits(1, &["line 2", setting]);
    }
    assert!(typed(&sandbox, "file: in.csv, columns: {b: double}, csv: {grouping: true}").contains("\"b\":1234.5,"));
}

#[test]
fn a_row_is_not_taken_for_a_title_without_proof() {
    assert_eq!(read(",a\nx,y\nz,1\n", "csv: {skip_rows: 0}").lines().count(), 2);
    assert_eq!(read("a,b\nx,y\n1,2\n3,4\n", "").lines().count(), 3);
    assert_eq!(read(",a,b\n0,x,y\n1,2,3\n", "").lines().count(), 2);
    assert_eq!(read("a,b\nx,y,z\n1,2\n3,4\n", "on_error: ignore").lines().count(), 3);
}

#[test]
fn each_file_of_a_glob_may_have_its_own_title_and_order() {
    let sandbox = Sandbox::with(&[("in/1.CSV", "March\nn;v\n1;0,5\n"), ("in/2.csv", "April\n\nV;N\n1,5;2\n")]);
    assert_eq!(typed(&sandbox, "file: in/"), "{\"n\":1,\"v\":0.5}\n{\"n\":2,\"v\":1.5}\n");
}

#[test]
fn each_file_may_have_its_own_delimiter_unless_that_leaves_a_spelling_in_doubt() {
    let files =
        [("in/1.csv", "n\tv\n1\t1.250\n"), ("in/2.csv", "v;n\n2.5;2\n"), ("in/3.csv", "sep=|\n\"n\"|\"v\"\n3|3\n")];
    let sandbox = Sandbox::with(&files);
    assert_eq!(typed(&sandbox, "file: in/"), "{\"n\":1,\"v\":1.250}\n{\"n\":2,\"v\":2.500}\n{\"n\":3,\"v\":3.000}\n");
    sandbox.write("in/2.csv", "v;n\n2,5;2\n");
    sandbox.rowpump("copy in/ out.jsonl").exits(1, &["has another delimiter", "`v`"]);
    sandbox.write("in/2.csv", "w;n\n2;2\n");
    sandbox.rowpump("copy in/ out.jsonl").exits(1, &["in/2.csv does not have the columns"]);
}

#[test]
fn a_serial_number_in_a_date_column_is_named_with_a_remedy_that_works() {
    let sandbox = Sandbox::with(&[("in.csv", "day\n46412.5\n")]);
    let remedy = "DATE '1899-12-30' + CAST(floor(column) AS integer)";
    sandbox
        .run("source: {file: in.csv, columns: {day: date}}\ndestination: {file: out.csv}")
        .exits(1, &["serial", remedy]);
    let derive = remedy.replace("column", "day");
    sandbox
        .run(&format!("source: {{file: in.csv}}\nsteps:\n- derive:\n    day: {derive}\ndestination: {{file: out.csv}}"))
        .ok();
    assert_eq!(sandbox.read("out.csv"), "day\n2027-01-25\n");
}

#[test]
fn a_long_delimiter_is_written_and_read() {
    let rows = "a,b,c\nx|,|y,\n\"p\nq\",a||b,\"\"\n1,a|b,é\n";
    let sandbox = Sandbox::with(&[("in.csv", rows)]);
    for delimiter in ["§", "~|~", "||"] {
        sandbox
            .run(&format!(
                "source: {{file: in.csv}}\ndestination: {{file: long.txt, csv: {{delimiter: '{delimiter}'}}}}"
            ))
            .ok();
        sandbox.write(
            "job.yaml",
            format!("source: {{file: long.txt, csv: {{delimiter: '{delimiter}'}}}}\ndestination: {{file: out.csv}}"),
        );
        for size in [5, 1000] {
            sandbox.rowpump(&format!("run job.yaml --split-size {size}")).ok();
            assert_eq!(sandbox.read("out.csv"), rows);
        }
    }
    assert_eq!(sandbox.read("long.txt"), "a||b||c\n\"x|\"|||y||\n\"p\nq\"||\"a||b\"||\"\"\n1||a|b||é\n");
}
