//! Files as people really have them.

use std::io::Write;

use crate::harness::{Folder, gzip, table};

pub const CLEAN: &str = "id,name,town\n1,Zoë,Oslo\n2,Ann,Rome\n";

pub fn with_towns(name: &str, content: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::with(&[("towns.csv", "id,town\n1,Oslo\n2,Rome\n")]);
    folder.write(name, content);
    folder
}

#[track_caller]
pub fn reads_as_clean(name: &str, content: impl AsRef<[u8]>, options: &str) {
    with_towns(name, content).joins(&format!("{name} towns.csv --on id --output-format csv {options}"), CLEAN);
}

#[track_caller]
pub fn is_refused(content: impl AsRef<[u8]>, options: &str, code: i32, causes: &[&str]) {
    with_towns("a.csv", content).refuses(&format!("a.csv towns.csv {options}"), code, causes);
}

#[test]
fn line_ends_marks_titles_and_padding_make_no_difference() {
    for content in [
        "id,name\r\n1,Zoë\r\n2,Ann\r\n",
        "id,name\r1,Zoë\r2,Ann\r",
        "\u{feff}id,name\n1,Zoë\n2,Ann",
        "id;name\n1;Zoë\n2;Ann\n",
        "sep=|\r\nid|name\r\n1|Zoë\r\n2|Ann\r\n",
        "\"Staff\" list,\nid\n\n,\nid,name\n1,Zoë\n2,Ann\n",
        "\nid,name\n\n1,Zoë\n,\n  \n,,,\n2,Ann\n\n",
        "id,name\n1,Zoë,\n2,Ann,\n",
        "id, name\n1, Zoë\n2,   Ann\n , \n",
        "Staff, 2026\n\"id\"; \"name\"\n1; \"Zoë\"\n2;Ann\n",
        "Staff list, March\nid,name\n1,Zoë\n2,Ann\n",
        "# columns: x,id\n#\n# made by hand,today\nid,name\n1,Zoë\n2,Ann\n",
        &("##contig=<id,name>\n".repeat(5000) + "id,name\n1,Zoë\n2,Ann\n"),
        "id,name,\n1,Zoë,\n2,Ann,\n",
    ] {
        reads_as_clean("a.csv", content, "");
    }
}

#[test]
fn other_dialects_are_read_when_named() {
    reads_as_clean("a.txt", "id::name\n1::Zoë\n2::Ann\n", "--left-delimiter ::");
    reads_as_clean("a.txt", "id¦name\n1¦Zoë\n2¦\"Ann\"\n", "--left-delimiter ¦");
    reads_as_clean("a.csv", "'id','name'\n'1','Zoë'\n2,'Ann'\n", "--left-quote \"'\"");
    reads_as_clean("a.csv", "id,name\nid,name\n1,Zoë\n2,Ann\n", "--left-skip-lines 1");
    reads_as_clean("000000_0", "1\x01Zoë\n2\x01Ann\n", "--left-columns id,name");
}

#[test]
fn encodings_are_decoded_before_fields_are_split() {
    let utf16: Vec<u8> = "\u{feff}id\tname\r\n1\tZoë\r\n2\tAnn\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    reads_as_clean("a.txt", utf16, "");
    reads_as_clean("a.csv", b"id,name\n1,Zo\xEB\n2,Ann\n", "--left-encoding latin-1");
    // The second byte of this character is a pipe.
    with_towns("a.txt", b"id|name\n1|\x83|\n")
        .joins("a.txt towns.csv --on id --left-encoding gbk", "id|name|town\n1|億|Oslo\n");
    is_refused(b"id,name\n1,Ann\n2,Zo\xEB\n", "--on id", 3, &["a.csv, line 3", "UTF-8", "--encoding"]);
    is_refused(b"id,name\n1,Ann\n2,\x81\n", "--on id --left-encoding gbk", 3, &["a.csv, line 3", "GBK"]);
}

#[test]
fn every_member_of_a_compressed_file_is_read_and_a_cut_one_is_refused() {
    let bzip2 = |text: &str| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    for compress in [&gzip as &dyn Fn(&str) -> Vec<u8>, &bzip2, &zstd] {
        let whole = [compress("id,name\n1,Z"), compress("oë\n2,Ann")].concat();
        reads_as_clean("a.csv", &whole, "");
        is_refused(&whole[..whole.len() - 3], "--on id", 3, &["a.csv", "cut off"]);
    }
}

#[test]
fn standard_input_and_pipes_work_on_either_side() {
    let folder = with_towns("a.csv.gz", gzip("id,name\n1,Zoë\n2,Ann\n"));
    assert_eq!(folder.run("cat a.csv.gz | tenon join - <(cat towns.csv) --on id").ok(), CLEAN);
    folder.run_with_input("tenon join towns.csv - --on id", b"id,x\n1,2\n3\n").fails(3, &["standard input, line 3"]);
    assert_eq!(folder.list("temp"), [""; 0]);
}

