//! How names are spelled in object files, in source and at the prompt.

use std::borrow::Cow;

use cpp_demangle::DemangleOptions;

/// A linker's name as the source spells it, without parameters.
pub fn display_name(linked: &str) -> Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(linked)
        && (linked.starts_with("_R") || linked.contains("17h"))
    {
        return format!("{rust:#}").into();
    }
    let name = without_clone_suffix(linked);
    if let Some((_, procedure)) = name.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")) {
        return procedure.into();
    }
    match demangle(name, &DemangleOptions::new().no_params().no_return_type()) {
        Some(text) => match text.strip_prefix("{vtable(").and_then(|rest| rest.strip_suffix(")}")) {
            Some(class) => format!("vtable for {class}").into(),
            None => text.replace("[abi:cxx11]", "").into(),
        },
        None => name.into(),
    }
}

/// The type that a symbol such as `_ZTS4Grid` holds the name of.
pub fn type_name_of(linked: &str) -> Option<String> {
    Some(
        demangle(linked, &DemangleOptions::new().no_return_type())?
            .strip_prefix("typeinfo name for ")?
            .to_owned(),
    )
}

/// The parameter types that the mangled name of a C++ function encodes, as source text.
pub fn parameter_names(linked: &str) -> Option<Vec<String>> {
    let demangled = demangle(without_clone_suffix(linked), &DemangleOptions::new())?;
    let list = &demangled[find_parameter_list(&demangled)? + 1..demangled.rfind(')')?];
    let mut names = Vec::new();
    let mut start = 0;
    for (index, _) in top_level_characters(list).filter(|&(_, character)| character == ',') {
        names.push(list[start..index].trim().to_owned());
        start = index + 1;
    }
    if !list.is_empty() {
        names.push(list[start..].trim().to_owned());
    }
    Some(names)
}

/// The characters of `text` that are inside neither angle brackets nor parentheses, with their indexes. An opening
/// bracket counts as outside. The symbols in the name of an operator are no brackets.
fn top_level_characters(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0u32;
    text.char_indices().filter(move |&(index, character)| {
        let is_outside = depth == 0;
        let is_operator_symbol = text[..index].trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match character {
            '<' | '>' if is_operator_symbol => {}
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_outside
    })
}

/// The index of the parenthesis that opens the parameter list.
fn find_parameter_list(signature: &str) -> Option<usize> {
    let opens_list = |&(index, character): &(usize, char)| {
        character == '('
            && !signature[..index].ends_with("operator")
            && !signature[index..].starts_with("(anonymous")
    };
    top_level_characters(signature).find(opens_list).map(|(index, _)| index)
}

/// A demangler writes the return type before the name of a function template.
fn without_return_type(name: &str) -> &str {
    let end =
        name.match_indices("operator").map(|(index, _)| index).find(|&index| is_operator(&name[index..]));
    let head = &name[..end.unwrap_or(name.len())];
    let ends_type = |&(index, character): &(usize, char)| {
        let rest = &name[index + character.len_utf8()..];
        matches!(character, ' ' | '*' | '&')
            && rest.starts_with(|next: char| next.is_alphabetic() || "_(".contains(next))
    };
    top_level_characters(head).filter(ends_type).last().map_or(name, |(index, _)| &name[index + 1..])
}

fn demangle(linked: &str, options: &DemangleOptions) -> Option<String> {
    linked
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(linked).ok()?.demangle_with_options(options).ok())?
}

/// Compilers name a specialised or split-off piece of `f` like `f.isra.0`.
fn without_clone_suffix(name: &str) -> &str {
    let suffixes = [".isra", ".constprop", ".part", ".cold", ".lto_priv", ".llvm.", ".localalias"];
    &name[..suffixes.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}

/// Whether two spellings name one thing of C++. Compilers, demanglers and people differ in their spaces, in the order of
/// words such as `long unsigned`, in the suffixes of numbers, and in the namespaces that need no mention.
pub fn same_name(one: &str, other: &str) -> bool {
    fn normal(name: &str) -> Vec<String> {
        let name = ["(anonymous namespace)::", "__cxx11::", "__1::"]
            .iter()
            .fold(name.to_owned(), |name, unspoken| name.replace(unspoken, ""));
        // A demangler writes the type of a number before it.
        let name = ["unsigned long", "unsigned int", "long", "unsigned short", "short"]
            .iter()
            .fold(name, |name, ty| name.replace(&format!("<({ty})"), "<").replace(&format!(" ({ty})"), ""));
        let phrase = |text: &str| {
            let body = text.trim_end_matches(is_mark);
            let is_number = |word: &str| word.starts_with(|first: char| first.is_ascii_digit());
            let mut words: Vec<_> = body
                .split_whitespace()
                .map(|word| if is_number(word) { word.trim_end_matches(['u', 'U', 'l', 'L']) } else { word })
                .collect();
            if words.iter().any(|word| matches!(*word, "long" | "short" | "unsigned")) {
                words.retain(|word| *word != "int");
            }
            words.sort_unstable();
            words.join(" ") + &text[body.len()..]
        };
        name.split_inclusive(is_mark).map(phrase).filter(|phrase| !phrase.is_empty()).collect()
    }
    fn is_mark(character: char) -> bool {
        "<>,*&()[]".contains(character)
    }
    one == other || normal(one) == normal(other)
}

/// Whether the path that the user typed is the tail of `path`, or leads to the same file through links.
pub fn path_matches(path: &str, typed: &str) -> bool {
    let typed = typed.trim_start_matches("./");
    let is_same_file = || {
        let [one, other] = [path, typed].map(std::fs::canonicalize);
        one.is_ok_and(|one| other.is_ok_and(|other| one == other))
    };
    path.strip_suffix(typed).is_some_and(|head| head.is_empty() || head.ends_with('/'))
        || typed.starts_with('/') && path.rsplit('/').next() == typed.rsplit('/').next() && is_same_file()
}

/// A name as the user typed it: `f`, `ns::Grid::step`, `norm<double>` or `area(int, int)`.
pub struct Pattern<'a> {
    typed: &'a str,
    qualified: &'a str,
    parameters: Option<String>,
    /// It starts with `::`, so no further scope may come before it.
    anchored: bool,
}

