//! Each transformation, in both formats.

use super::package::{Flow, Format, connection};
use super::{FORMATS, JOB, import, lines, run};
use crate::harness::Sandbox;

const PEOPLE: (&str, &str) = ("people.csv", "id,name,age\n1,bob,30\n2,Ann,\n3,ann,17\n4,,70\n5,bob,41\n");

fn people(format: Format) -> Flow {
    let mut flow = Flow::new(format);
    flow.read("people.csv", &["id i4", "name wstr(9)", "age i4"]);
    flow
}

/// Each column is `name type`, with its key's position after a `:`.
fn sort(flow: &mut Flow, name: &str, from: &str, columns: &[&str], is_distinct: bool) {
    let (mut read, mut made) = (String::new(), String::new());
    for column in columns {
        let (written, position) = column.split_once(':').unwrap_or((column, "0"));
        let own = written.split(' ').next().unwrap();
        read += &flow.reads(own, "", &[("NewSortKeyPosition", position)]);
        made += &flow.makes(
            written,
            &format!(r#"sortKeyPosition="{position}""#),
            &[("SortColumnId", &format!("{{{own}}}"))],
        );
    }
    flow.transform("Sort", name, from, &[("EliminateDuplicates", &is_distinct.to_string())], [&read, &made]);
}

fn split_by_age(format: Format, disposition: &str) -> Flow {
    let mut flow = people(format);
    let (input, handling) = (flow.input("people.csv", "", "", ""), format!(r#"errorRowDisposition="{disposition}""#));
    let outputs = [
        flow.output("Adult", &handling, &[("Expression", "{age} >= 18"), ("EvaluationOrder", "1")], ""),
        flow.output("Old", &handling, &[("Expression", "{age} >= 65"), ("EvaluationOrder", "0")], ""),
        flow.output("Rest", "", &[("IsDefaultOut", "true")], ""),
        flow.errors("Ages", ""),
    ];
    flow.component("ConditionalSplit", "Ages", "", &[], &input, &outputs.concat());
    flow.write("adult.csv", "Adult", "id");
    flow.write("rest.csv", "Rest", "id");
    flow
}

#[test]
fn a_conditional_split_takes_a_null_condition_by_its_disposition() {
    for format in FORMATS {
        let sandbox = run(&split_by_age(format, "IgnoreFailure").package(""), &[PEOPLE]);
        assert_eq!([lines(&sandbox, "adult.csv"), lines(&sandbox, "rest.csv")], [["1", "5"], ["2", "3"]]);
        assert!(sandbox.read(JOB).contains("- from: Ages.Old\n    discard: true"));

        let mut flow = split_by_age(format, "RedirectRow");
        flow.write("bad.csv", "Ages errors", "name ErrorCode ErrorColumn");
        assert_eq!(lines(&run(&flow.package(""), &[PEOPLE]), "bad.csv"), ["Ann,-1071607765,0"]);

        let mut flow = split_by_age(format, "FailComponent");
        flow.write("bad.csv", "Ages errors", "name");
        import(&sandbox, &flow.package("")).ok();
        sandbox.rowpump(&format!("run {JOB}")).exits(1, &["Ages", "line 3"]);
    }
}

#[test]
fn columns_are_copied_mapped_converted_and_replaced_each_by_its_own_disposition() {
    for format in FORMATS {
        let mut flow = people(format);
        let copy = flow.makes("loud wstr(9)", "", &[("copyColumnId", "{name}")]);
        flow.transform("CopyMap", "Copy", "people.csv", &[], ["", &copy]);
        let upper = flow.reads("loud", r#"usageType="readWrite""#, &[("MapFlags", "512")]);
        let lower = flow.makes("soft wstr(9)", "", &[("MapFlags", "256"), ("InputColumnLineageID", "{loud}")]);
        flow.transform("CharacterMap", "Map", "Copy", &[], [&upper, &lower]);
        let replaced = [
            flow.reads(
                "id",
                r#"usageType="readWrite" errorRowDisposition="IgnoreFailure""#,
                &[("Expression", "60 / ({id} - 1)")],
            ),
            flow.reads(
                "age",
                r#"usageType="readWrite" errorRowDisposition="RedirectRow""#,
                &[("Expression", "{age} / (5 - {id})")],
            ),
        ];
        flow.transform("DerivedColumn", "Replace", "Map", &[], [&replaced.concat(), ""]);
        flow.write("bad.csv", "Replace errors", "id age");
        // It has the name of the column that it comes from.
        let short =
            flow.makes("name wstr(2) FailComponent IgnoreFailure", "", &[("SourceInputColumnLineageID", "{name}")]);
        flow.transform("DataConvert", "Convert", "Replace", &[], ["", &short]);
        flow.write("out.csv", "Convert", "id name loud age soft");
        let sandbox = run(&flow.package(""), &[PEOPLE]);
        assert_eq!(lines(&sandbox, "out.csv"), [",bo,BOB,7,bob", "60,An,ANN,,ann", "30,an,ANN,8,ann", "20,,,70,"]);
        assert_eq!(lines(&sandbox, "bad.csv"), ["5,41"]);
    }
}

#[test]
fn a_sort_has_the_order_of_windows_and_can_drop_equal_keys() {
    for format in FORMATS {
        let mut flow = people(format);
        sort(&mut flow, "Sort", "people.csv", &["id i4:-2", "name wstr(9):1"], false);
        let (input, outputs) =
            (flow.input("Sort", "", "", ""), ["One", "Two"].map(|name| flow.output(name, "", &[], "")));
        flow.component("Multicast", "Both", "", &[], &input, &outputs.concat());
        flow.transform("RowCount", "Count", "One", &[("VariableName", "User::Rows")], ["", ""]);
        flow.write("all.csv", "Count", "id name");
        sort(&mut flow, "Distinct", "Two", &["name wstr(9):-1"], true);
        flow.write("names.csv", "Distinct", "name");
        let sandbox = run(&flow.package(""), &[PEOPLE]);
        assert_eq!(lines(&sandbox, "all.csv"), ["4,", "3,ann", "2,Ann", "5,bob", "1,bob"]);
        assert_eq!(lines(&sandbox, "names.csv"), ["bob", "Ann", "ann", ""]);
        assert_eq!(sandbox.rowpump(&format!("run {JOB} --json")).json()["sets"][0]["outputs"]["Count"], 5);
    }
}

#[test]
fn an_aggregate_has_every_operation() {
    let mut flow = people(Format::Of2014);
    let operations = [
        ("n ui8", 1),
        ("rows ui8", 2),
        ("ages ui8", 3),
        ("total i8", 4),
        ("mean r8", 5),
        ("least i4", 6),
        ("most i4", 7),
    ];
    let mut made = operations
        .map(|(written, code)| {
            flow.makes(written, "", &[("AggregationColumnId", "{age}"), ("AggregationType", &code.to_string())])
        })
        .concat();
    made += &flow.makes(
        "name wstr(9)",
        "",
        &[("AggregationColumnId", "{name}"), ("AggregationType", "0"), ("AggregationComparisonFlags", "1")],
    );
    flow.transform("Aggregate", "Totals", "people.csv", &[], ["", &made]);
    flow.write("out.csv", "Totals", "name n rows ages total mean least most");
    let mut rows = lines(&run(&flow.package(""), &[PEOPLE]), "out.csv");
    rows.sort();
    assert_eq!(rows, [",1,1,1,70,70,70,70", "Ann,1,2,1,17,17,17,17", "bob,2,2,2,71,35.5,30,41"]);
}

const PETS: (&str, &str) = ("pets.csv", "owner,pet\nbob,cat\nzoe,eel\n,stray\n");

fn people_and_pets(format: Format) -> Flow {
    let mut flow = people(format);
    flow.read("pets.csv", &["owner wstr(9)", "pet wstr(9)"]);
    sort(&mut flow, "People", "people.csv", &["id i4:2", "name wstr(9):1"], false);
    sort(&mut flow, "Pets", "pets.csv", &["owner wstr(9):1", "pet wstr(9)"], false);
    flow
}

#[test]
fn a_merge_join_takes_nulls_as_equal_unless_told_not_to() {
    let joins = [
        ("2", "true", "4,stray 1,cat 5,cat"),
        ("2", "false", "1,cat 5,cat"),
        ("1", "true", "4,stray 3, 2, 1,cat 5,cat"),
        ("0", "true", "4,stray 3, 2, 1,cat 5,cat ,eel"),
    ];
    for ((kind, nulls, rows), format) in joins.into_iter().zip(FORMATS.into_iter().cycle()) {
        let mut flow = people_and_pets(format);
        let inputs = [("People", "id"), ("Pets", "pet")].map(|(from, column)| {
            let read = flow.reads(column, "", &[]);
            flow.input(from, "", &read, "")
        });
        let made = [("id i4", "{in id}"), ("animal wstr(9)", "{in pet}")]
            .map(|(written, id)| flow.makes(written, "", &[("InputColumnID", id)]));
        let output = flow.output("Join", "", &[], &made.concat());
        let own = [("JoinType", kind), ("NumKeyColumns", "1"), ("TreatNullsAsEqual", nulls)];
        flow.component("MergeJoin", "Join", "", &own, &inputs.concat(), &output);
        flow.write("out.csv", "Join", "id animal");
        let found = lines(&run(&flow.package(""), &[PEOPLE, PETS]), "out.csv").join(" ");
        assert_eq!(found.replace("5,cat 1,cat", "1,cat 5,cat"), rows);
    }
}

#[test]
fn a_union_and_a_merge_map_columns_and_leave_the_rest_null() {
    for (class, rows) in
        [("UnionAll", " ann Ann bob bob /stray bob/cat zoe/eel"), ("Merge", " /stray ann Ann bob bob bob/cat zoe/eel")]
    {
        let mut flow = people_and_pets(Format::Of2014);
        let made = flow.makes("who wstr(9)", r#"sortKeyPosition="1""#, &[])
            + &*flow.makes("what wstr(9)", r#"sortKeyPosition="2""#, &[]);
        let inputs = [("People", &[("name", "{who}")][..]), ("Pets", &[("owner", "{who}"), ("pet", "{what}")])].map(
            |(from, mapped)| {
                let read: String = mapped
                    .iter()
                    .map(|(column, to)| flow.reads(column, "", &[("OutputColumnLineageID", to)]))
                    .collect();
                flow.input(from, "", &read, "")
            },
        );
        let output = flow.output("All", "", &[], &made);
        flow.component(class, "All", "", &[], &inputs.concat(), &output);
        flow.write("out.csv", "All", "who what");
        let found = lines(&run(&flow.package(""), &[PEOPLE, PETS]), "out.csv");
        assert_eq!(
            found.iter().map(|line| line.trim_end_matches(',').replace(',', "/")).collect::<Vec<_>>().join(" "),
            rows
        );
    }
}

pub fn sqlite(format: Format) -> String {
    connection(format, "Shop", "ADO.NET:System.Data.SQLite.SQLiteConnection", "Data Source=../shop.db")
}

pub fn in_sqlite(sandbox: &Sandbox, script: &str) {
    sandbox.python(&format!("import sqlite3; sqlite3.connect('shop.db').executescript('''{script}''')"));
}

pub fn table(sandbox: &Sandbox, name: &str) -> String {
    sandbox.rows(&format!("sqlite:shop.db --table {name}")).lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_lookup_parts_rows_for_a_command_and_a_table_whose_refusals_are_kept() {
    for format in FORMATS {
        let mut flow = people(format);
        flow.connections.push(sqlite(format));
        let key = flow.reads("id", "", &[("JoinToReferenceColumn", "key")]);
        let (input, old) = (
            flow.input("people.csv", "", &key, ""),
            flow.makes("old wstr(9)", "", &[("CopyFromReferenceColumn", "who")]),
        );
        let outputs =
            flow.output("Known", "", &[], &old) + &*flow.output("New", "", &[], "") + &*flow.errors("Find", "");
        flow.component(
            "Lookup",
            "Find",
            "Shop",
            &[("SqlCommand", "select * from [members]"), ("NoMatchBehavior", "1")],
            &input,
            &outputs,
        );
        let update = [("SqlCommand", "UPDATE members SET who = ? || '?' || ? WHERE key = ?")];
        flow.destination(
            "OLEDBCommand",
            "Update",
            "Known",
            "Shop",
            &update,
            &["Param_2 i4 < id", "Param_0 wstr(9) < old", "Param_1 wstr(9) < name"],
        );
        flow.destination(
            "OLEDBDestination",
            "Insert",
            "New RedirectRow",
            "Shop",
            &[("OpenRowset", "[members]")],
            &["key i4 < id", "who wstr(9) < name"],
        );
        flow.destination(
            "OLEDBDestination",
            "Log",
            "Insert errors",
            "Shop",
            &[("OpenRowset", "log")],
            &["member i4 < id", "code i4 < ErrorCode", "place i4 < ErrorColumn"],
        );
        let sandbox = Sandbox::with(&[PEOPLE]);
        in_sqlite(
            &sandbox,
            "CREATE TABLE members (key int, who text NOT NULL); INSERT INTO members VALUES (1, 'rob'); CREATE TABLE log (member int, code int, place int)",
        );
        import(&sandbox, &flow.package("")).ok();
        sandbox.rowpump(&format!("run {JOB}")).ok();
        assert_eq!([table(&sandbox, "members"), table(&sandbox, "log")], ["1,rob?bob 2,Ann 3,ann 5,bob", "4,10,0"]);
    }
}

#[test]
fn a_lookup_fails_keeps_or_redirects_a_row_that_matches_nothing() {
    let sandbox = Sandbox::with(&[PEOPLE]);
    in_sqlite(
        &sandbox,
        "CREATE TABLE cities (who text, city text); INSERT INTO cities VALUES ('ann', 'Oslo'), ('ann', 'Rome')",
    );
    for (disposition, code, found, missed) in
        [("FailComponent", 1, "", 0), ("IgnoreFailure", 0, ",,Oslo,,", 0), ("RedirectRow", 0, "Oslo", 4)]
    {
        let mut flow = people(Format::Of2014);
        flow.connections.push(sqlite(Format::Of2014));
        let key = flow.reads("name", "", &[("JoinToReferenceColumn", "who")]);
        let (input, city) = (
            flow.input("people.csv", "", &key, ""),
            flow.makes("city wstr(9)", "", &[("CopyFromReferenceColumn", "city")]),
        );
        let outputs = flow.output("Find", &format!(r#"errorRowDisposition="{disposition}""#), &[], &city)
            + &*flow.errors("Find", "");
        flow.component("Lookup", "Find", "Shop", &[("SqlCommand", "SELECT who, city FROM cities")], &input, &outputs);
        flow.write("out.csv", "Find", "city");
        flow.write("bad.csv", "Find errors", "ErrorCode");
        import(&sandbox, &flow.package("")).ok();
        if sandbox.rowpump(&format!("run {JOB}")).exits(code, &[]).code == Some(0) {
            assert_eq!(lines(&sandbox, "out.csv").join(","), found);
            assert_eq!(lines(&sandbox, "bad.csv"), ["-1071607778"].repeat(missed));
        }
    }
}
