//! A subscription's regular expression, and the topics whose whole names it matches.

use std::collections::BTreeSet;

use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;

use super::re2;
use crate::group::Topics;
use crate::group::limits::{COMPILED_PATTERN_BYTES_MAX, PATTERN_BYTES_MAX};
use crate::metadata::TopicName;

pub struct Pattern {
    matcher: PikeVM,
    /// May still have topics that were deleted since.
    pub matched: BTreeSet<TopicName>,
    /// Of the last topic that was tried.
    serial: u64,
}

/// How far matching has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Current,
    OutOfTime,
    OutOfRoom,
}

/// What matching may still use in this event.
pub struct Budget {
    pub steps: usize,
    pub matches: usize,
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

    /// Tries the topics created since the last call.
    pub fn catch_up(&mut self, topics: &dyn Topics, budget: &mut Budget) -> Progress {
        let mut cache = None;
        while let Some((serial, name)) = topics.created_after(self.serial) {
            if budget.steps == 0 {
                return Progress::OutOfTime;
            }
            budget.steps = budget.steps.saturating_sub(self.steps(&name));
            let cache = cache.get_or_insert_with(|| self.matcher.create_cache());
            if self.matcher.is_match(cache, name.as_str()) {
                if budget.matches == 0 {
                    return Progress::OutOfRoom;
                }
                budget.matches -= usize::from(self.matched.insert(name));
            }
            self.serial = serial;
        }
        Progress::Current
    }

    /// Tells whether the whole of a text matches.
    pub fn matcher(&self) -> impl FnMut(&str) -> bool {
        let mut cache = self.matcher.create_cache();
        move |text| self.matcher.is_match(&mut cache, text)
    }

    /// The most work that matching `text` takes.
    pub fn steps(&self, text: &str) -> usize {
        text.len() * self.matcher.get_nfa().states().len()
    }

    /// Without its matches.
    pub fn bytes(&self) -> usize {
        self.matcher.get_nfa().memory_usage()
    }
}
