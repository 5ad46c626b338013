//! The columns of a table of Parquet files: those of all its files, merged by name, then those that folders give.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_model::{
    DataType, Failure, FileFormat, InputFile, Packing, Result, Schema, StoredFile, TableFormat, TableInfo, counted,
    list, match_names, printable, quoted,
};

use super::file::ParquetFile;
use super::schema::{OutputField, empty_file};
use super::types::ColumnType;
use crate::inspection::{Certainty, Inspected, Inspection};
use crate::partitions;

type Fields = Vec<(String, ColumnType)>;

pub fn inspect_parquet(asked: Inspection) -> Result<Inspected> {
    // Hive leaves a file of no bytes for an empty bucket.
    let stored: Vec<&StoredFile> = asked.files.iter().filter(|file| file.size > 0).collect();
    let Some(first) = stored.first() else {
        return Err(Failure::data(format!(
            "{} is empty, so it has no columns; check the step that made it",
            asked.files[0].name
        )));
    };
    let (schemas, without_nulls, mut value_bytes): (Vec<Fields>, Vec<Fields>, Vec<_>) =
        asked.pool.map(&stored, |file| examine(asked, file, file == first))?.into_iter().collect();
    // Writers give a column of only nulls an arbitrary type, as pandas does a float, so that type may give way.
    let mut table = merge(&stored, &schemas).or_else(|_| {
        let mut table = merge(&stored, &without_nulls)?;
        let first_types = match_names(&names_of(&schemas[0]), &names_of(&table));
        for ((_, kind), first) in table.iter_mut().zip(first_types).filter(|((_, kind), _)| kind.is_null()) {
            *kind = first.map_or_else(ColumnType::null, |field| schemas[0][field].1.clone().or_null());
        }
        Ok::<_, Failure>(table)
    })?;
    let from_folders = partitions::names(stored.iter().copied(), &names_of(&table));
    let mut types: Vec<DataType> = table.iter().map(|(_, kind)| kind.logical_type()).collect();
    types.resize(table.len() + from_folders.len(), DataType::Text);
    table.extend(from_folders.into_iter().map(|name| (name, ColumnType::text())));

    let names = names_of(&table);
    let (mut files, mut sometimes_absent, mut incomplete_files) = (Vec::new(), BTreeSet::new(), 0);
    let mut schema_file: Option<Arc<Vec<u8>>> = None;
    for (index, (stored, own)) in stored.iter().zip(&schemas).enumerate() {
        let folders = partitions::of_file(stored);
        let (mut order, mut constants, mut needs_converting, mut is_incomplete) =
            (Vec::new(), Vec::new(), false, false);
        for (column, (field, (name, kind))) in match_names(&names_of(own), &names).into_iter().zip(&table).enumerate() {
            order.push(field.unwrap_or(own.len() + constants.len()));
            match (field, partitions::value_named(&folders, name)) {
                (Some(field), _) => needs_converting |= own[field].1.has_int96() || !own[field].1.has_values_like(kind),
                (None, Some(value)) if kind.is_text() => constants.push(value.clone()),
                (None, Some(_)) => {
                    return Err(Failure::data(format!(
                        "{} has {} only as the name of a folder, and other files store it as {kind}; write all files alike",
                        stored.name,
                        quoted(name)
                    )));
                }
                (None, None) => {
                    constants.push(None);
                    sometimes_absent.insert(column);
                    is_incomplete = true;
                }
            }
        }
        incomplete_files += u64::from(is_incomplete);
        if needs_converting && schema_file.is_none() {
            let field = |(name, kind): &(String, ColumnType)| OutputField {
                name: name.clone(),
                kind: kind.clone(),
                may_be_missing: false,
            };
            schema_file = Some(Arc::new(empty_file(&table.iter().map(field).collect::<Vec<_>>())?));
        }
        files.push(Arc::new(InputFile {
            index,
            stored: StoredFile::clone(stored),
            format: FileFormat::Parquet(schema_file.clone().filter(|_| needs_converting)),
            packing: Packing::default(),
            rows_start: 0,
            field_order: (!order.iter().copied().eq(0..order.len())).then_some(order),
            constants,
        }));
    }

    let mut facts = vec!["Parquet".to_owned(), counted(names.len() as u64, "column")];
    if incomplete_files > 0 {
        let absent: Vec<&String> = sometimes_absent.into_iter().map(|column| &names[column]).collect();
        facts.push(format!("null for {} where missing ({})", list(&absent), counted(incomplete_files, "file")));
    }
    let complete = asked.thorough || !schemas.iter().flatten().any(|(_, kind)| kind.has_int96());
    let format = TableFormat::Parquet { copyable_columns: copyable_columns(&files, names.len()) };
    Ok(Inspected {
        summary: Inspection::summary(first, files.len(), &facts),
        files,
        info: TableInfo { name: printable(&first.name), schema: Schema { names: Some(names), types }, format },
        parquet_types: table.into_iter().map(|(_, kind)| kind).collect(),
        value_bytes: value_bytes.swap_remove(0),
        certainty: if complete { Certainty::Certain } else { Certainty::MayNeedOtherTypes },
    })
}

/// How many of the first columns every file stores. Where folders give columns, these must be the same in every file.
fn copyable_columns(files: &[Arc<InputFile>], width: usize) -> usize {
    let constants = files.iter().map(|file| file.constants.len()).max().unwrap_or(0);
    if constants == 0 || files.iter().all(|file| file.field_order.is_none()) { width - constants } else { 0 }
}

/// The file's columns, the same with the null type for those that hold only nulls, and for the first file their sizes.
fn examine(asked: Inspection, stored: &StoredFile, is_first: bool) -> Result<(Fields, Fields, Vec<Option<u64>>)> {
    let file = ParquetFile::open(asked.store, stored)?;
    let mut fields = file.columns.clone();
    for (field, (_, kind)) in fields.iter_mut().enumerate() {
        // Microseconds reach every year, so nanoseconds are used only where a value needs them.
        if asked.thorough && kind.has_int96() && file.has_nanoseconds(field) {
            kind.keep_nanoseconds();
        }
    }
    let without_nulls = fields.iter().enumerate().map(|(field, (name, kind))| {
        (name.clone(), if file.is_all_null(field) { ColumnType::null() } else { kind.clone() })
    });
    let without_nulls = without_nulls.collect();
    let value_bytes = (0..fields.len()).filter(|_| is_first).map(|field| file.plain_value_bytes(field)).collect();
    Ok((fields, without_nulls, value_bytes))
}

fn merge(files: &[&StoredFile], schemas: &[Fields]) -> Result<Fields> {
    let mut table = schemas[0].clone();
    for (file, own) in files.iter().zip(schemas).skip(1) {
        let (first, width) = (&files[0].name, table.len());
        ColumnType::merge_fields(&mut table, own).map_err(|(column, field)| {
            let ((name, theirs), (_, ours)) = (&own[field], &table[column]);
            let how = if theirs.has_values_like(ours) { "with another meaning, such as another unit or coordinate system".to_owned() } else { format!("as {theirs}, not {ours}") };
            Failure::data(format!(
                "compared with {first} and the files after it, {} has {} {how}, and no type holds both exactly; write all files with one type",
                file.name,
                quoted(name)
            ))
        })?;
        if table.len() == width + own.len() && !own.is_empty() {
            return Err(Failure::data(format!(
                "{} has no column in common with {first}; give each table a folder of its own",
                file.name
            )));
        }
    }
    Ok(table)
}

fn names_of(fields: &Fields) -> Vec<String> {
    fields.iter().map(|(name, _)| name.clone()).collect()
}
