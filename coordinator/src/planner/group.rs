//! Plans a group. Its partitioner, its sort order and its grouping all come from the same key, so they agree.

use std::sync::Arc;

use tenon_formats::{ColumnType, TableFormat};
use tenon_model::{
    Aggregate, Cast, ColumnRef, Derivation, Distribution, Failure, Form, Format, GroupOptions, JobSpec, KeySpec, Mode,
    Operator, PART_SEPARATOR, Part, Reduction, Result, Role, Scan, Sort, StageGraph, StageSink, StageSource,
};

use super::columns::OutputColumn;
use super::graph_builder::{GraphBuilder, OpenStage};
use super::keys::{finish_key_term, key_part, share_type};
use super::outputs::{Shape, Shapes};
use super::recipes::{Atom, Needs, Product, Recipe, SORT_INPUT, segment, sort_by_order, template_of_left};
use super::syntax::{Call, Expression, Function, Ordering, Syntax};
use super::tables::{Column, Tables, Term};

pub struct GroupPlanner<'a> {
    tables: &'a Tables<'a>,
    options: &'a GroupOptions,
    /// For each input, the parts of its key.
    keys: Vec<Vec<Term>>,
    /// For each input, the order inside a group.
    orders: Vec<Recipe>,
    calls: Vec<Call>,
    pub shapes: Shapes,
}

pub struct GroupPlan {
    /// One for each input.
    pub scans: Vec<Scan>,
    pub sort: Sort,
    pub combine: Option<Operator>,
    /// Partitions are ranges of the order, and not hashes of the key.
    pub in_ranges: bool,
    /// The groups give records, which a second pass sorts.
    pub sorted_again: bool,
}

impl<'a> GroupPlanner<'a> {
    pub fn check(spec: &JobSpec, options: &GroupOptions) -> Result<()> {
        let reductions = [options.head.is_some(), options.aggregates.is_some(), options.reducer.is_some()];
        let has_format = spec.writing.format.is_some() || spec.writing.delimiter.is_some();
        let refusal = match reductions.iter().filter(|&&given| given).count() {
            2.. => "give only one of --head, --agg and --reducer",
            _ if options.head == Some(0) => "--head must be at least 1",
            count if options.keys.on.is_empty() && (count > 0 || spec.order_by.is_none()) => {
                "--by is needed, unless the rows are only sorted by --order-by"
            }
            _ if options.reducer.is_none() && spec.tables.len() > 1 => "only a reducer can take several tables",
            _ if options.reducer.is_some() && (spec.order_by.is_some() || has_format || spec.mode == Mode::DryRun) => {
                "the output of --reducer is whatever it prints, so --order-by, --output-format, --output-delimiter and --dry-run do not apply"
            }
            _ => return Self::key_columns(spec, options).map(drop),
        };
        Err(Failure::usage(refusal))
    }

    pub fn key_columns(spec: &JobSpec, options: &GroupOptions) -> Result<Vec<Vec<ColumnRef>>> {
        let (option, text) = if options.keys.on.is_empty() {
            ("--order-by", spec.order_by.as_deref())
        } else {
            ("--by", Some(options.keys.on.as_str()))
        };
        let parts = per_input(&Syntax::new(spec), option, text, spec.tables.len())?;
        Ok((0..spec.tables.len())
            .map(|input| parts.iter().map(|part| part.expressions[input].column.clone()).collect())
            .collect())
    }

