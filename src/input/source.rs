//! One source of configuration, as it was read.

/// The most that one source may hold, after unpacking.
pub const SIZE_LIMIT: usize = 4 << 20;

#[derive(Clone, PartialEq)]
pub struct Source {
    pub name: String,
    /// Its content, or why it cannot be read.
    pub bytes: Result<Vec<u8>, String>,
}

impl Source {
    pub fn user_data(bytes: Vec<u8>) -> Self {
        let (name, bytes) = ("user data".to_owned(), Ok(bytes));
        Self { name, bytes }
    }
}
