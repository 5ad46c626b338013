//! Runs the nodes that compute: each is one loop over the selected rows of a batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, Decimal128Array, PrimitiveArray, new_null_array};
use arrow_buffer::BooleanBufferBuilder;
use tenon_model::{DataType, DateFunction, ExactFunction, Remedy, TextFunction};
use tenon_scalar::{
    ArithmeticError, Buffer, add_to_instant, apply_to_floats, apply_to_text, extract_from_instant, format_instant,
    measure_text, period_of, truncate_instant,
};

use super::addends::{AddendsBuilder, addends, apply_to_uniform};
use super::arrow_types::arrow_type;
use super::column::{Column, Quotes, Spans};
use super::node::{Constant, Kernel, Misfit, Misfits};
use super::operands::Operand;
use crate::record::Span;

pub fn constant_column(constant: &Constant, data_type: &DataType, count: usize) -> Column {
    Column::Arrow(match constant {
        Constant::Text(text) => {
            let mut bytes = Buffer::default();
            bytes.extend(text.as_deref().unwrap_or_default().as_bytes());
            let spans = vec![text.as_ref().map_or(Span::NULL, |text| Span::new(0, text.len())); count];
            return Column::Spans(Spans {
                bytes: bytes.into_padded_vec().into(),
                spans,
                quotes: Quotes::of(data_type),
            });
        }
        Constant::Ordinal(Some(ordinal)) => Arc::new(Decimal128Array::from_value(*ordinal, count)),
        Constant::Ordinal(None) => Arc::new(Decimal128Array::new_null(count)),
        Constant::Addend(addend) => AddendsBuilder::filled(*addend, count).finish(),
        Constant::Null => new_null_array(&arrow_type(data_type), count),
    })
}

/// One kernel's work on one batch.
pub struct Computation<'a> {
    pub operands: &'a [Operand<'a>],
    pub count: usize,
    pub selected: &'a [u32],
    pub misfits: &'a mut Misfits,
}

