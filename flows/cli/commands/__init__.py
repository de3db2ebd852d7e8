"""The `miv` commands. Each parses its options, calls a flow or a step, and prints."""
