//! Finds the changes that leave no trace, because a later one gives their row all its values or deletes it.

use std::hash::BuildHasher;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use hashbrown::{DefaultHashBuilder, HashTable};
use rowpump_connector::changes::DELETE;
use rowpump_job::Result;

use super::stream::{Change, Stream};

/// With its share of a table that is not full.
const BYTES_FOR_A_KEY: usize = 2 * size_of::<Latest>();

struct Latest {
    hash: u64,
    /// Where its key is among all of them.
    key: std::ops::Range<u32>,
    number: usize,
}

/// For each of the stream's changes. With too little `memory` it finds fewer.
pub fn find(mut stream: Stream, memory: usize) -> Result<BooleanBuffer> {
    let (mut latest, mut keys) = (HashTable::<Latest>::new(), Vec::<u8>::new());
    let (hasher, mut superseded) = (DefaultHashBuilder::default(), BooleanBufferBuilder::new(0));
    while let Some(change) = stream.next()? {
        let (number, Change { row, moved_from }) = (superseded.len(), &change);
        superseded.append(false);
        // A move takes along what the changes before it have left.
        if moved_from.is_some() || latest.len() * BYTES_FOR_A_KEY + keys.len() > memory.min(u32::MAX as usize / 2) {
            (latest, keys) = Default::default();
            continue;
        }
        // A child may need the row before its last change.
        let Some((rank, key)) = row.key().filter(|_| !row.feed().has_children && !change.is_truncate()) else {
            continue;
        };
        let start = keys.len();
        keys.extend((rank as u32).to_le_bytes());
        keys.extend_from_slice(key);
        let (hash, key) = (hasher.hash_one(&keys[start..]), start as u32..keys.len() as u32);
        let is_same = |other: &Latest| {
            other.hash == hash && keys[other.key.start as usize..other.key.end as usize] == keys[start..]
        };
        let Some(earlier) = latest.find_mut(hash, is_same) else {
            latest.insert_unique(hash, Latest { hash, key, number }, |own| own.hash);
            continue;
        };
        let leaves_nothing = row.operation() == DELETE || (row.feed().covers_others && row.lacks().is_empty());
        superseded.set_bit(std::mem::replace(&mut earlier.number, number), leaves_nothing);
        keys.truncate(start);
    }
    Ok(superseded.finish())
}
