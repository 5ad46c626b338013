//! Expressions in options, `tenon select` and `tenon schema`.

use crate::harness::{Cluster, Folder, table};

fn select(folder: &Folder, expression: &str) -> crate::harness::Ran {
    folder.write("expression", expression);
    folder.run("tenon select a.csv --select \"$(cat expression) as x\" --no-output-header")
}

#[test]
fn text_takes_its_type_from_its_use() {
    let folder = Folder::with(&[("a.csv", "n,d,s,none\n0.10,2024-01-31,Straße,\n")]);
    for (expression, value) in [
        ("n + 0.20", "0.30"),
        ("n * 12345678901234567890", "1234567890123456789.00"),
        ("7 // 2 + 7 % 2", "4"),
        ("n / 4", "0.025"),
        ("n = 0.1", "true"),
        ("n = '0.1'", "false"),
        ("s = 1", "false"),
        ("cast(d + interval '1' month as date)", "2024-02-29"),
        ("strftime(d, '%S.%f %%f')", "00.000000 %f"),
        ("year(d) * 100 + month(d)", "202401"),
        ("upper(left(s, 2)) || length(s)", "ST6"),
        ("coalesce(none, s)", "Straße"),
        ("coalesce(n in (1, null), true)", "true"),
        ("case when n > 1 then s + 1 else 0 end", "0"),
    ] {
        assert_eq!(select(&folder, expression).ok(), format!("{value}\n"), "{expression}");
    }
}

#[test]
fn what_cannot_be_computed_is_a_bad_row() {
    let folder = Folder::with(&[("a.csv", &format!("k,n\n1,2\n2,0\n3,many\n4,{}\n", "9".repeat(38)))]);
    folder.write("b.csv", "k,m\n1,5\n2,5\n3,5\n4,5\n");
    for (condition, line) in [("k<3", "line 3"), ("k=3", "line 4"), ("k=4", "line 5")] {
        folder
            .run(&format!("tenon select a.csv --where '{condition}' --select '10 // n + n * 10'"))
            .fails(3, &["a.csv", line]);
    }
    let skipping = "tenon select a.csv --select '10 // n + n * 10 as x' --bad-rows skip --report r.json";
    assert_eq!(folder.run(skipping).ok(), "x\n25\n");
    assert_eq!(folder.json("r.json")["tables"][0]["rejected"], 3);
    folder.refuses("a.csv b.csv --on k --where 'k<4' --select 'n * m'", 3, &["a.csv", "line 4", "many"]);
    folder.joins("a.csv b.csv --on k --where 'k<4' --select 'n * m as x' --bad-rows skip", "x\n10\n0\n");
    let too_late = "a.csv b.csv --on k --where 'k<4' --select 'case when m > 1 then n + 1 end' --bad-rows skip";
    folder.refuses(too_late, 3, &["line 4", "cannot be skipped"]);
}

#[test]
fn an_unquoted_date_is_a_word_alone_and_is_never_subtracted() {
    let folder = Folder::with(&[("a.csv", "id,seen\n007,2024-01-01 13:00:00\n7,2024-01-01 11:00:00\n")]);
    for (condition, ids) in [("seen>=2024-01-01 12:00:00", "007\n"), ("id=007", "007\n"), ("id=7", "007\n7\n")] {
        assert_eq!(
            folder.run(&format!("tenon select a.csv --where '{condition}' --select id")).ok(),
            format!("id\n{ids}")
        );
    }
    folder.run("tenon select a.csv --where 'id=7 and seen>2024-01-01'").fails(2, &["2024-01-01"]);
}

#[test]
fn against_a_date_text_that_is_a_date_counts_as_one() {
    let rows = "id,seen\n1,2024-01-31 10:00:00\n2,2024-01-31 00:00:00\n3,2024-01-30T23:00:00-05:00\n4,2023\n";
    let folder = Folder::with(&[("a.csv", rows)]);
    for (condition, ids) in [("seen>=2024-01-31T01:00:00", "1\n3\n"), ("seen <= '2024-01-31'", "2\n4\n")] {
        assert_eq!(
            folder.run(&format!("tenon select a.csv --where \"{condition}\" --select id")).ok(),
            format!("id\n{ids}")
        );
    }
}

