//! YAML and JSON.

use super::problem::Problem;
use super::tree::{Node, Origin};

/// Every document in the text that is not empty.
pub fn documents(_text: &str, origin: &Origin) -> Result<Vec<Node>, Problem> {
    Err(Problem::new(origin, "YAML is not read yet", "use TOML"))
}
