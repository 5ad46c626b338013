//! What the servers promise besides rows: secrecy, order among jobs, and tidiness.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::harness::{Cluster, Folder, sorted, table, wait_for};

const JOIN: &str = "join cluster:examples/orders.csv cluster:examples/products.csv --on product=id";

fn start(options: &str, workers: usize) -> Cluster {
    Cluster::with_token(Folder::with_examples("root"), options, workers)
}

#[test]
fn workers_without_the_data_root_go_through_the_coordinator_over_tls() {
    let mut folder = Folder::new();
    folder.write("a.csv", table("k,a", 30_000, |row| format!("{},\"row\n{row}\"", row % 900)));
    folder.write("b.csv", table("k,b", 800, |row| format!("{},b{row}", row + 200)));
    let join = "tenon join a.csv b.csv --on k --how full --split-size 64KiB";
    let expected = folder.run(join).ok();
    folder.env.push(("TENON_TLS_CA", "cert.pem".to_owned()));
    let tls = "--tls-cert cert.pem --tls-key key.pem --tls-self-signed 127.0.0.1";
    let mut cluster = Cluster::with_token(folder, tls, 0);
    (0..2).for_each(|_| cluster.add_worker(""));
    cluster.wait_for_workers(2);
    assert_eq!(cluster.run(join).ok(), expected);
    cluster.run(&format!("{join} --strategy shuffle -o out.parquet")).ok();
    let back = cluster.run("tenon group out.parquet --order-by k --output-format csv").ok();
    assert_eq!(sorted(back.lines()), sorted(expected.lines()));

    let workers = cluster.ask("tenon workers --json").unwrap();
    let worker = workers[0]["address"].as_str().unwrap();
    cluster.run(&format!("tenon health {}", worker.replace("https", "http"))).fails(1, &[]);
    cluster.run("env -u TENON_TLS_CA tenon workers").fails(1, &[]);
    cluster.run("TENON_TOKEN=another tenon workers").fails(1, &["token"]);
    assert!(!cluster.run("cat *.log").ok().contains(Cluster::TOKEN));
}

#[test]
fn listening_beyond_loopback_needs_tls_or_consent() {
    Folder::new().run("tenon coordinator --data-root . --listen 0.0.0.0:0").fails(2, &["--tls-cert", "--plaintext"]);
}

#[test]
fn a_request_id_makes_one_job_and_an_output_has_one_owner_even_across_a_restart() {
    let mut cluster = start("--state-dir state", 0);
    let submit = format!("{JOIN} -o cluster:out.csv --request-id nightly");
    let id = cluster.detach(&submit);
    cluster.restart_coordinator();
    assert_eq!(cluster.job(&id)["state"], "running");
    assert_eq!(cluster.detach(&submit), id);
    cluster.run(&format!("tenon {JOIN} -o cluster:out.csv")).fails(2, &["job 1 is writing the same output"]);
    cluster.add_worker("--data-root root");
    cluster.run(&format!("tenon jobs watch {id}")).ok();
    assert_eq!(cluster.read("root/out.csv").lines().count(), 4);
    cluster.restart_coordinator();
    assert_eq!(cluster.job(&id)["report"]["rows_written"], 3);
    assert_eq!(cluster.detach(&submit), id);
    cluster.run(&format!("tenon {submit} --how left")).fails(2, &["a different job"]);
}

#[test]
fn a_replay_says_so_and_a_retry_after_a_failure_runs() {
    let cluster = start("", 1);
    let submit =
        "tenon group cluster:late.csv --by k -o cluster:out.csv --overwrite --request-id nightly -q --report r.json";
    cluster.run(submit).fails(1, &["late.csv"]);
    cluster.write("root/late.csv", "k\n1\n");
    assert_eq!(cluster.run(submit).fails(0, &[]).stderr, "");
    cluster.write("root/late.csv", "k\n2\n");
    cluster.run(submit).fails(0, &["replay of job 2"]);
    assert_eq!((cluster.read("root/out.csv").as_str(), &cluster.json("r.json")["replayed"]), ("k\n1\n", &true.into()));
}

#[test]
fn a_stuck_task_runs_elsewhere_and_a_slow_one_does_not() {
    let mut cluster = start("--task-timeout 2", 0);
    (0..2).for_each(|_| cluster.add_worker("--data-root root --allow-reducers"));
    cluster.wait_for_workers(2);
    let slow = "for i in 1 2 3 4 5 6 7 8; do sleep 0.4; echo working >&2; done; wc -l";
    let group = format!("tenon group cluster:examples/items.csv --by order --reducer '{slow}' --report r.json");
    assert_eq!((cluster.run(&group).ok().trim(), &cluster.json("r.json")["task_retries"]), ("5", &0.into()));

    cluster.arm("map-starts.1");
    assert_eq!(cluster.run(&format!("tenon {JOIN} --report r.json")).ok().lines().count(), 4);
    assert_eq!(cluster.json("r.json")["task_retries"], 1);
    cluster.wait_for_workers(1);
    cluster.release();
    cluster.wait_for_workers(2);
}

