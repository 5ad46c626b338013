//! Plans as values and as snapshots. The tables exist only as schemas and sizes, so no file is read.

use tenon_model::{
    Budget, Capacity, CellFormat, Collation, ColumnRef, DataType, Dialect, Domain, Encoding, Estimate, Expr,
    FileSource, Fragment, GroupOptions, How, JobSpec, JoinOptions, JoinSpec, KeyOptions, Operation, Output, Pattern,
    Placeholder, Projection, Result, Role, Sample, SampleSize, Schema, Side, SinkFormat, SqlOptions, StageSink,
    StageSource, Strategy, TableFormat, TableInfo, TableSpec, stage_tree,
};

use crate::explain::Explainer;
use crate::logical::LogicalPlan;
use crate::plan::{PhysicalPlan, bind, plan_stages};
use crate::rules::choose_strategies::StrategyContext;
use crate::statistics::Statistics;

const MIB: u64 = 1 << 20;

/// The size of each table in MiB. Every sample is empty.
struct Sizes([u64; 3]);

impl Statistics for Sizes {
    fn estimate(&self, source: &FileSource) -> Estimate {
        let bytes = self.0[source.scan().table] * MIB;
        Estimate { stored_bytes: bytes, rows: bytes / 100, filtered_rows: 0, record_bytes: bytes, table_bytes: bytes }
    }

    fn sample(&self, _: &FileSource, _: SampleSize, _: usize, _: &mut (dyn FnMut(&[u8]) + Send)) -> Sample {
        Sample::default()
    }
}

fn csv(name: &str, columns: &str) -> TableInfo {
    let names: Vec<String> = columns.split(',').map(str::to_owned).collect();
    let format = TableFormat::Delimited(Dialect::with_delimiter(","));
    TableInfo { name: name.to_owned(), schema: Schema::of_text(names.len(), Some(names)), format }
}

fn parquet(name: &str, columns: &[(&str, &str)]) -> TableInfo {
    let (names, types) =
        columns.iter().map(|(name, data_type)| (name.to_string(), data_type.parse::<DataType>().unwrap())).unzip();
    let format = TableFormat::Parquet { copyable_columns: columns.len() };
    TableInfo { name: name.to_owned(), schema: Schema { names: Some(names), types }, format }
}

struct Case {
    spec: JobSpec,
    tables: Vec<TableInfo>,
    sizes: Sizes,
    capacity: Capacity,
}

impl Case {
    fn new(tables: Vec<TableInfo>, operation: Operation, output: &str) -> Case {
        let outputs = [(Role::Rows, Output::Path(output.to_owned()))].into();
        let spec =
            JobSpec { tables: vec![TableSpec::default(); tables.len()], operation, outputs, ..JobSpec::default() };
        Case {
            spec,
            tables,
            sizes: Sizes([1000, 1, 1]),
            capacity: Capacity { workers: 1, budget: Budget::new(512 * MIB, 2) },
        }
    }

    fn join(tables: Vec<TableInfo>, joins: &[(&str, How)], output: &str) -> Case {
        let join = |&(on, how): &(&str, How)| JoinSpec { keys: keys(on), how, ..JoinSpec::default() };
        Case::new(
            tables,
            Operation::Join(JoinOptions { joins: joins.iter().map(join).collect(), ..JoinOptions::default() }),
            output,
        )
    }

    fn shop(how: How) -> Case {
        Case::join(
            vec![csv("orders.csv", "order,product,qty"), csv("products.csv", "id,name,price")],
            &[("product=id", how)],
            "out.csv",
        )
    }

    fn query(query: &str) -> Case {
        let tables = vec![csv("facts", "k,j,x"), csv("dim", "k,name"), csv("other", "j,kind")];
        let mut case = Case::new(
            tables,
            Operation::Sql(SqlOptions { query: query.to_owned(), ..SqlOptions::default() }),
            "out.csv",
        );
        case.spec.tables.iter_mut().zip(&case.tables).for_each(|(spec, table)| spec.label = Some(table.name.clone()));
        case
    }

