"""The standardised data of one fit or resample, whether it is in memory or streamed."""
