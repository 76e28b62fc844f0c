//! Short runs of bytes, copied without a call for each.

use arrow::array::{Array, BinaryArray, ByteView, MAX_INLINE_VIEW_LEN, StringArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use rowpump_job::Result;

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

    /// The same, for texts that may fail to be written.
    #[inline(always)]
    pub fn try_extend(&mut self, count: usize, write: impl Fn(usize, &mut Vec<u8>) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        self.extend(
            count,
            #[inline(always)]
            |index, out| {
                if let Err(error) = write(index, out) {
                    outcome = Err(error);
                }
            },
        );
        outcome
    }

    /// The bytes from a text's start on, and its length.
    #[inline(always)]
    pub fn from(&self, index: usize) -> (&[u8], usize) {
        let (start, end) = (self.offsets[index] as usize, self.offsets[index + 1] as usize);
        (&self.bytes[start..], end - start)
    }

    /// With room after the last text, so that all are quick to copy.
    pub fn into_binary(mut self) -> BinaryArray {
        self.bytes.extend_from_slice(&[0; STRIDE]);
        BinaryArray::new(OffsetBuffer::new(self.offsets.into()), self.bytes.into(), None)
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

/// All of an array's texts, end to end.
pub fn joined(texts: &BinaryArray) -> &[u8] {
    &texts.value_data()[texts.value_offsets()[0] as usize..texts.value_offsets()[texts.len()] as usize]
}

/// The texts of views, none of which is NULL.
pub fn of_views(array: &StringViewArray) -> Texts {
    let views: &[u128] = array.views();
    // A short text lies in its view, and choosing from one list takes no branch.
    let buffers = std::iter::once(array.views().inner()).chain(array.data_buffers().iter());
    let sources: Vec<&[u8]> = buffers.map(|buffer| buffer.as_slice()).collect();
    let mut texts = Texts::with_capacity(views.len(), views.iter().map(|&view| view as u32 as usize).sum());
    let sources = sources.as_slice();
    texts.extend(
        views.len(),
        #[inline(always)]
        move |row, out| {
            let ByteView { length, buffer_index, offset, .. } = views[row].into();
            let inline = (0, row * size_of::<u128>() + size_of::<u32>());
            let apart = (buffer_index as usize + 1, offset as usize);
            let (source, start) = std::hint::select_unpredictable(length <= MAX_INLINE_VIEW_LEN, inline, apart);
            append(out, &sources[source][start..], length as usize);
        },
    );
    texts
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
