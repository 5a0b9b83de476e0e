//! How a command ends when it fails: with one line.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use clap::error::ErrorKind;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::text::printable;

const USAGE: u8 = 2;

pub fn of_command(error: &anyhow::Error) -> ExitCode {
    // The reader of the output has had enough, as `head` does.
    let bare = error.chain().next().and_then(|it| it.downcast_ref());
    if bare.map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) && is_stdout_closed() {
        return ExitCode::SUCCESS;
    }
    say(&format!("error: {error:#}"));
    ExitCode::FAILURE
}

pub fn is_stdout_closed() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    poll(&mut watched, PollTimeout::ZERO) == Ok(1)
}

pub fn of_arguments(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let is_news = |part: &&str| {
        !part.starts_with("Usage:") && !part.starts_with("For more") && !part.contains("to pass '")
    };
    let parts = text.split("\n\n").filter(is_news);
    let parts = parts.map(|part| Vec::from_iter(part.split_whitespace()).join(" "));
    say(&format!("{}; see --help", Vec::from_iter(parts).join("; ")));
    ExitCode::from(USAGE)
}

fn say(line: &str) {
    drop(writeln!(io::stderr(), "{}", printable(line.as_bytes())));
}
