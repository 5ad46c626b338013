//! What an earlier release stored, taken over by this one.

use serde_json::Value;

use crate::harness::{Cluster, Folder, sorted};

const JOIN: &str = "join cluster:examples/orders.csv cluster:examples/customers.csv --on customer=id";

/// Whether `value` has all that `part` has. A later release may add fields.
fn includes(value: &Value, part: &Value) -> bool {
    match (value, part) {
        (Value::Object(fields), Value::Object(wanted)) => {
            wanted.iter().all(|(name, part)| fields.get(name).is_some_and(|value| includes(value, part)))
        }
        _ => value == part,
    }
}

#[test]
fn a_journal_of_version_1_keeps_its_ended_jobs_and_finishes_the_others() {
    let folder = Folder::with_examples("root");
    let root = folder.path("root").canonicalize().unwrap();
    for scratch in [".tenon-scratch-87veEv", ".tenon-scratch-4u1SaQ", ".tenon/jobs/.tenon-scratch-CesfWo"] {
        folder.write(&format!("root/{scratch}/lock"), "");
    }
    std::fs::create_dir(folder.path("state")).unwrap();
    let dump = include_str!("fixtures/journal_v1.sql").replace("$ROOT", root.to_str().unwrap());
    rusqlite::Connection::open(folder.path("state/journal.sqlite")).unwrap().execute_batch(&dump).unwrap();

    let mut cluster = Cluster::with_token(folder, "--state-dir state", 0);
    let ended: Vec<Value> = serde_json::from_str(include_str!("fixtures/journal_v1_ended_jobs.json")).unwrap();
    for (id, as_it_was) in ["1", "2"].into_iter().zip(&ended) {
        assert!(includes(&cluster.job(id), as_it_was), "{:#}", cluster.job(id));
    }

    cluster.add_worker("--data-root root --allow-reducers");
    cluster.run("tenon jobs watch 3 && tenon jobs watch 4").ok();
    assert_eq!(sorted(cluster.read("root/grouped.txt").lines()), ["1001", "1001", "1001", "1002", "1002"]);
    let joined = cluster.run(&format!("tenon {JOIN} --how full --order-by 1")).ok();
    assert_eq!((cluster.read("root/joined.csv"), joined.lines().count()), (joined, 6));
    assert_eq!(cluster.list("root").iter().find(|name| name.starts_with(".tenon-scratch")), None);
    assert_eq!(cluster.detach(&format!("{JOIN} --how left -o cluster:ended.csv --request-id ended")), "1");
}
