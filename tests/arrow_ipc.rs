//! Arrow IPC, against pyarrow.

use rand::prelude::*;

use crate::harness::Sandbox;

/// `table` has 100 rows of many types, and `plain` the same without dictionaries.
const TABLES: &str = r#"
import datetime, decimal, pyarrow as pa, pyarrow.dataset as ds, pyarrow.feather as feather
ids = range(100)
def columns(text):
    return {
        'id': pa.array(ids, pa.uint16()),
        'price': pa.array([decimal.Decimal(i) / 4 if i % 7 else None for i in ids], pa.decimal128(9, 2)),
        'at': pa.array(ids, pa.timestamp('ns', 'Europe/Oslo')),
        'view': pa.array(['a text too long to lie in its view ' * (i % 3) for i in ids], pa.string_view()),
        'kind': pa.array([f'kind {i // 30}' if i % 5 else None for i in ids], text),
        'lines': pa.array([[{'tag': 'x'}] * (i % 3) if i % 4 else None for i in ids], pa.list_(pa.struct({'tag': text}))),
        'map': pa.array([{'k': i} for i in ids], pa.map_(pa.string(), pa.int8())),
    }
table, plain = pa.table(columns(pa.dictionary(pa.int8(), pa.string()))), pa.table(columns(pa.string()))
def write(name, table, new=pa.ipc.new_file, **options):
    with new(name, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=9)
"#;

fn python(sandbox: &Sandbox, code: &str) -> String {
    sandbox.python(&format!("{TABLES}{code}"))
}

#[test]
fn both_forms_are_read_and_written_however_they_are_compressed_and_split() {
    let sandbox = Sandbox::new();
    let inputs = "write('a.arrow', table); write('b.feather', table, compression='lz4')
write('c.arrows', table, pa.ipc.new_stream, compression='zstd'); write('d.ipc', plain, pa.ipc.new_stream)
write('e.arrow', plain, pa.ipc.new_stream, use_legacy_format=True)";
    python(&sandbox, inputs);
    let destinations =
        "[{file: '${name}/one.arrow'}, {file: '${name}/stream.arrows'}, {file: '${name}/parts/', format: arrow}]";
    for input in ["a.arrow", "b.feather", "c.arrows", "d.ipc", "e.arrow"] {
        let name = &input[..1];
        sandbox.write(
            "job.yaml",
            format!("params: {{name: {name}}}\nsource: {{file: {input}}}\ndestinations: {destinations}"),
        );
        sandbox.rowpump("run job.yaml --split-size 3KB").ok();
    }
    let compare = "for name in 'abcde':
    parts = ds.dataset(f'{name}/parts', format='arrow')
    found = [feather.read_table(f'{name}/one.arrow'), pa.ipc.open_stream(f'{name}/stream.arrows').read_all(), parts.to_table()]
    for one in found: one.validate(full=True)
    print(all(one.equals(plain) for one in found), len(parts.files) > 1)";
    assert_eq!(python(&sandbox, compare), "True True\nTrue True\nTrue False\nTrue True\nTrue True\n");
    assert_eq!(sandbox.rows("a/parts"), sandbox.rows("a.arrow"));
}

#[test]
fn a_stream_may_change_its_dictionary() {
    let sandbox = Sandbox::new();
    let code =
        "batches = [pa.record_batch({'n': pa.array(values).dictionary_encode()}) for values in ([5, 6, 5], [7, None])]
with pa.ipc.new_stream('in.arrows', batches[0].schema) as writer:
    for batch in batches: writer.write_batch(batch)";
    python(&sandbox, code);
    sandbox.rowpump("copy in.arrows out.feather --split-size 1").ok();
    assert_eq!(python(&sandbox, "print(feather.read_table('out.feather')['n'].to_pylist())"), "[5, 6, 5, 7, None]\n");
    sandbox.rowpump("copy in.arrows out.jsonl").ok();
    assert!(sandbox.read("out.jsonl").ends_with("{\"n\":7}\n{\"n\":null}\n"));
}

