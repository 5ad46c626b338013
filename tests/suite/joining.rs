//! Join kinds, keys and output columns.

use serde_json::json;

use crate::harness::{Folder, table};

fn shop() -> Folder {
    Folder::with(&[
        ("orders.csv", "id,item,price\n1,pen,007\n2,ink,1.50\n3,,NA\n4,pen,\n5,cap,9\n"),
        ("items.csv", "code,price,name\npen,2,Pen\nink,,Ink\nink,4,Refill\nmat,8,Mat\n"),
    ])
}

const SHOP: &str = "orders.csv items.csv --on item=code";

#[test]
fn a_full_join_keeps_every_row_and_every_value() {
    shop().joins(
        &format!("{SHOP} --how outer --fill '?' --indicator"),
        "id,item,price,price_right,name,_merge\n1,pen,007,2,Pen,both\n2,ink,1.50,,Ink,both\n2,ink,1.50,4,Refill,both\n\
         3,,NA,?,?,left_only\n4,pen,,2,Pen,both\n5,cap,9,?,?,left_only\n?,mat,?,8,Mat,right_only\n",
    );
}

#[test]
fn the_report_accounts_for_every_row() {
    let report = shop().report(&format!("{SHOP} --how anti --multiple last"));
    assert_eq!(
        report["left"],
        json!({"read": 5, "matched": 3, "unmatched": 1, "null_key": 1, "superseded": 0, "rejected": 0, "blank": 0, "filtered": 0})
    );
    assert_eq!(
        report["right"],
        json!({"read": 4, "matched": 2, "unmatched": 1, "null_key": 0, "superseded": 1, "rejected": 0, "blank": 0, "filtered": 0})
    );
    assert_eq!((&report["rows_written"], &report["strategy"]), (&json!(2), &json!("broadcast")));
}

#[test]
fn columns_can_be_chosen_renamed_and_replaced() {
    let shop = shop();
    shop.joins(
        &format!("{SHOP} --multiple first --select 'name,right.2:cost,left.1'"),
        "name,cost,id\nPen,2,1\nInk,,2\nPen,2,4\n",
    );
    shop.joins(
        &format!("{SHOP} --multiple last --replace item=name"),
        "id,name,price\n1,Pen,007\n2,Refill,1.50\n4,Pen,\n",
    );
    shop.joins(&format!("{SHOP} --how semi --select price"), "price\n007\n1.50\n\"\"\n");
    shop.refuses(&format!("{SHOP} --select price"), 2, &["left.price or right.price"]);
    shop.refuses(&format!("{SHOP} --select nmae"), 2, &["its columns are \"name\""]);
    shop.refuses(&format!("{SHOP} --how semi --select right.name"), 2, &["left columns only"]);
}

#[test]
fn clashing_names_get_the_first_free_suffix() {
    let folder = Folder::with(&[("a.csv", "k,p,p_right,_merge\n1,a,b,c\n"), ("b.csv", "k,p,p_right2\n1,d,e\n")]);
    folder.joins("a.csv b.csv --on k --indicator", "k,p,p_right,_merge,p_right3,p_right2,_merge2\n1,a,b,c,d,e,both\n");
}

#[test]
fn a_side_without_a_header_gets_numbered_names() {
    let folder = Folder::with(&[("a.txt", "x\t1\ny\t2\n"), ("b.csv", "n,word\n2,two\n")]);
    folder.joins("a.txt b.csv --on 2=n", "left_1\tleft_2\tword\ny\t2\ttwo\n");
    folder.joins("a.txt b.csv --on n --left-columns letter,n --output-format csv", "letter,n,word\ny,2,two\n");
    folder.joins("a.txt a.txt --on 1", "x\t1\t1\ny\t2\t2\n");
}

#[test]
fn parts_of_a_compound_key_cannot_run_together() {
    let folder = Folder::with(&[("a.csv", "x,y\nab,c\na,bc\n\"a,\",b\n"), ("b.csv", "x,y,z\na,bc,1\na,\",b\",2\n")]);
    folder.joins("a.csv b.csv --on x,y", "x,y,z\na,bc,1\n");
}

#[test]
fn rules_change_what_is_compared_and_not_the_values() {
    let folder = Folder::with(&[
        ("a.csv", "k,day\n Straße ,01/02/2024\n007,03/02/2024\n"),
        ("b.csv", "k,day\nSTRASSE,2024-02-01T00:00:00Z\n7.0,2024-02-29\n"),
    ]);
    folder.joins("a.csv b.csv --on k --trim -i", "k,day,day_right\n Straße ,01/02/2024,2024-02-01T00:00:00Z\n");
    folder.joins(
        "a.csv b.csv --on \"date(day,'%d/%m/%Y')=day\" --select 'left.k,day_right'",
        "k,day_right\n Straße ,2024-02-01T00:00:00Z\n",
    );
    folder.joins(
        "a.csv b.csv --on 'number(k)=k' --bad-rows skip",
        "k,day,k_right,day_right\n007,03/02/2024,7.0,2024-02-29\n",
    );
    folder.refuses(
        "a.csv b.csv --on k --numeric --right-bad-rows skip",
        3,
        &["a.csv, line 2", "\" Straße \"", "not a number"],
    );
    folder.refuses("a.csv b.csv --on 'date(day)'", 3, &["a.csv, line 2", "cannot be misread"]);
}

#[test]
fn only_what_is_declared_null_is_null() {
    let folder = Folder::with(&[("a.csv", "k,a\nNA,1\n,2\n"), ("b.csv", "k,b\nNA,Namibia\n,none\n")]);
    folder.joins("a.csv b.csv --on k", "k,a,b\nNA,1,Namibia\n");
    folder.joins("a.csv b.csv --on k --null NA", "k,a,b\n");
    folder.joins("a.csv b.csv --on k --left-null NA --nulls-equal", "k,a,b\nNA,1,none\n,2,none\n");
}

#[test]
fn many_blocks_on_many_threads_keep_the_left_order() {
    let note = |row: usize| {
        if row.is_multiple_of(7) { format!("\"{}\n\"\"{row}\"", "x".repeat(row % 900)) } else { "12\" pipe".to_owned() }
    };
    let folder = Folder::with(&[
        ("a.csv", &table("n,k,note", 60_000, |row| format!("{row},{},{}", row % 1000, note(row)))),
        ("b.csv", &table("k,v", 1000, |key| format!("{key},v{key}"))),
    ]);
    let expected = table("n,k,note,v", 60_000, |row| format!("{row},{},{},v{}", row % 1000, note(row), row % 1000));
    for options in ["--threads 4", "--threads 3 --split-size 700KiB"] {
        assert!(folder.run(&format!("tenon join a.csv b.csv --on k {options}")).ok() == expected, "{options}");
    }
}

#[test]
fn explain_gives_reasons_and_runs_nothing() {
    let shop = shop();
    let plan = shop.run(&format!("tenon join {SHOP} --explain -o out.csv")).ok();
    assert!(plan.contains("plan: broadcast join: items.csv needs about") && plan.contains("└─ Stage 1"), "{plan}");
    assert!(!shop.path("out.csv").exists());
}
