//! Which files a folder or a glob stands for, and what their folders' names add.

use crate::harness::{Cluster, Folder};

#[test]
fn key_value_folders_below_the_root_give_columns_in_every_format() {
    let cluster = Cluster::with_token(Folder::with(&[("a.csv", "k,v\n1,x\n")]), "", 1);
    for format in ["csv", "jsonl", "parquet"] {
        let table = format!("root/env=prod/{format}");
        for folder in ["at=10:00/plain/_src=a%2Fb", "at=__HIVE_DEFAULT_PARTITION__/_src=c", "at=11:00/_src=d"] {
            cluster.run(&format!("tenon group a.csv --by k -o {table}/{folder}/part.{format}")).ok();
        }
        let expected = "k,v,at,_src\n1,x,10:00,a/b\n1,x,11:00,d\n1,x,,c\n";
        for (place, path) in
            [("TENON_COORDINATOR=", table.as_str()), ("", &table), ("", &table.replace("root/", "cluster:"))]
        {
            let read =
                |path: &str| cluster.run(&format!("{place} tenon group '{path}' --order-by at --output-format csv"));
            assert_eq!(read(path).ok(), expected, "{place} {path}");
            assert_eq!(read(&format!("{path}/at=*")).ok(), expected, "{place} {path}");
            read(&format!("{path}/at=11:00")).fails(2, &["no column \"at\""]);
        }
    }
}

#[test]
fn a_partition_column_of_text_can_be_a_key_and_yields_to_a_stored_one() {
    let folder = Folder::with(&[
        ("t/site=n/k=9/a.csv", "k,v\n1,x\n"),
        ("t/site=s/k=9/a.csv", "v,k\ny,2\n"),
        ("b.csv", "site,z\ns,south\n"),
    ]);
    folder.joins("./t b.csv --on site", "k,v,site,z\n2,y,s,south\n");
    folder.joins("'./t/*' b.csv --on site --how anti", "k,v,site\n1,x,n\n");
    let json = Folder::with(&[("t/d=1/a.jsonl", "{\"k\":1,\"d\":1}\n"), ("t/d=2/a.jsonl", "{\"k\":2}\n")]);
    json.run("tenon group t --order-by k").fails(3, &["t/d=2/a.jsonl", "only as the name of a folder"]);
}

#[test]
fn unfinished_copies_are_skipped_and_brackets_in_a_name_are_no_pattern() {
    let folder = Folder::with(&[("t[1]/a.csv", "k\n1\n"), ("t[1]/b.csv._COPYING_", "k\n2\n"), ("t1/a.csv", "k\n3\n")]);
    for path in ["t[1]", "t[1]/*", "t[1]/a.csv"] {
        assert_eq!(folder.run(&format!("tenon group '{path}' --order-by k")).ok(), "k\n1\n", "{path}");
    }
    assert_eq!(folder.run("tenon group 't[0-9]/*' --order-by k").ok(), "k\n3\n");
}

#[test]
fn tables_with_a_log_are_refused_by_name() {
    for (marker, data, name) in [
        ("_delta_log/00000000000000000000.json", "day=1", "t is a Delta Lake table"),
        ("metadata/v1.metadata.json", "data/day=1", "t is an Apache Iceberg table"),
        (".hoodie/hoodie.properties", "day=1", "t is an Apache Hudi table"),
        ("_spark_metadata/0", "day=1", "t is the output of a Spark streaming query"),
        ("day=1/base_0000001/0.csv", "day=1/delete_delta_0000002_0000002_0000", "is a Hive ACID table"),
    ] {
        let folder = Folder::with(&[(&format!("lake/t/{marker}"), "{}"), (&format!("lake/t/{data}/0.csv"), "k\n1\n")]);
        for path in ["lake", "lake/t", "lake/t/**/*.csv", &format!("lake/t/{data}")] {
            folder.run(&format!("tenon group '{path}' --order-by k")).fails(2, &[name]);
        }
        folder.run(&format!("cd lake/t/{data} && tenon group . --order-by k")).fails(2, &[name]);
        assert_eq!(folder.run(&format!("tenon group lake/t/{data}/0.csv --order-by k")).ok(), "k\n1\n");
    }
    let plain = Folder::with(&[("t/base_2024/a.csv", "k\n1\n"), ("t/metadata/a.csv", "k\n2\n")]);
    assert_eq!(plain.run("tenon group t --order-by k").ok(), "k\n1\n2\n");
}

#[test]
fn a_glob_tells_nothing_of_what_lies_outside_the_data_root() {
    let cluster = Cluster::with_token(Folder::with(&[("outside/hidden.csv", "k\n1\n")]), "", 1);
    cluster.run("ln -s ../outside root/link").ok();
    for pattern in ["l[i]nk/*", "l*/h*", "l*/nothing*", "**/*.csv"] {
        let ran = cluster
            .run(&format!("tenon group 'cluster:{pattern}' --by k"))
            .fails(2, &["outside the cluster's data root"]);
        assert!(!ran.stderr.contains("hidden"), "{}", ran.stderr);
    }
}
