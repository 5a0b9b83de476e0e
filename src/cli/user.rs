//! `tailrace user`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use console::Term;
use serde_json::json;
use zeroize::Zeroizing;

use super::confirm::Consent;
use super::output::{Format, Table};
use super::remote::Remote;
use super::text::counted;
use crate::client::Client;
use crate::metadata::{SCRAM_ITERATIONS, ScramMechanism};

const EXAMPLES: &str = "\
Examples:
  tailrace user create orders-service --command-config admin.properties
  tailrace user create orders-service --replace --password-file /run/secrets/orders
  tailrace user delete orders-service";

const PASSWORD_BYTES_MAX: usize = 4096;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Creates a user. The password is asked for, or read from a file or from standard input.
    Create(Create),
    /// Lists the users and their mechanisms.
    List,
    /// Deletes users. Their ACLs stay.
    Delete {
        /// The users' names.
        #[arg(required = true, value_name = "USER")]
        users: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Create {
    /// The user's name, without `User:`.
    user: String,
    /// A file whose one line is the password.
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
    #[arg(long, value_name = "NAME", value_parser = mechanism)]
    mechanism: Option<ScramMechanism>,
    /// Rounds of hashing that each login costs the client.
    #[arg(long, value_name = "N", default_value_t = *SCRAM_ITERATIONS.start())]
    #[arg(value_parser = clap::value_parser!(u32).range(iterations()))]
    iterations: u32,
    /// If the user exists, replace its passwords.
    #[arg(long)]
    replace: bool,
}

fn mechanism(text: &str) -> Result<ScramMechanism, &'static str> {
    ScramMechanism::from_name(&text.to_uppercase()).ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}

fn iterations() -> std::ops::RangeInclusive<i64> {
    i64::from(*SCRAM_ITERATIONS.start())..=i64::from(*SCRAM_ITERATIONS.end())
}

pub fn run(args: Args) -> Result<()> {
    let (client, format) = (&mut args.remote.connect()?, args.remote.format);
    match args.command {
        Command::Create(create) => create.run(client, format),
        Command::List => list(client, format),
        Command::Delete { users, consent } => delete(client, users, consent, format),
    }
}

impl Create {
    fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let user = &self.user;
        let old = client.credentials(Some(user))?;
        ensure!(
            old.is_empty() || self.replace,
            "user {user:?} already exists; give --replace to change its password"
        );
        let password = match &self.password_file {
            Some(path) => password_in(path).with_context(|| format!("cannot use {path:?}"))?,
            None if io::stdin().is_terminal() => ask_for_password()?,
            None => read_password(io::stdin()).context("cannot use standard input")?,
        };
        let mechanisms = self
            .mechanism
            .map_or(ScramMechanism::ALL.to_vec(), |one| vec![one]);
        for mechanism in &mechanisms {
            client.set_password(user, *mechanism, password.as_bytes(), self.iterations)?;
        }
        // The old password must not go on working with another mechanism.
        for credential in &old {
            if !mechanisms
                .iter()
                .any(|it| it.code() == credential.mechanism)
            {
                client.delete_credential(credential)?;
            }
        }
        let names = Vec::from_iter(mechanisms.iter().map(|it| it.name()));
        let sentence = format!("User {user} can log in with {}.", names.join(" or "));
        Ok(format.done(&sentence, json!({"user": user, "mechanisms": names}))?)
    }
}

fn ask_for_password() -> Result<Zeroizing<String>> {
    let terminal = Term::stderr();
    ensure!(
        terminal.is_term(),
        "there is no terminal to ask on; give --password-file"
    );
    let ask = |question| {
        terminal.write_str(question)?;
        terminal.read_secure_line().map(Zeroizing::new)
    };
    let password = ask("Password: ")?;
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(password == ask("Again: ")?, "the two passwords differ");
    Ok(password)
}

fn password_in(path: &Path) -> Result<Zeroizing<String>> {
    read_password(File::open(path)?)
}

fn read_password(source: impl Read) -> Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * PASSWORD_BYTES_MAX));
    (source.take(PASSWORD_BYTES_MAX as u64 + 1)).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= PASSWORD_BYTES_MAX,
        "it is longer than {PASSWORD_BYTES_MAX} bytes"
    );
    let text = str::from_utf8(&bytes).ok().filter(|it| !it.contains('\0'));
    let text = text.context("it is not UTF-8 text")?;
    let password = text
        .trim_start_matches('\u{feff}')
        .trim_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "it has no password");
    ensure!(
        !password.contains(['\r', '\n']),
        "it has more than one line"
    );
    ensure!(
        password == password.trim(),
        "the password starts or ends with a space"
    );
    Ok(Zeroizing::new(password.to_owned()))
}

fn list(client: &mut Client, format: Format) -> Result<()> {
    let mut table = Table::new(&["user", "mechanism", "iterations"]);
    for credential in client.credentials(None)? {
        let mechanism = ScramMechanism::from_code(credential.mechanism).map(|it| it.name());
        table.row(json!([credential.user, mechanism, credential.iterations]));
    }
    Ok(table.print(format)?)
}

fn delete(
    client: &mut Client,
    mut users: Vec<String>,
    consent: Consent,
    format: Format,
) -> Result<()> {
    users.sort();
    users.dedup();
    let mut doomed = Vec::new();
    for user in &users {
        let credentials = client.credentials(Some(user))?;
        ensure!(
            !credentials.is_empty(),
            "user {user:?} does not exist; see `tailrace user list`"
        );
        doomed.extend(credentials);
    }
    let listed = users.join(", ");
    consent.ask(&format!(
        "delete {} ({listed})",
        counted(users.len(), "user")
    ))?;
    for credential in &doomed {
        client.delete_credential(credential)?;
    }
    Ok(format.done(&format!("Deleted {listed}."), json!({"deleted": users}))?)
}
