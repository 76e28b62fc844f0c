//! Flat files and workbooks are read and written as SSIS does it.

use super::package::{Flow, Format, connection};
use super::{JOB, import, lines, run};
use crate::harness::Sandbox;

/// A source with these settings of its connection, which keeps no NULLs.
fn reading(settings: &[(&str, &str)], columns: &[&str], widths: &[&str]) -> Flow {
    let mut flow = Flow::new(Format::Of2014);
    flow.flat_file("in.txt", settings, columns, widths);
    flow.source("FlatFileSource", "Read", "in.txt", &[("RetainNulls", "false")], columns);
    flow
}

#[test]
fn empty_fields_are_empty_text_and_zero_and_a_header_is_only_skipped() {
    let settings = [("ColumnNamesInFirstDataRow", "True"), ("HeaderRowsToSkip", "1")];
    let mut flow = reading(&settings, &["id i4", "name str(9)", "n i4", "paid bool", "price numeric(5,2)"], &[]);
    flow.derive("Test", "Read", &[("has bool", "!ISNULL({name})")]);
    flow.write("out.csv", "Test", "id name n paid price has");
    let sandbox = Sandbox::new();
    sandbox.write("deep/IN.TXT", b"Title\nother,names,in,the,file\n1,,,,\n2,Zo\xEB \"Z\",3,-1,0.509\n");
    import(&sandbox, &flow.package("")).ok();
    sandbox.rowpump(&format!("run {JOB}")).ok();
    assert_eq!(lines(&sandbox, "out.csv"), ["1,,0,False,.00,True", "2,Zoë \"Z\",3,True,.50,True"]);
}

#[test]
fn the_last_column_takes_surplus_fields_and_a_short_row_is_padded() {
    let mut flow = reading(&[], &["id i4", "name str(9)", "rest str(9)"], &[]);
    flow.write("out.csv", "Read", "rest id name");
    assert_eq!(
        lines(&run(&flow.package(""), &[("in.txt", "1,a,b,c\n2,d\n3,é,f\n")]), "out.csv"),
        ["b,c,1,a", ",2,d", "f,3,é"]
    );
}