#[test]
fn values_are_the_same_in_json_however_they_are_laid_out() {
    let sandbox = Sandbox::new();
    let code = "import pyarrow.compute as pc
views = pa.array([[1], None, [2, 3]], pa.list_view(pa.int8()))
write('in.arrow', pa.table({'runs': pc.run_end_encode(pa.array([1.5, 1.5, None])), 'views': views}))";
    python(&sandbox, code);
    sandbox.run("source: {file: in.arrow, first_row: 2}\ndestination: {file: out.jsonl}").ok();
    assert_eq!(sandbox.read("out.jsonl"), "{\"runs\":1.5,\"views\":null}\n{\"runs\":null,\"views\":[2,3]}\n");
}

#[test]
fn declared_types_and_windows_name_rows_by_their_numbers() {
    let sandbox = Sandbox::new();
    python(
        &sandbox,
        "n = pa.table({'n': [300 if i == 41 else i for i in ids]})\nwrite('in.arrow', n); write('in.arrows', n, pa.ipc.new_stream)",
    );
    for (input, window, read) in
        [("in.arrow", "", 100), ("in.arrows", "", 100), ("in.arrow", "first_row: 40, last_row: 60", 21)]
    {
        let source = format!("source: {{file: {input}, columns: {{n: tinyint}}, {window}}}");
        sandbox.write("job.yaml", format!("{source}\ndestination: {{file: out.csv}}\nerrors: {{file: rejects.csv}}"));
        for splits in ["", "--split-size 1"] {
            assert_eq!(sandbox.rowpump(&format!("run job.yaml --json {splits}")).ok().balance(), [read, 1, 0]);
            assert!(sandbox.read("out.csv").contains("\n39\n40\n42\n"));
            assert!(sandbox.read("rejects.csv").ends_with(&format!("{input}:42,\"{{\"\"n\"\":300}}\"\n")));
        }
    }
}

#[test]
fn an_empty_result_has_its_columns_and_appending_checks_them() {
    let sandbox = Sandbox::with(&[("in.csv", "id\n1\n"), ("other.csv", "id\nx\n")]);
    let destinations = "[{file: one.arrow}, {file: stream.arrows}]";
    sandbox.run(&format!("source: {{file: in.csv}}\nsteps: [{{filter: id < 0}}]\ndestinations: {destinations}")).ok();
    let code = "print(feather.read_table('one.arrow').schema, pa.ipc.open_stream('stream.arrows').read_all().schema)";
    assert_eq!(python(&sandbox, code), "id: int64 id: int64\n");
    assert_eq!([sandbox.rows("one.arrow"), sandbox.rows("stream.arrows")], ["id\n"; 2]);
    let append = |input| {
        sandbox.run(&format!("source: {{file: {input}}}\ndestination: {{file: out/, format: arrow, write: append}}"))
    };
    append("in.csv").ok();
    append("in.csv").ok();
    assert!(append("other.csv").stderr.contains("`id` text where it has `id` bigint"));
    assert_eq!(sandbox.rows("out"), "id\n1\n1\n");
}

#[test]
fn a_damaged_file_is_named_and_ends_no_process() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(4));
    python(
        &sandbox,
        "write('a.arrow', table.slice(0, 9), compression='lz4'); write('b.arrow', table.slice(0, 9), pa.ipc.new_stream)",
    );
    for name in ["a.arrow", "b.arrow"] {
        let whole = std::fs::read(sandbox.path(name)).unwrap();
        for cut in [&whole[..0], &whole[..whole.len() - 20], b"id,name\n1,Ann\n"] {
            sandbox.write("in.arrow", cut);
            sandbox.rowpump("copy in.arrow out.csv").exits(1, &["in.arrow", "damaged"]);
        }
        for _ in 0..25 {
            let mut changed = whole.clone();
            (0..4).for_each(|_| *changed.choose_mut(&mut random).unwrap() = random.random());
            sandbox.write("in.arrow", changed);
            let outcome = sandbox.rowpump("copy in.arrow out.arrow");
            assert!(
                outcome.code == Some(0) || (outcome.code == Some(1) && outcome.stderr.contains("in.arrow")),
                "{outcome:?}"
            );
        }
    }
}
