"""The CPU: kernels compiled by LLVM, and run by a small native runtime on a pool of threads."""
