//! The types of columns and expressions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::display::quoted;
use crate::failure::Result;

/// The most digits of a decimal that fits 128 bits.
pub const MAX_PRECISION: u8 = 38;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    /// A value as it stands in a delimited file or in JSON. It has no type until it is used.
    Text,
    /// An exact decimal of any length that was computed from text. It is held as text, since it has no fixed scale.
    Number,
    /// A date or an instant that was computed from text, held as ISO 8601 in UTC.
    DateTime,
    /// Of a column that holds nothing but nulls.
    Null,
    Boolean,
    Integer {
        signed: bool,
        bits: u8,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float {
        bits: u8,
    },
    Date,
    Timestamp {
        unit: TimeUnit,
        utc: bool,
    },
    /// A time of day.
    Time(TimeUnit),
    Duration(TimeUnit),
    /// Unlike [`DataType::Text`], it is known not to stand for a number.
    String,
    Binary,
    FixedBinary(i32),
    Uuid,
    /// Months, days and milliseconds.
    Interval,
    List(Box<DataType>),
    /// Its keys and its values.
    Map(Box<[DataType; 2]>),
    Struct(Vec<(String, DataType)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TimeUnit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

impl TimeUnit {
    const NAMES: [(&str, TimeUnit); 4] =
        [("s", Self::Second), ("ms", Self::Millisecond), ("us", Self::Microsecond), ("ns", Self::Nanosecond)];

    pub fn per_second(self) -> i64 {
        1000i64.pow(self as u32)
    }

    pub fn nanoseconds(self) -> i64 {
        1_000_000_000 / self.per_second()
    }
}

impl DataType {
    pub const INT64: DataType = DataType::Integer { signed: true, bits: 64 };
    pub const FLOAT64: DataType = DataType::Float { bits: 64 };

    /// Whether its values are text as they are, with nothing to parse or to print.
    pub fn is_string(&self) -> bool {
        matches!(self, DataType::Text | DataType::String)
    }

    /// Whether the engine holds its values as text, and not in an array of their own type.
    pub fn is_held_as_text(&self) -> bool {
        self.is_string() || matches!(self, DataType::Number | DataType::DateTime)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, DataType::Float { .. })
    }

    pub fn is_numeric(&self) -> bool {
        self.is_float() || self.digits().is_some()
    }

    pub fn is_instant(&self) -> bool {
        matches!(self, DataType::Date | DataType::Timestamp { .. })
    }

    /// The digits that an integer or a decimal may have before its point, and those after it.
    pub fn digits(&self) -> Option<(u8, u8)> {
        match *self {
            DataType::Integer { signed, bits } => {
                Some(((u64::MAX >> (64 - bits + u8::from(signed))).ilog10() as u8 + 1, 0))
            }
            DataType::Decimal { precision, scale } => Some((precision.saturating_sub(scale), scale)),
            _ => None,
        }
    }

    /// The narrowest type that holds the values of both exactly, if there is one. Nested types must be equal.
    pub fn widen(&self, other: &DataType) -> Option<DataType> {
        use DataType::{Decimal, Duration, Float, Integer, Null, Time, Timestamp};
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (Null, known) | (known, Null) => known.clone(),
            (&Float { bits }, &Float { bits: other }) => Float { bits: bits.max(other) },
            (&Integer { signed, bits }, &Integer { signed: other_signed, bits: other_bits }) => {
                let needed =
                    |is_signed: bool, bits: u8| if is_signed || signed == other_signed { bits } else { 2 * bits };
                match needed(signed, bits).max(needed(other_signed, other_bits)) {
                    bits @ ..=64 => Integer { signed: signed || other_signed, bits },
                    _ => Decimal { precision: 20, scale: 0 },
                }
            }
            (&Timestamp { unit, utc }, &Timestamp { unit: other, utc: other_utc }) if utc == other_utc => {
                Timestamp { unit: unit.max(other), utc }
            }
            (Time(unit), Time(other)) => Time(*unit.max(other)),
            (Duration(unit), Duration(other)) => Duration(*unit.max(other)),
            _ => {
                let ((whole, scale), (other_whole, other_scale)) = (self.digits()?, other.digits()?);
                let (whole_digits, decimals) = (whole.max(other_whole), scale.max(other_scale));
                // Few readers accept 256-bit decimals, so two 128-bit columns are never widened to one.
                let is_long = (whole + scale).max(other_whole + other_scale) > MAX_PRECISION;
                let limit = if is_long { 2 * MAX_PRECISION } else { MAX_PRECISION };
                Decimal { precision: Some(whole_digits + decimals).filter(|&digits| digits <= limit)?, scale: decimals }
            }
        })
    }
}

