//! Parquet, judged by readers that share no code with rowpump's encoders.

use rand::prelude::*;

use crate::harness::Sandbox;

/// Columns that take each of the encoders' paths, with and without NULLs.
const MAKE_TABLE: &str = r#"
import datetime, decimal, random
import pyarrow as pa, pyarrow.parquet as pq
random.seed(9)
N = 40_000
def draw(make, kind, nulls=0.0):
    return pa.array([None if random.random() < nulls else make(i) for i in range(N)], kind)
def bits(width): return lambda i: random.getrandbits(width) - (1 << width - 1)
columns = {f'width{width}': draw(bits(width), pa.int64()) for width in (1, 7, 13, 31, 33, 57, 63, 64)}
columns |= {
    'wrapping32': draw(bits(32), pa.int32(), 0.1),
    'small': draw(bits(8), pa.int8(), 0.5),
    'rising': draw(lambda i: i * 3, pa.int64()),
    'constant': draw(lambda i: 5, pa.int16()),
    'few_wide': draw(lambda i: random.choice([-2**63, 0, 2**63 - 1]), pa.int64(), 0.2),
    'few_then_many': draw(lambda i: random.getrandbits(2 if i < 20_000 else 40) << 20, pa.int64()),
    'late': draw(lambda i: i if i > 30_000 else None, pa.int32()),
    'nothing': draw(lambda i: None, pa.int64()),
    'money': draw(lambda i: decimal.Decimal(bits(50)(i)).scaleb(-2), pa.decimal128(18, 2), 0.1),
    'cents': draw(lambda i: decimal.Decimal(bits(20)(i)).scaleb(-2), pa.decimal128(9, 2)),
    'wide': draw(lambda i: decimal.Decimal(bits(80)(i)).scaleb(-4), pa.decimal128(38, 4), 0.1),
    'day': draw(lambda i: datetime.date(1950, 1, 1) + datetime.timedelta(random.randrange(40_000)), pa.date32()),
    'at': draw(bits(52), pa.timestamp('us'), 0.1),
    'unsigned': draw(lambda i: random.getrandbits(64), pa.uint64()),
    'real': draw(lambda i: random.random(), pa.float64(), 0.1),
    'flag': draw(lambda i: i % 3 == 0, pa.bool_(), 0.1),
    'mode': draw(lambda i: random.choice(['', 'AIR', 'AIR\0', 'DELIVER IN PERSON', 'é' * 12, 'é' * 12 + 'x']), pa.string(), 0.1),
    'long_few': draw(lambda i: 'é' * 40 + str(i % 50), pa.large_string()),
    'unique': draw(lambda i: random.randbytes(random.randrange(40)).hex(), pa.string(), 0.1),
    'outgrows': draw(lambda i: f'{i if i > 10_000 else 0:070}', pa.string_view()),
    'dense': draw(lambda i: random.randbytes(i % 9).hex(), pa.string()),
    'no_text': draw(lambda i: None, pa.string()),
    'nested': draw(lambda i: [{'a': i}] * (i % 3), pa.list_(pa.struct([('a', pa.int32())])), 0.1),
}
table = pa.table(columns)
table = table.cast(table.schema.set(0, table.schema.field(0).with_nullable(False)))
pq.write_table(table, 'in.parquet', row_group_size=33_001)
"#;

const COMPARE: &str = r#"
import duckdb, pyarrow as pa, pyarrow.compute as pc, pyarrow.parquet as pq
original = pq.read_table('in.parquet')
for name in ('one.parquet', 'old.parquet', 'parts'):
    assert pq.read_table(name).equals(original), name
