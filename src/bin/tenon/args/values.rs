//! Parsers for the values of options.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tenon_model::Result;

/// An option with named values. The model's enums know nothing of clap.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    values: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|(name, _)| name))
        .map(|given| values.iter().find(|(name, _)| *name == given).expect("clap has checked the name").1)
}

pub fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| "expected a size above zero, such as 256MiB".to_owned())
}