    /// The steps of the stage that scans the facts.
    fn main_pipeline(&self) -> Vec<String> {
        let explainer =
            Explainer { spec: &self.spec, table_names: self.tables.iter().map(|table| table.name.as_str()).collect() };
        let stages = explainer.summaries(&self.physical().graph);
        stages.into_iter().map(|stage| stage.steps).find(|steps| steps[0].starts_with("Scan: facts")).unwrap()
    }

    fn join_options(&mut self) -> &mut JoinOptions {
        let Operation::Join(options) = &mut self.spec.operation else { panic!() };
        options
    }

    fn logical(&self) -> Result<LogicalPlan> {
        bind(&self.spec, &self.tables, &self.sizes)
    }

    fn physical(&self) -> PhysicalPlan {
        let capacity = self.capacity;
        let context =
            StrategyContext { tables: &self.tables, statistics: &self.sizes, capacity, forced: None, too_large: &[] };
        plan_stages(self.logical().unwrap(), &context).unwrap()
    }

    #[track_caller]
    fn explains(&self, expected: &str) {
        let explainer =
            Explainer { spec: &self.spec, table_names: self.tables.iter().map(|table| table.name.as_str()).collect() };
        let tree = stage_tree(&explainer.summaries(&self.physical().graph)).join("\n");
        assert_eq!(tree, expected.trim_start(), "\n{tree}");
    }
}

fn keys(on: &str) -> KeyOptions {
    KeyOptions { on: on.to_owned(), ..KeyOptions::default() }
}

fn text_column(table: usize, index: usize, name: &str) -> Expr {
    Expr::Column(ColumnRef {
        table,
        index,
        name: name.to_owned(),
        data_type: DataType::Text,
        origin: Some(tenon_model::ColumnId { table, index }),
    })
}

#[test]
fn a_small_table_is_broadcast_and_a_filter_runs_in_its_scan() {
    let mut case = Case::shop(How::Left);
    case.spec.tables[1].filters.push("number(price)>=10".to_owned());
    case.explains(
        "
Stage 2
│  BuildRows: account for the rows of products.csv
│  Write: out.csv
└─ Stage 1
      Scan: orders.csv; key product
      Probe: left join, build side right, broadcast from products.csv; key id; where number(price) >= '10'
      Write: out.csv",
    );
}

#[test]
fn neighbouring_columns_become_one_field() {
    let graph = Case::shop(How::Inner).physical().graph;
    let cell = |table, index, name| {
        Fragment::Value(
            text_column(table, index, name),
            Encoding::Cell(CellFormat::Delimited(Dialect::with_delimiter(","))),
        )
    };
    let key = Fragment::Value(text_column(1, 0, "id"), Encoding::Key(Collation::Text));
    let fields = vec![vec![key], vec![cell(1, 1, "name"), Fragment::Literal(b",".to_vec()), cell(1, 2, "price")]];
    assert_eq!(graph.scan_of(1).unwrap().projection, Projection { nullable_key: true, ..Projection::of(fields) });

    let placeholder = |side, suffix: &[u8]| Placeholder { side, field: 1, suffix: suffix.to_vec() };
    let row = Pattern {
        is_null: false,
        prefix: Vec::new(),
        placeholders: vec![placeholder(Side::Left, b","), placeholder(Side::Right, b"\n")],
    };
    assert_eq!(graph.broadcast_joins().next().unwrap().join.pair.as_ref().unwrap().patterns, [row]);
}

#[test]
fn a_shuffle_join_leaves_its_rows_for_the_next_join() {
    let tables = vec![csv("a.csv", "k,j"), csv("b.csv", "k,x"), csv("c.csv", "j,y")];
    let mut case = Case::join(tables, &[("k", How::Inner), ("j", How::Semi)], "out.csv");
    case.sizes = Sizes([1000, 900, 1]);
    case.explains(
        "
Stage 5
│  BuildRows: account for the rows of c.csv
│  Write: out.csv
└─ Stage 4
   │  Scan: intermediate result 1
   │  Probe: semi join, build side right, broadcast from c.csv; key j
   │  Write: out.csv
   └─ Stage 3
      │  PartitionedJoin: inner join, build side right
      │  Write: intermediate result 1
      ├─ Stage 1
      │     Scan: b.csv; key k
      │     DropUnmatchable: null keys
      │     Shuffle: partitioned once the size of the input is known
      └─ Stage 2
            Scan: a.csv; key k
            DropUnmatchable: null keys
            Shuffle: partitioned once the size of the input is known",
    );
}

