//! Exact arithmetic on decimals. A result has as many decimals as it needs, so `1.50 * 2.5` is `3.750`.

use std::cmp::Ordering;

use tenon_model::{ExactFunction, FloatFunction, Rounding};

use crate::addend::{Addend, MAX_DECIMALS};

/// Why a function has no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArithmeticError {
    Overflow,
    DivisionByZero,
    Undefined,
}

impl ArithmeticError {
    /// What follows the expression in a message.
    pub fn cause(self) -> &'static str {
        match self {
            ArithmeticError::Overflow => "overflows",
            ArithmeticError::DivisionByZero => "divides by zero",
            ArithmeticError::Undefined => "is not defined for its arguments",
        }
    }
}

const POWERS_OF_TEN: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

#[inline(always)]
fn multiply(one: i128, other: i128) -> Option<i128> {
    match (i64::try_from(one), i64::try_from(other)) {
        (Ok(one), Ok(other)) => Some(i128::from(one) * i128::from(other)),
        _ => multiply_long(one, other),
    }
}

#[cold]
fn multiply_long(one: i128, other: i128) -> Option<i128> {
    one.checked_mul(other)
}

impl Addend {
    /// Its units if it had `decimals`, which are at least its own.
    #[inline(always)]
    pub fn units_with(self, decimals: u8) -> Option<i128> {
        if decimals == self.decimals {
            return Some(self.units);
        }
        multiply(self.units, *POWERS_OF_TEN.get(usize::from(decimals.checked_sub(self.decimals)?))?)
    }

    /// A function of one argument ignores `other`.
    #[inline(always)]
    pub fn apply(self, function: ExactFunction, other: Addend) -> Result<Addend, ArithmeticError> {
        let decimals = self.decimals.max(other.decimals);
        let aligned = || self.units_with(decimals).zip(other.units_with(decimals));
        let (units, decimals) = match function {
            ExactFunction::Read => return Ok(self),
            ExactFunction::Add => (aligned().and_then(|(one, other)| one.checked_add(other)), decimals),
            ExactFunction::Subtract => (aligned().and_then(|(one, other)| one.checked_sub(other)), decimals),
            ExactFunction::Multiply if self.decimals + other.decimals > MAX_DECIMALS => {
                return self.times_with_many_decimals(other).ok_or(ArithmeticError::Overflow);
            }
            ExactFunction::Multiply => (multiply(self.units, other.units), self.decimals + other.decimals),
            ExactFunction::Quotient | ExactFunction::Remainder if other.units == 0 => {
                return Err(ArithmeticError::DivisionByZero);
            }
            ExactFunction::Quotient => (aligned().and_then(|(one, other)| one.checked_div(other)), 0),
            ExactFunction::Remainder => (aligned().and_then(|(one, other)| one.checked_rem(other)), decimals),
            ExactFunction::Round(rounding, kept) => self.rounded(rounding, kept),
        };
        let units = units.filter(|units| units.unsigned_abs() < POWERS_OF_TEN[38] as u128);
        units.map(|units| Addend { units, decimals }).ok_or(ArithmeticError::Overflow)
    }

    /// The product may still fit once the zeros at the ends of the factors are dropped.
    #[cold]
    fn times_with_many_decimals(self, other: Addend) -> Option<Addend> {
        let [one, other] = [self, other].map(|mut factor| {
            while factor.decimals > 0 && factor.units % 10 == 0 {
                factor = Addend { units: factor.units / 10, decimals: factor.decimals - 1 };
            }
            factor
        });
        (one.decimals + other.decimals <= MAX_DECIMALS).then(|| one.apply(ExactFunction::Multiply, other).ok())?
    }

    fn rounded(self, rounding: Rounding, kept: i8) -> (Option<i128>, u8) {
        let Ok(dropped @ 1..) = usize::try_from(i16::from(self.decimals) - i16::from(kept)) else {
            return (Some(self.units), self.decimals);
        };
        let step = POWERS_OF_TEN.get(dropped).copied().unwrap_or(i128::MAX);
        let (whole, rest) = (self.units / step, self.units % step);
        let carry = match rounding {
            Rounding::Nearest if rest.abs() >= step - rest.abs() => rest.signum(),
            Rounding::Floor => rest.signum().min(0),
            Rounding::Ceiling => rest.signum().max(0),
            Rounding::Nearest | Rounding::TowardsZero => 0,
        };
        let zeros = POWERS_OF_TEN.get(usize::from(kept.min(0).unsigned_abs()));
        (zeros.and_then(|&zeros| multiply(whole + carry, zeros)), kept.max(0) as u8)
    }

