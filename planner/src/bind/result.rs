//! The top of every plan: its order, its limit, and the file that it writes.

use tenon_model::{
    ColumnName, DataType, Expr, Failure, Format, How, Mode, Operation, OutputFile, Result, Role, RowRange, SinkFormat,
    TableFormat, WriteOptions,
};

use super::catalog::{Catalog, in_table};
use super::options::OptionBinder;
use super::output::{STANDARD_OUTPUT, choose_format, output_column, output_file};
use super::partition_by::take_folder_path;
use crate::logical::{LogicalPlan, SortKey};

#[derive(Clone)]
pub struct ResultColumn {
    pub name: String,
    /// What other expressions read, and what the output shows.
    pub value: Expr,
    pub shown: Expr,
}

impl ResultColumn {
    pub fn computed(catalog: &Catalog, name: String, value: Expr, format: &SinkFormat) -> Self {
        let input_column = value.columns().first().and_then(|column| Some((column.origin?, column.table)));
        let shown = match input_column {
            Some((column, table)) if in_table(&catalog.value(column), table) == value => {
                in_table(&catalog.shown(column, &format.cell_format()), table)
            }
            _ if format.is_parquet() && matches!(value.data_type(), DataType::Number | DataType::DateTime) => {
                value.clone().cast(catalog.fixed_type(&value))
            }
            _ => value.clone(),
        };
        ResultColumn { name, value, shown }
    }

    pub fn named_value(&self) -> (String, Expr) {
        (self.name.clone(), self.value.clone())
    }
}

/// That of the first table, unless the options or the output's name say otherwise. A look at Parquet gives text.
pub fn result_format(catalog: &Catalog) -> Result<SinkFormat> {
    let (spec, first) = (catalog.spec, &catalog.tables[0].format);
    let name = spec.outputs[&Role::Rows].name();
    let is_look = match &spec.operation {
        Operation::Sql(_) => true,
        Operation::Group(options) => options.only_selects(),
        Operation::Join(_) => false,
    };
    let as_text = is_look
        && name == STANDARD_OUTPUT
        && matches!(first, TableFormat::Parquet { .. })
        && spec.writing.delimiter.is_none();
    choose_format(
        name,
        first,
        &WriteOptions { format: spec.writing.format.or(as_text.then_some(Format::Csv)), ..spec.writing.clone() },
    )
}

/// Sorts a plan, applies `--limit` and `--partition-by`, and writes it. Ties keep the order of the inputs.
pub fn write_in_order(
    catalog: &Catalog,
    plan: LogicalPlan,
    keys: Vec<SortKey>,
    restores_order: bool,
    mut output: OutputFile,
) -> Result<LogicalPlan> {
    let spec = catalog.spec;
    let mut folder = None;
    if let Some(list) = &spec.writing.partition_by {
        folder = Some(take_folder_path(catalog, list, &mut output.columns)?).filter(|_| spec.mode != Mode::DryRun);
        output = output_file(&output.name, output.format, output.columns, &spec.writing, has_names(catalog))?;
        output.is_partitioned = folder.is_some();
    }
    let mut plan = match spec.limit {
        Some(count) => plan.group(Vec::new(), keys.clone(), RowRange::first(Some(count)), None),
        None if spec.mode == Mode::DryRun || folder.is_some() || keys.is_empty() && !restores_order => plan,
        None => LogicalPlan::Sort { input: Box::new(plan), keys: keys.clone() },
    };
    if let Some(path) = folder {
        plan = plan.group(vec![path], keys, RowRange::default(), None);
    }
    Ok(LogicalPlan::Write { input: Box::new(plan), output })
}

pub fn has_names(catalog: &Catalog) -> bool {
    (0..catalog.tables.len()).any(|table| catalog.has_names(table))
}

pub fn write_result(
    catalog: &Catalog,
    plan: LogicalPlan,
    columns: Vec<ResultColumn>,
    keys: Vec<SortKey>,
    format: SinkFormat,
) -> Result<LogicalPlan> {
    let keeps_nulls_out = plan.joins().all(|join| matches!(join.kind, How::Inner | How::Semi | How::Anti))
        && !plan.nodes().iter().any(|node| matches!(node, LogicalPlan::Aggregate { .. }));
    let mut columns = Vec::from_iter(columns.into_iter().map(|column| output_column(column.name, column.shown)));
    columns.iter_mut().for_each(|column| column.adds_nulls |= !keeps_nulls_out);
    let spec = catalog.spec;
    let output = output_file(spec.outputs[&Role::Rows].name(), format, columns, &spec.writing, has_names(catalog))?;
    write_in_order(catalog, plan, keys, false, output)
}

/// `--order-by` takes the place of the query's own order.
pub fn write_query_result(
    catalog: &Catalog,
    plan: LogicalPlan,
    columns: Vec<ResultColumn>,
    order: Vec<SortKey>,
    format: SinkFormat,
) -> Result<LogicalPlan> {
    let no_input = |_, column: &ColumnName| Err(Failure::usage(format!("the output has no column {column}")));
    let mut binder = OptionBinder::new(catalog, &no_input);
    binder.outputs.push(columns.iter().map(ResultColumn::named_value).collect());
    let keys = binder.sort_keys("--order-by", catalog.spec.order_by.as_deref())?;
    write_result(catalog, plan, columns, if keys.is_empty() { order } else { keys }, format)
}
