"""Few-shot learning as in Collins et al., Appendix J. Writes no files and draws nothing."""
