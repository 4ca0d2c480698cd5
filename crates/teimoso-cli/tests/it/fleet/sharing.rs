//! What the members share.

use std::time::Duration;

use teimoso::{BreakerMode, BreakerState, Fleet, Upstream};
use teimoso_mock::Mock;

use super::{
    BY_STREAK,
    rig::{Member, Port, Redis, answer, until},
    until_open, until_serving,
};

fn fleet(script: &str, settings: &str) -> (Redis, Mock, [Member; 3]) {
    let (redis, mock) = (Redis::up(), Mock::start(script).unwrap());
    let members = Member::three([mock.url(); 3], &format!("{settings}{}", redis.table()));
    (redis, mock, members)
}

#[test]
fn members_too_quiet_to_open_alone_open_the_fleet_together() {
    let settings =
        "retry.max_attempts = 1\nbreaker = { consecutive_failures = 'off', open_for = '1h' }";
    let (_redis, mock, mut members) = fleet("503", settings);
    for member in &members[..2] {
        (0..10).for_each(|_| _ = member.get());
    }
    for member in &mut members {
        assert_eq!(member.server.event("breaker_opened")["reason"], "fleet");
        assert_eq!(member.get().stop(), Some("breaker_open"));
    }
    assert_eq!(mock.requests().len(), 20);
}

#[test]
fn a_majority_opens_the_fleet_and_one_member_does_not() {
    let (redis, mock, members) =
        fleet("200,200,503", &format!("{BY_STREAK}breaker.open_for = '1h'"));
    assert_eq!([2, 1, 0].map(|index| members[index].get().status()), [200, 200, 503]);
    redis.ticks(4);
    assert_eq!(members.each_ref().map(Member::is_closed), [false, true, true]);
    members[1].get();
    until_open(&members);
    assert_eq!(members[2].get().stop(), Some("breaker_open"));
    assert_eq!(mock.requests().len(), 4);
}

#[test]
fn a_member_with_a_broken_network_opens_alone_and_stays_open_when_the_others_close() {
    let (redis, mock, nowhere) = (Redis::up(), Mock::start("200").unwrap(), Port::reserve());
    let settings = format!("{BY_STREAK}breaker.open_for = '300ms'{}", redis.table());
    let broken_url = format!("http://{}", nowhere.address());
    let members = Member::three([&broken_url, mock.url(), mock.url()], &settings);
    let (broken, sound) = (&members[0], &members[1..]);
    for _ in 0..4 {
        broken.get();
        redis.ticks(1);
        assert!(sound.iter().all(|member| member.get().status() == 200));
    }

    mock.set_script("503").unwrap();
    sound[0].get();
    until_open(&members);
    mock.set_script("200").unwrap();
    until("the others serve", || {
        members.iter().filter(|member| member.get().status() == 200).count() == 2
    });
    redis.ticks(4);
    assert_eq!(members.each_ref().map(Member::is_closed), [false, true, true]);
    assert_eq!(broken.metric("breaker_opens_total"), 1.0, "it closed in between");
}

#[test]
fn one_probe_serves_the_fleet_and_its_lease_expires_when_the_holder_is_killed() {
    let (redis, mock, members) = fleet(
        "503,503,200:hold",
        &format!("{BY_STREAK}timeout.attempt = '1m'\nbreaker.open_for = '2s'"),
    );
    members[..2].iter().for_each(|member| _ = member.get());
    until_open(&members);
    let mut members = Vec::from(members);
    let mut calls = Vec::new();
    let mut call_all = |members: &[Member]| {
        calls.extend(
            members.iter().map(|member| member.send(&format!("Via: 1.0 {}\r\n", member.admin))),
        );
    };

    for probes in [1, 2] {
        until("a probe is sent", || {
            call_all(&members);
            mock.requests().len() >= 2 + probes
        });
        for _ in 0..3 {
            call_all(&members);
            redis.ticks(1);
        }
        assert_eq!(mock.requests().len(), 2 + probes);
        if probes == 1 {
            let via = mock.requests()[2].header("via").unwrap().to_owned();
            members.retain(|member| !via.contains(&member.admin));
            assert_eq!(members.len(), 2);
        }
    }
    mock.set_script("200").unwrap();
    mock.release();
    until_serving(&members);
}

