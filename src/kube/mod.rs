//! The few Kubernetes API calls that a node makes about itself, with its own credential.

mod api;
mod certificate;
pub mod cordon;
pub mod credential;
pub mod drain;
pub mod images;
pub mod kubeconfig;
pub mod node;
pub mod watch;

pub use api::{Api, ApiError, retry};
