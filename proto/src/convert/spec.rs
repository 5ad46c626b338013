use std::collections::BTreeMap;
use std::mem::take;

use tenon_model::{
    Allowance, AsOfOptions, Checks, ColumnOptions, CopiedFile, Failure, GroupOptions, Input, JobSpec, JoinOptions,
    JoinSpec, KeyOptions, Mode, Operation, Output, ReadOptions, Result, Role, Side, Sides, SqlOptions, TableSpec,
    Tuning, WriteOptions,
};

use super::enums::WireEnum;
use crate::v1;
use crate::v1::submit_job_request::Job;

impl v1::SubmitJobRequest {
    pub fn new(spec: &JobSpec, request_id: String) -> Self {
        let job = match &spec.operation {
            Operation::Join(options) => Job::Join(wire_join(spec, options)),
            Operation::Group(options) => Job::Group(wire_group(spec, options)),
            Operation::Sql(options) => Job::Sql(wire_sql(spec, options)),
        };
        v1::SubmitJobRequest { request_id, job: Some(job) }
    }
}

fn wire_join(spec: &JobSpec, options: &JoinOptions) -> v1::JoinSpec {
    let side = |join: usize, side: Side| {
        let (table, checks) = (join + side as usize, &options.joins[join].checks);
        let (require_match, unique, unmatched) =
            (checks.require_match[side], checks.unique[side], wire_output(spec, Role::Unmatched(join, side)));
        Some(v1::Input { require_match, unique, unmatched, ..wire_input(spec, table, &spec.tables[table].inputs[0]) })
    };
    let mut joins = options.joins.iter().enumerate().map(|(index, join)| {
        let KeyOptions { on, ignore_case, trim, numeric, nulls_equal } = join.keys.clone();
        v1::FurtherTable {
            table: side(index, Side::Right),
            on,
            how: join.how.to_wire(),
            multiple: join.multiple.to_wire(),
            ignore_case,
            trim,
            numeric,
            nulls_equal,
            as_of: join.as_of.clone().map(|AsOfOptions { on, direction, tolerance }| v1::AsOf {
                on,
                direction: direction.to_wire(),
                tolerance,
            }),
            max_unmatched: join.checks.max_unmatched.map(|allowance| allowance.to_string()),
            max_rejected: spec.tables[index + 1].max_rejected.map(|allowance| allowance.to_string()),
            incoming_require_match: join.checks.require_match.left,
            incoming_unique: join.checks.unique.left,
            incoming_unmatched: wire_output(spec, Role::Unmatched(index, Side::Left)),
        }
    });
    let v1::FurtherTable {
        table,
        on,
        how,
        multiple,
        ignore_case,
        trim,
        numeric,
        nulls_equal,
        as_of,
        max_unmatched,
        ..
    } = joins.next().unwrap_or_default();
    let ColumnOptions { select, replace, fill, indicator } = options.columns.clone();
    let grouping = options.grouping.clone().unwrap_or_default();
    v1::JoinSpec {
        limit: spec.limit,
        by: Some(grouping.keys.on).filter(|by| !by.is_empty()),
        agg: grouping.aggregates,
        having: grouping.having,
        left: side(0, Side::Left),
        right: table,
        on,
        how,
        multiple,
        ignore_case,
        trim,
        numeric,
        nulls_equal,
        select: select.or(grouping.select),
        replace,
        fill,
        indicator,
        max_unmatched,
        max_rejected: spec.tables[0].max_rejected.map(|allowance| allowance.to_string()),
        output: wire_output(spec, Role::Rows),
        rejects: wire_output(spec, Role::Rejects(None)),
        writing: wire_writing(spec),
        strategy: spec.tuning.strategy.to_wire(),
        partitions: wire_partitions(spec),
        split_size: spec.tuning.split_size,
        mode: spec.mode.to_wire(),
        as_of,
        further: joins.collect(),
        order_by: spec.order_by.clone(),
        keep_order: options.keep_order,
    }
}

