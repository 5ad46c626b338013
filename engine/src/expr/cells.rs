//! Values in their own type, between columns and the binary cells of a record.
//!
//! A number is its little-endian bytes and a string is itself. Everything else goes through `arrow-row`.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, StringArray, make_array};
use arrow_buffer::{Buffer as ArrowBuffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, DataType};
use tenon_model::Result;
use tenon_scalar::Buffer;

use super::column::{Quotes, Spans};
use crate::record::Span;

pub fn to_cells(array: &ArrayRef) -> Result<Spans, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8 => Spans::of_binary(&array.as_string::<i32>().clone().into()),
        DataType::Binary => Spans::of_binary(array.as_binary()),
        kind if let Some(width) = kind.primitive_width() => {
            let data = array.to_data();
            let spans = (0..array.len()).map(|row| Span::new(row * width, (row + 1) * width)).collect();
            Spans { bytes: data.buffers()[0].slice(data.offset() * width), spans, quotes: Quotes::Always }
                .with_nulls(array.nulls())
        }
        kind => {
            let rows = converter(kind)?.convert_columns(std::slice::from_ref(array))?;
            Spans::of_binary(&rows.try_into_binary()?).with_nulls(array.logical_nulls().as_ref())
        }
    })
}

fn converter(kind: &DataType) -> Result<RowConverter, ArrowError> {
    RowConverter::new(vec![SortField::new(kind.clone())])
}

/// Collects cells, which are spans of `bytes`, into a column.
pub fn to_array(
    kind: &DataType,
    bytes: &[u8],
    cells: impl ExactSizeIterator<Item = Span> + Clone,
) -> Result<ArrayRef, ArrowError> {
    let count = cells.len();
    let nulls =
        cells.clone().any(Span::is_null).then(|| cells.clone().map(|cell| !cell.is_null()).collect::<NullBuffer>());
    if let Some(width) = kind.primitive_width() {
        let mut values = MutableBuffer::from_len_zeroed(count * width);
        match width {
            4 => gather::<4>(bytes, cells, &mut values),
            8 => gather::<8>(bytes, cells, &mut values),
            16 => gather::<16>(bytes, cells, &mut values),
            _ => values
                .chunks_exact_mut(width)
                .zip(cells)
                .filter(|(_, cell)| !cell.is_null())
                .for_each(|(value, cell)| value.copy_from_slice(cell.of(bytes))),
        }
        return Ok(make_array(
            ArrayData::builder(kind.clone()).len(count).add_buffer(values.into()).nulls(nulls).build()?,
        ));
    }
    if !matches!(kind, DataType::Utf8 | DataType::Binary) {
        let converter = converter(kind)?;
        let (null, parser) = (converter.convert_columns(&[arrow_array::new_null_array(kind, 1)])?, converter.parser());
        let rows = cells.map(|cell| if cell.is_null() { null.row(0) } else { parser.parse(cell.of(bytes)) });
        return Ok(converter.convert_rows(rows)?.remove(0));
    }
    let offsets = OffsetBuffer::<i32>::from_lengths(cells.clone().map(|cell| cell.len as usize));
    let mut values = Buffer::default();
    values.append_room(offsets[count] as usize);
    values.clear();
    cells.filter(|cell| !cell.is_null()).for_each(|cell| values.append(cell.padded_in(bytes)));
    let values = ArrowBuffer::from_vec(values.into_vec());
    Ok(match kind {
        DataType::Utf8 => std::sync::Arc::new(StringArray::try_new(offsets, values, nulls)?),
        _ => std::sync::Arc::new(BinaryArray::try_new(offsets, values, nulls)?),
    })
}

fn gather<const WIDTH: usize>(bytes: &[u8], cells: impl Iterator<Item = Span>, values: &mut [u8]) {
    for (value, cell) in values.as_chunks_mut::<WIDTH>().0.iter_mut().zip(cells) {
        if let Some(source) = bytes.get(cell.start as usize..).and_then(<[u8]>::first_chunk) {
            *value = *source;
        }
    }
}
