//! Salvage, plans, the one writer and undo.