fn wire_group(spec: &JobSpec, options: &GroupOptions) -> v1::GroupSpec {
    let GroupOptions {
        keys: KeyOptions { on: by, ignore_case, trim, numeric, .. },
        sort_by,
        head,
        aggregates: agg,
        having,
        reducer,
        select,
    } = options.clone();
    let inputs = spec
        .tables
        .iter()
        .enumerate()
        .flat_map(|(index, table)| table.inputs.iter().map(move |input| wire_input(spec, index, input)));
    v1::GroupSpec {
        inputs: inputs.collect(),
        limit: spec.limit,
        having,
        by,
        ignore_case,
        trim,
        numeric,
        sort_by,
        head,
        agg,
        reducer,
        select,
        order_by: spec.order_by.clone(),
        max_rejected: spec.tables[0].max_rejected.map(|allowance| allowance.to_string()),
        output: wire_output(spec, Role::Rows),
        rejects: wire_output(spec, Role::Rejects(None)),
        writing: wire_writing(spec),
        partitions: wire_partitions(spec),
        split_size: spec.tuning.split_size,
        mode: spec.mode.to_wire(),
    }
}

fn wire_sql(spec: &JobSpec, options: &SqlOptions) -> v1::SqlSpec {
    v1::SqlSpec {
        query: options.query.clone(),
        tables: (0..).zip(&spec.tables).map(|(index, table)| wire_input(spec, index, &table.inputs[0])).collect(),
        reading: Some(wire_reading(&options.reading)),
        output: wire_output(spec, Role::Rows),
        rejects: wire_output(spec, Role::Rejects(None)),
        max_rejected: options.max_rejected.map(|allowance| allowance.to_string()),
        writing: wire_writing(spec),
        order_by: spec.order_by.clone(),
        limit: spec.limit,
        strategy: spec.tuning.strategy.to_wire(),
        partitions: wire_partitions(spec),
        split_size: spec.tuning.split_size,
        mode: spec.mode.to_wire(),
    }
}

fn wire_input(spec: &JobSpec, table: usize, input: &Input) -> v1::Input {
    let TableSpec { label, reading, filters, .. } = &spec.tables[table];
    let (path, copies) = match input.clone() {
        Input::Path(path) => (path, Vec::new()),
        Input::Copies(copies) => (String::new(), copies),
    };
    let upload = |copy: CopiedFile| v1::UploadedFile {
        name: copy.name,
        digest: copy.id,
        folders_below_root: copy.folders_below_root.try_into().ok(),
    };
    v1::Input {
        path,
        uploads: copies.into_iter().map(upload).collect(),
        rejects: wire_output(spec, Role::Rejects(Some(table))),
        label: label.clone(),
        filters: filters.clone(),
        ..wire_reading(reading)
    }
}

fn wire_reading(reading: &ReadOptions) -> v1::Input {
    let ReadOptions {
        format,
        delimiter,
        header,
        columns,
        quote,
        escape,
        nulls,
        encoding,
        skip_lines,
        bad_rows,
        escape_sequences,
        trailing_delimiters,
        types,
    } = reading.clone();
    v1::Input {
        format: format.to_wire(),
        delimiter,
        header,
        columns,
        quote,
        escape,
        nulls,
        encoding,
        skip_lines,
        bad_rows: bad_rows.to_wire(),
        escape_sequences,
        trailing_delimiters,
        types,
        ..v1::Input::default()
    }
}

fn wire_output(spec: &JobSpec, role: Role) -> Option<v1::Output> {
    spec.outputs
        .get(&role)
        .map(|output| v1::Output { path: output.name().to_owned(), download: matches!(output, Output::Client(_)) })
}

fn wire_writing(spec: &JobSpec) -> Option<v1::WriteOptions> {
    let WriteOptions { codec, format, delimiter, quote, no_header, bom, overwrite, partition_by } =
        spec.writing.clone();
    Some(v1::WriteOptions {
        format: format.to_wire(),
        delimiter,
        quote,
        no_header,
        bom,
        overwrite,
        compression: codec.to_wire(),
        partition_by,
    })
}

fn wire_partitions(spec: &JobSpec) -> Option<u32> {
    spec.tuning.partitions.map(|count| count.try_into().unwrap_or(u32::MAX))
}

impl TryFrom<v1::SubmitJobRequest> for JobSpec {
    type Error = Failure;