assert duckdb.sql("FROM 'one.parquet' EXCEPT ALL FROM 'in.parquet'").fetchall() == []
assert duckdb.sql("SELECT count(*) FROM 'parts/*.parquet'").fetchall() == [(40_000,)]
encodings = {}
for name in ('one.parquet', 'old.parquet'):
    file = pq.ParquetFile(name)
    for group in range(file.num_row_groups):
        rows = file.read_row_group(group)
        for index in range(rows.num_columns - 1):
            chunk, values = file.metadata.row_group(group).column(index), rows.column(index)
            encodings.setdefault(name, set()).update(chunk.encodings)
            assert chunk.compression == 'SNAPPY' and chunk.statistics.null_count == values.null_count
            if values.null_count < len(values):
                bounds = pc.min_max(values.cast(pa.string()) if values.type == pa.string_view() else values).as_py()
                found = chunk.statistics
                is_cut = isinstance(found.min, str) and found.min <= bounds['min'] and found.max >= bounds['max'] and len(bounds['max'].encode()) > 64
                assert is_cut or (found.min, found.max) == (bounds['min'], bounds['max']), (chunk.path_in_schema, found, bounds)
print(*sorted(encodings['one.parquet']), '|', *sorted(encodings['old.parquet']))
"#;

#[test]
fn pyarrow_and_duckdb_read_back_what_went_in_with_true_statistics() {
    let sandbox = Sandbox::new();
    sandbox.python(MAKE_TABLE);
    sandbox.run("source: {file: in.parquet}\ndestinations: [{file: one.parquet}, {file: old.parquet, parquet: {old_readers: true}}, {file: parts/}]").ok();
    assert_eq!(
        sandbox.python(COMPARE),
        "DELTA_BINARY_PACKED DELTA_LENGTH_BYTE_ARRAY PLAIN RLE RLE_DICTIONARY | PLAIN RLE RLE_DICTIONARY\n"
    );
}

/// Lists, structs and maps with NULLs at every level, own leaves beside the library's, and one huge row.
const NESTED: &str = r#"
import datetime, decimal, random
import pyarrow as pa, pyarrow.parquet as pq
random.seed(11)
def maybe(value): return None if random.random() < 0.15 else value
def some(make): return maybe([maybe(make()) for _ in range(random.randrange(5))])
def line(): return {
    'n': maybe(random.getrandbits(30)), 'weight': maybe(random.random()), 'mode': random.choice(['AIR', 'SHIP']),
    'price': maybe(decimal.Decimal(random.getrandbits(20)).scaleb(-2)), 'tags': some(lambda: random.randbytes(5).hex()),
    'due': maybe({'day': datetime.date(2027, 1, random.randrange(1, 31)), 'late': maybe(True)}),
}
lines = pa.list_(pa.struct([
    ('n', pa.int32()), ('weight', pa.float64()), pa.field('mode', pa.string(), False), ('price', pa.decimal128(15, 2)),
    ('tags', pa.large_list(pa.string())), ('due', pa.struct([pa.field('day', pa.date32(), False), ('late', pa.bool_())])),
]))
rows = range(20_000)
pq.write_table(pa.table({
    'lines': pa.array([some(line) for _ in rows], lines),
    'grid': pa.array([[list(range(1_000_000))] if row == 777 else some(lambda: some(lambda: row)) for row in rows]),
    'pairs': pa.array([maybe([(str(key), maybe(key)) for key in range(row % 3)]) for row in rows], pa.map_(pa.string(), pa.int64())),
}), 'in.parquet')
"#;