#[test]
fn forcing_a_breaker_reaches_every_member() {
    let (redis, mock, members) = fleet("200", BY_STREAK);
    members[0].force("open");
    until_open(&members);
    assert!(members.iter().all(|member| member.get().stop() == Some("breaker_open")));
    assert_eq!(mock.requests().len(), 0);

    members[1].force("auto");
    until_serving(&members);

    members[2].force("closed");
    let is_forced = |member: &Member| member.admin_page("/status").contains(r#""mode":"closed""#);
    until("all are forced", || members.iter().all(is_forced));
    mock.set_script("503").unwrap();
    members.iter().for_each(|member| _ = member.get());
    redis.ticks(2);
    assert!(members.iter().all(Member::is_closed));
}

#[test]
fn the_budgets_floor_is_shared_not_multiplied() {
    let settings = "breaker.enabled = false\nretry = { max_attempts = 2, base = '0s' }\n\
                    budget = { ratio = 0, window = '5m', min_per_second = 0.1 }";
    let (redis, mock, members) = fleet("503", settings);
    let mut calls = 0;
    for _ in 0..8 {
        for member in members.iter().cycle().take(15) {
            member.get();
            calls += 1;
        }
        redis.ticks(1);
    }
    let retries = mock.requests().len() - calls;
    assert!((30..=40).contains(&retries), "{retries}, where three alone would make 90");
}

#[test]
fn the_rate_limit_is_shared_and_follows_demand() {
    let (_redis, mock, members) = fleet("200", "rate_limit.rate = '40/s'");
    let share = |index: usize| members[index].metric("fleet_rate_share");
    let mut calls: Vec<_> = (0..80).map(|_| members[0].send("")).collect();
    until("the busy member has what the idle ones leave", || share(0) > 0.9);
    calls.extend((0..60).map(|_| members[1].send("")));
    until("the second has its part", || share(1) > 0.4);
    assert!(calls.into_iter().all(|call| answer(call).status() == 200));

    let requests = mock.requests();
    let took = requests[139].at() - requests[0].at();
    assert!(took > Duration::from_secs_f64(140.0 / 40.0 / 1.1), "{took:?}");
}

#[test]
fn a_cooldown_pauses_that_caller_on_every_member_and_no_other_caller() {
    let (redis, mock, members) = fleet("429:retry-after=600,200", "rate_limit.cooldown = true");
    let [alice, bob] = ["alice", "bob"].map(|name| format!("Authorization: Bearer {name}\r\n"));
    assert_eq!(members[0].get_with(&alice).status(), 429);
    let late = Member::start(mock.url(), &format!("rate_limit.cooldown = true{}", redis.table()));
    for member in members.iter().chain([&late]) {
        until("it has heard", || member.get_with(&alice).stop() == Some("rate_limit"));
        assert_eq!(member.get_with(&bob).status(), 200);
    }
}

#[test]
fn a_program_with_the_library_is_a_member_like_any_gateway() {
    let (redis, _mock, members) = fleet("200", "");
    let fleet = Fleet::builder(redis.url()).name("test").start().unwrap();
    let [api, other] =
        ["api", "other"].map(|name| Upstream::builder(name).fleet(&fleet).build().unwrap());
    members[0].sees_members(4);
    assert!(fleet.is_connected());
    drop(fleet);

    members[0].force("open");
    until("the library opens", || api.breaker_state() == BreakerState::Open);
    assert_eq!(other.breaker_state(), BreakerState::Closed);
    api.set_breaker_mode(BreakerMode::ForcedClosed);
    until_serving(&members);

    drop((api, other));
    let clients = || redis.ask::<String>(&["CLIENT", "LIST"]).lines().count();
    until("its connection is closed", || clients() == 4);
}
