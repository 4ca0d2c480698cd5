//! Which requests may fail over, be hedged, be looked up or be queued.

use teimoso_core::{
    Engine, Hedging, LookupTiming, Plan, Standby,
    http::{LARGEST_STORED_BODY, Offer, OfferSettings, OfferTable},
    policy::{Failover, HedgeAfter},
};

use super::*;

const LOOKUP: LookupTiming = LookupTiming { absent_after: None };
const IDEMPOTENT: (&str, &str) = ("teimoso-idempotent", "true");

fn west() -> Standby {
    let engine = Arc::new(Engine::new("west", Policy::default(), 1));
    Standby { engine, policy: policy(""), identity: 0, safety: Keyed, lookup: None }
}

/// The words of `offered` are what the settings allow. Those of the result are what the plan has.
fn planned(method: &str, headers: Headers<'_>, offered: &str) -> Option<String> {
    let has = |word| offered.split(' ').any(|it| it == word);
    let offer = Offer {
        failover_writes: has("failover_writes"),
        hedging: has("hedge").then(|| Arc::new(Hedging::new(HedgeAfter::Percentile(95.0)))),
        route_hedges: has("route"),
        lookup: has("lookup").then_some(LOOKUP),
        deferral: has("queue").then_some(DEFERRAL),
    };
    let standbys = || Vec::from_iter(has("list").then(west));
    let plan = request(method, headers).plan(&method.parse().unwrap(), offer, standbys)?;
    let words = [
        ("list", !plan.standbys.is_empty()),
        ("moves", plan.moves),
        ("repeatable", plan.is_repeatable),
        ("hedge", plan.hedging.is_some()),
        ("lookup", plan.lookup.is_some()),
        ("queue", plan.deferral.is_some()),
    ];
    Some(words.iter().filter(|it| it.1).map(|it| it.0).collect::<Vec<_>>().join(" "))
}

#[test]
fn only_a_read_moves_or_is_hedged_unless_the_settings_say_that_writes_may_move() {
    for (method, headers, offered, expected) in [
        ("GET", &[][..], "", None),
        ("GET", &[], "list hedge lookup", Some("list moves hedge")),
        ("GET", &[], "hedge", Some("hedge")),
        ("POST", &[IDEMPOTENT], "list hedge", Some("list moves")),
        ("POST", &[IDEMPOTENT], "hedge route", Some("hedge")),
        ("POST", &[], "list hedge route", None),
        ("POST", &[], "lookup", Some("lookup")),
        ("POST", &[], "list failover_writes", Some("list moves")),
        // It stays with its key, which an earlier call may have taken to a standby.
        ("POST", &[KEY], "list", Some("list")),
        ("POST", &[KEY], "queue", Some("queue")),
        ("PUT", &[KEY], "list hedge route lookup", None),
        ("PUT", &[], "failover_writes", None),
        ("PUT", &[], "list failover_writes", Some("list moves repeatable")),
        ("DELETE", &[KEY], "queue", Some("repeatable queue")),
        ("POST", &[KEY, IDEMPOTENT], "list queue", Some("list repeatable queue")),
    ] {
        let plan = planned(method, headers, offered);
        assert_eq!(plan.as_deref(), expected, "{method} {headers:?}, offered {offered}");
    }
}

#[test]
fn a_resend_takes_up_an_entry_only_if_a_lookup_or_its_key_can_settle_it() {
    let queued = Plan { deferral: Some(DEFERRAL), ..Plan::default() };
    let asks_west = vec![Standby { lookup: Some(LOOKUP), ..west() }];
    for (safety, plan, resumes) in [
        (Keyed, Plan::default(), false),
        (Keyed, queued.clone(), true),
        (Write, queued.clone(), false),
        (Idempotent, Plan { is_repeatable: true, ..queued }, true),
        (Write, Plan { lookup: Some(LOOKUP), ..Plan::default() }, true),
        (Write, Plan { standbys: asks_west, ..Plan::default() }, true),
    ] {
        assert_eq!(plan.for_entry(safety).resumes, resumes, "{safety:?}");
    }
}

/// Whether the request may be queued, what is left of its `Prefer`, and its seconds.
fn defer(mut write: Prepared, prefer: &str, size: Option<usize>) -> (bool, String, Option<u64>) {
    let mut headers = map(&[("prefer", prefer)]);
    let may_be_queued = write.ask_to_defer(&mut headers, size);
    let left = headers.get("prefer").map_or("nothing", |left| left.to_str().unwrap());
    (may_be_queued, left.to_owned(), write.timeout.map(|time| time.as_secs()))
}

#[test]
fn the_preferences_that_we_honour_are_not_passed_on() {
    for (prefer, may_be_queued, left, seconds) in [
        ("respond-async", true, "nothing", None),
        ("Wait = \"5\"; x, return=minimal,, RESPOND-ASYNC", true, "return=minimal", Some(5)),
        (r#"a="x", respond-async"#, true, r#"a="x""#, None),
        (r#"a="\",respond-async,""#, false, r#"a="\",respond-async,""#, None),
        (r#"a="x\\", respond-async"#, true, r#"a="x\\""#, None),
        (r#"a=\"x,y", respond-async"#, true, r#"a=\"x,y""#, None),
        ("wait=5", false, "wait=5", None),
    ] {
        let got = defer(request("POST", &[KEY]), prefer, Some(LARGEST_STORED_BODY));
        assert_eq!(got, (may_be_queued, left.to_owned(), seconds), "{prefer}");
    }
}

#[test]
fn only_a_write_with_its_callers_key_and_a_body_that_can_be_stored_is_queued() {
    let (keyed, prefer) = (|| request("POST", &[KEY]), "respond-async, wait=5");
    for write in
        [request("GET", &[KEY]), request("POST", &[]), Prepared { generated: true, ..keyed() }]
    {
        assert_eq!(defer(write, prefer, Some(0)), (false, prefer.to_owned(), None));
    }
    for size in [None, Some(LARGEST_STORED_BODY + 1)] {
        assert_eq!(defer(keyed(), prefer, size), (false, "nothing".to_owned(), None));
    }
    assert_eq!(LARGEST_STORED_BODY, 1024 * 1024);
}

#[test]
fn writes_fail_over_only_with_somewhere_to_go_and_a_journal() {
    let list = [Failover::to("west")];
    let writes = OfferTable { failover_writes: Some(true), ..OfferTable::default() };
    let listed = OfferTable { failover: Some(&list), ..writes };
    for (table, route, a_route_has_list, has_journal, mistake) in [
        (listed, None, false, true, None),
        (listed, Some(OfferTable::default()), false, true, None),
        (writes, None, true, true, None),
        (listed, None, false, false, Some("add [journal]")),
        (writes, None, false, true, Some("nowhere to go")),
        (writes, Some(writes), true, true, Some("nowhere to go")),
    ] {
        let settings = OfferSettings { name: "api", table, a_route_has_list, has_journal };
        match (settings.check(route, ["api", "west"].into_iter()), mistake) {
            (Ok((_, offer)), None) => assert!(offer.failover_writes),
            (Err((key, why)), Some(it)) => assert!(key == "failover_writes" && why.contains(it)),
            (got, _) => panic!("{settings:?} with {route:?} gave {got:?}"),
        }
    }
}
