//! Runs the nodes that make one column from another: they print, parse or convert it.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, BooleanArray, Decimal128Array};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::ArrowError;
use serde_json::value::RawValue;
use tenon_model::{DataType, Domain, Remedy};
use tenon_scalar::{
    Addend, BARE_MARK, Buffer, Expected, FunctionChain, NANOSECONDS_PER_DAY, Padded, ShortDates, ShortNumbers,
    canonical, float_ordinal, instant, instant_bytes, instant_of_nanoseconds, is_number, parse_ordinal,
    parse_storable_ordinal, trim, write_instant,
};

use super::addends::{AddendsBuilder, from_addends, typed_to_addends};
use super::arrow_types::arrow_type;
use super::cells::to_cells;
use super::column::{Column, Quotes, Spans};
use super::display::to_text;
use super::node::{Conversion, Misfit, Misfits, Node, expected_of_cast};
use super::ordinals::{as_float64, from_ordinals, to_ordinals};
use super::rows::Rows;
use crate::record::Span;

/// One node's work on one batch.
pub struct Converter<'a, R> {
    pub node: &'a Node,
    pub input: &'a Column,
    pub rows: &'a R,
    pub selected: &'a [u32],
}

impl<R: Rows> Converter<'_, R> {
    /// `chain` holds the functions of a [`Conversion::Call`].
    pub fn run(
        &self,
        conversion: &Conversion,
        chain: Option<&mut FunctionChain>,
        misfits: &mut Misfits,
    ) -> Result<Column, ArrowError> {
        let Converter { node: Node { input_type, data_type, .. }, input, rows, .. } = *self;
        let mut texts = Texts { input, rows, selected: self.selected, scratch: &mut Vec::new(), misfits };
        let (count, selected) = (rows.count(), self.selected.iter().map(|&row| row as usize));
        Ok(match (conversion, input) {
            (Conversion::ToText, Column::Arrow(array)) => Column::Spans(to_text(array, input_type, self.selected)?),
            (Conversion::ToText, text) => text.clone(),
            (Conversion::ToString, _) => Column::Spans(Spans::build(count, selected, Quotes::Always, |row, out| {
                input.value(rows, row, texts.scratch).text().map(|text| out.append(text)).is_some()
            })),
            (Conversion::ToCells, _) => Column::Spans(to_cells(input.array())?),
            (Conversion::ToHex, _) => {
                let bytes = arrow_cast::cast(input.array(), &arrow_type(&DataType::Binary))?;
                let bytes = Column::Spans(to_cells(&bytes)?);
                Texts { input: &bytes, ..texts }.map(Quotes::Always, |_, bytes, out| {
                    bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
                    Ok(true)
                })
            }
            (Conversion::FloatToExactText, _) => {
                let floats = as_float64(input.array());
                let shortest = Column::Spans(to_text(input.array(), input_type, self.selected)?);
                Texts { input: &shortest, ..texts }.map(Quotes::Always, |row, text, out| {
                    match floats.value(row) {
                        whole if whole.fract() == 0.0 => _ = write!(out, "{whole:.0}"),
                        _ => out.append(text),
                    }
                    Ok(true)
                })
            }
            (Conversion::Call(_), _) => {
                let functions = chain.expect("each call is compiled");
                let empty_is_null = rows.empty_is_null() && matches!(input, Column::Input { .. });
                texts.map(Quotes::of(data_type), |_, text, out| {
                    Ok(functions.apply(text, empty_is_null)?.map(|result| out.append(result)).is_some())
                })
            }
            (Conversion::NumberOrText, _) => {
                let mut number = Vec::new();
                texts.map(Quotes::UnlessFinite, |_, text, out| {
                    number.clear();
                    out.extend(if canonical(trim(&text), b'.', &mut number).is_ok() { &number } else { &text });
                    Ok(true)
                })
            }
            (Conversion::NullIf(words), _) => {
                let printed = if let Column::Arrow(array) = input {
                    Some(Column::Spans(to_text(array, input_type, self.selected)?))
                } else {
                    None
                };
                let mut is_null = vec![false; count];
                for row in selected {
                    let text = printed.as_ref().unwrap_or(input).value(rows, row, texts.scratch).text();
                    is_null[row] = text.is_some_and(|text| words.iter().any(|word| word.as_bytes() == text.bytes()));
                }
                match input {
                    Column::Input { index, .. } => Column::Input { index: *index, is_null },
                    _ => Column::Arrow(arrow_select::nullif::nullif(input.array(), &is_null.into())?),
                }
            }
            (Conversion::TypedToOrdinals(domain), _) => {
                Column::Arrow(Arc::new(to_ordinals(input.array(), input_type, *domain)))
            }
            (Conversion::ParseOrdinals { domain, expected }, _) => {
                texts.parse(*domain, parse_ordinal, expected.as_deref())
            }
            (Conversion::ParseForCast(target), _) => {
                let domain = Domain::of(target).expect("other casts need no parsing");
                texts.parse(domain, parse_storable_ordinal, Some(&expected_of_cast(target)))
            }
            (Conversion::FromOrdinals, _) => {
                Column::Arrow(from_ordinals(input.array().as_primitive(), data_type, |row| {
                    if self.selected.binary_search(&(row as u32)).is_ok() {
                        texts.misfits.push((row, Misfit::IsNot(expected_of_cast(data_type).into())));
                    }
                }))
            }
            (&Conversion::ParseAddends { is_lenient }, _) => texts.parse_addends(is_lenient),
            (Conversion::ParseFloats, _) => texts.parse(
                Domain::Float { bits: 64 },
                |text, _| parse_float(text).map(float_ordinal),
                Some("a number"),
            ),
            (Conversion::TypedToAddends, _) => Column::Arrow(typed_to_addends(input.array(), input_type)),
            (Conversion::FromAddends, _) => from_addends(input.array(), data_type, self.selected, |row| {
                texts.misfits.push((row, Misfit::Fails(format!("overflows {data_type}"), Remedy::CastResult)));
            }),
            (Conversion::InstantsToText, _) => {
                let instants = input.array().as_primitive::<Decimal128Type>();
                Column::Spans(Spans::build(count, selected, Quotes::Always, |row, out| {
                    instants.is_valid(row).then(|| write_instant(instants.value(row), out)).is_some()
                }))
            }
            (Conversion::WidenFloats, _) => Column::Arrow(Arc::new(as_float64(input.array()))),
            (Conversion::Field(name), Column::Arrow(array)) => {
                let fields = array.as_struct();
                let field = fields.column_by_name(name).expect("the planner has found the field");
                Column::Arrow(arrow_select::nullif::nullif(
                    field,
                    &BooleanArray::from_iter((0..count).map(|row| fields.is_null(row))),
                )?)
            }
            (Conversion::Field(name), _) => {
                texts.map(Quotes::UnlessMarked, |_, text, out| write_json_member(&text, name, out))
            }
            (Conversion::TextToAsOfTimes(kind), _) => texts.map(Quotes::Always, |_, text, out| {
                out.extend(&instant_bytes(instant(&text, *kind)?));
                Ok(true)
            }),
            (Conversion::OrdinalsToAsOfTimes(domain), _) => {
                let ordinals = input.array().as_primitive::<Decimal128Type>();
                Column::Spans(Spans::build(count, selected, Quotes::Always, |row, out| {
                    let ordinal = ordinals.value(row);
                    out.extend(&instant_bytes(if domain.counts_nanoseconds() {
                        instant_of_nanoseconds(ordinal)
                    } else {
                        ordinal
                    }));
                    ordinals.is_valid(row)
                }))
            }
        })
    }
}

