//! A column of exact numbers that were read from text. Each has its own number of decimals, which no Arrow type allows,
//! so the column is a struct of their units and their decimals.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt8Type};
use arrow_array::{ArrayRef, Decimal128Array, StructArray, UInt8Array};
use tenon_scalar::Addend;

/// In place of the decimals.
const NULL: u8 = u8::MAX;

pub struct AddendsBuilder {
    units: Vec<i128>,
    decimals: Vec<u8>,
}

impl AddendsBuilder {
    pub fn of_nulls(count: usize) -> Self {
        AddendsBuilder { units: vec![0; count], decimals: vec![NULL; count] }
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, addend: Addend) {
        (self.units[row], self.decimals[row]) = (addend.units, addend.decimals);
    }

    pub fn finish(self) -> ArrayRef {
        let units: ArrayRef = Arc::new(Decimal128Array::from(self.units));
        let parts = vec![("units", units), ("decimals", Arc::new(UInt8Array::from(self.decimals)))];
        Arc::new(StructArray::try_from(parts).expect("the parts have one length"))
    }
}

/// Gives the addend of each row.
#[inline(always)]
pub fn addends(column: &ArrayRef) -> impl Fn(usize) -> Option<Addend> {
    let [units, decimals] = column.as_struct().columns() else { unreachable!("a column of addends has two parts") };
    let units = &units.as_primitive::<Decimal128Type>().values()[..];
    let decimals = &decimals.as_primitive::<UInt8Type>().values()[..];
    move |row| (decimals[row] != NULL).then(|| Addend { units: units[row], decimals: decimals[row] })
}
