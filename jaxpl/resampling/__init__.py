"""Stability selection and the bootstrap, with the runner and checkpoints that they share."""
