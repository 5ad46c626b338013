//! Outputs are whole or absent, and read back as the same values.

use crate::harness::{Folder, table};

const JOIN: &str = "tenon join a.csv b.csv --on k";
const JOINED: &str = "k,a,b\n1,x,y\n";

fn pair() -> Folder {
    Folder::with(&[("a.csv", "k,a\n1,x\n"), ("b.csv", "k,b\n1,y\n")])
}

#[test]
fn an_existing_output_stays_until_the_new_one_is_complete() {
    let folder = pair();
    folder.write("out.csv", "old");
    folder.run(&format!("{JOIN} -o out.csv")).fails(2, &["--overwrite"]);
    folder.write("bad.csv", "k,a\n1,x\n2\n");
    folder.run("tenon join bad.csv b.csv --on k -o out.csv --overwrite").fails(3, &["bad.csv, line 3"]);
    assert_eq!(folder.read("out.csv"), "old");
    folder.run(&format!("ln -s out.csv link.csv && {JOIN} -o link.csv --overwrite")).ok();
    assert_eq!(folder.read("out.csv"), JOINED);
    assert_eq!(folder.list("."), ["a.csv", "b.csv", "bad.csv", "link.csv", "out.csv", "temp"]);
}

#[test]
fn a_folder_is_replaced_only_if_it_holds_nothing_but_parts() {
    let folder = pair();
    folder.write("a.csv", "k,a\n1,x\n1,z\n");
    folder.write("out/part-r-00007", "stale");
    folder.run(&format!("{JOIN} -o out/ --overwrite --split-size 4")).ok();
    assert_eq!(folder.list("out"), ["_SUCCESS", "part-00000.csv", "part-00001.csv"]);
    assert_eq!(folder.read("out/part-00001.csv"), "k,a,b\n1,z,y\n");
    folder.write("out/notes.txt", "mine");
    folder.run(&format!("{JOIN} -o out --overwrite")).fails(2, &["notes.txt"]);
    folder.run(&format!("{JOIN} --how anti -o new/deep/")).ok();
    assert_eq!(folder.read("new/deep/part-00000.csv"), "k,a\n");
}

#[test]
fn no_output_may_be_an_input_or_another_output() {
    let folder = pair();
    folder.write("in/part-00000.csv", "k,a\n1,x\n");
    for options in ["-o ./a.csv", "--unmatched-left b.csv", "--report a.csv", "--rejects a.csv"] {
        folder.run(&format!("{JOIN} {options} --overwrite")).fails(2, &["an input"]);
    }
    folder.run("tenon join in b.csv --on k -o in/ --overwrite").fails(2, &["an input"]);
    folder.run(&format!("{JOIN} -o out/ --report out/r.json")).fails(2, &["overlap"]);
    folder.write("notes.json", "{}");
    folder.run(&format!("{JOIN} --report notes.json")).fails(2, &["--overwrite"]);
    assert_eq!((folder.read("a.csv"), folder.read("notes.json")), ("k,a\n1,x\n".into(), "{}".into()));
}

/// Long enough to be written past the page cache, where the file system allows it.
#[test]
fn a_long_output_is_whole_or_absent() {
    let (folder, long) = (pair(), "y".repeat(10_007));
    folder.write("a.csv", table("k,a", 2000, |row| format!("1,{row}")));
    folder.write("b.csv", format!("k,b\n1,{long}\n"));
    folder.run(&format!("ulimit -f 17001; {JOIN} --threads 8 -o out.csv")).fails(1, &["out.csv", "too large"]);
    assert_eq!(folder.list("."), ["a.csv", "b.csv", "temp"]);
    folder.run(&format!("{JOIN} -o out.csv")).ok();
    assert!(folder.read("out.csv") == table("k,a,b", 2000, |row| format!("1,{row},{long}")));
}

#[test]
fn pipes_and_devices_are_written_to() {
    let folder = pair();
    assert_eq!(
        folder.run(&format!("mkfifo pipe; cat pipe & {JOIN} -o pipe --split-size 1; wait; test -p pipe")).ok(),
        JOINED
    );
    assert_eq!(folder.run(&format!("{JOIN} -o /dev/null --how anti --unmatched-right /dev/stdout")).ok(), "k,b\n");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = pair();
    folder.write("a.csv", table("k,a", 200_000, |row| format!("1,{row}")));
    let ran = folder.run(&format!("{JOIN} | head -1"));
    assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (0, "k,a,b\n", ""));
}

#[test]
fn the_extension_and_the_options_choose_the_dialect() {
    let folder = pair();
    folder.run(&format!("{JOIN} -o out.tsv --output-bom")).ok();
    assert_eq!(folder.read("out.tsv"), "\u{feff}k\ta\tb\n1\tx\ty\n");
    folder.write("a.csv", "k,a\n1,x|\n");
    folder.joins("a.csv b.csv --on k --output-delimiter '||' --no-output-header", "1||\"x|\"||y\n");
}

#[test]
fn a_value_that_the_output_cannot_hold_fails_only_if_it_is_written() {
    let folder = pair();
    folder.write("b.csv", "k,b\n1,y\n2,\"two\nlines\"\n3,\\N\n");
    folder.joins("a.csv b.csv --on k --output-format tsv", "k\ta\tb\n1\tx\ty\n");
    folder.refuses(
        "a.csv b.csv --on k --how right --output-format tsv",
        3,
        &["b.csv, line 3", "column 2", "--output-quote"],
    );
    folder.write("a.csv", "k,a\n3,x\n");
    folder.refuses("a.csv b.csv --on k --output-format hive", 3, &["b.csv, line 5", "\\N"]);
}
