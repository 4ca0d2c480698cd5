//! Results as the JUnit XML that CI servers read.

use std::time::Duration;

#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub time: Duration,
    pub verdict: Verdict,
    /// One line.
    pub message: String,
    pub details: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Skipped,
}

pub fn render(suite: &str, cases: &[Case]) -> String {
    let count = |verdict| cases.iter().filter(|case| case.verdict == verdict).count();
    let (tests, failures, skipped) = (cases.len(), count(Verdict::Fail), count(Verdict::Skipped));
    let suite = escape(suite);
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"{suite}\" \
         tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\">\n"
    );
    for case in cases {
        let [name, message, details] =
            [&case.name, &case.message, &case.details].map(|t| escape(t));
        let inside = match case.verdict {
            Verdict::Pass => format!("<system-out>{details}</system-out>"),
            Verdict::Fail => format!("<failure message=\"{message}\">{details}</failure>"),
            Verdict::Skipped => format!("<skipped message=\"{message}\"/>"),
        };
        let time = case.time.as_secs_f64();
        xml += &format!(
            "    <testcase classname=\"{suite}\" name=\"{name}\" time=\"{time:.3}\">{inside}</testcase>\n"
        );
    }
    xml + "  </testsuite>\n</testsuites>\n"
}

/// XML 1.0 has no way at all to write most control characters.
fn escape(text: &str) -> String {
    crate::words::printable(text)
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
