"""Meta-RL as in Gao & Sener, Appendix A. Writes no files and draws nothing."""
