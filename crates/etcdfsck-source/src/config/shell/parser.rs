//! The commands of a script, as far as they decide which of them run.

use std::rc::Rc;

use super::lexer::{Lexer, REDIRECTION, RawWord, Token};
use crate::config::{ConfigError, Origin};

const MAX_NESTING: usize = 32;
const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

#[derive(Debug)]
pub(super) enum Command {
    Simple(Vec<RawWord>),
    Group(Vec<Command>),
    /// Its variables are lost afterwards: `( )`, a part of a pipeline, or a job in the background.
    Subshell(Box<Command>),
    /// Exactly one of these runs.
    OneOf(Vec<Command>),
    /// These run in order, but may stop before any of them, as after `&&`.
    Perhaps(Vec<Command>),
    /// The variable of a `for` loop gets a value.
    Forget(RawWord),
    Function {
        name: String,
        body: Rc<Command>,
    },
}

pub(super) fn parse(text: &str, start: &Origin) -> Result<Command, ConfigError> {
    let mut lexer = Lexer::new(text, start);
    let mut parser = Parser { next: lexer.token()?, lexer, nesting: 0 };
    let script = parser.list()?;
    match &parser.next {
        Token::End => Ok(script),
        Token::Word(word) => Err(word.origin.error(format!("a shell does not expect `{}` here", word.written))),
        Token::Operator(operator) => {
            Err(parser.lexer.here().error(format!("a shell does not expect `{operator}` here")))
        }
    }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    next: Token,
    nesting: usize,
}

