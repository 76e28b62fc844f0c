//! Where the bytes that give CSV its structure are, 64 bytes at a time.

/// The characters that a file uses.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// `None` if quotes are ordinary characters.
    pub quote: Option<u8>,
}

/// Bit `n` of each mask is about byte `n`.
#[derive(Debug, PartialEq)]
pub struct Marks {
    pub delimiters: u64,
    pub quotes: u64,
    pub line_feeds: u64,
    pub returns: u64,
}

impl Marks {
    #[inline(always)]
    fn with(dialect: Dialect, find: impl Fn(u8) -> u64) -> Self {
        Self {
            delimiters: find(dialect.delimiter),
            quotes: dialect.quote.map_or(0, &find),
            line_feeds: find(b'\n'),
            returns: find(b'\r'),
        }
    }

    /// Eight bytes at a time, in an ordinary register.
    #[inline(always)]
    pub fn portable(bytes: &[u8; 64], dialect: Dialect) -> Self {
        const LOW_SEVEN: u64 = 0x7f7f_7f7f_7f7f_7f7f;
        const GATHER_BITS: u64 = 0x0102_0408_1020_4080;
        Self::with(dialect, |wanted| {
            bytes.as_chunks::<8>().0.iter().enumerate().fold(0, |mask, (index, word)| {
                let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([wanted; 8]);
                let equal = !(((differences & LOW_SEVEN) + LOW_SEVEN) | differences | LOW_SEVEN);
                mask | ((equal >> 7).wrapping_mul(GATHER_BITS) >> 56) << (8 * index)
            })
        })
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    #[inline]
    pub fn avx2(bytes: &[u8; 64], dialect: Dialect) -> Self {
        use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8, _mm256_set1_epi8};
        // SAFETY: each load reads 32 of the 64 bytes, and needs no alignment.
        let (low, high) =
            unsafe { (_mm256_loadu_si256(bytes.as_ptr().cast()), _mm256_loadu_si256(bytes[32..].as_ptr().cast())) };
        Self::with(dialect, |wanted| {
            let find =
                |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, _mm256_set1_epi8(wanted as i8))) as u32);
            find(low) | find(high) << 32
        })
    }
}