    pub fn new(tables: &'a Tables<'a>, options: &'a GroupOptions) -> Result<Self> {
        let (spec, inputs) = (tables.spec, tables.inspected.len());
        let parts =
            per_input(&tables.syntax, "--by", Some(options.keys.on.as_str()).filter(|by| !by.is_empty()), inputs)?;
        let orderings = per_input(&tables.syntax, "--sort-by", options.sort_by.as_deref(), inputs)?;
        let key_term = |input: usize, part: &Ordering| {
            let mut term = tables.term(input, &part.expressions[input])?;
            finish_key_term(&mut term, &options.keys, tables).map(|()| term)
        };
        let order_atom = |input: usize, ordering: &Ordering| {
            Ok(Atom::ordered(&tables.term(input, &ordering.expressions[input])?, ordering))
        };
        let mut planner = GroupPlanner {
            tables,
            options,
            keys: (0..inputs)
                .map(|input| parts.iter().map(|part| key_term(input, part)).collect())
                .collect::<Result<_>>()?,
            orders: (0..inputs)
                .map(|input| orderings.iter().map(|ordering| order_atom(input, ordering)).collect())
                .collect::<Result<_>>()?,
            calls: options.aggregates.as_deref().map_or(Ok(Vec::new()), |text| tables.syntax.calls(text))?,
            shapes: Shapes::default(),
        };
        let name = spec.outputs[&Role::Rows].name();
        let shape = match options.reducer {
            Some(_) if Format::of_file(name) == Some(Format::Parquet) => {
                return Err(Failure::usage("a reducer prints text, which cannot be Parquet"));
            }
            Some(_) => Shape::lines(name, "txt", &spec.writing, Vec::new())?,
            None => {
                Shape::new(name, &tables.inspected[0].format, &spec.writing, planner.columns()?, tables.has_names(0))?
            }
        };
        planner.shapes.0.insert(Role::Rows, shape);
        Ok(planner)
    }

    /// The input's own, or for a fold those of its results: the parts of the key, then the aggregates.
    fn columns(&self) -> Result<Vec<OutputColumn>> {
        if self.calls.is_empty() {
            return Ok(OutputColumn::all_of(self.tables, 0));
        }
        let mut named: Vec<(String, bool)> =
            self.keys[0].iter().map(|term| (self.tables.name_of(term.column), false)).collect();
        for Call { function, name, argument, label } in &self.calls {
            let column = argument
                .as_ref()
                .map(|argument| self.tables.term(0, argument))
                .transpose()?
                .map(|term| self.tables.name_of(term.column));
            let usual = column.map_or_else(|| name.clone(), |column| format!("{name}_{column}"));
            named.push((label.clone().unwrap_or(usual), matches!(function, Function::Count | Function::CountDistinct)));
        }
        let columns = named.into_iter().enumerate().map(|(index, (name, is_count))| {
            let mut column = OutputColumn::new(
                Some(Column { table: 0, index }),
                name,
                if is_count { ColumnType::int64() } else { ColumnType::text() },
            );
            column.cast = if is_count { Cast::ToInt64 } else { Cast::None };
            column
        });
        Ok(columns.collect())
    }

    pub fn graph(&self) -> Result<StageGraph> {
        let GroupPlan { scans, mut sort, combine, in_ranges, sorted_again } = self.plan()?;
        let mut builder = GraphBuilder::default();
        let open = scans.into_iter().map(|scan| {
            let operators = [Operator::CountRows(scan.table)].into_iter().chain(combine.clone()).collect();
            OpenStage { source: StageSource::Scan(scan), operators }
        });
        let inputs = builder.close(open, StageSink::Shuffle(None));
        if in_ranges {
            sort.distribution = Distribution::ByRange { sample: None };
        }
        let sink = StageSink::Write(if sorted_again { SORT_INPUT } else { Role::Rows });
        builder.close([StageSource::Sort { sort: Arc::new(sort), inputs }.into()], sink);
        if sorted_again {
            sort_by_order(&mut builder);
        }
        Ok(builder.graph)
    }

