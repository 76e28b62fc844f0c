//! A piece of SQL, with what is known of its value.

use std::fmt::{self, Display};

use rowpump_job::Params;

use crate::names::quoted;
use crate::types::Type;

/// How tightly a piece holds together, from the loosest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Binding {
    Or,
    And,
    Not,
    Comparison,
    /// Engines rank these operators differently, so they get brackets among all others.
    Bitwise,
    Concatenation,
    Sum,
    Product,
    Sign,
    Whole,
}

#[derive(Debug, Clone)]
pub struct Sql {
    pub text: String,
    /// The type that SSIS gives the value.
    pub kind: Type,
    pub(super) binding: Binding,
    /// The value is NULL when one of these is, and only then.
    pub(super) nulls: Vec<String>,
    /// The value of a constant number or string.
    pub(super) literal: Option<String>,
    /// A `CASE`'s conditions with their results, and its `ELSE`.
    pub(super) arms: Option<(Vec<(String, String)>, String)>,
}

impl Sql {
    /// One that is never NULL.
    pub fn constant(text: impl Into<String>, kind: Type) -> Self {
        Self { text: text.into(), kind, binding: Binding::Whole, nulls: Vec::new(), literal: None, arms: None }
    }

    pub fn column(name: &str, kind: Type, is_nullable: bool) -> Self {
        Self::constant(quoted(name), kind).nullable_if(is_nullable)
    }

    pub fn text(value: &str) -> Self {
        let quote = |run: &str| format!("'{}'", Params::escape(run).replace('\'', "''"));
        let mut pieces = Vec::new();
        for run in value.split_inclusive(char::is_control) {
            let plain = run.trim_end_matches(char::is_control);
            pieces.extend((!plain.is_empty()).then(|| quote(plain)));
            pieces.extend(run[plain.len()..].chars().map(|control| format!("chr({})", u32::from(control))));
        }
        let text = if pieces.is_empty() { quote("") } else { pieces.join(" || ") };
        let binding = if pieces.len() > 1 { Binding::Concatenation } else { Binding::Whole };
        let kind = Type::Text(value.chars().count().try_into().ok());
        Self { literal: Some(value.into()), binding, ..Self::constant(text, kind) }
    }

    pub fn number(digits: &str, kind: Type) -> Self {
        let binding = if digits.starts_with('-') { Binding::Sign } else { Binding::Whole };
        Self { literal: Some(digits.into()), binding, ..Self::constant(digits, kind) }
    }

    pub fn null(kind: Type) -> Self {
        let kind = if kind.is_text() { Type::Text(Some(0)) } else { kind };
        Self::constant(format!("CAST(NULL AS {})", kind.in_job()), kind).nullable_if(true)
    }

    /// One that is NULL when any of its `operands` is.
    pub fn from_operands(text: String, kind: Type, operands: &[&Self]) -> Self {
        let mut nulls: Vec<String> = Vec::new();
        for null in operands.iter().flat_map(|operand| &operand.nulls) {
            nulls.extend((!nulls.contains(null)).then(|| null.clone()));
        }
        Self { nulls, ..Self::constant(text, kind) }
    }

    /// One that is NULL when this is. `text` needs no brackets around it.
    pub fn then(&self, text: String, kind: Type) -> Self {
        Self::from_operands(text, kind, &[self])
    }

    pub fn coalesce(&self, other: &Self, kind: Type) -> Self {
        Self::constant(format!("coalesce({self}, {other})"), kind)
            .nullable_if(self.is_nullable() && other.is_nullable())
    }

    /// The fields with `delimiter` between them. NULL is empty.
    pub fn line(fields: &[Self], delimiter: &str) -> Self {
        let fields: Vec<_> = fields.iter().map(Self::to_string).collect();
        Self::constant(format!("concat({})", fields.join(&format!(", {}, ", Self::text(delimiter)))), Type::TEXT)
    }

    pub fn null_if_empty(&self) -> Self {
        Self::constant(format!("nullif({self}, '')"), self.kind).nullable_if(true)
    }

    pub(super) fn bound(self, binding: Binding) -> Self {
        Self { binding, ..self }
    }

    /// For one that is not simply NULL when its operands are.
    pub(super) fn nullable_if(self, is_nullable: bool) -> Self {
        Self { nulls: is_nullable.then(|| self.within(Binding::Whole)).into_iter().collect(), ..self }
    }

    pub fn is_nullable(&self) -> bool {
        !self.nulls.is_empty()
    }

    pub(super) fn is_null(&self) -> bool {
        self.text == Self::null(self.kind).text
    }

    pub(super) fn whole_number(&self) -> Option<i64> {
        self.literal.as_ref().filter(|_| self.kind.is_number())?.parse().ok()
    }

    pub(super) fn longest(&self) -> Option<u32> {
        if let Type::Text(length) = self.kind { length } else { None }
    }

    /// As an operand of something that needs it to hold together so tightly.
    pub(super) fn within(&self, least: Binding) -> String {
        if self.binding < least { format!("({})", self.text) } else { self.text.clone() }
    }
}

impl Display for Sql {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
