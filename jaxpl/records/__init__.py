"""The immutable parts of a result, their tables, and the saved format."""
