//! Runs a stateful model in a pinned, allocation-free loop whose state survives power loss.