#[test]
fn files_of_a_side_are_aligned_by_name() {
    let folder = with_towns("in/1.csv", "id,name\n1,Zoë\n");
    folder.write("in/sub/2.tsv", " Name\tID\nAnn\t2\n");
    ["in/_SUCCESS", "in/.1.csv.crc", "in/_tmp/3.csv"].iter().for_each(|name| folder.write(name, b"\xFF"));
    folder.write("in/empty", "");
    folder.joins("in towns.csv --on id", CLEAN);
    folder.joins("'in/**/*.?sv' towns.csv --on id", CLEAN);
    folder.refuses("'in/*.json' towns.csv --on id", 1, &["holds no files"]);
    folder.write("in/z.csv", "id,age\n3,40\n");
    folder.refuses("in towns.csv --on id", 3, &["in/z.csv, line 1", "lacks \"name\" and adds \"age\""]);
}

#[test]
fn names_are_forgiving_and_unknown_ones_list_the_nearest_first() {
    with_towns("a.csv", " ID ,x\n1,y\n").joins("a.csv towns.csv --on id", " ID ,x,town\n1,y,Oslo\n");
    is_refused("name,customer\nx,1\n", "--on custmer=id", 2, &["a.csv", "columns are \"customer\", \"name\""]);
    is_refused("Id,ID\n1,2\n", "--on id", 2, &["more than one column \"id\""]);
    with_towns("a.csv", "x,1\n9,2\n").joins("a.csv towns.csv --on 1=id --left-header", "x,1,town\n9,2,Rome\n");
}

#[test]
fn what_is_ambiguous_is_refused_with_the_option_that_settles_it() {
    is_refused("id,name\n1,Ann\n", "--on 1=id", 2, &["line 1", "--left-header or --left-no-header"]);
    with_towns("a.txt", "1;a|b\n2;c|d\n").refuses(
        "a.txt towns.csv --on 1=id",
        2,
        &["\";\" or \"|\"", "--left-delimiter"],
    );
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    let folder = with_towns("a.tsv", "id\tname\n1\t\"Heroes\" (live)\n2\t\"half\n1\t\"a\tb\"\n2\t12\"\n");
    folder.joins(
        "a.tsv towns.csv --on id --select name --output-format csv",
        "name\n\"\"\"Heroes\"\" (live)\"\n\"\"\"half\"\na\tb\n\"12\"\"\"\n",
    );
    folder.joins(
        "a.tsv towns.csv --on id --select name",
        "name\n\"\"\"Heroes\"\" (live)\"\n\"\"\"half\"\n\"a\tb\"\n12\"\n",
    );
    for options in ["--on id", "--on id --bad-rows skip"] {
        is_refused("id,name\n1,ok\n2,\"open\n3,lost\n", options, 3, &["a.csv, line 3", "never closes"]);
        is_refused("id,name\n1,\"open\n2,\"b\"\n", options, 3, &["a.csv, line 2", "a quote opens here"]);
    }
    is_refused("id,name\n1,\"a\"b\n", "--on id", 3, &["line 2", "closing quote"]);
}

#[test]
fn an_escape_makes_only_special_characters_plain() {
    let folder = with_towns("a.csv", "id,name\n1,\"say \\\"hi\\\"\"\n2,a\\,b\\\nC:\\dir\\\\\n");
    folder.joins(
        "a.csv towns.csv --on id --left-escape '\\' --select name",
        "name\n\"say \"\"hi\"\"\"\n\"a,b\nC:\\dir\\\"\n",
    );
}

#[test]
fn rows_that_are_copied_and_rows_that_are_respelled_may_alternate() {
    for (name, rows, options, expected) in [
        (
            "a.csv",
            "1,a,b\n1,a\\,b,c\n1,\"a\",\"b\\\"\"\n1,c,d\n",
            "--left-escape '\\'",
            "a,b\n\"a,b\",c\n\"a\",\"b\"\"\"\nc,d\n",
        ),
        ("a.csv", "1,a,b\n1,c\n1\n1,d,e\n", "--bad-rows pad", "a,b\nc,\n\"\",\nd,e\n"),
        ("a.tsv", "1\ta\tb\n1\t\"c\td\n1\te\tf\n", "", "a\tb\n\"\"\"c\"\td\ne\tf\n"),
    ] {
        let folder = Folder::with(&[(name, rows), ("b.csv", "1\n")]);
        let columns = "--left-columns k,x,y --right-columns k --select x,y --no-output-header";
        folder.joins(&format!("{name} b.csv --on k {columns} {options}"), expected);
    }
}

#[test]
fn ditto_marks_that_hide_a_tab_are_named() {
    let folder = with_towns("a.tsv", "id\ta\tb\n1\tx\ty\n2\t\"\t\"\n");
    folder.refuses("a.tsv towns.csv --on id", 3, &["a.tsv, line 3", "--quote none"]);
}

#[test]
fn hive_text_tells_null_from_the_empty_string() {
    let folder = Folder::with(&[("a", "\x01\"x\n\\N\x01y\nk\x01\\N\n"), ("b", "\x01empty\n\\N\x01null\n")]);
    folder.joins("a b --on 1 --how left", "\x01\"x\x01empty\n\\N\x01y\x01\\N\nk\x01\\N\x01\\N\n");
    folder.joins("a b --on 1 --how left --output-format csv", "\"\",\"\"\"x\",empty\n,y,\nk,,\n");
    for rows in ["\x01\nk\x01v\n", "\x01\n"] {
        let folder = Folder::with(&[("a", rows), ("b", "\x01empty\n")]);
        folder.joins("a b --on 1 --how semi", "\x01\n");
    }
}

