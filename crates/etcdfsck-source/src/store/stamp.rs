//! Finding the time in a backup's name.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

/// From etcd's first release to 2033, which keeps `YYYYMMDDhh` from being read as seconds.
const UNIX_SECONDS: Range<i64> = 1_370_000_000..2_000_000_000;

/// A date, a date and time, or Unix seconds within a text. A time without a zone is read as UTC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) span: Range<usize>,
    pub(super) time: Timestamp,
    pub(super) has_clock: bool,
}

/// Every stamp in `text`, in order.
pub(super) fn find(text: &str) -> Vec<Stamp> {
    let bytes = text.as_bytes();
    let (mut stamps, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let start = Scanner { bytes, at };
        if let Some(stamp) = start.calendar().or_else(|| start.unix()) {
            at = stamp.span.end;
            stamps.push(stamp);
        } else {
            at += start.digits_ahead().max(1);
        }
    }
    stamps
}

/// Whether they could be a day and a month, in either order, each with the same separator after it.
fn ends_with_two_fields(text: &[u8]) -> bool {
    let Some((before, &[a, b, first, c, d, second])) = text.split_last_chunk() else { return false };
    let field =
        |digits: [u8; 2]| str::from_utf8(&digits).ok()?.parse::<u8>().ok().filter(|field| (1..=31).contains(field));
    let is_date = field([a, b]).zip(field([c, d])).is_some_and(|(left, right)| left.min(right) <= 12);
    is_date && first == second && b"-_.".contains(&first) && !before.last().is_some_and(u8::is_ascii_digit)
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Scanner<'_> {
    fn unix(mut self) -> Option<Stamp> {
        let (start, len) = (self.at, self.digits_ahead());
        let seconds = self.number(10).filter(|seconds| matches!(len, 10 | 13) && UNIX_SECONDS.contains(seconds))?;
        Some(Stamp { span: start..start + len, time: Timestamp::from_second(seconds).ok()?, has_clock: true })
    }

    fn calendar(mut self) -> Option<Stamp> {
        let start = self.at;
        let year = self.number(4).filter(|year| (2013..2100).contains(year))?;
        let date = Date::new(year as i16, self.field(b"-_./")?, self.field(b"-_./")?).ok()?;
        let mut further = self;
        let clock = further.clock();
        let mut offset = Offset::UTC;
        if clock.is_some() {
            self = further;
            offset = further.zone().unwrap_or(offset);
        }
        let time = offset.to_timestamp(date.to_datetime(clock.unwrap_or_default())).ok()?;
        // In 25-12-2026_02-15 the year ends the date, and what follows is the clock.
        let ends_a_date = clock.is_none() && ends_with_two_fields(&self.bytes[..start]);
        let stamp = Stamp { span: start..self.at, time, has_clock: clock.is_some() };
        (self.digits_ahead() == 0 && !ends_a_date).then_some(stamp)
    }

    fn clock(&mut self) -> Option<Time> {
        const SEPARATORS: &[u8] = b":-_.";
        let (hour, minute) = (self.field(b"T_-. /")?, self.field(SEPARATORS)?);
        let mut further = *self;
        let second = further.field(SEPARATORS).filter(|_| further.digits_ahead() == 0);
        if second.is_some() {
            *self = further;
        }
        Time::new(hour, minute, second.unwrap_or(0), 0).ok().filter(|_| self.digits_ahead() == 0)
    }

    /// Only `+hh:mm` and `-hh:mm`: without the colon it could be a counter.
    fn zone(&mut self) -> Option<Offset> {
        let sign = if self.skip(b"+") { 1 } else { self.skip(b"-").then_some(-1)? };
        let hours = self.number(2).filter(|_| self.skip(b":"))?;
        Offset::from_seconds(i32::try_from(sign * (hours * 3600 + self.number(2)? * 60)).ok()?).ok()
    }

    /// Two digits, after at most one of `separators`.
    fn field(&mut self, separators: &[u8]) -> Option<i8> {
        self.skip(separators);
        self.number(2)?.try_into().ok()
    }

    fn skip(&mut self, any_of: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn number(&mut self, len: usize) -> Option<i64> {
        let digits = self.bytes.get(self.at..self.at + len).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
        self.at += len;
        Some(digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
    }

    fn digits_ahead(&self) -> usize {
        self.bytes.iter().skip(self.at).take_while(|byte| byte.is_ascii_digit()).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, expected) in [
            ("2019-05-07T18:28:01Z-000977", "2019-05-07T18:28:01Z"),
            ("2019-05-07T18:28:01+02:00_etcd.zip", "2019-05-07T16:28:01Z"),
            ("snapshot_2019-05-07_182801.db", "2019-05-07T18:28:01Z"),
            ("post-3.0-20190507182801", "2019-05-07T18:28:01Z"),
            ("etcd-2019-05-07-18-28-01", "2019-05-07T18:28:01Z"),
            ("db-2019-05-07_18-28", "2019-05-07T18:28:00Z"),
            ("ip-10-0-1-2-1557253681.zip", "2019-05-07T18:28:01Z"),
            ("2019/05/07/etcd.db", "2019-05-07T00:00:00Z"),
            ("né-20190507-1.db", "2019-05-07T00:00:00Z"),
        ] {
            assert_eq!(find(text).iter().map(|stamp| stamp.time.to_string()).collect::<Vec<_>>(), [expected], "{text}");
        }
    }

    #[test]
    fn other_numbers_are_not_times() {
        for text in [
            "etcd-3.5.16",
            "00000000-00002019",
            "2019-13-01",
            "920190507",
            "201905071",
            "9999999999",
            "etcd-25-12-2026_02-15.db",
        ] {
            assert_eq!(find(text), [], "{text}");
        }
    }
}
