//! The expressions in options. Each item of an option is in one of the short forms of `syntax`, or else is SQL.
//!
//! The short form comes first, because its bare names can hold anything: `unit-price` is a subtraction only if no column
//! has that name.

use sqlparser::ast::{self, Ident, OrderByExpr};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use tenon_model::{ColumnName, Expr, Failure, Result, quoted};

use super::aggregates::Aggregator;
use super::catalog::Catalog;
use super::collation::sort_key;
use super::keys::per_input;
use super::output::find_in_output;
use super::sql::expr::{Context, ExprBinder, sort_keys};
use super::sql::parse::parse;
use crate::logical::SortKey;
use crate::syntax::{AggregateFunction, WrittenExpr, WrittenOrder, split_items, split_label, wrap};

/// Finds a column by its name or position, and by its table if that is given.
pub type ColumnFinder<'a> = &'a dyn Fn(Option<usize>, &ColumnName) -> Result<Expr>;

pub struct OptionBinder<'a> {
    pub catalog: &'a Catalog<'a>,
    pub inputs: ColumnFinder<'a>,
    /// Lists of columns that a name means before those of the inputs, except in an aggregate. The last list comes first.
    pub outputs: Vec<Vec<(String, Expr)>>,
    pub aggregator: Option<Aggregator<'a>>,
}

/// An expression with the name that `AS` or a colon has given it, or else with its own text.
pub struct Labelled {
    pub name: String,
    pub expr: Expr,
}

impl<'a> OptionBinder<'a> {
    pub fn new(catalog: &'a Catalog<'a>, inputs: ColumnFinder<'a>) -> Self {
        OptionBinder { catalog, inputs, outputs: Vec::new(), aggregator: None }
    }

    pub fn find(&self, table: Option<usize>, column: &ColumnName) -> Result<Expr> {
        let in_list = |list: &Vec<(String, Expr)>| {
            find_in_output(list.iter().map(|(name, _)| name), column).map(|index| list[index].1.clone())
        };
        let mut failure = None;
        for list in self.outputs.iter().rev().filter(|_| table.is_none()) {
            match in_list(list) {
                Ok(found) => return Ok(found),
                Err(own) if column.position.is_some() => return Err(own),
                Err(own) => failure = Some(own),
            }
        }
        (self.inputs)(table, column).map_err(|own| failure.unwrap_or(own))
    }

    pub fn short(&self, written: &WrittenExpr) -> Result<Expr> {
        Ok(wrap(self.find(written.table, &written.column)?, &written.wrappers))
    }

    /// Binds each item of an option's text by `short`, or else as SQL by `long`.
    pub fn items<T>(
        &mut self,
        option: &str,
        text: &str,
        short: impl Fn(&mut Self, &str) -> Result<Vec<T>>,
        long: impl Fn(&mut Self, &str) -> Option<Result<Vec<T>>>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for item in split_items(text) {
            all.extend(short(self, item).or_else(|failure| match long(self, item) {
                Some(bound) => bound.map_err(|own| in_option(option, item, own)),
                None => Err(failure),
            })?);
        }
        Ok(all)
    }

