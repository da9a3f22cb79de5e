"""Deciding which values share a kernel, and in which order the kernels run."""
