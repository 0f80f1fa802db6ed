//! `whyslow view`

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use crate::samples::Sample;
use crate::tools::{WHYSLOW, succeed, text_of};

struct Server {
    process: Child,
    address: SocketAddr,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address: url.strip_prefix("http://").unwrap().trim_end_matches('/').parse().unwrap() }
    }

    /// The status and the body.
    fn ask(&self, request: &str, host: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(self.address).unwrap(), String::new());
        write!(stream, "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn the_page_is_served_on_loopback_and_under_its_own_names_only() {
    let sample = Sample::known();
    let server = Server::start(&mut sample.whyslow(&["view", "--no-open"]));
    assert_eq!(server.address.ip().to_string(), "127.0.0.1");
    // A browser opens connections before it needs them.
    let _idle = TcpStream::connect(server.address).unwrap();
    let exported = text_of(&mut sample.whyslow(&["export", "--format", "html"]));
    for host in [&server.address.to_string(), "LocalHost:9000", "[::1]"] {
        assert!(server.ask("GET /", host) == (200, exported.clone()), "{host}");
    }
    for host in ["site.test", "localhost.site.test:80", ""] {
        let (status, body) = server.ask("GET /", host);
        assert!(status == 403 && !body.contains("<html"), "{host}");
    }
    let statuses = ["HEAD /", "POST /", "GET /profile.whyslow"].map(|request| server.ask(request, "localhost").0);
    assert_eq!(statuses, [200, 405, 404]);
}

#[test]
fn running_out_of_descriptors_does_not_stop_the_server() {
    let sample = Sample::known();
    let server = Server::start(&mut sample.command("sh", &["-c", "ulimit -n 16; exec \"$0\" view --no-open", WHYSLOW]));
    let idle: Vec<_> = (0..32).map(|_| TcpStream::connect(server.address).unwrap()).collect();
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count();
    while (1..16).contains(&descriptors()) {
        std::thread::yield_now();
    }
    drop(idle);
    assert_eq!(server.ask("GET /", "localhost").0, 200);
}

#[test]
fn two_profiles_give_the_page_of_diff() {
    let sample = Sample::known();
    let server = Server::start(&mut sample.whyslow(&["view", "--no-open", "profile.whyslow", "profile.whyslow"]));
    succeed(&mut sample.whyslow(&["diff", "profile.whyslow", "profile.whyslow", "-o", "diff.html"]));
    assert!(server.ask("GET /", "localhost").1 == fs::read_to_string(sample.path("diff.html")).unwrap());
}

#[test]
fn the_browser_is_given_the_address() {
    let sample = Sample::known();
    succeed(&mut sample.command("mkfifo", &["opened"]));
    fs::write(sample.path("xdg-open"), "#!/bin/sh\necho \"$1\" >opened\n").unwrap();
    fs::set_permissions(sample.path("xdg-open"), fs::Permissions::from_mode(0o755)).unwrap();
    let server = Server::start(sample.whyslow(&["view"]).env("PATH", sample.path("")));
    let opened = text_of(&mut sample.command("timeout", &["120", "cat", "opened"]));
    assert_eq!(opened, format!("http://{}/\n", server.address));
}

#[test]
fn a_taken_port_or_a_bad_profile_is_an_error() {
    let (sample, taken) = (Sample::known(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    assert!(sample.error(&["view", "--no-open", "--port", &port]).contains(&format!("cannot listen on port {port}")));
    assert!(sample.error(&["view", "--no-open", "missing.whyslow"]).contains("missing.whyslow"));
    assert!(sample.error(&["view", "--no-open", "--metric", "joules"]).contains("no metric `joules`"));
}
