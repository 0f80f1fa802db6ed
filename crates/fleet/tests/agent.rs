//! The agent, on processes that the tests start.

mod support;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use support::{Running, Server, eventually, fails, fleet, repository, succeeds};
use whyslow_fleet_upload::Upload;

const SHORT_LIVED: &str = "for turn in $(seq 200); do env true; done";

/// A folder that holds the program `busy`, and a spool.
struct Host(tempfile::TempDir);

fn skip(reason: &str) {
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
}

impl Host {
    /// `None`, with a note, where the system does not let perf record either.
    fn new() -> Option<Self> {
        let host = Self(tempfile::tempdir().unwrap());
        let trial = host.shell("perf record -N -e cpu-clock -o trial true").output().unwrap();
        assert_ne!(trial.status.code(), Some(127), "scripts/test installs perf");
        if !trial.status.success() {
            skip("perf cannot record here");
            return None;
        }
        let source = repository().join("crates/whyslow/tests/programs/record/busy.c");
        succeeds(host.shell("gcc -O1 -w -pthread -Wl,--build-id=0x0123abcd -o busy \"$0\"").arg(source));
        Some(host)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path());
        command
    }

    /// A process with a thread and a child, which are all there when this returns.
    fn busy(&self, prelude: &str) -> Running {
        let busy = Running::start(&mut self.shell(&format!("{prelude} exec ./busy family >&2")));
        eventually("the program has started", || busy.errors().contains("started"));
        busy
    }

    fn command(&self, server: &str, options: &str) -> Command {
        let mut command = fleet();
        command.args(["agent", "--server", server, "--spool", "spool"]).args(options.split(' '));
        command.current_dir(self.0.path());
        command
    }

    /// Returns once it samples.
    fn agent(&self, server: &str, options: &str) -> Running {
        let mut agent = Running::start(&mut self.command(server, &format!("-F 199 {options}")));
        eventually("the agent samples", || {
            assert!(agent.child.try_wait().unwrap().is_none(), "it has ended: {}", agent.errors());
            agent.errors().contains("whyslow: sampling")
        });
        agent
    }

    fn spooled(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.0.path().join("spool")).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().unwrap() == "upload").collect()
    }
}

fn stop(agent: &mut Running) {
    agent.signal("TERM");
    assert!(agent.child.wait().unwrap().success(), "{}", agent.errors());
}

fn count(server: &Server, rest_of_query: &str) -> i64 {
    server.sql(&format!("SELECT count(*) FROM {rest_of_query}"))[0][0].as_i64().unwrap()
}

fn cpu(server: &Server, condition: &str) -> f64 {
    server.sql(&format!("SELECT sum(value) FROM samples WHERE metric = 'cpu' AND {condition}"))[0][0]
        .as_f64()
        .unwrap_or(0.0)
}

/// One that answers every request with `status`, or never if that is empty.
fn mock_server(status: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().map_while(Result::ok) {
            let _ = connection.read(&mut [0; 1024]);
            if !status.is_empty() {
                let _ = write!(
                    connection,
                    "HTTP/1.1 {status}\r\nwhyslow-fleet: 0\r\nConnection: close\r\nContent-Length: 4\r\n\r\nnope"
                );
            }
            let _ = std::io::copy(&mut connection, &mut std::io::sink());
        }
    });
    address
}

#[test]
fn each_process_has_its_labels_and_whole_stacks() {
    let Some(host) = Host::new() else { return };
    let server = Server::start(&[]);
    let busy = [host.busy("OTEL_SERVICE_NAME='shop; \"eu\"'"), host.busy("OTEL_SERVICE_NAME=mail")];
    let _unchosen = host.busy("OTEL_SERVICE_NAME=other");
    fs::remove_file(host.0.path().join("busy")).unwrap();
    let [first, second] = busy.each_ref().map(|it| it.child.id());
    let mut agent = host.agent(&server.url, &format!("-p {first} -p {second} --interval 500ms -l host=h1 -l zone=b"));
    let stacks = ["%;main;family;leaf", "%;in_thread;leaf", "_start;%;main;family;in_child;leaf"];
    eventually("all six threads are seen", || {
        let having = |stack| format!("(SELECT DISTINCT service FROM samples WHERE stack LIKE '{stack}')");
        stacks.iter().all(|stack| count(&server, &having(stack)) == 2)
    });
    drop(busy);
    assert!(agent.child.wait().unwrap().success(), "it ends with its processes");

    let labels = "service, host, labels['zone'], labels['binary'], labels['build_id'], labels['cpu_model'] IS NOT NULL";
    assert_eq!(
        server.sql(&format!("SELECT DISTINCT {labels} FROM samples WHERE function = 'leaf' ORDER BY 1")),
        json!([["mail", "h1", "b", "busy", "0123abcd", true], ["shop; \"eu\"", "h1", "b", "busy", "0123abcd", true]])
    );
    let symbols = server.sql("SELECT DISTINCT address FROM samples WHERE function = 'leaf' AND module LIKE '%/busy'");
    assert!(symbols.as_array().unwrap().len() > 1, "{symbols}");
    assert_eq!(host.spooled(), [] as [PathBuf; 0]);
}

