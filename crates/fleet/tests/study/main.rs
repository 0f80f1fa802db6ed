//! `fleet study` through the real server, on fleets whose answers are worked out on paper.

mod code;
mod counters;
mod example;
mod fleets;
mod large;
mod scope;
#[path = "../support/mod.rs"]
mod support;
mod tax;

use serde_json::Value;
use support::{Server, succeeds};

fn study(server: &Server, options: &[&str]) -> Value {
    serde_json::from_str(&succeeds(server.command("study").arg("--json").args(options))).unwrap()
}

fn page(server: &Server) -> String {
    let folder = tempfile::tempdir().unwrap();
    succeeds(server.command("study").current_dir(&folder));
    std::fs::read_to_string(folder.path().join("study.html")).unwrap()
}

/// `found` has all that `expected` has. Lists are whole, and numbers agree to six digits.
#[track_caller]
fn has(found: &Value, expected: Value) {
    fn difference(found: &Value, expected: &Value) -> Option<String> {
        let within =
            |key: &dyn ToString, found, expected| Some(format!(".{}{}", key.to_string(), difference(found, expected)?));
        match (found, expected) {
            (Value::Object(_), Value::Object(keys)) => keys.iter().find_map(|(key, it)| within(key, &found[key], it)),
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                (0..a.len()).find_map(|at| within(&at, &a[at], &b[at]))
            }
            (Value::Number(a), Value::Number(b)) if (a.as_f64()? - b.as_f64()?).abs() <= 1e-6 * b.as_f64()?.abs() => {
                None
            }
            _ => (found != expected).then(|| format!(" is {found}, not {expected}")),
        }
    }
    if let Some(difference) = difference(found, &expected) {
        panic!("{difference}");
    }
}

fn warns(study: &Value, words: &str) -> bool {
    study["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
}
