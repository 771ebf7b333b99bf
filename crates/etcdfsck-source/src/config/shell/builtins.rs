//! One simple command: an assignment, a command of the shell itself, a function or a program.

use std::path::Path;

use super::expand::list;
use super::lexer::RawWord;
use super::{Flow, Shell, parser};
use crate::config::environment::Export;
use crate::config::paths::Located;
use crate::config::value::{Value, Word, is_name};
use crate::config::{ConfigError, Loss, Origin, RemarkKind, program};

const DECLARATIONS: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];
/// What a file of variables may hold beside assignments and declarations.
const HARMLESS: [&str; 8] = ["[", "test", ":", "true", "false", "echo", "umask", "ulimit"];

impl Shell<'_> {
    pub(super) fn simple(&mut self, raw: &[RawWord]) -> Result<Flow, ConfigError> {
        // Any command may have to go through all variables.
        if let Some(first) = raw.first() {
            self.launch.spend(self.environment.size() / 64, &first.origin)?;
        }
        let (assignments, command) = raw.split_at(raw.iter().take_while(|word| word.assigned_name().is_some()).count());
        let is_declaration = command.first().is_some_and(|first| DECLARATIONS.contains(&first.written.as_str()));
        let mut words = Vec::new();
        for word in command {
            if is_declaration && word.assigned_name().is_some() {
                words.push(self.joined(word)?);
            } else {
                words.extend(self.fields(word)?);
            }
        }
        let Some((first, arguments)) = words.split_first() else {
            for assignment in assignments {
                let assignment = self.joined(assignment)?;
                self.assign(&assignment);
            }
            return Ok(Flow::On);
        };

        let (name, origin) = (first.text(), &first.origin);
        self.launch.spend(name.len().max(16), origin)?;
        if self.is_broken_by_carriage_return(&name, arguments) {
            self.launch.remark(origin, RemarkKind::BrokenScript { by: "carriage return" });
        }
        match name.trim_end_matches('\r') {
            "" => {}
            _ if is_declaration => self.declare(&name, arguments),
            "unset" => self.unset(arguments),
            "set" => self.set_options(arguments, origin),
            "shift" => self.forget("@", origin),
            "read" | "getopts" | "mapfile" => arguments.iter().for_each(|name| self.forget(&name.text(), origin)),
            "cd" | "pushd" | "popd" => self.change_directory(arguments),
            "." | "source" => return self.source(arguments),
            "eval" => return self.eval(arguments, origin),
            "exit" => return Ok(Flow::Ended),
            "return" => {
                self.keep_for_return(origin)?;
                return Ok(Flow::Ended);
            }
            flag if flag.starts_with("--") && assignments.is_empty() => {
                self.outcome.flags.extend(words.iter().cloned())
            }
            _ => return self.call(assignments, &words),
        }
        Ok(Flow::On)
    }

    /// A line of nothing else is a command that is not found, which only matters after `set -e`.
    fn is_broken_by_carriage_return(&self, name: &str, arguments: &[Word]) -> bool {
        let last = arguments.last().map(Word::text).unwrap_or_default();
        match name {
            "\r" => self.stops_on_errors,
            "set" | "cd" | "." | "source" | "export" | "unset" | "exec" => {
                last.ends_with('\r') && !last.contains('=') && (name != "exec" || arguments.len() == 1)
            }
            _ => name.ends_with('\r'),
        }
    }

    /// Takes `NAME=value` or `NAME+=value`.
    fn assign(&mut self, assignment: &Word) {
        let Some((name, mut value)) = assignment.value.split_once('=') else { return };
        let mut name = name.to_string();
        if name.ends_with('+') {
            name.pop();
            let mut earlier = self.environment.get(&name).map(|word| word.value.clone()).unwrap_or_default();
            earlier.append(&value);
            value = earlier;
        }
        self.environment.set(&name, assignment.with(value));
    }

    fn declare(&mut self, command: &str, arguments: &[Word]) {
        let has = |option| arguments.iter().map(Word::text).any(|text| text.starts_with('-') && text.contains(option));
        let (is_exported, is_unexported) = (command == "export" || has('x'), command == "export" && has('n'));
        let is_local = !matches!(command, "export" | "readonly") && !has('g');
        for word in arguments.iter().filter(|word| !word.text().starts_with('-')) {
            let text = word.text();
            let name = text.split(['=', '+']).next().unwrap_or_default();
            if !is_name(name) {
                continue;
            }
            if let Some(locals) = self.locals.last_mut().filter(|_| is_local) {
                locals.entry(name.to_owned()).or_insert_with(|| self.environment.variable(name).cloned());
            }
            self.assign(word);
            if is_exported {
                self.environment.set_export(name, if is_unexported { Export::No } else { Export::Yes });
            }
        }
        let has_unknown_name =
            |word: &&Word| !word.value.split_once('=').map_or(word.value.is_known(), |(name, _)| name.is_known());
        if let Some(word) = arguments.iter().find(has_unknown_name) {
            self.unread(&word.origin);
        }
    }

    fn unset(&mut self, names: &[Word]) {
        for name in names.iter().filter(|name| is_name(&name.text())) {
            // An empty value, since one from outside is gone too.
            self.environment.set(&name.text(), name.with(Value::default()));
            self.environment.set_export(&name.text(), Export::No);
        }
    }

    pub(super) fn set_options(&mut self, arguments: &[Word], origin: &Origin) {
        let mut rest = arguments;
        while let Some((first, after)) = rest.split_first() {
            let mut option = first.text();
            if option == "--" || !option.starts_with(['-', '+']) {
                let arguments = if option == "--" { after } else { rest };
                return self.set_arguments(arguments, origin);
            }
            rest = after;
            if let Some((long, after)) = rest.split_first().filter(|_| option.ends_with('o')) {
                option.push_str(match long.text().as_str() {
                    "allexport" => "a",
                    "errexit" => "e",
                    _ => "",
                });
                rest = after;
            }
            let is_on = option.starts_with('-');
            if option.contains('a') {
                self.environment.exports_all = if is_on { Export::Yes } else { Export::No };
            }
            if option.contains('e') {
                self.stops_on_errors = is_on;
            }
        }
    }

    pub(super) fn set_arguments(&mut self, arguments: &[Word], origin: &Origin) {
        self.environment.set("@", Word { value: list(arguments), origin: origin.clone() });
    }

    pub(super) fn forget(&mut self, name: &str, origin: &Origin) {
        self.environment.set(name, Word { value: Value::unknown(&format!("${name}")), origin: origin.clone() });
    }

    fn change_directory(&mut self, arguments: &[Word]) {
        let target = arguments.last().map_or_else(|| Value::unknown("~"), |word| word.value.clone());
        let text = target.to_string();
        // Relative paths are sought beside the script anyway.
        if text.contains("dirname") && text.contains("$0") && text.ends_with([')', '`']) {
            return;
        }
        match &mut self.environment.working_dir {
            Some(dir) if !text.starts_with('/') => {
                dir.append(&Value::known("/"));
                dir.append(&target);
            }
            dir => *dir = Some(target),
        }
    }

    fn source(&mut self, arguments: &[Word]) -> Result<Flow, ConfigError> {
        let Some(named) = arguments.first() else { return Ok(Flow::On) };
        let mut path = named.value.clone();
        if let Some(dir) = self.environment.working_dir.as_ref().filter(|_| !named.text().starts_with('/')) {
            path = Value([dir.0.as_slice(), &Value::known("/").0, &path.0].concat());
        }
        let written = path.to_string();
        if !path.is_known() || !matches!(self.launch.paths.locate(Path::new(&written)), Located::Host(_)) {
            self.unread(&named.origin);
            return Ok(Flow::On);
        }
        // A file that does not exist is taken to be optional.
        let Some((file, text)) = self.launch.include(Path::new(&written), &named.origin)? else { return Ok(Flow::On) };
        let script = self.parse(&text, &Origin::new(&file, 1))?;
        self.run_until_return(&script, &named.origin)
    }

    fn eval(&mut self, arguments: &[Word], origin: &Origin) -> Result<Flow, ConfigError> {
        let text = arguments.iter().map(|word| word.value.as_script()).collect::<Vec<_>>().join(" ");
        self.launch.spend(text.len(), origin)?;
        // An unknown part can be a whole command, or close a quote.
        let Some(script) = parser::parse(&text, origin).ok().filter(|_| !text.starts_with("$(")) else {
            self.unread(origin);
            return Ok(Flow::On);
        };
        self.deeper(origin, |shell| shell.run(&script, origin))
    }

    /// From here on, any variable may have any value.
    fn unread(&mut self, origin: &Origin) {
        self.environment.doubt_everything();
        self.launch.remark(origin, RemarkKind::Unread);
    }

    /// A function or a program, with the assignments that hold for it alone.
    fn call(&mut self, assignments: &[RawWord], words: &[Word]) -> Result<Flow, ConfigError> {
        let Some((first, arguments)) = words.split_first() else { return Ok(Flow::On) };
        let (name, origin) = (first.text(), &first.origin);
        let mut earlier = Vec::new();
        let mut is_split_value = false;
        for assignment in assignments {
            let variable = assignment.assigned_name().unwrap_or_default();
            earlier.push((variable, self.environment.variable(variable).cloned()));
            let assignment = self.joined(assignment)?;
            self.assign(&assignment);
            self.environment.set_export(variable, Export::Yes);
            // In `ARGS=--data-dir /var/lib/etcd` and `DIR= /var/lib/etcd`, the path is not meant as a program.
            is_split_value =
                assignment.text().contains("=-") || (assignment.text().ends_with('=') && arguments.is_empty());
        }

        let starts = self.launch.starts.len();
        let mut flow = Flow::On;
        if let Some(bodies) = self.functions.get(&name).cloned() {
            flow = self.call_function(&bodies, arguments, origin)?;
        } else if !is_split_value {
            self.run_program(words)?;
            if name == "exec" && !arguments.is_empty() {
                flow = Flow::Ended;
            } else if !first.value.is_known() && self.launch.starts.len() == starts {
                self.call_any_function(origin)?;
            }
        }
        let is_heading = name.starts_with('[') && name.trim_end().ends_with(']');
        if !self.functions.contains_key(&name) && !HARMLESS.contains(&name.as_str()) && !is_heading {
            self.outcome.first_program.get_or_insert_with(|| origin.clone());
        }
        self.launch.lose_variable(origin, &name, Loss::NoAssignment);
        for (variable, value) in earlier.into_iter().rev() {
            self.environment.restore(variable, value);
        }
        Ok(flow)
    }

    fn run_program(&mut self, words: &[Word]) -> Result<(), ConfigError> {
        let Some(first) = words.first() else { return Ok(()) };
        self.launch.spend(self.environment.size() / 16, &first.origin)?;
        let starts = self.launch.starts.len();
        program::run(words, self.environment.inherited(), self.caller, self.launch)?;
        if self.launch.starts.len() == starts {
            return Ok(());
        }
        self.launch.spend(self.environment.size() + 1000, &first.origin)?;
        for (name, word, export) in self.environment.iter() {
            if export == Export::No && !self.used.contains(name) && !word.value.is_empty() {
                self.launch.lose_variable(&word.origin, name, Loss::NotExported);
            }
        }
        Ok(())
    }
}
