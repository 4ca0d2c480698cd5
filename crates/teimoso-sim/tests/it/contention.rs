use teimoso_sim::{Options, Results, Scene};

use crate::{assert_near, report};

/// Calls and time for each strategy, as means of 100 runs of AWS's published simulator.
fn matches_aws(clients: u64, expected: [(u32, u32); 5]) {
    let options = Options { clients: Some(clients), runs: Some(100), ..Options::default() };
    let Results::Contention(rows) = report(Scene::Contention, &options).results else { panic!() };
    let names: Vec<_> = rows.iter().map(|row| row.strategy).collect();
    assert_eq!(names, ["none", "exponential", "equal", "full", "decorrelated"]);

    let slack = if clients < 100 { 2.0 } else { 1.0 };
    for (row, (calls, time)) in rows.iter().zip(expected) {
        let (calls, time) = (f64::from(calls), f64::from(time));
        assert_near(row.strategy, row.calls, calls, calls * 0.02 * slack);
        assert_near(row.strategy, row.time, time, time * 0.1 * slack);
    }
}

#[test]
fn ten_clients_match_aws() {
    matches_aws(10, [(51, 382), (51, 3590), (42, 733), (39, 465), (38, 435)]);
}

#[test]
fn fifty_clients_match_aws() {
    matches_aws(50, [(690, 1138), (623, 36_033), (347, 4278), (332, 2914), (373, 2195)]);
}

#[test]
fn a_hundred_clients_match_aws() {
    matches_aws(100, [(2426, 2031), (1846, 63_309), (812, 6540), (796, 4909), (999, 4780)]);
}

#[test]
fn a_hundred_and_ninety_clients_match_aws() {
    let expected = [(7997, 3531), (5150, 101_380), (1761, 9360), (1772, 7426), (2430, 7893)];
    matches_aws(190, expected);
}
