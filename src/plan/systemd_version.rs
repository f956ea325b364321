//! What differs between the versions of systemd that images have.

use super::inventory::HostInventory;

/// Where systemd looks for a program that a unit names without its folder, and its `PATH`.
pub const PROGRAM_FOLDERS: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];

/// Where distributions keep systemd's own library.
const LIBRARY_FOLDERS: [&str; 5] = [
    "/usr/lib/systemd",
    "/usr/lib64/systemd",
    "/usr/lib/x86_64-linux-gnu/systemd",
    "/usr/lib/aarch64-linux-gnu/systemd",
    "/lib/systemd",
];

/// Whether the image's systemd is older than a version after 231. From that one on, its library
/// has the version in its name, which saves starting a program.
pub fn is_older_than(host: &dyn HostInventory, version: u32) -> bool {
    let mut paths = LIBRARY_FOLDERS.iter().flat_map(|folder| host.list(folder));
    let found = paths.find_map(|path| {
        let (_, rest) = path.split_once("/libsystemd-shared-")?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u32>().ok()
    });
    let is_installed = |folder: &&str| host.exists(&format!("{folder}/systemd"));
    found.map_or_else(
        || LIBRARY_FOLDERS.iter().any(is_installed),
        |it| it < version,
    )
}

/// Whether `%` begins a specifier in `DefaultEnvironment=`. No one spelling suits both kinds.
pub fn has_default_specifiers(host: &dyn HostInventory) -> bool {
    !is_older_than(host, 249)
}

/// A program as `ExecStart=` must name it. Before version 239 systemd takes only a whole path.
pub fn program(host: &dyn HostInventory, name: &str) -> String {
    if !is_older_than(host, 239) {
        return name.to_owned();
    }
    path_of(host, name).unwrap_or_else(|| format!("/usr/bin/{name}"))
}

/// Where systemd finds a program.
pub fn path_of(host: &dyn HostInventory, program: &str) -> Option<String> {
    if program.starts_with('/') {
        return host.exists(program).then(|| program.to_owned());
    }
    let mut paths = PROGRAM_FOLDERS.iter().map(|it| format!("{it}/{program}"));
    paths.find(|path| !program.is_empty() && host.exists(path))
}