#[test]
fn pyarrow_and_duckdb_read_back_nested_columns() {
    let sandbox = Sandbox::new();
    sandbox.python(NESTED);
    sandbox.run("source: {file: in.parquet}\ndestinations: [{file: one.parquet}, {file: old.parquet, parquet: {old_readers: true}}]").ok();
    let encodings = sandbox.python(
        "import duckdb, pyarrow.parquet as pq
def digest(name): return duckdb.sql(f\"SELECT md5(t::TEXT) FROM '{name}' t\").fetchall()
for name in ('one.parquet', 'old.parquet'):
    assert pq.read_table(name).equals(pq.read_table('in.parquet')) and digest(name) == digest('in.parquet'), name
    print(*sorted(pq.read_metadata(name).row_group(0).column(0).encodings))",
    );
    assert_eq!(encodings, "DELTA_BINARY_PACKED RLE\nPLAIN RLE\n");
}

#[test]
fn declared_types_and_row_limits_apply_to_parquet_too() {
    let sandbox = Sandbox::new();
    sandbox.python("import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({'n': pa.array([1, 2, 2**64 - 1, 4, 5, 6], pa.uint64()), 'l': [[1.5, None]] * 6}), 'in.parquet', row_group_size=2)");
    sandbox.write("job.yaml", "source: {file: in.parquet, first_row: 2, last_row: 5, columns: {n: bigint}}\ndestination: {file: out.csv}\nerrors: {file: rejects.csv}");
    for splits in ["", "--split-size 1"] {
        assert_eq!(sandbox.rowpump(&format!("run job.yaml --json {splits}")).ok().balance(), [4, 1, 0]);
        assert_eq!(sandbox.read("out.csv"), "n,l\n2,\"[1.5,null]\"\n4,\"[1.5,null]\"\n5,\"[1.5,null]\"\n");
        assert!(
            sandbox.read("rejects.csv").contains("'18446744073709551615' is out of range for bigint,in.parquet:3,")
        );
    }
}

#[test]
fn int96_keeps_nanoseconds_or_far_years() {
    for (unit, value, expected) in
        [("ns", "1", "1970-01-01T00:00:00.000000001"), ("us", "253402214400000000", "9999-12-31T00:00:00")]
    {
        let sandbox = Sandbox::new();
        sandbox.python(&format!(
            "import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({{'t': pa.array([0] * 20000 + [{value}], pa.timestamp('{unit}'))}}), 'in.parquet', use_deprecated_int96_timestamps=True, store_schema=False)"
        ));
        assert_eq!(sandbox.rows("in.parquet").lines().last(), Some(expected));
    }
}

#[test]
fn files_that_disagree_on_a_type_are_named() {
    let sandbox = Sandbox::with(&[("a.csv", "n\n1\n"), ("b.csv", "n\nx\n")]);
    sandbox.rowpump("copy a.csv in/a.parquet").ok();
    sandbox.rowpump("copy b.csv in/b.parquet").ok();
    sandbox.rowpump("copy in/ out.csv").exits(1, &["`n` is bigint in in/a.parquet but text in in/b.parquet"]);
}

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let (sandbox, mut random) =
        (Sandbox::with(&[("in.csv", "n,s,d\n1,a,1.5\n2,,2\n300,c,\n")]), StdRng::seed_from_u64(10));
    sandbox.rowpump("copy in.csv good.parquet").ok();
    let good = std::fs::read(sandbox.path("good.parquet")).unwrap();
    let mut refused = 0;
    for _ in 0..80 {
        let mut bytes = good.clone();
        bytes[random.random_range(0..good.len() * 2 / 3)] = random.random();
        sandbox.write("bad.parquet", &bytes);
        let outcome = sandbox.rowpump("copy bad.parquet out.csv");
        if outcome.code != Some(0) {
            outcome.exits(1, &["bad.parquet"]);
            refused += 1;
        }
    }
    assert!(refused > 10);
}

#[test]
fn arrow_types_that_parquet_lacks_stay_dates_and_a_column_without_a_type_takes_its_siblings() {
    let sandbox = Sandbox::with(&[("in/.keep", "")]);
    sandbox.python(
        "import pyarrow as pa, pyarrow.parquet as pq
for name, n in [('a', None), ('b', 5), ('c', None)]:
    pq.write_table(pa.table({'d': pa.array([86400000], pa.date64()), 't': pa.array([1], pa.timestamp('s')), 'n': [n]}), f'in/{name}.parquet')",
    );
    sandbox.rowpump("copy in/ out.parquet").ok();
    let seen = sandbox.python("import duckdb; print(duckdb.sql(\"SELECT d::TEXT, t::TEXT, sum(n) FROM 'out.parquet' GROUP BY ALL\").fetchall())");
    assert_eq!(seen, "[('1970-01-02', '1970-01-01 00:00:01', 5)]\n");
}
