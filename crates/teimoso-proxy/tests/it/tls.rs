use std::{
    convert::Infallible,
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use teimoso_proxy::Gateway;
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::support::*;

type Identity = (Certificate, KeyPair);

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// An upstream that answers with the request's version and target.
struct Upstream {
    port: u16,
    url: String,
    connections: Arc<AtomicUsize>,
}

fn named(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

fn self_signed(params: &CertificateParams) -> Identity {
    let key = KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap(), key)
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, folder: TempDir::new().unwrap() }
    }

    fn issue(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    /// Writes a file, and gives the setting that names it.
    fn setting(&self, key: &str, pem: &str) -> String {
        let path = self.folder.path().join(key);
        fs::write(&path, pem).unwrap();
        format!("tls.{key} = '{}'\n", path.display())
    }

    fn trusted(&self) -> String {
        self.setting("ca_file", &self.issuer.pem())
    }

    async fn serve(&self, identity: Identity, alpn: &[&str], ask_clients: bool) -> Upstream {
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        let builder = match ask_clients {
            true => builder.with_client_cert_verifier(verifier.build().unwrap()),
            false => builder.with_no_client_auth(),
        };
        let key = PrivateKeyDer::try_from(identity.1.serialize_der()).unwrap();
        let mut config = builder.with_single_cert(vec![identity.0.der().clone()], key).unwrap();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();

        let (listener, _) = listen().await;
        let port = listener.local_addr().unwrap().port();
        let connections = Arc::<AtomicUsize>::default();
        tokio::spawn(answer_all(listener, Arc::new(config).into(), connections.clone()));
        Upstream { port, url: format!("https://localhost:{port}"), connections }
    }
}

async fn answer_all(listener: TcpListener, acceptor: TlsAcceptor, count: Arc<AtomicUsize>) {
    while let Ok((socket, _)) = listener.accept().await {
        count.fetch_add(1, SeqCst);
        let handshake = acceptor.accept(socket).into_fallible();
        tokio::spawn(async move {
            let socket = match handshake.await {
                Ok(socket) => socket,
                // Closing with a request unread would reset the connection, and lose the alert.
                Err((_, mut socket)) => {
                    return drop(tokio::io::copy(&mut socket, &mut tokio::io::sink()).await);
                }
            };
            let echo = service_fn(|request: Request<Incoming>| async move {
                let text = format!("{:?} {}", request.version(), request.uri());
                Ok::<_, Infallible>(Response::new(Full::<Bytes>::from(text)))
            });
            let http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
            let io = TokioIo::new(socket);
            let _ = match http2 {
                true => {
                    conn::http2::Builder::new(TokioExecutor::new()).serve_connection(io, echo).await
                }
                false => conn::http1::Builder::new().serve_connection(io, echo).await,
            };
        });
    }
}

const BOTH: &[&str] = &["h2", "http/1.1"];

