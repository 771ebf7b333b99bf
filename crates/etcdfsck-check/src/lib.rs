//! Findings, the passes that make them, and the restart verdict.
