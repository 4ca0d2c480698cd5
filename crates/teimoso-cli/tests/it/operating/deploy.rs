//! As much of deploy/ as can be run without a service manager, a container engine or a cluster.
//!
//! Each file's own commands start the gateway, with a temporary folder as the root of its paths.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use serde_json::Value;
use teimoso_mock::Mock;
use tempfile::TempDir;

use super::{admin, root, run};
use crate::{
    journal::server::Database,
    process::{Server, call},
    stderr,
};

const CONFIG: &str = "/etc/teimoso/teimoso.toml";

fn deployed(name: &str) -> String {
    fs::read_to_string(root().join("deploy").join(name)).unwrap()
}

/// What follows `start`, on each line that begins with it.
fn values<'a>(file: &'a str, start: &str) -> Vec<&'a str> {
    file.lines().filter_map(|line| line.strip_prefix(start)).collect()
}

/// A folder that stands for a machine's `/`, with the gateway installed.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        symlink(env!("CARGO_BIN_EXE_teimoso"), machine.path("/usr/local/bin/teimoso")).unwrap();
        machine
    }

    /// Also makes the path's folder.
    fn path(&self, absolute: &str) -> PathBuf {
        let path = self.0.path().join(absolute.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn command(&self, words: impl IntoIterator<Item = impl AsRef<str>>) -> Command {
        let mut words = words.into_iter().map(|word| match word.as_ref() {
            ours if ours.contains("/teimoso") => self.path(ours),
            other => other.into(),
        });
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear();
        command
    }

    /// Writes a file with a token from the environment, and a journal in the folder `state`.
    fn configure(&self, mock: &Mock, state: &str) {
        let journal = self.path(&format!("{state}/teimoso.db"));
        let text = format!(
            "server = {{ listen = 0, admin = 0, token = '${{TOKEN}}' }}\njournal.path = {journal:?}\n\
             upstreams.payments.url = '{}'",
            mock.url()
        );
        fs::write(self.path(CONFIG), text).unwrap();
    }
}

fn pay(url: &str) -> String {
    let headers = ["-H", "Teimoso-Token: sesame", "-H", "Idempotency-Key: order-42"];
    call(&[&headers[..], &["-d", "amount=2000", &format!("{url}/charges")]].concat())
}

/// The image's entry point, and its default arguments.
fn image() -> [Vec<String>; 2] {
    let file = deployed("Dockerfile");
    ["ENTRYPOINT ", "CMD "].map(|start| serde_json::from_str(values(&file, start)[0]).unwrap())
}

#[test]
fn systemd_has_no_remark_on_the_unit() {
    let folder = tempfile::tempdir().unwrap();
    let (unit, path) = (deployed("teimoso.service"), folder.path().join("teimoso.service"));
    fs::write(&path, unit.replace("/usr/local/bin/teimoso", env!("CARGO_BIN_EXE_teimoso")))
        .unwrap();
    let output = Command::new("systemd-analyze").arg("verify").arg(path).output().unwrap();
    assert!(output.status.success() && !stderr(&output).contains("teimoso"), "{output:?}");
}

#[test]
fn the_units_commands_start_and_reload_the_gateway_and_refuse_a_bad_file() {
    let (unit, machine, mock) =
        (deployed("teimoso.service"), Machine::new(), Mock::start("201").unwrap());
    let command = |line: &str| {
        let mut command = machine.command(line.split(' '));
        command.env("TOKEN", "sesame");
        command
    };
    let start = values(&unit, "ExecStart=")[0];
    machine.configure(&mock, &format!("/var/lib/{}", values(&unit, "StateDirectory=")[0]));
    let mut gateway = Server::start(command(start));
    assert_eq!(pay(&format!("{}/payments", gateway.url)), "201 1");

    let pid = gateway.process.0.id().to_string();
    let reloads = || {
        let lines = values(&unit, "ExecReload=").into_iter().map(|it| it.replace("$MAINPID", &pid));
        lines.into_iter().all(|line| command(&line).output().unwrap().status.success())
    };
    assert!(reloads());
    gateway.event("config_reloaded");
    fs::write(machine.path(CONFIG), "wrong").unwrap();
    assert!(!reloads());
    gateway.stop();

    let status = command(start).output().unwrap().status.code().unwrap();
    assert_eq!(values(&unit, "RestartPreventExitStatus="), [status.to_string()]);
}

#[test]
fn the_images_command_starts_the_gateway() {
    let (machine, mock) = (Machine::new(), Mock::start("201").unwrap());
    machine.configure(&mock, "/var/lib/teimoso");
    let mut command = machine.command(image().concat());
    command.env("TOKEN", "sesame");
    let gateway = Server::start(command);
    assert_eq!(pay(&format!("{}/payments", gateway.url)), "201 1");
    gateway.stop();
}

#[test]
fn the_manifest_fits_the_schemas_of_the_oldest_and_the_newest_kubernetes() {
    let folder = tempfile::tempdir().unwrap();
    let fits = |version: &str, manifest: &str| {
        let path = folder.path().join("kubernetes.yml");
        fs::write(&path, manifest).unwrap();
        let mut validate = Command::new(root().join("target/tools/venv/bin/kubernetes-validate"));
        let output = validate.args(["--strict", "-k", version]).arg(path).output();
        output.expect("run scripts/setup").status.success()
    };
    let manifest = deployed("kubernetes.yml");
    assert!(fits("1.29", &manifest) && fits("1.37", &manifest));
    assert!(!fits("1.37", &manifest.replace("startupProbe", "startProbe")));
}

#[test]
fn the_sidecars_pass_their_probes_and_share_their_keys() {
    let to_json = "import json, sys, yaml; print(json.dumps([*yaml.safe_load_all(sys.argv[1])]))";
    let mut python = Command::new(root().join("target/tools/venv/bin/python"));
    let documents = run(python.args(["-c", to_json, &deployed("kubernetes.yml")]));
    let [config_map, deployment]: [Value; 2] = serde_json::from_str(&documents).unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let (sidecar, text) =
        (&pod["initContainers"][0], |value: &Value| value.as_str().unwrap().to_owned());

    let (machine, database, mock) = (Machine::new(), Database::new(), Mock::start("201").unwrap());
    let (name, file) = config_map["data"].as_object().unwrap().iter().next().unwrap();
    let mounted =
        machine.path(&format!("{}/{name}", text(&sidecar["volumeMounts"][0]["mountPath"])));
    // The application must call the address that the file names, and the probes its admin port.
    let application_url = text(&pod["containers"][0]["env"][0]["value"]);
    let (address, prefix) =
        application_url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let probes =
        ["startupProbe", "readinessProbe", "livenessProbe"].map(|it| &sidecar[it]["httpGet"]);
    let mut file = text(file).replace("https://api.example.com", mock.url());
    assert!(probes.iter().all(|probe| probe["port"] == probes[0]["port"]));
    for address in [address, &format!("0.0.0.0:{}", probes[0]["port"])] {
        assert!(file.contains(address), "{address}");
        file = file.replace(address, "127.0.0.1:0");
    }
    fs::write(mounted, file).unwrap();

    let start = || {
        let [entry_point, _] = image();
        let arguments = sidecar["args"].as_array().unwrap().iter().map(text);
        let mut command = machine.command(entry_point.into_iter().chain(arguments));
        for variable in sidecar["env"].as_array().unwrap() {
            let is_url = variable["valueFrom"]["secretKeyRef"]["key"] == "database-url";
            command.env(
                text(&variable["name"]),
                if is_url { database.url() } else { "sesame".into() },
            );
        }
        Server::start(command)
    };
    for gateway in [start(), start()] {
        for probe in probes {
            assert_eq!(call(&[&format!("{}{}", admin(&gateway), text(&probe["path"]))]), "200");
        }
        assert_eq!(call(&[&format!("{}/metrics", admin(&gateway))]), "401");
        assert!(pay(&format!("{}/{prefix}", gateway.url)).starts_with("201"));
        gateway.stop();
    }
    assert_eq!(mock.counts().requests, 1);
}

/// The optimised build itself takes too long for a test, so `scripts/check-install` makes it.
#[test]
fn the_workload_that_the_optimised_build_learns_from_gets_the_answers_that_it_expects() {
    run(Command::new(root().join("scripts/workload")).args([env!("CARGO_BIN_EXE_teimoso"), "200"]));
}
