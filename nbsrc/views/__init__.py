"""Figures, tables and widgets, drawn from tidy data frames. Computes no results."""
