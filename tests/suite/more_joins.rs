//! As-of joins, filters and chains of tables.

use crate::harness::Folder;

#[test]
fn as_of_ties_go_by_file_order() {
    let folder = Folder::with(&[("a.csv", "t\n10\n15\n99\n"), ("b.csv", "at,v\n20,c\n10,a\n10,b\n20,d\n")]);
    let join = "a.csv b.csv --asof 'number(t)=number(at)' --how left --select t,v";
    folder.joins(join, "t,v\n10,b\n15,b\n99,d\n");
    folder.joins(&format!("{join} --direction forward"), "t,v\n10,a\n15,c\n99,\n");
    folder.joins(&format!("{join} --direction nearest --tolerance 5"), "t,v\n10,b\n15,b\n99,\n");
}

#[test]
fn filtered_rows_are_counted_apart() {
    let folder = Folder::with(&[("a.csv", "k,qty\n1,9\n1,10\n2,100\n"), ("b.csv", "k,active\n1,Y\n2,N\n")]);
    let join = "a.csv b.csv --on k --left-where 'number(qty)>=10' --right-where active=Y";
    folder.joins(join, "k,qty,active\n1,10,Y\n");
    let left = &folder.report(join)["left"];
    assert_eq!([&left["filtered"], &left["read"], &left["unmatched"]], [1, 2, 1]);
    folder.joins("a.csv b.csv --on k --left-where 'k=1 AND qty=9'", "k,qty,active\n1,9,Y\n");
    folder.refuses("a.csv b.csv --on k --left-where 'qty=>5'", 2, &["qty=>5", "cannot be read"]);
}

#[test]
fn a_later_key_may_come_from_an_earlier_table() {
    let folder = Folder::with(&[
        ("sales.csv", "sale,shop\n1,s1\n2,s2\n3,s9\n"),
        ("shops.csv", "id,city\ns1,c1\ns2,c2\n"),
        ("cities.tsv", "id\tname\nc1\tOslo\n"),
    ]);
    folder.joins(
        "sales.csv shops.csv --on shop=id --as s --and cities.tsv --on s.city=id --how left",
        "sale,shop,city,name\n1,s1,c1,Oslo\n2,s2,c2,\n",
    );
}
