//! The commands of the manual, run as written.
