//! Stated limits, short memory, short disk and interrupted runs.

use rustix::process::Signal;

use crate::harness::{Folder, Process, sorted, table, wait_for};

fn numbers(rows: usize) -> Folder {
    Folder::with(&[("a.csv", &table("k,a", rows, |row| format!("{row},{row:040}")))])
}

#[test]
fn a_record_past_the_limit_is_refused() {
    let folder = numbers(3);
    let lines = "5,plain text\n".repeat(5_500_000);
    folder.write("open.csv", format!("k,a\n1,x\n2,\"open\n{lines}"));
    folder.run("tenon join open.csv a.csv --on k -o /dev/null").fails(3, &["open.csv, line 3", "64 MiB"]);
    folder.write("endless.csv", lines.replace('\n', " "));
    folder.run("tenon join endless.csv a.csv --on k").fails(3, &["endless.csv, line 1", "64 MiB"]);
    folder.write("wide.csv", format!("k{}\n", ",c".repeat(65_536)));
    folder.run("tenon join wide.csv a.csv --on k").fails(3, &["wide.csv, line 1", "65,536"]);
}

#[test]
fn records_of_many_megabytes_pass_through() {
    let (folder, long) = (numbers(3), format!("\"{}\"", "line,\"\"\n".repeat(900_000)));
    folder.write("long.csv", format!("k,v\n0,{long}\n1,short\n2,{long}\n"));
    for way in ["", "--split-size 1MiB", "--strategy shuffle --partitions 1"] {
        let rows = folder.run(&format!("tenon join long.csv a.csv --on k --how semi --threads 1 {way}")).ok();
        assert!(rows == folder.read("long.csv"), "{way}");
    }
}

#[test]
fn a_side_that_turns_out_large_falls_back_to_shuffle() {
    let folder = numbers(3);
    // The top compresses far less than the rest, so a sample of it underestimates the whole.
    let noise = |row: usize| {
        if row < 150_000 { (row as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_string() } else { "x".repeat(2000) }
    };
    folder.write(
        "b.csv.zst",
        zstd::encode_all(table("k,b", 180_000, |row| format!("{row},{}", noise(row))).as_bytes(), 1).unwrap(),
    );
    let join = "tenon join a.csv b.csv.zst --on k --multiple first --memory-limit 40MiB --report r.json";
    assert_eq!(folder.run(join).ok().lines().count(), 4);
    assert!(folder.json("r.json")["plan"].to_string().contains("turned out too large"));
    folder.run(&format!("{join} --strategy broadcast")).fails(1, &["does not fit in memory", "--memory-limit"]);
}

#[test]
fn spills_need_few_open_files_and_leave_nothing() {
    let folder = numbers(40_000);
    let rows = folder.run("ulimit -n 64; tenon join a.csv a.csv --on k --how semi --memory-limit 4KiB --partitions 500 --report r.json --split-size 4KiB").ok();
    assert!(sorted(rows.lines()) == sorted(folder.read("a.csv").lines()));
    assert!(folder.json("r.json")["spill_bytes"].as_u64() > Some(0));
    assert_eq!(folder.list("temp"), [""; 0]);
}

#[test]
fn a_full_or_unusable_temp_folder_is_a_clear_error() {
    let folder = numbers(40_000);
    let join = "tenon join a.csv a.csv --on k --strategy shuffle -o out.csv";
    folder.run(&format!("{join} --temp-dir a.csv/temp")).fails(1, &["a.csv/temp", "--temp-dir"]);
    folder.run(&format!("ulimit -f 100; {join}")).fails(1, &["temporary files", "--temp-dir"]);
    assert_eq!((folder.list("."), folder.list("temp").len()), (vec!["a.csv".to_owned(), "temp".into()], 0));
}

#[test]
fn temp_files_go_after_an_interrupt_and_at_the_next_start_after_a_kill() {
    let folder = numbers(40_000);
    folder.run("mkfifo unread").ok();
    for signal in [Signal::INT, Signal::KILL] {
        let line =
            "tenon join a.csv a.csv --on k --strategy shuffle --unmatched-left side/left.csv -o /dev/fd/3 3<>unread";
        let mut stuck = Process::start(&folder, "stuck", line);
        let file =
            wait_for("a shuffle file", || folder.files_under("temp").into_iter().find(|name| name.contains("shuffle")));
        assert_eq!(folder.run(&format!("ls -ld $(dirname {file}) | cut -c1-10")).ok(), "drwx------\n");
        stuck.signal(signal);
        if stuck.exit_code().is_none() {
            assert_eq!((folder.list("temp").len(), folder.list("side").len()), (1, 1));
            folder.run("tenon join a.csv a.csv --on k --how anti -o side/next.csv && rm side/next.csv").ok();
        }
        assert_eq!((folder.list("temp").len(), folder.list("side").len()), (0, 0));
    }
}

#[test]
fn null_keys_and_rows_that_cannot_match_stay_out_of_the_shuffle() {
    let folder = numbers(50_000);
    folder.write("few.csv", table("k,b", 500, |row| format!("{},x", 100 * row)));
    folder.write("nulls.csv", table("k,a", 5000, |row| format!(",{row}")));
    for (sides, rows, max_bytes) in [("a.csv few.csv", 500, 100_000), ("nulls.csv nulls.csv --how full", 10_000, 0)] {
        folder.run(&format!("tenon join {sides} --on k --strategy shuffle --report r.json")).ok();
        let report = folder.json("r.json");
        assert!(report["rows_written"] == rows && report["shuffle_bytes"].as_u64().unwrap() <= max_bytes, "{report}");
    }
}

#[test]
fn a_hot_key_is_spread_over_the_reducers() {
    let folder = numbers(2000);
    folder.write(
        "hot.csv",
        table("k,h", 200_000, |row| format!("{},{row:020}", if row % 10 == 0 { row / 10 } else { 7 })),
    );
    folder.run("tenon join hot.csv a.csv --on k --how full --strategy shuffle --partitions 16 --split-size 300KiB --report r.json").ok();
    let report = folder.json("r.json");
    let bytes: Vec<u64> = serde_json::from_value(report["reduce_task_bytes"].clone()).unwrap();
    assert!(
        bytes.len() > 10 && bytes.iter().max().unwrap() * bytes.len() as u64 <= 3 * bytes.iter().sum::<u64>(),
        "{bytes:?}"
    );
    assert_eq!(
        [&report["rows_written"], &report["left"]["matched"], &report["right"]["matched"]],
        [200_000, 182_000, 2000]
    );
}
