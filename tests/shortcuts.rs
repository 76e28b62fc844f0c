//! Work that is left out gives the same results as when it is done.

use rand::prelude::*;

use crate::harness::Sandbox;

#[test]
fn columns_that_nothing_uses_reject_the_same_rows_as_when_they_are_written() {
    let fields: [&[u8]; 9] = [b"1", b"2", b"3", b"", b"x", b"2.5", b"\"a\"\"b\"", b"\"a\"b", b"\xff"];
    for seed in 0..10 {
        let (random, sandbox) = (&mut StdRng::seed_from_u64(seed), Sandbox::new());
        let kinds = random.random_range(5..=fields.len());
        let mut row = |id: u32| {
            let [a, b, c, d] = [(); 4].map(|()| fields[random.random_range(0..kinds) * random.random_range(0..2)]);
            [[a, b, id.to_string().as_bytes(), c, d].join(&b','), b"\n".into()].concat()
        };
        sandbox.write("in.csv", [b"a,b,id,c,d\n".into(), (0..60).flat_map(&mut row).collect::<Vec<_>>()].concat());
        let columns =
            ["{}", "{}", "{a: text}", "{b: integer}", "{c: {type: text, nullable: false}}"][seed as usize % 5];
        let results = |file: &str, also: &str| {
            let job = format!(
                "source: {{file: {file}, columns: {columns}, on_error: redirect}}
steps: [{{name: few, select: [id]}}]
destinations: [{{from: few, file: ids.csv}}, {also}]
errors: {{file: rejects.csv}}"
            );
            sandbox.write("job.yaml", job);
            sandbox.rowpump("run job.yaml --split-size 200B").ok();
            [sandbox.read("ids.csv"), sandbox.read("rejects.csv")]
        };
        for (file, copy) in [("in.csv", "all.parquet"), ("all.parquet", "again.parquet")] {
            assert_eq!(results(file, &format!("{{from: source, file: {copy}}}")), results(file, ""), "seed {seed}");
        }
    }
}

#[test]
fn one_file_is_written_once_unless_its_pieces_come_out_of_order() {
    let rows: String = (0..150_000).map(|number| format!("{number}\n")).collect();
    let sandbox = Sandbox::with(&[("even.csv", &format!("n\n{rows}")), ("widening.csv", &format!("n\n{rows}0.5\n"))]);
    for (source, is_copied) in [("even.csv", false), ("widening.csv", true)] {
        for target in ["out.csv", "out.jsonl", "out.parquet"] {
            let steps = "steps: [filter: n % 50000 < 9000 AND n <> 0.5]";
            sandbox.write("job.yaml", format!("source: {{file: {source}}}\n{steps}\ndestination: {{file: {target}}}"));
            let run = sandbox.rowpump("run job.yaml --split-size 40KB --threads 4 --log debug").ok();
            assert_eq!(run.stderr.contains("so they are copied"), is_copied, "{source} to {target}");
            let written = sandbox.rows(target);
            let numbers = written.lines().skip(1).map(|line| line.parse::<f64>().unwrap() as u32);
            assert!(numbers.eq((0..150_000).filter(|number| number % 50_000 < 9000)), "{source} to {target}");
        }
    }
}