fn parse_float(text: &[u8]) -> Option<f64> {
    let long =
        || str::from_utf8(trim(text)).ok()?.parse().ok().filter(|float: &f64| float.is_finite() && is_number(text));
    Addend::parse_short(text).map(Addend::to_float).or_else(long)
}

/// Appends one member of a JSON object, with its mark if it is bare, and returns whether there is one.
fn write_json_member(object: &[u8], name: &str, out: &mut Buffer) -> Result<bool, Expected> {
    let members: HashMap<String, &RawValue> = serde_json::from_slice(object).map_err(|_| "a JSON object")?;
    let Some(json) = members.get(name).map(|member| member.get()).filter(|json| *json != "null") else {
        return Ok(false);
    };
    match serde_json::from_str::<String>(json) {
        Ok(text) => out.extend(text.as_bytes()),
        Err(_) => {
            out.push(BARE_MARK);
            out.extend(json.as_bytes());
        }
    }
    Ok(true)
}

#[inline(never)]
fn set_short_numbers(numbers: &mut ShortNumbers, rows: &[u32], (bytes, find): (&[u8], impl Fn(usize) -> Option<Span>)) {
    numbers.set_all(
        bytes,
        #[inline(always)]
        |nth| find(rows[nth] as usize).map(|span| (span.start, span.len)),
    );
}

