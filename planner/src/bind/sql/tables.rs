//! Finds the tables that a query reads, so that a client knows which files a job needs before anything is planned.

use std::ops::ControlFlow;

use sqlparser::ast::{Ident, ObjectName, visit_relations};
use tenon_model::{Failure, Input, JobSpec, Operation, Result, TableSpec, loosely};

use super::parse::parse_query;

/// Leaves in `spec` one table for each that its query names. One that is named by its path has that as its label.
pub fn find_tables(spec: &mut JobSpec) -> Result<()> {
    let Operation::Sql(options) = &spec.operation else { return Ok(()) };
    let mut tables: Vec<TableSpec> = Vec::new();
    let _ = visit_relations(&parse_query(&options.query)?, |name| {
        if let Some(name) = sole_identifier(name).filter(|name| table_named(&tables, name).is_none()) {
            let by_path = is_path(name).then(|| TableSpec {
                inputs: vec![Input::Path(name.value.clone())],
                label: Some(name.value.clone()),
                reading: options.reading.clone(),
                ..TableSpec::default()
            });
            tables.extend(table_named(&spec.tables, name).map(|index| spec.tables[index].clone()).or(by_path));
        }
        ControlFlow::<()>::Continue(())
    });
    let max_rejected = spec.tables.iter().find_map(|table| table.max_rejected).or(options.max_rejected);
    let first = tables.first_mut().ok_or_else(|| {
        Failure::usage("the query reads no table; name one by a path in single quotes, or with --table NAME=PATH")
    })?;
    first.max_rejected = max_rejected;
    spec.tables = tables;
    Ok(())
}

pub fn sole_identifier(name: &ObjectName) -> Option<&Ident> {
    if let [only] = &name.0[..] { only.as_ident() } else { None }
}

pub fn is_path(name: &Ident) -> bool {
    name.quote_style == Some('\'') || name.quote_style.is_some() && name.value.contains(['.', '/'])
}

/// Only a name that is no path may differ in case.
pub fn table_named(tables: &[TableSpec], name: &Ident) -> Option<usize> {
    let find = |spelling: fn(&str) -> String| {
        tables.iter().position(|table| table.label.as_deref().map(spelling) == Some(spelling(&name.value)))
    };
    find(str::to_owned).or_else(|| find(loosely).filter(|_| !is_path(name)))
}