    fn try_from(request: v1::SubmitJobRequest) -> Result<Self> {
        let mut spec = match request.job.ok_or_else(|| Failure::usage("the request holds no job"))? {
            Job::Join(join) => plain_join(join)?,
            Job::Group(group) => plain_group(group)?,
            Job::Sql(sql) => plain_sql(sql)?,
        };
        if spec.mode != Mode::Run {
            spec.outputs.entry(Role::Rows).or_insert(Output::Client("-".to_owned()));
        }
        Ok(spec)
    }
}

fn plain_join(wire: v1::JoinSpec) -> Result<JobSpec> {
    let v1::JoinSpec {
        on,
        how,
        multiple,
        ignore_case,
        trim,
        numeric,
        nulls_equal,
        as_of,
        max_unmatched,
        select,
        replace,
        fill,
        indicator,
        ..
    } = wire;
    let left = wire.left.unwrap_or_default();
    let first = v1::FurtherTable {
        table: wire.right,
        on,
        how,
        multiple,
        ignore_case,
        trim,
        numeric,
        nulls_equal,
        as_of,
        max_unmatched,
        max_rejected: None,
        incoming_require_match: left.require_match,
        incoming_unique: left.unique,
        incoming_unmatched: left.unmatched.clone(),
    };
    let mut outputs = vec![
        (Role::Rows, wire.output),
        (Role::Rejects(None), wire.rejects),
        (Role::Rejects(Some(0)), left.rejects.clone()),
    ];
    let (mut tables, mut joins) = (vec![plain_table(left, wire.max_rejected)?], Vec::new());
    for (index, further) in std::iter::once(first).chain(wire.further).enumerate() {
        let v1::FurtherTable { on, ignore_case, trim, numeric, nulls_equal, .. } = further;
        let table = further.table.unwrap_or_default();
        outputs.push((Role::Unmatched(index, Side::Left), further.incoming_unmatched));
        outputs.extend([
            (Role::Unmatched(index, Side::Right), table.unmatched.clone()),
            (Role::Rejects(Some(index + 1)), table.rejects.clone()),
        ]);
        let as_of = further.as_of.map(|v1::AsOf { on, direction, tolerance }| {
            WireEnum::from_wire(direction).map(|direction| AsOfOptions { on, direction, tolerance })
        });
        joins.push(JoinSpec {
            keys: KeyOptions { on, ignore_case, trim, numeric, nulls_equal },
            how: WireEnum::from_wire(further.how)?,
            multiple: WireEnum::from_wire(further.multiple)?,
            as_of: as_of.transpose()?,
            checks: Checks {
                require_match: Sides { left: further.incoming_require_match, right: table.require_match },
                unique: Sides { left: further.incoming_unique, right: table.unique },
                max_unmatched: allowance(further.max_unmatched)?,
            },
        });
        tables.push(plain_table(table, further.max_rejected)?);
    }
    Ok(JobSpec {
        tables,
        operation: Operation::Join(JoinOptions::new(
            joins,
            ColumnOptions { select, replace, fill, indicator },
            wire.keep_order,
            GroupOptions { aggregates: wire.agg, having: wire.having, ..GroupOptions::by(wire.by.unwrap_or_default()) },
        )),
        limit: wire.limit,
        order_by: wire.order_by,
        outputs: plain_outputs(outputs)?,
        writing: plain_writing(wire.writing)?,
        tuning: plain_tuning(wire.strategy, wire.partitions, wire.split_size)?,
        mode: Mode::from_wire(wire.mode)?,
    })
}

fn plain_group(wire: v1::GroupSpec) -> Result<JobSpec> {
    let v1::GroupSpec {
        by: on,
        ignore_case,
        trim,
        numeric,
        sort_by,
        head,
        agg: aggregates,
        reducer,
        select,
        mut max_rejected,
        ..
    } = wire;
    let mut tables: Vec<TableSpec> =
        wire.inputs.into_iter().map(|input| plain_table(input, max_rejected.take())).collect::<Result<_>>()?;
    if reducer.is_none() && !tables.is_empty() {
        let others = tables.split_off(1);
        tables[0].inputs.extend(others.into_iter().flat_map(|table| table.inputs));
    }
    Ok(JobSpec {
        tables,
        operation: Operation::Group(GroupOptions {
            keys: KeyOptions { on, ignore_case, trim, numeric, nulls_equal: true },
            sort_by,
            head,
            aggregates,
            having: wire.having,
            reducer,
            select,
        }),
        limit: wire.limit,
        order_by: wire.order_by,
        outputs: plain_outputs(vec![(Role::Rows, wire.output), (Role::Rejects(None), wire.rejects)])?,
        writing: plain_writing(wire.writing)?,
        tuning: Tuning {
            strategy: None,
            partitions: wire.partitions.map(|count| count as usize),
            split_size: wire.split_size,
        },
        mode: Mode::from_wire(wire.mode)?,
    })
}

