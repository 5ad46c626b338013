//! Text that could be misread: it gives the right values, or a message with the option that settles it.

use crate::harness::Folder;
use crate::reading::{is_refused, reads_as_clean, with_towns};

#[test]
fn spare_delimiters_pass_only_where_every_row_has_them() {
    is_refused("id,item,qty,note\n1,lamp,4,\n2,desk, oak,7,\n", "--on id", 3, &["line 3", "5 fields, not 4"]);
    is_refused("id,item,qty,\n1,lamp,4,\n2,desk7,\n1,rug,2,\n", "--on id", 3, &["line 3", "3 fields, not 4"]);
    let late = format!("id,name\n{}2,a,b\n", "1,Zoë,\n".repeat(2000));
    with_towns("a.csv", late)
        .run("tenon join a.csv towns.csv --on id")
        .fails(3, &["line 2002", "after its last column"]);
    let one_short = format!("id,v,q\n{}2,y,\n", "1,x,3,\n".repeat(100));
    is_refused(one_short, "--on id", 3, &["line 102"]);
    is_refused("id,v,q\n2,desk, oak,\n1,x\n", "--on id --bad-rows pad", 3, &["line 2"]);
    let parts = with_towns("t/a.csv", "id,v,q\n1,x,3\n");
    parts.write("t/b.csv", "id,v,q\n2,desk, oak,\n");
    parts.refuses("t towns.csv --on id", 3, &["t/b.csv, line 2"]);
    let ragged = "id,name\n1,Zoë\n2,Ann,,\n";
    is_refused(ragged, "--on id", 3, &["line 3", "--trailing-delimiters"]);
    reads_as_clean("a.csv", ragged, "--left-trailing-delimiters");
    reads_as_clean("a.tbl", "1|Zoë|\n2|Ann|\n", "--left-columns id,name");
}

#[test]
fn no_row_is_taken_for_the_header_or_for_a_title() {
    for content in [
        "name,kind,size\nAlder,town,40\nBirch,id,500\nCedar,town,30\n",
        "name,kind,size\n\nBirch,id,big\nCedar,town,small\n",
        "#name,kind,size\nBirch,id,big\nCedar,town,small\n",
        "# name,kind,size\nBirch,id,500\nCedar,town,30\n",
        "Alder,town,\nBirch,id,big\nCedar,town,small\n",
        "name\nAlder\nid\nCedar\n",
        "name, lang\nAnn, en\nBob,id\nCy,1\n",
        "# of items,lang\nfew,id\nmany,en\n",
    ] {
        for header in ["", "--header"] {
            is_refused(content, &format!("--on id {header}"), 2, &["no column \"id\"", "--left-skip-lines"]);
        }
    }
    with_towns("a.csv", "id,name\nid,Ann\n1,Zoë\n").joins("a.csv towns.csv --on id --how anti", "id,name\nid,Ann\n");
}

#[test]
fn a_preamble_that_names_the_key_is_passed_over_or_asked_about() {
    with_towns("a.csv", "id,4411,\nPeriod,March,\n,,\nday,id,n\n5,1,x\n")
        .joins("a.csv towns.csv --on id", "day,id,n,town\n5,1,x,Oslo\n");
    for preamble in ["id,4411\nPeriod,March\n", "id,ACME\n\n"] {
        let content = format!("{preamble}id,name\n1,Zoë\n2,Ann\n");
        is_refused(&content, "--on id", 2, &["line 1", "so could line 3", "--left-skip-lines 2"]);
        reads_as_clean("a.csv", &content, "--left-skip-lines 2");
    }
}

#[test]
fn spaces_after_delimiters_are_dropped_only_from_a_file_that_is_typed_so() {
    let typed = with_towns("a.csv", "v, id, w\n\"a, b\", 1, \" c\"\nd, 2,\n");
    typed.joins("a.csv towns.csv --on id", "v,id,w,town\n\"a, b\",1, c,Oslo\nd,2,,Rome\n");
    typed.joins("a.csv towns.csv --on id --left-delimiter ,", "v, id, w,town\n");
    is_refused("1, Zoë\n2, Ann\n", "--on id --left-columns id,name", 2, &["--left-delimiter ', '"]);
    reads_as_clean("a.csv", "1, Zoë\n2, Ann\n", "--left-columns id,name --left-delimiter ', '");
    with_towns("a.csv", "id,v\n1, x\n2, y\n").joins("a.csv towns.csv --on id --select v", "v\n x\n y\n");
    is_refused("id | name\n1 | Zoë\n", "--on id", 2, &["--left-delimiter ' | '"]);
}

