//! A coordinator and workers as real processes.

use rustix::process::Signal;

use crate::harness::{Cluster, Folder, Process, sorted, table, wait_for};

fn stock(folder: &Folder, prefix: &str) -> String {
    folder.write(&format!("{prefix}a.csv"), table("k,a", 3000, |row| format!("{},\"row\n{row}\"", row % 120)));
    folder.write(&format!("{prefix}b.csv"), table("k,b", 100, |row| format!("{},b{row}", row + 50)));
    folder.run(&format!("TENON_COORDINATOR= tenon join {prefix}a.csv {prefix}b.csv --on k --how full")).ok()
}

#[test]
fn the_clients_own_files_go_up_and_come_down() {
    let cluster = Cluster::start(2);
    let expected = stock(&cluster, "");
    let join = "tenon join a.csv b.csv --on k --how full --split-size 3KiB";
    assert_eq!(cluster.run(join).ok(), expected);
    assert_eq!(cluster.run("tenon join a.csv - --on k --how full < b.csv").ok(), expected);
    cluster.run(&format!("{join} --strategy shuffle -o out.csv --unmatched-right lost.csv")).ok();
    assert_eq!(sorted(cluster.read("out.csv").lines()), sorted(expected.lines()));
    assert_eq!(cluster.read("lost.csv").lines().count(), 31);
    cluster.run(&format!("{join} -o parts/")).ok();
    let parts: Vec<String> =
        cluster.list("parts")[1..].iter().map(|part| cluster.read(&format!("parts/{part}"))).collect();
    assert!(
        parts.len() > 5
            && parts.iter().map(|part| part.strip_prefix("k,a,b\n").unwrap()).collect::<String>() == expected[6..]
    );
    assert_eq!(cluster.list("root/.tenon/uploads").len(), 2);
    wait_for("the outputs to be freed", || {
        cluster.files_under("root").iter().all(|name| !name.contains("piece")).then_some(())
    });

    cluster.write("bad.csv", cluster.read("a.csv") + "oops\n");
    cluster.run("tenon join bad.csv b.csv --on k --split-size 1KiB").fails(3, &["bad.csv, line 6002"]);
}

#[test]
fn a_small_file_is_broadcast_once_for_each_content() {
    let cluster = Cluster::start(2);
    stock(&cluster, "root/");
    let broadcast_bytes = |options: &str| {
        let rows = cluster
            .run(&format!("tenon join cluster:a.csv cluster:b.csv --on k --split-size 3KiB --report r.json {options}"))
            .ok();
        (cluster.json("r.json")["broadcast_bytes"].as_u64().unwrap(), rows)
    };
    let size = cluster.read("root/b.csv").len() as u64;
    assert!([size, 2 * size].contains(&broadcast_bytes("").0));
    assert_eq!((broadcast_bytes("").0, broadcast_bytes("--how semi").0), (0, 0));
    cluster.write("root/b.csv", cluster.read("root/b.csv").replace(",b1\n", ",c1\n"));
    let (bytes, rows) = broadcast_bytes("");
    assert!(bytes >= size && rows.contains(",c1\n") && !rows.contains(",b1\n"));
}

#[test]
fn a_worker_with_a_full_disk_leaves_its_tasks_to_another() {
    let mut cluster = Cluster::start(0);
    let expected = stock(&cluster, "root/");
    let worker = "ulimit -f 16; exec tenon worker --data-root root --temp-dir full";
    let _full = Process::start(&cluster, "full", &format!("sh -c \"{worker}\""));
    cluster.wait_for_workers(1);
    let join = "tenon join cluster:a.csv cluster:b.csv --on k --how full --strategy shuffle --report r.json";
    cluster.run(join).fails(1, &["cannot write", "temporary", "File too large"]);

    cluster.add_worker("--data-root root");
    cluster.wait_for_workers(2);
    assert_eq!(sorted(cluster.run(join).ok().lines()), sorted(expected.lines()));
    assert!(cluster.json("r.json")["task_retries"].as_u64() > Some(0));
}

