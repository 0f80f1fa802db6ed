//! Downloads from servers that the tests themselves run on the loopback interface.

mod build;
mod server;

use std::fs;

use build::Build;
use server::Server;
use whyslow_symbols::{Debuginfod, Image};

const REQUEST: &str = "GET /buildid/abcdef0123/debuginfo HTTP/1.1";
const CACHED: &str = "home/.cache/debuginfod_client/abcdef0123/debuginfo";

/// A stripped program, and the bytes of its debug file.
fn program() -> (Build, Vec<u8>) {
    let build = Build::native("inlined.c", "-g -Wl,--build-id=0xabcdef0123");
    build.tool("objcopy", "--only-keep-debug program debug");
    build.tool("objcopy", "--strip-all program stripped");
    let debug_file = fs::read(build.path("debug")).unwrap();
    (build, debug_file)
}

fn client(build: &Build, servers: &[&Server], settings: &[(&str, &str)]) -> Debuginfod {
    let urls: String = servers.iter().map(|server| format!(" {}/", server.url)).collect();
    let variable = |name: &str| match name {
        "DEBUGINFOD_URLS" => Some(urls.as_str().into()),
        "HOME" => Some(build.path("home").into()),
        _ => settings.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()),
    };
    Debuginfod::from_environment(variable).unwrap()
}

/// Whether the stripped program gains its names and lines, and the warnings.
fn download(build: &Build, client: &Debuginfod) -> (bool, String) {
    let mut image = Image::open(build.path("stripped")).unwrap();
    let warnings = image.download_debug_files(client).join("\n");
    let main = build.symbol("main").start;
    (image.function_at(main).name == "main" && image.frames(main) == build.image().frames(main), warnings)
}

#[test]
fn a_file_is_downloaded_once_from_the_first_server_that_has_it() {
    let (build, debug_file) = program();
    let (without, with) = (Server::answering("404 Not Found", b""), Server::answering("200 OK", &debug_file));
    for _ in 0..2 {
        assert_eq!(download(&build, &client(&build, &[&without, &with], &[])), (true, String::new()));
    }
    assert_eq!([without.requests(), with.requests()], [[REQUEST], [REQUEST]]);
    assert_eq!(fs::read(build.path(CACHED)).unwrap(), debug_file);
    assert_eq!(fs::read_dir(build.path(CACHED).parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_file_with_its_own_debug_information_asks_nobody() {
    let ((build, _), server) = (program(), Server::answering("404 Not Found", b""));
    assert!(build.image().download_debug_files(&client(&build, &[&server], &[])).is_empty());
    assert!(server.requests().is_empty());
    assert!(Debuginfod::from_environment(|_| Some(" ".into())).is_none());
}

#[test]
fn a_miss_is_remembered_for_a_while() {
    let ((build, _), server) = (program(), Server::answering("404 Not Found", b""));
    let cache = build.path("elsewhere");
    let client = client(&build, &[&server], &[("DEBUGINFOD_CACHE_PATH", cache.to_str().unwrap())]);
    for _ in 0..2 {
        assert_eq!(download(&build, &client), (false, String::new()));
    }
    assert_eq!(server.requests().len(), 1);
    fs::write(cache.join("cache_miss_s"), "0\n").unwrap();
    download(&build, &client);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_wrong_file_is_refused_and_not_cached() {
    let (build, debug_file) = program();
    let stranger = fs::read(Build::native("inlined.c", "-g -Wl,--build-id=0x99").path("program")).unwrap();
    for (body, most, expected) in [
        (&stranger[..], "0", "same build ID"),
        (&debug_file[..1000], "0", "same build ID"),
        (b"<html>", "0", "same build ID"),
        (&debug_file, "1000", "DEBUGINFOD_MAXSIZE"),
    ] {
        let server = Server::answering("200 OK", body);
        let (is_named, warnings) = download(&build, &client(&build, &[&server], &[("DEBUGINFOD_MAXSIZE", most)]));
        assert!(!is_named && warnings.contains(expected) && !build.path(CACHED).exists(), "{warnings}");
    }
}

#[test]
fn a_server_that_fails_or_stalls_is_asked_once() {
    let (build, _) = program();
    for mut server in [Server::answering("500 Broken", b""), Server::raw(Vec::new())] {
        let place = server.url.split_off("http://".len());
        server.url += &format!("user:secret@{place}");
        let client = client(&build, &[&server], &[("DEBUGINFOD_TIMEOUT", "1")]);
        let (is_named, warnings) = download(&build, &client);
        assert!(!is_named && warnings.contains(&format!("server {place} failed")), "{warnings}");
        assert!(!warnings.contains("secret"), "{warnings}");
        assert_eq!((download(&build, &client), server.requests().len()), ((false, String::new()), 1));
        assert!(!build.path(CACHED).exists());
    }
}

#[test]
fn an_unwritable_cache_gives_a_warning() {
    let (build, debug_file) = program();
    fs::write(build.path("home"), "").unwrap();
    let (is_named, warnings) = download(&build, &client(&build, &[&Server::answering("200 OK", &debug_file)], &[]));
    assert!(!is_named && warnings.contains("DEBUGINFOD_CACHE_PATH"), "{warnings}");
}