impl<'a> Pattern<'a> {
    pub fn new(typed: &'a str) -> Self {
        let open = find_parameter_list(typed);
        let name = typed[..open.unwrap_or(typed.len())].trim_end();
        let name = if open.is_some() { without_return_type(name) } else { name };
        let parameters = open.map(|open| comparable_parameters(&typed[open..]));
        Self { typed, qualified: name.trim_start_matches("::"), parameters, anchored: name.starts_with("::") }
    }

    /// The last part, without scopes or template arguments.
    pub fn identifier(&self) -> &'a str {
        if let Some(at) = self.qualified.rfind("operator").filter(|&at| is_operator(&self.qualified[at..])) {
            return &self.qualified[at..];
        }
        let (mut depth, mut start, mut end) = (0, 0, None);
        for (at, character) in self.qualified.char_indices() {
            match character {
                '<' if depth == 0 => (depth, end) = (1, Some(at)),
                '<' => depth += 1,
                '>' => depth -= 1,
                ':' if depth == 0 => (start, end) = (at + 1, None),
                _ => {}
            }
        }
        &self.qualified[start..end.unwrap_or(self.qualified.len())]
    }

    /// The identifier of the scope that is written before it.
    pub fn scope(&self) -> Option<&'a str> {
        let before = self.qualified[..self.identifier().as_ptr() as usize - self.qualified.as_ptr() as usize]
            .strip_suffix("::")?;
        Some(Self::new(before).identifier())
            .filter(|own| !own.is_empty() && own.chars().all(|next| next.is_alphanumeric() || next == '_'))
    }

    /// Text that the linker's name must contain.
    pub fn linker_fragment(&self) -> &'a str {
        match self.identifier() {
            operator if is_operator(operator) => "_Z",
            identifier => identifier.trim_start_matches('~'),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        let ends_with_pattern = |name: &str| {
            let head = name.strip_suffix(self.qualified);
            head.is_some_and(|head| head.is_empty() || !self.anchored && head.ends_with("::"))
        };
        const ANONYMOUS: &str = "(anonymous namespace)::";
        let is_same_instance = || self.qualified.contains('<') && same_name(name, self.qualified);
        ends_with_pattern(name)
            || name.contains('<')
                && (ends_with_pattern(&without_template_arguments(name)) || is_same_instance())
            || name.contains(ANONYMOUS) && self.matches(&name.replace(ANONYMOUS, ""))
    }

    pub fn matches_symbol(&self, linked: &str) -> bool {
        // A cold or partial piece is not where a call of the function begins.
        let is_piece = linked.contains(".cold") || linked.contains(".part.");
        // In a nested name of C++, what is followed by another identifier is only a scope. Rust's names end in a hash.
        let fragment = self.linker_fragment();
        let is_followed =
            |(at, _)| linked[at + fragment.len()..].starts_with(|next: char| next.is_ascii_digit());
        let is_scope = linked.starts_with("_ZN")
            && !linked.contains("17h")
            && linked.match_indices(fragment).all(is_followed);
        linked == self.typed
            || !is_piece
                && !is_scope
                && self.matches(&display_name(linked))
                && self.accepts_parameters(Some(linked))
    }

    /// Whether the function with this linker's name is the overload that was asked for.
    pub fn accepts_parameters(&self, linked: Option<&str>) -> bool {
        let Some(wanted) = &self.parameters else { return true };
        let full = linked.and_then(|name| demangle(without_clone_suffix(name), &DemangleOptions::new()));
        // A C function has no overloads.
        full.is_none_or(|full| comparable_parameters(&full).ends_with(wanted))
    }
}

