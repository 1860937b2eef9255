"""Fetches and reads data sets."""
