//! `tenon group`, where the property tests cannot reach: exact spellings, errors and programs.

use crate::harness::{Cluster, Folder, table, wait_for};

#[test]
fn sums_are_exact_and_nulls_are_skipped() {
    let folder = Folder::with(&[("a.csv", "k,v\na,0.1\na,0.2\na,\nb,99999999999999999999\nb,1\n,5\n")]);
    let totals = folder.run("tenon group a.csv --by k --agg 'count(),count(v):n,sum(v),max(v)' --order-by k").ok();
    assert_eq!(
        totals,
        "k,count,n,sum_v,max_v\na,3,2,0.3,0.2\nb,2,2,100000000000000000000,99999999999999999999\n,1,1,5,5\n"
    );
    folder.write("a.csv", "k,v\na,1\na,many\n");
    folder.run("tenon group a.csv --by k --agg 'sum(v)'").fails(3, &["a.csv, line 3", "many"]);
}

#[test]
fn select_chooses_among_the_columns_of_rows_and_of_results() {
    let folder = Folder::with(&[("a.csv", "k,v,w\na,1,x\na,2,y\nb,3,z\n")]);
    let top = folder.run("tenon group a.csv --by k --sort-by v:desc --head 1 --order-by v --select w:best,1").ok();
    assert_eq!(top, "best,k\ny,a\nz,b\n");
    assert_eq!(
        folder.run("tenon group a.csv --by k --agg 'count(),max(w)' --order-by count --select max_w").ok(),
        "max_w\nz\ny\n"
    );
    folder.run("tenon group a.csv --by k --select q").fails(2, &["--select", "q"]);
    folder.run("tenon group a.csv --by k --select k --reducer cat").fails(2, &["--select"]);
}

#[test]
fn a_sum_of_many_values_and_of_changing_decimals_is_exact() {
    let value = |row: usize| ["1", "0.25", "-9000000000000000000", "9000000000000000000.0000000001"][row % 4];
    let folder = Folder::with(&[("a.csv", &table("k,v", 280_000, |row| format!("{},{}", row % 8 / 4, value(row))))]);
    let totals = folder.run("tenon group a.csv --by k --agg 'sum(v),mean(v)' --select 2,3").ok();
    assert_eq!(totals, format!("sum_v,mean_v\n{}", "43750.0000035000,0.312500000025\n".repeat(2)));
}

#[test]
fn picked_json_values_keep_their_kind() {
    let folder = Folder::with(&[("a.jsonl", r#"{"k":"a","v":5,"s":"5","o":{"a":true}}"#)]);
    let group = "tenon group a.jsonl --by k --agg 'max(v):v,min(s):s,first(o):o,collect(v):all' --output-format jsonl";
    assert_eq!(folder.run(group).ok().trim(), r#"{"k":"a","v":5,"s":"5","o":{"a":true},"all":[5]}"#);
}

#[test]
fn a_reducer_gets_escaped_lines_and_reports_counters_and_failures() {
    let folder = Folder::with(&[("a.csv", "k,v\na,\"x\ty\nz\"\n")]);
    let echo = "cat; echo reporter:counter:rows,seen,2 >&2";
    let lines = folder.run(&format!("tenon group a.csv --by k --reducer '{echo}' --report r.json")).ok();
    assert_eq!(lines, "a\t1\ta\tx\\ty\\nz\n");
    assert!(folder.json("r.json")["counters"].to_string().contains("seen\":2"));
    folder.run("tenon group a.csv --by k --reducer 'cat; echo no luck >&2; exit 7' -o out.txt").fails(1, &["no luck"]);
    assert!(!folder.path("out.txt").exists());
}

#[test]
fn a_workers_reducer_must_be_allowed_never_sees_the_token_and_dies_with_its_job() {
    let mut cluster = Cluster::start(1);
    cluster.write("root/a.csv", "k\n1\n");
    let group = "group cluster:a.csv --by k --reducer";
    cluster.run(&format!("tenon {group} env")).fails(2, &["--allow-reducers"]);
    cluster.workers.clear();
    cluster.wait_for_workers(0);
    cluster.add_worker("--data-root root --allow-reducers");
    let environment = cluster.run(&format!("tenon {group} env")).ok();
    assert!(environment.contains("PATH=") && !environment.contains(Cluster::TOKEN));

    let id = cluster.detach(&format!("{group} 'echo $$ >new; mv new pid; exec sleep 600' -o cluster:out.txt"));
    wait_for("the reducer", || cluster.path("pid").exists().then_some(()));
    cluster.run(&format!("tenon jobs cancel {id}")).ok();
    wait_for("its death", || (cluster.run("kill -0 $(cat pid)").code != 0).then_some(()));
}
