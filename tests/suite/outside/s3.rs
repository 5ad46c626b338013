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

    fn put(&self, key: &str, content: &str) {
        self.folder.write("object", content);
        self.ask("-T object", &format!("bucket/{key}")).unwrap();
    }

    fn get(&self, key: &str) -> String {
        self.ask("", &format!("bucket/{key}")).unwrap()
    }

    /// A folder whose commands reach the server through the proxy.
    fn folder_with_access(&self) -> Folder {
        let mut folder = Folder::with(&[("small.csv", "k\n1\n")]);
        folder.env.push(("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.proxy.port)));
        folder.env.extend([("AWS_ACCESS_KEY_ID", "tenon".to_owned()), ("AWS_SECRET_ACCESS_KEY", SECRET.to_owned())]);
        folder
    }

    /// The same, with inputs in both places, and their join.
    fn client(&self) -> (Folder, String) {
        let folder = self.folder_with_access();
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

const COPY: &str = "tenon group small.csv --order-by k";

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn the_objects_that_were_meant_are_read() {
    let server = Server::start();
    let folder = server.folder_with_access();
    for (key, value) in [("r[1].csv", 1), ("r1.csv", 2), ("p[1]/d=x/a.csv", 3), ("p1/a.csv", 4), ("t/d=1/a.csv", 5)] {
        folder.run(&format!("printf 'k\\n{value}\\n' | tenon group - --order-by k -o 's3://bucket/{key}'")).ok();
    }
    server.put("p1/b.csv._COPYING_", "k\n9\n");
    let read = |path: &str| folder.run(&format!("tenon group 's3://bucket/{path}' --order-by k"));
    for (path, rows) in
        [("r[1].csv", "k\n1\n"), ("r[0-9].csv", "k\n2\n"), ("p[1]", "k,d\n3,x\n"), ("p[1]/*/*.csv", "k,d\n3,x\n")]
    {
        assert_eq!(read(path).ok(), rows, "{path}");
    }
    // This server cannot hold an empty object and a folder of one name.
    server.proxy.set(Mood::Answering(
        "HEAD",
        "/p1 ",
        "200 OK\r\netag: \"x\"\r\nlast-modified: Fri, 01 Jan 2027 00:00:00 GMT",
        "",
    ));
    assert_eq!(read("p1").ok(), "k\n4\n");
    server.proxy.wait_until_open();

    server.put("t/_delta_log/0.json", "{}");
    for path in ["t", "t/d=1/", "t/*/*.csv"] {
        read(path).fails(2, &["s3://bucket/t is a Delta Lake table"]);
    }
    server.proxy.set(Mood::Answering("HEAD", "r1.csv", "301 Moved Permanently\r\nx-amz-bucket-region: eu-north-1", ""));
    read("r1.csv").fails(1, &["AWS_REGION=eu-north-1"]);
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn nothing_is_replaced_without_overwrite() {
    let server = Server::start();
    for (output, rival, point) in [
        ("one.csv", "one.csv", "publication-starts.2"),
        ("same/", "same/part-00001.csv", "publication-starts.2"),
        ("other/", "other/part-00077.csv", "commit-begins.1"),
    ] {
        let folder = server.folder_with_access();
        folder.arm(point);
        let line = format!("{COPY} --rejects s3://bucket/side.csv -o s3://bucket/{output}");
        let mut job = Process::start(&folder, "job", &line);
        folder.wait_until_held();
        server.put(rival, "theirs");
        folder.release();
        assert_eq!(job.exit_code(), Some(1), "{}", folder.read("job.log"));
        assert!(folder.read("job.log").contains("has appeared while the job ran"), "{}", folder.read("job.log"));
        assert_eq!(
            (server.get(rival).as_str(), server.keys(output.trim_end_matches('/'))),
            ("theirs", vec![rival.to_owned()])
        );
        assert!(server.keys("side").is_empty() && !server.has_open_uploads());
    }
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn a_lost_upload_is_not_taken_for_an_old_object_of_its_size() {
    let server = Server::start();
    let folder = server.folder_with_access();
    server.put("out.csv", "k\n2\n");
    server.proxy.set(Mood::Answering("POST", "uploadId=", "404 Not Found", "<Error><Code>NoSuchUpload</Code></Error>"));
    folder
        .run(&format!("{COPY} -o s3://bucket/out.csv --overwrite"))
        .fails(1, &["lost the upload", "nothing was published"]);
    assert_eq!(server.get("out.csv"), "k\n2\n");

    // A coordinator that dies after completing its upload knows it again by its ETag.
    let mut cluster = Cluster::with_token(folder, "--state-dir state --s3-prefix s3://bucket", 1);
    cluster.arm("commit-ends.1");
    let id = cluster.detach("group small.csv --order-by k -o s3://bucket/new/");
    cluster.wait_until_held();
    cluster.restart_coordinator();
    assert_eq!(cluster.job(&id)["state"], "succeeded");
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn a_failed_commit_deletes_only_its_own_objects_and_never_marks_a_mixture() {
    let server = Server::start();
    let (folder, _) = server.client();
    let parts = format!("tenon {JOIN} --split-size 2MiB -o s3://bucket/parts/ --overwrite");
    let lose_an_upload = || {
        let body = "<Error><Code>NoSuchUpload</Code></Error>";
        server.proxy.set(Mood::Answering("POST", "00000.csv?uploadId=", "404 Not Found", body));
    };
    lose_an_upload();
    folder.run(&parts).fails(1, &["nothing was published"]);
    assert_eq!(server.keys("parts"), [""; 0]);

    folder.run(&format!("{parts} --select k")).ok();
    lose_an_upload();
    folder.run(&parts).fails(5, &["s3://bucket/parts/"]);
    assert!(!server.keys("parts").contains(&"parts/_SUCCESS".to_owned()));

    // Another run of the same command publishes the same bytes first.
    let same = format!("{COPY} -o s3://bucket/same/");
    folder.arm("commit-begins.1");
    let mut job = Process::start(&folder, "job", &same);
    folder.wait_until_held();
    server.folder_with_access().run(&same).ok();
    let theirs = server.keys("same");
    folder.release();
    assert_eq!(job.exit_code(), Some(1));
    assert_eq!((theirs.len(), server.keys("same")), (2, theirs));
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn a_stalled_part_is_sent_again_and_only_replacing_a_folder_needs_to_delete() {
    let server = Server::start();
    let folder = server.folder_with_access();
    server.proxy.set(Mood::Answering(
        "PUT",
        "partNumber=",
        "400 Bad Request",
        "<Error><Code>RequestTimeout</Code></Error>",
    ));
    folder.run(&format!("{COPY} -o s3://bucket/one.csv")).ok();
    server.proxy.wait_until_open();

    server.proxy.set(Mood::Answering("POST", "?delete", "403 Forbidden", "<Error><Code>AccessDenied</Code></Error>"));
    folder.run(&format!("{COPY} -o s3://bucket/out/ --overwrite")).ok();
    let ran =
        folder.run(&format!("{COPY} -o s3://bucket/out/ --overwrite")).fails(1, &["cannot delete", "AccessDenied"]);
    assert!(!ran.stderr.contains("plan:") && server.keys("out").len() == 2, "{}", ran.stderr);
}

#[test]
#[ignore = "needs SeaweedFS; .ci/run runs it"]
fn partitions_are_written_and_replaced() {
    let server = Server::start();
    let folder = server.folder_with_access();
    folder.write("a.csv", "n,k\n1,a/b\n2,c\n");
    let write = "tenon select a.csv -o s3://bucket/days/ --overwrite";
    folder.run(&format!("{write} --partition-by k")).ok();
    assert_eq!(folder.run("tenon select s3://bucket/days/ --order-by n").ok(), "n,k\n1,a/b\n2,c\n");
    folder.run(write).fails(2, &["not a part file"]);
    folder.run(&format!("{write} --partition-by k --where n=2")).ok();
    assert_eq!(folder.run("tenon select s3://bucket/days/").ok(), "n,k\n2,c\n");
}
