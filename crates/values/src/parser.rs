//! Parses the expressions of C, C++ and Fortran, with GDB's additions: `@`, `$` variables and `'file'::name`.

use anyhow::{Result, anyhow, bail};
use symbols::{Type, TypeKind, TypeRef};

use crate::lexer::{self, Token};
use crate::{Builtin, Context, Object};

const DEPTH_LIMIT: u32 = 200;

/// From the loosest binding to the tightest.
const BINARY_LEVELS: [&[&str]; 12] = [
    &[".eqv.", ".neqv."],
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>", "//"],
    &["@"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// `.not.` binds less tightly than this level.
const BELOW_NOT: usize = 3;

#[derive(Clone)]
pub enum Expr {
    Literal(Object),
    Name {
        name: String,
        file: Option<String>,
    },
    Dollar(String),
    Unary(&'static str, Box<Expr>),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    /// With an operator, as in `+=`. `gives_old` is for `x++`.
    Assign {
        operator: Option<&'static str>,
        target: Box<Expr>,
        value: Box<Expr>,
        gives_old: bool,
    },
    Choice(Box<[Expr; 3]>),
    Member(Box<Expr>, String),
    Index(Box<Expr>, Box<Expr>),
    Call(Box<Expr>, Vec<Expr>),
    /// First, last and step, in a subscript of Fortran's.
    Range(Box<[Option<Expr>; 3]>),
    Cast(TypeRef, Box<Expr>),
    SizeOf(Box<Expr>),
    AlignOf(Box<Expr>),
}

impl Expr {
    pub(crate) fn children(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Name { .. } | Self::Dollar(_) => Vec::new(),
            Self::Unary(_, inner)
            | Self::Member(inner, _)
            | Self::Cast(_, inner)
            | Self::SizeOf(inner)
            | Self::AlignOf(inner) => {
                vec![inner]
            }
            Self::Binary(_, left, right)
            | Self::Index(left, right)
            | Self::Assign { target: left, value: right, .. } => vec![left, right],
            Self::Choice(parts) => parts.iter().collect(),
            Self::Range(parts) => parts.iter().flatten().collect(),
            Self::Call(callee, arguments) => [&**callee].into_iter().chain(arguments).collect(),
        }
    }

    /// The names in it that have to mean something, each with its file.
    pub fn names(&self, context: &dyn Context) -> Vec<(&str, Option<&str>)> {
        let skipped = usize::from(
            matches!(self, Self::Call(callee, _) if crate::intrinsics::named(callee, context).is_some()),
        );
        match self {
            Self::Name { name, file } => vec![(name, file.as_deref())],
            _ => self.children().into_iter().skip(skipped).flat_map(|child| child.names(context)).collect(),
        }
    }

    /// Checks, without evaluating anything, that every name in it means something that needs no call.
    pub fn check_names(&self, context: &dyn Context) -> Result<()> {
        self.names(context).into_iter().try_for_each(|(name, file)| context.lookup(name, file).map(drop))?;
        if self.calls(context) { bail!(crate::CallNeeded) } else { Ok(()) }
    }

    fn calls(&self, context: &dyn Context) -> bool {
        let is_function = |callee: &Self| match callee {
            Self::Name { name, .. } => {
                context.lookup(name, None).is_ok_and(|own| matches!(own.ty.kind, TypeKind::Function { .. }))
            }
            _ => false,
        };
        matches!(self, Self::Call(callee, _) if crate::intrinsics::named(callee, context).is_none() && is_function(callee))
            || self.evaluated_children().into_iter().any(|child| child.calls(context))
    }

    fn evaluated_children(&self) -> Vec<&Self> {
        if matches!(self, Self::SizeOf(_) | Self::AlignOf(_)) { Vec::new() } else { self.children() }
    }

    /// Whether C++ gives it the type `bool`, where C gives it `int`.
    pub(crate) fn is_boolean(&self) -> bool {
        matches!(
            self,
            Self::Unary("!", _) | Self::Binary("==" | "!=" | "<" | "<=" | ">" | ">=" | "&&" | "||", ..)
        )
    }

    /// Whether evaluating it changes the program.
    pub fn assigns(&self) -> bool {
        matches!(self, Self::Assign { target, .. } if !matches!(**target, Self::Dollar(_)))
            || self.evaluated_children().into_iter().any(Self::assigns)
    }
}

pub fn parse(text: &str, context: &dyn Context) -> Result<Expr> {
    let mut parser = Parser::new(text, context)?;
    let expression = parser.assignment()?;
    parser.finish(expression)
}

/// The type that `text` names, or nothing if it does not start like a type.
pub fn parse_type(text: &str, context: &dyn Context) -> Result<Option<TypeRef>> {
    let mut parser = Parser::new(text, context)?;
    parser.type_name()?.map(|ty| parser.finish(ty)).transpose()
}

pub(crate) struct Parser<'a> {
    tokens: Vec<(Token<'a>, &'a str)>,
    pub position: usize,
    depth: u32,
    pub context: &'a dyn Context,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, context: &'a dyn Context) -> Result<Self> {
        Ok(Self { tokens: lexer::tokens(text, context.is_fortran())?, position: 0, depth: 0, context })
    }

    pub fn peek(&self) -> Option<&Token<'a>> {
        self.tokens.get(self.position).map(|token| &token.0)
    }

    pub fn syntax_error(&self) -> anyhow::Error {
        match self.tokens.get(self.position) {
            Some((_, rest)) => anyhow!("syntax error near `{rest}`"),
            None => anyhow!("syntax error: the expression ends too soon"),
        }
    }

    fn finish<T>(&self, parsed: T) -> Result<T> {
        if self.peek().is_some() { Err(self.syntax_error()) } else { Ok(parsed) }
    }

    pub fn take_operator(&mut self, operators: &[&'static str]) -> Option<&'static str> {
        let next = match self.peek()? {
            Token::Operator(next) => next,
            Token::Name("and") => "&&",
            Token::Name("or") => "||",
            _ => return None,
        };
        let found = *operators.iter().find(|operator| **operator == next)?;
        self.position += 1;
        Some(found)
    }

    pub fn take(&mut self, operator: &'static str) -> bool {
        self.take_operator(&[operator]).is_some()
    }

    pub fn expect(&mut self, operator: &'static str) -> Result<()> {
        if self.take(operator) { Ok(()) } else { Err(self.syntax_error()) }
    }

    pub fn take_word(&mut self, wanted: impl Fn(&str) -> bool) -> Option<&'a str> {
        let &Token::Name(word) =
            self.peek().filter(|token| matches!(token, Token::Name(word) if wanted(word)))?
        else {
            return None;
        };
        self.position += 1;
        Some(word)
    }

    fn word(&mut self) -> Result<&'a str> {
        self.take_word(|_| true).ok_or_else(|| self.syntax_error())
    }

    pub fn qualified_name(&mut self) -> Result<String> {
        let mut name = String::from(if self.take("::") { "::" } else { "" }) + self.word()?;
        loop {
            name += self.template_arguments(&name);
            let scoped = match (self.peek(), self.tokens.get(self.position + 1)) {
                (Some(Token::Operator("::")), Some((Token::Name(word), _))) => format!("{name}::{word}"),
                _ => return Ok(name),
            };
            // Fortran's `a(i::n)` is a section.
            if self.context.is_fortran()
                && self.context.lookup(&scoped, None).is_err()
                && self.context.lookup(&name, None).is_ok()
            {
                return Ok(name);
            }
            (name, self.position) = (scoped, self.position + 2);
        }
    }

    /// Takes `<...>`, unless `name` is a variable and this a comparison.
    fn template_arguments(&mut self, name: &str) -> &'a str {
        let Some(&(Token::Operator("<"), rest)) =
            self.tokens.get(self.position).filter(|_| !self.context.is_fortran())
        else {
            return "";
        };
        let mut depth = 0;
        let closing = rest.bytes().position(|byte| {
            depth += i32::from(byte == b'<') - i32::from(byte == b'>');
            depth == 0
        });
        let is_variable = || {
            self.context.lookup(name, None).is_ok_and(|own| !matches!(own.ty.kind, TypeKind::Function { .. }))
        };
        let Some(end) = closing.map(|at| at + 1).filter(|&end| {
            !rest[..end].contains(['|', '"']) && !rest[..end].contains("&& ") && !is_variable()
        }) else {
            return "";
        };
        self.position +=
            self.tokens[self.position..].iter().take_while(|token| token.1.len() > rest.len() - end).count();
        &rest[..end]
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == DEPTH_LIMIT {
            bail!("the expression is nested above the limit of {DEPTH_LIMIT}");
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    pub fn assignment(&mut self) -> Result<Expr> {
        let mut left = self.binary(0)?;
        if self.take("?") {
            let chosen = self.nested(Self::assignment)?;
            self.expect(":")?;
            left = Expr::Choice(Box::new([left, chosen, self.nested(Self::assignment)?]));
        }
        let Some(spelled) =
            self.take_operator(&["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="])
        else {
            return Ok(left);
        };
        let operator = spelled.strip_suffix('=').filter(|operator| !operator.is_empty());
        Ok(Expr::Assign {
            operator,
            target: left.into(),
            value: self.nested(Self::assignment)?.into(),
            gives_old: false,
        })
    }

    /// Parses operators that bind at least as tightly as `lowest`.
    fn binary(&mut self, lowest: usize) -> Result<Expr> {
        let mut left = self.unary()?;
        while let Some((level, operator)) = (lowest..BINARY_LEVELS.len())
            .find_map(|level| Some((level, self.take_operator(BINARY_LEVELS[level])?)))
        {
            left = Expr::Binary(operator, left.into(), self.binary(level + 1)?.into());
        }
        Ok(left)
    }

    /// Takes the type of C++'s `double(n)`.
    fn type_as_function(&mut self) -> Result<Option<TypeRef>> {
        let is_called = matches!(self.tokens.get(self.position + 1), Some((Token::Operator("("), _)));
        let is_cast = is_called && !self.context.is_fortran();
        let word = self.take_word(|word| {
            is_cast && matches!(word, "double" | "float" | "int" | "long" | "unsigned" | "size_t")
        });
        word.map_or(Ok(None), |word| {
            parse_type(if word == "size_t" { "unsigned long" } else { word }, self.context)
        })
    }

    fn unary(&mut self) -> Result<Expr> {
        let context = self.context;
        self.nested(|parser| {
            if let Some(operator) = parser.take_operator(&["-", "+", "!", "~", "*", "&"]) {
                Ok(Expr::Unary(operator, parser.unary()?.into()))
            } else if parser.take_word(|word| word == "not" && context.lookup(word, None).is_err()).is_some()
            {
                Ok(Expr::Unary("!", parser.unary()?.into()))
            } else if parser.peek() == Some(&Token::Name("dynamic_cast")) {
                bail!("`dynamic_cast` is not supported; `print *p` shows what an object really is")
            } else if let Some(ty) = parser.type_as_function()? {
                Ok(Expr::Cast(ty, parser.primary()?.into()))
            } else if parser.take(".not.") {
                Ok(Expr::Unary("!", parser.binary(BELOW_NOT)?.into()))
            } else if parser
                .take_word(|word| matches!(word, "static_cast" | "reinterpret_cast" | "const_cast"))
                .is_some()
            {
                parser.expect("<")?;
                let ty = parser.type_name()?.ok_or_else(|| parser.syntax_error())?;
                parser.expect(">")?;
                let cast = Expr::Cast(ty, parser.primary()?.into());
                parser.postfix(cast)
            } else if let Some(operator) = parser.take_operator(&["++", "--"]) {
                Ok(increment(operator, parser.unary()?, false))
            } else if parser.take_word(|word| word == "sizeof").is_some() {
                Ok(Expr::SizeOf(parser.type_or_operand()?.into()))
            } else if parser.take_word(|word| is_alignof(word, context)).is_some() {
                Ok(Expr::AlignOf(parser.type_or_operand()?.into()))
            } else if let Some(ty) = parser.parenthesised_type()? {
                Ok(Expr::Cast(ty, parser.unary()?.into()))
            } else {
                let first = parser.primary()?;
                let base = parser.postfix(first)?;
                if parser.take("**") {
                    Ok(Expr::Binary("**", base.into(), parser.unary()?.into()))
                } else {
                    Ok(base)
                }
            }
        })
    }

    /// The operand of `sizeof` or `alignof`.
    fn type_or_operand(&mut self) -> Result<Expr> {
        match self.parenthesised_type()? {
            Some(ty) => Ok(Expr::Literal(Object::gone(ty))),
            None => self.unary(),
        }
    }

    fn postfix(&mut self, mut expression: Expr) -> Result<Expr> {
        // `$_rank % 2` keeps its meaning in Fortran.
        let is_component = |parser: &Self| {
            parser.context.is_fortran()
                && matches!(parser.tokens.get(parser.position + 1), Some((Token::Name(_), _)))
        };
        while let Some(operator) =
            self.take_operator(&["[", "(", ".", "->", "++", "--", "%"][..6 + usize::from(is_component(self))])
        {
            expression = match operator {
                "[" => {
                    let index = self.assignment()?;
                    self.expect("]")?;
                    Expr::Index(expression.into(), index.into())
                }
                "(" if self.is_unknown_function(&expression) => {
                    bail!(
                        "of GDB's own functions, there are only $_caller_is, $_any_caller_is, $_streq and $_strlen"
                    )
                }
                "(" => Expr::Call(expression.into(), self.arguments()?),
                "." | "->" | "%" => Expr::Member(expression.into(), self.word()?.to_owned()),
                _ => increment(operator, expression, true),
            };
        }
        Ok(expression)
    }

    fn is_unknown_function(&self, callee: &Expr) -> bool {
        let Expr::Dollar(name) = callee else { return false };
        name.starts_with('_')
            && crate::intrinsics::named(callee, self.context).is_none()
            && self.context.dollar(name).is_ok_and(|own| matches!(own.ty.kind, TypeKind::Void))
    }

    fn arguments(&mut self) -> Result<Vec<Expr>> {
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(if self.context.is_fortran() { self.subscript()? } else { self.assignment()? });
        }
        Ok(arguments)
    }

    /// An argument or a subscript of Fortran's.
    fn subscript(&mut self) -> Result<Expr> {
        if matches!(self.tokens.get(self.position..).unwrap_or_default(), [(Token::Name(word), _), (Token::Operator("="), _), ..] if ["dim", "kind"].iter().any(|own| own.eq_ignore_ascii_case(word)))
        {
            self.position += 2;
        }
        let (mut parts, mut index) = ([None, None, None], 0);
        while index < parts.len() {
            if !matches!(self.peek(), Some(Token::Operator(":" | "::" | "," | ")"))) {
                parts[index] = Some(self.nested(|parser| parser.binary(0))?);
            }
            match self.take_operator(&[":", "::"]) {
                Some(colons) => index += colons.len(),
                None if index == 0 => return parts[0].take().ok_or_else(|| self.syntax_error()),
                None => return Ok(Expr::Range(parts.into())),
            }
        }
        Err(self.syntax_error())
    }

    fn primary(&mut self) -> Result<Expr> {
        let token = self.peek().cloned().ok_or_else(|| self.syntax_error())?;
        let literal = match token {
            Token::Name(word @ ("true" | "false")) if !self.context.is_fortran() => {
                Object::integer(Builtin::Bool, (word == "true").into())
            }
            Token::Name("NULL" | "nullptr") => Object::from_bits(Type::pointer_to(Type::void()), 0),
            Token::Name(_) | Token::Operator("::") => {
                return Ok(Expr::Name { name: self.qualified_name()?, file: None });
            }
            Token::Quoted(quoted) => {
                self.position += 1;
                let inner = self.take("::").then(|| self.qualified_name()).transpose()?;
                let file = inner.is_some().then(|| quoted.to_owned());
                return Ok(Expr::Name { name: inner.unwrap_or_else(|| quoted.to_owned()), file });
            }
            Token::Dollar(name) => {
                self.position += 1;
                return Ok(Expr::Dollar(name.to_owned()));
            }
            Token::Operator(_) => {
                self.expect("(")?;
                let inner = self.assignment()?;
                if self.context.is_fortran() && self.take(",") {
                    let complex = Expr::Call(
                        Expr::Name { name: "cmplx".into(), file: None }.into(),
                        vec![inner, self.assignment()?],
                    );
                    return self.expect(")").map(|()| complex);
                }
                return self.expect(")").map(|()| inner);
            }
            Token::Integer(value, ty) => Object::integer(ty, value.into()),
            Token::Float(value, ty) => crate::arithmetic::float_object(ty.ty(), value)?,
            Token::LongDouble(bits) => Object::from_bits(Builtin::LongDouble.ty(), bits),
            Token::Text(bytes) if self.context.is_fortran() => crate::fortran::text(&bytes),
            Token::Text(mut bytes) => {
                bytes.push(0);
                Object::from_bytes(Type::array_of(Builtin::Char.ty(), bytes.len() as u64), &bytes)
            }
        };
        self.position += 1;
        Ok(Expr::Literal(literal))
    }
}

/// `alignof` is no keyword before C23, so a program may use the name.
fn is_alignof(word: &str, context: &dyn Context) -> bool {
    matches!(word, "alignof" | "_Alignof" | "__alignof__" | "__alignof")
        && context.lookup(word, None).is_err()
}

fn increment(operator: &'static str, target: Expr, gives_old: bool) -> Expr {
    let one = Expr::Literal(Object::integer(Builtin::Int, 1));
    Expr::Assign { operator: Some(&operator[..1]), target: target.into(), value: one.into(), gives_old }
}
