//! systemd's folders, and the quoting that keeps text as text in its units.

use std::fmt::Write;

pub const RUN_UNIT: &str = "nodeboot.service";
pub const WATCH_UNIT: &str = "nodeboot-watch.service";
pub const FILES_UNIT: &str = "nodeboot-files.service";
/// Left by a `watch` that has exited, so that a run which has work for it starts it again.
pub const WATCH_EXITED: &str = "/run/nodeboot/watch-exited";

pub const OWN_FOLDER: &str = "/etc/systemd/system";
pub const RUNTIME_FOLDER: &str = "/run/systemd/system";

/// Where units are looked for, strongest first.
pub const UNIT_FOLDERS: [&str; 5] = [
    OWN_FOLDER,
    RUNTIME_FOLDER,
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// Where generators put the units that they make, as from fstab and init scripts.
pub const GENERATED_FOLDERS: [&str; 3] = [
    "/run/systemd/generator.early",
    "/run/systemd/generator",
    "/run/systemd/generator.late",
];

/// `getty@.service` for `getty@tty1.service`.
pub fn template_of(unit: &str) -> Option<String> {
    let (stem, rest) = unit.split_once('@')?;
    let (instance, kind) = rest.rsplit_once('.')?;
    (!instance.is_empty()).then(|| format!("{stem}@.{kind}"))
}

/// Where a unit's file may be, strongest first.
pub fn unit_paths(unit: &str) -> impl Iterator<Item = String> {
    (UNIT_FOLDERS.iter()).map(move |folder| format!("{folder}/{unit}"))
}

/// As `systemd-escape --path --suffix` gives it.
pub fn unit_name(path: &str, suffix: &str) -> String {
    let bytes = path.trim_matches('/').bytes().enumerate();
    let escaped = bytes.map(|(index, byte)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        b'_' | b':' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        other => format!("\\x{other:02x}"),
    });
    format!("{}.{suffix}", escaped.collect::<String>())
}

/// One word of an `ExecStart=` line, safe from splitting, `%` specifiers and `$` variables.
pub fn quote_argument(word: &str) -> String {
    let mut quoted = String::from('"');
    for character in word.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '%' | '$' => quoted.extend([character, character]),
            control if control.is_ascii_control() => {
                let _ = write!(quoted, "\\x{:02x}", u32::from(control));
            }
            other => quoted.push(other),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_argument_cannot_escape_its_quotes() {
        let quoted = super::quote_argument("a b\"\\ %h $HOME\nExecStart=/bin/evil");
        assert_eq!(quoted, r#""a b\"\\ %%h $$HOME\x0aExecStart=/bin/evil""#);
    }
}
