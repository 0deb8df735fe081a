//! The syntax of each `// kopt:` statement.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Argument, Definition, Jit, Launch, Line, Meaning, Phase, Pick, Plan, Scratch, TensorMap};
use crate::spec::scan::{comma_separated, is_identifier, parenthesized};
use crate::spec::{DType, Expr, is_triton, python_lines, suggestion};

const FORMS: [(&str, &str); 9] = [
    ("tune", "tune NAME = a, b, ... [if EXPR]"),
    ("let", "let NAME = EXPR"),
    ("require", "require EXPR"),
    ("pick", "pick NAME = a, NAME = b [if EXPR]"),
    ("scratch", "scratch TYPE name[EXPR] [zeroed]"),
    ("tensormap", "tensormap name = TENSOR dims(...) strides(...) box(...) [swizzle(N)] [if EXPR]"),
    ("launch", "launch kernel<<<GRID, BLOCK[, SHARED]>>>(ARGS) [cluster(x, y, z)] [cooperative] [if EXPR]"),
    (
        "backward",
        "backward kernel<<<GRID, BLOCK[, SHARED]>>>(ARGS) [cluster(x, y, z)] [cooperative] [if EXPR]",
    ),
    ("prepare", "prepare kernel<<<GRID, BLOCK[, SHARED]>>>(ARGS) [if EXPR]"),
];

/// The one fault of a plan that a model can mend without touching the source.
#[derive(Debug)]
pub struct NoLaunchLine {
    pub(super) example: String,
}

impl fmt::Display for NoLaunchLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = match comment_mark(&self.example) {
            Some("#") => "grid and arguments, `tl.constexpr` ones too",
            _ => "grid, block and arguments, and a struct's fields in braces",
        };
        write!(
            f,
            "the file has no launch line\nhelp: add one like this, with the kernel's own name, {parts}:\n{}",
            self.example
        )
    }
}

impl std::error::Error for NoLaunchLine {}

/// What makes a line a comment. A plan reads the same in either kind, so it needs no knowledge of its file's language.
pub(super) fn comment_mark(line: &str) -> Option<&'static str> {
    ["//", "#"].into_iter().find(|mark| line.trim_start().starts_with(mark))
}

/// Each statement with its line number, less any trailing comment or semicolon. A Triton file's strings have none.
pub(super) fn statements(source: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut python = is_triton(source).then(|| python_lines(source));
    source.lines().zip(1..).filter_map(move |(line, number)| {
        let is_code = python.as_mut().and_then(Iterator::next).is_none_or(|(_, is_code)| is_code);
        let mark = comment_mark(line).filter(|_| is_code)?;
        let statement = line.trim_start()[mark.len()..].trim_start().strip_prefix("kopt:")?;
        Some((number, statement.split(mark).next()?.trim().trim_end_matches(';')))
    })
}

impl Plan {
    /// What can be found wrong with a source's plan lines while the signature or the launch is unknown.
    pub fn check_syntax(source: &str) -> Result<()> {
        Self::unchecked(source).map(drop)
    }

    pub(super) fn unchecked(source: &str) -> Result<Self> {
        let mut plan = Self::parse("// kopt: launch k<<<1, 1>>>()", &"void k(float* y)".parse()?)?;
        (plan.source, plan.launches, plan.is_triton) = (source.into(), Vec::new(), is_triton(source));
        for (number, statement) in statements(source) {
            plan.add(number, statement).map_err(|cause| anyhow!("plan line {number}: {cause}"))?;
        }
        Ok(plan)
    }

    pub(super) fn add(&mut self, number: usize, statement: &str) -> Result<()> {
        let (keyword, rest) =
            statement.split_at(statement.find(|c: char| !c.is_alphabetic()).unwrap_or(statement.len()));
        let Some((_, form)) = FORMS.iter().find(|(known, _)| *known == keyword) else {
            bail!("unknown statement `{keyword}`{}", suggestion(keyword, FORMS.map(|(known, _)| known)));
        };
        self.add_known(number, keyword, rest, form.contains("if EXPR")).map_err(|cause| {
            anyhow!(
                "{cause}\nhelp: the form is `{}`, on one line",
                self.in_own_words(&format!("// kopt: {form}"))
            )
        })
    }

    fn add_known(&mut self, number: usize, keyword: &str, rest: &str, conditional: bool) -> Result<()> {
        let (body, condition) = split_condition(rest)?;
        ensure!(conditional || condition.is_none(), "`{keyword}` takes no `if`");
        let launch = |body, phase| launch(body, phase, self.is_triton);
        ensure!(
            !(self.is_triton && keyword == "tensormap" && body.contains("swizzle(")),
            "Triton chooses the swizzle"
        );
        match keyword {
            "tune" | "let" => {
                self.definitions.push(Line { number, item: definition(keyword, body)?, condition })
            }
            "require" => self.requirements.push(Line { number, item: body.parse()?, condition }),
            "pick" => self.picks.push(Line { number, item: pick(body)?, condition }),
            "scratch" => self.scratch.push(Line { number, item: scratch(body)?, condition }),
            "tensormap" => self.maps.push(Line { number, item: tensor_map(body)?, condition }),
            "prepare" => self.launches.push(Line { number, item: launch(body, Phase::Prepare)?, condition }),
            "backward" => {
                self.launches.push(Line { number, item: launch(body, Phase::Backward)?, condition })
            }
            _ => self.launches.push(Line { number, item: launch(body, Phase::Forward)?, condition }),
        }
        Ok(())
    }
}

