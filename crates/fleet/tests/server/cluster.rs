//! A real S3 server, several ingest servers, a scheduler and two executors.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;
use whyslow_fleet_upload::Receipt;

use crate::support::*;
use crate::{Fleet, refusal};

const STORE: &str = "s3://profiles/our fleet";
const SECRET: &str = "not-a-secret";

struct S3 {
    process: Option<Running>,
    folder: tempfile::TempDir,
    address: String,
}

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl S3 {
    fn start() -> Self {
        let mut server = Self { process: None, folder: tempfile::tempdir().unwrap(), address: free_address() };
        // MinIO takes each folder for a bucket.
        std::fs::create_dir_all(server.folder.path().join("data/profiles")).unwrap();
        server.resume();
        server
    }

    fn resume(&mut self) {
        let mut command = Command::new(fetched("fetch-fleet-peers").join("s3/bin/minio"));
        command
            .args(["server", "--address", &self.address, "data"])
            .current_dir(&self.folder)
            .env("HOME", self.folder.path());
        command.envs([
            ("MINIO_ROOT_USER", "tester"),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        self.process = Some(Running::start(command.env("MINIO_CI_CD", "on")));
        let health = format!("http://{}/minio/health/cluster", self.address);
        eventually("MinIO is ready", || TcpStream::connect(&self.address).is_ok() && ureq::get(&health).call().is_ok());
    }

    fn fleet(&self) -> Command {
        let mut command = fleet();
        command.envs([("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_REGION", "us-east-1")]);
        command.env("AWS_ENDPOINT_URL", format!("http://{}", self.address));
        command
    }

    fn server(&self, options: &[&str]) -> Server {
        Server::of(self.fleet().args(["serve", "--listen", "0", "--data", STORE]).args(options))
    }
}

#[test]
fn servers_share_a_bucket_through_kills_and_an_outage() {
    let (mut s3, fleet) = (S3::start(), Fleet::random(11, 80));
    let server = crate::durability::send_through_kills(&fleet, || s3.server(&[]));
    assert_eq!(server.sql(Fleet::TOTALS), fleet.expected());

    let late = upload("late", MONDAY, &[], &profile("other", &[("main", 1)]));
    s3.process = None;
    assert_eq!(refusal(server.client.upload(&late.encode())).0, 503);
    assert_eq!(refusal(server.client.post("/api/v1/sql", b"SELECT count(*) FROM samples")).0, 503);
    s3.resume();
    assert_eq!(
        [&late, &late, &fleet.uploads[0]].map(|it| server.send(it)),
        [Receipt::Stored, Receipt::Repeat, Receipt::Repeat]
    );

    succeeds(s3.fleet().args(["compact", "--data", STORE]));
    let files = succeeds(s3.fleet().args(["files", "--data", STORE]));
    assert!(
        files.lines().count() == 2 && files.starts_with("s3://profiles/our fleet/samples/2026-01-05T00-"),
        "{files}"
    );
    assert_eq!(server.sql(&Fleet::TOTALS.replace("GROUP", "WHERE metric = 'cpu' GROUP")), fleet.expected());
    assert_eq!(server.client.get("/api/v1/profile?metric=other&format=folded").unwrap(), b"main 1\n");
    assert!(
        fails(s3.fleet().args(["serve", "--listen", "0", "--data", "s3://no-such-bucket"])).contains("NoSuchBucket")
    );
}

const QUERIES: [&str; 11] = [
    Fleet::TOTALS,
    "SELECT category, sum(value) * 1000 / sum(sum(value)) OVER () FROM samples WHERE metric = 'cpu' GROUP BY 1 ORDER BY 1",
    "SELECT labels['version'], function, sum(value) FROM samples WHERE labels['host'] != 'host1' GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT date_trunc('hour', time), count(DISTINCT stack) FROM samples WHERE time >= '2026-01-05 00:30:00' GROUP BY 1 ORDER BY 1",
    "SELECT p.host, sum(s.value) FROM samples s JOIN profiles p USING (time, labels, metric) GROUP BY 1 ORDER BY 1",
    "SELECT * FROM profiles WHERE value > (SELECT avg(value) FROM profiles) ORDER BY upload LIMIT 3",
    "SELECT count(*), sum(value) FROM samples WHERE time < '2020-01-01'",
    "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 1",
    "SELECT sum(value) FROM samples WHERE array_has(string_to_array(stack, ';'), 'parse')",
    "SELECT 1 + 1",
    "SELECT sum(value) FROM generate_series(1, 10)",
];

#[test]
fn a_cluster_answers_as_one_server_does_though_an_executor_is_killed() {
    let (s3, fleet) = (S3::start(), Fleet::random(12, 12));
    let embedded = s3.server(&["--no-upkeep"]);
    fleet.send_to(&embedded);
    let mut scheduler = Running::start(s3.fleet().args(["scheduler", "--listen", "0"]).env("RUST_LOG", "info"));
    let address = scheduler.address();
    let executor = || {
        let mut command = s3.fleet();
        command.args(["executor", "--scheduler", &address, "--cores", "1", "--work-dir"]).arg(s3.folder.path());
        Running::start(command.env("RUST_LOG", "warn,ballista_executor=debug"))
    };
    let (survivor, victim) = (executor(), executor());
    let tasks = |executor: &Running| executor.errors().matches("Start to run task").count();
    eventually("both have joined", || {
        [&survivor, &victim].iter().all(|it| it.errors().contains("registration succeed"))
    });
    let server = s3.server(&["--no-upkeep", "--scheduler", &address, "--query-timeout", "5m"]);
    let agree = |queries: &[&str]| queries.iter().for_each(|it| assert_eq!(server.sql(it), embedded.sql(it), "{it}"));
    agree(&QUERIES);
    assert!(!server.process.errors().contains("could not"), "{}", server.process.errors());
    agree(&[
        "SELECT function, rank() OVER (PARTITION BY service ORDER BY sum(value)) FROM samples WHERE service = 'db' \
             GROUP BY service, function ORDER BY 1",
    ]);
    assert!(tasks(&survivor) > 0 && tasks(&victim) > 0, "{}", victim.errors());
    assert_eq!(refusal(server.client.post("/api/v1/sql", b"COPY samples TO 's3://profiles/copy.csv'")).0, 400);
    assert_eq!(refusal(server.client.post("/api/v1/sql", b"SELECT value / (value - value) FROM samples")).0, 400);

    // The victim is held still, so the query cannot end before it dies.
    std::thread::scope(|scope| {
        let before = tasks(&victim);
        victim.signal("STOP");
        let running = tasks(&survivor);
        let query = scope.spawn(|| server.sql(Fleet::TOTALS));
        eventually("the query has begun", || tasks(&survivor) > running);
        victim.signal("KILL");
        assert_eq!((query.join().unwrap(), tasks(&victim)), (fleet.expected(), before));
    });
    agree(&QUERIES[..3]);

    // A query that runs out of time is cancelled on the cluster, or it would keep the one executor for hours.
    let hasty = s3.server(&["--no-upkeep", "--scheduler", &address, "--query-timeout", "5s"]);
    let endless = b"SELECT sum(a.value % b.value * c.value % d.value * e.value % f.value) \
                    FROM samples a, samples b, samples c, samples d, samples e, samples f";
    assert_eq!(refusal(hasty.client.post("/api/v1/sql", endless)).0, 422);
    eventually("the job is cancelled", || scheduler.errors().contains("Received cancellation request"));
    assert_eq!(server.sql("SELECT count(*) FROM profiles"), json!([[12]]));
}
