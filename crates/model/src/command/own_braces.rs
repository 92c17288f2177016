//! Telling when `{index}` in a script is the language's own syntax, which filling it in would rewrite in silence.

/// As far as it matters here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Language {
    Shell,
    Python,
    Perl,
    Other,
}

const PLACEHOLDER: &str = "{index}";

pub(super) fn has_own_index(script: &str, language: Language) -> bool {
    let befores = || script.match_indices(PLACEHOLDER).map(|(at, _)| &script[..at]);
    let is_in_a_variable = |before: &str| {
        let before_name = before.trim_end_matches(is_in_name);
        // `$$` is a variable by itself.
        (before.ends_with('$') && !before.ends_with("$$"))
            || (language == Language::Perl && (before_name.ends_with(['$', '@']) || before.ends_with("->")))
    };
    // A shell's script may well hold Python's.
    let may_interpolate = || match language {
        Language::Shell | Language::Python => script.contains(".format") || has_index_in_f_string(script),
        Language::Perl | Language::Other => true,
    };
    befores().any(is_in_a_variable)
        || (befores().next().is_some() && names_index(script) && may_interpolate())
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether it has something of its own called `index`, other than a copy of the task's.
fn names_index(script: &str) -> bool {
    let is_name = |(at, word): (usize, &str)| {
        let (before, after) = (&script[..at], &script[at + word.len()..]);
        !before.ends_with(|last| is_in_name(last) || "{./-".contains(last))
            && !after.starts_with(|first| is_in_name(first) || ".(".contains(first))
    };
    script.match_indices("index").any(is_name) && !script.replace(' ', "").contains("index={index}")
}

fn has_index_in_f_string(script: &str) -> bool {
    // Each is looked at only as far as its closing quote, which keeps this linear.
    script.match_indices(['"', '\'']).any(|(at, quote)| {
        let before = script[..at].strip_suffix('\\').unwrap_or(&script[..at]);
        let before_prefix = before.trim_end_matches(is_in_name);
        let prefix = before[before_prefix.len()..].to_ascii_lowercase();
        if !matches!(&*prefix, "f" | "fr" | "rf") || before_prefix.ends_with('-') {
            return false;
        }
        let quote =
            Some(quote.repeat(3)).filter(|three| script[at..].starts_with(three)).unwrap_or(quote.into());
        script[at + quote.len()..].split(&quote).next().is_some_and(|text| text.contains(PLACEHOLDER))
    })
}
