//! Lines of text, made a column at a time.
//!
//! Each line grows in a slot of its own. So a column is one tight loop, in which no value waits to learn the length of
//! the one before it, and each is copied as a fixed number of bytes.

use std::ops::Range;

use arrow::array::{Array, BinaryArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use rowpump_job::Result;

use super::Renderer;
use super::digits::LONGEST;
use super::texts::STRIDE;
use crate::with_best_instructions;

const MARK_BYTES: usize = 32;
/// So many lines stay in the nearest cache.
const MOST_SLOTS: usize = 128;
const MOST_SLOT_BYTES: usize = 1 << 20;
const CACHE_LINE: usize = 64;

/// A batch's rows in stretches, each small enough for its columns to be held as text.
pub fn stretches(batch: &RecordBatch) -> impl Iterator<Item = Range<usize>> + use<> {
    const MOST_ROWS: usize = 1024;
    const MOST_BYTES: usize = 4 << 20;
    let bytes: usize = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
    cut(0..batch.num_rows(), (MOST_BYTES * batch.num_rows() / bytes.max(1)).clamp(1, MOST_ROWS))
}

fn cut(rows: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(step).map(move |first| first..rows.end.min(first + step))
}

/// What the lines for some rows are made of, from left to right.
pub struct Template<'a> {
    rows: Range<usize>,
    /// Each with the one byte, such as a delimiter, that comes before it in every line.
    parts: Vec<(Option<u8>, Part<'a>)>,
}

enum Part<'a> {
    Mark { bytes: [u8; MARK_BYTES], length: usize, lines: Option<BooleanBuffer> },
    Short { column: &'a str, values: &'a Renderer<'a> },
    Texts(BinaryArray),
}

impl<'a> Template<'a> {
    pub fn new(rows: Range<usize>) -> Self {
        Self { rows, parts: Vec::new() }
    }

    /// Adds the same bytes to the chosen lines, or else to all.
    pub fn mark(&mut self, mut mark: &[u8], lines: Option<&BooleanBuffer>) {
        let chosen = lines.map_or(self.rows.len(), BooleanBuffer::count_set_bits);
        let lines = lines.filter(|_| chosen < self.rows.len());
        // Each part takes a pass over the lines, so this joins the one before it as far as it can.
        if let (None, Some((_, Part::Mark { bytes, length, lines: None }))) = (lines, self.parts.last_mut()) {
            let joining;
            (joining, mark) = mark.split_at(mark.len().min(MARK_BYTES - *length));
            bytes[*length..][..joining.len()].copy_from_slice(joining);
            *length += joining.len();
        }
        for chunk in mark.chunks(MARK_BYTES).filter(|_| chosen > 0) {
            let mut bytes = [0; MARK_BYTES];
            bytes[..chunk.len()].copy_from_slice(chunk);
            self.push(Part::Mark { bytes, length: chunk.len(), lines: lines.cloned() });
        }
    }

    fn push(&mut self, part: Part<'a>) {
        let lead = match self.parts.last() {
            Some(&(None, Part::Mark { bytes: [lead, ..], length: 1, lines: None })) => Some(lead),
            _ => None,
        };
        self.parts.pop_if(|_| lead.is_some());
        self.parts.push((lead, part));
    }

    /// Adds a column's values, and nothing for NULL.
    pub fn values(&mut self, column: &'a str, values: &'a Renderer<'a>) -> Result<()> {
        match values.is_short() {
            true => self.push(Part::Short { column, values }),
            false => self.texts(values.texts(self.rows.clone())?),
        }
        Ok(())
    }

    /// Adds one text to each line.
    pub fn texts(&mut self, texts: BinaryArray) {
        self.push(Part::Texts(texts));
    }

    /// Appends the lines.
    pub fn write(&self, slots: &mut Slots, out: &mut Vec<u8>) -> Result<()> {
        for lines in cut(0..self.rows.len(), MOST_SLOTS) {
            let longest: Vec<usize> = self.parts.iter().map(|(_, part)| part.longest(lines.clone())).collect();
            // With an odd number of cache lines, the slots do not all compete for the same few places there.
            let width =
                ((longest.iter().sum::<usize>() + longest.len() + STRIDE + 1).div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
            for lines in cut(lines, (MOST_SLOT_BYTES / width).max(1)) {
                slots.clear(lines.len(), width);
                for (&(lead, ref part), &longest) in self.parts.iter().zip(&longest) {
                    self.write_part(part, longest, lines.start, Across { slots, lead })?;
                }
                let starts = (0..).step_by(width);
                starts.zip(&slots.ends).for_each(|(start, &end)| out.extend_from_slice(&slots.bytes[start..end]));
            }
        }
        Ok(())
    }

    fn write_part(&self, part: &Part, longest: usize, first: usize, across: Across) -> Result<()> {
        match part {
            &Part::Mark { bytes, length, ref lines } => across.extend(
                #[inline(always)]
                move |index, window: &mut [u8; MARK_BYTES]| {
                    *window = bytes;
                    Ok(length * usize::from(lines.as_ref().is_none_or(|lines| lines.value(first + index))))
                },
            ),
            Part::Short { column, values } => values
                .write_across(self.rows.start + first, across)
                .map_err(|error| error.within(format!("column `{column}`"))),
            Part::Texts(texts) if longest <= 16 => across.copy::<16>(texts, first),
            Part::Texts(texts) => across.copy::<STRIDE>(texts, first),
        }
    }
}

impl Part<'_> {
    fn longest(&self, lines: Range<usize>) -> usize {
        match self {
            Self::Mark { length, .. } => *length,
            Self::Short { .. } => LONGEST,
            Self::Texts(texts) => {
                let offsets = &texts.value_offsets()[lines.start..=lines.end];
                with_best_instructions(
                    #[inline(always)]
                    || offsets.iter().zip(&offsets[1..]).fold(0, |most, (start, end)| most.max(end - start)) as usize,
                )
            }
        }
    }
}

/// Room for lines that are being made. One serves for any number of templates.
#[derive(Default)]
pub struct Slots {
    bytes: Vec<u8>,
    /// Where each line ends so far.
    ends: Vec<usize>,
}

impl Slots {
    fn clear(&mut self, count: usize, width: usize) {
        self.bytes.resize(self.bytes.len().max(count * width), 0);
        self.ends.clear();
        self.ends.extend((0..count).map(|slot| slot * width));
    }
}

/// One part's way across the slots.
pub(super) struct Across<'a> {
    slots: &'a mut Slots,
    lead: Option<u8>,
}