/// Spacing and the place of `const` vary, and seldom tell overloads apart.
fn comparable_parameters(text: &str) -> String {
    text.replace("const", "").replace(' ', "").replace("(void)", "()")
}

fn is_operator(name: &str) -> bool {
    let rest = name.strip_prefix("operator").and_then(|rest| rest.chars().next());
    rest.is_some_and(|next| !next.is_alphanumeric() && next != '_')
}

pub fn without_template_arguments(name: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0u32);
    for character in name.chars() {
        match character {
            '<' if !plain.trim_end_matches('<').ends_with("operator") => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linker_names_read_as_in_the_source() {
        assert_eq!(display_name("_ZN4mesh4Grid4stepEi"), "mesh::Grid::step");
        assert_eq!(display_name("_ZN4mesh4Grid4stepEi.cold"), "mesh::Grid::step");
        assert_eq!(display_name("solve.constprop.0.isra.0"), "solve");
        assert_eq!(display_name("__heat_MOD_diffuse"), "diffuse");
        assert_eq!(display_name("main._omp_fn.0"), "main._omp_fn.0");
    }

    #[test]
    fn a_pattern_matches_whole_trailing_scopes() {
        let matches = |typed, name| Pattern::new(typed).matches(name);
        assert!(matches("step", "mesh::Grid<float, 3>::step"));
        assert!(matches("Grid::step", "mesh::Grid<float, 3>::step"));
        assert!(matches("norm<double>", "norm<double>") && !matches("norm<int>", "norm<double>"));
        assert!(!matches("step", "timestep") && !matches("::step", "Grid::step"));
        assert_eq!(Pattern::new("a::B<c::d>::e<f>(int)").identifier(), "e");
        assert_eq!(Pattern::new("a::B<c::d>::e<f>(int)").scope(), Some("B"));
        assert_eq!(Pattern::new("Grid::operator()").identifier(), "operator()");
    }

    #[test]
    fn spellings_of_one_class_are_the_same() {
        assert!(same_name("Grid<3, 4>", "Grid<(long)3, (unsigned long)4>"));
        assert!(same_name("Grid<long unsigned int, 3>", "Grid<unsigned long,3ul>"));
        assert!(same_name(
            "(anonymous namespace)::Box<const char *, Box<int> >",
            "Box<char const*,Box<int>>"
        ));
        assert!(!same_name("Pair<int, double>", "Pair<double, int>") && !same_name("Box<long>", "Box<int>"));
    }

    #[test]
    fn parameters_choose_an_overload() {
        assert!(Pattern::new("area(int, int)").matches_symbol("_Z4areaii"));
        assert!(!Pattern::new("area(int)").matches_symbol("_Z4areaii"));
        assert!(Pattern::new("area").matches_symbol("_Z4aread"));
    }

    #[test]
    fn a_demangled_signature_matches_its_symbol() {
        for (signature, symbol) in [
            ("void relax<double>(int)", "_Z5relaxIdEvi"),
            ("unsigned long* mesh::find<unsigned long>(int)", "_ZN4mesh4findImEEPT_i"),
            ("unsigned long *mesh::find<unsigned long>(int)", "_ZN4mesh4findImEEPT_i"),
            ("Grid::operator<(Grid const&) const", "_ZNK4GridltERKS_"),
            ("Grid::operator()(int)", "_ZN4GridclEi"),
            ("::step(int)", "_ZN12_GLOBAL__N_14stepEi"),
        ] {
            assert!(Pattern::new(signature).matches_symbol(symbol), "{signature}");
        }
        assert!(!Pattern::new("void relax<float>(int)").matches_symbol("_Z5relaxIdEvi"));
        assert_eq!(parameter_names("_Z4areaPKcd").unwrap(), ["char const*", "double"]);
    }

    #[test]
    fn a_path_matches_at_a_slash() {
        assert!(path_matches("/src/io.c", "io.c") && path_matches("/src/io.c", "./src/io.c"));
        assert!(!path_matches("/src/stdio.c", "io.c"));
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, cases: 3000, ..Default::default()
        })]

        #[test]
        fn any_text_is_a_name_that_matches_itself(text in "(_Z|_R|N|3foo|17h|E|__|_MOD_|\\.cold|operator|é|::|[<>(),~ ]){0,10}") {
            let pattern = Pattern::new(&text);
            proptest::prop_assert!(text.contains(pattern.identifier()) && pattern.scope().is_none_or(|own| text.contains(own)));
            proptest::prop_assert!(pattern.matches_symbol(&text) && same_name(&text, &text));
            let shown = display_name(&text);
            proptest::prop_assert_eq!(same_name(&shown, &text), same_name(&text, &shown));
        }
    }
}
