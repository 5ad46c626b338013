//! Tests that need other programs. They are ignored unless asked for; `.ci/run` installs the programs and asks.

mod compose;
mod helm;
mod proxy;
mod s3;

use crate::harness::{Cluster, Folder, Process, logged_address, table, wait_for};

const JOINED_LINES: usize = 4;

#[test]
#[ignore = "needs pyarrow, DuckDB and Polars; .ci/run runs it"]
fn parquet_agrees_with_other_tools() {
    Folder::with_examples(".").run(r#"python3 "$PROJECT/tests/suite/outside/parquet_peers.py""#).ok();
}

#[test]
#[ignore = "needs pyarrow and DuckDB; .ci/run runs it"]
fn typed_values_compare_sort_and_aggregate_as_in_duckdb() {
    Folder::with_examples(".").run(r#"python3 "$PROJECT/tests/suite/outside/typed_values.py""#).ok();
}

#[test]
#[ignore = "needs DuckDB; .ci/run runs it"]
fn random_queries_give_duckdbs_rows() {
    Folder::with_examples(".").run(r#"python3 "$PROJECT/tests/suite/outside/random_queries.py""#).ok();
}

#[test]
#[ignore = "needs pandas, Spark and an older Polars; .ci/run runs it"]
fn parquet_outputs_mean_to_each_reader_what_their_inputs_did() {
    Folder::with_examples(".").run(r#"python3 "$PROJECT/tests/suite/outside/parquet_readers.py""#).ok();
}

#[test]
#[ignore = "needs grpcurl and grpcio-tools; .ci/run runs it"]
fn the_api_examples_submit_watch_and_cancel() {
    let python = r#"mkdir stubs && python3 -m grpc_tools.protoc -I "$PROJECT/proto" --python_out=stubs \
        --grpc_python_out=stubs "$PROJECT"/proto/tenon/v1/*.proto && PYTHONPATH=stubs python3 root/examples/api/client.py"#;
    for client in [python, "root/examples/api/grpcurl.sh"] {
        let cluster = Cluster::with_token(Folder::with_examples("root"), "", 1);
        // The first job has two tasks. Holding the next keeps the second job from ending before it is cancelled.
        cluster.arm("map-starts.3");
        let printed = cluster.run(client).ok();
        let states: Vec<&str> = printed.split_whitespace().filter(|word| word.starts_with("JOB_STATE")).collect();
        assert_eq!(states, ["JOB_STATE_SUCCEEDED", "JOB_STATE_CANCELLED"]);
        assert_eq!(cluster.read("root/joined.csv").lines().count(), JOINED_LINES);
        assert!(!cluster.path("root/unwanted.csv").exists());
    }
}

#[test]
#[ignore = "needs grpcurl; .ci/run runs it"]
fn no_service_answers_without_the_token() {
    let cluster = Cluster::with_token(Folder::with_examples("root"), "", 1);
    let call = |server: &str, method: &str| {
        let protos = r#"-import-path "$PROJECT/proto" -proto tenon/v1/jobs.proto -proto tenon/v1/files.proto -proto tenon/v1/cluster.proto"#;
        cluster.run(&format!("grpcurl -plaintext {protos} {server} {method}"))
    };
    let servers = ["coordinator", "worker1"].map(|name| cluster.address_of(name, "listening"));
    let services = call("", "list").ok();
    let methods: String = services.lines().map(|service| call("list", service).ok()).collect();
    assert!(methods.lines().count() > 10);
    for method in methods.lines() {
        let answers = servers.each_ref().map(|server| call(server, method).stderr);
        assert!(answers.iter().any(|answer| answer.contains("Unauthenticated")), "{method}: {answers:?}");
        let is_refusal = |answer: &String| answer.contains("Unauthenticated") || answer.contains("Unimplemented");
        assert!(answers.iter().all(is_refusal), "{method}: {answers:?}");
    }
}

#[test]
#[ignore = "needs grpcurl; .ci/run runs it"]
fn a_worker_of_another_build_is_refused() {
    let cluster = Cluster::with_token(Folder::with_examples("root"), "", 0);
    let refusal = cluster.run(&format!(
        r#"grpcurl -plaintext -import-path "$PROJECT/proto" -proto tenon/v1/cluster.proto \
            -H "authorization: Bearer $TENON_TOKEN" -d '{{"version": "0.1.0"}}' {} tenon.v1.Cluster/Attach"#,
        cluster.address_of("coordinator", "listening")
    ));
    assert!(refusal.stderr.contains("FailedPrecondition"), "{}", refusal.stderr);
    let build = cluster.run("tenon --version").ok().replace("tenon ", "");
    assert!(build.starts_with("0.1.0+") && refusal.stderr.contains(build.trim()), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("\"0.1.0\"") && refusal.stderr.contains("run one version everywhere"));
    cluster.wait_for_workers(0);
}

#[test]
#[ignore = "needs openssl; .ci/run runs it"]
fn a_certificate_that_clients_refuse_gets_advice_that_works() {
    let openssl = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=127.0.0.1";
    let advice = "-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=";
    for (extensions, code) in [(String::new(), 1), (format!("{advice}DNS:localhost,IP:127.0.0.1"), 0)] {
        let folder = Folder::new();
        folder.run(&format!("{openssl} {extensions}")).ok();
        let line = "tenon coordinator --data-root . --listen 127.0.0.1:0 --http 127.0.0.1:0 --tls-cert cert.pem --tls-key key.pem";
        let _coordinator = Process::start(&folder, "coordinator", line);
        let address = wait_for("the coordinator", || logged_address(&folder, "coordinator.log", "listening"));
        let ran =
            folder.run(&format!("tenon workers --coordinator https://{address} --tls-ca cert.pem")).fails(code, &[]);
        assert_eq!(ran.stderr.contains(advice), code == 1, "{}", ran.stderr);
    }
}

#[test]
#[ignore = "needs user namespaces; .ci/run runs it"]
fn an_output_that_is_a_mount_point_is_refused_at_the_start() {
    let folder = Folder::with(&[("a.csv", "k\n1\n"), ("volume/part-00000.csv", "old"), ("out/.keep", "")]);
    let join = "unshare -rm sh -c 'mount --bind volume out && tenon join a.csv a.csv --on k --overwrite -o $0'";
    folder.run(&format!("{join} out/")).fails(2, &["mount point", "inside"]);
    folder.run(&format!("{join} out/result/")).ok();
    assert_eq!(folder.read("volume/result/part-00000.csv"), "k\n1\n");
}

#[test]
#[ignore = "needs root, to be another user; .ci/run runs it"]
fn a_worker_may_run_as_another_user() {
    let cluster = Cluster::with_token(Folder::with_examples("."), "", 0);
    cluster.run("chmod 755 . root && mkdir -m 777 other && cp $(which tenon) other/").ok();
    let sudo = if rustix::process::geteuid().is_root() { "" } else { "sudo -E" };
    let line =
        "setpriv --reuid 65534 --regid 65534 --clear-groups other/tenon worker --data-root root --temp-dir other";
    let _worker = Process::start(&cluster, "other", &format!("{sudo} {line}"));
    cluster.wait_for_workers(1);
    cluster
        .run("tenon join examples/orders.csv examples/products.csv --on product=id --order-by qty -o cluster:out.csv")
        .ok();
    assert_eq!(cluster.read("root/out.csv").lines().count(), JOINED_LINES);
}

#[test]
#[ignore = "needs Chromium, Playwright and promtool; .ci/run runs it"]
fn the_page_works_in_a_browser_and_the_metrics_are_well_formed() {
    let cluster = Cluster::with_token(Folder::with_examples("."), "", 2);
    cluster.write("root/orders.csv", table("order,product", 60_000, |row| format!("{row},{:04}", row * 7 % 5000)));
    cluster.write("root/products.csv", table("id,name", 5000, |row| format!("{row},product {row}")));
    cluster.write("root/<b>bad.csv", "id,name\n1,a\n2,b,c\n");
    let join = "tenon join cluster:orders.csv --on product=id --how left";
    cluster.run(&format!("{join} cluster:products.csv --strategy shuffle --split-size 64KiB --partitions 12")).ok();
    cluster.run(&format!("{join} 'cluster:<b>bad.csv'")).fails(3, &["line 3"]);
    let page = format!("http://{}", cluster.address_of("coordinator", "web page"));
    cluster
        .run(&format!(r#"python3 "$PROJECT/tests/suite/outside/browse.py" {page} {}"#, env!("CARGO_TARGET_TMPDIR")))
        .ok();
    let metrics = cluster.run(&format!(r#"curl -fsS --oauth2-bearer "$TENON_TOKEN" {page}/metrics"#)).ok();
    assert!(metrics.contains("tenon_workers"), "{metrics}");
    cluster.run_with_input("promtool check metrics", metrics.as_bytes()).ok();
}

#[test]
#[ignore = "needs maturin, and builds a release; .ci/run runs it"]
fn every_way_of_installing_gives_a_working_command() {
    let folder = Folder::with_examples(".");
    let (project, place) = (env!("CARGO_MANIFEST_DIR"), folder.path(""));
    // Building needs the caller's own environment. All three share one target folder.
    let install = r#"cargo install --quiet --locked --path "$0" --root "$1/path" &&
           maturin build --quiet --release --out "$1/wheels" && python3 -m venv "$1/wheel" &&
           "$1/wheel/bin/pip" install --quiet --no-index "$1"/wheels/*.whl &&
           git init --quiet "$1/repo" && git --git-dir "$1/repo/.git" --work-tree "$0" add --all &&
           git -C "$1/repo" -c user.name=test -c user.email=test@localhost commit --quiet --message copy &&
           cargo install --quiet --locked --git "file://$1/repo" tenon --target-dir "$0/target" --root "$1/git""#;
    let mut command = std::process::Command::new("bash");
    assert!(command.args(["-c", install, project]).arg(&place).current_dir(project).status().unwrap().success());
    for way in ["path", "wheel", "git"] {
        let rows =
            folder.run(&format!("{way}/bin/tenon join examples/orders.csv examples/products.csv --on product=id"));
        assert_eq!(rows.ok().lines().count(), JOINED_LINES);
    }
}
