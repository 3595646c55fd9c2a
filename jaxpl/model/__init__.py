"""The mathematics: conditionals, objectives and samplers."""