impl Computation<'_> {
    pub fn run(mut self, kernel: &Kernel) -> Column {
        // A function of one argument gets it twice.
        let ends = [0, self.operands.len() - 1].map(|index| &self.operands[index]);
        match kernel {
            Kernel::Exact(function)
                if 2 * self.selected.len() > self.count
                    && let Some(results) = apply_to_uniform(*function, ends.map(Operand::array)) =>
            {
                Column::Arrow(results)
            }
            // Naming the commonest functions gives each a loop without a match in it.
            Kernel::Exact(ExactFunction::Add) => self.exact(ends, ExactFunction::Add),
            Kernel::Exact(ExactFunction::Subtract) => self.exact(ends, ExactFunction::Subtract),
            Kernel::Exact(ExactFunction::Multiply) => self.exact(ends, ExactFunction::Multiply),
            Kernel::Exact(function) => self.exact(ends, *function),
            Kernel::Float(function) => {
                self.binary::<Float64Type>(ends, |one, other| apply_to_floats(*function, one, other))
            }
            Kernel::Text(function) => self.text_function(function),
            Kernel::Date(function) => self.date_function(ends, function),
            Kernel::Fail(cause) => {
                let misfit = |&row: &u32| (row as usize, Misfit::Fails(cause.clone(), Remedy::NarrowSubquery));
                self.misfits.extend(self.selected.iter().map(misfit));
                match ends[0] {
                    Operand::Array(nulls) => Column::Arrow(ArrayRef::clone(nulls)),
                    Operand::Text(_) => constant_column(&Constant::Text(None), &DataType::Text, self.count),
                }
            }
        }
    }

    #[cold]
    fn fail(&mut self, row: usize, error: ArithmeticError) {
        let remedy = if error == ArithmeticError::Overflow { Remedy::FixOrSkipRow } else { Remedy::GuardArgument };
        self.misfits.push((row, Misfit::Fails(error.cause().to_owned(), remedy)));
    }

    #[inline(always)]
    fn exact(&mut self, operands: [&Operand; 2], function: ExactFunction) -> Column {
        let (ours, theirs) = (addends(operands[0].array()), addends(operands[1].array()));
        let mut results = AddendsBuilder::filled(None, self.count);
        for row in self.selected.iter().map(|&row| row as usize) {
            let Some((one, other)) = ours(row).zip(theirs(row)) else { continue };
            match one.apply(function, other) {
                Ok(result) => results.set(row, result),
                Err(error) => self.fail(row, error),
            }
        }
        Column::Arrow(results.finish())
    }

    fn binary<T: ArrowPrimitiveType>(
        &mut self,
        operands: [&Operand; 2],
        apply: impl Fn(T::Native, T::Native) -> Result<T::Native, ArithmeticError>,
    ) -> Column {
        let [ours, theirs] = operands.map(|operand| operand.array().as_primitive::<T>());
        self.build::<T>(|_, row| {
            (ours.is_valid(row) && theirs.is_valid(row)).then(|| apply(ours.value(row), theirs.value(row)))
        })
    }

    /// `value` is given the place of a row in the selection, and the row.
    fn build<T: ArrowPrimitiveType>(
        &mut self,
        mut value: impl FnMut(usize, usize) -> Option<Result<T::Native, ArithmeticError>>,
    ) -> Column {
        let (mut values, mut validity) =
            (vec![T::Native::default(); self.count], BooleanBufferBuilder::new(self.count));
        validity.append_n(self.count, true);
        for (nth, row) in self.selected.iter().map(|&row| row as usize).enumerate() {
            match value(nth, row) {
                Some(Ok(result)) => values[row] = result,
                Some(Err(error)) => self.fail(row, error),
                None => validity.set_bit(row, false),
            }
        }
        let nulls = Some(validity.finish().into()).filter(|nulls: &arrow_buffer::NullBuffer| nulls.null_count() > 0);
        Column::Arrow(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)))
    }

    /// The same for text, which `write` appends.
    fn build_text(
        &mut self,
        mut write: impl FnMut(usize, usize, &mut Buffer) -> Option<Result<(), ArithmeticError>>,
    ) -> Column {
        let (selected, mut places) = (self.selected.iter().map(|&row| row as usize), 0..);
        Column::Spans(Spans::build(self.count, selected, Quotes::Always, |row, out| {
            let written = write(places.next().unwrap_or_default(), row, out);
            let written = written
                .map(|result| if out.len() > Spans::MAX_BYTES { Err(ArithmeticError::Overflow) } else { result });
            written.is_some_and(|result| result.inspect_err(|&error| self.fail(row, error)).is_ok())
        }))
    }

    fn text_function(&mut self, function: &TextFunction) -> Column {
        let mut arguments = TextArguments { operands: self.operands, texts: Vec::new(), integers: Vec::new() };
        match function {
            TextFunction::Length | TextFunction::Position => self.build::<Decimal128Type>(|nth, row| {
                arguments.load(nth, row).map(|()| Ok(measure_text(function, &arguments.texts)))
            }),
            _ => self.build_text(|nth, row, out| {
                arguments.load(nth, row).map(|()| apply_to_text(function, &arguments.texts, &arguments.integers, out))
            }),
        }
    }

    fn date_function(&mut self, operands: [&Operand; 2], function: &DateFunction) -> Column {
        if let DateFunction::Format(format) = function {
            let instants = operands[0].array().as_primitive::<Decimal128Type>();
            return self.build_text(|_, row, out| {
                let text = instants.is_valid(row).then(|| format_instant(instants.value(row), format))?;
                Some(text.map(|text| out.extend(text.as_bytes())).ok_or(ArithmeticError::Overflow))
            });
        }
        self.binary::<Decimal128Type>(operands, |instant, other| {
            let result = match *function {
                DateFunction::Add(part) => add_to_instant(instant, other, part),
                DateFunction::Difference(part) => {
                    period_of(other, part).zip(period_of(instant, part)).map(|(to, from)| to - from)
                }
                DateFunction::Extract(part) => extract_from_instant(instant, part),
                DateFunction::Truncate(part) => truncate_instant(instant, part),
                DateFunction::Format(_) => unreachable!("it gives text"),
            };
            result.ok_or(ArithmeticError::Overflow)
        })
    }
}

/// One row's arguments of a text function.
struct TextArguments<'a> {
    operands: &'a [Operand<'a>],
    texts: Vec<&'a str>,
    integers: Vec<i128>,
}

impl TextArguments<'_> {
    /// `None` if one of them is null.
    fn load(&mut self, nth: usize, row: usize) -> Option<()> {
        self.texts.clear();
        self.integers.clear();
        for operand in self.operands {
            match operand {
                Operand::Text(text) => self.texts.push(str::from_utf8(text.get(nth)?.bytes()).ok()?),
                Operand::Array(array) if array.is_null(row) => return None,
                Operand::Array(array) => self.integers.push(array.as_primitive::<Decimal128Type>().value(row)),
            }
        }
        Some(())
    }
}
