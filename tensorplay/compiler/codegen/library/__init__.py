"""Whole kernels, written by hand, for ops that are not one loop nest."""
