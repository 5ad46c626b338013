//! `tenon sql`. Random queries are compared with DuckDB in `outside/`.

use crate::harness::{Cluster, Folder, Ran, table};

fn query(folder: &Folder, sql: &str, options: &str) -> Ran {
    folder.write("query.sql", sql);
    folder.run(&format!("tenon sql -f query.sql --table a=a.csv --table b=b.csv {options}"))
}

fn small_tables() -> Folder {
    Folder::with(&[("a.csv", "k,x\n1,10\n2,20\n,30\n"), ("b.csv", "k,y\n1,5\n1,6\n,7\n4,8\n")])
}

#[test]
fn subqueries_and_outer_joins_follow_sqls_rules_for_nulls() {
    let folder = small_tables();
    for (sql, rows) in [
        ("select x from a where k not in (select k from b)", ""),
        ("select x from a where k not in (select k from b where k is not null)", "20\n"),
        ("select x from a where k not in (select k from b where y > 9) order by x", "10\n20\n30\n"),
        ("select x from a where not exists (select 1 from b where b.k = a.k) order by x", "20\n30\n"),
        ("select (select count(*) from b where b.k = a.k) from a order by x", "2\n0\n0\n"),
        ("select x, y from a left join b on a.k = b.k and y > 5 order by x", "10,6\n20,\n30,\n"),
        ("select x, y from a left join b on a.k = b.k where y > 5", "10,6\n"),
        ("select k, count(*) from a full join b using (k) group by k order by k", "1,2\n2,1\n4,1\n,2\n"),
        ("with c as (select x from a union all select y from b) select sum(x) from c", "86\n"),
    ] {
        for strategy in ["broadcast", "shuffle"] {
            assert_eq!(query(&folder, sql, &format!("--no-output-header --strategy {strategy}")).ok(), rows, "{sql}");
        }
    }
    query(&folder, "select (select y from b where b.k = a.k) from a", "").fails(3, &["more than one row"]);
}

#[test]
fn a_table_that_is_aggregated_twice_alike_is_read_once() {
    let cluster = Cluster::start(2);
    cluster.write("a.csv", table("k,x", 900, |row| format!("{},{row}", row % 30)));
    for (second_filter, rows, scans) in [("x > 5", "k\n29\n", 1), ("x > 50", "k\n", 2)] {
        let totals = |filter| format!("select k, sum(x) as total from a where {filter} group by k");
        let (one, other) = (totals("x > 5"), totals(second_filter));
        cluster.write("q.sql", format!("select k from ({one}) where total = (select max(total) from ({other}))"));
        assert_eq!(cluster.run("tenon sql -f q.sql --table a=a.csv --split-size 1KiB --report r.json").ok(), rows);
        assert_eq!(cluster.json("r.json")["stages"].to_string().matches("Scan: a.csv").count(), scans);
    }
}

#[test]
fn what_is_not_supported_is_named() {
    let folder = small_tables();
    for (sql, construct) in [
        ("select k from a intersect select k from b", "INTERSECT"),
        ("with recursive c as (select k from a) select * from c", "WITH RECURSIVE"),
        ("select rank() over (order by k) from a", "rank()"),
        ("select k from a group by rollup (k)", "ROLLUP"),
        ("select md5(k) from a", "md5()"),
        ("delete from a", "DELETE"),
        ("select 1 from a, c", "no table \"c\""),
        ("select x from a group by k", "group by it"),
    ] {
        query(&folder, sql, "").fails(2, &[construct]);
    }
}

#[test]
fn a_query_past_the_limits_is_refused() {
    let folder = small_tables();
    let doubling = String::from_iter((1..40).map(|n| format!(", t{n} as (from t{0} x, t{0} y select x.k)", n - 1)));
    for sql in [
        format!("select {}k{} from a", "(".repeat(3000), ")".repeat(3000)),
        format!("select k{} from a", " + 1".repeat(4000)),
        format!("select k{} from a", " + 1".repeat(400_000)),
        format!("with t0 as (select k from a){doubling} select * from t39"),
        format!("select {}k{} from a", "abs(".repeat(40), ")".repeat(40)),
    ] {
        query(&folder, &sql, "").fails(2, &[]);
    }
}

#[test]
fn a_query_outlives_its_worker_and_its_coordinator() {
    let mut cluster = Cluster::with_token(Folder::new(), "--state-dir state", 2);
    cluster.write("a.csv", table("k,x", 3000, |row| format!("{},{row}", row % 50)));
    cluster.write("b.csv", table("k,y", 40, |row| format!("{row},{}", row % 7)));
    let sql =
        "select y, sum(x) as total from a join b using (k) where x > (select avg(x) from a) group by y order by y";
    cluster.write("query.sql", sql);
    let local = "TENON_COORDINATOR= tenon sql -f query.sql --table a=a.csv --table b=b.csv";
    let expected = cluster.run(local).ok();
    assert_eq!(expected.lines().count(), 8);

    cluster.arm("reduce-starts.2");
    let job = cluster.detach("sql -f query.sql --table a=a.csv --table b=b.csv --split-size 4KiB -o cluster:out.csv");
    cluster.held_worker().signal(rustix::process::Signal::KILL);
    cluster.restart_coordinator();
    cluster.release();
    cluster.job(&job);
    cluster.run(&format!("tenon jobs watch {job}")).ok();
    assert_eq!(cluster.read("root/out.csv"), expected);
}
