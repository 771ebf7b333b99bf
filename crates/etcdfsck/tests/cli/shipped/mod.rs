//! The example files that ship with the binary.
