//! Parses the names of types, as casts have them.

use anyhow::{Context as _, Result};
use symbols::{Type, TypeRef, Wanted};

use crate::Builtin;
use crate::lexer::Token;
use crate::parser::Parser;

const TYPE_WORDS: [&str; 12] = [
    "unsigned", "signed", "char", "short", "int", "long", "__int128", "float", "double", "bool", "_Bool",
    "void",
];

fn is_typeof(word: &str) -> bool {
    matches!(word, "typeof" | "__typeof__" | "__typeof" | "decltype")
}

impl Parser<'_> {
    pub fn parenthesised_type(&mut self) -> Result<Option<TypeRef>> {
        let start = self.position;
        if self.take("(")
            && let Some(ty) = self.type_name()?
        {
            return self.expect(")").map(|()| Some(ty));
        }
        self.position = start;
        Ok(None)
    }

    /// Returns whether `const` was among them, which is the one that selects overloads.
    fn take_qualifiers(&mut self) -> bool {
        let mut is_const = false;
        while let Some(word) = self.take_word(|word| matches!(word, "const" | "volatile" | "restrict")) {
            is_const |= word == "const";
        }
        is_const
    }

    /// What follows `typeof` or `decltype`.
    fn type_of_operand(&mut self) -> Result<TypeRef> {
        if let Some(ty) = self.nested(Self::parenthesised_type)? {
            return Ok(ty);
        }
        self.expect("(")?;
        let operand = self.nested(Self::assignment)?;
        self.expect(")")?;
        Ok(crate::evaluate_type(&operand, self.context)?.ty)
    }

    pub fn type_name(&mut self) -> Result<Option<TypeRef>> {
        let is_const = self.take_qualifiers();
        // In Fortran these are ordinary names.
        let context = self.context;
        let is_variable =
            |word: &str| context.is_fortran() && (word == "int" || context.lookup(word, None).is_ok());
        let words: Vec<_> =
            std::iter::from_fn(|| self.take_word(|word| TYPE_WORDS.contains(&word) && !is_variable(word)))
                .collect();
        let base = if words == ["void"] {
            Type::void()
        } else if !words.is_empty() {
            Builtin::from_words(&words).ty()
        } else if self.take_word(|word| is_typeof(word) && context.lookup(word, None).is_err()).is_some() {
            self.type_of_operand()?
        } else if let Some(keyword) =
            self.take_word(|word| matches!(word, "struct" | "union" | "enum" | "class"))
        {
            let name = self.qualified_name()?;
            self.context
                .lookup_type(&name, Wanted::Tag)
                .with_context(|| format!("there is no {keyword} {name}"))?
        } else {
            let Ok(name) = self.qualified_name() else { return Ok(None) };
            let standard = || Builtin::from_standard_name(&name).map(Builtin::ty);
            let Some(ty) = self.context.lookup_type(&name, Wanted::Type).or_else(standard) else {
                return Ok(None);
            };
            ty
        };
        self.declarator(if is_const { Type::const_of(base) } else { base }).map(Some)
    }

    /// Applies what follows the name of a type: stars, `(*)` and array bounds.
    fn declarator(&mut self, base: TypeRef) -> Result<TypeRef> {
        let mut ty = self.pointers(base)?;
        let mut outer_stars = 0;
        if self.take("(") {
            outer_stars = std::iter::from_fn(|| self.take_operator(&["*"])).count();
            self.expect(")")?;
        }
        let mut lengths = Vec::new();
        while self.take("[") {
            let Some(&Token::Integer(length, _)) = self.peek() else { return Err(self.syntax_error()) };
            self.position += 1;
            self.expect("]")?;
            lengths.push(length);
        }
        ty = lengths.into_iter().rev().fold(ty, Type::array_of);
        Ok((0..outer_stars).fold(ty, |ty, _| Type::pointer_to(ty)))
    }

    fn pointers(&mut self, ty: TypeRef) -> Result<TypeRef> {
        let ty = if self.take_qualifiers() { Type::const_of(ty) } else { ty };
        match self.take_operator(&["*", "&", "&&"]) {
            Some("*") => self.nested(|parser| parser.pointers(Type::pointer_to(ty))),
            Some(operator) => Ok(Type::reference_to(ty, operator == "&&")),
            None => Ok(ty),
        }
    }
}
