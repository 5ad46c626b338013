//! The columns of Parquet files, and of the `key=value` folders that they lie in.

use std::sync::Arc;

use tenon_model::{Failure, FileFormat, InputFile, Packing, Result, StoredFile, counted, printable, quoted};

use super::columns::align;
use super::{Columns, Inspected, Inspection, TableFormat, partitions};
use crate::format::parquet::{ColumnType, ParquetFile};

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

        files.push(Arc::new(InputFile {
            index,
            stored: stored.clone(),
            format: FileFormat::Parquet,
            constants: finding.constants,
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
    let mut constants = Vec::new();
    for (name, value) in partitions::of_file(stored) {
        if !names.contains(&name) {
            names.push(name);
            types.push(ColumnType::text());
            constants.push(value);
        }
    }
    Ok(Finding { names, types, constants })
}
