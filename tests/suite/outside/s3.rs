//! Against a real S3 server on loopback.

use super::proxy::{Mood, Proxy};
use crate::harness::{Cluster, Folder, Process, free_port, sorted, table, wait_for};

const SECRET: &str = "a-secret-for-tests";

struct Server {
    _process: Process,
    folder: Folder,
    port: u16,
    proxy: Proxy,
}

impl Server {
    fn start() -> Server {
        let (folder, port) = (Folder::with_examples("."), free_port());
        let line = format!(r#""$PROJECT/bench/s3-server" . {port} tenon {SECRET}"#);
        let server = Server { _process: Process::start(&folder, "s3", &line), folder, port, proxy: Proxy::start(port) };
        wait_for("the S3 server", || server.ask("-X PUT", "bucket"));
        wait_for("its volumes", || server.ask("-X PUT -d x", "bucket/ready"));
        server
    }

    fn ask(&self, options: &str, path: &str) -> Option<String> {
        let signed =
            format!("--aws-sigv4 aws:amz:us-east-1:s3 -u tenon:{SECRET} -H x-amz-content-sha256:UNSIGNED-PAYLOAD");
        let ran = self.folder.run(&format!("curl -fsS {signed} {options} 'http://127.0.0.1:{}/{path}'", self.port));
        (ran.code == 0).then_some(ran.stdout)
    }

    fn keys(&self, prefix: &str) -> Vec<String> {
        let listing = self.ask("", &format!("bucket?prefix={prefix}")).unwrap();
        listing.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0.to_owned()).collect()
    }

    fn has_open_uploads(&self) -> bool {
        self.ask("", "bucket?uploads=").unwrap().contains("<UploadId>")
    }

    /// A folder whose commands reach the server through the proxy, with inputs in both places, and their join.
    fn client(&self) -> (Folder, String) {
        let mut folder = Folder::new();
        folder.env.push(("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.proxy.port)));
        folder.env.extend([("AWS_ACCESS_KEY_ID", "tenon".to_owned()), ("AWS_SECRET_ACCESS_KEY", SECRET.to_owned())]);
        folder.write("a.csv", table("k,a", 9000, |row| format!("{},\"row\n{row}{:1500}\"", row % 900, "")));
        folder.write("b.csv", table("k,b", 800, |row| format!("{},b{row}", row + 200)));
        for name in ["a.csv", "b.csv"] {
            self.ask(&format!("-T {}", folder.path(name).display()), &format!("bucket/data/{name}")).unwrap();
        }
        let expected = folder.run("tenon join a.csv b.csv --on k --how left --order-by a").ok();
        (folder, expected)
    }
}

const JOIN: &str = "join s3://bucket/data/a.csv s3://bucket/data/b.csv --on k --how left";

fn assert_holds(folder: &Folder, place: &str, expected: &str) {
    let rows = folder.run(&format!("tenon group {place} --order-by a --output-format csv")).ok();
    assert!(rows == expected, "{place} has {} bytes instead of {}", rows.len(), expected.len());
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn objects_are_read_written_listed_and_replaced() {
    let server = Server::start();
    let (folder, expected) = server.client();
    for output in ["one.csv", "one.parquet", "parts/ --split-size 1MiB", "parts/ --overwrite --strategy shuffle"] {
        folder.run(&format!("tenon {JOIN} -o s3://bucket/data/{output}")).ok();
        assert_holds(&folder, &format!("s3://bucket/data/{}", output.split(' ').next().unwrap()), &expected);
    }
    folder.run(&format!("tenon {JOIN} -o s3://bucket/data/one.csv")).fails(2, &["--overwrite"]);
    folder.run(&format!("tenon {JOIN} --require-match left -o s3://bucket/failed/")).fails(3, &[]);
    assert!(server.keys("failed").is_empty() && !server.has_open_uploads());

    server.folder.write("row.csv", "k\n1\n");
    server.ask("-T row.csv", "bucket/many/[1-1200].csv").unwrap();
    assert_eq!(folder.run("tenon group 's3://bucket/many/*.csv' --by k --agg 'count()'").ok(), "k,count\n1,1200\n");

    server.proxy.set(Mood::Failing(6));
    assert_holds(&folder, "s3://bucket/data/one.csv", &expected);
    server.proxy.wait_until_open();
    server.proxy.set(Mood::Failing(usize::MAX));
    folder.run(&format!("TENON_S3_PATIENCE=1 tenon {JOIN}")).fails(1, &["s3://bucket/data/", "503"]);
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn deaths_in_mid_upload_and_mid_commit_change_nothing() {
    let server = Server::start();
    let (folder, expected) = server.client();
    let mut cluster = Cluster::with_token(folder, "--state-dir state --s3-prefix s3://bucket/data", 2);
    for output in ["parts/", "one.parquet"] {
        let output = format!("s3://bucket/data/{output}");
        server.proxy.set(Mood::Catching("PUT", "partNumber="));
        let id = cluster.detach(&format!("{JOIN} --split-size 2MiB -o {output}"));
        server.proxy.wait_until_open();
        server.proxy.set(Mood::Catching("POST", "uploadId="));
        cluster.workers.clear();
        if output.ends_with(".parquet") {
            // The coordinator uploads a single object itself.
            cluster.restart_coordinator();
        }
        (0..2).for_each(|_| cluster.add_worker(""));
        server.proxy.wait_until_open();
        cluster.restart_coordinator();
        cluster.job(&id);
        cluster.run(&format!("tenon jobs watch {id}")).ok();
        assert_holds(&cluster, &output, &expected);
        wait_for("losing uploads to be aborted", || (!server.has_open_uploads()).then_some(()));
    }
    let keys = server.keys("data");
    assert_eq!(sorted(keys.iter().filter(|key| !key.contains("/part-"))).len(), 4, "{keys:?}");
    cluster.run("tenon group s3://bucket/ready --order-by 1").fails(2, &["--s3-prefix"]);
    assert!(!cluster.run("cat *.log; strings state/*").ok().contains(SECRET));
}
