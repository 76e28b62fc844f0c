//! Repetition and definition levels. They are worked out on the way down from a column to its leaves, so
//! leaves share all that they have in common, down to the encoded bytes.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::buffer::NullBuffer;

use super::bits;

/// Stands for the level of an entry that has met no NULL and no empty list so far.
pub const PRESENT: u8 = u8::MAX;

/// What a leaf's page needs to know of some whole rows. The encoded levels of one batch can follow another's.
pub struct Levels {
    pub rows: usize,
    /// Values, NULLs and empty lists.
    pub entries: usize,
    pub repetitions: Rc<[u8]>,
    pub definitions: Rc<[u8]>,
}

/// The entries that each leaf below some array has, as far as that array and those above it decide.
#[derive(Clone)]
pub struct Entries {
    rows: usize,
    count: usize,
    /// The greatest levels so far.
    repetition: u8,
    definition: u8,
    /// `None` if they are all 0.
    repetitions: Option<Rc<Run>>,
    /// `None` if they are all `PRESENT`.
    definitions: Option<Rc<Run>>,
    /// The array's values that the present entries stand for, in order. `None` for all of them.
    pub present: Option<NullBuffer>,
}

struct Run {
    levels: Vec<u8>,
    /// By the greatest level, which is what `PRESENT` comes to.
    encoded: RefCell<Vec<(u8, Rc<[u8]>)>>,
}

impl Run {
    fn new(levels: Vec<u8>) -> Option<Rc<Self>> {
        Some(Rc::new(Self { levels, encoded: RefCell::default() }))
    }

    fn encode(&self, greatest: u8) -> Rc<[u8]> {
        let mut encoded = self.encoded.borrow_mut();
        if let Some((_, bytes)) = encoded.iter().find(|(level, _)| *level == greatest) {
            return bytes.clone();
        }
        let bytes: Rc<[u8]> = bits::levels(&self.levels, greatest).into();
        encoded.push((greatest, bytes.clone()));
        bytes
    }
}

impl Entries {
    pub fn of_rows(rows: usize) -> Self {
        Self { rows, count: rows, repetition: 0, definition: 0, repetitions: None, definitions: None, present: None }
    }

    /// Whether any of these NULLs is in the place of a present entry.
    pub fn meets(&self, nulls: Option<&NullBuffer>) -> bool {
        let count = |nulls: Option<&NullBuffer>| nulls.map_or(0, NullBuffer::null_count);
        count(NullBuffer::union(self.present.as_ref(), nulls).as_ref()) > count(self.present.as_ref())
    }

    /// Below a field that may be NULL.
    pub fn optional(&self, nulls: Option<&NullBuffer>) -> Self {
        let deeper = Self { definition: self.definition + 1, ..self.clone() };
        let Some(nulls) = nulls.filter(|_| self.meets(nulls)) else { return deeper };
        let level = |is_valid| if is_valid { PRESENT } else { self.definition };
        let mut levels = self.definitions.as_ref().map_or_else(|| vec![PRESENT; self.count], |run| run.levels.clone());
        let open = levels.iter_mut().filter(|level| **level == PRESENT);
        match &self.present {
            None => open.zip(nulls).for_each(|(open, is_valid)| *open = level(is_valid)),
            Some(present) => open.zip(present.valid_indices()).for_each(|(open, at)| *open = level(nulls.is_valid(at))),
        }
        Self { definitions: Run::new(levels), present: NullBuffer::union(self.present.as_ref(), Some(nulls)), ..deeper }
    }

    /// Below lists with these offsets, for the items from the first offset to the last.
    pub fn repeated(&self, offsets: &[i64]) -> Self {
        let length = |list: usize| (offsets[list + 1] - offsets[list]) as usize;
        let is_present = |list: usize| self.present.as_ref().is_none_or(|present| present.is_valid(list));
        let (lists, items) = (0..offsets.len() - 1, (offsets[offsets.len() - 1] - offsets[0]) as usize);
        let mut lengths = lists.clone().filter(|&list| is_present(list)).map(length);
        let mut repetitions = vec![self.repetition + 1; self.count + items];
        let mut definitions = Vec::new();
        let (mut count, mut reached) = (0, 0);
        for entry in 0..self.count {
            repetitions[count] = self.repetitions.as_ref().map_or(0, |run| run.levels[entry]);
            let level = self.definitions.as_ref().map_or(PRESENT, |run| run.levels[entry]);
            let length = if level == PRESENT { lengths.next().unwrap_or(0) } else { 0 };
            if length == 0 {
                definitions.resize(count, PRESENT);
                definitions.push(level.min(self.definition));
            }
            (count, reached) = (count + length.max(1), reached + length);
        }
        repetitions.truncate(count);
        if !definitions.is_empty() {
            definitions.resize(count, PRESENT);
        }
        // A NULL list can have items too.
        let present = lists.flat_map(|list| std::iter::repeat_n(is_present(list), length(list)));
        Self {
            rows: self.rows,
            count,
            repetition: self.repetition + 1,
            definition: self.definition + 1,
            repetitions: Run::new(repetitions),
            definitions: if definitions.is_empty() { None } else { Run::new(definitions) },
            present: (reached < items).then(|| present.collect()),
        }
    }

    /// The levels of a leaf. `nulls` is `None` if it cannot be NULL.
    pub fn leaf(&self, nulls: Option<Option<&NullBuffer>>) -> Levels {
        let definitions = match (nulls, &self.definitions) {
            (Some(Some(nulls)), _) if self.definition == 0 && nulls.null_count() > 0 => {
                bits::one_bit_levels(nulls.inner()).into()
            }
            (Some(nulls), _) => return self.optional(nulls).leaf(None),
            (None, Some(run)) => run.encode(self.definition),
            (None, None) if self.definition == 0 => Rc::default(),
            (None, None) => bits::same_levels(self.definition, self.count).into(),
        };
        let repetitions = self.repetitions.as_ref().map(|run| run.encode(self.repetition)).unwrap_or_default();
        Levels { rows: self.rows, entries: self.count, repetitions, definitions }
    }
}
