//! `--partition-by`, which groups the result by the path of each row's folder.

use tenon_model::DataType::{Binary, DateTime, FixedBinary, List, Map, Number, Struct};
use tenon_model::{
    Collation, Expr, Failure, Function, NULL_FOLDER, OutputColumn, Result, TextFunction, escape_for_folder, quoted,
};

use super::catalog::Catalog;
use super::output::find_in_output;
use super::sql::functions::text_function;
use super::sql::operators::{as_text, coalesce, mismatch};
use crate::logical::KeyExpr;
use crate::syntax::OptionParser;

/// Takes the columns of `list` out of `columns`, since the folders hold their values. Returns the path of a row's folder,
/// such as `day=2024-01-05/region=north`.
pub fn take_folder_path(catalog: &Catalog, list: &str, columns: &mut Vec<OutputColumn>) -> Result<KeyExpr> {
    let refusal = |cause: &dyn std::fmt::Display| Failure::usage(format!("--partition-by {}: {cause}", quoted(list)));
    let mut places = Vec::new();
    for name in OptionParser::new(catalog.spec).column_names("--partition-by", list)? {
        let place =
            find_in_output(columns.iter().map(|column| &column.name), &name).map_err(|cause| refusal(&cause))?;
        if places.contains(&place) {
            return Err(refusal(&"it names a column twice"));
        }
        places.push(place);
    }
    let mut parts = Vec::new();
    for OutputColumn { name, expr, .. } in places.iter().map(|&place| &columns[place]) {
        if name.is_empty() || name.starts_with(['_', '.']) {
            return Err(refusal(&"readers skip folders whose names start with _ or a dot; rename the column with AS"));
        }
        if let Binary | FixedBinary(_) | List(_) | Map(_) | Struct(_) = expr.data_type() {
            return Err(refusal(&mismatch(expr, "text, a number or a date")));
        }
        let separator = if parts.is_empty() { "" } else { "/" };
        parts.push(Expr::text(format!("{separator}{}=", escape_for_folder(name))));
        let value = text_function(TextFunction::EscapeForFolder, vec![as_text(shortest_spelling(catalog, expr))]);
        parts.push(coalesce(vec![value, Expr::text(NULL_FOLDER)])?);
    }
    let mut numbers = 0..;
    columns.retain(|_| numbers.next().is_some_and(|place| !places.contains(&place)));
    if columns.is_empty() {
        return Err(refusal(&"it leaves no column for the files"));
    }
    Ok(KeyExpr { expr: text_function(TextFunction::Concat, parts), collation: Collation::Bytes })
}

/// A number or a date that was computed from text has one spelling in a folder's name, whatever the output's format. So
/// `1.50` and `1.5` share a folder.
fn shortest_spelling(catalog: &Catalog, expr: &Expr) -> Expr {
    match expr {
        Expr::Cast(computed, data_type)
            if matches!(computed.data_type(), Number | DateTime) && *data_type == catalog.fixed_type(computed) =>
        {
            shortest_spelling(catalog, computed)
        }
        _ if expr.data_type() == Number => expr.clone().call(Function::Number { decimal_mark: b'.' }),
        _ => expr.clone(),
    }
}
