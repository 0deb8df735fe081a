//! Specializes an expression, and writes it out in another language.

use anyhow::{Result, ensure};

use super::{Expr, Node};

/// Each `let` is written out where it is used, so a chain of them can double in length again and again.
const MAX_TEXT_BYTES: usize = 1 << 18;

/// Each needs the functions `quotient`, `modulo`, `ceil_div`, `least`, `most` and `next_pow2`, on 64-bit
/// integers, and a variable `s_NAME` for each name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Language {
    Cpp,
    Python,
    Rust,
}

impl Expr {
    fn of(root: Node) -> Self {
        Self { text: root.write(Language::Cpp), root }
    }

    pub(crate) fn name(name: &str) -> Self {
        Self::of(Node::Name(name.into()))
    }

    /// `operator` is spelt as in C.
    pub(crate) fn apply(operator: &'static str, operands: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Node::folded(operator, operands.into_iter().map(|operand| operand.root).collect()))
    }

    /// If `operator` is its outermost.
    pub(crate) fn operands_of(&self, operator: &str) -> Option<Vec<Self>> {
        let Node::Apply(outermost, operands) = &self.root else { return None };
        (*outermost == operator).then(|| operands.iter().cloned().map(Self::of).collect())
    }

    /// Zero if any of them is.
    pub(crate) fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        conditions.into_iter().reduce(|all, next| Self::apply("&&", [all, next])).unwrap_or(1.into())
    }

    /// With each known name replaced, and whatever is then constant worked out.
    pub(crate) fn specialized(&self, known: &dyn Fn(&str) -> Option<Self>) -> Result<Self> {
        let made = Self::of(self.root.specialized(known));
        ensure!(
            made.text.len() <= MAX_TEXT_BYTES,
            "`{self}` is too long once its `let` names are written out"
        );
        Ok(made)
    }

    pub fn constant(&self) -> Option<i64> {
        self.root.constant()
    }

    /// Whether Python would make a `bool` of it, where `is_flag` says which names are.
    pub(crate) fn is_boolean(&self, is_flag: &dyn Fn(&str) -> bool) -> bool {
        matches!(&*self.text, "true" | "false") || self.root.is_boolean(is_flag)
    }

    pub fn as_condition_in(&self, language: Language) -> String {
        self.root.test(language)
    }

    pub fn written_in(&self, language: Language) -> String {
        self.root.write(language)
    }
}

impl Node {
    fn constant(&self) -> Option<i64> {
        if let Self::Literal(value) = self { Some(*value) } else { None }
    }

    fn is_truth(&self) -> bool {
        matches!(self, Self::Apply("&&" | "||" | "!" | "==" | "!=" | "<" | "<=" | ">" | ">=", _))
    }

    fn is_boolean(&self, is_flag: &dyn Fn(&str) -> bool) -> bool {
        let all = |nodes: &[Self]| nodes.iter().all(|node| node.is_boolean(is_flag));
        match self {
            Self::Name(name) => is_flag(name),
            Self::Apply("?", operands) => all(&operands[1..]),
            Self::Apply("&" | "|" | "^", operands) => all(operands),
            _ => self.is_truth(),
        }
    }

    fn specialized(&self, known: &dyn Fn(&str) -> Option<Expr>) -> Self {
        match self {
            Self::Name(name) if let Some(value) = known(name) => value.root,
            Self::Apply(operator, operands) => {
                Self::folded(operator, operands.iter().map(|operand| operand.specialized(known)).collect())
            }
            _ => self.clone(),
        }
    }

    fn folded(operator: &'static str, mut operands: Vec<Self>) -> Self {
        let truths: Vec<_> =
            operands.iter().map(|operand| operand.constant().map(|value| value != 0)).collect();
        match (operator, &truths[..]) {
            ("?", [Some(test), _, _]) => operands.swap_remove(if *test { 1 } else { 2 }),
            ("&&", _) if truths.contains(&Some(false)) => Self::Literal(0),
            ("||", _) if truths.contains(&Some(true)) => Self::Literal(1),
            ("&&" | "||", [Some(_), None]) if operands[1].is_truth() => operands.swap_remove(1),
            ("&&" | "||", [None, Some(_)]) if operands[0].is_truth() => operands.swap_remove(0),
            _ => {
                let node = Self::Apply(operator, operands);
                node.eval(&|_| Err(anyhow::anyhow!("not constant"))).map_or(node, Self::Literal)
            }
        }
    }

