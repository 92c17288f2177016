//! A command as a person types it, for `slackwater run` and for the dashboard's forms.
//!
//! No shell runs it. So whatever a shell would have acted on is refused, since passing it on as text would give a
//! wrong result in silence. Each error completes "the command …".

use super::script_positions;

const OPERATORS: &str = "|&;<>()";

/// The words of a line, which for `run` the user's own shell has found.
pub fn split(line: &str) -> Result<Vec<String>, String> {
    if let Some(what) = first_use_of_a_shell(line) {
        return Err(format!(
            "runs without a shell, so {what}; use sh -c '…', or put it in single quotes if it is meant as it is"
        ));
    }
    let words = shlex::split(line).ok_or("has a quote that is not closed")?;
    match words.first().and_then(|first| first.split_once('=')).filter(|(name, _)| is_name(name)) {
        Some((name, _)) if line.trim_start().starts_with(name) => {
            Err(format!("runs without a shell, so it cannot set {name}; put that in the environment"))
        }
        _ => Ok(words),
    }
}

/// For a command that has items. Like xargs, it adds the item at the end unless the command has a place for it.
pub fn with_item(mut words: Vec<String>) -> Result<Vec<String>, String> {
    let mentions = |text: &str| words.iter().any(|word| word.contains(text));
    if words.is_empty() || ["{item}", "{stem}", "{index}", "SLACKWATER_ITEM"].into_iter().any(mentions) {
        return Ok(words);
    }
    if mentions("{}") {
        return Err(
            "has {}, which is not replaced; write {item} in place of {}, or add {item} if the {} is meant as it is"
                .to_owned(),
        );
    }
    // A shell's script finds its first argument in $0, where some look for it and others do not.
    let last = words.len() - 1;
    let ends_in_script =
        script_positions(&words).contains(&last) && words[..last].iter().any(|word| word.ends_with("sh"));
    words.extend(vec!["{item}".to_owned(); if ends_in_script { 2 } else { 1 }]);
    Ok(words)
}

/// A line such as `A=1`, `export A=1` or `A="two words"`. The error completes "the line …".
pub fn variable(line: &str) -> Result<(String, String), String> {
    let line = line.trim();
    let assignment = line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(line);
    let (name, value) = (assignment.split_once('=').map(|(name, value)| (name.trim(), value.trim())))
        .filter(|(name, _)| !name.contains(char::is_whitespace) && !name.starts_with('#'))
        .ok_or("must be NAME=value")?;
    let as_it_is = "put the value in single quotes if it is meant as it is";
    let is_quoted = value.starts_with(['"', '\'']);
    let expands = match is_quoted {
        true => first_use_of_a_shell(value).is_some(),
        false => {
            value.starts_with("~/") || value.match_indices(['$', '`']).any(|(at, _)| expands(&value[at..]))
        }
    };
    if expands || (!is_quoted && value.contains(" #")) {
        return Err(format!(
            "has something that only a shell would replace or drop; write it out, or {as_it_is}"
        ));
    }
    match shlex::split(value).as_deref() {
        _ if !is_quoted => Ok((name.to_owned(), value.to_owned())),
        Some([only]) => Ok((name.to_owned(), only.clone())),
        _ => Err(format!("has quotes that do not enclose its value; {as_it_is}")),
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Whether `rest` begins with a variable or a substitution.
fn expands(rest: &str) -> bool {
    let follows = |next: char| next.is_ascii_alphanumeric() || "_{($?!@*#'".contains(next);
    rest.starts_with('`') || rest.strip_prefix('$').is_some_and(|after| after.starts_with(follows))
}

/// Completes "it runs without a shell, so …".
fn first_use_of_a_shell(line: &str) -> Option<String> {
    let (mut quote, mut starts_word, mut characters) = (None, true, line.char_indices());
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = characters.next(),
            (_, '$' | '`') if expands(&line[at..]) => {
                return Some(format!("{character} would not be replaced"));
            }
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, '*') => return Some("* would match no files".to_owned()),
            (None, '~') if starts_word => return Some("~ would not be a home directory".to_owned()),
            (None, '#') if starts_word => return Some("# would not begin a comment".to_owned()),
            (None, _) if OPERATORS.contains(character) => {
                return Some(format!("{character} would be plain text"));
            }
            (None, _) => {}
        }
        starts_word = character.is_whitespace();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_taken_has_the_words_that_a_shell_finds() {
        for line in [
            "wc -l {item}",
            r#"grep -e 'a|b;c' "two  words" \; a\ b '' x#y a~b"#,
            r##"echo '$HOME' "\$HOME" "#12" \#13 '*' "it's" 5$ é"##,
            "curl http://127.0.0.1/a?b=c a=b",
        ] {
            let script = format!(r"printf '%s\0' {line}");
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            let words = String::from_utf8(output).unwrap();
            assert_eq!(split(line).unwrap(), Vec::from_iter(words.split_terminator('\0')), "{line}");
        }
    }

    #[test]
    fn what_needs_a_shell_is_refused_with_the_cure() {
        for line in [
            "echo a; echo b",
            "ls 2>&1",
            "a|b",
            "sleep 1 &",
            "echo issue #12 {item}",
            "echo $HOME",
            r#"echo "${HOME}""#,
            "echo `date`",
            "wc *.txt",
            "ls ~/data",
        ] {
            assert!(split(line).unwrap_err().contains("use sh -c"), "{line}");
        }
        assert!(split("A=1 env").unwrap_err().contains("environment"));
        assert!(split("echo 'a").unwrap_err().contains("quote"));
    }

    #[test]
    fn the_item_is_added_unless_it_has_a_place() {
        let read = |line| with_item(split(line).unwrap()).map(|words| words.join("|"));
        assert_eq!(read("wc -l").unwrap(), "wc|-l|{item}");
        assert_eq!(read("cp {item} out").unwrap(), "cp|{item}|out");
        assert_eq!(read("sh -c 'cat $1'").unwrap(), "sh|-c|cat $1|{item}|{item}");
        assert!(read("echo {}").unwrap_err().contains("write {item}"));
    }

    #[test]
    fn a_variable_is_read_as_a_shell_would_or_refused() {
        for (line, value) in [
            ("A=1", "1"),
            ("export A=1", "1"),
            (" A = a b ", "a b"),
            (r#"A="a b""#, "a b"),
            ("A='$B'", "$B"),
            ("A=", ""),
        ] {
            assert_eq!(variable(line), Ok(("A".to_owned(), value.to_owned())), "{line}");
        }
        for line in ["A", "set A=1", "#A=1", "PATH=$PATH:/opt", r#"A="$B""#, "A=~/x", "A=1 # one", "A='a' b"]
        {
            assert!(variable(line).is_err(), "{line}");
        }
    }
}
