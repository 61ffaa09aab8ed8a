//! Instants with millisecond precision, spelled in RFC 3339.

use std::{fmt, ops, str::FromStr};

use jiff::{
    Timestamp,
    fmt::{StdFmtWrite, temporal::DateTimePrinter},
};

use crate::{Duration, quoted};

const EXPECTED: &str = "a time with a zone, such as \"2030-01-31T09:00:00Z\" or \"2030-01-31 14:30:00+05:30\"";
const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

/// RFC 3339 with any offset. Replies are in UTC with milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime, example = "2030-01-31T09:00:00.000Z")]
pub struct Time(u64);

impl Time {
    /// The last instant that can be printed, late in the year 9999.
    pub const MAX: Self = Self(253_402_207_200_000);

    pub const fn from_millis(unix_millis: u64) -> Self {
        Self(unix_millis)
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// The system clock.
    pub fn now() -> Self {
        Self(Timestamp::now().as_millisecond().max(0).unsigned_abs())
    }

    /// The time since `earlier`, or zero if that is still to come.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis())).min(Self::MAX)
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis()))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Ok(timestamp) = text.parse::<Timestamp>() else {
            let plus_was_a_space =
                text.rsplit_once(' ').is_some_and(|(time, zone)| format!("{time}+{zone}").parse::<Timestamp>().is_ok());
            let hint = if plus_was_a_space { "; in a query string, write + as %2B" } else { "" };
            return Err(format!("{} is not {EXPECTED}{hint}", quoted(text)));
        };
        // Rounded up, so that nothing due at a finer time happens before it.
        let millis = timestamp.as_nanosecond().max(0).unsigned_abs().div_ceil(1_000_000);
        Ok(u64::try_from(millis).map_or(Self::MAX, Self).min(Self::MAX))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let timestamp = Timestamp::from_millisecond(self.0.min(Self::MAX.0).cast_signed()).map_err(|_| fmt::Error)?;
        PRINTER.print_timestamp(&timestamp, StdFmtWrite(f)).map_err(|_| fmt::Error)
    }
}

serde_as_text!(Time, EXPECTED, or number);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn normal(text: &str) -> Result<String, String> {
        text.parse::<Time>().map(|time| time.to_string())
    }

    #[test]
    fn any_offset_comes_back_in_utc_with_milliseconds() {
        assert_eq!(normal("2099-01-01 05:30:00+05:30").unwrap(), "2099-01-01T00:00:00.000Z");
        assert_eq!(normal("2030-01-01T00:00:00.0001Z").unwrap(), "2030-01-01T00:00:00.001Z");
        assert_eq!(normal("1901-01-01T00:00:00Z").unwrap(), "1970-01-01T00:00:00.000Z");
    }

    #[test]
    fn a_time_without_a_zone_is_refused() {
        for text in ["2030-01-01T10:00:00", "2030-01-01", "1767225600", "tomorrow"] {
            assert!(normal(text).unwrap_err().contains("with a zone"), "{text}");
        }
        assert!(normal("2030-01-01T10:00:00 05:30").unwrap_err().contains("%2B"));
    }

    proptest! {
        #[test]
        fn what_is_printed_reads_back(millis in 0..=Time::MAX.0) {
            prop_assert_eq!(Time(millis).to_string().parse(), Ok(Time(millis)));
        }

        #[test]
        fn a_zone_moves_a_time_by_its_offset(millis in 100_000_000..1u64 << 47, minutes in 0..24 * 60u64) {
            let (utc, zone) = (Time(millis).to_string(), format!("{:02}:{:02}", minutes / 60, minutes % 60));
            prop_assert_eq!(utc.replace('Z', &format!("+{zone}")).parse(), Ok(Time(millis - minutes * 60_000)));
            prop_assert_eq!(utc.replace('Z', &format!("-{zone}")).parse(), Ok(Time(millis + minutes * 60_000)));
        }

        #[test]
        fn a_mistyped_time_is_refused_or_can_be_printed(
            millis in 0..=Time::MAX.0,
            at in 0..24usize,
            typo in "[0-9é +:.TZ-]{0,3}",
        ) {
            let mut text = Time(millis).to_string();
            text.replace_range(at..=at, &typo);
            prop_assert!(text.parse::<Time>().ok().is_none_or(|time| time.to_string().parse() == Ok(time)));
        }
    }
}
