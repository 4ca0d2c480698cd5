//! Durations, sizes, rates, shares, counts and addresses. The input is one value.

use teimoso_input::{Scalar, units::*};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Some(value) = read(duration, text) {
        assert!(value.as_secs() <= 365 * 86_400);
        let shown = duration(&show_duration(value)).unwrap();
        assert!(shown.abs_diff(value).as_micros() <= 1, "{value:?} is shown as {shown:?}");
        // Only a bare number is a size too, and a duration never is one.
        assert!(number(text).is_err());
        if let Ok(twice) = duration(&format!("{text} {text}")) {
            assert!(twice.abs_diff(2 * value).as_micros() <= 1);
        }
    }
    if let Some(bytes) = read(size, text) {
        assert!(bytes <= 1 << 40);
        assert_eq!(size(&show_size(bytes)), Ok(bytes));
    }
    if let Some(value) = read(number, text) {
        assert!(value.is_finite() && value.is_sign_positive());
        assert_eq!(share(&format!("{text}%")), Ok(value / 100.0));
        assert_eq!(number(&text.replace(',', ".")), Ok(value));
        // An underscore is only there for the eye.
        assert_eq!(number(&text.replace('_', "")), Ok(value));
    }
    if let Some(count) = read(u32::parse, text) {
        assert_eq!(number(text), Ok(count.into()));
        assert_eq!(size(text), Ok(count.into()));
    }
    if let Some(value) = read(rate, text) {
        assert!(value.is_finite() && value > 0.0);
    }
    if let Some(value) = read(address, text) {
        assert_eq!(address(&value.to_string()), Ok(value));
        assert!(value.ip().is_loopback() || text.contains(['.', '[']), "nobody named that address");
    }
}

/// Space around a value and its letter case mean nothing, and an error has a remedy on one line.
fn read<T: PartialEq + std::fmt::Debug>(
    parse: fn(&str) -> Result<T, String>,
    text: &str,
) -> Option<T> {
    let value = parse(text)
        .inspect_err(|error| assert!(error.contains("; write") && !error.contains('\n'), "{error}"))
        .ok();
    assert_eq!(parse(&format!(" {}\t", text.to_ascii_uppercase())).ok(), value);
    value
}
