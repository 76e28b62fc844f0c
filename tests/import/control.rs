//! Control flow, variables, projects, and what is left to a person.

use super::components::{in_sqlite, sqlite, table};
use super::package::*;
use super::{FORMATS, JOB, import, lines, run};
use crate::harness::{ROWPUMP, Sandbox, files_under};

const NEW: Format = Format::Of2014;
const SERVER: &str =
    "Data Source=db.example.com,1444;User ID=etl;Password='hunter2;x';Initial Catalog=Sales;Provider=SQLNCLI11.1";

fn copy(format: Format, query: &str, mapping: &str, to: &str) -> Flow {
    let mut flow = Flow::new(format);
    flow.source(
        "OLEDBSource",
        "Read",
        "Shop",
        &[("AccessMode", "2"), ("SqlCommand", query), ("ParameterMapping", mapping)],
        &["id i4"],
    );
    flow.destination("OLEDBDestination", "Load", "Read", "Shop", &[("OpenRowset", to)], &["id i4"]);
    flow
}

#[test]
fn tasks_keep_their_order_and_sql_joins_a_load_only_where_that_changes_nothing() {
    for format in FORMATS {
        let binding =
            r#"<ParameterBinding ParameterName="0" DtsVariableName="User::Least" ParameterDirection="Input"/>"#;
        let tasks = [
            copy(format, "SELECT id FROM stage", "", "facts").task("Second"),
            execute_sql(
                format,
                "Double",
                "Shop",
                "UPDATE stage SET id = id * 2\nGO\nINSERT INTO stage VALUES (?)",
                binding,
            ),
            execute_sql(format, "Empty", "Shop", "truncate table [stage];", ""),
            copy(format, "SELECT id FROM orders WHERE id >= ? AND '?' <> ''", "\"0:Input\",{Least};", "stage")
                .task("First"),
            execute_sql(format, "Prepare", "Shop", "INSERT INTO orders VALUES (9)", ""),
        ];
        let inside = variable(format, "Least", 3, "2")
            + &*tasks.concat()
            + &*in_order(format, &["Prepare", "Empty", "First", "Double", "Second"]);
        let mut sandbox = Sandbox::new();
        in_sqlite(
            &sandbox,
            "CREATE TABLE orders (id int); INSERT INTO orders VALUES (1), (3); CREATE TABLE stage (id int); INSERT INTO stage VALUES (50)",
        );
        import(&sandbox, &package(format, &[sqlite(format)], &inside)).ok();
        assert_eq!(
            files_under(&sandbox.path("jobs")),
            ["01-prepare.yaml", "02-first.yaml", "03-second.yaml", "report.md", "run.sh"]
        );
        assert!(sandbox.read("jobs/02-first.yaml").contains("write: replace"));
        let folder = std::path::Path::new(&*ROWPUMP).parent().unwrap();
        sandbox.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", folder.display())));
        assert!(sandbox.program("sh").args(["-c", "jobs/run.sh"]).output().unwrap().status.success());
        assert_eq!(table(&sandbox, "facts"), "6 18 2");
    }
}

#[test]
fn sql_that_an_expression_builds_takes_its_values_as_parameters() {
    let expression =
        r#""SELECT id FROM " + @Table + " WHERE id > " + (DT_WSTR,9)@Least + " AND name <> '" + @Name + "'""#;
    let variables = [("Table", 8, "orders"), ("Least", 3, "1"), ("Name", 8, "x")]
        .map(|(name, code, value)| variable(NEW, name, code, value));
    let task = overridden(&copy(NEW, "stale", "", "copied").task("Flow"), "[Read].[SqlCommand]", expression);
    let sandbox = Sandbox::new();
    in_sqlite(
        &sandbox,
        "CREATE TABLE orders (id int, name text); INSERT INTO orders VALUES (1, 'a'), (2, 'x'), (3, char(39))",
    );
    import(&sandbox, &package(NEW, &[sqlite(NEW)], &(variables.concat() + &*task))).ok();
    sandbox.rowpump(&format!("run {JOB} --param Name='")).ok();
    assert_eq!(table(&sandbox, "copied"), "2");
}

