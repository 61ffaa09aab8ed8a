//! Durations as people write them: `250ms`, `30s`, `1h30m`, `7d`.

use std::{fmt, str::FromStr};

use crate::quoted;

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const EXPECTED: &str = "a duration such as \"250ms\", \"30s\", \"1h30m\" or \"7d\"";

/// Whole numbers with units (`d`, `h`, `m`, `s`, `ms`), largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, pattern = "^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$", min_length = 2, example = "30s")]
pub struct Duration(u64);

impl Duration {
    pub const ZERO: Self = Self(0);
    /// A hundred years: longer than any setting needs, and far from overflowing a time.
    pub const MAX: Self = Self::from_days(36_500);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * 1000)
    }

    pub const fn from_days(days: u64) -> Self {
        Self(days * 86_400_000)
    }

    pub fn from_std(duration: std::time::Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }

    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self::from_millis(self.as_millis().saturating_sub(other.as_millis()))
    }

    pub const fn to_std(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let misspelled = || format!("{} is not {EXPECTED}", quoted(text));
        let too_long = || format!("{} is longer than the most allowed, {}", quoted(text), Self::MAX);
        let (mut rest, mut units, mut total) = (text, UNITS.iter(), 0u64);
        loop {
            let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(misspelled)?);
            let (unit, after) = after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
            let (_, millis) =
                units.find(|(name, _)| *name == unit).filter(|_| !digits.is_empty()).ok_or_else(misspelled)?;
            total = total.saturating_add(digits.parse::<u64>().map_err(|_| too_long())?.saturating_mul(*millis));
            rest = after;
            if rest.is_empty() {
                return if total > Self::MAX.0 { Err(too_long()) } else { Ok(Self(total)) };
            }
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            0 => return f.write_str("0s"),
            86_400_000 => return f.write_str("24h"),
            _ => {}
        }
        let mut rest = self.0;
        for (name, millis) in UNITS {
            if rest >= millis {
                write!(f, "{}{name}", rest / millis)?;
                rest %= millis;
            }
        }
        Ok(())
    }
}

serde_as_text!(Duration, EXPECTED, or number);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn units_add_up() {
        for (text, millis) in [("0s", 0), ("250ms", 250), ("90m", 5_400_000), ("1h30m", 5_400_000), ("1m1ms", 60_001)] {
            assert_eq!(text.parse(), Ok(Duration(millis)));
        }
    }

    #[test]
    fn other_spellings_are_refused_with_an_example() {
        for text in ["", "30", "s", "1.5h", "-1s", "1s1m", "1s1s", "1 s", "1w", "30S", "1h30"] {
            assert!(text.parse::<Duration>().unwrap_err().contains("\"30s\""), "{text}");
        }
        for text in ["36501d", "99999999999999999999999d", "18446744073709551615d"] {
            assert!(text.parse::<Duration>().unwrap_err().contains("36500d"), "{text}");
        }
    }

    proptest! {
        #[test]
        fn what_is_printed_reads_back(millis in 0..=Duration::MAX.0) {
            prop_assert_eq!(Duration(millis).to_string().parse(), Ok(Duration(millis)));
        }

        #[test]
        fn no_text_parses_past_the_maximum(text in "[0-9dhmsé .-]{0,24}") {
            prop_assert!(text.parse::<Duration>().ok().is_none_or(|duration| duration <= Duration::MAX));
        }
    }
}
