"""Test problems for Collins et al.'s theorems, their constants, and Algorithm 1 run on them."""
