"""Matrix products for processors with vector registers."""