#[test]
fn a_hangup_sends_the_unfinished_interval() {
    let Some(host) = Host::new() else { return };
    let (server, busy) = (Server::start(&[]), host.busy(""));
    // Whatever this test has inherited, the agent is not under `nohup`.
    let mut command =
        host.shell("exec env --default-signal=HUP \"$0\" agent -F 199 --spool spool --interval 1h \"$@\"");
    command.args([env!("CARGO_BIN_EXE_whyslow-fleet"), "--server", &server.url, "--pid", &busy.child.id().to_string()]);
    let mut agent = Running::start(&mut command);
    eventually("the agent samples", || agent.errors().contains("whyslow: sampling"));
    std::thread::sleep(std::time::Duration::from_millis(500));
    agent.signal("HUP");
    assert!(agent.child.wait().unwrap().success(), "{}", agent.errors());
    assert!(cpu(&server, "true") > 0.0);
}

#[test]
fn sigterm_sends_all_the_time_that_was_spent() {
    let Some(host) = Host::new() else { return };
    let server = Server::start(&[]);
    let script = "until [ -e go ]; do sleep 0.1; done; ./busy family 200; touch done; exec sleep 600";
    let shell = Running::start(&mut host.shell(script));
    let mut agent = host.agent(&server.url, &format!("--pid {} --interval 1h --service batch", shell.child.id()));
    fs::write(host.0.path().join("go"), "").unwrap();
    eventually("the work is done", || host.0.path().join("done").exists());
    stop(&mut agent);
    // A virtual machine's clock also counts the time that its host took away.
    let ratio = cpu(&server, "service = 'batch' AND labels['binary'] = 'busy'") / 1.2e9;
    assert!((0.7..1.7).contains(&ratio), "{ratio}");
}

#[test]
fn what_was_spooled_arrives_once_after_a_crash() {
    let Some(host) = Host::new() else { return };
    let busy = host.busy("");
    let mut agent = host.agent(&mock_server("503 Away"), &format!("--pid {} --interval 200ms", busy.child.id()));
    eventually("uploads pile up", || host.spooled().len() >= 3 && agent.errors().contains("wait in the spool"));
    agent.child.kill().and_then(|()| agent.child.wait()).unwrap();
    drop(busy);
    let files: Vec<_> = host.spooled().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    let uploads = files.iter().map(|(body, _)| Upload::parse(&Upload::unpack(body).unwrap()).unwrap());
    let is_cpu = |upload: &Upload, metric| upload.text(metric) == "cpu";
    let total = |it: Upload| it.series.iter().filter(|s| is_cpu(&it, s.metric)).flat_map(|s| &s.values).sum::<i64>();
    let spooled: i64 = uploads.map(total).sum();

    let (server, idle) = (Server::start(&[]), Running::start(Command::new("sleep").arg("600")));
    // The second time, as if the agent had died before it heard the answers.
    for _ in 0..2 {
        files.iter().for_each(|(body, path)| fs::write(path, body).unwrap());
        let mut agent = host.agent(&server.url, &format!("--pid {} --service idle", idle.child.id()));
        eventually("the spool is empty", || host.spooled().is_empty());
        stop(&mut agent);
        assert_eq!(cpu(&server, "service <> 'idle'"), spooled as f64);
    }
}

#[test]
fn a_silent_server_stalls_nothing_and_the_spool_stays_bounded() {
    let Some(host) = Host::new() else { return };
    let busy = host.busy("");
    let agent = host.agent(&mock_server(""), &format!("-p {} --interval 100ms --spool-size 16KiB", busy.child.id()));
    eventually("the oldest are dropped", || agent.errors().matches("the spool is full").count() >= 3);
    // The newest is written before the oldest goes.
    assert!((1..=5).contains(&host.spooled().len()));
    assert!(fails(&mut host.command(&mock_server(""), &format!("-p {}", busy.child.id()))).contains("another agent"));
}

#[test]
fn only_an_upload_that_is_itself_at_fault_is_dropped() {
    for (status, message, is_kept) in
        [("400 Bad", "dropped an upload: nope", false), ("401 Who", "wait in the spool: nope", true)]
    {
        let Some(host) = Host::new() else { return };
        let busy = host.busy("");
        let mut agent = host.agent(&mock_server(status), &format!("--pid {} --interval 300ms", busy.child.id()));
        eventually("it is refused", || agent.errors().contains(message));
        stop(&mut agent);
        assert_eq!(host.spooled().is_empty(), !is_kept);
    }
}

#[test]
fn uploads_get_through_while_the_spool_cannot_be_written() {
    let Some(host) = Host::new() else { return };
    let (server, busy) = (Server::start(&[]), host.busy(""));
    let agent = host.agent(&server.url, &format!("--pid {} --interval 300ms --spool-size 1", busy.child.id()));
    eventually("an upload arrives", || count(&server, "samples") > 0);
    eventually("it says why", || agent.errors().contains("cannot keep an upload"));
}

