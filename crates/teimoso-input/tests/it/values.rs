use std::{fmt::Debug, time::Duration};

use teimoso_input::{Scalar, choose, method, units::*};

/// `read` holds texts with their values, and `refused` texts with a part of their errors.
#[track_caller]
fn table<T: Debug + PartialEq>(
    parse: impl Fn(&str) -> Result<T, String>,
    read: &[(&str, T)],
    refused: &[(&str, &str)],
) {
    for (text, value) in read {
        assert_eq!(parse(text).as_ref(), Ok(value), "{text:?}");
    }
    for (text, cause) in refused {
        let result = parse(text);
        assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "{text:?}: {result:?}");
    }
}

#[test]
fn a_number_takes_a_point_or_a_comma_unless_that_is_ambiguous() {
    table(
        number,
        &[(" 2 ", 2.0), ("1.5", 1.5), ("1,5", 1.5), (".5", 0.5), ("0,125", 0.125), ("1_000", 1e3)],
        &[
            ("1,500", "ambiguous; write 1500 or 1.500"),
            ("1,5_00", "ambiguous"),
            ("1,500,000", "not a number"),
            ("1.000,5", "not a number"),
            ("-1", "negative"),
            ("", "not a number"),
            ("1e3", "not a number"),
            ("NaN", "not a number"),
            ("inf", "not a number"),
            (&"9".repeat(400), "not a number"),
        ],
    );
}

#[test]
fn a_duration_needs_its_unit() {
    let ms = Duration::from_millis;
    table(
        duration,
        &[
            ("0s", ms(0)),
            ("500ms", ms(500)),
            ("1.5s", ms(1500)),
            ("1,5 s", ms(1500)),
            ("1,5\u{a0}s", ms(1500)),
            ("2 min", ms(120_000)),
            (" 2 Minutes ", ms(120_000)),
            ("1m30s", ms(90_000)),
            ("1 h 1 ms", ms(3_600_001)),
            ("250µs", Duration::from_micros(250)),
            ("365d", ms(365 * 86_400_000)),
        ],
        &[
            ("30", "has no unit; write \"30s\" or \"30ms\""),
            ("1m30", "has no unit"),
            ("1,500 ms", "ambiguous"),
            ("1 500 ms", "not a duration"),
            ("-1s", "negative"),
            ("", "not a duration"),
            ("s", "not a duration"),
            ("1 month", "not a duration"),
            ("00:30", "not a duration"),
            ("365d 1s", "too long"),
        ],
    );
}

#[test]
fn a_size_is_decimal_or_binary_as_its_unit_says() {
    table(
        size,
        &[
            ("512", 512),
            ("512 B", 512),
            ("64KiB", 64 << 10),
            ("64k", 64 << 10),
            ("8 mib", 8 << 20),
            ("8 MB", 8_000_000),
            ("1,5 GB", 1_500_000_000),
            ("1.125 KiB", 1152),
            ("1024GiB", 1 << 40),
        ],
        &[
            ("1,024 KiB", "ambiguous"),
            ("65.536", "ambiguous"),
            ("1.5", "not a whole number"),
            ("1025GiB", "too large"),
            ("99999999999999999999999", "too large"),
            ("-1", "negative"),
            ("MiB", "not a size"),
            ("1MiB 1KiB", "not a size"),
        ],
    );
}

#[test]
fn durations_and_sizes_are_shown_in_their_plainest_unit() {
    for text in ["0s", "0.25ms", "500ms", "1.5s", "60s", "90s", "2m", "90m", "24h"] {
        assert_eq!(show_duration(duration(text).unwrap()), text);
    }
    for text in ["0B", "1000B", "1025B", "1KiB", "1536KiB", "8MiB", "1024GiB"] {
        assert_eq!(show_size(size(text).unwrap()), text);
    }
}

#[test]
fn a_share_is_a_number_or_a_percentage() {
    table(
        share,
        &[("0.1", 0.1), ("10%", 0.1), ("10 %", 0.1), ("12,5%", 0.125), ("200%", 2.0)],
        &[("%", "not a number"), ("-5%", "negative"), ("10%%", "not a number")],
    );
}

#[test]
fn a_rate_is_above_zero_and_names_its_time() {
    table(
        rate,
        &[("100/s", 100.0), ("600 / MIN", 10.0), ("5 per 10s", 0.5), ("7200 per hour", 2.0)],
        &[
            ("100", "not a rate"),
            ("0/s", "not a rate"),
            ("1/0s", "not a rate"),
            ("1/10", "not a rate"),
            ("6,000/min", "ambiguous"),
            ("6.000/min", "ambiguous"),
        ],
    );
}

#[test]
fn a_count_is_whole() {
    table(
        u32::parse,
        &[("0", 0), ("3.0", 3), ("10_000", 10_000), ("4294967295", u32::MAX)],
        &[
            ("10,000", "ambiguous"),
            ("10.000", "ambiguous; write 10000 or 10"),
            ("2.5", "not a whole number"),
            ("4294967296", "up to 4294967295"),
        ],
    );
}

#[test]
fn a_port_alone_is_on_loopback() {
    let at = |text: &str| text.parse().unwrap();
    let local = at("127.0.0.1:8787");
    table(
        address,
        &[
            ("8787", local),
            (":8787", local),
            ("LocalHost:8787", local),
            ("http://127.0.0.1:8787/", local),
            ("[::1]:8787", at("[::1]:8787")),
            ("0.0.0.0:80", at("0.0.0.0:80")),
        ],
        &["", "65536", "127.0.0.1", "example.com:80"].map(|text| (text, "not an address")),
    );
}

#[test]
fn a_method_is_any_word_that_is_no_plain_slip() {
    table(
        method,
        &[(" post ", "POST".to_owned()), ("M-SEARCH", "M-SEARCH".to_owned())],
        &[
            ("PSOT", "did you mean \"POST\"?"),
            ("GET.", "not a method"),
            ("GET|POST", "one to a string"),
            ("*", "not a method"),
            ("", "not a method"),
        ],
    );
}

#[test]
fn a_choice_takes_any_case_and_suggests_the_nearest() {
    table(
        |word| choose(word, &[("give_up", 1), ("clamp", 2)]),
        &[("give_up", 1), ("Give Up", 1), ("GIVE-UP", 1), (" clamp ", 2)],
        &[("clmap", "did you mean \"clamp\"?"), ("x", "write one of \"give_up\", \"clamp\"")],
    );
    table(bool::parse, &[("TRUE", true), ("yes", true), ("Off", false)], &[("1", "write one of")]);
}