    #[inline(always)]
    pub fn compare(self, other: Addend) -> Ordering {
        let decimals = self.decimals.max(other.decimals);
        match (self.units_with(decimals), other.units_with(decimals)) {
            (Some(one), Some(other)) => one.cmp(&other),
            // The one that overflows is further from zero.
            (None, _) => self.units.cmp(&0),
            (_, None) => 0.cmp(&other.units),
        }
    }

    /// The nearest float.
    #[inline(always)]
    pub fn to_float(self) -> f64 {
        // Both operands of the division are then exact.
        if self.units.unsigned_abs() < 1 << 53 && self.decimals <= 18 {
            return self.units as i64 as f64 / POWERS_OF_TEN[usize::from(self.decimals)] as i64 as f64;
        }
        format!("{}e-{}", self.units, self.decimals).parse().expect("this is how a float is written")
    }
}

/// A function of one argument ignores `other`. An infinity or a NaN comes out only if one goes in.
#[inline(always)]
pub fn apply_to_floats(function: FloatFunction, one: f64, other: f64) -> Result<f64, ArithmeticError> {
    let result = match function {
        FloatFunction::Read => one,
        FloatFunction::Add => one + other,
        FloatFunction::Subtract => one - other,
        FloatFunction::Multiply => one * other,
        FloatFunction::Divide | FloatFunction::Remainder if other == 0.0 => {
            return Err(ArithmeticError::DivisionByZero);
        }
        FloatFunction::Divide => one / other,
        FloatFunction::Remainder => one % other,
        FloatFunction::Round(rounding, decimals) => round_float(one, rounding, decimals),
        FloatFunction::Power => one.powf(other),
        FloatFunction::Sqrt => one.sqrt(),
        FloatFunction::Exp => one.exp(),
        FloatFunction::Ln | FloatFunction::Log10 if one == 0.0 => f64::NAN,
        FloatFunction::Ln => one.ln(),
        FloatFunction::Log10 => one.log10(),
    };
    if result.is_finite() || !one.is_finite() || !other.is_finite() {
        return Ok(result);
    }
    Err(if result.is_nan() { ArithmeticError::Undefined } else { ArithmeticError::Overflow })
}

fn round_float(value: f64, rounding: Rounding, decimals: i8) -> f64 {
    let factor = 10f64.powi(decimals.unsigned_abs().into());
    let scaled = if decimals < 0 { value / factor } else { value * factor };
    let whole = match rounding {
        _ if !scaled.is_finite() => return value,
        Rounding::Nearest => scaled.round(),
        Rounding::Floor => scaled.floor(),
        Rounding::Ceiling => scaled.ceil(),
        Rounding::TowardsZero => scaled.trunc(),
    };
    if decimals < 0 { whole * factor } else { whole / factor }
}

#[test]
fn results_are_exact_or_refused() {
    use ExactFunction::{Add, Multiply, Quotient, Remainder, Round, Subtract};
    let nines = "9".repeat(38);
    let number = |text: &str| Addend::parse(text.as_bytes()).unwrap();
    for (one, function, other, expected) in [
        ("0.1", Add, "0.20", Ok("0.30")),
        ("1", Subtract, "0.05", Ok("0.95")),
        ("1.50", Multiply, "-2.5", Ok("-3.750")),
        ("2.0000000000000000", Multiply, "0.5000000000000000", Ok("1.0")),
        ("-7.5", Quotient, "2", Ok("-3")),
        ("-7.5", Remainder, "2", Ok("-1.5")),
        ("-2.345", Round(Rounding::Nearest, 2), "0", Ok("-2.35")),
        ("1250", Round(Rounding::Nearest, -2), "0", Ok("1300")),
        ("-0.1", Round(Rounding::Floor, 0), "0", Ok("-1")),
        ("1", Remainder, "0.0", Err(ArithmeticError::DivisionByZero)),
        (&nines, Add, "1", Err(ArithmeticError::Overflow)),
        (&nines, Multiply, &nines, Err(ArithmeticError::Overflow)),
    ] {
        assert_eq!(number(one).apply(function, number(other)), expected.map(number), "{one} {function:?} {other}");
    }
    assert_eq!(number(&nines).compare(number("0.001")), Ordering::Greater);
}
