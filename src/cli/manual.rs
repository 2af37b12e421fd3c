//! `pinfold completions` and `pinfold man`: what shells and `man` need, made from the command line's own definition.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use clap::{Arg, Command, builder::PossibleValuesParser};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};

use super::CommandResult;
use crate::adapter;

pub fn completions(command: Command, shell: Shell) -> CommandResult {
    // The generators offer hidden options too, and `serve` has one. An option cannot be removed from a command.
    let mut command = command.mut_subcommand("serve", |mut serve| {
        // Its options are deferred until now. The new command adds its own `--help`.
        serve.build();
        let shown =
            serve.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_id() != "help");
        Command::new("serve").about(serve.get_about().cloned().unwrap_or_default()).args(shown)
    });
    command.build();
    let mut command = suggesting(command, shell);
    // Into memory first, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "pinfold", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

/// Words to offer for arguments that also take others. This command is never used to parse.
fn suggesting(command: Command, shell: Shell) -> Command {
    let suggest = |argument: Arg| match argument.get_id().as_str() {
        "run" | "task" | "resume" => argument.value_parser(["last"]),
        // The other shells would then offer no file for the words of a command.
        "before_dashes" if shell != Shell::Bash => argument,
        "adapter" | "before_dashes" => {
            argument.value_parser(PossibleValuesParser::new(adapter::built_in_names()))
        }
        _ => argument,
    };
    command.mut_args(suggest).mut_subcommands(|command| suggesting(command, shell))
}

pub fn pages(command: Command, directory: &Path) -> CommandResult {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let explain = |error| io::Error::other(format!("cannot write to {}: {error}", directory.display()));
    fs::create_dir_all(directory).map_err(explain)?;
    write_pages(&command, directory).map_err(explain)?;
    Ok(0)
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    // The generator's own synopsis leaves out the values of options.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let page = Man::new(command.clone().override_usage(usage).after_help(None::<&str>))
        .source(concat!("pinfold ", env!("CARGO_PKG_VERSION")));
    let mut file = File::create(directory.join(page.get_filename()))?;
    page.render(&mut file)?;
    if let Some(text) = command.get_after_help() {
        notes(&text.to_string()).to_writer(&mut file)?;
    }
    for subcommand in command.get_subcommands() {
        write_pages(subcommand, directory)?;
    }
    Ok(())
}

/// What `--help` ends with, which is laid out for a terminal: paragraphs, and examples with their meanings.
fn notes(text: &str) -> Roff {
    let (examples, paragraphs): (Vec<_>, Vec<_>) =
        text.split("\n\n").partition(|it| it.starts_with("Examples:"));
    let mut roff = Roff::new();
    if !paragraphs.is_empty() {
        roff.control("SH", ["NOTES"]);
    }
    for paragraph in paragraphs {
        roff.control("PP", []).text([roman(paragraph)]);
    }
    for list in examples {
        // With no hyphenation or padding, so that they can be copied.
        roff.control("SH", ["EXAMPLES"]).control("nh", []).control("na", []);
        for line in list.lines().skip(1).map(str::trim) {
            match line.split_once("  ") {
                Some((example, meaning)) => {
                    roff.control("TP", []).text([bold(example)]).text([roman(meaning.trim())])
                }
                None => roff.control("PP", []).text([bold(line)]),
            };
        }
    }
    roff
}