#[test]
fn a_probe_feeds_a_sort_directly_if_its_ranges_can_be_sampled_beforehand() {
    let sinks = |order_by: &str| {
        let mut case = Case::shop(How::Inner);
        case.spec.order_by = Some(order_by.to_owned());
        case.physical().graph.stages.into_iter().map(|stage| stage.sink).collect::<Vec<_>>()
    };
    let (shuffle, rows, intermediate) =
        (StageSink::Shuffle(None), StageSink::Write(Role::Rows), StageSink::Write(Role::Intermediate(0)));
    assert_eq!(sinks("qty"), [shuffle.clone(), shuffle.clone(), rows.clone()]);
    assert_eq!(sinks("name"), [intermediate.clone(), intermediate, shuffle, rows]);
}

#[test]
fn keeping_the_order_costs_a_sort_only_under_a_shuffle() {
    let mut case = Case::shop(How::Left);
    case.join_options().keep_order = true;
    assert_eq!(case.physical(), Case::shop(How::Left).physical());
    case.sizes = Sizes([1000, 900, 0]);
    assert!(matches!(case.physical().graph.stages.last().unwrap().source, StageSource::Sort { .. }));
}

#[test]
fn a_sort_shares_the_shuffle_of_a_group_that_keeps_every_row() {
    let stages = |head| {
        let options = GroupOptions { keys: keys("product"), head, ..GroupOptions::default() };
        let mut case = Case::new(vec![csv("orders.csv", "order,product,qty")], Operation::Group(options), "out.csv");
        case.spec.order_by = Some("qty".to_owned());
        case.physical().graph.stages.len()
    };
    assert_eq!([stages(None), stages(Some(1))], [2, 4]);
}

#[test]
fn the_probe_sides_parquet_columns_pass_through_unless_they_are_computed() {
    let passed_through = |how| {
        let tables = vec![
            parquet("a.parquet", &[("k", "int64"), ("x", "date")]),
            parquet("b.parquet", &[("k", "int32"), ("y", "bool")]),
        ];
        let format =
            Case::join(tables, &[("k", how)], "out.parquet").physical().outputs.remove(&Role::Rows).unwrap().format;
        let SinkFormat::Parquet { passed_through, .. } = format else { panic!() };
        passed_through
    };
    assert_eq!(passed_through(How::Left), [Some(0), Some(1), None]);
    assert_eq!(passed_through(How::Full), [None, Some(1), None]);
}

#[test]
fn the_types_of_two_keys_choose_their_collation() {
    let collation = |left: &str, right: &str| {
        let table =
            |data_type| if data_type == "csv" { csv("t.csv", "k") } else { parquet("t.parquet", &[("k", data_type)]) };
        let plan = Case::join(vec![table(left), table(right)], &[("k", How::Inner)], "out.csv").logical();
        plan.map(|plan| plan.joins().next().unwrap().keys[0].left.collation).map_err(|failure| failure.exit_code())
    };
    let ordinal = |domain| Ok(Collation::Ordinal(domain));
    for (left, right, expected) in [
        ("csv", "csv", Ok(Collation::Text)),
        ("int64", "csv", Ok(Collation::Text)),
        ("string", "csv", Ok(Collation::Bytes)),
        ("int8", "uint64", ordinal(Domain::Scaled(0))),
        ("decimal(9,2)", "decimal(5,3)", ordinal(Domain::Scaled(3))),
        ("decimal(9,2)", "csv", ordinal(Domain::Scaled(2))),
        ("float32", "float64", ordinal(Domain::Float { bits: 64 })),
        ("float64", "csv", Ok(Collation::Number)),
        ("date", "timestamptz(ns)", ordinal(Domain::Instant)),
        ("date", "csv", ordinal(Domain::Instant)),
        ("date", "int32", Err(2)),
        ("time", "timestamp", Err(2)),
        ("bool", "float64", Err(2)),
    ] {
        assert_eq!([collation(left, right), collation(right, left)], [expected; 2], "{left} and {right}");
    }
}

