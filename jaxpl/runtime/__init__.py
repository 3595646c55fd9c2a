"""Where and how the work runs: devices, sizes that suit them, and compiled programs."""
