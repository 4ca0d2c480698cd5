//! What a program that uses the library can see.

use std::{sync::mpsc, time::Duration};

use teimoso::{
    AlertKind, Alerts, BreakerMode, BreakerState, Failure, Jitter, ManualClock, Settings, Stop,
    Upstream,
};

/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(30);

/// An idempotent call whose first attempts fail.
fn call(upstream: &Upstream, failures: u32) {
    let _ = upstream.idempotent().run_blocking(|attempt| match attempt.number() > failures {
        true => Ok(()),
        false => Err(Failure::transient("down")),
    });
}

#[test]
fn a_snapshot_tells_what_needed_a_retry_what_recovered_and_how_long_it_all_took() {
    let (clock, settings) = (ManualClock::new(), Settings::new().jitter(Jitter::None));
    let api =
        Upstream::builder("api").settings(settings).clock(&clock).skip_waits().build().unwrap();
    [0, 0, 1, 9].into_iter().for_each(|failures| call(&api, failures));
    api.set_breaker_mode(BreakerMode::ForcedOpen);
    call(&api, 0);
    clock.advance(Duration::from_secs(2));

    let now = api.snapshot();
    assert_eq!([now.calls(), now.succeeded(), now.failed(), now.refused()], [5, 3, 1, 1]);
    assert_eq!([now.attempts(), now.needed_retry(), now.retried(), now.recovered()], [8, 2, 2, 1]);
    assert_eq!([now.stops(Stop::Attempts), now.stops(Stop::BreakerOpen)], [1, 1]);
    assert_eq!(now.latency_without_retries(), Some(Duration::ZERO));
    assert_eq!(now.latency_with_retries(), Some(Duration::from_millis((500 + 3_500) / 2)));
    assert_eq!((now.breaker(), now.breaker_opens()), (BreakerState::Open, 1));
    assert_eq!((now.breaker_open_time(), now.budget_left()), (Duration::from_secs(2), Some(0.96)));
}

#[test]
fn a_callback_hears_of_alerts_without_traffic_whatever_other_callbacks_do() {
    let (clock, (tell, heard)) = (ManualClock::new(), mpsc::channel());
    let (_never, blocked) = mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    let alerts = Alerts::new().on_alert(move |_| _ = blocked.lock().unwrap().recv()).on_alert(
        move |alert| {
            tell.send(alert.to_string()).unwrap();
            assert!(!alert.is_firing(), "a panic must not cost the next alert");
        },
    );
    let api = Upstream::builder("api").clock(&clock).alerts(alerts).build().unwrap();
    api.set_breaker_mode(BreakerMode::ForcedOpen);
    clock.advance(Duration::from_secs(301));
    assert_eq!(
        heard.recv_timeout(PATIENCE).unwrap(),
        "[firing] api breaker_open: the breaker has been open for over 5m"
    );
    assert_eq!(api.snapshot().firing(), [AlertKind::BreakerOpen]);

    api.set_breaker_mode(BreakerMode::ForcedClosed);
    clock.advance(Duration::from_secs(30));
    let resolved = heard.recv_timeout(PATIENCE).unwrap();
    assert_eq!(resolved, "[resolved] api breaker_open: the breaker is closed");
}

#[test]
fn an_unknown_outcome_alerts_even_if_the_upstream_is_dropped_at_once() {
    let (tell, heard) = mpsc::channel();
    let alerts = Alerts::new().on_alert(move |alert| _ = tell.send(alert.kind()));
    let api = Upstream::builder("api").alerts(alerts).build().unwrap();
    let _ = api.write().run_blocking(|_| Err::<(), _>(Failure::transient("reset")));
    drop(api);
    assert_eq!(heard.recv_timeout(PATIENCE), Ok(AlertKind::UnknownOutcome));
}

#[test]
fn a_threshold_that_cannot_work_fails_the_build() {
    let built = Upstream::builder("api").alerts(Alerts::new().latency(0.5)).build();
    assert_eq!(built.unwrap_err().key(), "alerts.latency");
}