/// The selected values of a column of text. Null stays null.
struct Texts<'a, R> {
    input: &'a Column,
    rows: &'a R,
    selected: &'a [u32],
    scratch: &'a mut Vec<u8>,
    misfits: &'a mut Misfits,
}

impl<R: Rows> Texts<'_, R> {
    /// `write` appends a row's result, and says whether it has one.
    #[inline(never)]
    fn map(
        &mut self,
        quotes: Quotes,
        mut write: impl FnMut(usize, Padded, &mut Buffer) -> Result<bool, Expected>,
    ) -> Column {
        let selected = self.selected.iter().map(|&row| row as usize);
        Column::Spans(Spans::build(self.rows.count(), selected, quotes, |row, out| {
            let Some(text) = self.input.operand(self.rows, row, self.scratch) else { return false };
            write(row, text, out).unwrap_or_else(|expected| {
                self.misfits.push((row, Misfit::IsNot(expected.into())));
                false
            })
        }))
    }

    #[inline(never)]
    fn parse_addends(&mut self, is_lenient: bool) -> Column {
        let mut addends = AddendsBuilder::filled(None, self.rows.count());
        let (selected, mut others) = (self.selected, Vec::new());
        let mut short = ShortNumbers::new(selected.len());

        match self.input {
            Column::Spans(spans) => spans.plain_values().map(|plain| set_short_numbers(&mut short, selected, plain)),
            text => (text.whole_input())
                .and_then(|index| self.rows.plain_values(index))
                .map(|plain| set_short_numbers(&mut short, selected, plain)),
        };
        for (addend, &row) in short.read().zip(selected) {
            match addend {
                Some(addend) => addends.set(row as usize, addend),
                None => others.push(row as usize),
            }
        }
        for row in others {
            match self.input.operand(self.rows, row, self.scratch).map(|text| Addend::parse(&text)) {
                Some(Ok(addend)) => addends.set(row, addend),
                Some(Err(_)) if is_lenient => {}
                Some(Err(expected)) => self.misfits.push((row, Misfit::IsNot(expected.into()))),
                None => {}
            }
        }
        Column::Arrow(addends.finish())
    }

    #[inline(never)]
    fn parse(&mut self, domain: Domain, parse: fn(&[u8], Domain) -> Option<i128>, expected: Option<&str>) -> Column {
        let (count, selected) = (self.rows.count(), self.selected);
        let (mut values, mut validity, mut unread) = (vec![0; count], NullBufferBuilder::new(count), Vec::new());
        validity.append_n_non_nulls(count);
        let input = self.input.whole_input().filter(|_| domain == Domain::Instant);
        let others = match input.and_then(|index| self.rows.plain_values(index)) {
            Some((bytes, find)) => {
                let dates = ShortDates::new(
                    selected.len(),
                    #[inline(always)]
                    |nth| find(selected[nth] as usize).map(|span| span.of(bytes)),
                );
                for (days, &row) in dates.read().zip(selected) {
                    match days {
                        Some(days) => values[row as usize] = i128::from(days) * NANOSECONDS_PER_DAY,
                        None => unread.push(row),
                    }
                }
                &unread
            }
            None => selected,
        };
        for row in others.iter().map(|&row| row as usize) {
            let text = self.input.operand(self.rows, row, self.scratch);
            if let Some(ordinal) = text.and_then(|text| parse(&text, domain)) {
                values[row] = ordinal;
                continue;
            }
            validity.set_bit(row, false);
            self.misfits.extend(text.and(expected).map(|expected| (row, Misfit::IsNot(expected.to_owned().into()))));
        }
        Column::Arrow(Arc::new(Decimal128Array::new(values.into(), validity.finish())))
    }
}
