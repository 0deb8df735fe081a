//! A precedence-climbing parser for C's integer operators.

use anyhow::{Context, Result, bail, ensure};

use super::Node;
use crate::spec::{DType, suggestion};

/// Both limits keep recursion far from the end of the stack.
const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 1000;

/// Loosest first.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// Each with its least and greatest number of arguments.
const FUNCTIONS: [(&str, usize, usize); 4] =
    [("ceil_div", 2, 2), ("min", 2, MAX_TOKENS), ("max", 2, MAX_TOKENS), ("next_pow2", 1, 1)];

pub(super) fn parse(text: &str) -> Result<Node> {
    let tokens = tokenize(text);
    ensure!(tokens.len() <= MAX_TOKENS, "it has more than {MAX_TOKENS} tokens; shorten it");
    let mut parser = Parser { rest: &tokens, depth: 0 };
    let root = parser.conditional()?;
    match parser.rest.first() {
        Some(extra) => bail!("unexpected `{extra}`"),
        None => Ok(root),
    }
}

fn tokenize(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let pair =
            LEVELS.iter().flat_map(|level| level.iter()).any(|op| op.len() == 2 && rest.starts_with(op));
        let length = match rest.find(|c| !in_word(c)).unwrap_or(rest.len()) {
            0 if pair => 2,
            0 => first.len_utf8(),
            word => word,
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

struct Parser<'a> {
    rest: &'a [&'a str],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self) -> Result<&'a str> {
        let (first, rest) = self.rest.split_first().context("it ends too early")?;
        self.rest = rest;
        Ok(first)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.first() == Some(&token) && self.take().is_ok()
    }

    fn require(&mut self, token: &str) -> Result<()> {
        let found = self.take().with_context(|| format!("a `{token}` is missing"))?;
        ensure!(found == token, "expected `{token}`, found `{found}`");
        Ok(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Node>) -> Result<Node> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let node = parse(self);
        self.depth -= 1;
        node
    }

    fn conditional(&mut self) -> Result<Node> {
        let test = self.binary(0)?;
        if !self.eat("?") {
            return Ok(test);
        }
        let yes = self.nested(Self::conditional)?;
        self.require(":")?;
        Ok(Node::Apply("?", vec![test, yes, self.nested(Self::conditional)?]))
    }

    fn binary(&mut self, loosest: usize) -> Result<Node> {
        let mut left = self.operand()?;
        while let Some((level, operator)) = self.next_operator().filter(|(level, _)| *level >= loosest) {
            self.take()?;
            left = Node::Apply(operator, vec![left, self.binary(level + 1)?]);
        }
        Ok(left)
    }

    fn next_operator(&self) -> Option<(usize, &'static str)> {
        let token = self.rest.first()?;
        LEVELS.iter().enumerate().find_map(|(level, all)| Some((level, *all.iter().find(|op| *op == token)?)))
    }

    /// Consumes `TYPE )` if that comes next.
    fn closing_type(&mut self) -> Option<DType> {
        let close = self.rest.iter().take(5).position(|token| *token == ")")?;
        let dtype = DType::from_cuda(&self.rest[..close].join(" "))?;
        self.rest = &self.rest[close + 1..];
        Some(dtype)
    }

    fn operand(&mut self) -> Result<Node> {
        let token = self.take()?;
        if let Some(operator) = ["-", "+", "!", "~"].into_iter().find(|op| *op == token) {
            return Ok(Node::Apply(operator, vec![self.nested(Self::operand)?]));
        }
        match token {
            "(" => self.parenthesized(),
            "true" | "false" => Ok(Node::Literal((token == "true").into())),
            "True" | "False" => Ok(Node::Apply("!", vec![Node::Literal((token == "False").into())])),
            _ if token.starts_with(|c: char| c.is_ascii_digit() || c == '.') => literal(token),
            _ if !crate::spec::scan::is_identifier(token) => bail!("unexpected `{token}`"),
            _ if self.eat("(") => self.call(token),
            _ => Ok(Node::Name(token.into())),
        }
    }

    /// Casts to an integer type are accepted and do nothing: the arithmetic is 64-bit already.
    fn parenthesized(&mut self) -> Result<Node> {
        if let Some(dtype) = self.closing_type() {
            ensure!(!dtype.is_float(), "expressions hold integers only; do {dtype} arithmetic in the kernel");
            return self.nested(Self::operand);
        }
        let inner = self.nested(Self::conditional)?;
        self.require(")")?;
        Ok(inner)
    }

    fn call(&mut self, name: &str) -> Result<Node> {
        if name == "sizeof" {
            let dtype = self.closing_type().context("`sizeof` takes a scalar type, such as float")?;
            return Ok(Node::Literal(dtype.size() as i64));
        }
        if DType::from_cuda(name).is_some_and(|dtype| !dtype.is_float()) {
            return self.parenthesized();
        }
        let Some((function, least, most)) = FUNCTIONS.into_iter().find(|(known, ..)| *known == name) else {
            bail!("unknown function `{name}`{}", suggestion(name, FUNCTIONS.map(|(known, ..)| known)));
        };
        let mut arguments = vec![self.nested(Self::conditional)?];
        while self.eat(",") {
            arguments.push(self.nested(Self::conditional)?);
        }
        self.require(")")?;
        ensure!((least..=most).contains(&arguments.len()), "`{name}` takes {least} arguments");
        Ok(Node::Apply(function, arguments))
    }
}

fn literal(token: &str) -> Result<Node> {
    let lower = token.to_ascii_lowercase();
    let digits = lower.trim_end_matches(['u', 'l']);
    let value = match digits.strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16),
        None => i64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    value
        .map(Node::Literal)
        .ok()
        .with_context(|| format!("expressions hold 64-bit integers only, not `{token}`"))
}
