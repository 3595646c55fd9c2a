"""The solver.

Read `loop` (the steps), `scan` (the certificate) and `driver` (the rounds), then `nodewise` or `shared`.
"""