fn split_condition(text: &str) -> Result<(&str, Option<Expr>)> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let found = text
        .match_indices("if")
        .find(|(at, _)| !text[..*at].ends_with(in_word) && !text[at + 2..].starts_with(in_word));
    Ok(match found {
        Some((at, _)) => (text[..at].trim(), Some(text[at + 2..].parse()?)),
        None => (text.trim(), None),
    })
}

fn identifier(text: &str) -> Result<String> {
    ensure!(is_identifier(text.trim()), "`{}` is not a name", text.trim());
    Ok(text.trim().into())
}

fn assignment(text: &str) -> Result<(String, &str)> {
    let (name, value) = text.split_once('=').context("an `=` is missing")?;
    Ok((identifier(name)?, value.trim()))
}

fn constant(text: &str) -> Result<i64> {
    text.parse::<Expr>()?.eval(&|name| bail!("`{name}` is not a number, and only numbers can be listed"))
}

fn expressions(list: &str) -> Result<Vec<Expr>> {
    comma_separated(list).into_iter().map(str::parse).collect()
}

/// Takes `keyword(a, b)` off the front of `rest`, if it is there.
fn clause(rest: &mut &str, keyword: &str) -> Result<Option<Vec<Expr>>> {
    let Some((inside, after)) = rest.strip_prefix(keyword).and_then(parenthesized) else { return Ok(None) };
    *rest = after;
    expressions(inside).map(Some)
}

fn definition(keyword: &str, body: &str) -> Result<Definition> {
    let (name, value) = assignment(body)?;
    if keyword == "let" {
        return Ok(Definition {
            name,
            meaning: Meaning::Let(value.parse()?),
            is_macro: false,
            lists_booleans: false,
        });
    }
    let (mut values, mut lists_booleans) = (indexmap::IndexSet::new(), true);
    for value in comma_separated(value) {
        values.insert(constant(value)?);
        lists_booleans &= value.parse::<Expr>()?.is_boolean(&|_| false);
    }
    ensure!(!values.is_empty(), "`{name}` has no values");
    Ok(Definition {
        name,
        meaning: Meaning::Tune(values.into_iter().collect()),
        is_macro: true,
        lists_booleans,
    })
}

fn pick(body: &str) -> Result<Pick> {
    ensure!(!body.is_empty(), "it picks nothing");
    let choice = |text| assignment(text).and_then(|(name, value)| Ok((name, constant(value)?)));
    comma_separated(body).into_iter().map(choice).collect()
}

fn scratch(body: &str) -> Result<Scratch> {
    let (declaration, rest) = body.split_once('[').context("the size is missing")?;
    let (elements, flag) = rest.split_once(']').context("a `]` is missing")?;
    ensure!(matches!(flag.trim(), "" | "zeroed"), "unexpected `{}`", flag.trim());
    let mut words: Vec<&str> = declaration.split_whitespace().collect();
    let name = identifier(words.pop().unwrap_or_default())?;
    let spelling = words.join(" ");
    let dtype = DType::from_cuda(&spelling).with_context(|| {
        format!("unknown type `{spelling}`{}", suggestion(&spelling, DType::cuda_names()))
    })?;
    Ok(Scratch { name, dtype, elements: elements.parse()?, zeroed: !flag.trim().is_empty() })
}

fn tensor_map(body: &str) -> Result<TensorMap> {
    let (name, value) = assignment(body)?;
    let (tensor, rest) = value.split_once(char::is_whitespace).context("`dims(...)` is missing")?;
    let mut rest = rest.trim_start();
    let dims = clause(&mut rest, "dims")?.context("`dims(...)` is missing")?;
    let strides = clause(&mut rest, "strides")?.unwrap_or_default();
    let tile = clause(&mut rest, "box")?.context("`box(...)` is missing")?;
    let swizzle = match clause(&mut rest, "swizzle")?.as_deref() {
        None => 0.into(),
        Some([bytes]) => bytes.clone(),
        Some(_) => bail!("`swizzle` takes one value"),
    };
    ensure!(rest.is_empty(), "unexpected `{rest}`");
    let rank = dims.len();
    ensure!(
        (1..=5).contains(&rank) && tile.len() == rank,
        "`dims` and `box` take the same 1 to 5 values, innermost first"
    );
    ensure!(
        strides.len() == rank - 1,
        "`strides` takes {} values: the bytes of each dimension but the innermost",
        rank - 1
    );
    Ok(TensorMap { name, tensor: identifier(tensor)?, dims, strides, tile, swizzle })
}

