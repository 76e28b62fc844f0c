//! Finds the first row that has a key.

use rowpump_job::Result;

use super::Keys;
use crate::rows::NO_ROW;

pub struct Index {
    keys: Keys,
    /// A hash table of rows, at most half full, with one for each distinct key.
    slots: Vec<u32>,
    pub has_repeats: bool,
}

impl Index {
    /// Of rows with equal keys, the one that comes first in `order` stands for all.
    pub fn new(keys: Keys, order: impl Iterator<Item = u32>) -> Result<Self> {
        Self::build(keys, order, |_, _| {})
    }

    /// For each row in `order`, the first there that has its key; `NO_ROW` for the others.
    pub fn firsts_of(keys: Keys, order: impl Iterator<Item = u32>) -> Result<Vec<u32>> {
        let mut firsts = vec![NO_ROW; keys.hashes.len()];
        Self::build(keys, order, |row, first| firsts[row as usize] = first).map(|_| firsts)
    }

    /// Tells `found` of each row, and the one that stands for it.
    fn build(keys: Keys, order: impl Iterator<Item = u32>, mut found: impl FnMut(u32, u32)) -> Result<Self> {
        let mut index =
            Self { slots: vec![NO_ROW; (keys.hashes.len() * 2).next_power_of_two()], keys, has_repeats: false };
        let is_equal = index.keys.equality(&index.keys)?;
        for row in order.filter(|&row| !index.keys.is_null(row as usize)) {
            let slot = slot_of(&index.slots, &index.keys, index.keys.hashes[row as usize], |found| {
                is_equal(found, row as usize)
            });
            match index.slots[slot] {
                NO_ROW => index.slots[slot] = row,
                _ => index.has_repeats = true,
            }
            found(row, index.slots[slot]);
        }
        Ok(index)
    }

    /// For each of the `wanted`, the row that has it, or `NO_ROW`.
    pub fn find(&self, wanted: &Keys) -> Result<Vec<u32>> {
        let is_equal = self.keys.equality(wanted)?;
        let find = |(row, &hash): (usize, &u64)| match wanted.is_null(row) {
            true => NO_ROW,
            false => self.slots[slot_of(&self.slots, &self.keys, hash, |found| is_equal(found, row))],
        };
        Ok(wanted.hashes.iter().enumerate().map(find).collect())
    }

    /// For each of its own rows, the one that stands for it.
    pub fn firsts(&self) -> Result<Vec<u32>> {
        self.find(&self.keys)
    }
}

/// The slot that holds a key, or else the free one where it belongs.
fn slot_of(slots: &[u32], keys: &Keys, hash: u64, is_wanted: impl Fn(usize) -> bool) -> usize {
    let mut slot = hash as usize & (slots.len() - 1);
    while slots[slot] != NO_ROW && !(keys.hashes[slots[slot] as usize] == hash && is_wanted(slots[slot] as usize)) {
        slot = (slot + 1) & (slots.len() - 1);
    }
    slot
}
