//! The expression language gives SSIS's results.

use super::package::{Flow, Format, variable};
use super::{JOB, import, lines, run};
use crate::harness::Sandbox;

const COLUMNS: [&str; 6] = ["n i4", "d numeric(9,4)", "f r8", "s wstr(30)", "t dbTimeStamp", "b bool"];
/// The second row is NULL throughout.
const ROWS: &str = "n,d,f,s,t,b,id\n7,137.1575,2.25, a little;white  dog ,2027-01-31 10:20:30.450,True,1\n,,,,,,2\n";

/// An expression, and its results as text for the two rows. `-` is NULL.
#[rustfmt::skip]
const CASES: &[[&str; 3]] = &[
    ["{n} + 2 * 3 - 8 / 3", "11", "-"],
    ["({n} + 2) * -(3 - {n}) % 5", "1", "-"],
    ["10 - ({n} - 2) - -1", "6", "-"],
    ["-{n} / 2", "-3", "-"],
    ["({n} & 3 | 8 ^ 1) + ~{n} + 0xFF + 1L", "259", "-"],
    ["(DT_NUMERIC,12,9)(1.0 / {n})", ".142857142", "-"],
    ["{d} * 2", "274.3150", "-"],
    ["{f} * 2 + 1.5e1", "19.5", "-"],
    ["{f} / 1e9", "2.25E-09", "-"],
    ["{n} > 5 ? \"big\" : \"small\"", "big", "-"],
    ["ISNULL({n}) ? \"none\" : {n} == 1 ? \"one\" : {n} != 7 ? \"other\" : \"seven\"", "seven", "none"],
    ["{n} > 9 || {b} ? 1 : NULL(DT_I4)", "1", "-"],
    ["{n} > 9 && FALSE ? 1 : 2", "2", "2"],
    ["!({n} > 9 || TRUE) || ![ISNULL]({s})", "True", "False"],
    ["(DT_I4){b} + 10", "9", "-"],
    ["{b} == -1 && (DT_BOOL){n}", "True", "-"],
    ["\"a\" == \"A\" || \"a\" == \"a \"", "False", "False"],
    ["(DT_I4)3.57 * 100 + (DT_I4){f}", "402", "-"],
    ["(DT_NUMERIC,9,2){d}", "137.15", "-"],
    ["(DT_CY)\"0.20004\"", "0.2", "0.2"],
    ["(DT_I2)\" 12\" + (DT_R8)\"1e1\"", "22", "22"],
    ["(DT_DBDATE)\"2/3/2027 4:05 PM\"", "2027-02-03", "2027-02-03"],
    ["(DT_DBTIMESTAMP)\"3 Feb 27 4:05 PM\"", "2027-02-03 16:05:00", "2027-02-03 16:05:00"],
    ["(DT_DBDATE)(DT_DATE)46388", "2027-01-01", "2027-01-01"],
    ["{t}", "2027-01-31 10:20:30.450000000", "-"],
    ["(DT_DBTIMESTAMP2,7){t}", "2027-01-31 10:20:30.4500000", "-"],
    ["{t} > \"1/30/2027\"", "True", "-"],
    ["(DT_GUID)\"{098f2470-bae0-11cd-b579-08002b30bfeb}\"", "{098F2470-BAE0-11CD-B579-08002B30BFEB}", "{098F2470-BAE0-11CD-B579-08002B30BFEB}"],
    ["\"it's \\\"${x}\\\" \\\\ \\x0041: #\" + (DT_STR,3,1252){n}", "it's \"${x}\" \\ A: #7", "-"],
    ["LEN(\"a\\tb\\r\\n\") + LEN({s})", "26", "-"],
    ["ROUND({d},3)", "137.1580", "-"],
    ["ABS(-{n}) + SIGN(-{f}) + (DT_I4)CEILING({d}) + (DT_I4)FLOOR(-{f})", "141", "-"],
    ["SQRT({f}) + SQUARE({n}) + POWER(2,3) + LOG(1000) + LN(EXP(2))", "63.5", "-"],
    ["LN({n} - 7)", "-", "-"],
    ["HEX({n} * 100) + HEX(-1)", "2BCFFFFFFFF", "-"],
    ["UPPER(TRIM({s})) + \"|\" + LTRIM(LOWER(\" A \")) + RTRIM(REVERSE(\" ab\"))", "A LITTLE;WHITE  DOG|a ba", "-"],
    ["LEFT({s},2) + RIGHT({s},{n} - 3) + LEFT({s},{n} - 7) + SUBSTRING({s},4,2) + SUBSTRING({s},99,2)", " adog li", "-"],
    ["REPLICATE(\"ab\",2) + REPLACE(\"aAa\",\"a\",\"xy\")", "ababxyAxy", "ababxyAxy"],
    ["FINDSTRING({s},\"t\",1) * 10000 + FINDSTRING({s},\"t\",3) * 100 + FINDSTRING({s},\"t\",4)", "61400", "-"],
    ["TOKEN({s},\" ;\",4) + TOKEN({s},\" \",2) + TOKEN({s},\" \",9) + TOKEN({s},LEFT({s},1) + \";\",2)", "doglittle;whitelittle", "-"],
    ["TOKENCOUNT({s},\" ;\")", "4", "0"],
    ["CODEPOINT({s})", "32", "-"],
    ["CODEPOINT(\"\")", "-", "-"],
    ["REPLACENULL({n},0) + REPLACENULL({n},\"5\")", "14", "5"],
    ["REPLACENULL({s},0)", " a little;white  dog ", "0"],
    ["YEAR({t}) * 10000 + MONTH({t}) * 100 + DAY({t})", "20270131", "-"],
    ["DATEPART(\"dw\",{t}) * 1000 + DATEPART(\"wk\",{t}) * 100 + DATEPART(\"dy\",{t})", "1631", "-"],
    ["DATEPART(\"ms\",{t}) + DATEPART(\"ss\",{t}) + DATEPART(\"n\",{t}) + DATEPART(\"Hour\",{t}) + DATEPART(\"q\",{t})", "511", "-"],
    ["DATEADD(\"ms\",-450,DATEADD(\"mm\",1,{t}))", "2027-02-28 10:20:30", "-"],
    ["(DT_DBDATE)DATEADD(\"qq\",{n} - 6,DATEADD(\"d\",-{n},{t}))", "2027-04-24", "-"],
    ["DATEDIFF(\"yy\",\"2026-12-31 23:59:59\",{t}) * 100 + DATEDIFF(\"m\",\"2026-11-30\",{t}) * 10 + DATEDIFF(\"q\",\"2026-09-30\",{t})", "122", "-"],
    ["DATEDIFF(\"d\",\"2027-01-30 23:00:00\",{t}) * 10 + DATEDIFF(\"wk\",\"2027-01-30\",{t})", "11", "-"],
    ["DATEDIFF(\"hh\",\"2027-01-31 09:59:59\",{t}) * 100 + DATEDIFF(\"mi\",\"2027-01-31 09:59:59\",{t})", "121", "-"],
    ["DATEDIFF(\"ms\",\"2027-01-31 10:19:59\",{t}) + DATEDIFF(\"s\",{t},\"2027-01-31 10:20:00\")", "31420", "-"],
    ["YEAR(GETDATE()) > 2000 && DATEDIFF(\"d\",GETUTCDATE(),@[System::StartTime]) == 0", "True", "True"],
    ["@[User::Code] + (DT_WSTR,9)(@Rate * {n}) + @[System::PackageName]", "1.5021Sample", "-"],
    ["(DT_DBDATE)@[User::Since]", "2016-04-11", "2016-04-11"],
    ["[Read it].n + [n] + n", "21", "-"],
];