fn launch(body: &str, phase: Phase, is_triton: bool) -> Result<Launch> {
    let (kernel, rest) = body.split_once("<<<").context("`<<<` is missing")?;
    let kernel = kernel.trim();
    // The name is pasted into source, so it may hold nothing but a name and template arguments.
    let path = kernel.split('<').next().unwrap_or_default().trim();
    let plain = kernel.chars().all(|c| c.is_ascii_alphanumeric() || " _:<>,()+-*/%!=&|?".contains(c));
    ensure!(
        plain && !kernel.contains("/*") && path.split("::").all(is_identifier),
        "`{kernel}` is not a kernel's name"
    );

    let (geometry, rest) = rest.split_once(">>>").context("`>>>` is missing")?;
    let (grid, block, shared) = match comma_separated(geometry)[..] {
        [grid] if is_triton => (grid, "1", "0"),
        _ if is_triton => bail!(
            "in a Triton file, `<<<...>>>` takes only a grid; use dim3(x, y, z) for more dimensions, and NUM_WARPS for the block"
        ),
        [grid, block] => (grid, block, "0"),
        [grid, block, shared] | [grid, block, shared, "0"] => (grid, block, shared),
        _ => bail!(
            "`<<<...>>>` takes a grid, a block and perhaps shared bytes; use dim3(x, y, z) for more dimensions"
        ),
    };
    let (arguments, mut rest) = parenthesized(rest).context("the arguments are missing")?;
    if let Some(name) = comma_separated(arguments).into_iter().filter(|_| is_triton).find_map(keyword_of) {
        match name.strip_prefix("num_").filter(|option| ["warps", "stages", "ctas"].contains(option)) {
            Some(option) => bail!("`{name}` is no argument; write `{option}(N)` after the arguments"),
            None => bail!("arguments go by position, `tl.constexpr` ones too, so leave out `{name}=`"),
        }
    }
    let argument = |text| argument(if is_triton && text == "None" { "nullptr" } else { text });
    let mut launch = Launch {
        kernel: kernel.into(),
        grid: dimensions(grid)?,
        block: dimensions(block)?,
        shared: shared.parse()?,
        arguments: comma_separated(arguments).into_iter().map(argument).collect::<Result<_>>()?,
        cluster: None,
        cooperative: false,
        phase,
        carveout: None,
        jit: is_triton.then(Jit::default),
    };
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix("cooperative") {
            (launch.cooperative, rest) = (true, after.trim_start());
        } else if let Some(jit) = &mut launch.jit {
            jit_option(&mut rest, jit)?;
        } else {
            let cluster = clause(&mut rest, "cluster")?.with_context(|| format!("unexpected `{rest}`"))?;
            ensure!((1..=3).contains(&cluster.len()), "`cluster` takes 1 to 3 values");
            launch.cluster = Some(cluster);
        }
    }
    Ok(launch)
}

/// The name in Python's `name=value`.
fn keyword_of(argument: &str) -> Option<&str> {
    let (name, value) = argument.split_once('=')?;
    Some(name.trim()).filter(|name| is_identifier(name) && !value.starts_with('='))
}

/// Takes one clause off the front of `rest`.
fn jit_option(rest: &mut &str, jit: &mut Jit) -> Result<()> {
    for (keyword, option) in [("warps", &mut jit.warps), ("stages", &mut jit.stages), ("ctas", &mut jit.ctas)]
    {
        if let Some(mut values) = clause(rest, keyword)? {
            ensure!(values.len() == 1, "`{keyword}` takes one value");
            *option = values.pop();
            return Ok(());
        }
    }
    bail!("unexpected `{rest}`")
}

fn dimensions(text: &str) -> Result<Vec<Expr>> {
    let mut rest = text;
    let Some(extents) = clause(&mut rest, "dim3")? else { return Ok(vec![text.parse()?]) };
    ensure!(rest.is_empty() && (1..=3).contains(&extents.len()), "`dim3` takes 1 to 3 values");
    Ok(extents)
}

fn argument(text: &str) -> Result<Argument> {
    // The type's name, and the grouping of inner braces, say nothing that the compiler does not.
    if let Some((_, fields)) = text.split_once('{') {
        ensure!(text.ends_with('}'), "a `}}` is missing from `{text}`");
        let fields = fields.replace(['{', '}'], " ");
        return comma_separated(fields.trim_end().trim_end_matches(','))
            .into_iter()
            .map(argument)
            .collect::<Result<_>>()
            .map(Argument::Struct);
    }
    if text == "nullptr" {
        return Ok(Argument::Null);
    }
    text.parse().map(Argument::Expr).or_else(|error| {
        ensure!(
            !text.contains("::"),
            "a plan cannot see the source's names, so write `{text}` as its number"
        );
        let float = text.trim_end_matches(['f', 'F']).parse::<f64>().ok();
        float.filter(|value| value.is_finite()).map(Argument::Float).ok_or(error)
    })
}
