//! The mock's scripts and latencies. The input is a script.

use teimoso_mock::{Latency, Script, Step};

/// All that a script holds.
fn meaning(text: &str) -> Option<String> {
    text.parse::<Script>().ok().map(|script| format!("{script:?}"))
}

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let read = meaning(text);
    assert_eq!(meaning(&format!(" {text}\n")), read);
    if text.parse::<Latency>().is_ok() && !text.contains(',') {
        assert!(meaning(&format!("200:delay={text}")).is_some());
    }
    if let Err(error) = text.parse::<Script>() {
        let error = error.to_string();
        assert!(error.starts_with("step ") || error.contains("closing"), "{error}");
        return;
    }
    let steps = text.trim().strip_suffix(',').unwrap_or(text);
    assert_eq!(meaning(steps), read);
    // A step that follows is never taken for part of the one before.
    let longer = meaning(&format!("{steps},599")).unwrap();
    assert!(longer.ends_with(&format!("last: {:?} }}", "599".parse::<Step>().unwrap())));
    if !steps.contains(',') {
        assert_eq!(Some(format!("{:?}", Script::from(steps.parse::<Step>().unwrap()))), read);
    }
}
