//! Recognising a well-formed script in everyday shell, so that bash need not be started for it.
//!
//! Each step gives `None` for a mistake and for rarer syntax alike. Only bash finds a script bad.

use crate::document::shell;

const DEEPEST: usize = 32;
const CLOSERS: [&[u8]; 7] = [b"then", b"elif", b"else", b"fi", b"do", b"done", b"}"];
const RARE_KEYWORDS: [&[u8]; 10] = [
    b"case",
    b"esac",
    b"in",
    b"select",
    b"function",
    b"coproc",
    b"time",
    b"[[",
    b"]]",
    b"!",
];

pub fn surely_parses(script: &[u8]) -> bool {
    let mut parser = Parser {
        rest: script,
        depth: 0,
        delimiter: None,
    };
    !script.contains(&0) && parser.list().is_some() && parser.rest.is_empty()
}

struct Parser<'a> {
    rest: &'a [u8],
    depth: usize,
    /// Of a here-document whose text begins on the next line.
    delimiter: Option<&'a [u8]>,
}

impl<'a> Parser<'a> {
    /// One command or more, up to whatever closes them.
    fn list(&mut self) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|it| *it < DEEPEST)?;
        self.skip_lines()?;
        loop {
            self.keyword("!");
            self.command()?;
            if self.takes("&&") || self.takes("||") || self.takes("|") {
                self.skip_lines()?;
                // After a pipe it is a mistake.
                require(self.next_word() != b"!")?;
                continue;
            }
            let is_ended = self.takes(";") || self.takes("&") || self.rest.starts_with(b"\n");
            self.skip_lines()?;
            let is_last = matches!(self.rest, [] | [b')', ..]);
            if is_last || (is_ended && CLOSERS.contains(&self.next_word())) {
                self.depth -= 1;
                return require(self.delimiter.is_none());
            }
            require(is_ended)?;
        }
    }

    fn command(&mut self) -> Option<()> {
        let first = self.next_word();
        if self.keyword("if") {
            self.list_then("then")?;
            self.list()?;
            while self.keyword("elif") {
                self.list_then("then")?;
                self.list()?;
            }
            if self.keyword("else") {
                self.list()?;
            }
            require(self.keyword("fi"))?;
        } else if self.keyword("while") || self.keyword("until") {
            self.list_then("do")?;
            self.list_then("done")?;
        } else if self.keyword("for") {
            self.skip_blanks();
            require(!self.take_while(is_of_name).is_empty() && self.keyword("in"))?;
            while !self.next_word().is_empty() {
                self.word()?;
            }
            require(self.takes(";") || self.rest.starts_with(b"\n"))?;
            self.skip_lines()?;
            require(self.keyword("do"))?;
            self.list_then("done")?;
        } else if self.keyword("{") {
            self.list_then("}")?;
        } else {
            require(!first.is_empty() && !CLOSERS.contains(&first))?;
            require(!RARE_KEYWORDS.contains(&first))?;
            self.word()?;
            if !(first.iter().copied().all(is_of_name) && self.takes("()")) {
                return self.arguments(true);
            }
            require(first.first().is_some_and(u8::is_ascii_alphabetic) && self.keyword("{"))?;
            self.list_then("}")?;
        }
        self.arguments(false)
    }

    fn list_then(&mut self, closer: &str) -> Option<()> {
        self.list()?;
        require(self.keyword(closer))
    }

    /// Redirections, and words too if the command is a simple one.
    fn arguments(&mut self, has_words: bool) -> Option<()> {
        loop {
            self.skip_blanks();
            let signs = ["2>&", "2>>", "2>", "&>", ">&", ">>", ">", "<<<"];
            if signs.iter().any(|it| self.takes(it)) {
                self.target()?;
            } else if self.takes("<<") {
                self.announce_here_document()?;
            } else if self.takes("<") {
                self.target()?;
            } else if has_words && !self.next_word().is_empty() {
                self.word()?;
            } else {
                return Some(());
            }
        }
    }

    /// Digits that run into the next redirection would be a part of it.
    fn target(&mut self) -> Option<()> {
        require(!self.next_word().is_empty() && !self.rest.starts_with(b"-"))?;
        self.word()?;
        require(!matches!(self.rest, [b'<' | b'>', ..]))
    }

    fn announce_here_document(&mut self) -> Option<()> {
        let word = self.next_word();
        let name = match word {
            [b'\'', name @ .., b'\''] | [b'"', name @ .., b'"'] => name,
            _ => word,
        };
        require(!name.is_empty() && name.iter().copied().all(is_of_name))?;
        require(self.delimiter.replace(name).is_none())?;
        self.target()
    }

    fn word(&mut self) -> Option<()> {
        // A `[` after a name may begin a subscript, which runs to its `]`.
        let (mut is_quoted, mut is_start) = (false, true);
        while is_quoted || self.rest.first().is_some_and(|it| !is_separator(*it)) {
            match self.next()? {
                b'"' => is_quoted = !is_quoted,
                b'\'' if !is_quoted => {
                    self.take_while(|it| it != b'\'');
                    self.next()?;
                }
                b'\\' => require(self.next()? != b'\n')?,
                b'$' => self.expansion(is_quoted)?,
                b'[' => require(is_quoted || is_start)?,
                b'`' => return None,
                _ => {}
            }
            is_start = false;
        }
        Some(())
    }

    /// What follows a `$`.
    fn expansion(&mut self, is_quoted: bool) -> Option<()> {
        if self.takes("(") {
            // Versions of bash read a comment or a here-document differently in here.
            let start = self.rest;
            require(self.delimiter.is_none())?;
            self.list()?;
            let inner = start.get(..start.len() - self.rest.len())?;
            require(!inner.iter().any(|it| b"#\n".contains(it)) && self.takes(")"))
        } else if self.takes("{") {
            let inner = self.take_while(|it| is_of_name(it) || b":-=+?%#/.*".contains(&it));
            require(!inner.is_empty() && self.takes("}"))
        } else if self.takes("$") {
            require(!matches!(self.rest, [b'(' | b'{' | b'[' | b'\'', ..]))
        } else {
            require(!self.rest.starts_with(b"[") && (is_quoted || !self.rest.starts_with(b"'")))
        }
    }

    fn skip_lines(&mut self) -> Option<()> {
        self.skip_blanks();
        while self.takes("\n") {
            if let Some(delimiter) = self.delimiter.take() {
                self.skip_here_document(delimiter)?;
            }
            self.skip_blanks();
        }
        Some(())
    }

    fn skip_here_document(&mut self, delimiter: &[u8]) -> Option<()> {
        loop {
            let line = self.take_while(|it| it != b'\n');
            if line == delimiter {
                return Some(());
            }
            require(!line.ends_with(b"\\") && self.takes("\n"))?;
        }
    }

    /// And a comment, up to the end of its line.
    fn skip_blanks(&mut self) {
        while self.takes(" \\\n") || self.takes(" ") || self.takes("\t") {}
        if self.takes("#") {
            self.take_while(|it| it != b'\n');
        }
    }

    /// Up to a separator, whether or not that is in quotes.
    fn next_word(&mut self) -> &'a [u8] {
        self.skip_blanks();
        (self.rest.split(|it| is_separator(*it)).next()).unwrap_or_default()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.next_word() == keyword.as_bytes() && self.takes(keyword)
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn takes(&mut self, start: &str) -> bool {
        let rest = self.rest.strip_prefix(start.as_bytes());
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let count = self.rest.iter().take_while(|it| is_wanted(**it)).count();
        self.rest.split_off(..count).unwrap_or_default()
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

fn is_of_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_separator(byte: u8) -> bool {
    shell::is_separator(byte.into())
}

#[cfg(test)]
mod tests {
    use super::super::{first_bad_line, start_bash};
    use super::*;

    const EVERYDAY: [&str; 6] = [
        "#!/bin/bash\nset -euo pipefail # strict\nsysctl -w vm.a=1 \\\n  vm.b=2 >/dev/null 2>&1\n",
        "if ! [ -d \"${A:-/b}\" ]; then a | b; elif c; then d & else e || { f; exit 1; }; fi",
        "for disk in /dev/a* 'b c'; do\n  mount \"$disk\" \"/mnt/$(basename \"$disk\")\"\ndone",
        "until a && b; do sleep 1; done <c >>d",
        "cat <<'EOF' >/etc/a\nit's (not shell\nEOF\nb <<<\"$c\"",
        "log() {\n  echo \"$$ $*\" >&2\n}\nA=$(b | c) log it\\'s",
    ];

    #[test]
    fn everyday_scripts_need_no_bash() {
        for script in EVERYDAY {
            assert!(surely_parses(script.as_bytes()), "{script}");
        }
    }

    #[test]
    fn deep_nesting_is_left_to_bash() {
        assert!(!surely_parses("a $(".repeat(100_000).as_bytes()));
    }

    #[test]
    fn bash_parses_every_damaged_script_that_is_recognised() {
        let marks = " \t\n\r;&|()<>'\"\\`${}[]#!-=2a";
        let words = "if then else fi do done for in { } <<EOF EOF $( ${ 2> () \\\n";
        let pieces = Vec::from_iter(marks.split_inclusive(|_| true).chain(words.split(' ')));
        let (mut random, mut recognised) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..4000 {
            let mut script = random.choice(EVERYDAY).unwrap().to_owned();
            for _ in 0..random.usize(1..4) {
                let start = random.usize(..=script.len());
                let end = script.len().min(start + random.usize(..3));
                script.replace_range(start..end, random.choice(&pieces).unwrap());
            }
            let text = script.as_bytes();
            if surely_parses(text) {
                let bash = start_bash(text).expect("this test needs bash");
                assert_eq!(first_bad_line(bash, text), None, "{script:?}");
                recognised += 1;
            }
        }
        assert!(recognised > 500, "{recognised}");
    }
}
