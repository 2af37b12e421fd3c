//! Finds the values of some flags on a CLI's command line, in every spelling that the CLIs take. Pure.

use std::ops::Range;

use crate::model::CliFlags;

/// Where one value of a flag is.
pub struct Value<'a> {
    pub flag: &'a String,
    argument: usize,
    bytes: Range<usize>,
}

impl Value<'_> {
    pub fn text<'a>(&self, args: &'a [String]) -> &'a str {
        &args[self.argument][self.bytes.clone()]
    }

    /// Later values in the same argument are no longer where they were, so replace from the last to the first.
    pub fn replace(&self, args: &mut [String], text: &str) {
        args[self.argument].replace_range(self.bytes.clone(), text);
    }
}

/// The values of the `wanted` flags, in order.
pub fn values<'a>(args: &[String], wanted: &'a [String], syntax: &CliFlags) -> Vec<Value<'a>> {
    let mut found = Vec::new();
    let mut add = |flag: &'a String, argument: usize, mut start: usize| {
        let has_commas = syntax.commas.contains(flag);
        for part in args[argument][start..].split(|letter| has_commas && letter == ',') {
            found.push(Value { flag, argument, bytes: start..start + part.len() });
            start += part.len() + 1;
        }
    };
    // The flag that the next argument may be a value of.
    let mut open: Option<&String> = None;
    let mut is_text = false;
    for (at, argument) in args.iter().enumerate() {
        if is_text {
            is_text = false;
        } else if argument == "--" {
            break;
        } else if argument.starts_with('-') {
            is_text = syntax.text.contains(argument);
            open = wanted.iter().find(|flag| *flag == argument);
            for flag in wanted {
                if let Some(start) = attached_value(argument, flag) {
                    add(flag, at, start);
                }
            }
        } else if let Some(flag) = open {
            add(flag, at, 0);
            if !syntax.variadic.contains(flag) {
                open = None;
            }
        } else if at == 0
            && (argument.starts_with('.') || argument.contains('/'))
            && let Some(first) = wanted.iter().find(|flag| *flag == "{}")
        {
            add(first, at, 0);
        }
    }
    found
}

/// Where the value starts in `--flag=value`, `-f=value` or `-fvalue`.
fn attached_value(argument: &str, flag: &str) -> Option<usize> {
    let rest = argument.strip_prefix(flag)?;
    if rest.starts_with('=') {
        Some(flag.len() + 1)
    } else if !rest.is_empty() && !flag.starts_with("--") {
        Some(flag.len())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_in_each_spelling_and_nowhere_else() {
        let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
        let syntax = CliFlags {
            variadic: words("--many"),
            commas: words("-i"),
            text: words("--say"),
            ..CliFlags::default()
        };
        let wanted = words("--one --many -i {}");
        let cases = [
            ("--one a b --one=c d --ones e", "a c"),
            ("--many a b --other c --many=d e", "a b d"),
            ("-i a,b -ic -i=d,e --one f,g", "a b c d e f,g"),
            ("--say --one=a --one b -- --one c", "b"),
            ("../a b/c", "../a"),
            ("run --one --other a --one", ""),
        ];
        for (line, expected) in cases {
            let args = words(line);
            let found: Vec<_> = values(&args, &wanted, &syntax).iter().map(|it| it.text(&args)).collect();
            assert_eq!(found.join(" "), expected, "{line}");
        }
    }
}
