//! Finds the changes that leave no trace, because a later one gives their row all its values or deletes it.

use std::hash::BuildHasher;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use hashbrown::{DefaultHashBuilder, HashTable};
use rowpump_connector::Apply;
use rowpump_connector::changes::{DELETE, INSERT};
use rowpump_job::Result;

use super::Feed;
use super::stream::{Change, Row, Stream};

/// Longer keys are not looked at.
const MOST_KEY_BYTES: usize = 64;

/// The last change so far to a key.
struct Latest<const BYTES: usize> {
    key: [u8; BYTES],
    feed: u16,
    row: u32,
}

/// For each feed, which of its rows are not superseded. With too little memory it finds fewer that are.
pub fn needed<'a, 'b: 'a>(feeds: &'a [Feed<'a>], apply: &Apply<'b>) -> Result<Vec<BooleanBuffer>> {
    let stream = Stream::open(feeds, apply, Vec::new())?;
    // The table is too large for any cache, so the time goes by the size of its entries.
    let is_short = |feed: &Feed| matches!(&feed.key_target.columns[..], [only] if only.kind.is_whole_number());
    let find = if feeds.iter().all(is_short) { find::<10> } else { find::<MOST_KEY_BYTES> };
    find(stream, feeds, apply)
}

fn find<const BYTES: usize>(mut stream: Stream, feeds: &[Feed], apply: &Apply) -> Result<Vec<BooleanBuffer>> {
    let most_keys = apply.memory / size_of::<Latest<BYTES>>();
    let (mut latest, hasher) = (HashTable::<Latest<BYTES>>::new(), DefaultHashBuilder::default());
    let mut needed: Vec<_> = feeds.iter().map(|_| BooleanBufferBuilder::new(0)).collect();
    let rank = |own: &Latest<BYTES>| feeds[usize::from(own.feed)].rank;
    let hash = |own: &Latest<BYTES>| hasher.hash_one((rank(own), own.key));
    let entry = |row: &Row| {
        let (mut key, (_, bytes)) = ([0; BYTES], row.key()?);
        key.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Latest { key, feed: row.feed().number.try_into().ok()?, row: row.number().try_into().ok()? })
    };
    while let Some(Change { row, moved_from }) = stream.next()? {
        // A move takes along what the changes before it have left.
        if moved_from.is_some() || latest.len() >= most_keys {
            latest = HashTable::new();
        }
        // A child may need its parent before that has its last values. A copy is nothing but inserts.
        let is_left =
            moved_from.is_some() || row.feed().has_children || (latest.is_empty() && row.operation() == INSERT);
        let Some(own) = entry(&row).filter(|_| !is_left) else { continue };
        let Some(earlier) = latest.find_mut(hash(&own), |other| other.key == own.key && rank(other) == rank(&own))
        else {
            latest.insert_unique(hash(&own), own, hash);
            continue;
        };
        let earlier = std::mem::replace(earlier, own);
        if row.operation() == DELETE || (row.feed().covers_others && row.lacks().is_empty()) {
            let bits = &mut needed[usize::from(earlier.feed)];
            bits.append_n((earlier.row as usize + 1).saturating_sub(bits.len()), true);
            bits.set_bit(earlier.row as usize, false);
        }
    }
    let whole = |(mut bits, feed): (BooleanBufferBuilder, &Feed)| {
        bits.append_n((apply.count)(feed.destination) as usize - bits.len(), true);
        bits.finish()
    };
    Ok(needed.into_iter().zip(feeds).map(whole).collect())
}
