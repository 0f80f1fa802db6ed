//! The page: what goes into it, how it is served, and what it does in Chromium.

mod browser;
mod contents;
#[path = "../samples/mod.rs"]
mod samples;
mod server;
#[path = "../tools/mod.rs"]
mod tools;
