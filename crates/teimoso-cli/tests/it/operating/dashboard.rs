use std::{fs, process::Command};

use teimoso_mock::Mock;

use super::{admin, root, run};
use crate::process::ConfigFile;

#[test]
fn chromium_sees_the_dashboard_follow_an_outage() {
    let mock = Mock::start("200").unwrap();
    let file = ConfigFile::new();
    let text = format!(
        "server = {{ listen = 0, admin = 0, admin_token = 'sesame' }}\n\
         alerts.failure_streak = 4\n\
         [upstreams.api]\nurl = '{}'\nretry.base = '1ms'\nbreaker = {{ grace = '0s', open_for = '1h' }}",
        mock.url()
    );
    fs::write(&file.path, text).unwrap();
    let gateway = file.start();
    run(Command::new("node")
        .arg(root().join("crates/teimoso-cli/tests/it/operating/dashboard.cjs"))
        .args([&format!("http://{}", admin(&gateway)), &gateway.url, mock.url()])
        .arg(gateway.process.0.id().to_string())
        .env("NODE_PATH", root().join("target/tools/node_modules")));
}
