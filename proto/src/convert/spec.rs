use tenon_model::{
    Checks, ColumnOptions, CopiedFile, Failure, Input, JoinSpec, KeyOptions, Mode, Output, ReadOptions, Result, Role,
    Side, Sides, Tuning, WriteOptions,
};

use super::WireEnum;
use crate::v1;

impl From<&JoinSpec> for v1::JoinSpec {
    fn from(spec: &JoinSpec) -> Self {
        let output = |role: Role| {
            let output = spec.outputs.get(&role)?;
            Some(v1::Output { path: output.name().to_owned(), download: matches!(output, Output::Client(_)) })
        };
        let input = |side: Side| {
            let reading = spec.reading[side].clone();
            let (path, uploads) = match spec.inputs[side].clone() {
                Input::Path(path) => (path, Vec::new()),
                Input::Copies(copies) => (String::new(), copies),
            };
            Some(v1::Input {
                path,
                uploads: uploads
                    .into_iter()
                    .map(|copy| v1::UploadedFile { name: copy.name, digest: copy.id })
                    .collect(),
                format: reading.format.to_wire(),
                delimiter: reading.delimiter,
                header: reading.header,
                columns: reading.columns,
                quote: reading.quote,
                escape: reading.escape,
                nulls: reading.nulls,
                encoding: reading.encoding,
                skip_lines: reading.skip_lines,
                bad_rows: reading.bad_rows.to_wire(),
                require_match: spec.checks.require_match[side],
                unique: spec.checks.unique[side],
                unmatched: output(Role::Unmatched(side)),
                rejects: output(Role::Rejects(Some(side))),
            })
        };
        let KeyOptions { on, ignore_case, trim, numeric, nulls_equal } = spec.keys.clone();
        let ColumnOptions { select, replace, fill, indicator } = spec.columns.clone();
        let WriteOptions { format, delimiter, quote, no_header, bom, overwrite } = spec.writing.clone();
        v1::JoinSpec {
            left: input(Side::Left),
            right: input(Side::Right),
            on,
            how: spec.how.to_wire(),
            multiple: spec.multiple.to_wire(),
            ignore_case,
            trim,
            numeric,
            nulls_equal,
            select,
            replace,
            fill,
            indicator,
            max_unmatched: spec.checks.max_unmatched.map(|allowance| allowance.to_string()),
            max_rejected: spec.checks.max_rejected.map(|allowance| allowance.to_string()),
            output: output(Role::Rows),
            rejects: output(Role::Rejects(None)),
            writing: Some(v1::WriteOptions { format: format.to_wire(), delimiter, quote, no_header, bom, overwrite }),
            strategy: spec.tuning.strategy.to_wire(),
            partitions: spec.tuning.partitions.map(|count| count.try_into().unwrap_or(u32::MAX)),
            split_size: spec.tuning.split_size,
            mode: spec.mode.to_wire(),
        }
    }
}

impl TryFrom<v1::JoinSpec> for JoinSpec {
    type Error = Failure;

    fn try_from(wire: v1::JoinSpec) -> Result<Self> {
        let mode = Mode::from_wire(wire.mode)?;
        let sides = Sides { left: wire.left.unwrap_or_default(), right: wire.right.unwrap_or_default() };
        let unwritten = (mode != Mode::Run).then_some(v1::Output { path: "-".to_owned(), download: true });
        let rows = wire.output.or(unwritten).ok_or_else(|| Failure::usage("the job needs an output"))?;
        let mut outputs = vec![(Role::Rows, Some(rows)), (Role::Rejects(None), wire.rejects)];
        for side in Side::BOTH {
            outputs.push((Role::Unmatched(side), sides[side].unmatched.clone()));
            outputs.push((Role::Rejects(Some(side)), sides[side].rejects.clone()));
        }
        let outputs =
            outputs.into_iter().filter_map(|(role, output)| Some(plain_output(output?).map(|output| (role, output))));
        let allowance = |text: Option<String>| text.map(|text| text.parse().map_err(Failure::usage)).transpose();
        let v1::WriteOptions { format, delimiter, quote, no_header, bom, overwrite } = wire.writing.unwrap_or_default();
        Ok(JoinSpec {
            inputs: Sides::try_from_fn(|side| plain_input(&sides[side], side))?,
            reading: Sides::try_from_fn(|side| read_options(sides[side].clone()))?,
            keys: KeyOptions {
                on: wire.on,
                ignore_case: wire.ignore_case,
                trim: wire.trim,
                numeric: wire.numeric,
                nulls_equal: wire.nulls_equal,
            },
            how: WireEnum::from_wire(wire.how)?,
            multiple: WireEnum::from_wire(wire.multiple)?,
            columns: ColumnOptions {
                select: wire.select,
                replace: wire.replace,
                fill: wire.fill,
                indicator: wire.indicator,
            },
            checks: Checks {
                require_match: Sides::from_fn(|side| sides[side].require_match),
                unique: Sides::from_fn(|side| sides[side].unique),
                max_unmatched: allowance(wire.max_unmatched)?,
                max_rejected: allowance(wire.max_rejected)?,
            },
            outputs: outputs.collect::<Result<_>>()?,
            writing: WriteOptions { format: WireEnum::from_wire(format)?, delimiter, quote, no_header, bom, overwrite },
            tuning: Tuning {
                strategy: WireEnum::from_wire(wire.strategy)?,
                partitions: wire.partitions.map(|count| count as usize),
                split_size: wire.split_size,
            },
            mode,
        })
    }
}

fn plain_output(output: v1::Output) -> Result<Output> {
    match output {
        v1::Output { path, download: true } => Ok(Output::Client(path)),
        v1::Output { path, .. } if path.is_empty() => Err(Failure::usage("an output needs a path, or download")),
        v1::Output { path, .. } => Ok(Output::Path(path)),
    }
}

fn plain_input(input: &v1::Input, side: Side) -> Result<Input> {
    let copy = |file: &v1::UploadedFile| CopiedFile { name: file.name.clone(), id: file.digest.clone() };
    match (input.path.is_empty(), input.uploads.is_empty()) {
        (false, true) => Ok(Input::Path(input.path.clone())),
        (true, false) => Ok(Input::Copies(input.uploads.iter().map(copy).collect())),
        _ => Err(Failure::usage(format!("the {side} table needs either a path or uploads"))),
    }
}

fn read_options(input: v1::Input) -> Result<ReadOptions> {
    let v1::Input { delimiter, header, columns, quote, escape, nulls, encoding, skip_lines, .. } = input;
    let (format, bad_rows) = (WireEnum::from_wire(input.format)?, WireEnum::from_wire(input.bad_rows)?);
    Ok(ReadOptions { format, delimiter, header, columns, quote, escape, nulls, encoding, skip_lines, bad_rows })
}
