"""Runs notebooks under papermill and renders them as offline HTML."""
