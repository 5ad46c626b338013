//! What must hold for any bytes at all. `formats/fuzz/run` looks for bytes that break it.

use tenon_engine::{Record, decode, seal};
use tenon_model::{Collation, Dialect, Domain, Function, Quoting, TimeUnit};
use tenon_scalar::{
    Addend, Buffer, FunctionChain, ShortNumbers, instant, parse_ordinal, read_ordinal_key, show_key, tolerance,
    write_ordinal_key, write_sort_key,
};

use crate::delimited::boundary::{last_boundary, search_forwards};
use crate::delimited::field::value_of;
use crate::delimited::scan::Fields;
use crate::delimited::syntax::Syntax;
use crate::parquet::pages::fuzz::pages;

pub type FuzzTarget = (&'static str, fn(&[u8]));
pub const TARGETS: [FuzzTarget; 4] = [("text", text), ("keys", keys), ("frames", frames), ("pages", pages)];

/// The vector scanner agrees with the plain one, and a cut at a boundary changes no field.
fn text(data: &[u8]) {
    let [choice, cut, text @ ..] = data else { return };
    // Readers scan only what they have found to be UTF-8.
    let (choice, text) = (usize::from(*choice), (String::from_utf8_lossy(text) + "\n").into_owned().into_bytes());
    let dialect = Dialect {
        quoting: [Quoting::Strict(b'"'), Quoting::WithinLine(b'"'), Quoting::None][choice / 4 % 3],
        escape: (choice >= 128).then_some(b'\\'),
        escape_sequences: choice >= 192,
        skips_spaces: choice / 12 % 3 == 0,
        ..Dialect::with_delimiter([",", "\t", "||", "é"][choice % 4])
    };
    let (syntax, mut plain, mut vector) = (Syntax::new(&dialect), Fields::default(), Fields::default());
    plain.scan_plainly(&text, &syntax);
    vector.scan(&text, &syntax);
    assert_eq!((vector.ends(), &vector.faults), (plain.ends(), &plain.faults));
    for row in plain.rows(&text, 1).filter(|_| plain.faults.is_empty()) {
        let first = &text[row.start as usize..plain.ends()[row.first_field as usize] as usize];
        assert!(value_of(first.into(), &syntax, &mut Vec::new()).len() <= first.len());
    }

    let front = &text[..usize::from(*cut).min(text.len())];
    let boundary = last_boundary(front, &syntax);
    assert_eq!(boundary, search_forwards(front, &syntax).0);
    if let Some(boundary) = boundary.filter(|&boundary| boundary < text.len() && plain.faults.is_empty()) {
        vector.scan(&text[boundary..], &syntax);
        let later = plain.ends().iter().filter_map(|end| end.checked_sub(boundary as u32));
        assert!(later.eq(vector.ends().iter().copied()));
    }
}

/// No function panics, each gives text, and a canonical number or date is its own canonical form.
fn keys(data: &[u8]) {
    let Some((value, argument)) = str::from_utf8(data).ok().and_then(|text| text.split_once('\n')) else { return };
    let (number, date) = (Function::Number { decimal_mark: b'.' }, Function::Date { format: None, standard: true });
    let apply = |rules: &[Function], value: &str| {
        let result = FunctionChain::new(rules).ok()?.apply(value.as_bytes().into(), true).ok()??.to_vec();
        Some(String::from_utf8(result).expect("a rule gives text"))
    };
    for rule in [&number, &date].map(std::slice::from_ref) {
        if let Some(canonical) = apply(rule, value) {
            assert_eq!(apply(rule, &canonical), Some(canonical));
        }
    }
    apply(
        &[Function::Nfkc, Function::Lower, Function::Trim, Function::Substr { start: argument.len(), length: 3 }],
        value,
    );
    apply(&[Function::Date { format: Some(argument.into()), standard: false }], value);
    apply(&[number, Function::NumberBucket(argument.into())], value);
    apply(&[date, Function::DateBucket(argument.into())], value);

    let mut out = Buffer::default();
    write_sort_key(value.as_bytes(), Collation::Text, true, &mut out);
    let _ = (instant(value.as_bytes(), None), tolerance(argument));
    if let Ok(addend) = Addend::parse(value.as_bytes()) {
        assert_eq!(parse_ordinal(value.as_bytes(), Domain::Scaled(addend.decimals)), Some(addend.units));
    }
    let mut short = ShortNumbers::new(1);
    short.set_all(format!("{argument:>16.16}{value}").as_bytes(), |_| {
        Some((16, value.len() as u32)).filter(|_| argument.is_ascii())
    });
    if let Some(addend) = short.read().flatten().next() {
        assert_eq!(Addend::parse(value.as_bytes()), Ok(addend));
    }
    for domain in [
        Domain::Scaled(2),
        Domain::Float { bits: 32 },
        Domain::Instant,
        Domain::TimeOfDay,
        Domain::Duration(TimeUnit::Second),
    ] {
        if let Some(ordinal) = parse_ordinal(value.as_bytes(), domain) {
            out.clear();
            write_ordinal_key(ordinal, domain, &mut out);
            assert_eq!(read_ordinal_key(&out), Some(ordinal));
            assert!(!show_key(&out).is_empty());
        }
    }
}

/// Even with a valid checksum, a frame is either refused or gives records that can be stored and read again.
fn frames(data: &[u8]) {
    let [fields, records @ ..] = data else { return };
    let fields = usize::from(fields % 6) + 1;
    let (mut frame, mut spans, mut copy, mut copied_spans) = Default::default();
    Buffer::extend(&mut frame, records);
    seal(&mut frame);
    if decode(&frame, fields, &mut spans).is_none() {
        return;
    }
    spans.chunks(fields).for_each(|spans| Record { bytes: &frame, spans }.append_to(&mut copy));
    seal(&mut copy);
    decode(&copy, fields, &mut copied_spans).expect("what was stored decodes");
    assert_eq!(spans.len(), copied_spans.len());
    for (span, copied) in spans.iter().zip(&copied_spans) {
        assert!(span.is_null() == copied.is_null() && (span.is_null() || span.of(&frame) == copied.of(&copy)));
    }
}

#[test]
fn seeded_soup_breaks_nothing() {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    let config = Config { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::with_cases(2000) };
    let holds = |soup: String| {
        TARGETS.iter().for_each(|(_, target)| target(soup.as_bytes()));
        Ok::<(), TestCaseError>(())
    };
    TestRunner::new(config).run(&"[-0-9.e,\"\\\\\n\r\0-\x03é]{0,24}", holds).unwrap();
}
