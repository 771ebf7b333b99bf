//! Clock times on the command line.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

const EXPECTED: &str =
    "expected a time such as 14:05, '2026-03-01 14:05:30 UTC', 2026-03-01T14:05:30+01:00 or '20m ago'";

/// Without a zone it is local time. Without a date it is the last time that the clock showed that.
pub fn parse(text: &str) -> Result<ZonedDateTime, String> {
    parse_at(text.trim(), &Timestamp::now().to_zoned_datetime(local_zone()))
}

/// That of `TZ` or of the system, or else UTC.
pub fn local_zone() -> TimeZone {
    TimeZone::try_system().unwrap_or(TimeZone::UTC)
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Result<ZonedDateTime, String> {
    let local = now.time_zone();
    if let Some(seconds) = text.strip_prefix('@') {
        let time = seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        return Ok(time.ok_or(EXPECTED)?.to_zoned_datetime(local.clone()));
    }
    // An age can be written 14:05:30 too.
    if !text.contains(':')
        && let Ok(age) = crate::age::parse(text.trim_end_matches("ago").trim_end())
    {
        return Ok(now.timestamp().checked_sub(age).or(Err(EXPECTED))?.to_zoned_datetime(local.clone()));
    }
    let (clock, named) = match text.rsplit_once(' ') {
        Some((clock, zone)) if !zone.starts_with(|first: char| first.is_ascii_digit()) => (clock, Some(zone)),
        _ => (text, None),
    };
    let (clock, named) = match named {
        Some(offset) if offset.starts_with(['+', '-']) => (format!("{clock}{offset}"), None),
        _ => (clock.to_owned(), named),
    };
    let has_date = Pieces::parse(&clock).is_ok();
    if !has_date && !clock.contains(':') {
        return Err(EXPECTED.into());
    }
    let dated = if has_date { clock } else { format!("{}T{clock}", now.date()) };
    let pieces = Pieces::parse(&dated).or(Err(EXPECTED))?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let annotated = pieces.to_time_zone().map_err(|error| error.to_string())?;
    let zone = match (pieces.to_numeric_offset(), named) {
        (Some(offset), None) => TimeZone::fixed(offset),
        (Some(_), Some(_)) => return Err(EXPECTED.into()),
        (None, Some(name)) => zone_named(name, civil, local)?,
        (None, None) => annotated.unwrap_or(local.clone()),
    };
    let place = |civil: DateTime| {
        let time = zone.to_ambiguous_timestamp(civil).unambiguous();
        let time =
            time.or(Err("that time is in a daylight saving change, or out of range; add the offset, such as +01:00"))?;
        Ok::<_, String>(time.to_zoned_datetime(zone.clone()))
    };
    if has_date {
        return place(civil);
    }
    let today = zone.to_datetime(now.timestamp());
    let date = if civil.time() <= today.time() { today.date() } else { today.date().yesterday().or(Err(EXPECTED))? };
    place(date.to_datetime(civil.time()))
}

/// An abbreviation such as CEST names no one zone, so it has to be the local one's.
fn zone_named(name: &str, civil: DateTime, local: &TimeZone) -> Result<TimeZone, String> {
    if ["UTC", "GMT", "Z"].iter().any(|utc| name.eq_ignore_ascii_case(utc)) {
        return Ok(TimeZone::UTC);
    }
    let readings = local.to_ambiguous_timestamp(civil);
    for time in [readings.earlier(), readings.later()].into_iter().flatten() {
        let info = local.to_offset_info(time);
        if info.abbreviation() == name {
            return Ok(if readings.is_ambiguous() { TimeZone::fixed(info.offset()) } else { local.clone() });
        }
    }
    let known = TimeZone::get(name).ok().filter(|_| name.contains('/'));
    known.ok_or_else(|| "unknown time zone; give an offset such as +01:00, or a name such as Europe/Berlin".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_local_and_past_unless_they_say_otherwise() {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2026-03-01T09:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(berlin);
        for (text, expected) in [
            ("09:30", Some("2026-03-01T08:30:00Z")),
            ("14:05:30", Some("2026-02-28T13:05:30Z")),
            ("08:30 UTC", Some("2026-03-01T08:30:00Z")),
            ("08:30Z", Some("2026-03-01T08:30:00Z")),
            ("2026-07-01 14:05", Some("2026-07-01T12:05:00Z")),
            ("2026-07-01 14:05:03 CEST", Some("2026-07-01T12:05:03Z")),
            ("2026-07-01 14:05:03 -03", Some("2026-07-01T17:05:03Z")),
            ("2026-07-01T14:05:03.5+05:30", Some("2026-07-01T08:35:03.5Z")),
            ("2026-07-01T14:05:03Z", Some("2026-07-01T14:05:03Z")),
            ("2026-02-01", Some("2026-01-31T23:00:00Z")),
            ("20m", Some("2026-03-01T08:40:00Z")),
            ("1h 30m ago", Some("2026-03-01T07:30:00Z")),
            ("@1772355600", Some("2026-03-01T09:00:00Z")),
            ("2026-10-25 02:30 CET", Some("2026-10-25T01:30:00Z")),
            ("2026-10-25 02:30", None),
            ("2026-03-29 02:30", None),
            ("2026-07-01 14:05 PST", None),
            ("1405", None),
            ("25:00", None),
            ("", None),
        ] {
            let parsed = parse_at(text, &now).ok().map(|time| time.timestamp().to_string());
            assert_eq!(parsed.as_deref(), expected, "{text}");
        }
    }
}
