//! Asking before a change that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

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
}