#[test]
fn database_dumps_keep_their_values_apart() {
    let values = |content: &str, options: &str| {
        let folder = Folder::with(&[("a.txt", content)]);
        folder.run(&format!(
            "tenon group a.txt --order-by k --escape '\\' --output-format jsonl {options} | cut -d: -f3-"
        ))
    };
    let dump = "k\tv\n1\ta\\nb\\t\\0\n2\ta\\\\nb\n3\t\\N\n4\t\\\\N\n5\t\n";
    assert_eq!(values(dump, "").ok(), "\"a\\nb\\t\\u0000\"}\n\"a\\\\nb\"}\nnull}\n\"\\\\N\"}\n\"\"}\n");
    assert_eq!(values("k,v\n1,C:\\temp\\dir\n2,\n", "").ok(), "\"C:\\\\temp\\\\dir\"}\nnull}\n");
    values("k,v\n1,\"C:\\temp\\new\"\n", "").fails(2, &["line 2", "--escape-sequences keep"]);
    let parts = Folder::with(&[("t/a.tsv", "1\t\\N\n"), ("t/b.tsv", "2\t\n")]);
    assert_eq!(
        parts.run("tenon group t --columns k,v --order-by k --escape '\\' --output-format csv").ok(),
        "k,v\n1,\n2,\"\"\n"
    );
    let mixed = "k,v\n1,C:\\dir\n2,C:\\temp\n";
    values(mixed, "").fails(2, &["line 3", "line 2", "--escape-sequences keep"]);
    assert_eq!(values(mixed, "--escape-sequences keep").ok(), "\"C:\\\\dir\"}\n\"C:\\\\temp\"}\n");
}

#[test]
fn other_formats_are_refused_by_name() {
    let tar = [&[0; 257][..], b"ustar\0"].concat();
    for (name, content, format) in [
        ("a.csv", &b"\xFD7zXZ\0\0\x04"[..], "xz"),
        ("a.zip", b"PK\x03\x04\x14\0", "zip"),
        ("a.xlsx", b"PK\x03\x04\x14\0", "xlsx"),
        ("000000_0", b"ORC\n\x06\x12\x04\x08", "ORC"),
        ("a", b"Obj\x01\x04\x16avro.schema", "Avro"),
        ("a", b"ARROW1\0\0", "Arrow"),
        ("part-0.snappy", b"\0\0\0\x05\0\0\0\x07\x05\x10id\n1\n", "Snappy"),
        ("part-0", b"\0\0\0\x05\0\0\0\x07\x05\x10id\n1\n", "Hadoop"),
        ("part-0.deflate", b"\x78\x9C\xCB\x4C", "deflate"),
        ("a.csv", b"PAR1\x15\0\x15\x04", "--format parquet"),
        ("a.csv", &[b"a.csv", &tar[5..]].concat(), "tar"),
    ] {
        with_towns(name, content).refuses(&format!("{name} towns.csv --on 1=id"), 3, &[name, format]);
    }
    with_towns("a.orc", "ORCID,id\nx,1\n").joins("a.orc towns.csv --on id", "ORCID,id,town\nx,1,Oslo\n");
}

#[test]
fn an_output_is_what_its_name_says_or_is_refused() {
    let folder = with_towns("a.csv", "id\n1\n");
    for options in [
        "-o o.orc",
        "-o o.csv.xz",
        "-o o.xlsx",
        "-o o.avro.gz",
        "--rejects o.parquet",
        "-o o.parquet --output-format csv",
    ] {
        folder.run(&format!("tenon join a.csv towns.csv --on id {options}")).fails(2, &["o."]);
    }
    assert_eq!(folder.list("."), ["a.csv", "temp", "towns.csv"]);
    assert_eq!(
        folder.run("tenon join a.csv towns.csv --on id -o o.csv.gzip && gunzip <o.csv.gzip").ok(),
        "id,town\n1,Oslo\n"
    );
}

#[test]
fn a_json_document_is_not_skipped_down_to_a_few_lines() {
    for (content, shape) in
        [("[\n{\"id\":1},\n{\"id\":2}\n]\n", "JSON array"), ("{\n\"rows\": [\n{\"id\":2}\n]}\n", "several lines")]
    {
        for name in ["a.json", "a"] {
            let ran = with_towns(name, content).run(&format!("tenon join {name} towns.csv --on id --bad-rows skip"));
            assert!(!ran.fails(3, &[shape, "jq -c"]).stderr.contains("--bad-rows"));
        }
    }
}

#[test]
fn json_may_hold_what_python_writes_for_numbers_that_are_not_finite() {
    let folder = with_towns("a", "{\"id\": 1, \"x\": NaN, \"y\": [-Infinity, \"\\\" NaN\"], \"NaN\": \": NaN\"}\n");
    folder.joins("a towns.csv --on id --select x,y,NaN", "x,y,NaN\nNaN,\"[-Infinity, \"\"\\\"\" NaN\"\"]\",: NaN\n");
    with_towns("a.jsonl", "{\"id\":1}\n{\"id\":NaN1}\n").refuses("a.jsonl towns.csv --on id", 3, &["line 2"]);
}
