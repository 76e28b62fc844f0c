//! Parquet's bit-level encodings.

use arrow::buffer::BooleanBuffer;
use rowpump_connector::with_best_instructions;

/// Values are packed this many at a time, which fills whole bytes at every width.
const GROUP: usize = 32;
const DELTA_BLOCK: usize = 128;

pub fn width_of(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

pub fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint((value << 1 ^ value >> 63) as u64, out);
}

/// With the width a constant, this unrolls into shifts by constants.
fn pack_at<const WIDTH: usize>(values: &[u64; GROUP], out: &mut Vec<u8>) {
    let mut words = [0_u64; GROUP];
    for (index, &value) in values.iter().enumerate() {
        let (word, shift) = (index * WIDTH / 64, index * WIDTH % 64);
        words[word] |= value << shift;
        if shift + WIDTH > 64 {
            words[word + 1] |= value >> (64 - shift);
        }
    }
    out.extend_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..GROUP * WIDTH / 8]);
}

fn pack(values: &[u64; GROUP], width: u32, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_at::<$width>(values, out),)*
                _ => {}
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64);
}

fn repeated_run(value: u32, count: usize, width: u32, out: &mut Vec<u8>) {
    varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// Padded to a multiple of eight values.
fn packed_run<T: Copy>(run: &[T], value_of: impl Fn(T) -> u64, width: u32, out: &mut Vec<u8>) {
    let eights = run.len().div_ceil(8);
    varint((eights as u64) << 1 | 1, out);
    let end = out.len() + eights * width as usize;
    for group in run.chunks(GROUP) {
        let mut values = [0; GROUP];
        values.iter_mut().zip(group).for_each(|(value, &item)| *value = value_of(item));
        pack(&values, width, out);
    }
    out.truncate(end);
}

/// RLE_DICTIONARY: one run, repeated if all the indices are the same and packed otherwise.
pub fn dictionary_indices(indices: &[u32], entries: usize, out: &mut Vec<u8>) {
    let width = width_of(entries.saturating_sub(1) as u64).max(1);
    out.push(width as u8);
    match indices.first() {
        Some(&first) if indices.iter().all(|&index| index == first) => repeated_run(first, indices.len(), width, out),
        Some(_) => packed_run(indices, u64::from, width, out),
        None => {}
    }
}

/// Levels, with those above `greatest` lowered to it. There is no padding, so more runs can follow.
pub fn levels(levels: &[u8], greatest: u8) -> Vec<u8> {
    let (mut out, width) = (Vec::new(), width_of(greatest.into()));
    let is_uniform = levels.iter().all(|&level| level == levels[0]);
    let (packed, rest) = levels.split_at(if is_uniform { 0 } else { levels.len() / 8 * 8 });
    if !packed.is_empty() {
        packed_run(packed, |level| level.min(greatest).into(), width, &mut out);
    }
    rest.chunk_by(u8::eq).for_each(|run| repeated_run(run[0].min(greatest).into(), run.len(), width, &mut out));
    out
}

pub fn same_levels(level: u8, count: usize) -> Vec<u8> {
    let mut out = Vec::new();
    repeated_run(level.into(), count, u8::BITS, &mut out);
    out
}

/// Arrow's validity bitmap is already a packed run of one-bit levels.
pub fn one_bit_levels(valid: &BooleanBuffer) -> Vec<u8> {
    let (mut out, eights) = (Vec::new(), valid.len() / 8);
    if eights > 0 {
        varint((eights as u64) << 1 | 1, &mut out);
        out.extend_from_slice(&valid.sliced()[..eights]);
    }
    out.extend(levels(&valid.slice(eights * 8, valid.len() % 8).iter().map(u8::from).collect::<Vec<_>>(), 1));
    out
}

/// DELTA_BINARY_PACKED. In a 32-bit column, differences wrap at 32 bits.
pub fn deltas(values: &[i64], is_wide: bool, out: &mut Vec<u8>) {
    with_best_instructions(
        #[inline(always)]
        || write_deltas(values, is_wide, out),
    )
}

#[inline(always)]
fn write_deltas(values: &[i64], is_wide: bool, out: &mut Vec<u8>) {
    for header in [DELTA_BLOCK, DELTA_BLOCK / GROUP, values.len()] {
        varint(header as u64, out);
    }
    zigzag(values.first().copied().unwrap_or(0), out);
    let later = values.get(1..).unwrap_or_default();
    for (block, before) in later.chunks(DELTA_BLOCK).zip(values.chunks(DELTA_BLOCK)) {
        let mut deltas = [0; DELTA_BLOCK];
        let mut least = i64::MAX;
        for ((delta, value), before) in deltas.iter_mut().zip(block).zip(before) {
            let difference = value.wrapping_sub(*before);
            *delta = if is_wide { difference } else { (difference as i32).into() };
            least = least.min(*delta);
        }
        deltas[block.len()..].fill(least);
        zigzag(least, out);
        let widths = out.len();
        out.extend_from_slice(&[0; DELTA_BLOCK / GROUP]);
        for (number, group) in deltas.as_chunks::<GROUP>().0.iter().enumerate() {
            let above_least = group.map(|delta| delta.wrapping_sub(least) as u64);
            let width = width_of(above_least.iter().fold(0, |bits, value| bits | value));
            out[widths + number] = width as u8;
            pack(&above_least, width, out);
        }
    }
}
