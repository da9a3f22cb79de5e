"""Matrix products and stencils, for processors with vector registers."""
