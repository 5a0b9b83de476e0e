//! Merges properties files and `--set` arguments, checks each key, and remembers where it was
//! set so that an error can point there.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use java_properties::{LineContent, PropertiesIter};

use super::scoped::split_listener_key;
use super::secret::HIDDEN;
use super::table::{self, SETTINGS, Setting, Support};
use super::value::{SettingError, Value};
use super::{ConfigError, cluster, foreign, sasl, shards};

/// Kafka's commented sample is 6 KB.
pub(super) const FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone)]
struct Entry {
    text: String,
    origin: String,
    /// Its line could be the rest of the one before, which has a secret.
    follows_secret: bool,
}

/// The last value given for each key.
#[derive(Clone, Default)]
pub(super) struct Sources {
    entries: BTreeMap<String, Entry>,
    /// Those that hold a password or a private key.
    secret_files: BTreeSet<PathBuf>,
}

/// Leaves out the values, which may be passwords.
impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.keys()).finish()
    }
}

impl Sources {
    pub fn read(files: &[PathBuf], sets: &[String]) -> Result<Self, ConfigError> {
        let mut sources = Self::default();
        for path in files {
            sources
                .read_file(path)
                .map_err(|reason| ConfigError::File {
                    path: path.clone(),
                    reason,
                })?;
        }
        for (place, set) in sets.iter().enumerate() {
            let (key, text) = set.split_once('=').ok_or(ConfigError::Set(place + 1))?;
            sources.insert(key, text, "--set".into(), false);
        }
        Ok(sources)
    }

