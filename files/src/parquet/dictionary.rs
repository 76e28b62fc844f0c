//! A column chunk's distinct values.

use std::hash::{DefaultHasher, Hasher};

/// Past this, a dictionary no longer stays in cache and readers no longer expect it.
const LARGEST_PAGE: usize = 1 << 20;

/// Stands for a value. Up to 24 bytes it is the whole value, so that no bytes need be compared.
#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    head: u128,
    tail: u64,
    length: usize,
}

impl Key {
    const EXACT_UP_TO: usize = 24;

    #[inline(always)]
    pub fn of_integer(value: i64) -> Self {
        Self { head: value as u64 as u128, tail: 0, length: 0 }
    }

    /// The value is the first `length` of `bytes`.
    #[inline(always)]
    pub fn of_bytes(bytes: &[u8], length: usize) -> Self {
        const MASKS: [u128; 17] = {
            let mut masks = [u128::MAX; 17];
            let mut length = 0;
            while length < 16 {
                masks[length] = (1 << (8 * length)) - 1;
                length += 1;
            }
            masks
        };
        let Some(window) = bytes.first_chunk::<{ Self::EXACT_UP_TO }>().filter(|_| length <= Self::EXACT_UP_TO) else {
            return Self::of_long_or_last(&bytes[..length]);
        };
        let head = window.first_chunk().map_or(0, |head| u128::from_le_bytes(*head)) & MASKS[length.min(16)];
        let tail =
            window.last_chunk().map_or(0, |tail| u64::from_le_bytes(*tail)) & MASKS[length.saturating_sub(16)] as u64;
        Self { head, tail, length }
    }

    #[inline(never)]
    fn of_long_or_last(value: &[u8]) -> Self {
        let mut window = [0; Self::EXACT_UP_TO];
        if let Some(start) = window.get_mut(..value.len()) {
            start.copy_from_slice(value);
            return Self::of_bytes(&window, value.len());
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(value);
        Self { head: 0, tail: hasher.finish(), length: value.len() }
    }

    #[inline(always)]
    fn hash(&self) -> usize {
        let mixed = u128::from(self.head as u64 ^ 0x9e37_79b9_7f4a_7c15)
            * u128::from((self.head >> 64) as u64 ^ self.tail.rotate_left(29) ^ 0xd6e8_feb8_6659_fd93);
        (mixed as u64 ^ (mixed >> 64) as u64) as usize
    }
}

pub struct Dictionary {
    /// Open addressing: one more than an entry's index, or 0. Never more than a quarter full.
    slots: Vec<u32>,
    keys: Vec<Key>,
    /// Where each entry starts in `page`, and then where the last one ends.
    starts: Vec<usize>,
    /// The entries in the PLAIN encoding.
    pub page: Vec<u8>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { slots: vec![0; 256], keys: Vec::new(), starts: vec![0], page: Vec::new() }
    }
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_full(&self) -> bool {
        self.page.len() > LARGEST_PAGE
    }

    /// An entry in the PLAIN encoding.
    pub fn plain(&self, index: u32) -> &[u8] {
        &self.page[self.starts[index as usize]..self.starts[index as usize + 1]]
    }

    /// The value's index. If it is new, `prefix` and then `value` are its PLAIN encoding.
    #[inline(always)]
    pub fn intern(&mut self, key: Key, prefix: &[u8], value: &[u8]) -> u32 {
        let mut slot = key.hash();
        loop {
            slot &= self.slots.len() - 1;
            let Some(index) = self.slots[slot].checked_sub(1) else { return self.insert(slot, key, prefix, value) };
            if self.keys[index as usize] == key
                && (key.length <= Key::EXACT_UP_TO || self.plain(index).ends_with(value))
            {
                return index;
            }
            slot += 1;
        }
    }

    #[inline(never)]
    fn insert(&mut self, slot: usize, key: Key, prefix: &[u8], value: &[u8]) -> u32 {
        self.keys.push(key);
        self.page.extend_from_slice(prefix);
        self.page.extend_from_slice(value);
        self.starts.push(self.page.len());
        self.slots[slot] = self.keys.len() as u32;
        if self.keys.len() * 4 > self.slots.len() {
            self.slots = vec![0; self.slots.len() * 4];
            let mask = self.slots.len() - 1;
            for (number, key) in (1..).zip(&self.keys) {
                let mut slot = key.hash() & mask;
                while self.slots[slot] != 0 {
                    slot = (slot + 1) & mask;
                }
                self.slots[slot] = number;
            }
        }
        self.keys.len() as u32 - 1
    }

    pub fn memory(&self) -> usize {
        self.page.len()
            + self.keys.len() * (size_of::<Key>() + size_of::<usize>())
            + self.slots.len() * size_of::<u32>()
    }
}
