//! The variables of a process or a shell.

use std::collections::BTreeMap;

use super::value::{Doubt, Value, Word};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Export {
    #[default]
    No,
    /// On some paths through a script.
    Perhaps,
    Yes,
}

impl Export {
    fn either(self, other: Self) -> Self {
        if self == other { self } else { Self::Perhaps }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Variable {
    /// `None` after `export NAME` alone.
    pub word: Option<Word>,
    pub export: Export,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Environment {
    variables: BTreeMap<String, Variable>,
    /// A shell's `set -a`.
    pub exports_all: Export,
    /// Where a shell has gone with `cd`.
    pub working_dir: Option<Value>,
}

impl Environment {
    pub fn get(&self, name: &str) -> Option<&Word> {
        self.variables.get(name)?.word.as_ref()
    }

    pub fn set(&mut self, name: &str, word: Word) {
        let exported = self.variables.get(name).map_or(Export::No, |variable| variable.export);
        self.variables.insert(name.to_owned(), Variable { word: Some(word), export: exported.max(self.exports_all) });
    }

    pub fn set_exported(&mut self, name: &str, word: Word) {
        self.variables.insert(name.to_owned(), Variable { word: Some(word), export: Export::Yes });
    }

    pub fn set_export(&mut self, name: &str, export: Export) {
        self.variables.entry(name.to_owned()).or_insert(Variable { word: None, export }).export = export;
    }

    pub fn export_everything(&mut self) {
        self.variables.values_mut().for_each(|variable| variable.export = Export::Yes);
    }

    pub fn remove(&mut self, name: &str) -> Option<Variable> {
        self.variables.remove(name)
    }

    pub fn clear(&mut self) {
        self.variables.clear();
    }

    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name)
    }

    pub fn restore(&mut self, name: &str, variable: Option<Variable>) {
        self.variables.remove(name);
        self.variables.extend(variable.map(|variable| (name.to_owned(), variable)));
    }

    /// The variables that have a value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Word, Export)> {
        self.variables
            .iter()
            .filter_map(|(name, variable)| Some((name.as_str(), variable.word.as_ref()?, variable.export)))
    }

    /// What a program that is started from here gets.
    pub fn inherited(&self) -> Self {
        let mut child = Self { working_dir: self.working_dir.clone(), ..Self::default() };
        for (name, word, export) in self.iter() {
            match export {
                Export::Yes => child.set_exported(name, word.clone()),
                Export::Perhaps => child.set_exported(name, word.with(word.value.clone().doubted(Doubt::Condition))),
                Export::No => {}
            }
        }
        child
    }

    /// Something that cannot be read may have changed any variable.
    pub fn doubt_everything(&mut self) {
        for word in self.variables.values_mut().filter_map(|variable| variable.word.as_mut()) {
            word.value = std::mem::take(&mut word.value).doubted(Doubt::Condition);
        }
    }

    /// What holds where two paths through a script meet.
    pub fn either(mut self, mut other: Self) -> Self {
        let unset = Variable { word: None, export: Export::No };
        for name in other.variables.keys() {
            self.variables.entry(name.clone()).or_insert_with(|| unset.clone());
        }
        for (name, variable) in &mut self.variables {
            let theirs = other.variables.remove(name).unwrap_or_else(|| unset.clone());
            variable.export = variable.export.either(theirs.export);
            variable.word = match (variable.word.take(), theirs.word) {
                (Some(ours), Some(theirs)) => Some(ours.with(ours.value.either(&theirs.value))),
                (Some(only), None) | (None, Some(only)) => Some(only.with(only.value.either(&Value::default()))),
                (None, None) => None,
            };
        }
        self.exports_all = self.exports_all.either(other.exports_all);
        if self.working_dir != other.working_dir {
            self.working_dir = Some(Value::unknown("$PWD"));
        }
        self
    }

    /// A measure of what a copy costs.
    pub fn size(&self) -> usize {
        self.variables
            .iter()
            .map(|(name, variable)| 32 + name.len() + variable.word.as_ref().map_or(0, |word| word.value.len()))
            .sum()
    }
}
