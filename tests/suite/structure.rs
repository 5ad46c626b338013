//! The rules of ARCHITECTURE.md that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The source of each module by its path, without its unit tests.
type Modules = BTreeMap<Vec<String>, String>;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn crate_roots() -> Vec<PathBuf> {
    let members = project().read_dir().unwrap().map(|entry| entry.unwrap().path().join("src"));
    let roots = members.filter(|folder| folder.join("lib.rs").exists());
    roots.chain(["src", "src/bin/tenon"].map(|folder| project().join(folder))).collect()
}

fn modules_under(folder: &Path, parent: &[String]) -> Modules {
    let mut modules = Modules::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [parent, &[name.to_owned()]].concat();
        if path.is_dir() && name != "bin" {
            modules.extend(modules_under(&path, &module));
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
            let source = std::fs::read_to_string(&path).unwrap();
            let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            modules.insert(if ["lib", "main", "mod"].contains(&name) { parent.to_vec() } else { module }, source);
        }
    }
    modules
}

/// The modules of the same crate that `module` names in a path, such as `crate::a::B` or `super::{c, d}`.
fn imports(modules: &Modules, module: &[String]) -> BTreeSet<Vec<String>> {
    let code: Vec<&str> = modules[module].lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join(" ");
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let mut paths: Vec<String> = code.split(|c| !is_in_path(c)).map(String::from).collect();
    for (at, _) in code.match_indices("::{") {
        let prefix = code[..at].rsplit(|c| !is_in_path(c)).next().unwrap();
        let names = code[at + 3..].split('}').next().unwrap().split(',');
        paths.extend(names.map(|name| format!("{prefix}::{}", name.trim())));
    }
    let resolve = |path: &String| {
        let mut target = module.to_vec();
        for segment in path.split("::") {
            match segment {
                "crate" => target.clear(),
                "super" => drop(target.pop()),
                "self" => {}
                name if modules.contains_key(&[&target[..], &[name.to_owned()]].concat()) => target.push(name.into()),
                _ => break,
            }
        }
        target
    };
    let complete = paths.iter().filter(|path| path.contains("::") && !path.ends_with("::"));
    complete.map(resolve).filter(|target| target != module).collect()
}

/// The modules that lie on a cycle or between two.
fn cycles(modules: &Modules) -> Vec<String> {
    let mut graph: BTreeMap<_, _> = modules.keys().map(|module| (module.clone(), imports(modules, module))).collect();
    while let Some(free) = graph.keys().find(|module| {
        !graph[*module].iter().any(|import| graph.contains_key(import))
            || !graph.values().any(|imports| imports.contains(*module))
    }) {
        graph.remove(&free.clone());
    }
    graph.keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let example = [("a", "use crate::{b, c};"), ("b", "fn f() { super::a::g() }"), ("c", "// crate::a")];
    let example = example.map(|(name, source)| (vec![name.to_owned()], source.to_owned())).into();
    assert_eq!(cycles(&example), ["a", "b"]);

    for root in crate_roots() {
        assert_eq!(cycles(&modules_under(&root, &[])), [""; 0], "in {}", root.display());
    }
}

#[track_caller]
fn assert_never_mentions(name: &str, words: &[&str]) {
    let mut modules = modules_under(&project().join(name).join("src"), &[]);
    modules
        .insert(vec!["Cargo.toml".into()], std::fs::read_to_string(project().join(name).join("Cargo.toml")).unwrap());
    for (module, source) in modules {
        let source = source.to_lowercase();
        assert_eq!(words.iter().find(|word| source.contains(**word)), None, "in {name}::{}", module.join("::"));
    }
}

#[test]
fn the_engine_names_no_option_and_no_file_format() {
    assert_never_mentions("engine", &[" --", "`--", "\"--", "parquet", "csv", "json lines", "gzip", "tenon-formats"]);
}

#[test]
fn the_planner_reads_no_file() {
    assert_never_mentions("planner", &["std::fs", "std::io", "std::net", "tokio", "tenon-storage", "tenon-formats"]);
}
