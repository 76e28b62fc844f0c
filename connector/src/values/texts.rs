//! Short runs of bytes, copied without a call for each.

use arrow::array::{Array, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

/// Values up to this long are copied as this many bytes, and the excess is then taken back.
pub const STRIDE: usize = 64;

/// Appends the first `length` of `from`. It is quick if `from` goes on for at least [`STRIDE`] bytes.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, from: &[u8], length: usize) {
    match from.first_chunk::<STRIDE>() {
        Some(stride) if length <= STRIDE => {
            let end = out.len() + length;
            out.extend_from_slice(stride);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&from[..length]),
    }
}

/// Texts laid end to end.
pub struct Texts {
    pub bytes: Vec<u8>,
    /// Where each begins, and then where the last one ends.
    pub offsets: Vec<i32>,
}

impl Texts {
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(count + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(bytes + STRIDE), offsets }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(1);
    }

    /// Adds `count` texts, each of which `write` appends to the bytes.
    #[inline(always)]
    pub fn extend(&mut self, count: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) {
        // As a local, the length can stay in a register.
        let mut bytes = std::mem::take(&mut self.bytes);
        let first = self.offsets.len();
        self.offsets.resize(first + count, 0);
        for (index, offset) in self.offsets[first..].iter_mut().enumerate() {
            write(index, &mut bytes);
            *offset = bytes.len() as i32;
        }
        assert!(i32::try_from(bytes.len()).is_ok(), "a batch holds more than 2 GiB of text");
        self.bytes = bytes;
    }

    /// The bytes from a text's start on, and its length.
    #[inline(always)]
    pub fn from(&self, index: usize) -> (&[u8], usize) {
        let (start, end) = (self.offsets[index] as usize, self.offsets[index + 1] as usize);
        (&self.bytes[start..], end - start)
    }

    /// # Safety
    ///
    /// Each text must be valid UTF-8, made by `extend`. Checking that again costs a tenth of reading a CSV.
    pub unsafe fn into_array(self, nulls: Option<NullBuffer>) -> StringArray {
        // SAFETY: `extend` makes offsets that never fall and that end at the length of the bytes.
        unsafe {
            StringArray::new_unchecked(OffsetBuffer::new_unchecked(self.offsets.into()), self.bytes.into(), nulls)
        }
    }
}

/// Arrow's `take`, which calls `memcpy` for each value, takes twice as long on short texts.
pub fn take(texts: &StringArray, rows: &[u32]) -> StringArray {
    let (bytes, offsets) = (texts.value_data(), texts.value_offsets());
    let span =
        |row: u32| (offsets[row as usize] as usize, (offsets[row as usize + 1] - offsets[row as usize]) as usize);
    let mut taken = Texts::with_capacity(rows.len(), rows.iter().map(|&row| span(row).1).sum());
    taken.extend(
        rows.len(),
        #[inline(always)]
        |index, out| {
            let (start, length) = span(rows[index]);
            append(out, &bytes[start..], length);
        },
    );
    let nulls = texts.nulls().map(|nulls| rows.iter().map(|&row| nulls.is_valid(row as usize)).collect());
    // SAFETY: each text is a whole value of a string array.
    unsafe { taken.into_array(nulls) }
}
