//! The `console` blocks of the manual: each `$` line is run in `examples/`, and must print the lines below it.

use std::path::Path;

use crate::harness::{Cluster, Folder};

/// Returns the number of commands.
fn follow(page: &str, folder: &Folder, place: &str) -> usize {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let blocks = text.split("```console").skip(1).map(|rest| rest.split_once("\n```").unwrap().0);
    let commands: Vec<&str> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    for command in &commands {
        let (line, expected) = command.split_once('\n').unwrap_or((command, ""));
        assert_eq!(folder.run(&format!("cd {place} && {line}")).ok().trim_end(), expected, "{page}: {line}");
    }
    commands.len()
}

#[test]
fn local_commands_print_what_the_manual_says() {
    let manual = [
        "docs/joining.md",
        "docs/grouping.md",
        "docs/formats.md",
        "docs/types.md",
        "docs/hadoop.md",
        "docs/expressions.md",
        "docs/sql.md",
    ];
    for page in ["README.md", "ARCHITECTURE.md", "examples/README.md"].into_iter().chain(manual) {
        assert!(follow(page, &Folder::with_examples("."), "examples") > 0, "{page}");
    }
}

#[test]
fn cluster_commands_print_what_the_manual_says() {
    let cluster = Cluster::with_token(Folder::with_examples("root"), "", 2);
    assert!(follow("docs/cluster.md", &cluster, "root/examples") > 0);
}