fn flow() -> Flow {
    let mut flow = Flow::new(Format::Of2014);
    flow.read("in.csv", &[&COLUMNS[..], &["id i4"]].concat());
    flow
}

#[test]
fn every_operator_cast_and_function_gives_ssis_results() {
    let mut flow = flow();
    let names: Vec<_> = (0..CASES.len()).map(|number| format!("c{number}")).collect();
    let columns: Vec<_> = names.iter().map(|name| format!("{name} wstr(99)")).collect();
    let expressions: Vec<_> =
        CASES.iter().map(|[expression, ..]| format!("REPLACENULL((DT_WSTR,99)({expression}),\"-\")")).collect();
    flow.derive(
        "Work",
        "in.csv",
        &columns.iter().zip(&expressions).map(|(column, text)| (&**column, &**text)).collect::<Vec<_>>(),
    );
    flow.write("out.csv", "Work", &names.join(" "));
    let variables = [("Code", 8, "1.50"), ("Rate", 3, "3"), ("Since", 7, "4/11/2016 10:39:10 PM")];
    let variables = variables.map(|(name, code, value)| variable(Format::Of2014, name, code, value));
    let rows = lines(&run(&flow.package(&variables.concat()), &[("in.csv", ROWS)]), "out.csv");
    let results = CASES.iter().zip(rows[0].split(',').zip(rows[1].split(',')));
    let wrong: Vec<_> = results.filter(|([_, full, null], found)| (*full, *null) != *found).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(rows[0].split(',').count(), CASES.len());
}

#[test]
fn what_fails_in_ssis_fails_its_row() {
    for expression in
        ["1 / ({n} - 7)", "LEN(LEFT({s},-{n}))", "(DT_I1)({n} * 100)", "LEN((DT_WSTR,3){s})", "YEAR((DT_DATE){s})"]
    {
        let mut flow = flow();
        flow.derive("Work", "in.csv", &[("x i4 RedirectRow", expression)]);
        flow.write("bad.csv", "Work errors", "id");
        assert_eq!(lines(&run(&flow.package(""), &[("in.csv", ROWS)]), "bad.csv"), ["1"], "{expression}");
    }
}

#[test]
fn a_chain_of_choices_is_one_case() {
    let mut flow = flow();
    flow.derive("Work", "in.csv", &[("size wstr(9)", "{n} < 10 ? \"small\" : {n} < 100 ? \"medium\" : \"large\"")]);
    let case =
        "CASE\nWHEN n IS NULL THEN NULL\nWHEN n < 10 THEN 'small'\nWHEN n < 100 THEN 'medium'\nELSE 'large'\nEND";
    let job = run(&flow.package(""), &[("in.csv", ROWS)]).read(JOB);
    assert!(job.lines().map(str::trim).collect::<Vec<_>>().join("\n").contains(case), "{job}");
}

#[test]
fn a_broken_or_huge_expression_is_left_to_a_person() {
    let (deep, doubling) = ("(".repeat(9999), "TOKEN(".repeat(40) + "{s}" + &*",\"a\",1)".repeat(40));
    for (expression, reason) in [
        ("1 +", "needs a value"),
        ("SOUNDEX({s})", "no function SOUNDEX"),
        (&*deep, "fewer levels"),
        (&doubling, "too long"),
    ] {
        let (mut flow, sandbox) = (flow(), Sandbox::new());
        flow.derive("Work", "in.csv", &[("x wstr(9)", expression)]);
        assert!(import(&sandbox, &flow.package("")).exits(1, &[]).stdout.contains(reason), "{reason}");
    }
}