#[test]
fn bad_rows_are_refused_skipped_or_padded() {
    let folder = with_towns("a.csv", "id,name\n1,\"two\nlines\"\n2\n\n1,a,\"b\"\n2,Ann\n");
    folder.refuses("a.csv towns.csv --on id", 3, &["a.csv, line 4", "1 field, not 2", "--bad-rows"]);
    folder.refuses("a.csv towns.csv --on id --bad-rows pad", 3, &["a.csv, line 6", "3 fields"]);
    for sides in ["a.csv towns.csv", "towns.csv a.csv"] {
        let report = folder.report(&format!("{sides} --on id --bad-rows skip --rejects bad.csv --overwrite"));
        let counts = &report[if sides.starts_with('a') { "left" } else { "right" }];
        assert_eq!([&counts["read"], &counts["rejected"], &counts["blank"]], [4, 2, 1]);
        assert_eq!(
            folder.read("bad.csv"),
            "file,line,reason,row\na.csv,4,\"the row has 1 field, not 2 (--bad-rows pad would fill it)\",2\n\
             a.csv,6,\"the row has 3 fields, not 2\",\"1,a,\"\"b\"\"\"\n"
        );
    }
    with_towns("a.csv", "id,x,y\n1\n2,b\n")
        .joins("a.csv towns.csv --on id --bad-rows pad", "id,x,y,town\n1,,,Oslo\n2,b,,Rome\n");
}

#[test]
fn line_numbers_are_true_deep_in_a_file() {
    let rows = table("title\r\nid,note\r", 50_000, |row| {
        if row == 40_000 { "oops".into() } else { format!("{row},\"two\r\nlines\"\r") }
    });
    for content in [rows.as_bytes(), &gzip(&rows)] {
        let folder = with_towns("a.csv", content);
        for way in ["", "--split-size 64KiB --strategy shuffle"] {
            folder.run(&format!("tenon join a.csv towns.csv --on id {way}")).fails(3, &["a.csv, line 80003:"]);
        }
    }
}

#[test]
fn a_side_with_no_rows_still_gives_its_columns() {
    with_towns("a.csv", "id,name").joins("a.csv towns.csv --on id --how right", "id,name,town\n1,,Oslo\n2,,Rome\n");
}

#[test]
fn a_table_of_no_bytes_is_an_error_unless_its_columns_are_given() {
    for (name, content) in
        [("a.csv", ""), ("a.csv", "\u{feff}\r\n"), ("a.jsonl", ""), ("a.parquet", ""), ("t/part-0", "")]
    {
        with_towns(name, content).refuses(&format!("towns.csv {name} --on id --how anti"), 3, &[name, "empty"]);
    }
    for name in ["a.csv", "a.jsonl"] {
        with_towns(name, "").joins(
            &format!("towns.csv {name} --on id --how left --right-columns id,x"),
            "id,town,x\n1,Oslo,\n2,Rome,\n",
        );
    }
    let folder = with_towns("out.csv", "old");
    folder
        .run("true | tenon group - --by id --agg 'count()' -o out.csv --overwrite")
        .fails(3, &["standard input is empty"]);
    assert_eq!(folder.read("out.csv"), "old");
}

#[test]
fn an_empty_string_stays_apart_from_null_but_is_no_key() {
    let folder = Folder::with(&[("a.csv", "k,v\n1,\"\"\n2,\n\"\",x\n"), ("b.csv", "k\n1\n2\n\"\"\n")]);
    folder.joins("a.csv b.csv --on k --output-format jsonl", "{\"k\":\"1\",\"v\":\"\"}\n{\"k\":\"2\",\"v\":null}\n");
    for format in ["parquet", "jsonl", "tsv", "hive"] {
        folder.run(&format!("tenon join a.csv b.csv --on k -o o.{format}")).ok();
        folder.joins(&format!("o.{format} b.csv --on k --left-columns k,v --output-format csv"), "k,v\n1,\"\"\n2,\n");
    }
    assert_eq!(folder.run("tenon group a.csv --by v --agg 'count(k)' --order-by v").ok(), "v,count_k\nx,0\n,2\n");
}

#[test]
fn a_zstd_file_may_have_a_long_window() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(30).unwrap();
    encoder.write_all("id,name\n1,Zoë\n".as_bytes()).and_then(|()| encoder.flush()).unwrap();
    encoder.write_all(b"2,Ann\n").unwrap();
    reads_as_clean("a.csv.zst", encoder.finish().unwrap(), "");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let folder = with_towns("a.csv", "id,x\n\x1b[2J,1\n");
    let ran = folder.run("tenon join a.csv towns.csv --on id --require-match left").fails(3, &["\\u{1b}[2J"]);
    assert!(!ran.stderr.contains('\x1b'));
}
