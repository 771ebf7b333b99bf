//! Hostile conditions and input past the limits.
