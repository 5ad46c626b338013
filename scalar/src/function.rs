//! The functions that normalise text before it is compared, such as `trim` and `number`.

use regex::bytes::{CaptureLocations, Regex};
use tenon_model::{Failure, Function, Result, quoted};
use unicode_normalization::UnicodeNormalization;

use crate::date::{DateBucket, DateParser};
use crate::expected::Expected;
use crate::number::{self, NumberBucket, trim};
use crate::padded_slice::Padded;
use crate::text_function::character_offset;

/// The functions of one expression, ready to apply in order.
pub struct FunctionChain {
    steps: Vec<Step>,
    done: Vec<u8>,
    next: Vec<u8>,
}

enum Step {
    Trim,
    Lower,
    Nfc,
    Nfkc,
    Substr { skip: usize, length: usize },
    Regex(Regex, CaptureLocations),
    Number { decimal_mark: u8 },
    Date(DateParser),
    NumberBucket(NumberBucket),
    DateBucket(DateBucket),
}

impl FunctionChain {
    pub fn new(rules: &[Function]) -> Result<Self> {
        let steps = rules.iter().filter(|rule| **rule != Function::Text).map(Step::new).collect::<Result<_>>()?;
        Ok(FunctionChain { steps, done: Vec::new(), next: Vec::new() })
    }

    /// The text to compare in place of `value`, or `None` for null.
    #[inline(always)]
    pub fn apply<'a>(&'a mut self, value: Padded<'a>, empty_is_null: bool) -> Result<Option<Padded<'a>>, Expected> {
        if self.steps.is_empty() {
            Ok(Some(value))
        } else {
            Ok(self.run_steps(&value, empty_is_null)?.map(Padded::from))
        }
    }

    fn run_steps(&mut self, value: &[u8], empty_is_null: bool) -> Result<Option<&[u8]>, Expected> {
        for (index, step) in self.steps.iter_mut().enumerate() {
            self.next.clear();
            let found = step.apply(if index == 0 { value } else { &self.done }, &mut self.next)?;
            if !found || empty_is_null && self.next.is_empty() {
                return Ok(None);
            }
            std::mem::swap(&mut self.done, &mut self.next);
        }
        Ok(Some(&self.done))
    }
}

impl Step {
    fn new(rule: &Function) -> Result<Step> {
        Ok(match rule {
            Function::Text => Step::Substr { skip: 0, length: usize::MAX },
            Function::Trim => Step::Trim,
            Function::Lower => Step::Lower,
            Function::Nfc => Step::Nfc,
            Function::Nfkc => Step::Nfkc,
            Function::Substr { start, length } => Step::Substr { skip: start.saturating_sub(1), length: *length },
            Function::Regex(pattern) => {
                let regex = compile_pattern(pattern)?;
                if regex.captures_len() < 2 {
                    return Err(unusable(pattern, "has no capture group; put the part to compare in parentheses"));
                }
                let locations = regex.capture_locations();
                Step::Regex(regex, locations)
            }
            Function::Number { decimal_mark } => Step::Number { decimal_mark: *decimal_mark },
            Function::Date { format, standard } => Step::Date(DateParser::new(format.clone(), *standard)?),
            Function::NumberBucket(width) => Step::NumberBucket(NumberBucket::new(width)?),
            Function::DateBucket(width) => Step::DateBucket(DateBucket::new(width)?),
        })
    }

    /// Returns false for null.
    #[inline]
    fn apply(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<bool, Expected> {
        let text = || str::from_utf8(value).map_err(|_| "text");
        match self {
            Step::Trim => out.extend_from_slice(trim(value)),
            Step::Lower if value.is_ascii() => out.extend(value.iter().map(u8::to_ascii_lowercase)),
            Step::Lower => push_characters(caseless::Caseless::default_case_fold(text()?.chars()), out),
            Step::Nfc | Step::Nfkc if value.is_ascii() => out.extend_from_slice(value),
            Step::Nfc => push_characters(text()?.nfc(), out),
            Step::Nfkc => push_characters(text()?.nfkc(), out),
            Step::Substr { skip, length } => {
                let rest = &value[character_offset(value, *skip)..];
                out.extend_from_slice(&rest[..character_offset(rest, *length)]);
            }
            Step::Regex(regex, locations) => {
                let Some((start, end)) = regex.captures_read(locations, value).and_then(|_| locations.get(1)) else {
                    return Ok(false);
                };
                out.extend_from_slice(&value[start..end]);
            }
            Step::Number { decimal_mark } => number::canonical(trim(value), *decimal_mark, out)?,
            Step::Date(reader) => reader.canonical(text()?.trim(), out)?,
            Step::NumberBucket(bucket) => bucket.start_of(value, out)?,
            Step::DateBucket(bucket) => bucket.start_of(text()?, out)?,
        }
        Ok(true)
    }
}

fn push_characters(characters: impl Iterator<Item = char>, out: &mut Vec<u8>) {
    characters.for_each(|character| out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()));
}

pub fn compile_pattern(pattern: &str) -> Result<Regex> {
    // The `str` version of `Regex` refuses patterns that could match part of a character.
    regex::Regex::new(pattern).and_then(|_| Regex::new(pattern)).map_err(|error| {
        unusable(pattern, &format!("is not valid: {}", error.to_string().lines().last().unwrap_or_default()))
    })
}

fn unusable(pattern: &str, cause: &str) -> Failure {
    Failure::usage(format!("the pattern {} {cause}", quoted(pattern)))
}
