//! Follows a shell script to the commands that start etcd.
//!
//! Nothing is run, and no condition is decided. Every branch is followed, and where branches meet, a variable on which
//! they differ becomes unknown.

mod builtins;
mod expand;
mod lexer;
mod parser;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub(super) use self::lexer::starts_with_a_setting;
use self::parser::Command;
use super::environment::{Environment, Variable};
use super::file::BYTE_ORDER_MARK;
use super::launch::Launch;
use super::paths::PathMap;
use super::value::{Value, Word};
use super::{ConfigError, Origin, RemarkKind};

/// Of commands, functions, sourced files and further shells inside each other.
const MAX_DEPTH: usize = 160;

/// What runs a command.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    /// Whether a variable or an argument that nothing sets is really absent.
    is_environment_known: bool,
    depth: usize,
}

impl Caller {
    /// systemd or the kubelet.
    pub const MANAGER: Self = Self { is_environment_known: true, depth: 0 };
    pub const UNKNOWN: Self = Self { is_environment_known: false, depth: 0 };

    pub fn is_outermost(self) -> bool {
        self.depth == 0
    }
}

/// What is left of a script beside its starts of etcd. It matters for a file that only lists variables or flags.
#[derive(Default)]
pub(super) struct Outcome {
    pub environment: Environment,
    /// The words of the lines that begin with `--`.
    pub flags: Vec<Word>,
    /// The first command that has no place in such a list.
    pub first_program: Option<Origin>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    On,
    /// The next command is not reached on this path.
    Ended,
}

struct Shell<'a> {
    launch: &'a mut Launch,
    caller: Caller,
    environment: Environment,
    functions: BTreeMap<String, Vec<Rc<Command>>>,
    /// For each running function, what its local variables hide.
    locals: Vec<BTreeMap<String, Option<Variable>>>,
    /// What held at the `return` commands of the running function or sourced file.
    returned: Option<Environment>,
    /// The variables that the script itself has read.
    used: BTreeSet<String>,
    stops_on_errors: bool,
    outcome: Outcome,
}

pub(super) fn run(
    text: &str,
    start: &Origin,
    arguments: &[Word],
    environment: Environment,
    caller: Caller,
    launch: &mut Launch,
) -> Result<Outcome, ConfigError> {
    let mut shell = Shell::new(environment, caller, launch);
    if caller.is_environment_known || !arguments.is_empty() {
        shell.set_arguments(arguments, start);
    }
    if let Some(interpreter) = text.split('\n').next().filter(|line| line.starts_with("#!")) {
        if interpreter.ends_with('\r') {
            shell.launch.remark(start, RemarkKind::BrokenScript { by: "carriage return" });
        }
        for option in
            interpreter.split_whitespace().skip(1).filter(|word| word.starts_with('-') && !word.starts_with("--"))
        {
            shell.set_options(&[Word { value: Value::known(option), origin: start.clone() }], start);
        }
    }
    let script = shell.parse(text, start)?;
    shell.run_until_return(&script, start)?;
    Ok(Outcome { environment: shell.environment, ..shell.outcome })
}

/// The words of a script's first command, assignments included.
pub(super) fn first_command(text: &str, start: &Origin, environment: Environment) -> Result<Vec<Word>, ConfigError> {
    let mut launch = Launch::new(PathMap::new(&start.file, &start.file));
    let mut shell = Shell::new(environment, Caller::MANAGER, &mut launch);
    let (mut lexer, mut words) = (lexer::Lexer::new(text.trim_start(), start), Vec::new());
    while let lexer::Token::Word(word) = lexer.token()? {
        words.extend(shell.fields(&word)?);
    }
    Ok(words)
}

impl<'a> Shell<'a> {
    fn new(environment: Environment, caller: Caller, launch: &'a mut Launch) -> Self {
        Self {
            launch,
            caller,
            environment,
            functions: BTreeMap::new(),
            locals: Vec::new(),
            returned: None,
            used: BTreeSet::new(),
            stops_on_errors: false,
            outcome: Outcome::default(),
        }
    }

    /// A script that an editor has broken is remarked on, and then read as it was meant.
    fn parse(&mut self, text: &str, start: &Origin) -> Result<Command, ConfigError> {
        self.launch.spend(text.len(), start)?;
        let unmarked = text.trim_start_matches(BYTE_ORDER_MARK);
        let spoils_only_a_comment = unmarked.starts_with('#') && !unmarked.starts_with("#!");
        if unmarked.len() != text.len() && !spoils_only_a_comment {
            self.launch.remark(start, RemarkKind::BrokenScript { by: "byte-order mark" });
        }
        let parsed = parser::parse(unmarked, start);
        let Some((before, _)) = unmarked.split_once("\r\n").filter(|_| parsed.is_err()) else { return parsed };
        let script = parser::parse(&unmarked.replace("\r\n", "\n"), start)?;
        let origin = Origin::new(&start.file, start.line + before.matches('\n').count());
        self.launch.remark(&origin, RemarkKind::BrokenScript { by: "carriage return" });
        Ok(script)
    }

