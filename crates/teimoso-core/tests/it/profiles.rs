//! Each provider's signals, through the rules that every HTTP driver uses.

use std::time::Duration;

use teimoso_core::{
    Class, Effect, Engine, Retryable, Safety,
    http::{Identities, needs_body},
    policy::{BUILT_IN_PROFILES, Policy, Profiles},
};

use crate::provider::*;

const GEMINI: &str = "generativelanguage.googleapis.com";

#[test]
fn a_host_selects_its_profile_and_its_sdks_timeout() {
    for (host, profile, attempt) in [
        ("api.stripe.com", "stripe", 80),
        ("API.Stripe.com.", "stripe", 80),
        ("meter-events.stripe.com", "stripe", 80),
        ("api.openai.com", "openai", 600),
        ("api.anthropic.com", "anthropic", 600),
        ("api.github.com", "github", 15),
        ("api-m.sandbox.paypal.com", "paypal", 60),
        ("checkout-test.adyen.com", "adyen", 30),
        ("17a0-shop-checkout-live.adyenpayments.com", "adyen", 30),
        ("api.mercadopago.com", "mercadopago", 60),
        ("eu.api.openai.com", "openai", 600),
        ("shop.openai.azure.com", "azure-openai", 600),
        ("generativelanguage.googleapis.com", "gemini", 600),
        ("europe-west4-aiplatform.googleapis.com", "gemini", 600),
        ("europe-west4-aiplatform.mtls.googleapis.com", "gemini", 600),
        ("slack.com", "slack", 30),
        ("hooks.slack.com", "none", 10),
        ("management-live.adyen.com", "none", 10),
        ("api.stripe.com.example.com", "none", 10),
    ] {
        let policy = at(host).0;
        let found = (policy.profile_name(), policy.timeout.attempt.as_secs());
        assert_eq!(found, (profile, attempt), "{host}");
    }
}

#[test]
fn a_key_is_generated_only_where_every_write_honours_one() {
    for (host, header) in [
        ("api.stripe.com", "idempotency-key"),
        ("checkout-test.adyen.com", "idempotency-key"),
        ("api.mercadopago.com", "x-idempotency-key"),
    ] {
        let (request, headers) = at(host).post("/v1/payments", &[]);
        assert_eq!((request.safety, headers[header].len()), (Safety::Keyed, 36), "{host}");
    }
    let paypal = |headers| at("api-m.paypal.com").post("/v2/checkout/orders", headers).0.safety;
    assert_eq!(paypal(&[("idempotency-key", "k")]), Safety::Write);
    assert_eq!(paypal(&[("paypal-request-id", "k")]), Safety::Keyed);
    for host in ["api.openai.com", "api.anthropic.com", "api.github.com"] {
        assert_eq!(at(host).post("/v1/files", &[("idempotency-key", "k")]).0.safety, Safety::Write);
    }
}

#[test]
fn stripe_overrules_the_status_and_a_stored_500_stays_unknown() {
    let stripe = at("api.stripe.com");
    assert!(stripe.retries(400, &[("stripe-should-retry", "true")]));
    assert!(stripe.retries(500, &[]) && stripe.retries(409, &[]));
    assert!(!stripe.retries(500, &[("stripe-should-retry", "false")]));
    assert_eq!(
        stripe.answer(400, &[("stripe-should-retry", "true")], "").effect,
        Effect::TurnedAway
    );
    let replayed = |status| stripe.answer(status, &[("idempotent-replayed", "true")], "").effect;
    assert_eq!((replayed(500), replayed(403)), (Effect::MaybeApplied, Effect::Settled));
    assert_eq!(stripe.answer(429, &[], "").effect, Effect::NotApplied);
}

