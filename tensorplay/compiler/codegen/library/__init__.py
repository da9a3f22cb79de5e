"""Whole kernels, written with the builder, for ops that are not one loop nest."""