    /// `origin` gets the blame if the script is too large to follow.
    fn run(&mut self, command: &Command, origin: &Origin) -> Result<Flow, ConfigError> {
        self.launch.spend(1, origin)?;
        self.deeper(origin, |shell| match command {
            Command::Simple(words) => shell.simple(words),
            Command::Group(commands) => shell.run_in_order(commands, origin),
            Command::Subshell(command) => shell.run_apart(command, origin),
            Command::OneOf(branches) => shell.run_one_of(branches, origin),
            Command::Perhaps(commands) => shell.run_perhaps(commands, origin),
            Command::Forget(variable) => {
                shell.forget(&variable.written, &variable.origin);
                Ok(Flow::On)
            }
            Command::Function { name, body } => {
                shell.launch.spend(shell.functions.get(name).map_or(0, Vec::len), origin)?;
                shell.define(name, body);
                Ok(Flow::On)
            }
        })
    }

    fn run_in_order(&mut self, commands: &[Command], origin: &Origin) -> Result<Flow, ConfigError> {
        for command in commands {
            if self.run(command, origin)? == Flow::Ended {
                return Ok(Flow::Ended);
            }
        }
        Ok(Flow::On)
    }

    fn run_apart(&mut self, command: &Command, origin: &Origin) -> Result<Flow, ConfigError> {
        let (environment, returned) = (self.copy_of_environment(origin)?, self.returned.take());
        self.run(command, origin)?;
        (self.environment, self.returned) = (environment, returned);
        Ok(Flow::On)
    }

    fn run_one_of(&mut self, branches: &[Command], origin: &Origin) -> Result<Flow, ConfigError> {
        let before = self.copy_of_environment(origin)?;
        let mut after = None;
        for branch in branches {
            self.environment = before.clone();
            let flow = self.run(branch, origin)?;
            let environment = self.copy_of_environment(origin)?;
            if flow == Flow::On {
                after = Some(merged(after, environment));
            }
        }
        Ok(self.go_on_with(after))
    }

    fn run_perhaps(&mut self, commands: &[Command], origin: &Origin) -> Result<Flow, ConfigError> {
        let mut after = None;
        for command in commands {
            after = Some(merged(after, self.copy_of_environment(origin)?));
            if self.run(command, origin)? == Flow::Ended {
                return Ok(self.go_on_with(after));
            }
        }
        let after = merged(after, std::mem::take(&mut self.environment));
        Ok(self.go_on_with(Some(after)))
    }

    /// A second definition may stand in another branch, so a call may run either.
    fn define(&mut self, name: &str, body: &Rc<Command>) {
        let bodies = self.functions.entry(name.to_owned()).or_default();
        if !bodies.iter().any(|known| Rc::ptr_eq(known, body)) {
            bodies.push(Rc::clone(body));
        }
    }

    fn call_function(
        &mut self,
        bodies: &[Rc<Command>],
        arguments: &[Word],
        origin: &Origin,
    ) -> Result<Flow, ConfigError> {
        let before = self.copy_of_environment(origin)?;
        let mut after = None;
        for body in bodies {
            self.launch.spend(before.size(), origin)?;
            self.environment = before.clone();
            self.locals.push(BTreeMap::from([("@".to_owned(), self.environment.variable("@").cloned())]));
            self.set_arguments(arguments, origin);
            let flow = self.run_until_return(body, origin)?;
            for (name, hidden) in self.locals.pop().unwrap_or_default() {
                self.environment.restore(&name, hidden);
            }
            if flow == Flow::On {
                after = Some(merged(after, std::mem::take(&mut self.environment)));
            }
        }
        self.environment = before;
        Ok(self.go_on_with(after))
    }

    /// For a command such as `"$1"`, which may name any function or none.
    fn call_any_function(&mut self, origin: &Origin) -> Result<(), ConfigError> {
        if !self.locals.is_empty() {
            return Ok(());
        }
        let unknown = [Word { value: Value::unknown("$@"), origin: origin.clone() }];
        let before = self.copy_of_environment(origin)?;
        let bodies: Vec<_> = self.functions.values().flatten().cloned().collect();
        let flow = self.call_function(&bodies, &unknown, origin)?;
        self.environment = if flow == Flow::On { before.either(std::mem::take(&mut self.environment)) } else { before };
        Ok(())
    }

    fn run_until_return(&mut self, body: &Command, origin: &Origin) -> Result<Flow, ConfigError> {
        let outer = self.returned.take();
        if self.run(body, origin)? == Flow::On {
            self.keep_for_return(origin)?;
        }
        let after = std::mem::replace(&mut self.returned, outer);
        Ok(self.go_on_with(after))
    }

    fn keep_for_return(&mut self, origin: &Origin) -> Result<(), ConfigError> {
        let environment = self.copy_of_environment(origin)?;
        self.returned = Some(merged(self.returned.take(), environment));
        Ok(())
    }

    /// `None` if no path leads on.
    fn go_on_with(&mut self, environment: Option<Environment>) -> Flow {
        let Some(environment) = environment else { return Flow::Ended };
        self.environment = environment;
        Flow::On
    }

    fn copy_of_environment(&mut self, origin: &Origin) -> Result<Environment, ConfigError> {
        self.launch.spend(self.environment.size(), origin)?;
        Ok(self.environment.clone())
    }

    fn deeper<T>(
        &mut self,
        origin: &Origin,
        step: impl FnOnce(&mut Self) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        if self.caller.depth >= MAX_DEPTH {
            return Err(origin.error("functions and scripts call each other too deeply"));
        }
        self.caller.depth += 1;
        let result = step(self);
        self.caller.depth -= 1;
        result
    }
}

fn merged(earlier: Option<Environment>, environment: Environment) -> Environment {
    match earlier {
        Some(earlier) => earlier.either(environment),
        None => environment,
    }
}
