//! SSIS's data types, and the locales that spell their values.

use rowpump_job::Type as JobType;

use crate::xml::Element;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Boolean,
    /// With the bits that a signed integer needs to hold it.
    Integer(u8),
    Real,
    Double,
    /// `DT_CY` and `DT_DECIMAL`, which round, and are written without trailing zeros.
    Money {
        scale: u8,
    },
    Numeric {
        precision: u8,
        scale: u8,
    },
    /// With its greatest length, if that is known.
    Text(Option<u32>),
    Binary,
    Date,
    Time,
    /// With the digits of a second that a `DT_DBTIMESTAMP2` is written with.
    Timestamp(Option<u8>),
    Zoned,
    Guid,
}

/// What a type takes in a cast, and in its XML.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub length: u32,
    pub precision: u8,
    pub scale: u8,
}

/// Each type's number, and its name without `DT_`.
#[rustfmt::skip]
const CODES: [(i32, &str); 29] = [
    (2, "I2"), (3, "I4"), (4, "R4"), (5, "R8"), (6, "CY"), (7, "DATE"), (11, "BOOL"), (14, "DECIMAL"), (16, "I1"),
    (17, "UI1"), (18, "UI2"), (19, "UI4"), (20, "I8"), (21, "UI8"), (64, "FILETIME"), (72, "GUID"), (128, "BYTES"),
    (129, "STR"), (130, "WSTR"), (131, "NUMERIC"), (133, "DBDATE"), (134, "DBTIME"), (135, "DBTIMESTAMP"),
    (145, "DBTIME2"), (146, "DBTIMESTAMPOFFSET"), (301, "IMAGE"), (302, "TEXT"), (303, "NTEXT"), (304, "DBTIMESTAMP2"),
];

impl Type {
    pub const INT: Self = Self::Integer(32);
    pub const TEXT: Self = Self::Text(None);
    pub const MOMENT: Self = Self::Timestamp(None);

    /// By its name in XML, or in a cast without `DT_`.
    pub fn named(name: &str, Size { length, precision, scale }: Size) -> Option<Self> {
        Some(match &*name.to_uppercase() {
            "BOOL" => Self::Boolean,
            "I1" => Self::Integer(8),
            "UI1" | "I2" => Self::Integer(16),
            "UI2" | "I4" => Self::INT,
            "UI4" | "I8" | "UI8" => Self::Integer(64),
            "R4" => Self::Real,
            "R8" => Self::Double,
            "CY" => Self::Money { scale: 4 },
            "DECIMAL" => Self::Money { scale: scale.min(28) },
            "NUMERIC" => Self::numeric(if precision == 0 { 18 } else { precision }, scale),
            "STR" | "WSTR" => Self::Text((length > 0).then_some(length)),
            "TEXT" | "NTEXT" => Self::TEXT,
            "BYTES" | "IMAGE" => Self::Binary,
            "DBDATE" => Self::Date,
            "DBTIME" | "DBTIME2" => Self::Time,
            "DATE" | "DBTIMESTAMP" | "FILETIME" | "DATETIME" => Self::MOMENT,
            "DBTIMESTAMP2" => Self::Timestamp(Some(scale.min(7))),
            "DBTIMESTAMPOFFSET" => Self::Zoned,
            "GUID" => Self::Guid,
            _ => return None,
        })
    }

    /// A variable's type has a number. All that is not a simple value is taken as text.
    pub fn coded(code: i32) -> Self {
        let name = CODES.iter().find(|(own, _)| *own == code).map_or("", |(_, name)| name);
        Self::named(name, Size { scale: 10, ..Size::default() }).unwrap_or(Self::TEXT)
    }

    /// That of a column of a data flow.
    pub fn of(column: Element) -> Self {
        let small = |name| column.number(name).try_into().unwrap_or_default();
        let length = column.number("length").try_into().unwrap_or_default();
        let size = Size { length, precision: small("precision"), scale: small("scale") };
        Self::named(column.text("dataType"), size).unwrap_or(Self::TEXT)
    }

