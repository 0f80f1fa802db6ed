//! The fleet's page. `web/tests/fleet.js` drives it in headless Chromium.

mod support;

use std::process::Command;

use support::{Server, repository};

#[test]
fn the_page_shows_known_costs() {
    let server = Server::start(&[]);
    let mut node = Command::new(repository().join("scripts/web"));
    assert!(node.args(["node", "tests/fleet.js"]).env("SERVER", &server.url).status().unwrap().success());
}
