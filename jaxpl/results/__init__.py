"""What the entry points return: immutable records whose methods delegate to the analyses and the report."""