    fn read_file(&mut self, path: &Path) -> Result<(), String> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| error.to_string())?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(format!("it is larger than {FILE_BYTES_MAX} bytes"));
        }
        // The parser drops a last line that ends in a backslash with no line after it.
        if bytes.ends_with(b"\\") {
            bytes.push(b'\n');
        }
        let mut follows_secret = false;
        for line in PropertiesIter::new_with_encoding(&bytes[..], encoding_rs::UTF_8) {
            // The parser's own message can quote a part of the line.
            let line = line.map_err(|error| match error.line_number() {
                Some(number) => format!("line {number} has a malformed \\u escape"),
                None => "it is not a properties file".to_owned(),
            })?;
            let number = line.line_number();
            if let LineContent::KVPair(key, text) = line.content() {
                if [key, text]
                    .iter()
                    .any(|part| part.contains([char::REPLACEMENT_CHARACTER, '\0']))
                {
                    return Err(format!(
                        "line {number} is not UTF-8 text; save the file as UTF-8"
                    ));
                }
                self.insert(
                    key,
                    text,
                    format!("{}:{number}", path.display()),
                    follows_secret,
                );
                if let Some(setting) = table::by_broker_key(&general_key(key)) {
                    follows_secret = setting.is_secret();
                    // Kafka hides certificates too, which are public.
                    let is_public = key.contains("truststore") || key.contains("certificate");
                    if setting.is_secret() && !is_public && !text.is_empty() {
                        self.secret_files.insert(path.to_owned());
                    }
                }
            }
        }
        Ok(())
    }

    fn insert(&mut self, key: &str, text: &str, origin: String, follows_secret: bool) {
        let text = text.trim().to_owned();
        self.entries.insert(
            key.trim().to_owned(),
            Entry {
                text,
                origin,
                follows_secret,
            },
        );
    }

    /// Checks every key and value, and returns the keys that have no effect here.
    pub fn check(&self) -> Result<Vec<String>, ConfigError> {
        let mut ignored = Vec::new();
        for (key, entry) in &self.entries {
            let general = general_key(key);
            let has_effect = match table::by_broker_key(&general) {
                Some(setting) => {
                    (setting.parse(key, &entry.text)).map(|_| setting.support != Support::NoEffect)
                }
                None => (foreign::check(&general, &entry.text)
                    .unwrap_or_else(|| Err(unknown(key))))
                .map(|()| false),
            };
            if !has_effect.map_err(|error| self.blame(key, error))? {
                ignored.push(key.clone());
            }
        }
        Ok(ignored)
    }

    /// The files with secrets that every user of the host may read.
    pub fn exposed_files(&self) -> Vec<PathBuf> {
        let password_file = self.given(sasl::INITIAL_PASSWORD).map(PathBuf::from);
        let files = self.secret_files.iter().cloned().chain(password_file);
        let is_exposed = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.mode() & 0o004 != 0)
        };
        files.filter(is_exposed).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The text given under exactly this key.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(|entry| entry.text.as_str())
    }

    /// The value given under exactly this key. Call only after `check`.
    pub fn given_value(&self, setting: &Setting, key: &str) -> Option<Value> {
        let text = self.given(key)?;
        Some(setting.parse(key, text).expect("every value was checked"))
    }

    /// The key that decides a setting and its value, unless the default does.
    pub fn winner(&self, setting: &Setting) -> Option<(&'static str, Value)> {
        (setting.broker.iter()).find_map(|&key| Some((key, self.given_value(setting, key)?)))
    }

    pub fn value(&self, key: &str) -> Value {
        self.value_of(row(key))
    }

    pub fn value_of(&self, setting: &Setting) -> Value {
        self.winner(setting)
            .map_or_else(|| self.default_of(setting), |(_, value)| value)
    }

    pub fn is_cluster(&self) -> bool {
        self.given("zookeeper.connect")
            .is_some_and(|text| !text.is_empty())
    }

    pub fn default_of(&self, setting: &Setting) -> Value {
        let mut rows = cluster::DEFAULTS.iter().filter(|_| self.is_cluster());
        match rows.find(|(key, _)| setting.broker.contains(key)) {
            Some((key, text)) => setting.parse(key, text).expect("the defaults are valid"),
            None => setting.default_value(),
        }
    }

    /// An error in the value that decides `key`'s setting.
    pub fn invalid(&self, key: &str, reason: impl Into<String>) -> ConfigError {
        let winner = table::by_broker_key(key).and_then(|setting| self.winner(setting));
        let key = winner.map_or(key, |(key, _)| key);
        let text = match (table::by_broker_key(&general_key(key)), self.given(key)) {
            (Some(setting), _) if setting.is_secret() => HIDDEN.to_owned(),
            (_, Some(text)) => text.to_owned(),
            (setting, None) => setting.map_or_else(String::new, |it| self.value_of(it).to_string()),
        };
        self.blame(key, SettingError::invalid(key, &text, reason))
    }

    /// An error for a key that cannot be honoured, whatever its value.
    pub fn refuse(&self, key: &str, reason: &str) -> ConfigError {
        self.blame(key, SettingError::unsupported(key, reason, ""))
    }

    pub fn blame(&self, key: &str, error: SettingError) -> ConfigError {
        let entry = self.entries.get(key);
        let origin = entry.map_or("default", |entry| &entry.origin);
        let error = match error {
            SettingError::Unknown { nearest: None, .. }
                if entry.is_some_and(|it| it.follows_secret) =>
            {
                SettingError::Unquotable
            }
            error => error,
        };
        ConfigError::Setting {
            origin: origin.to_owned(),
            error,
        }
    }
}

pub(super) fn row(key: &str) -> &'static Setting {
    table::by_broker_key(key).unwrap_or_else(|| panic!("{key} is not in the table"))
}

/// Without the prefix of a shard or a listener.
pub(super) fn general_key(key: &str) -> String {
    let of_listener = split_listener_key(key).map(|(_, general)| general.to_owned());
    let of_shard = || shards::split_key(key).map(|(_, general)| general);
    (of_listener.or_else(of_shard)).unwrap_or_else(|| key.to_owned())
}

fn unknown(key: &str) -> SettingError {
    let topic_level = table::by_topic_key(key).and_then(|setting| setting.broker.first().copied());
    let ours = SETTINGS.iter().flat_map(|setting| setting.broker).copied();
    let nearest = || table::nearest(key, ours.chain(foreign::whole_keys()));
    SettingError::unknown(key, topic_level.or_else(nearest))
}