    pub fn numeric(precision: u8, scale: u8) -> Self {
        let precision = precision.clamp(1, JobType::MOST_DIGITS);
        Self::Numeric { precision, scale: scale.min(precision) }
    }

    /// The digits before and after the point, of an exact number.
    pub fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::Integer(bits) => Some((((1_u64 << (bits - 1)).ilog10() + 1) as u8, 0)),
            Self::Money { scale: 4 } => Some((15, 4)),
            Self::Money { scale } => Some((29 - scale, scale)),
            Self::Numeric { precision, scale } => Some((precision - scale, scale)),
            _ => None,
        }
    }

    pub fn is_number(self) -> bool {
        self.in_job().is_numeric()
    }

    pub fn has_fraction(self) -> bool {
        self.is_number() && self.digits().is_none_or(|(_, scale)| scale > 0)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text(_))
    }

    /// Whether it has a day.
    pub fn is_dated(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::Zoned)
    }

    pub fn in_job(self) -> JobType {
        match self {
            Self::Boolean => JobType::Boolean,
            Self::Integer(8) => JobType::TinyInt,
            Self::Integer(16) => JobType::SmallInt,
            Self::Integer(32) => JobType::Integer,
            Self::Integer(_) => JobType::BigInt,
            Self::Real => JobType::Real,
            Self::Double => JobType::Double,
            Self::Money { .. } | Self::Numeric { .. } => {
                let (whole, scale) = self.digits().unwrap_or_default();
                JobType::Decimal { precision: whole + scale, scale }
            }
            Self::Text(length) => length.filter(|&length| length > 0).map_or(JobType::Text, JobType::Varchar),
            Self::Binary => JobType::Binary,
            Self::Date => JobType::Date,
            Self::Time => JobType::Time,
            Self::Timestamp(_) => JobType::Timestamp,
            Self::Zoned => JobType::TimestampTz,
            Self::Guid => JobType::Uuid,
        }
    }
}

/// A Windows locale id: a language in its low ten bits, and a country above them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Locale(i32);

impl Locale {
    pub const US: Self = Self(1033);

    /// The element's own, unless it inherits this one.
    pub fn inside(self, element: Element) -> Self {
        ["LocaleID", "localeId"].map(|name| element.number(name)).into_iter().find(|&id| id > 0).map_or(self, Self)
    }

    /// As `parse_date` takes it. Where the year comes first, the month follows it.
    pub fn date_order(self) -> &'static str {
        const US_INVARIANT_AND_PHILIPPINES: [i32; 5] = [1033, 127, 21514, 13321, 1124];
        const YEAR_FIRST_LANGUAGES: [i32; 4] = [0x04, 0x0E, 0x11, 0x12];
        let month_first =
            US_INVARIANT_AND_PHILIPPINES.contains(&self.0) || YEAR_FIRST_LANGUAGES.contains(&self.language());
        if month_first { "mdy" } else { "dmy" }
    }

    pub fn has_decimal_comma(self) -> bool {
        /// Those of continental Europe, Turkey, Indonesia, Vietnam and South Africa.
        const LANGUAGES: [i32; 31] = [
            0x02, 0x03, 0x05, 0x06, 0x07, 0x08, 0x0A, 0x0B, 0x0C, 0x0E, 0x0F, 0x10, 0x13, 0x14, 0x15, 0x16, 0x18, 0x19,
            0x1A, 0x1B, 0x1D, 0x1F, 0x21, 0x22, 0x23, 0x24, 0x25, 0x26, 0x27, 0x2A, 0x36,
        ];
        /// Switzerland, Liechtenstein, and Spanish from Peru northwards.
        const WITH_POINT: [i32; 14] =
            [2055, 2064, 4108, 5127, 2058, 4106, 6154, 7178, 10250, 17418, 18442, 19466, 20490, 21514];
        LANGUAGES.contains(&self.language()) && !WITH_POINT.contains(&self.0)
    }

    fn language(self) -> i32 {
        self.0 & 0x3FF
    }
}
