"""The test statistic and the unshrunk weight of a pair, from the nodewise regressions of its two ends."""
