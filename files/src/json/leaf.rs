//! One column of single values: their places in a block, and then their array.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use arrow::array::{ArrayRef, BooleanBufferBuilder, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Field;
use rowpump_connector::values::texts::{self, Texts};
use rowpump_connector::values::{Cells, Inferred, Raw, Reading, parse_column};
use rowpump_connector::{Fault, FaultCode, excerpt, schema};
use rowpump_job::{Column, Type};

use super::cursor::{Cursor, Kind, Token};
use super::shape::Shape;
use super::strings::standard;
use super::tree::skip_to;
use crate::format::text::{self, legible};

/// What all the columns of a batch have in common.
pub struct Block<'a> {
    pub bytes: &'a [u8],
    /// Whether all the batch's rows are good text.
    pub is_text: bool,
    pub is_transcoded: bool,
}

pub struct Leaf {
    tokens: Vec<Token>,
    /// A bit for each kind of value that it takes.
    kinds: u8,
    reading: Reading,
    /// The type being read, while values can still widen it.
    inferred: Option<Inferred>,
    /// Whether values are kept as JSON, so that strings keep their quotes and escapes.
    is_json: bool,
}

impl Leaf {
    pub fn new(shape: &Shape, field: &Field, path: &str, declared: &[Column]) -> Self {
        let kinds: &[Kind] = match shape {
            Shape::Nothing => &[],
            Shape::Boolean => &[Kind::Boolean],
            Shape::Number(_) => &[Kind::Number],
            Shape::String(_) => &[Kind::String, Kind::EscapedString],
            _ => &[Kind::Boolean, Kind::Number, Kind::String, Kind::EscapedString, Kind::Nested],
        };
        let mut reading = match shape {
            Shape::Declared(index) => Reading::declared(path, &declared[*index]),
            _ => Reading::new(path, schema::type_of(field).unwrap_or(Type::Text)),
        };
        let inferred = match shape {
            Shape::Number(inferred) | Shape::String(inferred) if schema::inference(field).is_some() => Some(*inferred),
            _ => None,
        };
        let is_json = *shape == Shape::Json || reading.kind == Type::Json;
        if is_json {
            // It has been checked already.
            reading.kind = Type::Text;
        }
        Self {
            tokens: Vec::new(),
            kinds: kinds.iter().fold(1 << Kind::Null as u8, |bits, &kind| bits | 1 << kind as u8),
            reading,
            inferred: inferred.filter(|&inferred| inferred != Inferred::Known(Type::Text)),
            is_json,
        }
    }

    #[inline(always)]
    pub fn take(&mut self, cursor: &mut Cursor, slot: usize) -> Option<()> {
        skip_to(&mut self.tokens, slot, Token::NULL)?;
        let token = cursor.value().ok()?;
        self.tokens.push(token);
        (self.kinds >> token.kind as u8 & 1 == 1).then_some(())
    }

    pub fn truncate(&mut self, slots: usize) {
        self.tokens.truncate(slots);
    }

    /// `None` if a value does not fit the inferred type.
    pub fn finish(&mut self, block: &Block, slots: usize, faults: &mut Vec<Fault>) -> Option<ArrayRef> {
        self.tokens.resize(slots, Token::NULL);
        let values = Values { leaf: self, block, has_misfit: Cell::new(false), faults: RefCell::default() };
        let mut value_faults = Vec::new();
        let array = parse_column(&values, &self.reading, &mut value_faults);
        faults.extend(values.faults.into_inner().into_iter().chain(value_faults));
        (!values.has_misfit.get()).then_some(array)
    }
}

struct Values<'a> {
    leaf: &'a Leaf,
    block: &'a Block<'a>,
    has_misfit: Cell<bool>,
    faults: RefCell<Vec<Fault>>,
}

impl Values<'_> {
    fn refuse(&self, row: usize, token: Token, cause: &str) {
        let message = format!("{} {cause}", excerpt(&legible(&self.block.bytes[token.range()])));
        let column = Some(self.leaf.reading.name.clone());
        self.faults.borrow_mut().push(Fault { row, code: FaultCode::Encoding, column, message });
    }
}

impl Cells for Values<'_> {
    fn count(&self) -> usize {
        self.leaf.tokens.len()
    }

    #[inline(always)]
    fn for_each_raw(&self, mut visit: impl FnMut(usize, Option<Raw>)) {
        let bytes = self.block.bytes;
        for (row, &Token { start, length, kind }) in self.leaf.tokens.iter().enumerate() {
            visit(row, (kind != Kind::Null).then(|| Raw { bytes: &bytes[start as usize..], length: length as usize }));
        }
    }

    fn is_inferred(&self) -> bool {
        self.leaf.inferred.is_some()
    }

    fn text(&self, row: usize) -> Option<Cow<'_, str>> {
        let (block, mut token) = (self.block, self.leaf.tokens[row]);
        match token.kind {
            Kind::Null => return None,
            Kind::String | Kind::EscapedString if self.leaf.is_json => {
                token = Token { start: token.start - 1, length: token.length + 2, kind: Kind::String }
            }
            _ => {}
        }
        if !block.is_text && text::valid(&block.bytes[token.range()], block.is_transcoded).is_none() {
            self.refuse(row, token, if block.is_transcoded { "is not valid UTF-16" } else { "is not valid UTF-8" });
            return None;
        }
        let Some(text) = token.text(block.bytes) else {
            self.refuse(row, token, "has half of a surrogate pair, which is no character");
            return None;
        };
        let fits = self.leaf.inferred.is_none_or(|inferred| match token.kind {
            Kind::Number => inferred.widened_by_number(&text) == inferred,
            _ => inferred.widened_by_string(&text) == inferred,
        });
        self.has_misfit.set(self.has_misfit.get() | !fits);
        match text {
            Cow::Borrowed(value) if self.leaf.is_json || token.kind == Kind::Nested => Some(standard(value)),
            text => fits.then_some(text),
        }
    }

    fn strings(&self) -> StringArray {
        let (bytes, tokens, count) = (self.block.bytes, &self.leaf.tokens[..], self.count());
        if self.is_inferred() || self.leaf.is_json || !self.block.is_text {
            return (0..count).map(|row| self.text(row)).collect();
        }
        let mut texts = Texts::with_capacity(count, tokens.iter().map(|token| token.length as usize).sum());
        let mut valid = BooleanBufferBuilder::new(count);
        valid.append_n(count, true);
        texts.extend(
            count,
            #[inline(always)]
            |row, out| match tokens[row] {
                Token { start, length, kind: Kind::Boolean | Kind::Number | Kind::String } => {
                    texts::append(out, &bytes[start as usize..], length as usize)
                }
                Token { kind: Kind::Null, .. } => valid.set_bit(row, false),
                _ => match self.text(row) {
                    Some(text) => out.extend_from_slice(text.as_bytes()),
                    None => valid.set_bit(row, false),
                },
            },
        );
        // SAFETY: the rows are valid UTF-8, and each value was cut from them beside ASCII bytes.
        unsafe { texts.into_array(Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0)) }
    }
}
