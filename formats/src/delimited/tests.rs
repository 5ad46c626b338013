use csv_core::{ReadFieldResult, ReaderBuilder};
use fearless_simd::Level;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tenon_model::{Dialect, Quoting};
use tenon_scalar::{Buffer, write_value};

use super::boundary::{last_boundary, search_forwards};
use super::field::value_of;
use super::scan::Fields;
use super::syntax::{Syntax, is_line_end};

type Rows = Vec<Vec<Vec<u8>>>;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::with_cases(3000) }
}

/// Every vector level that this processor has.
fn levels() -> Vec<Level> {
    let mut levels = vec![Level::new(), Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_avx2().map(Level::Avx2));
    levels.dedup_by_key(|level| format!("{level:?}"));
    levels
}

fn soup() -> impl Strategy<Value = Vec<u8>> {
    let pieces =
        ["a", " ", "bc", ",", ",", "\n", "\r\n", "\r", "\"", "\"\"", "\\", "|", "é", "0123456789012345678901234"];
    prop::collection::vec(select(pieces.to_vec()), 0..60).prop_map(|pieces| pieces.concat().into_bytes())
}

/// Mostly well-formed, so that the vector path is taken.
fn tidy_text() -> impl Strategy<Value = Vec<u8>> {
    let quoted = soup().prop_map(|value| format!("\"{}\"", String::from_utf8(value).unwrap().replace('"', "\"\"")));
    let field = prop_oneof![20 => "[a-z]{0,3}", 5 => quoted, 1 => "[a-z]\"[a-z]?"];
    let cell = (field, select(vec![",", ",", ",", "\n", "\r\n", "\r", ", "])).prop_map(|(field, end)| field + end);
    prop::collection::vec(cell, 0..50).prop_map(|cells| cells.concat().into_bytes())
}

fn dialects() -> impl Strategy<Value = Dialect> {
    let quotings = vec![Quoting::Strict(b'"'), Quoting::Strict(b'"'), Quoting::WithinLine(b'"'), Quoting::None];
    let escapes = select(vec![None, None, Some(b'\\')]);
    (select(vec![",", ",", "||", "é"]), select(quotings), escapes, prop::bool::weighted(0.2)).prop_map(
        |(delimiter, quoting, escape, skips_spaces)| Dialect {
            quoting,
            escape,
            skips_spaces,
            ..Dialect::with_delimiter(delimiter)
        },
    )
}

fn values(fields: &Fields, text: &[u8], syntax: &Syntax) -> Rows {
    let row = |row: super::scan::Row| {
        let mut start = row.start as usize;
        let ends = &fields.ends()[row.first_field as usize..][..row.fields as usize];
        let value = |&end: &u32| {
            let field = &text[std::mem::replace(&mut start, end as usize + syntax.delimiter.len())..end as usize];
            value_of(field.into(), syntax, &mut Vec::new()).to_vec()
        };
        ends.iter().map(value).collect()
    };
    fields.rows(text, 2).filter(|found| !is_line_end(text[found.start as usize])).map(row).collect()
}

fn values_by_csv_core(mut text: &[u8]) -> Rows {
    let (mut reader, mut rows, mut row, mut room) =
        (ReaderBuilder::new().build(), Vec::new(), Vec::new(), vec![0; 4096]);
    loop {
        let (result, read, written) = reader.read_field(text, &mut room);
        text = &text[read..];
        let ReadFieldResult::Field { record_end } = result else { return rows };
        row.push(room[..written].to_vec());
        rows.extend(record_end.then(|| std::mem::take(&mut row)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn well_formed_text_reads_as_csv_core_reads_it(mut text in prop_oneof![soup(), tidy_text()]) {
        text.push(b'\n');
        let dialect = Dialect::with_delimiter(",");
        let (syntax, mut fields) = (Syntax::new(&dialect), Fields::default());
        for level in levels() {
            fields.scan_at(level, &text, &syntax);
            if fields.faults.is_empty() {
                prop_assert_eq!(values(&fields, &text, &syntax), values_by_csv_core(&text));
            }
        }
    }

    #[test]
    fn the_vector_path_agrees_with_the_plain_one(mut text in prop_oneof![soup(), tidy_text()], dialect in dialects()) {
        text.push(b'\n');
        let (syntax, mut plain, mut vector) = (Syntax::new(&dialect), Fields::default(), Fields::default());
        plain.scan_plainly(&text, &syntax);
        for level in levels() {
            vector.scan_at(level, &text, &syntax);
            prop_assert_eq!((vector.ends(), &vector.faults), (plain.ends(), &plain.faults));
            prop_assert!(vector.rows(&text, 3).eq(plain.rows(&text, 1)));
        }
    }

    #[test]
    fn searching_backwards_finds_the_true_boundary(text in prop_oneof![soup(), tidy_text()], dialect in dialects(), cut: prop::sample::Index) {
        let (syntax, front) = (Syntax::new(&dialect), &text[..cut.index(text.len() + 1)]);
        prop_assert_eq!(last_boundary(front, &syntax), search_forwards(front, &syntax).0);
    }

    #[test]
    fn what_is_written_reads_back(row in prop::collection::vec(soup(), 2..5), dialect in dialects()) {
        let (dialect, mut text) = (Dialect { escape: None, skips_spaces: false, ..dialect }, Buffer::default());
        let mut written = Vec::new();
        for value in row {
            let start = text.len();
            if write_value(Some(value[..].into()), &dialect, &mut text) {
                text.extend(dialect.delimiter.as_bytes());
                written.push(value);
            } else {
                prop_assert!(!matches!(dialect.quoting, Quoting::Strict(_)));
                text.truncate(start);
            }
        }
        text.extend(b"end\n");
        written.push(b"end".to_vec());
        let (syntax, mut fields) = (Syntax::new(&dialect), Fields::default());
        fields.scan(&text, &syntax);
        prop_assert_eq!(values(&fields, &text, &syntax), [written]);
    }
}

#[test]
fn malformed_quotes_are_faults_and_regular_ones_take_the_vector_path() {
    let dialect = Dialect::with_delimiter(",");
    let scanned = |text: &str| {
        let mut fields = Fields::default();
        fields.scan(text.as_bytes(), &Syntax::new(&dialect));
        (fields.regular, fields.faults.iter().map(|fault| (fault.start, fault.end)).collect::<Vec<_>>())
    };
    assert_eq!(scanned("\"a\"\"\n\",b\r\n"), (true, vec![]));
    assert_eq!(scanned("12\" pipe,b\n"), (false, vec![]));
    assert_eq!(scanned("a,\"b\"c,d\n"), (false, vec![(2, Some(6))]));
    assert_eq!(scanned("a,\"b\n"), (false, vec![(2, None)]));
}
