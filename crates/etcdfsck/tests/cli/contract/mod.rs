//! What scripts rely on: the JSON Schema, command lines, exit codes, finding codes and stored formats.
