"""A differential fuzzer: random graphs on a compiled device, against the reference device."""
