"""Simple models for a table, which a network must beat to be worth its trouble."""
