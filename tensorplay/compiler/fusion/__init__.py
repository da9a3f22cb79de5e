"""Fusion: deciding which values share a kernel, and in which order the kernels run.

In this package a group is always a fusion group: the values that one kernel computes.
"""
