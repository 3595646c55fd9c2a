"""Readers for users' files, and writers for output directories."""
