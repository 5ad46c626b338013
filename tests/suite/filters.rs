//! What `--where` compares, and which times `--asof` accepts.

use crate::harness::Folder;

#[test]
fn a_word_that_names_a_column_is_that_column() {
    let folder = Folder::with(&[("a.csv", "id,ship,due\n1,2024-01-05,9 Jan 2024\n2,2024-01-09,2024-01-05\n3,due,\n")]);
    folder.run("tenon group a.csv --order-by id -o a.parquet").ok();
    for (condition, ids) in [
        ("ship<due", "1\n"),
        ("ship>DUE", "2\n"),
        ("ship!=due", "1\n2\n"),
        ("ship=\"due\"", "3\n"),
        ("regex(id,'^(1|3)$')!=", "1\n3\n"),
    ] {
        for input in ["a.csv", "a.parquet"] {
            let mut line = folder
                .shell(&format!("tenon group {input} --where \"$0\" --order-by id --output-format csv | cut -d, -f1"));
            assert_eq!(
                String::from_utf8(line.arg(condition).output().unwrap().stdout).unwrap(),
                format!("id\n{ids}"),
                "{condition}"
            );
        }
    }
    let by_date = folder.run("tenon group a.csv --where 'id<3' --where 'date(due)>ship' --by id --agg 'count()'");
    assert_eq!(by_date.ok(), "id,count\n1,1\n");
    for (condition, ids) in [("id=1 or id=3", "id\n1\n3\n"), ("id<3 and ship<date(due)", "id\n1\n")] {
        assert_eq!(folder.run(&format!("tenon select a.csv --where '{condition}' --select id")).ok(), ids);
    }
    for condition in ["id=1 || id=2", "id=1 && id=2"] {
        folder.run(&format!("tenon group a.csv --where '{condition}' --by id")).fails(2, &["--where"]);
    }
}

#[test]
fn a_condition_with_a_tables_name_filters_that_table_alone() {
    let folder = Folder::with(&[("a.csv", "k,qty\n1,9\n2,9\n3,1\n"), ("b.csv", "k,qty,most\n1,9,5\n2,1,5\n3,9,5\n")]);
    folder.joins("a.csv b.csv --on k --where 'left.qty>5' --select k", "k\n1\n2\n");
    folder.joins("a.csv b.csv --on k --where 'right.qty>most' --select k", "k\n1\n3\n");
    folder.joins("a.csv b.csv --on k --where 'qty>5' --select k", "k\n1\n");
    folder.joins("a.csv b.csv --on k --where 'left.qty>right.qty' --select k", "k\n2\n");
    folder.refuses("a.csv b.csv --on k --where 'qty>most'", 2, &["left.qty or right.qty"]);
}

#[test]
fn a_time_that_a_rule_makes_null_matches_nothing() {
    let folder = Folder::with(&[("a.csv", "k,t\na,5\na, \na,20\n"), ("b.csv", "k,at,v\na, ,none\na,10,ten\n")]);
    for direction in ["backward", "nearest --tolerance 4"] {
        let join = format!("a.csv b.csv --on k --asof 'number(trim(t))=trim(at)' --direction {direction} --select t,v");
        folder.joins(&join, if direction == "backward" { "t,v\n20,ten\n" } else { "t,v\n" });
        let report = folder.report(&join);
        assert_eq!([&report["left"]["null_key"], &report["right"]["null_key"]], [1, 1]);
    }
}

#[test]
fn numbers_are_not_compared_with_dates() {
    let folder = Folder::with(&[("a.csv", "k,t\na,20240305\n"), ("b.csv", "k,at\na,2024-03-01\na,2024-04-01\n")]);
    folder.refuses("a.csv b.csv --on k --asof t=at", 2, &["numbers in \"t\"", "date(t,'%Y%m%d')"]);
    folder.joins("a.csv b.csv --on k --asof \"date(t,'%Y%m%d')=at\"", "k,t,at\na,20240305,2024-03-01\n");
    folder.write("a.csv", "k,t\na,2024-03-05\na,2024-03-06\na,45356\n");
    folder.refuses("a.csv b.csv --on k --asof t=at", 3, &["line 4", "is not a date"]);
}
