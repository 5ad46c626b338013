//! An output row as a list of fragments: its cells, and the fixed bytes between them.

use tenon_model::{CellFormat, Encoding, Failure, Field, Fragment, OutputFile, PART_SEPARATOR, Result, quoted};
use tenon_scalar::{Buffer, Value};

use crate::logical::KeyExpr;

pub fn row_fragments(output: &OutputFile) -> Field {
    let format = output.format.cell_format();
    let is_passed_through = |index: usize| output.format.passed_through().get(index).is_some_and(Option::is_some);

    let mut row = Field::new();
    for (index, column) in output.columns.iter().enumerate().filter(|(index, _)| !is_passed_through(*index)) {
        match &format {
            CellFormat::Delimited(dialect) if index > 0 => {
                row.push(Fragment::Literal(dialect.delimiter.clone().into()))
            }
            CellFormat::Json => {
                let name = render(Some(&column.name), &format, "").unwrap_or_default();
                row.push(Fragment::Literal([if index > 0 { b"," } else { b"{" }, name.as_slice(), b":"].concat()));
            }
            _ => {}
        }
        row.push(Fragment::Value(column.expr.clone(), Encoding::Cell(format.clone())));
    }
    match format {
        _ if row.is_empty() => {}
        CellFormat::Delimited(_) => row.push(Fragment::Literal(b"\n".to_vec())),
        CellFormat::Json => row.push(Fragment::Literal(b"}\n".to_vec())),
        CellFormat::Binary | CellFormat::Escaped => {}
    }
    row
}

/// Fixed text, or null, as a cell. `what` names it in an error.
pub fn render(value: Option<&str>, format: &CellFormat, what: &str) -> Result<Vec<u8>> {
    let mut cell = Buffer::default();
    if value.map_or(Value::Null, |text| Value::Text(text.as_bytes().into())).write(format, &mut cell) {
        return Ok(cell.into_vec());
    }
    let value = quoted(value.unwrap_or_default());
    Err(Failure::data(format!("the output cannot hold {what} {value}; use --output-quote '\"' or --output-format csv")))
}

/// The parts of a compound key, with their separators.
pub fn key_fragments<'a>(parts: impl IntoIterator<Item = &'a KeyExpr>) -> Field {
    parts.into_iter().flat_map(|part| [Fragment::Literal(vec![PART_SEPARATOR]), part.fragment()]).skip(1).collect()
}
