//! Checks, side files, the dry run and hints.

use serde_json::json;

use crate::harness::{Folder, table};

fn pair() -> Folder {
    Folder::with(&[("a.csv", "k,a\n1,p\n,q\n2,r\n,s\n2,t\n9,u\n"), ("b.tsv", "k\tb\n1\tv\n2\tw\n3\tx\n3\ty\n")])
}

#[test]
fn validate_names_the_key_and_two_of_its_lines() {
    let folder = pair();
    folder.refuses("a.csv b.tsv --on k --validate m:1", 3, &["b.tsv, line 4 and b.tsv, line 5", "\"3\""]);
    folder.refuses("a.csv b.tsv --on k --validate 1:m", 3, &["a.csv, line 4 and a.csv, line 6", "\"2\""]);
    folder.write("c.csv", "k,c\n,1\n,2\n3,3\n");
    let report = folder.report("c.csv c.csv --on k --validate 1:1");
    assert_eq!([&report["rows_written"], &report["left"]["read"], &report["left"]["null_key"]], [1, 3, 2]);
}

#[test]
fn require_match_names_the_first_row_without_a_partner() {
    let folder = pair();
    folder.refuses("a.csv b.tsv --on k --require-match left", 3, &["a.csv, line 3", "a null key", "3 such left rows"]);
    folder.refuses("a.csv b.tsv --on k --require-match right", 3, &["b.tsv, line 4", "\"3\""]);
    folder.joins("b.tsv b.tsv --on k --how semi --require-match both", &folder.read("b.tsv"));
}

#[test]
fn unmatched_rows_go_to_side_files_in_their_own_columns() {
    let folder = pair();
    folder.run("tenon join a.csv b.tsv --on k --select b --unmatched-left l.txt --unmatched-right r.csv").ok();
    assert_eq!((folder.read("l.txt"), folder.read("r.csv")), ("k,a\n,q\n,s\n9,u\n".into(), "k,b\n3,x\n3,y\n".into()));
}

#[test]
fn a_failed_guard_publishes_nothing_but_the_report() {
    let folder = pair();
    let files = "-o out.csv --unmatched-left l.csv --rejects bad.csv --report report.json";
    folder.refuses(&format!("a.csv b.tsv --on k --max-unmatched 49.9% {files}"), 3, &["3 of 6 left rows"]);
    assert_eq!(folder.list("."), ["a.csv", "b.tsv", "report.json", "temp"]);
    let report = folder.json("report.json");
    assert_eq!([&report["error"]["exit_code"], &report["left"]["matched"]], [3, 3]);
    assert_eq!(folder.run("tenon join a.csv b.tsv --on k --max-unmatched 2").fails(3, &[]).stdout, "");
    folder.run("tenon join a.csv b.tsv --on k --max-unmatched 50%").ok();

    folder.write("c.csv", "k,c\n1,1\nbad\n2,2\n");
    folder.refuses("c.csv b.tsv --on k --bad-rows skip --max-rejected 0", 3, &["1 of 7 rows were skipped"]);
    let quiet = folder.run("tenon join c.csv b.tsv --on k --bad-rows skip --max-rejected 1 -q");
    assert_eq!((quiet.code, quiet.stderr.as_str()), (0, "warning: skipped 1 bad left row\n"));
}

#[test]
fn a_dry_run_counts_a_huge_join_exactly_and_writes_nothing() {
    let folder = Folder::with(&[("a.csv", &table("k", 300, |row| (row % 3 / 2).to_string()))]);
    let report = folder.report("a.csv a.csv --on k --dry-run -o out.csv");
    assert_eq!(report["rows_written"], 50_000);
    assert_eq!(report["hottest_keys"], json!([{"key": "\"0\"", "rows": 40_000}, {"key": "\"1\"", "rows": 10_000}]));
    assert!(!folder.path("out.csv").exists());
}

#[test]
fn hints_say_why_keys_missed() {
    for (left, right, hint) in [
        ("00417", "417", r#"about 1 unmatched left row would match with --numeric ("00417" and "417")"#),
        ("1", "1.0", r#"with --numeric ("1" and "1.0")"#),
        ("École", "éCOLE", r#"with --ignore-case ("École" and "éCOLE")"#),
        ("a", "a ", r#"with --trim ("a" and "a ")"#),
        (" A", "a", "with --trim and --ignore-case"),
        ("e\u{301}", "é", "with nfkc()"),
        ("NULL", "NULL", "--null 'NULL'"),
        ("z", "z,1\nz", r#"1 left row matched more than once (such as "z")"#),
    ] {
        let folder = Folder::with(&[
            ("a.csv", &format!("k,a\n{left},1\nsame,2\nlost,3\n")),
            ("b.csv", &format!("k,b\n{right},1\nsame,2\n")),
        ]);
        let hints = folder.report("a.csv b.csv --on k --how left")["hints"].clone();
        assert!(hints.as_array().unwrap().len() == 1 && hints[0].as_str().unwrap().contains(hint), "{hints}");
    }
    let clean = Folder::with(&[("a.csv", "k,a\n1,x\n2,y\n"), ("b.csv", "k,b\n1,x\n20,y\n")]);
    assert_eq!(clean.report("a.csv b.csv --on k --how left")["hints"], json!([]));
}

#[test]
fn a_hint_is_estimated_from_a_sample_of_many_misses() {
    let left = table("k", 60_000, |row| [format!("0{row}"), format!("{row}"), format!("x{row}")][row % 3].clone());
    let folder = Folder::with(&[("a.csv", &left), ("b.csv", &table("k", 60_000, |row| row.to_string()))]);
    let stderr = folder.run("tenon join a.csv b.csv --on k --how left").stderr;
    assert!(
        ["19,000", "20,000", "21,000"].iter().any(|rows| stderr.contains(&format!("hint: about {rows} unmatched"))),
        "{stderr}"
    );
}
