"""What every method shares, as pure functions: the inner step, Algorithm 1, the simplex."""