    /// `None` if the item is not meant as SQL.
    pub fn labelled(&mut self, item: &str) -> Option<Result<Labelled>> {
        let (text, label) = split_label(item);
        let with_alias = |parser: &mut Parser<'static>| {
            Ok((
                parser.parse_expr()?,
                parser.parse_keyword(Keyword::AS).then(|| parser.parse_identifier()).transpose()?,
            ))
        };
        let (written, alias) = match parse(text, with_alias) {
            Ok(parsed) => parsed,
            Err(failure) => return has_operator(text).then_some(Err(failure)),
        };
        if is_simple(&written) && alias.is_none() && label.is_none() {
            return None;
        }
        let name = label.or(alias.map(|alias| alias.value));
        let bound = self.bind_unless_positions(&written)?;
        let last_name = if let ast::Expr::CompoundIdentifier(names) = &written { names.last() } else { None };
        let name = name.unwrap_or_else(|| last_name.map_or(text.trim(), |name| &name.value).to_owned());
        Some(bound.map(|expr| Labelled { name, expr }))
    }

    /// A call without a column, such as `trim(9)`, is a short form with a wrong position and not a constant.
    fn bind_unless_positions(&mut self, written: &ast::Expr) -> Option<Result<Expr>> {
        let is_call = matches!(written, ast::Expr::Function(_) | ast::Expr::Substring { .. } | ast::Expr::Trim { .. });
        let has_position = is_call
            && written.to_string().split('(').skip(1).any(|inner| inner.starts_with(|own: char| own.is_ascii_digit()));
        let mut has_name = false;
        let _ = ast::visit_expressions(written, |part| {
            has_name |= matches!(part, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_));
            std::ops::ControlFlow::<()>::Continue(())
        });
        (has_name || !has_position).then(|| ExprBinder::new(self).bind(written))
    }

    /// `price:desc, qty * price desc nulls first`.
    pub fn sort_keys(&mut self, option: &'static str, text: Option<&str>) -> Result<Vec<SortKey>> {
        let short = |binder: &mut Self, item: &str| {
            let orders = per_input(&binder.catalog.syntax, option, Some(item), 1)?;
            let key = |order: &WrittenOrder| Ok(sort_key(binder.short(&order.expressions[0])?, order.descending));
            orders
                .iter()
                .map(key)
                .collect::<Result<_>>()
                .map_err(|failure: Failure| Failure::usage(format!("{option}: {failure}")))
        };
        let long = |binder: &mut Self, item: &str| {
            let (text, direction) = split_label(item);
            let written: OrderByExpr =
                match parse(&format!("{text} {}", direction.unwrap_or_default()), Parser::parse_order_by_expr) {
                    Ok(written) => written,
                    Err(failure) => return has_operator(text).then_some(Err(failure)),
                };
            if let ast::Expr::Value(position) = &written.expr {
                let name = position.to_string();
                let column = ColumnName { position: Some(name.parse::<usize>().ok()?.checked_sub(1)?), name };
                return Some(binder.find(None, &column).and_then(|value| sort_keys(value, &written)));
            }
            let is_short = is_simple(&written.expr) && written.expr.to_string() == text.trim();
            Some(
                binder
                    .bind_unless_positions(&written.expr)
                    .filter(|_| !is_short)?
                    .and_then(|value| sort_keys(value, &written)),
            )
        };
        text.map_or(Ok(Vec::new()), |text| self.items(option, text, short, long))
    }
}

pub fn in_option(option: &str, text: &str, failure: Failure) -> Failure {
    Failure::usage(format!("{option} {}: {failure}", quoted(text.trim())))
}

/// A lone name or number, which is always a short form.
pub fn is_simple(written: &ast::Expr) -> bool {
    matches!(written, ast::Expr::Identifier(_) | ast::Expr::Value(_))
}

/// Whether text that is no SQL was probably meant to be.
fn has_operator(text: &str) -> bool {
    text.contains(['+', '*', '/', '|', '<', '>']) && !text.contains('\'')
        || text.trim_start().to_ascii_lowercase().starts_with("case ")
}

impl Context for OptionBinder<'_> {
    fn column(&mut self, names: &[Ident], is_aggregated: bool) -> Result<(Expr, usize)> {
        let table = self.catalog.syntax.table_named(&names[0].value).filter(|_| names.len() > 1);
        let own = &names[usize::from(table.is_some())..];
        // A column's own name may hold a dot.
        let find = |count: usize| {
            let name = Vec::from_iter(own[..count].iter().map(|name| name.value.as_str())).join(".");
            let column = ColumnName { name, position: None };
            let found = if is_aggregated { (self.inputs)(table, &column) } else { self.find(table, &column) };
            found.map(|expr| (expr, names.len() - own.len() + count))
        };
        find(own.len()).or_else(|failure| find(1).map_err(|_| failure))
    }

    fn aggregate(&mut self, function: AggregateFunction, arguments: Vec<Expr>, name: String) -> Result<Expr> {
        let misplaced =
            || Failure::usage(format!("{name} is an aggregate, which needs --agg; use --having to test it"));
        self.aggregator.as_mut().ok_or_else(misplaced)?.call(function, arguments, name.clone())
    }
}
