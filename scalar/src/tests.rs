use tenon_model::Function;

use crate::function::FunctionChain;

const NUMBER: Function = Function::Number { decimal_mark: b'.' };
const DATE: Function = Function::Date { format: None, standard: true };

#[track_caller]
fn check(rules: &[Function], cases: &[(&str, &str)]) {
    let mut chain = FunctionChain::new(rules).unwrap();
    for (value, expected) in cases {
        let result = match chain.apply(value.as_bytes().into(), true) {
            Ok(Some(text)) => str::from_utf8(text.bytes()).unwrap(),
            Ok(None) => "null",
            Err(_) => "bad",
        };
        assert_eq!(result, *expected, "{value}");
    }
}

#[test]
fn numbers_are_exact_and_exponents_stay_small() {
    check(
        &[NUMBER],
        &[
            ("007", "7"),
            ("7.0", "7"),
            ("+.7e1", "7"),
            (" 700 ", "700"),
            ("-0.0", "0"),
            ("-00.0120", "-0.012"),
            ("12.5E-1", "1.25"),
        ],
    );
    check(
        &[NUMBER],
        &[("18446744073709551617", "18446744073709551617"), ("10e999999999", "1e1000000000"), ("1e-99", "1e-99")],
    );
    check(&[NUMBER], &[(&format!("1{}", "0".repeat(41)), "1e41"), ("1e40", &format!("1{}", "0".repeat(40)))]);
    check(
        &[NUMBER],
        &[
            ("1,5", "bad"),
            (".", "bad"),
            ("1e", "bad"),
            ("NaN", "bad"),
            ("0x10", "bad"),
            ("1e9223372036854775807", "bad"),
        ],
    );
    check(&[Function::Number { decimal_mark: b',' }], &[("1,50", "1.5"), ("1.500", "bad")]);
}

#[test]
fn dates_are_read_only_where_they_cannot_be_misread() {
    let same_day = [
        "2024-03-01",
        "2024/3/1",
        "1 Mar 2024",
        "March 1, 2024",
        "01-MAR-2024",
        "2024-03-01 00:00:00 UTC",
        "2024-03-01T01:00+01:00",
    ];
    check(&[DATE], &same_day.map(|spelling| (spelling, "2024-03-01")));
    check(
        &[DATE],
        &[("2024-03-01 10:20:30.50", "2024-03-01T10:20:30.5Z"), ("2024/03/01 10:20", "2024-03-01T10:20:00Z")],
    );
    check(
        &[DATE],
        &["01/02/2024", "01/02/03", "1 Mar 24", "20240301", "2024-02-30", "2024-03-01T10:00[Europe/Oslo]"]
            .map(|text| (text, "bad")),
    );
    let format = |format: &str| Function::Date { format: Some(format.into()), standard: false };
    check(&[format("%d/%m/%Y")], &[("01/02/2024", "2024-02-01"), ("2024-02-01", "bad")]);
    check(&[format("%s")], &[("86401", "1970-01-02T00:00:01Z")]);
    check(&[format("%s%.f")], &[("1.5", "1970-01-01T00:00:01.5Z"), ("-1.5", "1969-12-31T23:59:58.5Z")]);
    check(&[format("%Y%m")], &[("202402", "2024-02-01")]);
    check(&[format("%d/%m/%Y")], &[("05/03/24", "bad"), ("01/01/0001", "0001-01-01")]);
    check(&[format("%d/%m/%y")], &[("05/03/24", "2024-03-05")]);
    check(&[format("%G-%V-%u")], &[("2024-10-1", "2024-03-04"), ("24-10-1", "bad")]);
}

#[test]
fn a_date_format_must_use_every_field_that_it_reads() {
    let is_valid =
        |format: &str| FunctionChain::new(&[Function::Date { format: Some(format.into()), standard: false }]).is_ok();
    for format in ["%Y-%W", "%Y-%U", "%G-%V", "%Y %d", "%Y-%m %a", "%F %M", "%H:%M"] {
        assert!(!is_valid(format), "{format}");
    }
    for format in [
        "%Y",
        "%b %Y",
        "%Y-%j",
        "%a, %e %b %Y %T %z",
        "%m/%d/%y %I:%M %p",
        "%F %H",
        "%FT%T%.f%:z",
        "%F %T %Q",
        "%Y%m%d%H%M%S",
    ] {
        assert!(is_valid(format), "{format}");
    }
}

#[test]
fn buckets_round_down() {
    check(
        &[NUMBER, Function::NumberBucket("100".into())],
        &[("199.9", "100"), ("-0.1", "-100"), ("-100", "-100"), ("1e-99", "0"), ("1e99", "bad")],
    );
    check(&[NUMBER, Function::NumberBucket("0.25".into())], &[("1.3", "1.25"), ("7", "7")]);
    let bucket = |width: &str| [DATE, Function::DateBucket(width.into())];
    check(&bucket("1 month"), &[("2024-02-29 23:59", "2024-02-01"), ("1969-12-31", "1969-12-01")]);
    check(&bucket("1 week"), &[("2024-03-03", "2024-02-26")]);
    check(&bucket("15m"), &[("1969-12-31 23:59:59.5", "1969-12-31T23:45:00Z")]);
}

#[test]
fn text_rules_count_characters_and_know_unicode() {
    check(&[Function::Trim, Function::Lower], &[("\u{a0}Straße\t", "strasse"), ("  ", "null")]);
    check(&[Function::Nfc], &[("e\u{301}", "é"), ("ﬁ", "ﬁ")]);
    check(&[Function::Nfkc], &[("ﬁ１", "fi1")]);
    check(&[Function::Substr { start: 2, length: 2 }], &[("北京移动", "京移"), ("ab", "b"), ("a", "null")]);
    check(&[Function::Regex(r"-(\d+)".into())], &[("a-12b", "12"), ("a", "null")]);
}
