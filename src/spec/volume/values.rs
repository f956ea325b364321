//! The text that reaches mkfs, mount, LVM and fstab, checked so that it stays text.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::spec::ValueProblem;
use crate::spec::text::{checked_text, written_as_text};

/// Nothing may be mounted on these, above them or beneath them.
const PROTECTED: [&str; 17] = [
    "/var/lib/nodeboot",
    "/run/nodeboot",
    "/run/systemd",
    "/run/udev",
    "/var/run",
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/sbin",
];

/// A directory that a volume may cover, with no doubled or trailing slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MountPoint(String);

impl MountPoint {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.0)
    }

    /// Where it really is, on a node that has this root.
    pub fn under(&self, root: &Path) -> PathBuf {
        root.join(self.0.trim_start_matches('/'))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        is_within(&self.0, &other.0)
    }

    pub fn last_part(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn numbered(&self, number: usize) -> Self {
        Self(format!("{self}/{number}"))
    }
}

impl std::str::FromStr for MountPoint {
    type Err = ValueProblem;

    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        let parts: Vec<&str> = text
            .split('/')
            .filter(|p| !matches!(*p, "" | "."))
            .collect();
        if !text.starts_with('/') || parts.contains(&"..") || text.contains(char::is_control) {
            return Err(ValueProblem::new(
                "this is not a plain absolute path",
                "start it with /, and leave out .. and control characters",
            ));
        }
        if text.len() > 200 {
            let fix = "keep it to 200 bytes, so that systemd can name its unit";
            return Err(ValueProblem::new("this mount point is too long", fix));
        }
        let point = Self(format!("/{}", parts.join("/")));
        let overlaps = |kept: &&&str| is_within(&point.0, kept) || is_within(kept, &point.0);
        match PROTECTED.iter().find(overlaps) {
            None => Ok(point),
            Some(kept) => Err(ValueProblem::new(
                format!("a volume here would hide files in {kept}"),
                "choose a directory for data, such as /data or /var/lib/containerd",
            )),
        }
    }
}

/// For paths with no doubled or trailing slash.
fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    rest.is_some_and(|rest| folder == "/" || rest.is_empty() || rest.starts_with('/'))
}

impl fmt::Display for MountPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

written_as_text!(MountPoint, "An absolute path for a volume to cover");

checked_text!(
    /// One mount option, such as noatime.
    MountOption,
    |text| {
        // An SELinux context holds commas, inside quotes.
        let pieces: Vec<&str> = text.split('"').collect();
        let has_bare_comma = pieces.iter().step_by(2).any(|piece| piece.contains(','));
        let is_plain = text.chars().all(|c| c.is_ascii_graphic() && c != '\\');
        if text.is_empty() || !is_plain || has_bare_comma || pieces.len().is_multiple_of(2) {
            let fix = r#"write one option to a string, such as ["noatime", "prjquota"]"#;
            return Err(ValueProblem::new("this is not one mount option", fix));
        }
        let key = text.split('=').next().unwrap_or_default();
        let reserved = ["bind", "rbind", "move", "remount", "loop", "auto", "noauto"];
        if reserved.contains(&key) || key.starts_with("x-systemd.") {
            let message = "nodeboot decides how and when a volume is mounted";
            return Err(ValueProblem::new(message, "remove this option"));
        }
        Ok(())
    }
);

checked_text!(
    /// One word of a command line.
    Argument,
    |text| {
        if !text.is_empty() && !text.contains(char::is_control) {
            return Ok(());
        }
        let fix = r#"write one word to a string, such as ["-i", "size=512"]"#;
        Err(ValueProblem::new("this cannot be an argument", fix))
    }
);

checked_text!(
    /// A filesystem label.
    Label,
    |text| {
        if (1..=16).contains(&text.len()) && !text.contains(char::is_control) {
            return Ok(());
        }
        let fix = "use 1 to 12 bytes for xfs, or up to 16 otherwise";
        Err(ValueProblem::new("this cannot be a filesystem label", fix))
    }
);

checked_text!(
    /// The name of an LVM volume group or logical volume.
    LvmName,
    |text| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "+_.-".contains(c);
        let starts_well = !text.starts_with(['-', '.']);
        if (1..=60).contains(&text.len()) && text.chars().all(allowed) && starts_well {
            return Ok(());
        }
        let fix = "use up to 60 letters, digits and + _ . -, starting with a letter or digit";
        Err(ValueProblem::new("LVM would refuse this name", fix))
    }
);

checked_text!(
    /// `user`, `user:group` or `:group`, by name or number.
    Owner,
    |text| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-$".contains(c);
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        if !text.is_empty() && !text.ends_with(':') && user.chars().chain(group.chars()).all(allowed)
        {
            return Ok(());
        }
        let fix = r#"write "user", "user:group" or numbers such as "1000:1000""#;
        Err(ValueProblem::new("this is not an owner", fix))
    }
);

/// Permission bits, written in octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(u32);

impl Mode {
    pub fn bits(self) -> u32 {
        self.0
    }
}

impl std::str::FromStr for Mode {
    type Err = ValueProblem;

    fn from_str(text: &str) -> Result<Self, ValueProblem> {
        match u32::from_str_radix(text, 8) {
            Ok(bits) if bits <= 0o7777 => Ok(Self(bits)),
            _ => Err(ValueProblem::new(
                "this is not a file mode",
                r#"write octal digits in quotes, such as "0750""#,
            )),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

written_as_text!(Mode, "Permission bits in octal, such as 0750");

impl Owner {
    /// The user's and the group's, given the texts of `/etc/passwd` and `/etc/group`. As chown
    /// does, it takes a number for a name first. The error is the name that is not there.
    pub fn ids(&self, users: &str, groups: &str) -> Result<(Option<u32>, Option<u32>), &str> {
        fn id<'a>(name: &'a str, table: &str) -> Result<Option<u32>, &'a str> {
            let row = |line: &str| {
                line.strip_prefix(name)?
                    .strip_prefix(':')?
                    .split(':')
                    .nth(1)?
                    .parse()
                    .ok()
            };
            let found = || {
                table
                    .lines()
                    .find_map(row)
                    .or(name.parse().ok())
                    .ok_or(name)
            };
            (!name.is_empty()).then(found).transpose()
        }
        let (user, group) = self.names();
        Ok((id(user, users)?, id(group, groups)?))
    }

    /// The user and the group. Either may be empty.
    pub fn names(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or((&self.0, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_cannot_hide_the_system_or_nodeboots_state() {
        let hiding = [
            "/",
            "//",
            "/var",
            "/var/lib/",
            "/var/lib/nodeboot/x",
            "/usr",
        ];
        let malformed = ["data", "/data/../etc", "/a\nb", "/./etc", ""];
        for text in hiding.into_iter().chain(malformed) {
            assert!(text.parse::<MountPoint>().is_err(), "{text}");
        }
        for (text, plain) in [("/data//a b/", "/data/a b"), ("/library", "/library")] {
            assert_eq!(text.parse::<MountPoint>().unwrap().as_str(), plain);
        }
    }

    #[test]
    fn a_mount_option_is_one_option() {
        for text in ["noatime", r#"context="system_u:object_r:x:s0:c1,c2""#] {
            assert!(text.parse::<MountOption>().is_ok(), "{text}");
        }
        for text in ["a,b", "a b", "a\"", "", "bind", "x-systemd.makefs"] {
            assert!(text.parse::<MountOption>().is_err(), "{text}");
        }
    }
}
