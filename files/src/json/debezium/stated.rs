//! What an event's Kafka Connect schema says of the table's columns.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use rowpump_job::Type;
use serde::{Deserialize, Serialize};

use super::encoding::{Encoding, Unit};
use super::value::Value;
use crate::json::cursor::{Cursor, Flaw};

/// Heartbeats and the like come between a table's events, each with a schema of its own.
const SCHEMAS_KEPT: usize = 8;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stated {
    pub form: Form,
    pub encoding: Encoding,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Single(Type),
    /// Text, since no decimal is sure to hold its numbers.
    WideNumber,
    List(Box<Form>),
}

/// The table's columns, or why the schema does not give them.
pub type Statement = Result<Vec<(String, Stated)>, String>;

/// The latest schemas. Every event repeats its own, which is most of its text.
#[derive(Default)]
pub struct Statements(VecDeque<(Vec<u8>, Rc<Statement>)>);

impl Statements {
    /// Takes the schema that comes next, or `null`.
    pub fn take(&mut self, cursor: &mut Cursor) -> Result<Option<Rc<Statement>>, Flaw> {
        let is_object = cursor.peek() == b'{';
        if let Some((text, known)) = self.0.iter().find(|(text, _)| is_object && cursor.rest().starts_with(text)) {
            cursor.at += text.len();
            return Ok(Some(known.clone()));
        }
        let schema = Value::take(cursor)?;
        if !is_object {
            return if schema.is_null() { Ok(None) } else { Err(Flaw::NotAnObject) };
        }
        let statement = Rc::new(columns(schema.written));
        self.0.truncate(SCHEMAS_KEPT - 1);
        self.0.push_front((schema.written.into(), statement.clone()));
        Ok(Some(statement))
    }
}

fn columns(envelope: &[u8]) -> Statement {
    let envelope: Schema =
        serde_json::from_slice(envelope).map_err(|error| format!("its `schema` is not Kafka Connect's: {error}"))?;
    let rows = envelope.fields.iter().filter(|row| matches!(&*row.field, "before" | "after"));
    let columns = rows.map(|row| &row.fields).max_by_key(|columns| columns.len());
    columns.into_iter().flatten().map(|column| Ok((column.field.clone(), column.stated()?))).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    #[serde(rename = "type")]
    base: String,
    /// Of the type.
    name: Option<String>,
    /// Its name in its struct.
    field: String,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
    parameters: Option<HashMap<String, serde_json::Value>>,
}

impl Schema {
    fn parameter(&self, name: &str) -> Option<i32> {
        let value = self.parameters.as_ref()?.get(name)?;
        value.as_i64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
    }