impl FromStr for DataType {
    type Err = String;

    /// The types that text can be read as. SQL's usual names are accepted too.
    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase().replace(' ', "");
        let (name, arguments) = lower.strip_suffix(')').and_then(|call| call.split_once('(')).unwrap_or((&lower, ""));
        let integer = |signed, bits| DataType::Integer { signed, bits };
        let unit = match arguments {
            "" => Some(TimeUnit::Microsecond),
            _ => TimeUnit::NAMES.iter().find(|(name, _)| *name == arguments).map(|(_, unit)| *unit),
        };
        let found = match name {
            "decimal" | "numeric" => {
                let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
                match (precision.parse(), scale.parse()) {
                    (Ok(precision @ 1..=MAX_PRECISION), Ok(scale)) if scale <= precision => {
                        Some(DataType::Decimal { precision, scale })
                    }
                    _ => return Err("a decimal is written decimal(DIGITS,DECIMALS), with 1 to 38 digits".to_owned()),
                }
            }
            // Parquet's coarsest unit is the millisecond.
            "timestamp" | "timestamptz" | "time" if unit == Some(TimeUnit::Second) => None,
            "timestamp" | "timestamptz" => unit.map(|unit| DataType::Timestamp { unit, utc: name == "timestamptz" }),
            "time" => unit.map(DataType::Time),
            _ if !arguments.is_empty() => None,
            "int8" | "tinyint" => Some(integer(true, 8)),
            "int16" | "smallint" => Some(integer(true, 16)),
            "int32" | "int" | "integer" => Some(integer(true, 32)),
            "int64" | "bigint" => Some(DataType::INT64),
            "uint8" | "uint16" | "uint32" | "uint64" => name[4..].parse().ok().map(|bits| integer(false, bits)),
            "float32" | "real" => Some(DataType::Float { bits: 32 }),
            "float64" | "double" | "float" => Some(DataType::FLOAT64),
            "bool" | "boolean" => Some(DataType::Boolean),
            "date" => Some(DataType::Date),
            "string" | "text" | "varchar" => Some(DataType::String),
            _ => None,
        };
        found.ok_or_else(|| {
            format!(
                "{} is not a type; the types are int8 to int64, uint8 to uint64, decimal(9,2), float32, float64, bool, \
                 string, date, and time, timestamp and timestamptz, which may have the unit (ms), (us) or (ns)",
                quoted(text.trim())
            )
        })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |unit: &TimeUnit| TimeUnit::NAMES[*unit as usize].0;
        match self {
            DataType::Integer { signed, bits } => write!(f, "{}int{bits}", if *signed { "" } else { "u" }),
            DataType::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            DataType::Float { bits } => write!(f, "float{bits}"),
            DataType::Timestamp { unit, utc } => write!(f, "timestamp{}({})", if *utc { "tz" } else { "" }, name(unit)),
            DataType::Time(unit) => write!(f, "time({})", name(unit)),
            DataType::Duration(unit) => write!(f, "duration({})", name(unit)),
            DataType::Text => f.write_str("text"),
            DataType::Number => f.write_str("number"),
            DataType::DateTime => f.write_str("date or time"),
            DataType::Null => f.write_str("null"),
            DataType::Boolean => f.write_str("bool"),
            DataType::Date => f.write_str("date"),
            DataType::String => f.write_str("string"),
            DataType::Binary | DataType::FixedBinary(_) => f.write_str("binary"),
            DataType::Uuid => f.write_str("uuid"),
            DataType::Interval => f.write_str("interval"),
            DataType::List(element) => write!(f, "list of {element}"),
            DataType::Map(_) => f.write_str("map"),
            DataType::Struct(_) => f.write_str("struct"),
        }
    }
}
