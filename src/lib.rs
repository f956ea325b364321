//! nodeboot takes a fresh cloud virtual machine to a Ready Kubernetes node, and sees it out again.