    fn stated(&self) -> Result<Stated, String> {
        let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let name = packages.iter().find_map(|package| self.name.as_ref()?.strip_prefix(package));
        let (kind, encoding) = match (name.unwrap_or_default(), &*self.base) {
            ("Decimal", _) => {
                let scale = self.parameter("scale").ok_or(format!("its `schema` gives `{}` no scale", self.field))?;
                let digits = self.parameter("connect.decimal.precision").unwrap_or(Type::MOST_DIGITS.into());
                let form = Form::decimal(i64::from(digits) - i64::from(scale), scale.into());
                return Ok(Stated { form, encoding: Encoding::Decimal { scale } });
            }
            ("VariableScaleDecimal", _) => {
                return Ok(Stated { form: Form::WideNumber, encoding: Encoding::ScaledDecimal });
            }
            ("Date", _) => (Type::Date, Encoding::Days),
            ("Time", _) => (Type::Time, Encoding::Clock(Unit::Milli)),
            ("MicroTime", _) => (Type::Time, Encoding::Clock(Unit::Micro)),
            ("NanoTime", _) => (Type::Time, Encoding::Clock(Unit::Nano)),
            ("Timestamp", _) => (Type::Timestamp, Encoding::Instant(Unit::Milli)),
            ("MicroTimestamp", _) => (Type::Timestamp, Encoding::Instant(Unit::Micro)),
            ("NanoTimestamp", _) => (Type::Timestamp, Encoding::Instant(Unit::Nano)),
            ("ZonedTimestamp", _) => (Type::TimestampTz, Encoding::Plain),
            ("IsoDate", _) => (Type::Date, Encoding::Iso),
            ("IsoTime", _) => (Type::Time, Encoding::Iso),
            ("IsoTimestamp", _) => (Type::Timestamp, Encoding::Iso),
            ("StructuredDate", _) => (Type::Date, Encoding::Parts),
            ("StructuredTime", _) => (Type::Time, Encoding::Parts),
            ("StructuredZonedTime", _) => (Type::Text, Encoding::Parts),
            ("StructuredTimestamp", _) => (Type::Timestamp, Encoding::Parts),
            ("StructuredZonedTimestamp", _) => (Type::TimestampTz, Encoding::Parts),
            ("Uuid", _) => (Type::Uuid, Encoding::Plain),
            ("Json", _) => (Type::Json, Encoding::Json),
            ("Bits", _) => (Type::Text, Encoding::Bits { length: self.parameter("length").unwrap_or(i32::MAX) }),
            (_, "boolean") => (Type::Boolean, Encoding::Plain),
            (_, "int8") => (Type::TinyInt, Encoding::Unstated),
            (_, "int16") => (Type::SmallInt, Encoding::Unstated),
            (_, "int32") => (Type::Integer, Encoding::Unstated),
            (_, "int64") => (Type::BigInt, Encoding::Unstated),
            (_, "float" | "float32") => (Type::Real, Encoding::Plain),
            (_, "double" | "float64") => (Type::Double, Encoding::Plain),
            (_, "string") => (Type::Text, Encoding::Text),
            (_, "bytes") => (Type::Binary, Encoding::Bytes),
            (_, "struct" | "map") => (Type::Json, Encoding::Plain),
            (_, "array") => {
                let items = self.items.as_ref().ok_or(format!("its `schema` gives `{}` no `items`", self.field))?;
                let Stated { form, encoding } = items.stated()?;
                return Ok(Stated { form: Form::List(form.into()), encoding: Encoding::List(encoding.into()) });
            }
            (_, other) => return Err(format!("its `schema` gives `{}` the unknown type `{other}`", self.field)),
        };
        Ok(Stated { form: Form::Single(kind), encoding })
    }
}

impl Stated {
    /// For a column that was altered, so that its events have several schemas.
    pub fn join(&mut self, other: &Self) {
        self.form = self.form.join(&other.form);
        if self.encoding != other.encoding {
            self.encoding = Encoding::Several;
        }
    }
}

impl Form {
    /// For so many digits before the point and after it. Oracle has negative counts of either.
    fn decimal(whole: i64, scale: i64) -> Self {
        let (whole, scale) = (whole.max(0), scale.max(0));
        match u8::try_from(whole + scale) {
            Ok(precision @ 1..=Type::MOST_DIGITS) => Self::Single(Type::Decimal { precision, scale: scale as u8 }),
            _ => Self::WideNumber,
        }
    }

    /// The digits before the point and after it, if it is for exact numbers.
    fn digits(&self) -> Option<(i64, i64)> {
        Some(match *self {
            Self::Single(Type::TinyInt) => (3, 0),
            Self::Single(Type::SmallInt) => (5, 0),
            Self::Single(Type::Integer) => (10, 0),
            Self::Single(Type::BigInt) => (19, 0),
            Self::Single(Type::Decimal { precision, scale }) => ((precision - scale).into(), scale.into()),
            Self::WideNumber => (u8::MAX.into(), 0),
            _ => return None,
        })
    }

    /// The least form above both.
    fn join(&self, other: &Self) -> Self {
        use Type::{BigInt, Date, Double, Integer, Real, SmallInt, Text, Timestamp, TinyInt};
        let rank = |ladder: &[Type], form: &Self| ladder.iter().position(|&kind| *form == Self::Single(kind));
        let higher = |ladder: &[Type]| Some(ladder[rank(ladder, self)?.max(rank(ladder, other)?)]);
        let ladders: [&[Type]; 3] = [&[TinyInt, SmallInt, Integer, BigInt], &[Real, Double], &[Date, Timestamp]];
        match (self, other, ladders.into_iter().find_map(higher), self.digits().zip(other.digits())) {
            _ if self == other => self.clone(),
            (Self::List(own), Self::List(other), ..) => Self::List(own.join(other).into()),
            (.., Some(kind), _) => Self::Single(kind),
            (.., Some((own, other))) => Self::decimal(own.0.max(other.0), own.1.max(other.1)),
            _ => Self::Single(Text),
        }
    }
}