#[cfg(feature = "webhook")]
#[test]
fn alertmanager_is_reminded_of_a_firing_alert_and_a_webhook_is_not() {
    let [hook, manager] = ["200"; 2].map(|script| teimoso_mock::Mock::start(script).unwrap());
    let alerts = Alerts::new().failure_streak(3).webhook(hook.url()).alertmanager(manager.url());
    let clock = ManualClock::new();
    let api = Upstream::builder("api").clock(&clock).skip_waits().alerts(alerts).build().unwrap();
    call(&api, 9);
    for sent in 1..=3 {
        assert!(manager.wait_until(PATIENCE, |counts| counts.requests >= sent));
        clock.advance(Duration::from_secs(30));
    }
    call(&api, 0);
    assert!(hook.wait_until(PATIENCE, |counts| counts.requests == 2));
    assert!(String::from_utf8_lossy(hook.requests()[1].body()).contains(r#""state":"resolved""#));
    assert_eq!(manager.requests()[2].path(), "/api/v2/alerts");
}

#[cfg(feature = "metrics")]
#[test]
fn the_facade_gets_the_gateways_series() {
    use std::{
        collections::HashMap,
        sync::{
            Arc, LazyLock, Mutex,
            atomic::{AtomicU64, Ordering::Relaxed},
        },
    };

    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    static CELLS: LazyLock<Mutex<HashMap<String, Arc<AtomicU64>>>> = LazyLock::new(Mutex::default);
    fn cell(name: String) -> Arc<AtomicU64> {
        CELLS.lock().unwrap().entry(name).or_default().clone()
    }
    fn name(key: &Key) -> String {
        key.labels().fold(key.name().to_owned(), |name, label| name + " " + label.value())
    }
    struct Recorder;
    impl metrics::Recorder for Recorder {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            Counter::from_arc(cell(name(key)))
        }
        fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::from_arc(cell(name(key)))
        }
        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }
    assert!(metrics::set_global_recorder(Recorder).is_ok());
    let read = |name: &str| cell(format!("teimoso_{name}")).load(Relaxed);
    let until = |name: &str, value: u64| {
        let looks = (0..3000).map(|_| std::thread::park_timeout(Duration::from_millis(10)));
        assert!(looks.map(|()| read(name)).any(|seen| seen == value), "{name}");
    };

    let builder = Upstream::builder("shared").settings(Settings::new().jitter(Jitter::None));
    let builder = builder.clock(&ManualClock::new()).skip_waits();
    let [one, other] = [builder.clone(), builder].map(|builder| builder.build().unwrap());
    call(&one, 1);
    until("calls_total shared success true", 1);
    call(&one, 1);
    call(&other, 1);
    until("call_duration_seconds_count shared true", 3);
    assert_eq!(read("attempts_total shared first failure"), 3);
    assert_eq!(read("call_duration_seconds_bucket shared true 0.25"), 0);
    assert_eq!(read("call_duration_seconds_bucket shared true 0.5"), 3);
    assert_eq!(f64::from_bits(read("call_duration_seconds_sum shared true")), 1.5);
    assert_eq!(f64::from_bits(read("breaker_state shared closed")), 1.0);
}

#[cfg(all(feature = "opentelemetry", feature = "tower"))]
#[tokio::test]
async fn each_attempt_is_a_span_in_every_driver() {
    use opentelemetry::{
        Context, global,
        trace::{FutureExt, Status, TraceContextExt, Tracer},
    };
    use opentelemetry_sdk::{
        error::OTelSdkResult,
        propagation::TraceContextPropagator,
        trace::{SdkTracerProvider, SpanData, SpanExporter},
    };
    use tower::{Layer, ServiceExt};

    #[derive(Debug)]
    struct Exporter(mpsc::Sender<SpanData>);
    impl SpanExporter for Exporter {
        async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
            batch.into_iter().for_each(|span| _ = self.0.send(span));
            Ok(())
        }
    }
    let (export, ended) = mpsc::channel();
    global::set_text_map_propagator(TraceContextPropagator::new());
    global::set_tracer_provider(
        SdkTracerProvider::builder().with_simple_exporter(Exporter(export)).build(),
    );
    let job = Context::current_with_span(global::tracer("test").start("job"));
    let current = || Context::current().span().span_context().span_id();
    let api = Upstream::builder("api").skip_waits().spans().build().unwrap();

    // The span that each attempt found itself in, or was sent with.
    let mut seen = Vec::new();
    let fail_once = |number| if number == 1 { Err(Failure::transient("down")) } else { Ok(()) };
    {
        let _within = job.clone().attach();
        call(&Upstream::builder("untraced").skip_waits().build().unwrap(), 1);
        let operation = |attempt: teimoso::Attempt<'_>| {
            seen.push(current().to_string());
            fail_once(attempt.number())
        };
        api.idempotent().run_blocking(operation).unwrap();
    }
    let (tell, told) = mpsc::channel();
    let operation = async |attempt: teimoso::Attempt<'_>| {
        tokio::task::yield_now().await;
        tell.send(current().to_string()).unwrap();
        fail_once(attempt.number())
    };
    api.idempotent().run(operation).with_context(job.clone()).await.unwrap();
    seen.extend(told.try_iter());

    let mock = teimoso_mock::Mock::start("503,200").unwrap();
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
    let service = teimoso::tower::Layer::new(api).layer(client.build_http());
    let request = http::Request::get(mock.url()).body(String::new()).unwrap();
    service.oneshot(request).with_context(job.clone()).await.unwrap();
    seen.extend(
        mock.requests().iter().map(|sent| sent.header("traceparent").unwrap()[36..52].to_owned()),
    );

    let spans: Vec<_> = ended.try_iter().collect();
    let ids: Vec<_> = spans.iter().map(|span| span.span_context.span_id().to_string()).collect();
    assert_eq!(ids, seen);
    let story: Vec<_> =
        spans.iter().map(|span| (&*span.name, span.status == Status::Unset)).collect();
    assert_eq!(story, ["api", "api", "GET"].map(|name| [(name, false), (name, true)]).concat());
    assert!(spans.iter().all(|span| span.parent_span_id == job.span().span_context().span_id()));
}
