# Gao & Sener's whole study: Figures 4 and 5. Price it first, with --dry-run.
problem:
  - HopperRandParams
  - Walker2DRandParams
  - HalfCheetahRandVel
  - Walker2DRandVel
  - ML1-Push
  - ML1-Reach
  - ML10
  - ML45
method: [drs-ppo, promp, drs-trpo, trpo-maml]
seed: [1, 2, 3, 4, 5]
preset: paper
evaluate: {updates: 5}