    fn plan(&self) -> Result<GroupPlan> {
        let shape = &self.shapes.0[&Role::Rows];
        let order_by = self
            .tables
            .spec
            .order_by
            .as_deref()
            .filter(|_| self.tables.spec.mode != Mode::DryRun || self.keys[0].is_empty());
        let orderings = order_by.map_or(Ok(Vec::new()), |text| self.tables.syntax.orderings("--order-by", text))?;
        let total_order = orderings.iter().map(|ordering| {
            let Expression { column, rules, .. } = &ordering.expressions[0];
            let column =
                OutputColumn::find(&shape.columns, column, "--order-by")?.source.expect("a group has no indicator");
            Ok(Atom::ordered(&Term { column, rules: rules.clone() }, ordering))
        });
        let total_order: Recipe = total_order.collect::<Result<_>>()?;
        match &self.options.reducer {
            Some(command) => Ok(self.plan_pipe(command)),
            None if self.calls.is_empty() => Ok(self.plan_rows(total_order, shape.row(&[]))),
            None => self.plan_fold(total_order, shape.row(&[])),
        }
    }

    /// The order of an input's rows within their group. Ties keep input order.
    fn order_in_group(&self, input: usize) -> Recipe {
        let number = (self.keys.len() > 1).then(|| Atom::Literal(vec![input as u8]));
        self.orders[input].iter().cloned().chain(number).chain([Atom::Of(input, Part::Position)]).collect()
    }

    fn keyed(&self, input: usize, order: Recipe) -> Recipe {
        std::iter::once(Atom::Of(input, Part::Key)).chain(order).collect()
    }

    fn scan(&self, input: usize, segments: Vec<tenon_model::Segment>) -> Scan {
        let parts = self.keys[input].iter().map(|term| key_part(term, false)).collect();
        self.tables.scan(input, KeySpec { parts, nulls_equal: true }, segments)
    }

    fn plan_rows(&self, total_order: Recipe, row: Recipe) -> GroupPlan {
        let mut needs = Needs::new(matches!(self.tables.inspected[0].format, TableFormat::Delimited(_)));
        let (in_ranges, sorted_again) = (
            !total_order.is_empty() && self.options.head.is_none(),
            !total_order.is_empty() && self.options.head.is_some(),
        );
        let stable_order = [total_order, self.order_in_group(0)].concat();
        needs.field(if in_ranges { stable_order.clone() } else { self.keyed(0, self.order_in_group(0)) });
        let product = if sorted_again { Product::to_sort(stable_order, row) } else { Product::row(Role::Rows, row) };
        let template = template_of_left(&product, &mut needs);
        let scan = self.scan(0, needs.segments());
        let sort = Sort {
            distribution: Distribution::ByKey,
            fields: scan.fields(),
            reduction: Reduction::Limit(self.options.head),
            results: Scan::default(),
            template,
        };
        GroupPlan {
            scans: vec![scan],
            sort,
            combine: self.options.head.map(Operator::PartialLimit),
            in_ranges,
            sorted_again,
        }
    }

    fn plan_fold(&self, total_order: Recipe, row: Recipe) -> Result<GroupPlan> {
        let (aggregates, fields): (Vec<Aggregate>, Vec<Recipe>) =
            self.calls.iter().map(|call| self.aggregate(call)).collect::<Result<_>>()?;
        let combines = aggregates.iter().all(|aggregate| aggregate.combines());
        let order = match aggregates.contains(&Aggregate::Collect) {
            // A combiner makes the order itself, once for each group instead of each row.
            _ if combines => Vec::new(),
            true => self.keyed(0, self.order_in_group(0)),
            false => self.keyed(0, Vec::new()),
        };
        let scan = self.scan(0, std::iter::once(&order).chain(&fields).map(|recipe| segment(recipe)).collect());

        let (key_parts, sorted_again) = (self.keys[0].len(), !total_order.is_empty());
        let by_key = (0..key_parts).map(|column| {
            Atom::Of(
                0,
                Part::Derived {
                    column,
                    rules: vec![tenon_model::Rule::Text],
                    into: Derivation::Order { descending: false },
                },
            )
        });
        let product = if sorted_again {
            Product::to_sort(total_order.into_iter().chain(by_key).collect(), row)
        } else {
            Product::row(Role::Rows, row)
        };
        let mut needs = Needs::default();
        let template = template_of_left(&product, &mut needs);
        let results = Scan { width: key_parts + aggregates.len(), segments: needs.segments(), ..Scan::default() };
        let combine = combines.then(|| Operator::PartialAggregate(aggregates.clone()));
        let sort = Sort {
            distribution: Distribution::ByKey,
            fields: scan.fields(),
            reduction: Reduction::Fold(aggregates),
            results,
            template,
        };
        Ok(GroupPlan { scans: vec![scan], sort, combine, in_ranges: false, sorted_again })
    }