#[test]
fn a_coordinator_whose_scheduler_has_crashed_stops() {
    let mut cluster = start("", 0);
    cluster.arm("dispatcher-panics");
    assert_eq!(cluster.coordinator.exit_code(), Some(1));
    assert!(cluster.read("coordinator.log").contains("the scheduler has crashed"));
}

#[test]
fn health_and_metrics_answer_http_1_1_over_tls() {
    let mut folder = Folder::new();
    folder.env.push(("TENON_TLS_CA", "cert.pem".to_owned()));
    let cluster = Cluster::with_token(folder, "--tls-cert cert.pem --tls-key key.pem --tls-self-signed 127.0.0.1", 0);
    let script = "import os, ssl, sys, urllib.request as http
request = http.Request(sys.argv[1], headers={'authorization': 'Bearer ' + os.environ['TENON_TOKEN']})
context = ssl.create_default_context(cafile='cert.pem')
context.set_alpn_protocols(['http/1.1'])
print(http.urlopen(request, context=context).read().decode())";
    cluster.write("get.py", script);
    let page = cluster.address_of("coordinator", "web page");
    for (path, expected) in [("healthz", "ok"), ("metrics", "tenon_workers")] {
        assert!(cluster.run(&format!("python3 get.py https://{page}/{path}")).ok().contains(expected));
    }
}

#[test]
fn a_terminated_worker_finishes_its_task_first() {
    let mut cluster = start("", 0);
    cluster.add_worker("--data-root root --allow-reducers");
    let reducer = "touch began; until test -e go; do sleep 0.05; done; wc -l";
    let id = cluster.detach(&format!(
        "group cluster:examples/items.csv --by order --partitions 1 --reducer '{reducer}' -o cluster:n.txt"
    ));
    wait_for("the reducer", || cluster.path("began").exists().then_some(()));
    cluster.workers[0].signal(Signal::TERM);
    wait_for("the drain", || cluster.read("worker1.log").contains("draining").then_some(()));
    cluster.write("go", "");
    cluster.run(&format!("tenon jobs watch {id}")).ok();
    assert_eq!((cluster.read("root/n.txt").trim(), cluster.workers[0].exit_code()), ("5", Some(0)));
    assert_eq!(cluster.job(&id)["report"]["task_retries"], 0);
}

#[test]
#[cfg(target_os = "linux")]
fn two_hundred_jobs_at_once_all_finish_and_leave_nothing_behind() {
    let cluster = start("--state-dir state", 2);
    let expected = cluster.run(&format!("tenon {JOIN} --strategy shuffle | sort")).ok();
    let open_files = || {
        let processes = cluster.workers.iter().chain([&cluster.coordinator]);
        processes.map(|process| cluster.list(&format!("/proc/{}/fd", process.child.id())).len()).sum::<usize>()
    };
    let before = open_files();
    cluster.run(&format!("seq 200 | xargs -P 200 -I N tenon {JOIN} --strategy shuffle -q -o cluster:N.csv")).ok();
    for job in 1..=200 {
        assert_eq!(sorted(cluster.read(&format!("root/{job}.csv")).lines()), sorted(expected.lines()));
    }
    wait_for("files to be closed", || (open_files() <= before + 8).then_some(()));
    let leftovers = "find worker1 worker2 root/.tenon root/.[0-9]* -type f -size +0 ! -name lock 2>/dev/null; true";
    wait_for("files to be deleted", || cluster.run(leftovers).ok().is_empty().then_some(()));
}

#[test]
fn the_page_needs_the_token_and_keeps_names_as_text() {
    let cluster = start("", 1);
    cluster.run("tenon join 'cluster:<i>.csv' cluster:b.csv --on k").fails(1, &["<i>.csv"]);
    let get = |path: &str, token: &str| {
        let (mut stream, mut answer) =
            (TcpStream::connect(cluster.address_of("coordinator", "web page")).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\nauthorization: Bearer {token}\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    for path in ["/", "/jobs/1", "/metrics"] {
        assert!(get(path, "wrong").starts_with("HTTP/1.0 401"), "{path}");
        assert!(get(path, Cluster::TOKEN).starts_with("HTTP/1.0 200"), "{path}");
    }
    let page = get("/jobs/1", Cluster::TOKEN);
    assert!(page.contains("&lt;i&gt;.csv") && !page.contains("<i>"));
    assert!(get("/readyz", "").ends_with("ok\n"));
}
