use std::{
    io::{ErrorKind, Read, Write},
    net::TcpListener,
    sync::Arc,
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use teimoso_mock::{Config, Mock};

use crate::{finish, get, pay, send, start_payment, wait};

fn in_front_of(url: &str, script: &str) -> Mock {
    Mock::with(Config::new(script).unwrap().upstream(url)).unwrap()
}

#[test]
fn forced_failures_never_reach_the_service_and_a_success_is_its_own_answer() {
    let service = Mock::start("404:body=real:header=X-Real=1").unwrap();
    let chaos = in_front_of(&format!("{}/v1/", service.url()), "429:retry-after=1,503,reset,200");
    assert_eq!([(); 3].map(|()| pay(&chaos, "k", "").status()), [429, 503, 0]);
    assert!(service.requests().is_empty());

    let headers = "Authorization: secret\r\nConnection: x-hop\r\nX-Hop: 1\r\n";
    let answer = finish(send(&chaos, "POST /charges?a=1", headers, "amount=1"));
    assert_eq!((answer.status(), answer.body(), answer.header("x-real")), (404, "real", Some("1")));
    let seen = &service.requests()[0];
    assert_eq!((seen.target(), seen.body()), ("/v1/charges?a=1", &b"amount=1"[..]));
    assert_eq!(seen.header("host"), service.url().strip_prefix("http://"));
    assert_eq!((seen.header("authorization"), seen.header("x-hop")), (Some("secret"), None));
    assert!(!get(&chaos, "/_mock/requests").body().contains("secret"));
    assert_eq!((chaos.requests()[3].status(), chaos.resources().len()), (Some(404), 0));
}

#[test]
fn an_answer_can_be_dropped_after_the_real_write() {
    let service = Mock::start("201").unwrap();
    let chaos = in_front_of(service.url(), "reset:commit,504:commit,pass");
    assert_eq!(pay(&chaos, "k", "1").error, Some(ErrorKind::ConnectionReset));
    assert_eq!(service.resources().len(), 1);
    assert_eq!(pay(&chaos, "k", "1").status(), 504);
    assert_eq!(pay(&chaos, "k", "1").json()["id"], "res_1");
    assert_eq!((service.counts().requests, chaos.counts().resources), (3, 1));
}

#[test]
fn latency_holds_back_the_answer_but_not_the_write() {
    let service = Mock::start("201").unwrap();
    let chaos = in_front_of(service.url(), "pass:delay=1h");
    let _client = start_payment(&chaos, "k", "1");
    wait(&chaos, |counts| counts.resources == 1);
    assert_eq!((service.counts().resources, chaos.counts().waiting), (1, 1));
}

#[test]
fn a_write_is_counted_though_it_left_the_log_before_its_answer() {
    let service = Mock::start("201:hold").unwrap();
    let config = Config::new("pass").unwrap().upstream(service.url()).log_limit(1);
    let chaos = Mock::with(config).unwrap();
    let clients = ["a", "b"].map(|key| start_payment(&chaos, key, "1"));
    wait(&service, |counts| counts.waiting == 2);
    service.release();
    assert_eq!(clients.map(|client| finish(client).status()), [201, 201]);
    assert_eq!((chaos.counts().resources, chaos.counts().duplicates), (2, 1));
    assert!(chaos.requests()[0].applied());
}

#[test]
fn large_bodies_stream_through_and_a_real_answer_can_be_cut() {
    let service = Mock::start("201:size=1MiB,200:body=abcdef").unwrap();
    let chaos = in_front_of(service.url(), "pass,cut:commit");
    let upload = "0123456789".repeat(100_000);
    assert_eq!(pay(&chaos, "k", &upload).body().len(), 1 << 20);
    assert!(service.requests()[0].body_is(&upload));
    assert_eq!(get(&chaos, "/").body(), "abc");
}

#[test]
fn a_service_that_is_down_gives_502_with_the_cause() {
    let service = Mock::start("close").unwrap();
    let answer = get(&in_front_of(service.url(), "pass"), "/");
    assert!(answer.status() == 502 && answer.body().contains("connection closed"));
}

#[test]
#[allow(deprecated, reason = "ring builds anywhere")]
fn an_https_service_is_reached_only_if_its_certificate_is_trusted() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, other) = (certify(), certify());
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![ours.cert.der().clone()],
            ours.signing_key.serialize_der().try_into().unwrap(),
        );
    let tls = Arc::new(tls.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().take(2) {
            let session = ServerConnection::new(tls.clone()).unwrap();
            let mut stream = StreamOwned::new(session, socket.unwrap());
            if stream.read(&mut [0; 4096]).is_ok() {
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\ntls").unwrap();
            }
        }
    });

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mock.toml");
    std::fs::write(&file, format!("upstream = '{url}'\nca_file = 'ca.pem'")).unwrap();
    for (trusted, status, text) in [(ours, 200, "tls"), (other, 502, "certificate")] {
        std::fs::write(folder.path().join("ca.pem"), trusted.cert.pem()).unwrap();
        let answer = get(&Mock::with(Config::from_file(&file).unwrap()).unwrap(), "/");
        assert!(answer.status() == status && answer.body().contains(text), "{}", answer.text);
    }
}