    /// An aggregate, and the field that it is made from.
    fn aggregate(&self, call: &Call) -> Result<(Aggregate, Recipe)> {
        let Some(term) = call.argument.as_ref().map(|argument| self.tables.term(0, argument)).transpose()? else {
            return Ok((Aggregate::Count, Vec::new()));
        };
        let of = |into| Atom::derived(&term, into);
        let ranked = |rank: Recipe, value: Recipe| [rank, vec![Atom::Literal(vec![PART_SEPARATOR])], value].concat();
        // The rules say how values compare, and the winner comes out as it went in.
        let as_it_is = Atom::derived(&Term { rules: Vec::new(), ..term.clone() }, Derivation::Value);
        let value = || if term.rules.is_empty() { as_it_is.clone() } else { of(Derivation::Text) };
        let by_value = || {
            ranked(
                vec![of(Derivation::Order { descending: false })],
                [as_it_is.clone()]
                    .into_iter()
                    .chain((!term.rules.is_empty()).then(|| of(Derivation::Presence)))
                    .collect(),
            )
        };
        let by_place = || ranked(self.order_in_group(0), vec![value()]);
        Ok(match call.function {
            Function::Count => (Aggregate::Count, vec![of(Derivation::Presence)]),
            Function::Sum => (Aggregate::Sum, vec![of(Derivation::Sum)]),
            Function::Mean => (Aggregate::Mean, vec![of(Derivation::Sum)]),
            Function::Min => (Aggregate::Lowest, by_value()),
            Function::Max => (Aggregate::Highest, by_value()),
            Function::First => (Aggregate::Lowest, by_place()),
            Function::Last => (Aggregate::Highest, by_place()),
            Function::CountDistinct => (Aggregate::CountDistinct, vec![of(Derivation::Text)]),
            Function::Collect => (Aggregate::Collect, vec![value()]),
        })
    }

    fn plan_pipe(&self, command: &str) -> GroupPlan {
        let scan = |input: usize| {
            let cells = (0..self.tables.inspected[input].columns.width)
                .flat_map(|column| [Part::Literal(b"\t".to_vec()), Part::Cell { column, form: Form::Escaped }]);
            let line = [Part::Literal((input + 1).to_string().into_bytes())]
                .into_iter()
                .chain(cells)
                .chain([Part::Literal(b"\n".to_vec())]);
            self.scan(input, vec![segment(&self.keyed(input, self.order_in_group(input))), line.collect()])
        };
        let template = template_of_left(&Product::row(Role::Rows, Vec::new()), &mut Needs::default());
        let sort = Sort {
            distribution: Distribution::ByKey,
            fields: 3,
            reduction: Reduction::Pipe(command.to_owned()),
            results: Scan::default(),
            template,
        };
        GroupPlan {
            scans: (0..self.keys.len()).map(scan).collect(),
            sort,
            combine: None,
            in_ranges: false,
            sorted_again: false,
        }
    }
}

/// Items such as `4=1`, with one expression for each input. A lone one stands for all.
fn per_input(syntax: &Syntax, option: &'static str, text: Option<&str>, inputs: usize) -> Result<Vec<Ordering>> {
    let mut items = text.map_or(Ok(Vec::new()), |text| syntax.orderings(option, text))?;
    for Ordering { expressions, .. } in &mut items {
        if ![1, inputs].contains(&expressions.len()) {
            return Err(Failure::usage(format!(
                "{option}: = gives each input of a --reducer its own column, and there are {inputs}"
            )));
        }
        expressions.resize(inputs, expressions[0].clone());
        share_type(&mut expressions.iter_mut().collect::<Vec<_>>());
    }
    Ok(items)
}