#[test]
fn only_generation_is_idempotent_at_an_llm_api() {
    for (host, path, safety) in [
        ("api.openai.com", "/v1/chat/completions", Safety::Idempotent),
        ("api.openai.com", "/v1/responses", Safety::Idempotent),
        ("api.openai.com", "/v1/embeddings", Safety::Idempotent),
        ("api.openai.com", "/v1/batches", Safety::Write),
        ("api.openai.com", "/v1/threads/t1/messages", Safety::Write),
        ("shop.openai.azure.com", "/openai/deployments/gpt/chat/completions", Safety::Idempotent),
        ("shop.openai.azure.com", "/openai/v1/responses", Safety::Idempotent),
        ("shop.openai.azure.com", "/openai/responses", Safety::Idempotent),
        ("shop.openai.azure.com", "/openai/batches", Safety::Write),
        (GEMINI, "/v1beta/models/flash:streamGenerateContent", Safety::Idempotent),
        (GEMINI, "/v1beta/models/flash:batchGenerateContent", Safety::Write),
        (GEMINI, "/v1beta/cachedContents", Safety::Write),
        (
            GEMINI,
            "/v1/projects/p/locations/l/endpoints/openapi/chat/completions",
            Safety::Idempotent,
        ),
        (GEMINI, "/v1/publishers/google/models/text-embedding-005:predict", Safety::Idempotent),
        (GEMINI, "/v1/projects/p/locations/l/endpoints/7:predict", Safety::Write),
        ("api.anthropic.com", "/v1/messages", Safety::Idempotent),
        ("api.anthropic.com", "/v1/messages/batches", Safety::Write),
    ] {
        assert_eq!(at(host).post(path, &[]).0.safety, safety, "{host}{path}");
    }
}

#[test]
fn openai_and_anthropic_are_retried_as_their_sdks_retry_them() {
    for llm in [at("api.openai.com"), at("api.anthropic.com")] {
        assert!([408, 409, 429, 500, 529].into_iter().all(|status| llm.retries(status, &[])));
        assert!(llm.retries(400, &[("x-should-retry", "true")]) && !llm.retries(400, &[]));
        assert!(!llm.retries(500, &[("x-should-retry", "false")]));
        assert_eq!(llm.wait(429, &[("retry-after", "2"), ("retry-after-ms", "1500")]), Some(1.5));
        assert_eq!(llm.wait(429, &[("retry-after", "2"), ("retry-after-ms", "soon")]), Some(2.0));
        assert_eq!(llm.0.retry.cap, Duration::from_secs(120));
        assert!(llm.0.timeout.idle >= Duration::from_secs(300));
    }
    let reset = |left| {
        let headers =
            [("x-ratelimit-remaining-tokens", left), ("x-ratelimit-reset-tokens", "6m0s")];
        at("api.openai.com").wait(429, &headers)
    };
    assert_eq!((reset("0"), reset("12")), (Some(360.0), None));
}

