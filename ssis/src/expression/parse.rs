//! From an expression's text to its tree.

use crate::Converted;
use crate::types::{Size, Type};

const MOST_LEVELS: usize = 200;
/// From the loosest to the tightest. Of two that begin alike, the longer is tried first.
const OPERATORS: [&[&str]; 9] =
    [&["||"], &["&&"], &["|"], &["^"], &["&"], &["==", "!="], &["<=", ">=", "<", ">"], &["+", "-"], &["*", "/", "%"]];

#[derive(Debug, PartialEq)]
pub enum Tree {
    Text(String),
    /// In decimal digits.
    Number(String, Type),
    Boolean(bool),
    Null(Type),
    Reference(Reference),
    Cast(Type, Box<Tree>),
    Unary(&'static str, Box<Tree>),
    Binary(&'static str, Box<Tree>, Box<Tree>),
    /// `condition ? then : otherwise`
    Choice(Box<[Tree; 3]>),
    /// The function's name is in capitals.
    Call(String, Vec<Tree>),
}

#[derive(Debug, PartialEq)]
pub enum Reference {
    Lineage(String),
    Column(String),
    Variable(String),
}

pub fn parse(text: &str) -> Converted<Tree> {
    let mut parser = Parser { rest: text, level: 0 };
    let tree =
        parser.choice().and_then(|tree| if parser.rest.trim().is_empty() { Ok(tree) } else { Err("an operator") });
    let place = text[..text.len() - parser.rest.len()].chars().count() + 1;
    tree.map_err(|wanted| format!("an expression needs {wanted} at its character {place}"))
}

/// The error is what was needed.
type Parsed<T> = Result<T, &'static str>;

struct Parser<'a> {
    rest: &'a str,
    level: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, mark: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: &'static str) -> Parsed<()> {
        self.take(mark).then_some(()).ok_or(mark)
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|letter| !belongs(letter)).unwrap_or(self.rest.len()));
        taken
    }

    fn until(&mut self, end: &'static str) -> Parsed<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end).ok_or(end)?;
        Ok(taken)
    }

    fn descend(&mut self) -> Parsed<()> {
        self.level += 1;
        if self.level > MOST_LEVELS { Err("fewer levels") } else { Ok(()) }
    }

    fn choice(&mut self) -> Parsed<Tree> {
        let level = self.level;
        let mut tree = self.binary(0)?;
        if self.take("?") {
            self.descend()?;
            let then = self.choice()?;
            self.expect(":")?;
            tree = Tree::Choice(Box::new([tree, then, self.choice()?]));
        }
        self.level = level;
        Ok(tree)
    }

    fn binary(&mut self, loosest: usize) -> Parsed<Tree> {
        let level = self.level;
        let mut tree = self.unary()?;
        loop {
            let all =
                OPERATORS.iter().enumerate().flat_map(|(rank, alike)| alike.iter().map(move |mark| (rank, *mark)));
            let next = all.into_iter().find(|(_, mark)| self.rest.trim_start().starts_with(mark));
            let Some((rank, operator)) = next.filter(|(rank, _)| *rank >= loosest) else { break };
            self.take(operator);
            self.descend()?;
            tree = Tree::Binary(operator, tree.into(), self.binary(rank + 1)?.into());
        }
        self.level = level;
        Ok(tree)
    }

    fn unary(&mut self) -> Parsed<Tree> {
        self.descend()?;
        let tree = match ["-", "!", "~"].into_iter().find(|mark| self.take(mark)) {
            Some(operator) => Tree::Unary(operator, self.unary()?.into()),
            None if self.take("(") => match self.data_type()? {
                Some(kind) => Tree::Cast(kind, self.unary()?.into()),
                None => self.choice().and_then(|inner| self.expect(")").map(|()| inner))?,
            },
            None => self.operand()?,
        };
        self.level -= 1;
        Ok(tree)
    }

    /// What follows the `(` of a cast, if this is one.
    fn data_type(&mut self) -> Parsed<Option<Type>> {
        let start = self.rest;
        let name = self.name().unwrap_or_default().to_uppercase();
        let Some(name) = name.strip_prefix("DT_").filter(|name| Type::named(name, Size::default()).is_some()) else {
            self.rest = start;
            return Ok(None);
        };
        let mut numbers = self.until(")")?.split(',').skip(1).map(|number| number.trim().parse::<u32>());
        let mut next = || numbers.next().unwrap_or(Ok(0)).map_err(|_| "a number");
        let (first, second) = (next()?, next()?);
        let small = |number: u32| number.min(38) as u8;
        let scale = small(if name == "NUMERIC" { second } else { first });
        Ok(Type::named(name, Size { length: first, precision: small(first), scale }))
    }

    fn name(&mut self) -> Parsed<&'a str> {
        if self.take("[") {
            return self.until("]");
        }
        let name = self.take_while(|letter| letter.is_alphanumeric() || "_$#@".contains(letter));
        if name.is_empty() { Err("a value") } else { Ok(name) }
    }

    fn operand(&mut self) -> Parsed<Tree> {
        let reference = if self.take("\"") {
            return self.string().map(Tree::Text);
        } else if self.rest.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return self.number();
        } else if self.take("#{") {
            Reference::Lineage(format!("{}]", self.until("]}")?))
        } else if self.take("#") {
            Reference::Lineage(self.name()?.into())
        } else if self.take("@") {
            let name = self.name()?;
            Reference::Variable(if self.take("::") { format!("{name}::{}", self.name()?) } else { name.into() })
        } else {
            return self.named();
        };
        Ok(Tree::Reference(reference))
    }

    fn named(&mut self) -> Parsed<Tree> {
        let mut name = self.name()?;
        // A column may follow its component's name.
        while self.take(".") {
            name = self.name()?;
        }
        Ok(match (&*name.to_uppercase(), self.take("(")) {
            ("TRUE", false) => Tree::Boolean(true),
            ("FALSE", false) => Tree::Boolean(false),
            (_, false) => Tree::Reference(Reference::Column(name.into())),
            ("NULL", true) => Tree::Null(self.data_type()?.ok_or("a type")?),
            (function, true) => {
                let mut arguments = Vec::new();
                while !self.take(")") {
                    if !arguments.is_empty() {
                        self.expect(",")?;
                    }
                    arguments.push(self.choice()?);
                }
                Tree::Call(function.into(), arguments)
            }
        })
    }

    fn string(&mut self) -> Parsed<String> {
        const ESCAPES: [(char, char); 8] = [
            ('a', '\x07'),
            ('b', '\x08'),
            ('f', '\x0C'),
            ('n', '\n'),
            ('r', '\r'),
            ('t', '\t'),
            ('v', '\x0B'),
            ('0', '\0'),
        ];
        let (mut text, mut letters) = (String::new(), self.rest.chars());
        loop {
            text.push(match letters.next().ok_or("a closing quote")? {
                '"' => break,
                '\\' => match letters.next().ok_or("a closing quote")? {
                    'x' => {
                        let code = u32::from_str_radix(&letters.by_ref().take(4).collect::<String>(), 16);
                        code.ok().and_then(char::from_u32).ok_or("four hexadecimal digits after \\x")?
                    }
                    other => ESCAPES.iter().find(|(name, _)| *name == other).map_or(other, |(_, letter)| *letter),
                },
                letter => letter,
            });
        }
        self.rest = letters.as_str();
        Ok(text)
    }

    fn number(&mut self) -> Parsed<Tree> {
        let mut written = self.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '.').to_lowercase();
        if written.ends_with('e') && !written.starts_with("0x") && self.rest.starts_with(['+', '-']) {
            written.push(if self.take("-") || !self.take("+") { '-' } else { '+' });
            written += &self.take_while(|letter| letter.is_ascii_alphanumeric()).to_lowercase();
        }
        let whole = written.trim_end_matches(['u', 'l']);
        let value = whole.strip_prefix("0x").map_or_else(|| whole.parse(), |digits| u64::from_str_radix(digits, 16));
        if let Ok(value) = value {
            let is_long = whole.len() < written.len() || i32::try_from(value).is_err();
            return Ok(Tree::Number(value.to_string(), Type::Integer(if is_long { 64 } else { 32 })));
        }
        let digits = written.trim_end_matches(['f', 'l']);
        let value: f64 = digits.parse().ok().filter(|value: &f64| value.is_finite()).ok_or("a number")?;
        if digits.len() < written.len() || digits.contains('e') {
            return Ok(Tree::Number(
                format!("{value:e}"),
                if written.ends_with('f') { Type::Real } else { Type::Double },
            ));
        }
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let count = |digits: usize| digits.min(38) as u8;
        let kind = Type::numeric(count(whole.len().max(1) + fraction.len()), count(fraction.len()));
        Ok(Tree::Number(format!("{whole:0>1}.{fraction:0<1}"), kind))
    }
}
