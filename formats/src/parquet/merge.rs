//! Finds the type that holds the values of two columns exactly, as those of a table's files or of a join's two keys.

use arrow_schema::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};
use tenon_model::{Cast, Result, match_names};

use super::types::{Annotation, ColumnType, Kind, Leaf};

impl ColumnType {
    /// Fields are matched by name at every depth, and one that either lacks is null there. `None` if no type holds both.
    pub fn merge(&self, other: &ColumnType) -> Option<ColumnType> {
        let kind = match (&self.kind, &other.kind) {
            (Kind::Leaf(Leaf { data_type: DataType::Null, .. }), _) => return Some(other.clone().or_null()),
            (_, Kind::Leaf(Leaf { data_type: DataType::Null, .. })) => return Some(self.clone().or_null()),
            (Kind::Leaf(ours), Kind::Leaf(theirs)) => Kind::Leaf(merge_leaves(ours, theirs)?),
            (Kind::List(ours), Kind::List(theirs)) => Kind::List(Box::new(ours.merge(theirs)?)),
            (Kind::Map(ours), Kind::Map(theirs)) => {
                Kind::Map(Box::new([ours[0].merge(&theirs[0])?, ours[1].merge(&theirs[1])?]))
            }
            (Kind::Struct(ours, logical), Kind::Struct(theirs, other_logical)) if logical == other_logical => {
                let mut fields = ours.clone();
                Self::merge_fields(&mut fields, theirs).ok()?;
                Kind::Struct(fields, logical.clone())
            }
            _ => return None,
        };
        if self.hint.as_ref().zip(other.hint.as_ref()).is_some_and(|(ours, theirs)| ours.contradicts(theirs)) {
            return None;
        }
        let mut merged = ColumnType {
            kind,
            nullable: self.nullable || other.nullable,
            hint: None,
            notes: self.notes.merge(&other.notes)?,
        };
        if merged.data_type().is_integer() && (self.notes.has_pandas_dtype() || other.notes.has_pandas_dtype()) {
            merged.notes.set_nullable_integer(&merged.data_type());
        }
        if self.has_values_like(other) || matches!(merged.data_type(), DataType::Timestamp(..)) {
            merged.hint = self.hint.as_ref().zip(other.hint.as_ref()).and_then(|(ours, theirs)| ours.merge(theirs));
        }
        Some(merged)
    }

    /// Merges `more` into `fields`. Fails with the index in each of a field whose two types have no common one.
    pub fn merge_fields(
        fields: &mut Vec<(String, ColumnType)>,
        more: &[(String, ColumnType)],
    ) -> Result<(), (usize, usize)> {
        let sources = match_fields(more, fields);
        let mut is_new = vec![true; more.len()];
        for (index, ((_, kind), source)) in fields.iter_mut().zip(sources).enumerate() {
            match source {
                Some(source) => {
                    *kind = kind.merge(&more[source].1).ok_or((index, source))?;
                    is_new[source] = false;
                }
                None => kind.nullable = true,
            }
        }
        let added = more.iter().zip(is_new).filter(|(_, is_new)| *is_new);
        fields.extend(added.map(|((name, kind), _)| (name.clone(), kind.clone().or_null())));
        Ok(())
    }

    /// The type of a join's key column that shows the keys of both sides, and how they get there.
    pub fn shared_with(&self, other: &ColumnType) -> (ColumnType, Cast) {
        let fits_int64 = |kind: DataType| kind.is_integer() && kind != DataType::UInt64;
        match self.merge(other) {
            Some(merged) if self.data_type() == other.data_type() => (merged, Cast::None),
            _ if fits_int64(self.data_type()) && fits_int64(other.data_type()) => (Self::int64(), Cast::ToInt64),
            _ => (Self::text(), Cast::ToText),
        }
    }
}

/// For each of the `wanted` fields, the one of `fields` that has its name.
pub fn match_fields(fields: &[(String, ColumnType)], wanted: &[(String, ColumnType)]) -> Vec<Option<usize>> {
    let names = |fields: &[(String, ColumnType)]| fields.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    match_names(&names(fields), &names(wanted))
}

fn merge_leaves(ours: &Leaf, theirs: &Leaf) -> Option<Leaf> {
    match (ours.annotation(), theirs.annotation()) {
        (one, other) if one == other && ours.data_type == theirs.data_type => Some(ours.clone()),
        // JSON is also a string, but a UUID or an interval is spelled unlike its bytes.
        (None | Some(Annotation::Marked(_)), None | Some(Annotation::Marked(_))) => {
            widen(&ours.data_type, &theirs.data_type).map(Leaf::new)
        }
        _ => None,
    }
}

fn widen(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
    let wider = || if one.primitive_width() >= other.primitive_width() { one.clone() } else { other.clone() };
    Some(match (one, other) {
        _ if one == other => one.clone(),
        _ if one.is_floating() && other.is_floating() => wider(),
        _ if one.is_integer() && other.is_integer() && one.is_signed_integer() == other.is_signed_integer() => wider(),
        _ if one.is_integer() && other.is_integer() => {
            let needed = |kind: &DataType| {
                kind.primitive_width().map(|width| if kind.is_signed_integer() { width } else { 2 * width })
            };
            let mut signed = [DataType::Int16, DataType::Int32, DataType::Int64].into_iter();
            signed
                .find(|kind| kind.primitive_width() >= needed(one).max(needed(other)))
                .unwrap_or(DataType::Decimal128(20, 0))
        }
        (Timestamp(ours, zone), Timestamp(theirs, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*ours.max(theirs), zone.as_ref().map(|_| "UTC".into()))
        }
        (Duration(ours), Duration(theirs)) => Duration(*ours.max(theirs)),
        (Time32(ours) | Time64(ours), Time32(theirs) | Time64(theirs)) => match *ours.max(theirs) {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => Time32(unit),
            unit => Time64(unit),
        },
        (Date32, Date64) | (Date64, Date32) => Date32,
        _ => {
            let ((our_whole, our_scale), (their_whole, their_scale)) = (decimal_digits(one)?, decimal_digits(other)?);
            let scale = our_scale.max(their_scale);
            match u8::try_from(our_whole.max(their_whole) + i16::from(scale)).ok()? {
                precision @ ..=DECIMAL128_MAX_PRECISION => DataType::Decimal128(precision, scale),
                // Few readers take these, so two columns that do without them are not made into one.
                precision @ ..=DECIMAL256_MAX_PRECISION if wider().primitive_width() > Some(16) => {
                    DataType::Decimal256(precision, scale)
                }
                _ => return None,
            }
        }
    })
}

/// The digits that an exact number has before and after its point.
fn decimal_digits(kind: &DataType) -> Option<(i16, i8)> {
    match *kind {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale))
        }
        _ if kind.is_integer() => Some(((u64::MAX >> (64 - 8 * kind.primitive_width()?)).ilog10() as i16 + 1, 0)),
        _ => None,
    }
}
