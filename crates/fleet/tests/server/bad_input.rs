use std::io::{Read, Write};

use prost::Message;
use serde_json::json;
use whyslow_fleet_upload::{Receipt, Series, Upload, limits};

use crate::refusal;
use crate::support::*;

fn sound() -> Upload {
    upload("key", MONDAY, &[("service", "api")], &profile("cpu", &[("main;work", 5), ("main", 1)]))
}

#[test]
fn faulty_uploads_are_refused_with_the_cause_and_disturb_nothing() {
    let server = Server::start(&[]);
    type Fault = fn(&mut Upload);
    let faults: [(Fault, u16, &str); 15] = [
        (|it| it.key.clear(), 400, "key"),
        (|it| it.time = -5, 400, "1970"),
        (|it| it.time = i64::MAX, 400, "clock"),
        (|it| it.callers[0] = 1, 400, "caller"),
        (|it| it.functions[0] = 99, 400, "no string 99"),
        (|it| it.addresses.clear(), 400, "length"),
        (|it| it.series[0].frames[0] = 99, 400, "no frame"),
        (|it| it.series[0].values[0] = -1, 400, "negative"),
        (|it| it.series[0].values.fill(i64::MAX), 400, "overflows"),
        (|it| it.series[0].metric = it.series[0].profile_type, 400, "metric"),
        (|it| it.strings[it.series[0].labels[1] as usize] = "x".repeat(5000), 400, "\"service\" has a value"),
        (|it| it.series.resize(limits::SERIES + 1, Default::default()), 413, "series"),
        (
            |it| {
                it.strings[it.series[0].labels[1] as usize] = "\u{1}".repeat(4096);
                it.series.resize(1500, it.series[0].clone());
            },
            413,
            "bytes of labels",
        ),
        (
            |it| {
                it.strings[it.functions[0] as usize] = "x".repeat(4_000_000);
                for metric in 0..1500 {
                    it.series.push(Series { metric: it.strings.len() as u32, ..it.series[0].clone() });
                    it.strings.push(format!("metric{metric}"));
                }
            },
            413,
            "bytes of stacks",
        ),
        // A few kilobytes that would be terabytes once each stack is written out.
        (
            |it| {
                let frames = 500_000;
                it.callers = (0..frames).map(|frame| frame.min(1)).collect();
                [it.functions, it.modules] = [(); 2].map(|()| vec![it.functions[0]; frames as usize]);
                it.addresses = vec![0; frames as usize];
                (it.series[0].frames, it.series[0].values) = ((0..frames).collect(), vec![1; frames as usize]);
            },
            413,
            "bytes of stacks",
        ),
    ];
    for (fault, status, cause) in faults {
        let mut upload = sound();
        fault(&mut upload);
        let answer = refusal(server.client.upload(&upload.encode()));
        assert!(answer.0 == status && answer.1.contains(cause), "{cause}: {answer:?}");
    }
    let inflating = Upload { key: "k".repeat(limits::UNPACKED_BYTES), ..sound() }.encode();
    for (body, status) in
        [(vec![], 400), (b"main 1".to_vec(), 400), (inflating, 413), (vec![0; limits::SENT_BYTES + 1], 413)]
    {
        assert_eq!(refusal(server.client.upload(&body)).0, status);
    }
    assert_eq!(server.get("/api/v1/status")["segments"], 0);
    assert_eq!(server.send(&sound()), Receipt::Stored);
    assert_eq!(server.sql("SELECT sum(value) FROM samples"), json!([[6]]));
}

#[test]
fn one_request_spans_a_day_at_most() {
    let uploads: Vec<_> = (0..25).map(|hour| Upload { time: (MONDAY + hour * HOUR) * 1_000_000, ..sound() }).collect();
    assert!(Upload::check_all(&uploads[1..]).is_ok());
    assert!(Upload::check_all(&uploads).unwrap_err().to_string().contains("24 different hours"));
}

#[test]
fn damaged_uploads_are_stored_or_refused() {
    let (server, mut random) = (Server::start(&[]), fastrand::Rng::with_seed(1));
    let mut stored = 0;
    for round in 0..400 {
        let mut message = Upload { key: round.to_string(), ..sound() }.encode_to_vec();
        let position = random.usize(..message.len());
        message[position] = if random.bool() { random.u8(..) } else { random.u8(..8) };
        let Ok(upload) = Upload::parse(&message) else { continue };
        match server.client.upload(&upload.encode()) {
            Ok(_) => stored += upload.series.iter().flat_map(|series| &series.values).sum::<i64>(),
            Err(failure) => assert!(failure.is_final(), "{failure}"),
        }
    }
    crate::compact(server.data());
    assert!(stored > 0);
    assert_eq!(server.sql("SELECT sum(value) FROM samples"), json!([[stored]]));
}

#[test]
fn an_oversized_upload_is_refused_before_it_is_sent() {
    let server = Server::start(&[]);
    let mut socket = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    socket.write_all(b"POST /api/v1/upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n").unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[test]
fn a_sender_is_held_to_its_rate() {
    let (server, body) = (Server::start(&["--max-rate", "1"]), sound().encode());
    let failure = std::iter::repeat_with(|| server.client.upload(&body)).take(1000).find_map(Result::err).unwrap();
    assert!(failure.is_passing() && failure.to_string().contains("--max-rate"), "{failure}");
    eventually("it is let in again", || server.client.upload(&body).is_ok());
    assert_eq!(server.sql("SELECT sum(value) FROM samples"), json!([[6]]));
}

#[test]
fn faulty_options_name_their_remedy() {
    let (server, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let data = folder.path().to_str().unwrap();
    for (arguments, remedy) in [
        (&["serve", "--data", data, "--listen", server.url.trim_start_matches("http://")][..], "--listen"),
        (&["serve", "--data", "gs://bucket"], "s3://BUCKET"),
        (&["serve", "--data", data, "--retention", "3m"], "90d"),
        (&["serve", "--data", data, "--listen", "0", "--tls-cert", data, "--tls-key", data], "TLS"),
        (&["files", "--data", data], "no fleet store"),
        (&["compact", "--data", data], "no fleet store"),
        (&["scheduler", "--listen", "0.0.0.0:0"], "--trusted-network"),
        (&["executor", "--listen", "0.0.0.0:0"], "--trusted-network"),
        (&["sql", "--server", "ftp://127.0.0.1", "SELECT 1"], "http://"),
    ] {
        assert!(fails(fleet().args(arguments)).contains(remedy), "{arguments:?}");
    }
    assert_eq!(crate::files_in(folder.path()), 0);
}

#[test]
fn a_proxy_s_refusal_is_no_reason_to_drop_an_upload() {
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = whyslow_fleet_upload::Client::new(&proxy.local_addr().unwrap().to_string(), None, None).unwrap();
    let sending = std::thread::spawn(move || client.upload(b"x").unwrap_err());
    let (mut socket, _) = proxy.accept().unwrap();
    socket.read_exact(&mut [0; 4]).unwrap();
    socket.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
    let failure = sending.join().unwrap();
    assert!(!failure.is_final() && failure.to_string().contains("proxy"), "{failure}");
}
