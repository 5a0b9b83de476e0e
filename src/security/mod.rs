//! The logic of logins and quotas. The caller supplies the time and the random numbers.

pub mod quota;
pub mod sasl;
pub mod scram;
#[cfg(test)]
mod tests;
pub mod token;
pub mod users;
