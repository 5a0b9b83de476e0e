//! The rules of docs/architecture.md that the compiler cannot hold within one crate.

use std::fs;

use crate::support::files;
use crate::support::process::repository;

/// From the top. A module may import from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["sim", "tune"],
    &["broker", "runtime", "loadgen"],
    &["admin"],
    &["api"],
    &["cluster", "coordinator", "replication"],
    &["calls"],
    &["shard", "store", "datadir", "peer"],
    &["log", "net", "client"],
    &["access", "tls", "logging"],
    &["security", "replica", "controller", "group", "txn"],
    &["config", "metrics"],
    &["protocol", "records", "metadata", "io"],
];
/// Imports within a row, which go one way only.
const SIDEWAYS: &[(&str, &str)] = &[
    ("broker", "runtime"),
    ("access", "logging"),
    ("txn", "group"),
    ("protocol", "io"),
    ("protocol", "metadata"),
];
const STATE_MACHINES: &[&str] = &["security", "replica", "controller", "group", "txn"];

struct Source {
    /// Below `src/`.
    path: String,
    /// Without comments.
    code: String,
}

impl Source {
    fn module(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }

    fn has_word(&self, word: &str) -> bool {
        self.code
            .split(|letter| !is_in_word(letter))
            .any(|own| own == word)
    }

    /// The top-level modules named by `crate::a`, `crate::{a, b::c}` or enough `super`s to reach the root.
    fn imports(&self) -> Vec<&str> {
        let depth = self.path.trim_end_matches("/mod.rs").split('/').count();
        let roots = ["crate::".to_owned(), "super::".repeat(depth)];
        let paths = roots
            .iter()
            .flat_map(|root| self.code.split(root.as_str()).skip(1))
            .collect::<Vec<_>>();
        paths
            .into_iter()
            .flat_map(first_segments)
            .filter(|name| layer(name).is_some())
            .collect()
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn first_segments(path: &str) -> Vec<&str> {
    let word_at = |at: usize| {
        path[at..]
            .trim_start()
            .split(|letter| !is_in_word(letter))
            .next()
            .unwrap()
    };
    if !path.starts_with('{') {
        return vec![word_at(0)];
    }
    let (mut depth, mut names) = (0, Vec::new());
    for (at, letter) in path.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (0, _) => break,
            (1, '{' | ',') => names.push(word_at(at + 1)),
            _ => {}
        }
    }
    names
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

fn sources() -> Vec<Source> {
    let root = repository().join("src");
    let read = |file: std::path::PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        Source {
            path: file.strip_prefix(&root).unwrap().display().to_string(),
            code,
        }
    };
    let all = files::with_extension(&root, "rs").into_iter().map(read);
    all.filter(|source| !["lib", "main"].contains(&source.module()))
        .collect()
}

#[test]
fn imports_point_down() {
    let (mut seen, mut wrong) = (0, Vec::new());
    for source in sources() {
        let from = source.module();
        assert!(layer(from).is_some(), "src/{} is in no layer", source.path);
        for to in source.imports().into_iter().filter(|to| *to != from) {
            seen += 1;
            if layer(to) <= layer(from) && !SIDEWAYS.contains(&(from, to)) {
                wrong.push(format!("src/{} imports {to}", source.path));
            }
        }
    }
    assert!(seen > 0 && wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn unsafe_code_and_the_runtimes_crates_stay_where_they_belong() {
    for source in sources() {
        let is_runtime = source.module() == "runtime";
        let is_unsafe = source.has_word("unsafe") || source.has_word("unsafe_code");
        assert!(
            !is_unsafe || is_runtime || source.path == "io/buffer.rs",
            "unsafe in src/{}",
            source.path
        );
        for name in ["glommio::", "io_uring::"] {
            assert!(
                is_runtime || !source.code.contains(name),
                "{name} in src/{}",
                source.path
            );
        }
    }
}

#[test]
fn state_machines_have_no_clock_disk_network_or_async() {
    let is_machine = |source: &Source| {
        STATE_MACHINES.contains(&source.module()) && !source.path.contains("tests")
    };
    for source in sources().into_iter().filter(is_machine) {
        let code = source
            .code
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap();
        for sign in [
            "async ",
            "Instant::now",
            "SystemTime",
            "std::fs",
            "TcpStream",
            "crate::io",
        ] {
            assert!(!code.contains(sign), "{sign} in src/{}", source.path);
        }
    }
}