#[test]
fn results_have_types() {
    let table = parquet(
        "t.parquet",
        &[("day", "date"), ("n", "int32"), ("price", "decimal(9,2)"), ("x", "float32"), ("s", "string")],
    );
    let aggregates = Some("count(),sum(n),sum(price),mean(price),sum(x),max(x),sum(s),min(date(s))".to_owned());
    let options = GroupOptions { keys: keys("day,bucket(date(s),'1 month')"), aggregates, ..GroupOptions::default() };
    let plan = Case::new(vec![table], Operation::Group(options), "out.parquet").logical().unwrap();
    let types: Vec<String> =
        plan.outputs()[&Role::Rows].columns.iter().map(|column| column.expr.data_type().to_string()).collect();
    assert_eq!(
        types.join(" "),
        "date date int64 int64 decimal(38,2) decimal(38,14) float64 float32 decimal(38,18) timestamptz(us)"
    );
}

#[test]
fn sizes_decide_the_strategy_and_the_build_side() {
    let chosen = |[left, right]: [u64; 2], keep_order: bool, workers: usize| {
        let mut case = Case::shop(How::Inner);
        (case.sizes, case.capacity) = (Sizes([left, right, 0]), Capacity { workers, budget: Budget::new(1 << 30, 2) });
        case.join_options().keep_order = keep_order;
        let joins = case.physical().graph.stages.into_iter().find_map(|stage| match stage.source {
            StageSource::BuildRows(broadcast) => Some((Strategy::Broadcast, broadcast.join.build_side)),
            StageSource::PartitionedJoin { join, .. } => Some((Strategy::Shuffle, join.build_side)),
            _ => None,
        });
        joins.unwrap()
    };
    assert_eq!(chosen([1, 63], false, 100), (Strategy::Broadcast, Side::Right));
    assert_eq!(chosen([1, 500], false, 4), (Strategy::Broadcast, Side::Left));
    assert_eq!(chosen([1, 5000], true, 1), (Strategy::Shuffle, Side::Right));
    assert_eq!(chosen([500, 500], false, 1), (Strategy::Broadcast, Side::Right));
    assert_eq!(chosen([500, 500], false, 8), (Strategy::Shuffle, Side::Right));
    assert_eq!(chosen([2000, 9000], false, 1), (Strategy::Shuffle, Side::Left));
}

#[test]
fn the_largest_table_of_a_query_probes_and_feeds_the_aggregation_directly() {
    let case = Case::query(
        "select name, sum(x) from dim left join facts using (k), other where facts.j = other.j and kind = 'a' and x is not null group by 1",
    );
    assert_eq!(
        case.main_pipeline()[..5],
        [
            "Scan: facts; key k; where not(x is null)",
            "Probe: inner join, build side right, broadcast from dim; key k",
            "Probe: inner join, build side right, broadcast from other; key j; where kind = 'a'",
            "Project",
            "CountRows"
        ]
    );
}

#[test]
fn a_correlated_subquery_becomes_a_join_with_a_condition() {
    let case =
        Case::query("select x from facts where not exists (select 1 from dim where dim.k = facts.k and name <> x)");
    assert_eq!(case.main_pipeline()[1], "Probe: anti join, build side right; if name != x, broadcast from dim; key k");
}

#[test]
fn a_key_that_every_branch_of_an_or_has_is_still_a_key() {
    let case = Case::query(
        "select x from facts f, dim d where (f.k = d.k and x = 'a' and name = 'b') or (f.k = d.k and x = 'c')",
    );
    assert_eq!(case.main_pipeline()[0], "Scan: facts; key k; where (x = 'a') or (x = 'c')");
}
