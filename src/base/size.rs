//! Sizes as people write and read them.

use super::error::{Error, Result};

/// Parses `"50GB"`, `"1.5 GiB"` or a plain number of bytes.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
    let power = (0..).zip(["", "k", "m", "g", "t", "p"]).find(|(_, known)| *known == prefix);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some((power, _))) if number >= 0.0 => Ok((number * base.powi(power)) as u64),
        _ => Err(Error::invalid(format!("{text:?} is not a size; write it like \"500MB\" or \"2GiB\""))),
    }
}

/// The size that an environment variable states, if it is set and not empty.
pub(crate) fn from_env(name: &str) -> Result<Option<u64>> {
    let size = std::env::var_os(name).filter(|text| !text.is_empty()).map(|text| parse_bytes(&text.to_string_lossy()));
    size.transpose().map_err(|error| Error::invalid(format!("{name}: {error}")))
}

pub(crate) fn bytes(count: u64) -> String {
    match [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|(unit, _)| count as f64 >= *unit) {
        Some((unit, name)) => format!("{:.1} {name}", count as f64 / unit),
        None => format!("{count} B"),
    }
}

/// `"1 file"`, `"2,000 rows"`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::parse_bytes;

    #[test]
    fn sizes_parse_in_both_unit_systems() {
        for (text, expected) in [("30MB", 30_000_000), ("1.5 GiB", 3 << 29), ("12", 12), ("2k", 2000), ("0B", 0)] {
            assert_eq!(parse_bytes(text).unwrap(), expected);
        }
        for text in ["", "MB", "-1GB", "ten", "5 apples"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
