//! A table and its columns, in terms that all databases share.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use rowpump_connector::schema;
use rowpump_job::{Error, Result, TableName, Type};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default)]
pub struct Table {
    /// With its schema, if the database has those.
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The positions of the primary key's columns.
    pub key: Vec<usize>,
    /// The positions of the columns that an index begins with.
    pub indexed: Vec<usize>,
    /// About how much there is to read.
    pub bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The type as its own database declares it. Empty if it is from none.
    pub declared: String,
    /// What its database's module wants to remember about the type.
    pub code: u32,
    /// An enum's.
    pub labels: Vec<String>,
    /// For a time or a timestamp that keeps other than six digits of a second.
    pub fraction: Option<u8>,
    /// Whether it can hold values that `kind` cannot, which are then read in [`Form::Verbatim`](crate::session::Form).
    pub is_exact_as_text: bool,
    pub is_required: bool,
    pub filling: Filling,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Plain(Type),
    /// As text: its precision and scale are too much for a plain decimal, or it has none.
    WideDecimal(Option<(u32, i32)>),
    List(Type),
    /// It takes a value of any type as it is.
    Any,
    /// As text, in its database's spelling.
    #[default]
    Other,
}

/// What a column gets when a row brings nothing for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Filling {
    #[default]
    Null,
    Default,
    Identity,
    /// Always, so it cannot be written.
    Computed,
}

impl Kind {
    pub fn decimal(precision: u32, scale: i32) -> Self {
        match (u8::try_from(precision), u8::try_from(scale)) {
            (Ok(precision @ 1..=Type::MOST_DIGITS), Ok(scale)) if scale <= precision => {
                Self::Plain(Type::Decimal { precision, scale })
            }
            _ => Self::WideDecimal(Some((precision, scale))),
        }
    }

    /// The nearest that has room for all the values of a field.
    pub fn of(field: &Field) -> Self {
        use DataType::*;
        Self::Plain(match (schema::type_of(field), field.data_type()) {
            (Some(exact), _) => exact,
            (_, Dictionary(_, values)) => return Self::of(&field.clone().with_data_type(*values.clone())),
            (_, RunEndEncoded(_, values)) => return Self::of(values),
            (
                _,
                &(Decimal32(precision, scale)
                | Decimal64(precision, scale)
                | Decimal128(precision, scale)
                | Decimal256(precision, scale)),
            ) => {
                return Self::decimal(
                    u32::from(precision) + u32::from(scale.min(0).unsigned_abs()),
                    scale.max(0).into(),
                );
            }
            (_, UInt8) => Type::SmallInt,
            (_, UInt16) => Type::Integer,
            (_, UInt32) => Type::BigInt,
            (_, UInt64) => Type::Decimal { precision: 20, scale: 0 },
            (_, Float16) => Type::Real,
            (_, Date64) => Type::Date,
            (_, Time32(_) | Time64(_)) => Type::Time,
            (_, Timestamp(_, None)) => Type::Timestamp,
            (_, Timestamp(..)) => Type::TimestampTz,
            (_, LargeBinary | BinaryView | FixedSizeBinary(_)) => Type::Binary,
            (_, other) if other.is_nested() => Type::Json,
            _ => Type::Text,
        })
    }

    /// With room for NULL.
    pub fn field(self, name: &str) -> Field {
        match self {
            Self::Plain(kind) => schema::field(name, kind),
            Self::List(item) => Field::new(name, DataType::List(Arc::new(schema::field("item", item))), true),
            Self::WideDecimal(_) | Self::Any | Self::Other => schema::field(name, Type::Text),
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Plain(Type::Text | Type::Varchar(_)) | Self::WideDecimal(_) | Self::Other)
    }

    pub fn is_whole_number(self) -> bool {
        matches!(
            self,
            Self::Plain(Type::TinyInt | Type::SmallInt | Type::Integer | Type::BigInt | Type::Decimal { scale: 0, .. })
        )
    }
}

impl Column {
    pub fn plain(name: &str, kind: Type) -> Self {
        Self { name: name.into(), kind: Kind::Plain(kind), ..Self::default() }
    }

    /// Whether rows that were there before it was added may have values for it.
    pub fn may_be_filled(&self) -> bool {
        self.is_required || self.filling != Filling::Null
    }

    /// With the notes from which another database can make its like.
    pub fn field(&self, database: &str) -> Result<Field> {
        let mut field = self.kind.field(&self.name).with_nullable(!self.is_required);
        // Columns of one type must have the same notes, or a union would lose them.
        let declared = Self { name: String::new(), is_required: false, filling: Filling::Null, ..self.clone() };
        let notes = field.metadata_mut();
        notes.insert(schema::DATABASE.into(), database.into());
        notes.insert(schema::DECLARED.into(), serde_json::to_string(&declared).map_err(Error::internal)?);
        notes.extend(self.is_exact_as_text.then(|| (schema::EXACT_AS_TEXT.into(), String::new())));
        notes.extend(matches!(self.kind, Kind::WideDecimal(_)).then(|| (schema::WIDE_NUMBER.into(), String::new())));
        Ok(field)
    }

    /// The column that a new table in this kind of database needs for a field.
    pub fn for_field(field: &Field, database: &str) -> Self {
        let notes = field.metadata();
        // An expression can change a column's type and leave its notes.
        let still_holds = |noted: &Self| {
            noted.kind.field("").data_type() == field.data_type() || notes.contains_key(schema::VERBATIM)
        };
        let noted =
            notes.get(schema::DECLARED).and_then(|declared| serde_json::from_str(declared).ok()).filter(still_holds);
        let column = match noted {
            Some(own) if notes.get(schema::DATABASE).is_some_and(|noted| noted == database) => own,
            Some(Self { kind: Kind::List(_), .. }) | None => Self { kind: Kind::of(field), ..Self::default() },
            Some(Self { kind, fraction, .. }) => {
                Self { kind, fraction: fraction.filter(|&digits| digits < 6), ..Self::default() }
            }
        };
        Self { name: field.name().clone(), is_required: !field.is_nullable(), ..column }
    }
}
