//! A source's YAML documents, with each key that is given twice refused or warned of.

use super::notes::Notes;
use crate::document::tree::{Node, Origin};
use crate::document::yaml::{self, Document};

/// None, if the text has a problem. nodeadm takes the last of a repeated key, so a NodeConfig
/// that has one may be in service, and gets only a warning.
pub fn documents(text: &str, origin: &Origin, notes: &mut Notes) -> Vec<Node> {
    let read = yaml::documents_within(text, origin, &mut notes.budget);
    let mut nodes = Vec::new();
    for Document { node, repeats } in notes.accept(read).unwrap_or_default() {
        let is_nodeadms = node.child("kind").and_then(Node::text) == Some("NodeConfig");
        for repeat in repeats {
            let message = format!(
                "the key `{:.100}` is given twice",
                repeat.key.escape_debug()
            );
            if !is_nodeadms || !repeat.is_replaced {
                notes.refuse(&repeat.origin, message, "remove one");
                return Vec::new();
            }
            let effect = "as under nodeadm, all that the earlier one held is lost";
            notes.warn(&repeat.origin, format!("{message}; {effect}"));
        }
        nodes.push(node);
    }
    nodes
}
