"""Qpid JMS and Spring against the binary. Debian has no Qpid JMS, so these are run by hand: see docs/testing.md."""