#[test]
fn a_choice_among_json_values_keeps_their_kinds() {
    let folder = Folder::with(&[("a.jsonl", "{\"a\":1,\"b\":\"x\"}\n{\"b\":\"2\"}\n{\"b\":{\"c\":true}}\n")]);
    let chosen =
        folder.run("tenon select a.jsonl --select 'coalesce(a, b) as c, a || b as d' --output-format jsonl").ok();
    assert_eq!(chosen, "{\"c\":1,\"d\":\"1x\"}\n{\"c\":\"2\",\"d\":null}\n{\"c\":{\"c\":true},\"d\":null}\n");
    let used = "tenon select a.jsonl --where \"coalesce(a, b) in ('1', '2')\" --select 'coalesce(a, b) + 1 as c'";
    assert_eq!(folder.run(used).ok(), "c\n2\n3\n");
    assert_eq!(
        folder.run("tenon group a.jsonl --by 'coalesce(a, b) = 1 as c' --agg 'count()' --order-by c").ok(),
        "c,count\nfalse,2\ntrue,1\n"
    );
}

#[test]
fn joined_rows_are_filtered_aggregated_ordered_and_limited() {
    let folder =
        Folder::with(&[("a.csv", "k,qty\n1,2\n1,3\n2,10\n3,1\n"), ("b.csv", "k,kind,price\n1,x,1.5\n2,y,2\n")]);
    folder.joins("a.csv b.csv --on k --agg 'sum(qty * price) as total, count(*) as n'", "total,n\n27.5,3\n");
    folder.joins("a.csv b.csv --on k --by kind --agg 'median(qty) as m' --having 'count(*) > 1'", "kind,m\nx,2.5\n");
    folder.joins("a.csv b.csv --on k --order-by 'qty * price desc' --limit 1 --select qty", "qty\n10\n");
    folder.joins("a.csv b.csv --on k --how left --where 'kind is null' --select qty", "qty\n1\n");
}

#[test]
fn a_limit_stops_reading_early() {
    let folder = Folder::with(&[("a.csv", &(table("k,v", 2_000_000, |row| format!("{row},v")) + "a bad row\n"))]);
    assert_eq!(folder.run("tenon select a.csv --limit 2 --report r.json").ok(), "k,v\n0,v\n1,v\n");
    assert!(folder.json("r.json")["tables"][0]["read"].as_u64().unwrap() < 1_000_000);
}

#[test]
fn a_schema_is_the_same_on_a_cluster() {
    let cluster = Cluster::start(1);
    cluster.write("root/a.txt", "id;price\n1;2.50\n");
    let on_cluster = cluster.run("tenon schema cluster:a.txt --types 'price=decimal(9,2)' --json").ok();
    assert_eq!(
        cluster.run("TENON_COORDINATOR= tenon schema root/a.txt --types 'price=decimal(9,2)' --json").ok(),
        on_cluster
    );
    let expected = serde_json::json!({
        "format": "csv", "delimiter": ";", "quote": "\"", "has_names": true, "files": 1, "bytes": 16,
        "columns": [{"name": "id", "type": "text"}, {"name": "price", "type": "decimal(9,2)"}],
    });
    assert_eq!(on_cluster.parse::<serde_json::Value>().unwrap(), expected);
}

#[test]
fn a_terminal_gets_an_aligned_table_without_control_characters() {
    let folder = Folder::with(&[("a.csv", "name,n\n\"a,\nb\",100\n\x1b[2J,7\n")]);
    let on_terminal = r#"python3 -c 'import pty; pty.spawn(["tenon", "select", "a.csv", "-q"])' </dev/null"#;
    let shown = folder.run(on_terminal).ok().replace('\r', "");
    assert_eq!(shown, "name         n\na,\\nb      100\n\\u{1b}[2J    7\n");
}
