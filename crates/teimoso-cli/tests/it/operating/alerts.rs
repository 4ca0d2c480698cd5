use std::fs;

use serde_json::Value;
use teimoso_mock::Mock;

use super::{eventually, rig};
use crate::{
    nginx::start_nginx,
    process::{ConfigFile, PATIENCE, Server, call},
    teimoso,
};

#[test]
fn an_alert_from_the_last_moment_is_delivered_before_the_exit() {
    let hook = Mock::start("200").unwrap();
    let (_mock, gateway) = rig("504", &format!("[alerts]\nwebhook = '{}'", hook.url()));
    call(&["-d", "x", &gateway.url]);
    gateway.stop();
    assert!(hook.wait_until(PATIENCE, |counts| counts.requests == 1));
    assert!(String::from_utf8_lossy(hook.requests()[0].body()).contains("unknown_outcome"));
}

#[test]
fn an_alert_that_cannot_be_delivered_is_logged_without_its_url() {
    for status in ["404", "302"] {
        let hook = Mock::start(status).unwrap();
        let (_mock, mut gateway) =
            rig("504", &format!("[alerts]\nwebhook = '{}/s3cret'", hook.url()));
        call(&["-d", "x", &gateway.url]);
        assert!(gateway.event("alert_undelivered")["error"].as_str().unwrap().contains(status));
        assert!(!Value::from(gateway.stop()).to_string().contains("s3cret"));
    }
}

#[test]
fn an_https_webhook_is_told_only_if_the_system_trusts_its_certificate() {
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).unwrap();
    reserved.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (address, mock) = (reserved.local_addr().unwrap(), Mock::start("504").unwrap());
    let file = ConfigFile::new();
    let folder = file.folder.path();
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    fs::write(folder.join("cert.pem"), ours.cert.pem()).unwrap();
    fs::write(folder.join("key.pem"), ours.signing_key.serialize_pem()).unwrap();
    fs::write(folder.join("other.pem"), other.cert.pem()).unwrap();
    let _nginx = start_nginx(folder, address, "");
    file.write(mock.url(), &format!("[alerts]\nwebhook = 'https://{address}/hook'"));
    let alerting = |roots: &str| {
        let mut command = teimoso(&["proxy", "--config", file.path.to_str().unwrap()]);
        command.env("SSL_CERT_FILE", folder.join(roots));
        let gateway = Server::start(command);
        call(&["-d", "x", &gateway.url]);
        gateway
    };
    let posts =
        || fs::read_to_string(folder.join("access.log")).unwrap().matches("POST /hook 200").count();

    let error = alerting("other.pem").event("alert_undelivered")["error"].take();
    assert_eq!((error.as_str(), posts()), (Some("tls_certificate_error; 1 attempt"), 0));
    let _gateway = alerting("cert.pem");
    eventually("nginx is told", || (posts() == 1).then_some(()));
}
