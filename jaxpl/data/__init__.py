"""Validation, coding and joining of the input: from tables and options to a `Dataset`. Start at `preparation`."""
