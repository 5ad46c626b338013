//! Finds the type that holds the values of two columns exactly, as those of a table's files or of a join's two keys.

use arrow_schema::DataType;
use tenon_engine::{arrow_type, type_of_leaf};
use tenon_model::{Result, match_names};

use super::types::{Annotation, ColumnType, Kind, Leaf};

impl ColumnType {
    /// Fields are matched by name at every depth, and one that either lacks is null there. `None` if no
    /// type holds both.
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
    match (one, other) {
        _ if one == other => Some(one.clone()),
        (DataType::Date32, DataType::Date64) | (DataType::Date64, DataType::Date32) => Some(DataType::Date32),
        _ => Some(arrow_type(&type_of_leaf(one)?.widen(&type_of_leaf(other)?)?)),
    }
}