#[test]
fn bursts_are_short_irregular_and_labelled() {
    let Some(host) = Host::new() else { return };
    let (server, busy) = (Server::start(&[]), host.busy(""));
    let mut agent = host.agent(&server.url, &format!("--pid {} --interval 1s --burst 250ms", busy.child.id()));
    eventually("there are five bursts", || count(&server, "(SELECT DISTINCT upload FROM profiles)") >= 5);
    stop(&mut agent);
    assert_eq!(server.sql("SELECT DISTINCT labels['duty'] FROM profiles"), json!([["0.25"]]));
    let bursts = server.sql("SELECT DISTINCT CAST(time AS DOUBLE), duration FROM profiles ORDER BY 1");
    let column = |index: usize| bursts.as_array().unwrap().iter().map(move |row: &Value| row[index].as_f64().unwrap());
    let sampled: f64 = column(1).sum();
    assert!(cpu(&server, "true") < 3.3 * sampled, "three threads ran for no longer than the bursts");
    let times: Vec<_> = column(0).collect();
    let gaps: Vec<_> = times.array_windows().map(|[earlier, later]| later - earlier).collect();
    assert!(gaps.iter().any(|gap| (gap / gaps[0] - 1.0).abs() > 0.005), "{gaps:?}");
}

/// That of a systemd service, until the test ends.
struct Cgroup(String);

impl Cgroup {
    /// `None`, with a note, where there can be none.
    fn new(name: &str) -> Option<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let root = mounts.lines().filter(|line| line.contains(" cgroup2 ")).find_map(|line| line.split(' ').nth(1));
        let folder = root.filter(|_| !mounts.contains("perf_event")).map(|root| format!("{root}/{name}.service"));
        let cgroup = folder.filter(|folder| fs::create_dir(folder).is_ok()).map(Self);
        if cgroup.is_none() {
            skip("this user cannot make a cgroup");
        }
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        eventually("it is removed", || fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
fn a_cgroup_is_followed_when_its_service_restarts() {
    let Some(host) = Host::new() else { return };
    let [steady, name] = ["steady", "restarted"].map(|name| format!("whyslow-{name}-{}", std::process::id()));
    let Some(steady) = Cgroup::new(&steady) else { return };
    let server = Server::start(&[]);
    let busy_in = |cgroup: &Cgroup, service: &str| {
        host.busy(&format!("echo $$ >{}/cgroup.procs; OTEL_SERVICE_NAME={service}", cgroup.0))
    };
    for (mode, options) in [("always", "--interval 300ms"), ("bursts", "--interval 600ms --burst 300ms")] {
        let former = Cgroup::new(&name).unwrap();
        let mut agent = host.agent(&server.url, &format!("--cgroup {} --cgroup {} {options}", former.0, steady.0));
        drop(former);
        let latter = Cgroup::new(&name).unwrap();
        for (cgroup, service) in [(&latter, format!("restarted-{mode}")), (&steady, format!("steady-{mode}"))] {
            let _busy = busy_in(cgroup, &service);
            eventually("it is sampled", || cpu(&server, &format!("service = '{service}' AND function = 'leaf'")) > 0.0);
        }
        stop(&mut agent);
    }
}

#[test]
fn a_cgroup_is_sampled_once_under_the_name_of_its_unit() {
    let Some(host) = Host::new() else { return };
    let name = format!("whyslow-test-{}", std::process::id());
    let Some(cgroup) = Cgroup::new(&name) else { return };
    let (folder, server) = (&cgroup.0, Server::start(&[]));
    let _outside = host.busy("OTEL_SERVICE_NAME=outside");
    let mut agent = host.agent(&server.url, &format!("--cgroup {folder} --cgroup /{name}.service --interval 1h"));
    succeeds(&mut host.shell(&format!("echo $$ >{folder}/cgroup.procs; ./busy family 200; {SHORT_LIVED}; sleep 1")));
    stop(&mut agent);
    let ratio = cpu(&server, &format!("service = '{name}' AND function = 'leaf'")) / 1.2e9;
    assert!((0.7..1.7).contains(&ratio), "{ratio}");
    assert_eq!(cpu(&server, "service = 'outside'"), 0.0);
    assert_eq!(cpu(&server, "labels['binary'] = '[unknown]'"), 0.0);
}

#[test]
fn mistakes_are_named() {
    let Some(host) = Host::new() else { return };
    let idle = Running::start(Command::new("sleep").arg("600"));
    let on_idle = |options: &str| format!("--pid {} {options}", idle.child.id());
    for (options, message) in [
        ("--pid 4000000000".to_owned(), "there is no process"),
        ("--cgroup /no/such/one".to_owned(), "cgroup"),
        (on_idle("--burst 1m"), "raise --interval"),
        (on_idle("--interval 0"), "expected a time"),
        (on_idle("--label zone"), "KEY=VALUE"),
        (on_idle("--label =b"), "has no name"),
        (on_idle("--counters missing.toml"), "missing.toml"),
    ] {
        assert!(fails(&mut host.command(&mock_server(""), &options)).contains(message), "{options}");
    }
}
