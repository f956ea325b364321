//! The input formats and their envelopes.
