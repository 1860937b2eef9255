"""From runs to conclusions: sweeps, statistics and claims."""