impl Across<'_> {
    /// `write` puts a text at the start of what is free in a slot, and returns its length.
    #[inline(always)]
    fn extend_freely(self, write: impl Fn(usize, &mut [u8]) -> Result<usize>) -> Result<()> {
        let (lead, lead_length) = (self.lead.unwrap_or(0), usize::from(self.lead.is_some()));
        let (bytes, ends) = (self.slots.bytes.as_mut_slice(), self.slots.ends.as_mut_slice());
        with_best_instructions(
            #[inline(always)]
            move || {
                for (index, end) in ends.iter_mut().enumerate() {
                    let free = &mut bytes[*end..];
                    assert!(free.len() > STRIDE, "every slot has room to spare");
                    free[0] = lead;
                    *end += lead_length + write(index, &mut free[lead_length..])?;
                }
                Ok(())
            },
        )
    }

    /// `ROOM` is at most [`STRIDE`], which every slot has to spare.
    #[inline(always)]
    pub fn extend<const ROOM: usize>(self, write: impl Fn(usize, &mut [u8; ROOM]) -> Result<usize>) -> Result<()> {
        self.extend_freely(
            #[inline(always)]
            move |index, free| write(index, &mut free[..ROOM].as_chunks_mut().0[0]),
        )
    }

    fn copy<const AT_ONCE: usize>(self, texts: &BinaryArray, first: usize) -> Result<()> {
        let (bytes, offsets) = (texts.value_data(), &texts.value_offsets()[first..]);
        self.extend_freely(
            #[inline(always)]
            move |index, free| {
                let (from, length) =
                    (&bytes[offsets[index] as usize..], (offsets[index + 1] - offsets[index]) as usize);
                match from.first_chunk::<AT_ONCE>() {
                    Some(chunk) if length <= AT_ONCE => free[..AT_ONCE].copy_from_slice(chunk),
                    _ => copy_exactly(&from[..length], free),
                }
                Ok(length)
            },
        )
    }
}

/// Apart, or the compiler would merge the copy of a fixed length into this one.
#[inline(never)]
fn copy_exactly(text: &[u8], free: &mut [u8]) {
    free[..text.len()].copy_from_slice(text);
}
