//! A subscription's regular expression, and the topics whose whole names it matches.

use std::collections::BTreeSet;

use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;

use super::re2;
use crate::group::Topics;
use crate::group::limits::{COMPILED_PATTERN_BYTES_MAX, NAME_BYTES, PATTERN_BYTES_MAX};
use crate::metadata::TopicName;

pub struct Pattern {
    matcher: PikeVM,
    /// May still have topics that were deleted since.
    pub matched: BTreeSet<TopicName>,
    /// Of the last topic that was tried.
    serial: u64,
}

impl Pattern {
    /// The error says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > PATTERN_BYTES_MAX {
            return Err(format!("it is longer than {PATTERN_BYTES_MAX} bytes"));
        }
        let whole = format!(r"\A(?:{})\z", re2::translate(text)?);
        let nfa = thompson::Config::new()
            .utf8(false)
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(COMPILED_PATTERN_BYTES_MAX));
        let matcher = PikeVM::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .thompson(nfa)
            .build(&whole)
            .map_err(|error| match error.size_limit() {
                Some(limit) => format!("it compiles to more than {limit} bytes"),
                None => "a flag or a repetition is out of place, or it is nested too deeply".into(),
            })?;
        Ok(Self {
            matcher,
            matched: BTreeSet::new(),
            serial: 0,
        })
    }

    /// Tries the topics created since the last call. False if `budget`, which counts the steps that
    /// matching could take, ran out first.
    pub fn catch_up(&mut self, topics: &dyn Topics, budget: &mut usize) -> bool {
        let mut cache = None;
        while let Some((serial, name)) = topics.created_after(self.serial) {
            if *budget == 0 {
                return false;
            }
            *budget = budget.saturating_sub(name.len() * self.matcher.get_nfa().states().len());
            let cache = cache.get_or_insert_with(|| self.matcher.create_cache());
            if self.matcher.is_match(cache, name.as_str()) {
                self.matched.insert(name);
            }
            self.serial = serial;
        }
        true
    }

    pub fn bytes(&self) -> usize {
        self.matcher.get_nfa().memory_usage() + self.matched.len() * NAME_BYTES
    }
}
