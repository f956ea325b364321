//! Looking lines up in a sorted text, such as a table that is built into the program.

/// The lines that begin with `start`. They are found by bisection, so most of the text is never read.
pub fn lines_starting(text: &str, start: String) -> impl Iterator<Item = &str> {
    let (bytes, is_break) = (text.as_bytes(), |byte: &u8| *byte == b'\n');
    // Both are where a line starts.
    let (mut low, mut high) = (0, bytes.len());
    while low < high {
        let (before, after) = bytes.split_at(low.midpoint(high));
        let line = before.iter().rposition(is_break).map_or(0, |at| at + 1);
        if bytes[line..] < *start.as_bytes() {
            low = before.len() + after.iter().position(is_break).unwrap_or(after.len()) + 1;
        } else {
            high = line;
        }
    }
    let rest = text.get(low..).unwrap_or_default().lines();
    rest.take_while(move |line| line.starts_with(&start))
}

#[cfg(test)]
mod tests {
    #[test]
    fn bisection_finds_what_reading_every_line_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |most| {
            let length = random.usize(..=most);
            String::from_iter((0..length).map(|_| ['a', 'b', ' ', 'é'][random.usize(..4)]))
        };
        for count in 0..400 {
            let mut lines = Vec::from_iter((0..count % 40).map(|_| word(5)));
            lines.sort();
            let text = lines.join("\n") + ["", "\n"][count / 40 % 2];
            for start in (0..20).map(|_| word(3)) {
                let wanted = text.lines().filter(|line| line.starts_with(&start));
                let found = super::lines_starting(&text, start.clone());
                assert!(found.eq(wanted), "{start:?} in {text:?}");
            }
        }
    }
}
