"""Schedules, which turn a formula into kernel IR: tasks, loop order, tiles and vectors."""
