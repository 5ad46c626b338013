//! `--partition-by`.

use crate::harness::{Cluster, Folder, sorted, table};

#[test]
fn every_value_stays_inside_the_output_and_reads_back() {
    let rows = "n,k\n1,../../up\n2,a=b\n3,100%\n4,\n6,__HIVE_DEFAULT_PARTITION__\n7,\"é \n\"\n8,..\n9,a=b\n";
    let folder = Folder::with(&[("a.csv", rows)]);
    for format in ["csv", "jsonl", "parquet"] {
        folder.run(&format!("tenon select a.csv --partition-by k -o out --output-format {format} --overwrite")).ok();
        let names = [
            "%5F_HIVE_DEFAULT_PARTITION__",
            "..",
            "..%2F..%2Fup",
            "100%25",
            "__HIVE_DEFAULT_PARTITION__",
            "a%3Db",
            "é %0A",
        ];
        assert_eq!(folder.list("out")[1..], names.map(|name| format!("k={name}")));
        assert_eq!(folder.run("tenon select out --order-by n --output-format csv").ok(), rows, "{format}");
    }
}

#[test]
fn equal_computed_values_share_a_plainly_named_folder() {
    let folder = Folder::with(&[("a.csv", "x,t\n1.50,2024-01-05 10:00:00\n1.5,2024-01-06 11:00:00\n")]);
    for output in ["out.csv", "out.parquet"] {
        let columns = "x, x * 2 as z, date_trunc('month', t) as month";
        folder.run(&format!("tenon select a.csv --select \"{columns}\" --partition-by z,month -o {output}")).ok();
        assert_eq!(folder.list(output), ["_SUCCESS", "z=3"]);
        assert_eq!(folder.list(&format!("{output}/z=3")), ["month=2024-01-01"]);
    }
}

#[test]
fn a_thousand_folders_need_few_open_files() {
    let folder = Folder::with(&[("a.csv", &table("k,n", 3000, |row| format!("{},{row}", row % 1000)))]);
    folder.run("ulimit -n 100; tenon select a.csv --partition-by k --order-by n:desc -o out/ --partitions 3").ok();
    assert_eq!(folder.list("out").len(), 1001);
    assert_eq!(folder.read("out/k=7/part-00000.csv"), "n\n2007\n1007\n7\n");
}

#[test]
fn only_a_partitioned_job_replaces_partitions_and_none_replaces_other_files() {
    let folder = Folder::with(&[("a.csv", "k,n\n1,a\n2,b\n")]);
    folder.run("tenon select a.csv --partition-by k -o out/").ok();
    folder.run("tenon select a.csv -o out/ --overwrite").fails(2, &["not a part file"]);
    folder.run("tenon select a.csv --where k=2 --partition-by k -o out/ --overwrite").ok();
    assert_eq!(folder.list("out"), ["_SUCCESS", "k=2"]);
    folder.write("out/k=2/notes.txt", "mine");
    folder.run("tenon select a.csv --partition-by k -o out/ --overwrite").fails(2, &["k=2/notes.txt"]);
}

#[test]
fn what_cannot_name_folders_is_refused_and_nothing_is_written() {
    let folder = Folder::with(&[("a.csv", &format!("k,n,_m\n1,a,1\n{},b,1\n", "x".repeat(300)))]);
    for (options, code, cause) in [
        ("k -o out/", 3, "longer than 255 bytes"),
        ("k,n --select k,n -o out/", 2, "no column for the files"),
        ("n,n -o out/", 2, "twice"),
        ("_m -o out/", 2, "readers skip"),
        ("day -o out/", 2, "day"),
        ("n -o -", 2, "writes folders"),
    ] {
        folder.run(&format!("tenon select a.csv --partition-by {options}")).fails(code, &[cause]);
        assert!(!folder.path("out").exists());
    }
}

#[test]
fn a_cluster_writes_the_same_folders_for_its_client_and_for_itself() {
    let cluster = Cluster::start(2);
    cluster.write("a.csv", table("k,j,n", 600, |row| format!("{},{},{row}", row % 5, row % 3)));
    let job = "tenon select a.csv --partition-by k,j --split-size 1KiB --partitions 4 -o";
    cluster.run(&format!("TENON_COORDINATOR= {job} local && {job} downloaded && {job} cluster:kept")).ok();
    assert_eq!(sorted(cluster.files_under("local")).len(), 16);
    cluster.run("diff -r local downloaded && diff -r local root/kept").ok();
}
