//! The columns of Parquet files, and of the `key=value` folders that they lie in.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tenon_model::{Failure, FileFormat, InputFile, Packing, Result, StoredFile, counted, printable, quoted};

use super::columns::align;
use super::{Columns, Inspected, Inspection, TableFormat};
use crate::format::parquet::{ColumnType, ParquetFile};

const HIVE_NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

struct Finding {
    names: Vec<String>,
    types: Vec<ColumnType>,
    constants: Vec<Option<String>>,
}

pub fn inspect(asked: Inspection) -> Result<Inspected> {
    let findings = asked.crew.map(asked.files, |stored| examine(asked, stored))?;
    let (first_name, names, mut types) = (&asked.files[0].name, findings[0].names.clone(), findings[0].types.clone());
    let mut files = Vec::new();
    for (index, (stored, finding)) in asked.files.iter().zip(findings).enumerate() {
        let differs = |how: String| {
            Failure::data(format!(
                "compared with {first_name}, {} {how}; a table's files must have the same columns",
                stored.name
            ))
        };
        let field_order = align(&finding.names, &names).map_err(differs)?;
        for (column, kind) in types.iter_mut().enumerate() {
            let own = &finding.types[field_order.as_ref().map_or(column, |order| order[column])];
            if !kind.absorb(own) {
                return Err(differs(format!("has {} as {own}, not {kind}", quoted(&names[column]))));
            }
        }
        let format = FileFormat::Parquet(finding.constants);
        files.push(Arc::new(InputFile {
            index,
            stored: stored.clone(),
            format,
            packing: Packing::default(),
            rows_start: 0,
            field_order,
        }));
    }
    Ok(Inspected {
        summary: Inspection::summary(
            &asked.files[0],
            files.len(),
            &["Parquet".to_owned(), counted(names.len() as u64, "column")],
        ),
        files,
        columns: Columns { width: names.len(), names: Some(names) },
        format: TableFormat::Parquet(types),
        name: printable(first_name),
    })
}

fn examine(asked: Inspection, stored: &StoredFile) -> Result<Finding> {
    let (mut names, mut types): (Vec<_>, Vec<_>) =
        ColumnType::of_file(&ParquetFile::open(asked.store, stored)?).into_iter().unzip();
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from);
    let mut folders: Vec<_> =
        stored.name.rsplit(['/', ':']).skip(1).map_while(|folder| folder.split_once('=')).collect();
    let mut constants = Vec::new();
    while let Some((name, value)) = folders.pop() {
        if !names.contains(&decoded(name)) {
            names.push(decoded(name));
            types.push(ColumnType::text());
            constants.push((value != HIVE_NULL_FOLDER).then(|| decoded(value)));
        }
    }
    Ok(Finding { names, types, constants })
}
