//! JSON Lines and compressed output.

use crate::harness::Folder;

#[test]
fn json_keeps_numbers_and_nested_values_and_a_late_field() {
    let mut lines = r#"{"k":1,"v":1.50,"n":{"a":[1e3,null]}}"#.to_owned() + "\n";
    lines += &"{\"k\":0}\n".repeat(200_000);
    let folder = Folder::with(&[("a.jsonl", &(lines + "{\"k\":1,\"late\":\"\"}\n")), ("b.csv", "k,b\n1,007\n")]);
    folder.run("tenon join a.jsonl b.csv --on k -o out.jsonl").ok();
    let out = folder.read("out.jsonl");
    let rows: Vec<&str> = out.lines().collect();
    assert!(rows[0].starts_with(r#"{"k":1,"v":1.50,"n":{"a":[1e3,null]},"#) && rows[0].ends_with(r#""b":"007"}"#));
    assert!(rows.len() == 2 && rows[1].contains(r#""late":"""#), "{out}");
}

#[test]
fn text_is_compressed_by_extension() {
    let folder = Folder::with(&[("a.csv", "k,a\n1,x\n2,y\n"), ("b.csv", "k\n1\n2\n")]);
    for (extension, magic) in [("gz", &b"\x1f\x8b"[..]), ("zst", b"\x28\xb5\x2f\xfd"), ("bz2", b"BZh")] {
        folder.run(&format!("tenon join a.csv b.csv --on k --split-size 4 -o out.csv.{extension}")).ok();
        assert!(std::fs::read(folder.path(&format!("out.csv.{extension}"))).unwrap().starts_with(magic));
        folder.joins(&format!("out.csv.{extension} b.csv --on k"), "k,a\n1,x\n2,y\n");
    }
}
