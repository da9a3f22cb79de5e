"""Schedules for work-groups."""
