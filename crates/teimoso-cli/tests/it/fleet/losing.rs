//! Losing Redis is not an outage.

use std::{path::Path, process::Command};

use teimoso_mock::Mock;

use super::{
    BY_STREAK,
    rig::{Member, Port, Redis, answer, until},
    until_open, until_serving,
};

fn say_so_and_serve(members: &mut [Member], why: &str) {
    for member in members {
        let lost = member.server.event("fleet_lost");
        assert!(lost["error"].as_str().unwrap().contains(why), "{lost}");
        assert_eq!(
            (member.metric("fleet_connected"), member.metric("fleet_losses_total")),
            (0.0, 1.0)
        );
        assert!(member.admin_page("/status").contains(r#""connected":false"#));
        assert_eq!(member.get().status(), 200);
    }
}

fn rejoin(members: &mut [Member]) {
    for member in &mut *members {
        member.server.event("fleet_joined");
        member.sees_members(3);
    }
    members[0].force("open");
    until_open(members);
}

#[test]
fn members_start_without_redis_and_join_when_it_comes() {
    let (mut redis, mock) = (Redis::down(), Mock::start("200").unwrap());
    let mut members = [(); 3].map(|()| Member::start(mock.url(), &redis.table()));
    say_so_and_serve(&mut members, "refused");
    redis.start(&[]);
    rejoin(&mut members);
}

#[test]
fn with_redis_killed_members_keep_their_shares_and_their_own_breakers() {
    let (mut redis, mock) = (Redis::up(), Mock::start("200").unwrap());
    let settings = format!("{BY_STREAK}rate_limit.rate = '60/s'{}", redis.table());
    let mut members = Member::three([mock.url(); 3], &settings);
    redis.ticks(2);
    redis.process = None;
    say_so_and_serve(&mut members, "");

    mock.reset();
    let calls: Vec<_> = members.iter().cycle().take(63).map(|member| member.send("")).collect();
    assert!(calls.into_iter().all(|call| answer(call).status() == 200));
    let requests = mock.requests();
    let took = requests[62].at() - requests[0].at();
    assert!(
        took.as_secs_f64() > 0.7,
        "{took:?}, where three whole rates would take a third of a second"
    );

    mock.set_script("503").unwrap();
    members[0].get();
    assert_eq!(members.each_ref().map(Member::is_closed), [false, true, true]);
    mock.set_script("200").unwrap();
    until_serving(&members);
    redis.start(&[]);
    rejoin(&mut members);
}

#[test]
fn with_redis_frozen_no_call_waits_for_it() {
    let (redis, mock) = (Redis::up(), Mock::start("200").unwrap());
    let settings = format!("rate_limit = {{ rate = '1000/s', cooldown = true }}{}", redis.table());
    let mut members = Member::three([mock.url(); 3], &settings);
    let process = redis.process.as_ref().unwrap();
    process.signal("STOP");
    // Were each to wait out the fleet's timeout, they would outlast the test's patience.
    let mut calls = members.iter().cycle().take(120);
    until("all are answered", || {
        calls.by_ref().take(10).inspect(|member| assert_eq!(member.get().status(), 200)).count()
            == 0
    });
    say_so_and_serve(&mut members, "no answer within 1s");

    let [first, second, last] = members;
    last.server.stop();
    process.signal("CONT");
    let mut members = [first, second, Member::start(mock.url(), &settings)];
    rejoin(&mut members);
}

#[test]
fn a_redis_that_refuses_writes_is_lost_until_it_takes_them_again() {
    let nobody = Port::reserve();
    let follow = format!("REPLICAOF 127.0.0.1 {}", nobody.address().port());
    for (refuse, relent, why) in [
        (follow.as_str(), "REPLICAOF NO ONE", "read only"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "replicas"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
    ] {
        let (redis, mock) = (Redis::up(), Mock::start("503").unwrap());
        let order = |command: &str| redis.ask::<()>(&command.split(' ').collect::<Vec<_>>());
        let mut members = Member::three([mock.url(); 3], &format!("{BY_STREAK}{}", redis.table()));
        members[..2].iter().for_each(|member| _ = member.get());
        until_open(&members);

        order(refuse);
        for member in &mut members {
            let lost = member.server.event("fleet_lost");
            assert!(lost["error"].as_str().unwrap().contains(why), "{lost}");
        }
        mock.set_script("200").unwrap();
        until_serving(&members);
        for member in &members {
            let seen = ["fleet_connected", "fleet_losses_total"].map(|name| member.metric(name));
            assert_eq!(seen, [0.0, 1.0], "{refuse}");
        }
        order(relent);
        rejoin(&mut members);
    }
}

#[test]
fn a_flushed_redis_is_reported_and_told_what_it_held() {
    let (redis, mock) = (Redis::up(), Mock::start("200").unwrap());
    let mut members = Member::three([mock.url(); 3], &redis.table());
    members[0].force("open");
    until_open(&members);
    redis.ask::<()>(&["FLUSHALL"]);
    for member in &mut members {
        assert_eq!(member.server.event("fleet_lost")["error"], "the server has lost what it held");
        member.server.event("fleet_joined");
        assert_eq!(member.metric("fleet_losses_total"), 1.0);
    }
    let late = Member::start(mock.url(), &redis.table());
    late.sees_members(4);
    assert!(
        members.iter().chain([&late]).all(|member| member.get().stop() == Some("breaker_open"))
    );
    late.force("auto");
    until_serving(&members);
}

#[test]
fn chromium_sees_the_dashboard_report_a_lost_fleet() {
    let (redis, mock) = (Redis::up(), Mock::start("200").unwrap());
    let members = Member::three([mock.url(); 3], &redis.table());
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut node = Command::new("node");
    node.arg(here.join("tests/it/fleet/dashboard.cjs"))
        .args([
            format!("http://{}", members[0].admin),
            redis.process.as_ref().unwrap().0.id().to_string(),
        ])
        .env("NODE_PATH", here.join("../../target/tools/node_modules"));
    let output = node.output().expect("node must be installed");
    assert!(output.status.success(), "{}", crate::stderr(&output));
}
