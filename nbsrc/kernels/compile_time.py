"""How long this process has compiled. It is apart from `compiler`, so that it needs no Numba."""

seconds = 0.0