impl Parser<'_> {
    fn list(&mut self) -> Result<Command, ConfigError> {
        let mut commands = Vec::new();
        loop {
            self.skip_newlines()?;
            if !self.is_at_command() {
                return Ok(Command::Group(commands));
            }
            let command = self.and_or()?;
            if self.take("&")? {
                commands.push(Command::Subshell(Box::new(command)));
            } else {
                self.take(";")?;
                commands.push(command);
            }
        }
    }

    fn and_or(&mut self) -> Result<Command, ConfigError> {
        let mut commands = vec![self.pipeline()?];
        let mut after_and = Vec::new();
        loop {
            let is_and = self.take("&&")?;
            if !is_and && !self.take("||")? {
                break;
            }
            self.skip_newlines()?;
            let command = self.pipeline()?;
            if !is_and {
                commands.push(Command::Perhaps(std::mem::take(&mut after_and)));
                commands.push(Command::Perhaps(vec![command]));
            } else if after_and.is_empty() && commands.last().is_some_and(|test| test.always_leads_to(&command)) {
                commands.push(command);
            } else {
                after_and.push(command);
            }
        }
        if !after_and.is_empty() {
            commands.push(Command::Perhaps(after_and));
        }
        Ok(Command::Group(commands))
    }

    fn pipeline(&mut self) -> Result<Command, ConfigError> {
        while self.take("!")? || self.take("time")? {}
        let mut command = self.command()?;
        let mut earlier = Vec::new();
        while self.take("|")? || self.take("|&")? {
            self.skip_newlines()?;
            earlier.push(Command::Subshell(Box::new(std::mem::replace(&mut command, self.command()?))));
        }
        if earlier.is_empty() {
            return Ok(command);
        }
        earlier.push(Command::Subshell(Box::new(command)));
        Ok(Command::Group(earlier))
    }

    fn command(&mut self) -> Result<Command, ConfigError> {
        if self.skip_redirections()? && !self.is_at_command() {
            return Ok(Command::Group(Vec::new()));
        }
        let command = self.nested(Self::command_at_this_depth)?;
        self.skip_redirections()?;
        Ok(command)
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Command, ConfigError>) -> Result<Command, ConfigError> {
        if self.nesting >= MAX_NESTING {
            return Err(self.lexer.here().error("commands are nested too deeply"));
        }
        self.nesting += 1;
        let command = parse(self);
        self.nesting -= 1;
        command
    }

    fn command_at_this_depth(&mut self) -> Result<Command, ConfigError> {
        if self.take("(")? {
            Ok(Command::Subshell(Box::new(self.list_until(")")?)))
        } else if self.take("{")? {
            self.list_until("}")
        } else if self.take("if")? {
            self.conditional()
        } else if self.take("case")? {
            self.case()
        } else if self.take("while")? || self.take("until")? {
            Ok(Command::Group(vec![self.list_until("do")?, Command::Perhaps(vec![self.list_until("done")?])]))
        } else if self.take("for")? || self.take("select")? {
            let variable = self.word()?;
            while !self.take("do")? {
                if matches!(self.advance()?, Token::End) {
                    return Err(self.expected("do"));
                }
            }
            Ok(Command::Group(vec![Command::Forget(variable), Command::Perhaps(vec![self.list_until("done")?])]))
        } else if self.take("function")? {
            let name = self.word()?;
            self.function(name)
        } else {
            let mut words = vec![self.word()?];
            if self.is_at("(") {
                return self.function(words.remove(0));
            }
            self.skip_redirections()?;
            while matches!(self.next, Token::Word(_)) {
                words.push(self.word()?);
                self.skip_redirections()?;
            }
            Ok(Command::Simple(words))
        }
    }

    /// From after `if` or `elif` to after `fi`.
    fn conditional(&mut self) -> Result<Command, ConfigError> {
        let test = self.list_until("then")?;
        let body = self.list()?;
        let otherwise = if self.take("elif")? {
            self.nested(Self::conditional)?
        } else if self.take("else")? {
            self.list_until("fi")?
        } else {
            self.expect("fi")?;
            if test.always_leads_to(&body) {
                return Ok(Command::Group(vec![test, body]));
            }
            Command::Group(Vec::new())
        };
        Ok(Command::Group(vec![test, Command::OneOf(vec![body, otherwise])]))
    }

    fn case(&mut self) -> Result<Command, ConfigError> {
        self.word()?;
        self.skip_newlines()?;
        self.expect("in")?;
        let (mut arms, mut has_catch_all, mut falls_through) = (Vec::new(), false, false);
        loop {
            self.skip_newlines()?;
            if self.take("esac")? {
                break;
            }
            self.take("(")?;
            has_catch_all |= self.word()?.written == "*";
            while self.take("|")? {
                self.word()?;
            }
            self.expect(")")?;
            arms.push(self.list()?);
            falls_through |= !self.take(";;")? && (self.take(";&")? || self.take(";;&")?);
        }
        if falls_through {
            return Ok(Command::Group(arms.into_iter().map(|arm| Command::Perhaps(vec![arm])).collect()));
        }
        if !has_catch_all {
            arms.push(Command::Group(Vec::new()));
        }
        Ok(Command::OneOf(arms))
    }

    fn function(&mut self, name: RawWord) -> Result<Command, ConfigError> {
        if self.take("(")? {
            self.expect(")")?;
        }
        self.skip_newlines()?;
        Ok(Command::Function { name: name.written, body: Rc::new(self.command()?) })
    }

    fn list_until(&mut self, end: &str) -> Result<Command, ConfigError> {
        let list = self.list()?;
        self.expect(end)?;
        Ok(list)
    }

    fn is_at_command(&self) -> bool {
        match &self.next {
            Token::Word(word) => !CLOSING_WORDS.contains(&word.written.as_str()),
            Token::Operator(operator) => *operator == "(" || *operator == REDIRECTION,
            Token::End => false,
        }
    }

    fn is_at(&self, text: &str) -> bool {
        match &self.next {
            Token::Word(word) => word.written == text,
            Token::Operator(operator) => *operator == text,
            Token::End => false,
        }
    }

    fn take(&mut self, text: &str) -> Result<bool, ConfigError> {
        let is_there = self.is_at(text);
        if is_there {
            self.advance()?;
        }
        Ok(is_there)
    }

    fn expect(&mut self, text: &str) -> Result<(), ConfigError> {
        if self.take(text)? { Ok(()) } else { Err(self.expected(text)) }
    }

    fn expected(&self, text: &str) -> ConfigError {
        self.lexer.here().error(format!("a shell expects `{text}` here"))
    }

    fn word(&mut self) -> Result<RawWord, ConfigError> {
        match self.advance()? {
            Token::Word(word) => Ok(word),
            _ => Err(self.lexer.here().error("a shell expects a word here")),
        }
    }

    /// Returns whether there were any.
    fn skip_redirections(&mut self) -> Result<bool, ConfigError> {
        let is_there = self.is_at(REDIRECTION);
        while self.take(REDIRECTION)? {}
        Ok(is_there)
    }

    fn skip_newlines(&mut self) -> Result<(), ConfigError> {
        while self.take("\n")? {}
        Ok(())
    }

    fn advance(&mut self) -> Result<Token, ConfigError> {
        Ok(std::mem::replace(&mut self.next, self.lexer.token()?))
    }
}

impl Command {
    /// Whether this, as the condition of `body`, decides nothing: it cannot fail, or it only tests for the file that
    /// `body` sources.
    fn always_leads_to(&self, body: &Self) -> bool {
        let Some(test) = self.only_words() else { return false };
        if test.iter().all(|word| word.assigned_name().is_some() && !word.written.contains(['`', '(']))
            || test.first().is_some_and(|first| first.written == "export")
        {
            return true;
        }
        let test: Vec<_> = test.iter().flat_map(|word| word.written.split(' ')).collect();
        let (["[" | "[[" | "test", "-e" | "-f" | "-r" | "-s", tested]
        | ["[" | "[[", "-e" | "-f" | "-r" | "-s", tested, _]) = test[..]
        else {
            return false;
        };
        matches!(body.only_words(), Some([dot, file]) if [".", "source"].contains(&dot.written.as_str()) && file.written == tested)
    }

    fn only_words(&self) -> Option<&[RawWord]> {
        match self {
            Self::Simple(words) => Some(words),
            Self::Group(commands) if commands.len() == 1 => commands.first()?.only_words(),
            _ => None,
        }
    }
}
