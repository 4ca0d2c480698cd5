//! Bodies that are far larger, alone or together, than the memory that the gateway may use.

use std::time::Duration;

use teimoso_mock::Mock;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    caller::{Caller, Reply, get, keyed_post, successes},
    gateway::{Gateway, upstream},
    settle,
    sheet::Sheet,
};

/// The default `replay_memory`, and 64 MiB for all else.
const MIB: f64 = 256.0 + 64.0;
/// The default `max_replay_body`: the largest that the gateway tries to keep.
const EACH: u64 = 8 << 20;
const SETTINGS: &str = "timeout.attempt = '2m'";

pub async fn run(sheet: &mut Sheet, huge: u64, crowd: u64) {
    one_huge(sheet, huge).await;
    many_large(sheet, crowd).await;
}

async fn one_huge(sheet: &mut Sheet, size: u64) {
    sheet.title(&format!("{} MiB up, with a length and chunked, then down", size >> 20));
    let mock = Mock::start(&format!("201,201,200:size={size}")).unwrap();
    let gateway = Gateway::start(&upstream("api", &mock, SETTINGS));
    let mut caller = Caller::new(gateway.address);
    let mut replies = Vec::new();
    for chunked in [false, true] {
        let mut request = keyed_post(&format!("/api/{chunked}"), size);
        request.body_mut().chunked = chunked;
        replies.push(caller.call(request).await);
    }
    let download = caller.call(get("/api")).await;
    sheet.exactly("bytes at the mock", mock.counts().body_bytes, 2 * size);
    sheet.exactly("bytes at the caller", download.as_ref().map_or(0, |reply| reply.length), size);
    replies.push(download);
    sheet.exactly("served", successes(&replies), 3);
    sheet.at_most("peak MiB", gateway.peak_mib(), MIB);
    drop((mock, caller));
    gateway.finish(sheet).await;
}

/// In waves, since memory that one wave frees may be of no use to the next.
async fn many_large(sheet: &mut Sheet, calls: u64) {
    const WAVES: u64 = 3;
    sheet.title(&format!("{calls} calls at once with 8 MiB each way, {WAVES} times"));
    let mock = Mock::start(&format!("201:hold:size={EACH}")).unwrap();
    let gateway = Gateway::start(&upstream("api", &mock, SETTINGS));
    let mut replies = Vec::new();
    for wave in 0..WAVES {
        let call = |number: u64| {
            let mut request = keyed_post(&format!("/api/{wave}/{number}"), EACH);
            request.body_mut().chunked = number % WAVES < wave;
            let mut caller = Caller::new(gateway.address);
            async move {
                let response = caller.send(request).await?;
                // Every buffer between the mock and this caller fills up meanwhile.
                sleep(Duration::from_secs(1)).await;
                Some(Reply::read(response).await)
            }
        };
        let crowd: JoinSet<_> = (0..calls).map(call).collect();
        settle(async || mock.counts().waiting == calls).await;
        mock.release();
        replies.extend(crowd.join_all().await);
    }
    let received = replies.iter().flatten().map(|reply| reply.length).sum();
    sheet.exactly("at the mock at once", mock.counts().peak_waiting, calls);
    sheet.exactly("bytes at the mock", mock.counts().body_bytes, WAVES * calls * EACH);
    sheet.exactly("bytes at the callers", received, WAVES * calls * EACH);
    sheet.at_most("peak MiB", gateway.peak_mib(), MIB);
    drop(mock);
    gateway.finish(sheet).await;
}