#[test]
fn a_loop_over_files_becomes_a_glob() {
    for format in FORMATS {
        let mut flow = Flow::new(format);
        flow.read("stale.csv", &["id i4"]);
        flow.connections[0] =
            overridden(&flow.connections[0], "ConnectionString", r#"@[User::Folder] + "\\" + @[User::File] + ".csv""#);
        flow.derive("Name", "stale.csv", &[("day wstr(20)", "@[User::File]")]);
        flow.write("out.txt", "Name", "id day");
        let settings = r#"<DTS:ObjectData><ForEachFileEnumeratorProperties><FEFEProperty Folder="C:\In"/>
            <FEFEProperty FileSpec="day*.csv"/><FEFEProperty FileNameRetrievalType="2"/></ForEachFileEnumeratorProperties></DTS:ObjectData>"#;
        let inside = element(format, "ForEachEnumerator", &[], settings)
            + &*flow.task("Flow")
            + &*element(format, "ForEachVariableMapping", &[("VariableName", "User::File")], "");
        let inside = variable(format, "Folder", 8, r"C:\In")
            + &*variable(format, "File", 8, "")
            + &*task(format, "Each", "STOCK:FOREACHLOOP", &inside);
        let files = [("in/day1.csv", "id\n1\n"), ("in/day2.csv", "id\n2\n"), ("in/other.csv", "id\n3\n")];
        assert_eq!(lines(&run(&package(format, &flow.connections, &inside), &files), "out.txt"), ["1,day1", "2,day2"]);
    }
}

#[test]
fn a_project_gives_its_packages_connections_and_parameters_but_no_password() {
    let parameter = |name, value, is_sensitive| {
        let own = [("Value", value), ("DataType", "18"), ("Sensitive", is_sensitive)];
        let own = own.map(|(name, value)| format!(r#"<Property Name="{name}">{value}</Property>"#));
        format!(r#"<Parameter Name="{name}"><Properties>{}</Properties></Parameter>"#, own.concat())
    };
    let parameters =
        [parameter("Region", "north", "0"), parameter("Key", "hunter2", "1"), parameter("Server", SERVER, "0")];
    let manager = overridden(
        &connection(NEW, "Shop", "OLEDB", "Data Source=old;Password=hunter2"),
        "ConnectionString",
        "@[$Project::Server]",
    );
    let using = |expression| {
        let mut flow = copy(NEW, "SELECT id FROM orders", "", "[Sales].[dbo].[facts]");
        flow.derive("Add", "Read", &[("x wstr(9)", expression)]);
        flow.package("")
    };
    let login = execute_sql(NEW, "Login", "Shop", "CREATE LOGIN a WITH PASSWORD = N'hunter2'", "");
    let sandbox = Sandbox::with(&[
        ("etl/Project.params", &format!("<Parameters>{}</Parameters>", parameters.concat())),
        ("etl/Shop.conmgr", &with_namespace(&manager)),
        ("etl/Good One.dtsx", &using("@[$Project::Region]")),
        ("etl/bin/Good One.dtsx", "a copy"),
        ("etl/key.dtsx", &using("@[$Project::Key] + @[$Project::Server]")),
        ("etl/string.dtsx", &using("\"Pwd=hunter2\"")),
        ("etl/login.dtsx", &package(NEW, &[], &login)),
        ("etl/torn.dtsx", "<DTS:Executable"),
    ]);
    let outcome = sandbox.rowpump("import etl --output jobs --json").exits(1, &[]);
    let packages = outcome.json()["packages"].as_array().unwrap().clone();
    let is_done = |package: &serde_json::Value| package["jobs"][0]["todo"] == serde_json::json!([]);
    assert_eq!(packages.iter().map(is_done).collect::<Vec<_>>(), [true, false, false, false, false]);
    assert!(packages[4]["error"].as_str().unwrap().contains("not well-formed"));
    let job = sandbox.read("jobs/good-one/01-flow.yaml");
    for line in ["Region: north", "Shop: sqlserver://etl:${secret:SHOP}@db.example.com:1444/Sales", "table: dbo.facts"]
    {
        assert!(job.contains(line), "{job}");
    }
    sandbox.rowpump("check --offline jobs/good-one/01-flow.yaml").ok();
    let written = sandbox.tree().into_iter().filter(|name| name.starts_with("jobs/") && !name.ends_with('/'));
    assert!(!(written.map(|name| sandbox.read(&name)).collect::<String>() + &*outcome.stdout).contains("hunter2"));
}

#[test]
fn what_is_not_converted_is_reported_and_refused_until_it_is_replaced() {
    let mut flow = Flow::new(NEW);
    flow.read("in.csv", &["id i4"]);
    let hash = flow.makes("hash wstr(9)", "", &[]);
    flow.transform("ScriptComponentHost", "Hash", "in.csv", &[], ["", &hash]);
    flow.write("out.csv", "Hash", "hash id");
    let mail = task(NEW, "Mail", "Microsoft.SendMailTask", "<DTS:ObjectData><SendMailTaskData/></DTS:ObjectData>");
    let sandbox = Sandbox::with(&[("in.csv", "id\n1\n")]);
    import(&sandbox, &flow.package(&(mail + &*in_order(NEW, &["Flow", "Mail"])))).exits(1, &[]);
    for (job, words) in [(JOB, "`Hash` was not converted: it runs .NET code"), ("jobs/02-mail.yaml", "it sends mail")] {
        assert!(sandbox.read("jobs/report.md").contains(words));
        for command in ["check --offline", "run"] {
            sandbox.rowpump(&format!("{command} {job}")).exits(2, &["still to do", words]);
        }
    }
    let mended =
        |line: &str| if line.contains("todo:") { "    derive: {hash: \"'h'\"}\n".into() } else { format!("{line}\n") };
    sandbox.write(JOB, sandbox.read(JOB).lines().map(mended).collect::<String>());
    sandbox.rowpump(&format!("run {JOB}")).ok();
    assert_eq!(lines(&sandbox, "out.csv"), ["h,1"]);
    sandbox.rowpump("import sample.dtsx --output jobs --data .").exits(2, &["is there already"]);
    assert!(sandbox.read(JOB).contains("'h'"));
}

#[test]
fn a_flow_that_depends_on_the_run_is_not_taken_for_converted() {
    let result = r#"<ResultBinding DtsVariableName="User::Last"/>"#;
    let (ask, flow) =
        (execute_sql(NEW, "Ask", "Shop", "SELECT 1", result), copy(NEW, "SELECT 1 AS id", "", "t").task("Flow"));
    let constrained = |attribute: &str| {
        format!("{ask}{flow}{}", in_order(NEW, &["Ask", "Flow"]).replace("DTS:To", &format!("{attribute} DTS:To")))
    };
    let cases = [
        (format!("{ask}{}", copy(NEW, "SELECT ? AS id", "\"0\",{Last};", "t").task("Flow")), "is set by `Ask`"),
        (constrained(r#"DTS:Value="1""#), "only if `Ask` failed"),
        (constrained(r#"DTS:EvalOp="3""#), "only if an expression"),
        (task(NEW, "Again", "STOCK:FORLOOP", &flow), "ran in the loop `Again`"),
        (element(NEW, "EventHandler", &[("EventName", "OnError")], &flow), "handled the event OnError"),
        (overridden(&flow, "Disable", "TRUE"), "the property Disable"),
        (overridden(&flow, "[Read].[SqlCommand]", "UPPER(\"select 1\")"), "last saved"),
        (copy(NEW, "EXEC report", "", "t").task("Flow"), "may only read"),
    ];
    let sandbox = Sandbox::new();
    for (inside, words) in cases {
        let outcome =
            import(&sandbox, &package(NEW, &[sqlite(NEW)], &(variable(NEW, "Last", 3, "0") + &*inside))).exits(1, &[]);
        assert!(outcome.stdout.contains(words) && outcome.stdout.contains("0 of 1 data flows"), "{}", outcome.stdout);
    }
}

#[test]
fn changes_are_read_by_the_job_which_keeps_its_own_position() {
    let mut flow = Flow::new(NEW);
    let own = [("CaptureInstance", "dbo_order_lines"), ("CDCProcessingMode", "2")];
    flow.source("CdcSourceComponent", "Changes", "Shop", &own, &["__$operation i4", "id i4"]);
    let input = flow.input("Changes", "", "", "");
    let outputs = [("Deleted", "2"), ("Inserted", "0"), ("Updated", "1")]
        .map(|(name, code)| flow.output(name, "", &[("OutputType", code)], ""));
    flow.component("CdcSplitterComponent", "Split", "", &[], &input, &outputs.concat());
    flow.destination(
        "ADONETDestination",
        "Stage",
        "Deleted",
        "Shop",
        &[("TableOrViewName", r#""dbo"."gone""#)],
        &["id i4"],
    );
    let control = |operation| {
        task(
            NEW,
            operation,
            "Attunity.CdcControlTask",
            &format!(r#"<DTS:ObjectData><CDCControlTask TaskOperation="{operation}"/></DTS:ObjectData>"#),
        )
    };
    let tasks = [
        control("GetProcessingRange"),
        execute_sql(NEW, "Empty", "Shop", "TRUNCATE TABLE gone", ""),
        flow.task("Flow"),
        control("MarkProcessedRange"),
    ];
    let sandbox = Sandbox::new();
    import(&sandbox, &package(NEW, &[connection(NEW, "Shop", "OLEDB", SERVER)], &tasks.concat())).ok();
    sandbox.rowpump(&format!("check --offline {JOB}")).ok();
    let job = sandbox.read(JOB);
    for line in [
        "table: dbo.order_lines",
        "mode: net",
        "from: Split.delete",
        "write: append",
        "before_sql: TRUNCATE TABLE gone",
    ] {
        assert!(job.contains(line), "{job}");
    }
}

#[test]
fn what_is_no_package_is_refused_with_the_reason() {
    let (sandbox, deep) = (Sandbox::new(), "<a b='/>'>".repeat(100_000));
    let cases = [
        ("", "not well-formed"),
        ("<html/>", "not an SSIS package"),
        ("<EncryptedData/>", "encrypted"),
        ("PK\x03\x04", "unzip"),
        (&*deep, "levels"),
        ("<!DOCTYPE a [<!ENTITY b 'c'>]><a/>", "DTD"),
    ];
    for (text, words) in cases {
        import(&sandbox, text).exits(2, &["cannot import sample.dtsx", words]);
    }
    assert!(!sandbox.path("jobs").exists());
    let wide =
        "\u{FEFF}".to_owned() + &*package(NEW, &[sqlite(NEW)], &copy(NEW, "SELECT 1 AS id", "", "t").task("Flow"));
    sandbox.write("wide.dtsx", wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    sandbox.rowpump("import wide.dtsx --output jobs").ok();
}