    /// As a condition, which is safe beside `&&`.
    fn test(&self, language: Language) -> String {
        let is_python = language == Language::Python;
        match self {
            Self::Literal(value) => [["false", "true"], ["False", "True"]][usize::from(is_python)]
                [usize::from(*value != 0)]
            .into(),
            Self::Apply(operator, operands) if self.is_truth() => {
                let tests = || operands.iter().map(|operand| operand.test(language)).collect::<Vec<_>>();
                match *operator {
                    "&&" => tests().join(if is_python { " and " } else { " && " }),
                    "||" => format!("({})", tests().join(if is_python { " or " } else { " || " })),
                    "!" => format!("{}({})", if is_python { "not " } else { "!" }, tests().concat()),
                    _ => operands
                        .iter()
                        .map(|operand| operand.write(language))
                        .collect::<Vec<_>>()
                        .join(&format!(" {operator} ")),
                }
            }
            _ => format!("{} != 0", self.write(language)),
        }
    }

    fn write(&self, language: Language) -> String {
        use Language::{Cpp, Python, Rust};

        let (operator, operands) = match self {
            Self::Name(name) => return format!("s_{name}"),
            Self::Literal(i64::MIN) if language == Cpp => return "(-9223372036854775807LL - 1)".into(),
            Self::Literal(value) => {
                let text = format!("{value}{}", ["LL", "", "i64"][language as usize]);
                return if *value < 0 { format!("({text})") } else { text };
            }
            Self::Apply(operator, operands) => (*operator, operands),
        };
        let values = operands.iter().filter(|_| !self.is_truth());
        let texts: Vec<String> = values.map(|operand| operand.write(language)).collect();
        let call =
            |name: &str| texts.iter().cloned().reduce(|a, b| format!("{name}({a}, {b})")).unwrap_or_default();
        match (operator, &texts[..], language) {
            (.., Cpp) if self.is_truth() => format!("(long long)({})", self.test(Cpp)),
            (.., Python) if self.is_truth() => format!("(1 if {} else 0)", self.test(Python)),
            (.., Rust) if self.is_truth() => format!("i64::from({})", self.test(Rust)),
            ("?", [_, yes, no], Cpp) => format!("({} ? {yes} : {no})", operands[0].test(Cpp)),
            ("?", [_, yes, no], Python) => format!("({yes} if {} else {no})", operands[0].test(Python)),
            ("?", [_, yes, no], Rust) => {
                format!("(if {} {{ {yes} }} else {{ {no} }})", operands[0].test(Rust))
            }
            ("~", [a], Rust) => format!("(!{a})"),
            // PyTorch's symbolic sizes have no `~`.
            ("~", [a], Python) => format!("(-1 - {a})"),
            ("-" | "~", [a], _) => format!("({operator}{a})"),
            ("next_pow2", [a], _) => format!("next_pow2({a})"),
            (_, [a], _) => a.clone(),
            ("/", ..) => call("quotient"),
            ("%", ..) => call("modulo"),
            ("min", ..) => call("least"),
            ("max", ..) => call("most"),
            ("ceil_div", ..) => call("ceil_div"),
            _ => format!("({})", texts.join(&format!(" {operator} "))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_fold_and_the_rest_is_written_out() {
        let cases = [
            ("n > 8 && T > 300", ["0LL", "0", "0i64"]),
            (
                "T == 256 && n < 9",
                ["(long long)(s_n < 9LL)", "(1 if s_n < 9 else 0)", "i64::from(s_n < 9i64)"],
            ),
            (
                "T ? n / -T : 1 / 0",
                ["quotient(s_n, (-256LL))", "quotient(s_n, (-256))", "quotient(s_n, (-256i64))"],
            ),
            (
                "n ? ~n : T",
                [
                    "(s_n != 0 ? (~s_n) : 256LL)",
                    "((-1 - s_n) if s_n != 0 else 256)",
                    "(if s_n != 0 { (!s_n) } else { 256i64 })",
                ],
            ),
        ];
        for (text, wanted) in cases {
            let made =
                text.parse::<Expr>().unwrap().specialized(&|name| (name == "T").then(|| 256.into())).unwrap();
            assert_eq!(
                [Language::Cpp, Language::Python, Language::Rust].map(|each| made.written_in(each)),
                wanted
            );
        }
    }
}
