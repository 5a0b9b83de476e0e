//! Tailrace: a Kafka broker. docs/architecture.md maps the modules.
