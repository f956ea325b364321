//! Values as Go and Kubernetes read them from text.

/// In seconds, as `time.ParseDuration` has it: `1h30m`, `1.5s`, and no days.
pub fn duration(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 8] = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("μs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
    ];
    let (sign, mut rest) = signed(text);
    if rest == "0" {
        return Some(0.0);
    }
    let mut seconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_of_number(c))?);
        let (unit, after) = after.split_at(after.find(is_of_number).unwrap_or(after.len()));
        seconds += number.parse::<f64>().ok()? * UNITS.iter().find(|it| it.0 == unit)?.1;
        rest = after;
        if rest.is_empty() {
            return (seconds * 1e9 <= i64::MAX as f64).then_some(sign * seconds);
        }
    }
}

/// As `resource.ParseQuantity` has it: `500m`, `1Gi` or `1e3`, and no `1GB`.
pub fn quantity(text: &str) -> Option<f64> {
    let (sign, rest) = signed(text);
    let (number, suffix) = rest.split_at(rest.find(|c| !is_of_number(c)).unwrap_or(rest.len()));
    let place = |all: &[&str]| all.iter().position(|it| *it == suffix).map(|it| it as i32);
    let decimal = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let binary = || place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let exponent = || suffix.strip_prefix(['e', 'E'])?.parse().ok();
    let scale = (decimal.map(|it| 1000_f64.powi(it - 3)))
        .or_else(|| Some(1024_f64.powi(binary()? + 1)))
        .or_else(|| Some(10_f64.powi(exponent()?)))?;
    // A suffix alone is zero of it.
    let number: f64 = match number {
        "" | "." if !text.is_empty() => 0.0,
        _ => number.parse().ok()?,
    };
    Some(sign * number * scale)
}

/// As a flag takes it, which is also in hexadecimal, octal or binary.
pub fn integer(text: &str) -> Option<i64> {
    let (sign, rest) = signed(text);
    let digits = rest.replace('_', "").to_ascii_lowercase();
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)].into_iter();
    let mut prefixed = bases.filter_map(|(start, base)| Some((digits.strip_prefix(start)?, base)));
    let (digits, base) = (prefixed.find(|it| !it.0.is_empty())).unwrap_or((&digits, 10));
    let size = u64::from_str_radix(digits, base).ok()?;
    (i128::from(size) * sign as i128).try_into().ok()
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn signed(text: &str) -> (f64, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn is_of_number(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_for_each_number_and_no_days() {
        let read = ["0", "1h30m", "-1.5s", ".5m", "+250ms"].map(duration);
        assert_eq!(read, [0.0, 5400.0, -1.5, 30.0, 0.25].map(Some));
        for bad in [
            "", "5", "1d", "1 s", "s", "1m30", "1.2.3s", "9999999h", "5S",
        ] {
            assert_eq!(duration(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_quantity_has_kubernetes_own_suffixes() {
        let read = ["500m", "1.5Ki", "2", "-1k", "1e3", "1E"].map(quantity);
        assert_eq!(read, [0.5, 1536.0, 2.0, -1e3, 1e3, 1e18].map(Some));
        for bad in ["", "1GB", "1gi", "1K", "1 Gi", "10%", "1e", "lots"] {
            assert_eq!(quantity(bad), None, "{bad}");
        }
    }

    #[test]
    fn an_integer_may_be_in_another_base() {
        let read = ["0", "-7", "0x1F", "010", "1_000"].map(integer);
        assert_eq!(read, [0, -7, 31, 8, 1000].map(Some));
        for bad in ["", "08", "1.0", "1k", "0x", "9223372036854775808"] {
            assert_eq!(integer(bad), None, "{bad}");
        }
    }
}
