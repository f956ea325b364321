//! A shell script as a list of its simple commands. Nothing is expanded or run.

use std::iter::Peekable;
use std::str::Chars;

/// Far more than user data holds. The rest of a longer script is not read.
const MOST_BYTES: usize = 256 << 10;
const DEEPEST: usize = 64;

#[derive(Clone, Default)]
pub struct Word {
    /// Without its quotes. An expansion stays as it was written.
    pub text: String,
    /// Only a running shell knows its value.
    pub expands: bool,
    is_quoted: bool,
}

impl Word {
    pub fn literal(text: &str) -> Self {
        let text = text.to_owned();
        Self {
            text,
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct Command {
    /// From 1.
    pub line: usize,
    /// Less any reserved words before it.
    pub words: Vec<Word>,
    /// Where `>` and `>>` send its output.
    pub replaces: Option<Word>,
    pub appends_to: Option<Word>,
    /// A here-string counts as one.
    pub here_document: Option<Word>,
    /// It reads the output of the command before it.
    pub is_piped: bool,
    pub is_in_loop: bool,
    /// It may not run, or not in the script's own shell.
    pub is_conditional: bool,
    pub is_in_background: bool,
}

pub fn commands(script: &str) -> Vec<Command> {
    let script = script.get(..script.floor_char_boundary(MOST_BYTES));
    let mut reader = Reader {
        rest: script.unwrap_or_default().chars().peekable(),
        line: 1,
        commands: Vec::new(),
        current: Command::default(),
        groups: Vec::new(),
        closed_from: None,
        here_documents: Vec::new(),
    };
    reader.read();
    reader.commands
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Loop,
    Branch,
    Braces,
    Subshell,
}

/// A here-document whose text begins on the next line.
struct Announced {
    command: usize,
    delimiter: Word,
    strips_tabs: bool,
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
    commands: Vec<Command>,
    current: Command,
    /// Those that are open, each with the index of its first command.
    groups: Vec<(Group, usize)>,
    /// The first command of a group that has just closed, and that `&` would apply to.
    closed_from: Option<usize>,
    here_documents: Vec<Announced>,
}

impl Reader<'_> {
    fn read(&mut self) {
        while let Some(&next) = self.rest.peek() {
            if !is_separator(next) && next != '#' {
                let (line, word) = (self.line, self.word());
                self.add(word, line);
                continue;
            }
            self.next();
            match next {
                '#' => while self.rest.next_if(|it| *it != '\n').is_some() {},
                '\n' => {
                    self.end_command();
                    self.read_here_documents();
                }
                '<' | '>' => self.redirection(next),
                '&' if self.takes('>') => self.redirection('>'),
                '&' | '|' if self.takes(next) => {
                    self.end_command();
                    self.current.is_conditional = true;
                }
                '&' => self.send_to_background(),
                '|' => {
                    self.end_command();
                    self.current.is_piped = true;
                }
                '(' => {
                    self.end_command();
                    self.open(Group::Subshell);
                }
                ')' => {
                    self.end_command();
                    self.close(Group::Subshell);
                }
                ';' => self.end_command(),
                _ => {}
            }
        }
        self.end_command();
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.next();
        self.line += usize::from(next == Some('\n'));
        next
    }

    fn takes(&mut self, wanted: char) -> bool {
        self.rest.next_if_eq(&wanted).is_some()
    }

    fn add(&mut self, word: Word, line: usize) {
        let is_first = self.current.words.is_empty() && !word.is_quoted;
        let is_descriptor = matches!(self.rest.peek(), Some('<' | '>'))
            && word.text.bytes().all(|byte| byte.is_ascii_digit());
        match word.text.as_str() {
            "" if !word.is_quoted => {}
            _ if is_descriptor => {}
            "then" | "elif" | "else" | "do" | "!" | "time" if is_first => {}
            "if" | "case" if is_first => self.open(Group::Branch),
            "fi" | "esac" if is_first => self.close(Group::Branch),
            "while" | "until" | "for" if is_first => self.open(Group::Loop),
            "done" if is_first => self.close(Group::Loop),
            "{" if is_first => self.open(Group::Braces),
            "}" if is_first => self.close(Group::Braces),
            _ => {
                if self.current.words.is_empty() {
                    self.current.line = line;
                }
                self.current.words.push(word);
            }
        }
    }

    fn open(&mut self, group: Group) {
        if self.groups.len() < DEEPEST {
            self.groups.push((group, self.commands.len()));
        }
    }

    /// The bracket after a pattern of `case` closes nothing.
    fn close(&mut self, group: Group) {
        let closed = self.groups.pop_if(|(open, _)| *open == group);
        self.closed_from = closed.map(|(_, first)| first);
    }

    fn end_command(&mut self) {
        self.closed_from = None;
        let mut command = std::mem::take(&mut self.current);
        let is_awaited = |it: &Announced| it.command == self.commands.len();
        if !command.words.is_empty() || self.here_documents.last().is_some_and(is_awaited) {
            command.is_in_loop = self.groups.iter().any(|(group, _)| *group == Group::Loop);
            command.is_conditional |= !self.groups.is_empty();
            self.commands.push(command);
        }
    }

    fn send_to_background(&mut self) {
        let first = self.closed_from.unwrap_or(self.commands.len());
        self.end_command();
        for command in self.commands.iter_mut().skip(first) {
            command.is_in_background = true;
        }
    }

    fn redirection(&mut self, sign: char) {
        let is_doubled = self.takes(sign);
        let is_here_string = sign == '<' && is_doubled && self.takes('<');
        let is_here_document = sign == '<' && is_doubled && !is_here_string;
        let strips_tabs = is_here_document && self.takes('-');
        let is_duplicate = self.takes('&');
        self.takes('|');
        while self.takes(' ') || self.takes('\t') {}
        let mut target = self.word();
        if is_here_string {
            target.text.push('\n');
            self.current.here_document = Some(target);
        } else if is_here_document {
            self.here_documents.push(Announced {
                command: self.commands.len(),
                delimiter: target,
                strips_tabs,
            });
        } else if sign == '>' && !is_duplicate && !target.text.starts_with("/dev/") {
            *if is_doubled {
                &mut self.current.appends_to
            } else {
                &mut self.current.replaces
            } = Some(target);
        }
    }

    fn read_here_documents(&mut self) {
        for announced in std::mem::take(&mut self.here_documents) {
            let mut text = String::new();
            while self.rest.peek().is_some() {
                while announced.strips_tabs && self.takes('\t') {}
                let line = std::iter::from_fn(|| self.next().filter(|it| *it != '\n'));
                let line = String::from_iter(line);
                if line == announced.delimiter.text {
                    break;
                }
                text.extend([&line, "\n"]);
            }
            let expands = !announced.delimiter.is_quoted && text.contains(['$', '`', '\\']);
            if let Some(command) = self.commands.get_mut(announced.command) {
                command.here_document = Some(Word {
                    expands,
                    ..Word::literal(&text)
                });
            }
        }
    }

    fn word(&mut self) -> Word {
        let (mut word, mut is_in_quotes, mut is_in_braces) = (Word::default(), false, false);
        while self
            .rest
            .peek()
            .is_some_and(|next| is_in_quotes || !is_separator(*next))
        {
            match self.next().unwrap_or_default() {
                '"' => (is_in_quotes, word.is_quoted) = (!is_in_quotes, true),
                '\'' if !is_in_quotes => {
                    word.is_quoted = true;
                    self.take_until('\'', &mut word.text);
                }
                '\\' => match self.next() {
                    Some('\n') | None => {}
                    Some(kept) if is_in_quotes && !"$`\"\\".contains(kept) => {
                        word.text.extend(['\\', kept]);
                    }
                    Some(escaped) => {
                        word.is_quoted = true;
                        word.text.push(escaped);
                    }
                },
                '`' => {
                    word.expands = true;
                    self.take_until('`', &mut word.text);
                }
                '$' => self.expansion(&mut word),
                quoted if is_in_quotes => word.text.push(quoted),
                other => {
                    let is_home = other == '~' && word.text.is_empty();
                    is_in_braces = other == '{' || is_in_braces && other != '}';
                    let is_range = other == '.' && word.text.ends_with('.');
                    let is_list = is_in_braces && (other == ',' || is_range);
                    word.expands |= is_home || is_list || "*?".contains(other);
                    word.text.push(other);
                }
            }
        }
        word
    }

    fn take_until(&mut self, end: char, text: &mut String) {
        text.extend(std::iter::from_fn(|| self.next().filter(|it| *it != end)));
    }

    /// What follows a `$`, up to its closing bracket if it has one.
    fn expansion(&mut self, word: &mut Word) {
        word.expands = true;
        word.text.push('$');
        let (open, close) = match self.rest.peek() {
            Some('(') => ('(', ')'),
            Some('{') => ('{', '}'),
            _ => return,
        };
        let mut depth = 0;
        while let Some(next) = self.next() {
            word.text.push(next);
            depth += i32::from(next == open) - i32::from(next == close);
            if depth == 0 {
                break;
            }
        }
    }
}

/// Whether it ends a word that is not in quotes.
pub fn is_separator(character: char) -> bool {
    " \t\n;&|()<>".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of(script: &str) -> Vec<String> {
        let shown = |command: Command| {
            let marked = |word: &Word| format!("{}{}", word.text, ["", "?"][word.expands as usize]);
            Vec::from_iter(command.words.iter().map(marked)).join("|")
        };
        commands(script).into_iter().map(shown).collect()
    }

    #[test]
    fn words_lose_their_quotes_and_expansions_are_marked() {
        for (script, expected) in [
            (
                r#"a 'b $c' "d \"e\" \f" g\ h ''"#,
                vec![r#"a|b $c|d "e" \f|g h|"#],
            ),
            ("a \\\n  --b c # d\ne#f", vec!["a|--b|c", "e#f"]),
            (
                "a $b \"$(c (d); e)\" `f g`",
                vec!["a|$b?|$(c (d); e)?|f g?"],
            ),
            (
                "if a; then b 2>&1 >c; fi && d || e | f",
                vec!["a", "b", "d", "e", "f"],
            ),
            ("cat <<-'E' | a\n\tb 'c\n\tE\nd", vec!["cat", "a", "d"]),
            (
                "a {b,c} {1..3} {d},{e} \"{f,g}\"",
                vec!["a|{b,c}?|{1..3}?|{d},{e}|{f,g}"],
            ),
            ("a 'never closed", vec!["a|never closed"]),
        ] {
            assert_eq!(words_of(script), expected, "{script}");
        }
    }

    #[test]
    fn a_group_that_is_sent_to_the_background_takes_its_commands_along() {
        let found = commands("a\n(until b; do c; done; d) >log 2>&1 &\nwhile e; do f & done");
        let flags = found
            .iter()
            .map(|it| (it.line, it.is_in_loop, it.is_in_background));
        let expected = [
            (1, false, false),
            (2, true, true),
            (2, true, true),
            (2, false, true),
            (3, true, false),
            (3, true, true),
        ];
        assert_eq!(Vec::from_iter(flags), expected);
    }

    #[test]
    fn any_text_is_read_to_its_end() {
        let pieces = Vec::from_iter("a \n;&|()<>'\"\\`${}#-é".chars());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let script = String::from_iter((0..24).filter_map(|_| random.choice(&pieces)));
            assert!(commands(&script).len() <= script.len(), "{script}");
        }
    }
}
