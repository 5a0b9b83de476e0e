//! Asking before a change that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use super::output::{Format, Table, preview};
use super::text::printable;

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask for confirmation.
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// `action` completes "This will ...".
    pub fn ask(self, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal(),
            "this would {action}, and there is no terminal to ask on; give --yes to go ahead"
        );
        let action = printable(action.as_bytes());
        write!(io::stderr(), "This will {action}. Go ahead? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(is_yes, "not confirmed, so nothing was changed");
        Ok(())
    }

    /// Shows the changes first.
    pub fn ask_about(self, changes: &Table, action: &str) -> Result<()> {
        if !self.yes && io::stdin().is_terminal() {
            preview(changes);
        }
        self.ask(action)
    }

    /// Prints the changes that were made, or `sentence` to a person who has just seen them.
    pub fn report(self, changes: &Table, sentence: &str, format: Format) -> io::Result<()> {
        match self.yes || format.json {
            true => changes.print(format),
            false => writeln!(io::stdout(), "{sentence}"),
        }
    }
}
