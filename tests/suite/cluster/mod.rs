//! Against a real etcd and API server.
