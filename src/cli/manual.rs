//! `pinfold completions` and `pinfold man`: what shells and `man` need, made from the command line's own definition.

use std::{
    io::{self, Write},
    path::Path,
};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Done};

pub fn completions(shell: Shell) -> Done {
    // Into memory first, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "pinfold", &mut script);
    Ok(io::stdout().write_all(&script).map(|()| 0)?)
}

pub fn pages(directory: &Path) -> Done {
    std::fs::create_dir_all(directory)?;
    Ok(clap_mangen::generate_to(Cli::command(), directory).map(|()| 0)?)
}