#[test]
fn a_worker_killed_mid_job_changes_nothing() {
    for strategy in ["broadcast", "shuffle"] {
        let mut cluster = Cluster::start(2);
        let expected = stock(&cluster, "root/");
        // A frozen worker is given a task and cannot finish it, so the kill is sure to land mid-job.
        cluster.workers[0].signal(Signal::STOP);
        let id = cluster.detach(&format!("join cluster:a.csv cluster:b.csv --on k --how full --split-size 200 --strategy {strategy} -o cluster:out.csv"));
        wait_for("the job to get going", || {
            (cluster.job(&id)["progress"]["fraction"].as_f64() > Some(0.0)
                || cluster.run("tenon workers").stdout.contains("busy"))
            .then_some(())
        });
        cluster.workers.remove(0);
        cluster.run(&format!("tenon jobs watch {id}")).ok();
        let report = &cluster.job(&id)["report"];
        assert_eq!([&report["task_retries"], &report["left"]["read"], &report["right"]["unmatched"]], [1, 3000, 30]);
        assert_eq!(sorted(cluster.read("root/out.csv").lines()), sorted(expected.lines()));
    }
}

#[test]
fn no_path_leads_out_of_the_data_root() {
    let cluster = Cluster::start(1);
    stock(&cluster, "root/");
    cluster.write("secret.csv", "k,s\n50,hidden\n");
    cluster.run("cd root; mkdir d; ln -s ../../secret.csv d/link.csv; ln -s .. up; ln -s ../new.csv dangling").ok();
    for path in ["../secret.csv", "d/link.csv", "d", "d/*.csv", "up/secret.csv", "u*/secret.csv", ".tenon/uploads"] {
        cluster
            .run(&format!("tenon join cluster:a.csv 'cluster:{path}' --on k"))
            .fails(2, &["outside the cluster's data root"]);
    }
    for path in ["../out.csv", "up/out.csv", "dangling", ".tenon/x", "", "/"] {
        cluster
            .run(&format!("tenon join cluster:a.csv cluster:b.csv --on k --overwrite -o cluster:{path}"))
            .fails(2, &[]);
    }
    assert!(!cluster.path("out.csv").exists() && !cluster.path("new.csv").exists());
}

#[test]
fn a_made_token_is_private_and_goes_only_to_loopback() {
    let cluster = Cluster::start_in(Folder::new(), "", 1);
    assert_eq!(cluster.run("ls -l home/.config/tenon/token | cut -c1-10").ok(), "-rw-------\n");
    cluster.run("TENON_TOKEN=wrong tenon jobs list").fails(1, &["token is missing or wrong"]);
    cluster.run("TENON_TOKEN=wrong tenon worker --data-root root").fails(1, &["refuses this worker"]);
    cluster.run("tenon workers --coordinator http://coordinator.invalid:7070").fails(1, &["needs the cluster's token"]);
    cluster.run("tenon coordinator --data-root root --listen 0.0.0.0:0").fails(2, &["--plaintext"]);
    let token = cluster.read("home/.config/tenon/token");
    assert!(!(cluster.read("coordinator.log") + &cluster.read("worker1.log")).contains(token.trim()));
}

#[test]
fn jobs_can_be_listed_watched_and_cancelled() {
    let cluster = Cluster::start(0);
    stock(&cluster, "root/");
    let join = "join cluster:a.csv cluster:b.csv --on k -o cluster:out/";
    let id = cluster.detach(&format!("{join} --request-id once"));
    assert_eq!(cluster.detach(&format!("{join} --request-id once")), id);
    cluster.run(&format!("tenon {join}inner.csv")).fails(2, &["job 1 is writing the same output"]);
    wait_for("the job to wait", || cluster.run("tenon jobs list").ok().contains("waiting for a worker").then_some(()));
    cluster.run(&format!("tenon jobs cancel {id}")).ok();
    cluster.run(&format!("tenon jobs watch {id}")).fails(1, &["cancelled"]);
    cluster.run("tenon jobs show 99").fails(2, &["no job 99"]);
    assert_eq!(cluster.files_under("root"), ["root/a.csv", "root/b.csv"]);
}

#[test]
fn a_job_without_workers_says_so_and_then_fails() {
    let cluster = Cluster::start_in(Folder::new(), "--worker-wait 1", 0);
    stock(&cluster, "");
    cluster.run("tenon join a.csv b.csv --on k").fails(1, &["waiting for a worker\n", "no worker came"]);
}