#[test]
fn a_spent_quota_is_permanent() {
    for (host, code, spent) in [
        ("api.openai.com", "insufficient_quota", true),
        ("api.openai.com", "billing_not_active", true),
        ("api.openai.com", "credit_balance_exhausted", true),
        ("api.openai.com", "project_spend_limit_exceeded", true),
        ("api.openai.com", "organization_usage_limit_exceeded", true),
        ("api.openai.com", "rate_limit_exceeded", false),
        ("api.anthropic.com", "enforced_spend_limit_reached", true),
        ("api.anthropic.com", "rate_limit_error", false),
        ("api.example.com", "insufficient_quota", false),
    ] {
        let verdict = at(host).answer(429, &[], format!(r#"{{"error": {{"code": "{code}"}}}}"#));
        let expected = if spent {
            (Class::Permanent, Retryable::No)
        } else {
            (Class::Throttled, Retryable::Yes)
        };
        assert_eq!((verdict.class, verdict.retryable), expected, "{host} {code}");
    }
}

#[test]
fn a_spent_quota_is_seen_through_compression() {
    // One `insufficient_quota` error, as Node's zlib and the zstd command compress it.
    let bodies = [
        (
            "gzip",
            "1f8b0800000000000003ab564a2d2aca2f52b2aa56ca4d2d2e4e4c4f55b2522a2ccd2f4954209a54d251\
                  2aa92c0069cccc2b2e4d4bcb4cce4ccd2b8987c925e7a7e090abad050072317e287f000000",
        ),
        (
            "deflate",
            "789cab564a2d2aca2f52b2aa56ca4d2d2e4e4c4f55b2522a2ccd2f4954209a54d2512aa92c0069cc\
                     cc2b2e4d4bcb4cce4ccd2b8987c925e7a7e090abad050097042ec9",
        ),
        (
            "br",
            "1b7e00608dd315f32384750f6173a9ca7211f15d0e7f327558fa3ce0a246b6e0bc0d37c043165fda69c6ab\
                2c4b7e70ffbc0a22ab0dcec20c919ea307",
        ),
        (
            "zstd",
            "28b52ffd0468f5010072430c11b0eb24bbab6611146bb13d4c615241924f311626a2255db2c63896f679\
                  55af3d1c8cc66e3daf6730a6e830dfdcad87010300a08e3fdfb640650ce31bed0c",
        ),
    ];
    let openai = at("api.openai.com");
    for (encoding, hex) in bodies {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let body: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        let class = |body: &[u8]| openai.answer(429, &[("content-encoding", encoding)], body).class;
        assert_eq!(class(&body), Class::Permanent, "{encoding}");
        assert_eq!(class(&body[..12]), Class::Throttled, "{encoding}, cut");
        assert_eq!(openai.answer(429, &[], &body).class, Class::Throttled, "{encoding}, unnamed");
    }
}

#[test]
fn a_brotli_body_that_asks_for_a_gibibyte_is_not_decoded() {
    let body = b"\x11\x1e\x22\x00\x02insufficient_quota\x03";
    let verdict = at("api.openai.com").answer(429, &[("content-encoding", "br")], body);
    assert_eq!(verdict.class, Class::Throttled);
}

#[test]
fn github_rate_limits_are_told_from_other_403s() {
    let github = at("api.github.com");
    let limit = |left| {
        let date = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");
        [date, ("x-ratelimit-reset", "1700000020"), ("x-ratelimit-remaining", left)]
    };
    for status in [403, 429] {
        assert!(github.retries(status, &limit("0")));
        assert_eq!(github.wait(status, &limit("0")), Some(20.0));
        assert_eq!(
            github.wait(status, &[&limit("0")[..], &[("retry-after", "7")]].concat()),
            Some(7.0)
        );
        let secondary =
            github.answer(status, &limit("41"), "You have exceeded a secondary rate limit.");
        assert_eq!(
            (secondary.class, secondary.hint),
            (Class::Throttled, Some(Duration::from_secs(60)))
        );
    }
    let forbidden = github.answer(403, &limit("41"), "Resource not accessible by integration");
    assert_eq!((forbidden.class, forbidden.retryable), (Class::Permanent, Retryable::No));
}

#[test]
fn adyen_marks_what_is_transient_and_its_422_may_mean_still_running() {
    let adyen = at("checkout-test.adyen.com");
    assert!(adyen.retries(422, &[("transient-error", "true")]) && !adyen.retries(422, &[]));
    assert!(!adyen.retries(500, &[("transient-error", "false")]));
    let own = |headers| adyen.answer(503, headers, r#"{"errorCode": "703"}"#).retryable;
    assert_eq!(
        [own(&[]), own(&[("transient-error", "true")])],
        [Retryable::Forbidden, Retryable::Yes]
    );
    assert_eq!(adyen.answer(503, &[], "<html>").retryable, Retryable::Yes);
    let running = r#"{"errorCode": "704", "message": "request already processed or in progress"}"#;
    for status in [409, 422] {
        let verdict = adyen.answer(status, &[], running);
        assert_eq!((verdict.retryable, verdict.effect), (Retryable::Yes, Effect::KeyInUse));
    }
    assert_eq!(adyen.answer(422, &[], r#"{"errorCode": "101"}"#).effect, Effect::TurnedAway);
}

#[test]
fn mercado_pago_retries_423_and_424_and_a_locked_key_may_still_be_running() {
    let provider = at("api.mercadopago.com");
    for (status, effect) in [(423, Effect::KeyInUse), (424, Effect::TurnedAway)] {
        let verdict = provider.answer(status, &[], "");
        assert_eq!(
            (verdict.class, verdict.retryable, verdict.effect),
            (Class::Throttled, Retryable::Yes, effect)
        );
        assert!(!at("api.example.com").retries(status, &[]));
    }
}

#[test]
fn a_body_is_read_only_where_a_profile_has_words_to_look_for() {
    let rejections: Vec<_> = (400..500).collect();
    for (host, statuses) in [
        ("api.example.com", &[][..]),
        ("api.stripe.com", &rejections),
        ("api.openai.com", &[429]),
        ("checkout-test.adyen.com", &(400..600).collect::<Vec<_>>()),
        ("api.github.com", &[403]),
    ] {
        let policy = at(host).0;
        let read = (100..600).filter(|&it| needs_body(it.try_into().unwrap(), &policy));
        assert_eq!(read.collect::<Vec<u16>>(), statuses, "{host}");
    }
}

#[test]
fn providers_words_for_a_key_in_use_are_never_a_rejection() {
    let (paypal, pago) = ("api-m.paypal.com", "api.mercadopago.com");
    for (host, status, body, retryable) in [
        ("api.stripe.com", 400, r#"{"error": {"type": "idempotency_error"}}"#, Retryable::No),
        (paypal, 400, r#"{"name": "DUPLICATE_REQUEST_ID"}"#, Retryable::No),
        (paypal, 422, r#"{"issue": "PAYPAL_REQUEST_ID_PREVIOUSLY_USED"}"#, Retryable::No),
        (paypal, 422, r#"{"details": [{"issue": "DUPLICATE_REQUEST_ID"}]}"#, Retryable::No),
        (
            paypal,
            422,
            r#"{"details": [{"issue": "ORDER_COMPLETION_IN_PROGRESS"}]}"#,
            Retryable::Yes,
        ),
        (pago, 409, r#"{"errors": [{"code": "resource_locked"}]}"#, Retryable::Yes),
        (pago, 404, r#"{"cause": [{"code": 2032}]}"#, Retryable::No),
        (pago, 422, r#"{"cause": [{"code": 2001}]}"#, Retryable::No),
        (
            pago,
            400,
            r#"{"message": "Already posted the same request in the last minute."}"#,
            Retryable::No,
        ),
    ] {
        let verdict = at(host).answer(status, &[], body);
        assert_eq!((verdict.effect, verdict.retryable), (Effect::KeyInUse, retryable), "{body}");
    }
    assert_eq!(
        at(pago).answer(400, &[], r#"{"cause": [{"code": 20010}]}"#).effect,
        Effect::TurnedAway
    );
}

#[test]
fn only_stripe_has_a_404_that_is_proof_and_its_400_is_proof_only_as_a_replay() {
    let invalid = r#"{"error": {"type": "invalid_request_error"}}"#;
    let effect = |headers| at("api.stripe.com").answer(400, headers, invalid).effect;
    assert_eq!(effect(&[]), Effect::TurnedAway);
    assert_eq!(effect(&[("idempotent-replayed", "true")]), Effect::Settled);
    assert_eq!(at("api.stripe.com").answer(404, &[], invalid).effect, Effect::Settled);
    let v2 = at("api.stripe.com").answer_at("/v2/core/accounts", 404, &[], invalid);
    assert_eq!(v2.effect, Effect::TurnedAway);
    assert_eq!(at("api.stripe.com").answer(404, &[], "<html>").effect, Effect::TurnedAway);
    assert_eq!(at("api-m.paypal.com").answer(404, &[], invalid).effect, Effect::TurnedAway);
    let limited = at("api.stripe.com").answer(400, &[], r#"{"error": {"code": "rate_limit"}}"#);
    assert_eq!(limited.effect, Effect::TurnedAway);
}

#[test]
fn mercado_pago_honours_keys_on_some_paths_and_its_orders_api_rejects_with_409() {
    let provider = at("api.mercadopago.com");
    assert_eq!(provider.post("/preapproval", &[]).0.safety, Safety::Write);
    assert_eq!(provider.post("/v1/payments/7/refunds", &[]).0.safety, Safety::Keyed);
    let chosen = configured("idempotency.keys = 'generate'", "api.mercadopago.com");
    assert_eq!(chosen.post("/preapproval", &[]).0.safety, Safety::Keyed);

    for (code, effect) in [
        ("cannot_refund_order", Effect::TurnedAway),
        ("idempotency_key_already_used", Effect::KeyInUse),
    ] {
        let body = format!(r#"{{"errors": [{{"code": "{code}"}}]}}"#);
        let verdict = provider.answer_at("/v1/orders/7/refund", 409, &[], body);
        assert_eq!((verdict.effect, verdict.retryable), (effect, Retryable::No));
    }
}

#[test]
fn adyens_905_is_the_requests_fault_unless_it_is_marked_transient() {
    let (adyen, body) = (at("checkout-test.adyen.com"), r#"{"status": 500, "errorCode": "905_1"}"#);
    let verdict = adyen.answer(500, &[], body);
    assert_eq!(
        (verdict.class, verdict.retryable, verdict.effect),
        (Class::Permanent, Retryable::No, Effect::TurnedAway)
    );
    assert_eq!(adyen.answer(500, &[("transient-error", "true")], body).retryable, Retryable::Yes);
    assert_eq!(adyen.answer(500, &[], r#"{"errorCode": "903"}"#).effect, Effect::MaybeApplied);
}

#[test]
fn each_built_in_profile_works_the_same_when_a_user_writes_it() {
    assert_eq!(Profiles::default().all().count(), BUILT_IN_PROFILES.len());
    for (name, text) in BUILT_IN_PROFILES {
        let choice = format!("profile = '{name}'\n");
        let (built_in, own) = (configured(&choice, ""), configured(&(choice + text), ""));
        assert_eq!(built_in.0, own.0, "{name}");
    }
}

#[test]
fn every_llm_profile_allows_many_calls_in_flight_and_holds_streams() {
    for host in ["api.openai.com", "api.anthropic.com", "shop.openai.azure.com", GEMINI] {
        let policy = at(host).0;
        assert_eq!((policy.max_in_flight, policy.timeout.hold.as_secs()), (Some(10_000), 10));
    }
}

#[test]
fn a_response_that_joins_a_conversation_is_a_write() {
    for (body, safety) in [
        (r#"{"input": "a conversation", "metadata": {"conversation": "c"}}"#, Safety::Idempotent),
        (r#"{"conversation": null}"#, Safety::Idempotent),
        (r#"{"conversation": "conv_1"}"#, Safety::Write),
        (r#"{"\u0063onversation": {"id": "conv_1"}}"#, Safety::Write),
        (r#"{"input": "cut sho"#, Safety::Write),
    ] {
        for host in ["api.openai.com", "shop.openai.azure.com"] {
            assert_eq!(
                at(host).request("POST", "/v1/responses", &[], body).0.safety,
                safety,
                "{body}"
            );
        }
    }
}

#[test]
fn a_generation_whose_tools_can_act_on_other_services_is_a_write() {
    let gemini = ("generativelanguage.googleapis.com", "/v1beta/models/m:generateContent");
    for ((host, path), with, without) in [
        (
            ("api.openai.com", "/v1/responses"),
            r#"{"tools": [{}, {"type": "mcp"}]}"#,
            r#"{"tools": [{"type": "function"}]}"#,
        ),
        (
            ("api.anthropic.com", "/v1/messages"),
            r#"{"mcp_servers": [ {"url": "u"} ]}"#,
            r#"{"text": "\"mcp_servers\":[{"}"#,
        ),
        (
            ("api.openai.com", "/v1/responses"),
            r#"{"input": [{"tools": [{"type": "mcp"}]}]}"#,
            r#"{"input": [{}]}"#,
        ),
        (
            ("shop.services.ai.azure.com", "/api/projects/p/openai/v1/responses"),
            r#"{"agent_reference": {}}"#,
            "{}",
        ),
        (
            ("api.openai.com", "/v1/responses"),
            r#"{"input": [{"tools": {"add": [{"definition": {"type": "mcp"}}]}}]}"#,
            r#"{"input": [{"tools": {"add": [{"definition": {"type": "function"}}]}}]}"#,
        ),
        (
            ("api.anthropic.com", "/v1/messages"),
            r#"{"thread": {"previous_message_id": "m"}}"#,
            r#"{"thread": {"previous_message_id": null}, "diagnostics": {"previous_message_id": "m"}}"#,
        ),
        (("api.openai.com", "/v1/responses"), r#"{"prompt": {"id": "p"}}"#, r#"{"prompt": null}"#),
        (
            ("api.openai.com", "/v1/responses"),
            r#"{"input": [{"tools": [{"container": {"network_policy": {"type": "allowlist"}}}]}]}"#,
            r#"{"tools": [{"container": {"network_policy": {"type": "disabled"}}}]}"#,
        ),
        (
            ("api.openai.com", "/v1/responses"),
            r#"{"tools": [{"container": "cntr_1"}]}"#,
            r#"{"tools": [{"container": {"type": "auto"}}]}"#,
        ),
        (
            ("shop.services.ai.azure.com", "/api/projects/p/openai/v1/responses"),
            r#"{"tools": [{"type": "a2a_preview"}]}"#,
            r#"{"tools": [{"type": "function"}]}"#,
        ),
        (
            ("shop.services.ai.azure.com", "/api/projects/p/openai/v1/responses"),
            r#"{"tools": [{"type": "github_copilot_toolset_preview"}]}"#,
            r#"{"input": "\"type\":\"github_copilot_toolset_preview\""}"#,
        ),
        (("api.anthropic.com", "/v1/messages"), r#"{"container": "c"}"#, r#"{"container": null}"#),
        (gemini, r#"{"tools": [{"mcpServers": [{}]}]}"#, r#"{"tools": []}"#),
    ] {
        let safety = |body| at(host).request("POST", path, &[], body).0.safety;
        assert_eq!([safety(with), safety(without)], [Safety::Write, Safety::Idempotent], "{host}");
    }
    let agent = "/api/projects/p/agents/a/endpoint/protocols/openai/v1/responses";
    let (request, _) = at("shop.services.ai.azure.com").request("POST", agent, &[], "{}");
    assert_eq!(request.safety, Safety::Write);
}

#[test]
fn a_key_earns_no_resend_where_the_provider_promises_nothing() {
    let (paypal, mercadopago) =
        (("api-m.paypal.com", "paypal-request-id"), ("api.mercadopago.com", "x-idempotency-key"));
    for ((host, header), path, safety) in [
        (paypal, "/v2/checkout/orders", Safety::Keyed),
        (paypal, "/v3/vault/payment-tokens", Safety::Keyed),
        (paypal, "/v1/payments/payment", Safety::Write),
        (paypal, "/v2/invoicing/invoices", Safety::Write),
        (paypal, "/v1/payments/authorization/A1/capture", Safety::Write),
        (paypal, "/v1/billing/subscriptions", Safety::Keyed),
        (paypal, "/v1/billing/subscriptions/S1/capture", Safety::Keyed),
        (paypal, "/v1/billing/subscriptions/S1/revise", Safety::Write),
        (paypal, "/v1/payments/billing-agreements/A1/bill-balance", Safety::Write),
        (paypal, "/v2/checkout/orders/O1/track", Safety::Write),
        (mercadopago, "/v1/advanced_payments", Safety::Keyed),
        (mercadopago, "/v1/advanced_payments/7/refunds", Safety::Write),
        (mercadopago, "/point/integration-api/devices/D1/payment-intents", Safety::Write),
    ] {
        assert_eq!(at(host).request("POST", path, &[(header, "k")], "").0.safety, safety, "{path}");
    }
    let (patch, _) =
        at(paypal.0).request("PATCH", "/v2/checkout/orders/O1", &[(paypal.1, "k")], "");
    assert_eq!(patch.safety, Safety::Write);
    let (put, _) = at(paypal.0).request("PUT", "/v2/invoicing/invoices/I1", &[], "");
    assert_eq!(put.safety, Safety::Write);
    for (method, path) in [("PUT", "/v1/payments/7"), ("DELETE", "/instore/qr/seller/1/orders")] {
        assert_eq!(at(mercadopago.0).request(method, path, &[], "").0.safety, Safety::Write);
    }
    let (patch, _) = at("checkout-test.adyen.com").request("PATCH", "/v71/sessions/S1", &[], "");
    assert_eq!(patch.safety, Safety::Write);
}

#[test]
fn a_users_list_of_statuses_stands_over_a_providers_conflict() {
    for (host, status) in
        [("api.openai.com", 409), ("api.mercadopago.com", 423), ("api.mercadopago.com", 424)]
    {
        let verdict = configured("retry.statuses = [503]", host).answer(status, &[], "");
        assert_eq!(
            (verdict.class, verdict.retryable),
            (Class::Throttled, Retryable::No),
            "{status}"
        );
    }
}

#[test]
fn an_error_before_the_first_token_is_judged_as_its_status_would_be() {
    let (openai, anthropic, azure) = ("api.openai.com", "api.anthropic.com", "a.openai.azure.com");
    let start = "event: message_start\ndata: {}\n\nevent: ping\ndata: {}\n\n";
    let claude =
        |kind| format!("{start}event: error\ndata: {{\"error\": {{\"type\": \"{kind}\"}}}}\n\n");
    let role = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
    let bare_role = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n";
    let token = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
    let filter = "data: {\"choices\":[],\"prompt_filter_results\":[{}]}\n\n";
    let chat = |kind| format!("data: {{\"error\": {{\"type\": \"{kind}\"}}}}\n\n");
    let failed = |error| {
        format!(
            "event: response.created\ndata: {{}}\n\nevent: response.failed\ndata: {{\"response\": {{\"error\": {error}}}}}\n\n"
        )
    };
    for (host, stream, class) in [
        (anthropic, claude("overloaded_error"), Class::Failure),
        (anthropic, claude("rate_limit_error"), Class::Throttled),
        (anthropic, claude("invalid_request_error"), Class::Permanent),
        (anthropic, start.to_owned(), Class::Success),
        (openai, role.to_owned() + &chat("server_error"), Class::Failure),
        (openai, [role, token, &chat("server_error")].concat(), Class::Success),
        (openai, chat("invalid_request_error"), Class::Permanent),
        (openai, failed(r#"{"code": "server_error"}"#), Class::Failure),
        (openai, failed(r#"{"code": "rate_limit_exceeded"}"#), Class::Throttled),
        (openai, failed(r#"{"code": "invalid_prompt"}"#), Class::Permanent),
        (azure, failed("null"), Class::Failure),
        (azure, [filter, role, &chat("too_many_requests")].concat(), Class::Throttled),
        (azure, [filter, bare_role, &chat("server_error")].concat(), Class::Failure),
        (GEMINI, "{\n  \"error\": {\n    \"code\": 503\n  }\n}\n".to_owned(), Class::Failure),
        (GEMINI, "data: {\"candidates\": []}\r\n\r\n".to_owned(), Class::Success),
    ] {
        assert_eq!(at(host).answer(200, &[EVENTS], &stream).class, class, "{host}: {stream}");
    }
}

#[test]
fn gemini_gives_its_wait_in_the_body_and_a_daily_quota_is_permanent() {
    let verdict = |quota| {
        let details =
            format!(r#"[{{"violations": [{{"quotaId": "{quota}"}}]}}, {{"retryDelay": "7.5s"}}]"#);
        at(GEMINI).answer(
            429,
            &[],
            format!(r#"{{"error": {{"code": 429, "details": {details}}}}}"#),
        )
    };
    let minute = verdict("GenerateRequestsPerMinutePerProjectPerModel");
    assert_eq!(
        (minute.retryable, minute.hint),
        (Retryable::Yes, Some(Duration::from_millis(7500)))
    );
    assert_eq!(verdict("GenerateRequestsPerDayPerProjectPerModel").class, Class::Permanent);
    let daily = r#"{"error": {"details": [{"metadata": {"quota_limit": "RequestsPerDay"}}]}}"#;
    assert_eq!(at(GEMINI).answer(429, &[], daily).class, Class::Permanent);
}

#[test]
fn slack_reports_errors_in_a_200_and_only_its_rate_limit_did_nothing() {
    let slack = at("slack.com");
    for (body, class, effect) in [
        (r#"{"ok": true, "message": {"error": "ratelimited"}}"#, Class::Success, Effect::Settled),
        (r#"{"ok": false, "error": "ratelimited"}"#, Class::Throttled, Effect::NotApplied),
        (r#"{"ok": false, "error": "internal_error"}"#, Class::Failure, Effect::MaybeApplied),
        (r#"{"ok": false, "error": "partial_failure"}"#, Class::Permanent, Effect::MaybeApplied),
        (r#"{"ok": false, "error": "channel_not_found"}"#, Class::Permanent, Effect::TurnedAway),
    ] {
        let verdict = slack.answer_at("/api/chat.postMessage", 200, &[], body);
        assert_eq!((verdict.class, verdict.effect), (class, effect), "{body}");
    }
    assert_eq!(slack.answer(429, &[], "").effect, Effect::NotApplied);
    let safety = |method, path| slack.request(method, path, &[], "").0.safety;
    assert_eq!(safety("POST", "/api/conversations.history"), Safety::Idempotent);
    assert_eq!(safety("GET", "/api/chat.postMessage"), Safety::Write);
}

#[test]
fn githubs_graphql_limit_comes_in_a_200() {
    let github = at("api.github.com");
    let limited = r#""errors": [{"type": "NOT_FOUND"}, {"type": "RATE_LIMITED"}]"#;
    let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1767225620")];
    for (body, effect) in [
        (format!("{{{limited}}}"), Effect::NotApplied),
        (format!(r#"{{"data": {{"a": 1}}, {limited}}}"#), Effect::MaybeApplied),
    ] {
        let verdict = github.answer_at("/graphql", 200, &spent, &body);
        let expected = (Class::Throttled, effect, Some(Duration::from_secs(20)));
        assert_eq!((verdict.class, verdict.effect, verdict.hint), expected);
        assert_eq!(github.answer_at("/repos/a/b", 200, &spent, &body).class, Class::Success);
    }
    assert_eq!(github.answer_at("/graphql", 200, &spent, r#"{"data": {}}"#).class, Class::Success);
}

#[test]
fn githubs_graphql_server_error_comes_in_a_200() {
    let body = r#"{"errors": [{"message": "Something went wrong while executing your query."}]}"#;
    let verdict = at("api.github.com").answer_at("/graphql", 200, &[], body);
    assert_eq!((verdict.retryable, verdict.effect), (Retryable::Yes, Effect::MaybeApplied));
}

#[test]
fn each_of_githubs_resources_cools_down_by_itself() {
    let github = configured("rate_limit.cooldown = true", "api.github.com");
    let (identities, engine) = (Identities::default(), Engine::new("", Policy::default(), 0));
    let of = |path| {
        identities.of(&map(&[("authorization", "a")]), github.0.for_request("GET", path), &engine)
    };
    let apart = ["/user", "/search/issues", "/search/code", "/graphql"].map(of);
    assert_eq!(std::collections::HashSet::from(apart).len(), 4);
    assert_eq!((of("/repos/a/search/issues"), of("/search/users")), (apart[0], apart[1]));
}