#[tokio::test]
async fn the_handshake_chooses_the_protocol_unless_the_file_does() {
    let authority = Authority::new();
    for (alpn, setting, http2) in
        [(BOTH, "", true), (&[], "", false), (BOTH, "protocol = 'HTTP1'", false)]
    {
        let upstream = authority.serve(authority.issue(&named("localhost")), alpn, false).await;
        let settings = authority.trusted() + setting;
        let (_gateway, client) = start(&file(&upstream.url, "threads = 1", &settings)).await;
        let expected = match http2 {
            true => format!("HTTP/2.0 {}/a?b", upstream.url),
            false => "HTTP/1.1 /a?b".to_owned(),
        };
        for _ in 0..3 {
            assert_eq!(client.get("/a?b").await.text(), expected);
        }
        assert_eq!(upstream.connections.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_crowd_on_a_cold_pool_shares_one_http2_connection() {
    let authority = Authority::new();
    let upstream = authority.serve(authority.issue(&named("localhost")), BOTH, false).await;
    let (_gateway, client) = start(&file(&upstream.url, "threads = 1", &authority.trusted())).await;
    assert!(client.crowd(50).join_all().await.iter().all(|reply| reply.summary() == "200 1"));
    assert_eq!(upstream.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn a_bad_certificate_gets_one_attempt_and_an_error_that_says_which() {
    let authority = Authority::new();
    let mut expired = named("localhost");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let mut own_authority = named("localhost");
    own_authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    for (identity, which) in [
        (self_signed(&named("localhost")), "self-signed"),
        (self_signed(&own_authority), "self-signed"),
        (authority.issue(&expired), "expired"),
        (authority.issue(&named("other.test")), "another name"),
    ] {
        let upstream = authority.serve(identity, BOTH, false).await;
        let (_gateway, client) = start(&file(&upstream.url, "", &authority.trusted())).await;
        let reply = client.post(KEYED).await;
        assert_eq!(reply.summary(), "502 1 not-sent");
        assert_eq!(reply.header("proxy-status"), "teimoso; error=tls_certificate_error");
        assert!(reply.text().contains(which), "{which}: {}", reply.text());
        assert_eq!(upstream.connections.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_client_certificate_is_shown_and_a_reload_reads_it_again() {
    for alpn in [BOTH, &[]] {
        let authority = Authority::new();
        let upstream = authority.serve(authority.issue(&named("localhost")), alpn, true).await;
        let settings = |(certificate, key): Identity| {
            let all = [
                authority.trusted(),
                authority.setting("cert_file", &certificate.pem()),
                authority.setting("key_file", &key.serialize_pem()),
            ];
            file(&upstream.url, "", &all.concat())
        };
        let (mut gateway, client) = start(&settings(self_signed(&named("client")))).await;
        let reply = client.post(&[]).await;
        assert_eq!(reply.summary(), "502 1 not-sent", "{alpn:?}: {}", reply.text());
        assert!(reply.text().contains("client certificate"), "{}", reply.text());
        gateway.reload(read(&settings(authority.issue(&named("client"))), &[]).unwrap()).unwrap();
        assert_eq!(client.post(&[]).await.summary(), "200 1");
    }
}

#[tokio::test]
async fn a_pem_file_is_read_however_it_was_saved_or_pasted() {
    let authority = Authority::new();
    let upstream = authority.serve(authority.issue(&named("localhost")), &[], true).await;
    let (certificate, key) = authority.issue(&named("client"));
    let parts = [certificate.pem(), key.serialize_pem(), authority.issuer.pem()];
    let settings = ["ca_file", "cert_file", "key_file"].map(|key| authority.setting(key, ""));
    let windows = format!("\u{feff}{}", parts.concat().replace('\n', "\r\n"));
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        parts.concat().replace('\n', " \n    ").into_bytes(),
        parts.each_ref().map(|part| format!("\u{feff}{}", part.trim())).concat().into_bytes(),
    ] {
        for key in ["ca_file", "cert_file", "key_file"] {
            fs::write(authority.folder.path().join(key), &saved).unwrap();
        }
        let (_gateway, client) = start(&file(&upstream.url, "", &settings.concat())).await;
        assert_eq!(client.get("/").await.summary(), "200 1");
    }
}

#[test]
fn a_key_that_is_not_the_certificates_is_refused_with_its_line() {
    let authority = Authority::new();
    let settings = [
        authority.trusted(),
        authority.setting("cert_file", &authority.issue(&named("client")).0.pem()),
        authority.setting("key_file", &KeyPair::generate().unwrap().serialize_pem()),
    ];
    let text = format!("[upstreams.a]\nurl = 'https://localhost'\n{}", settings.concat());
    assert!(read(&text, &[]).unwrap_err().starts_with("t.toml:5: this key does not suit"));
}

#[tokio::test]
async fn a_failed_handshake_is_proof_that_nothing_was_sent() {
    let plain = teimoso_mock::Mock::start("200").unwrap();
    let url = plain.url().replace("http", "https");
    let (_gateway, client) = start(&file(&url, "", &Authority::new().trusted())).await;
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "502 4 attempts not-sent");
    assert_eq!(reply.header("proxy-status"), "teimoso; error=tls_protocol_error");
}

async fn through(url: &str, settings: &str, env: &[(&str, &str)]) -> (Gateway, Client) {
    let gateway = Gateway::start(read(&file(url, "", settings), env).unwrap()).await.unwrap();
    let client = Client(gateway.address());
    (gateway, client)
}

#[tokio::test]
async fn https_proxy_is_asked_for_a_tunnel() {
    let authority = Authority::new();
    let upstream = authority.serve(authority.issue(&named("localhost")), &[], false).await;
    let (proxy, proxy_url) = listen().await;
    let proxy_url = proxy_url.replace("//", "//user:pass@");
    let env = [("https_proxy", proxy_url.as_str()), ("NO_PROXY", ".internal.test, 10.0.0.0/8")];
    let (_gateway, client) = through(&upstream.url, &authority.trusted(), &env).await;
    let call = tokio::spawn(client.post(&[]));

    let mut refused = accept(&proxy).await;
    head(&mut refused).await;
    refused.write_all(b"HTTP/1.1 502 Bad Gateway\r\n\r\n").await.unwrap();
    let mut tunnel = accept(&proxy).await;
    let asked = head(&mut tunnel).await;
    assert!(asked.starts_with(&format!("connect localhost:{} http/1.1", upstream.port)), "{asked}");
    assert!(asked.contains("proxy-authorization: basic dxnlcjpwyxnz"), "{asked}");
    tunnel.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await.unwrap();
    let mut onward = TcpStream::connect(("127.0.0.1", upstream.port)).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut tunnel, &mut onward).await });

    assert_eq!(call.await.unwrap().summary(), "200 2");
    assert_eq!(upstream.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn no_proxy_and_plain_http_go_direct() {
    let authority = Authority::new();
    let upstream = authority.serve(authority.issue(&named("localhost")), BOTH, false).await;
    let plain = teimoso_mock::Mock::start("200").unwrap();
    let refusing = teimoso_mock::Mock::start("refuse").unwrap();
    for (url, settings, no_proxy, status) in [
        (upstream.url.as_str(), authority.trusted(), "", 502),
        (upstream.url.as_str(), authority.trusted(), "example.test,localhost", 200),
        (upstream.url.as_str(), authority.trusted(), "*", 200),
        (plain.url(), String::new(), "", 200),
    ] {
        let env = [("HTTPS_PROXY", refusing.url()), ("no_proxy", no_proxy)];
        let (_gateway, client) = through(url, &settings, &env).await;
        assert_eq!(client.get("/").await.status, status, "{url} {no_proxy}");
    }
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_proof_that_nothing_was_sent() {
    // No label may be so long, so the resolver refuses it without asking anyone.
    let proxy = format!("http://{}.invalid", "x".repeat(64));
    let env = [("HTTPS_PROXY", proxy.as_str())];
    let (_gateway, client) = through("https://localhost", &Authority::new().trusted(), &env).await;
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "502 4 attempts not-sent");
    assert_eq!(reply.header("proxy-status"), "teimoso; error=dns_error");
}