#[test]
fn qualifiers_and_locales_are_followed_both_ways() {
    let (columns, settings) =
        (["day dbDate", "price cy", "note wstr(9)"], [("TextQualifier", "_x0022_"), ("LocaleID", "1036")]);
    let mut flow = reading(&settings, &columns, &[]);
    flow.flat_file("out.csv", &[&settings[..], &[("ColumnNamesInFirstDataRow", "True")]].concat(), &columns, &[]);
    flow.destination("FlatFileDestination", "Write", "Read", "out.csv", &[("Overwrite", "true")], &columns);
    flow.write("bare.csv", "Read", "note price");
    let package = flow.package("");
    let sandbox = run(&package, &[("in.txt", "02/03/2027,\"1,50\",\"a,b\"\n")]);
    assert_eq!(lines(&sandbox, "out.csv"), [r#""day","price","note""#, r#""2027-03-02","1,5","a,b""#]);
    assert_eq!(lines(&sandbox, "bare.csv"), ["a,b,1.5"]);
}

#[test]
fn a_sources_bad_rows_come_as_lines_with_their_codes() {
    let columns = [
        "id i4 RedirectRow RedirectRow",
        "day dbDate RedirectRow RedirectRow",
        "name str(3) RedirectRow RedirectRow",
        "n i4 IgnoreFailure",
    ];
    let mut flow = reading(&[], &columns, &[]);
    flow.write("out.csv", "Read", "id day name n");
    flow.write("bad.csv", "Read errors", "ErrorCode raw");
    let sandbox =
        run(&flow.package(""), &[("in.txt", "1,1/2/2027,a,x\nx,1/2/2027,b,1\n3,13/13/2027,c,1\n4,1/2/2027,long,1\n")]);
    assert_eq!(lines(&sandbox, "out.csv"), ["1,2027-01-02,a,"]);
    let mut bad = lines(&sandbox, "bad.csv");
    bad.sort();
    assert_eq!(bad, ["-1071607675,4,1/2/2027,long,1", "-1071607676,3,13/13/2027,c,1", "-1071607676,x,1/2/2027,b,1"]);
}

#[test]
fn fixed_widths_keep_their_padding_and_put_numbers_on_the_left() {
    let columns = ["name str(5)", "id i4", "note str(9)"];
    let mut flow = reading(&[], &columns, &["5", "3"]);
    flow.write("out.csv", "Read", "name id note");
    flow.flat_file("out.dat", &[], &columns, &["6", "4"]);
    flow.destination("FlatFileDestination", "Write", "Read", "out.dat", &[("Overwrite", "true")], &columns);
    let sandbox = run(&flow.package(""), &[("in.txt", "Ann  007first\nBobby 12\n")]);
    assert_eq!(lines(&sandbox, "out.csv"), ["Ann  ,7,first", "Bobby,12,"]);
    assert_eq!(lines(&sandbox, "out.dat"), ["Ann   7   first", "Bobby 12  "]);
}

#[test]
fn a_file_that_was_added_to_becomes_a_folder_that_is_added_to() {
    let mut flow = reading(&[], &["id i4"], &[]);
    flow.write("log.csv", "Read", "id");
    let sandbox = run(&flow.package("").replace(r#""Overwrite">true"#, r#""Overwrite">false"#), &[("in.txt", "1\n")]);
    sandbox.rowpump(&format!("run {JOB}")).ok();
    let parts = sandbox.tree().into_iter().filter(|name| name.starts_with("log/part"));
    assert_eq!(parts.map(|name| sandbox.read(&name)).collect::<String>(), "1\r\n1\r\n");
    assert!(sandbox.read("jobs/report.md").contains("adds a part to a folder"));
}

#[test]
fn workbooks_are_read_by_sheet_and_written_one_for_each() {
    let mut flow = Flow::new(Format::Of2014);
    for name in ["in", "out"] {
        let string = format!(
            r#"Provider=Microsoft.ACE.OLEDB.12.0;Data Source=C:\{name}.xlsx;Extended Properties="Excel 12.0;HDR=YES""#
        );
        flow.connections.push(connection(Format::Of2014, name, "EXCEL", &string));
    }
    flow.source("ExcelSource", "Read", "in", &[("OpenRowset", "'Q1 sales$'")], &["No# r8", "item wstr(255)"]);
    for sheet in ["First", "Second"] {
        flow.destination(
            "ExcelDestination",
            sheet,
            "Read",
            "out",
            &[("OpenRowset", sheet)],
            &["item wstr(255)", "number r8 < No#"],
        );
    }
    let sandbox = Sandbox::with(&[("in.csv", "No.,item\n1.5,pen\n")]);
    sandbox.run("source: {file: in.csv}\ndestination: {file: in.xlsx, sheet: Q1 sales}").ok();
    import(&sandbox, &flow.package("")).ok();
    sandbox.rowpump(&format!("run {JOB}")).ok();
    assert_eq!([sandbox.rows("out.xlsx"), sandbox.rows("out-Second.xlsx")], ["item,number\npen,1.5\n"; 2]);
}

#[test]
fn a_conversion_follows_its_locale_unless_it_parses_fast() {
    let mut flow = reading(&[("TextQualifier", "_x0022_")], &["day str(10)", "price str(9)"], &[]);
    let convert = |(written, from, is_fast)| {
        flow.makes(written, "", &[("SourceInputColumnLineageID", from), ("FastParse", is_fast)])
    };
    let made = [
        ("on dbDate", "{day}", "false"),
        ("slow r8", "{price}", "false"),
        ("fast r8 IgnoreFailure", "{price}", "true"),
    ]
    .map(convert);
    flow.transform("DataConvert", "Convert", "Read", &[], ["", &made.concat()]);
    flow.write("out.csv", "Convert", "on slow fast");
    let package =
        flow.package("").replace(r#"name="Convert" component"#, r#"name="Convert" localeId="1031" component"#);
    assert_eq!(lines(&run(&package, &[("in.txt", "02.03.2027,\"1,5\"\n")]), "out.csv"), ["2027-03-02,1.5,"]);
}
