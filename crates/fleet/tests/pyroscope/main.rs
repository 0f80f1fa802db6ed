//! Pyroscope's API. Each test starts a server, and the script of its name talks to it.

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use support::{Server, fetched, repository};

fn check(script: &str) {
    let (clients, server) = (fetched("fetch-pyroscope"), Server::start(&[]));
    let mut node = Command::new(clients.join("node_modules/node/bin/node"));
    node.arg(repository().join(format!("crates/fleet/tests/pyroscope/{script}.cjs")));
    node.env("NODE_PATH", clients.join("node_modules")).env("CLIENTS", &clients);
    let output = node.env("SERVER", &server.url).env("FLEET", env!("CARGO_BIN_EXE_whyslow-fleet")).output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{printed}\n{errors}\n{}", server.process.errors());
}

#[test]
fn writing() {
    check("writing");
}

#[test]
fn reading() {
    check("reading");
}

#[test]
fn clients() {
    check("clients");
}
