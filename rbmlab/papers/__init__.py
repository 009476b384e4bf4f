"""The tables and figures of both papers."""
