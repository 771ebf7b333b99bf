//! Ages on the command line.

use jiff::{SignedDuration, Span, SpanRelativeTo};

pub fn parse(text: &str) -> Result<SignedDuration, &'static str> {
    let span = text.parse::<Span>().ok().filter(|span| !span.is_negative());
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .ok_or("expected an age such as 90m, 26h or 7d")
}