fn plain_sql(wire: v1::SqlSpec) -> Result<JobSpec> {
    let (reading, max_rejected) = (plain_reading(wire.reading.unwrap_or_default())?, allowance(wire.max_rejected)?);
    Ok(JobSpec {
        tables: wire.tables.into_iter().map(|input| plain_table(input, None)).collect::<Result<_>>()?,
        operation: Operation::Sql(SqlOptions { query: wire.query, reading, max_rejected }),
        order_by: wire.order_by,
        limit: wire.limit,
        outputs: plain_outputs(vec![(Role::Rows, wire.output), (Role::Rejects(None), wire.rejects)])?,
        writing: plain_writing(wire.writing)?,
        tuning: plain_tuning(wire.strategy, wire.partitions, wire.split_size)?,
        mode: Mode::from_wire(wire.mode)?,
    })
}

fn plain_table(mut wire: v1::Input, max_rejected: Option<String>) -> Result<TableSpec> {
    let (path, uploads) = (take(&mut wire.path), take(&mut wire.uploads));
    let input = match (path.is_empty(), uploads.is_empty()) {
        (false, true) => Input::Path(path),
        (true, false) => Input::Copies(
            uploads
                .into_iter()
                .map(|file| CopiedFile {
                    name: file.name,
                    id: file.digest,
                    folders_below_root: file.folders_below_root.map_or(usize::MAX, |count| count as usize),
                })
                .collect(),
        ),
        _ => return Err(Failure::usage("each table needs either a path or uploads")),
    };
    let (label, filters) = (wire.label.take(), take(&mut wire.filters));
    Ok(TableSpec {
        inputs: vec![input],
        label,
        reading: plain_reading(wire)?,
        filters,
        max_rejected: allowance(max_rejected)?,
    })
}

fn plain_reading(wire: v1::Input) -> Result<ReadOptions> {
    Ok(ReadOptions {
        format: WireEnum::from_wire(wire.format)?,
        delimiter: wire.delimiter,
        header: wire.header,
        columns: wire.columns,
        quote: wire.quote,
        escape: wire.escape,
        nulls: wire.nulls,
        encoding: wire.encoding,
        skip_lines: wire.skip_lines,
        bad_rows: WireEnum::from_wire(wire.bad_rows)?,
        escape_sequences: wire.escape_sequences,
        trailing_delimiters: wire.trailing_delimiters,
        types: wire.types,
    })
}

fn plain_outputs(outputs: Vec<(Role, Option<v1::Output>)>) -> Result<BTreeMap<Role, Output>> {
    let given = outputs.into_iter().filter_map(|(role, output)| Some((role, output?)));
    let plain = given.map(|(role, v1::Output { path, download })| match download {
        true => Ok((role, Output::Client(path))),
        false if path.is_empty() => Err(Failure::usage("an output needs a path, or download")),
        false => Ok((role, Output::Path(path))),
    });
    plain.collect()
}

fn plain_tuning(strategy: i32, partitions: Option<u32>, split_size: Option<u64>) -> Result<Tuning> {
    Ok(Tuning {
        strategy: WireEnum::from_wire(strategy)?,
        partitions: partitions.map(|count| count as usize),
        split_size,
    })
}

fn plain_writing(wire: Option<v1::WriteOptions>) -> Result<WriteOptions> {
    let v1::WriteOptions { format, delimiter, quote, no_header, bom, overwrite, compression, partition_by } =
        wire.unwrap_or_default();
    Ok(WriteOptions {
        codec: WireEnum::from_wire(compression)?,
        format: WireEnum::from_wire(format)?,
        delimiter,
        quote,
        no_header,
        bom,
        overwrite,
        partition_by,
    })
}

fn allowance(text: Option<String>) -> Result<Option<Allowance>> {
    text.map(|text| text.parse().map_err(Failure::usage)).transpose()
}
