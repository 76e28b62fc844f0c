//! Files made on a ribbon by attempts that overtake each other, fail and come late, held equal to those made of plain
//! pieces.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use rand::prelude::*;
use rowpump_connector::{Destination, Encoder, Piece, Turn};
use rowpump_job::{DestinationKind, Job, JobText};

use crate::destination::FileDestination;
use crate::store::Stores;

fn destination(path: &Path) -> FileDestination {
    let text = format!("source: {{file: in.csv}}\ndestination: {{file: {}}}", path.display());
    let job = Job::parse(&JobText::new("/job.yaml", text)).unwrap();
    let DestinationKind::File { file, .. } = job.destinations[0].kind.clone() else { panic!("it is a file") };
    FileDestination { store: Stores::default().of(path), file, append: false }
}

fn batch(random: &mut StdRng) -> RecordBatch {
    let longest = *[3, 3, 3, 100_000].choose(random).unwrap();
    let texts = (0..random.random_range(1..9)).map(|_| random.random::<u64>().to_string().repeat(1 + longest / 20));
    RecordBatch::try_from_iter([("text", Arc::new(StringArray::from_iter_values(texts)) as ArrayRef)]).unwrap()
}

struct Attempt {
    split: usize,
    name: String,
    encoder: Box<dyn Encoder>,
    written: usize,
}

#[test]
fn a_file_is_the_same_however_its_pieces_came_and_is_the_ribbon_if_none_failed() {
    for seed in 0..90 {
        let (random, folder) = (&mut StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let ending = ["csv", "jsonl", "parquet"][seed as usize % 3];
        let [quick, plain] =
            ["quick", "plain"].map(|name| destination(&folder.path().join(format!("{name}.{ending}"))));
        let [target, plain_target] = [&quick, &plain].map(|destination| destination.target().unwrap());
        target.open("q").and_then(|_| plain_target.open("p")).unwrap();
        let splits: Vec<Vec<_>> =
            (0..6).map(|_| (0..random.random_range(1..4)).map(|_| batch(random)).collect()).collect();
        let (schema, has_faults) = (splits[0][0].schema(), random.random_bool(0.5));
        let most_bytes_held = *[0, 300_000, usize::MAX].choose(random).unwrap();

        let live = Arc::new(Mutex::new(BTreeSet::new()));
        let (mut to_do, mut running, mut late) = (BTreeSet::from_iter(0..splits.len()), Vec::new(), Vec::new());
        let (mut pieces, mut attempts) = (Vec::new(), 0..);
        while pieces.len() < splits.len() {
            while running.len() < 3
                && let Some(split) = to_do.pop_first()
            {
                let name = format!("{split}-{}", attempts.next().unwrap());
                live.lock().unwrap().insert(name.clone());
                let (live, own) = (live.clone(), name.clone());
                let has_come = Box::new(move || live.lock().unwrap().first().is_none_or(|first| *first >= own));
                let stage = target.stage_in_turn("q", &name, &schema, Turn { has_come, most_bytes_held }).unwrap();
                running.push(Attempt { split, name, encoder: quick.encoder(&schema, 1, stage).unwrap(), written: 0 });
            }
            let mut attempt = running.swap_remove(random.random_range(0..running.len()));
            let (name, fails) = (attempt.name.clone(), has_faults && random.random_bool(0.15));
            match splits[attempt.split].get(attempt.written) {
                Some(rows) if !fails => {
                    attempt.encoder.write(rows).unwrap();
                    running.push(Attempt { written: attempt.written + 1, ..attempt });
                    continue;
                }
                None if !fails => {
                    pieces.push(Piece { bytes: attempt.encoder.finish().unwrap(), name: name.clone(), rows: 1 })
                }
                _ => {
                    to_do.insert(attempt.split);
                    match random.random_range(0..3) {
                        0 => drop(attempt),
                        1 => drop(attempt.encoder.finish().unwrap()),
                        _ => late.push(attempt),
                    }
                }
            }
            live.lock().unwrap().remove(&name);
        }
        pieces.sort_by_key(|piece| piece.name.clone());

        let plain_pieces = splits.iter().enumerate().map(|(split, batches)| {
            let stage = plain_target.stage("p", &split.to_string()).unwrap();
            let mut encoder = plain.encoder(&schema, 1, stage).unwrap();
            batches.iter().for_each(|rows| encoder.write(rows).unwrap());
            Piece { name: split.to_string(), bytes: encoder.finish().unwrap(), rows: 1 }
        });
        let prepared = plain_target.prepare("p", &schema, &plain_pieces.collect::<Vec<_>>()).unwrap();
        plain_target.publish("p", &prepared).unwrap();
        let expected = fs::read(&plain.file.path).unwrap();

        let prepared = target.prepare("q", &schema, &pieces).unwrap();
        assert!(!quick.file.path.exists());
        target.publish("q", &prepared).unwrap();
        assert!(has_faults || quick.file.path.metadata().unwrap().nlink() == 2, "seed {seed}");
        for mut attempt in late {
            assert!(attempt.encoder.write(&batch(random)).and_then(|()| attempt.encoder.finish()).is_err());
        }
        let again = target.prepare("q", &schema, &pieces).unwrap();
        assert!(fs::read(&quick.file.path).unwrap() == expected, "seed {seed}");
        target.publish("q", &again).and_then(|()| target.close("q", &[])).unwrap();
        assert!(fs::read(&quick.file.path).unwrap() == expected, "seed {seed}");
    }
}
