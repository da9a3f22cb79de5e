"""Schedules for GPUs, where a task may be a work-group with local memory."""
