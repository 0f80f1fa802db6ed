use std::fs;
use std::process::Command;

use whyslow_fleet_upload::{Client, Receipt};

use crate::refusal;
use crate::support::*;

fn status(url: &str, options: &[&str]) -> String {
    succeeds(Command::new("curl").args(["-s", "-o", "/dev/null", "-w", "%{http_code}", url]).args(options))
}

#[test]
fn other_addresses_need_two_different_tokens() {
    let folder = tempfile::tempdir().unwrap();
    for (tokens, cause) in [(["", ""], "needs a token"), (["a", ""], "needs a token"), (["a", "a"], "must differ")] {
        let mut command = fleet();
        command.args(["serve", "--listen", "0.0.0.0:0", "--data"]).arg(folder.path());
        assert!(
            fails(command.envs(["WHYSLOW_WRITE_TOKEN", "WHYSLOW_READ_TOKEN"].into_iter().zip(tokens))).contains(cause)
        );
    }
}

#[test]
fn each_token_opens_its_own_routes_over_tls() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
    fs::write(path("write"), "\u{feff}# agents\r\nold-pen\r\n\r\n  pen  \r\n").unwrap();
    fs::write(path("read"), "eye:1").unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    succeeds(Command::new("openssl").args(request.split_whitespace()).current_dir(&folder));
    let options =
        [("--write-token-file", "write"), ("--read-token-file", "read"), ("--tls-cert", "cert"), ("--tls-key", "key")];
    let options = options.map(|(option, name)| format!("{option}={}", path(name)));
    let server = Server::start(&options.each_ref().map(String::as_str));
    let client = |token| Client::new(&server.url, token, Some(&fs::read(path("cert")).unwrap())).unwrap();
    // Large enough to be still on its way when it is refused.
    let (large, body) = (vec![0; 8 << 20], upload("1", MONDAY, &[], &profile("cpu", &[("main", 5)])).encode());

    for (token, status) in [(None, 401), (Some("pe"), 401), (Some("eye:1"), 403)] {
        assert_eq!(refusal(client(token).upload(&large)).0, status);
        assert_eq!(refusal(client(token).post("/api/v1/rules", b"")).0, status);
    }
    assert_eq!(
        [Some("pen"), Some("old-pen")].map(|token| client(token).upload(&body).unwrap()),
        [Receipt::Stored, Receipt::Repeat]
    );
    for route in ["status", "metrics", "labels", "series", "profile", "rules"].map(|it| format!("/api/v1/{it}")) {
        assert_eq!([None, Some("pen")].map(|token| refusal(client(token).get(&route)).0), [401, 403]);
        client(Some("eye:1")).get(&route).unwrap();
    }
    assert_eq!(refusal(client(None).post("/api/v1/sql", b"SELECT 1")).0, 401);
    let mut sql = server.command("sql");
    sql.args(["--csv", "SELECT value FROM samples"]).env("WHYSLOW_TOKEN", "eye:1");
    assert!(fails(&mut sql).contains("--ca"));
    assert_eq!(succeeds(sql.args(["--ca", &path("cert")])), "value\n5\n");

    let curl = |route: &str, options: &[&str]| {
        status(&format!("{}{route}", server.url), &[&["--cacert", &path("cert")], options].concat())
    };
    assert_eq!(
        [curl("/metrics", &[]), curl("/metrics", &["-u", "grafana:eye:1"]), curl("/readyz", &[])],
        ["401", "200", "200"]
    );
}

#[test]
fn without_tokens_other_sites_are_kept_out() {
    let server = Server::start(&[]);
    let own = format!("Origin: {}", server.url);
    for (header, expected) in
        [(&*own, "200"), ("Host: localhost:1", "200"), ("Host: site.example", "403"), ("Origin: null", "403")]
    {
        assert_eq!(
            status(&format!("{}/api/v1/sql", server.url), &["-H", header, "-d", "SELECT 1"]),
            expected,
            "{header}"
        );
    }
    assert_eq!(
        status(&format!("{}/api/v1/rules", server.url), &["-H", "Origin: http://site.example", "-d", ""]),
        "403"
    );
}
