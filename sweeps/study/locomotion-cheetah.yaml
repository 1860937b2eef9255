# HalfCheetahRandVel as in Gao & Sener's Figures 4 and 5: 320 M steps a run, at Table 1's rates.
- &paper
  problem: HalfCheetahRandVel
  preset: paper
  seed: [1, 2, 3, 4, 5]
  method: [drs-ppo, promp, drs-trpo, trpo-maml]
  evaluate:
    - {name: test}
    - {name: updates, every: 5, updates: 5}
    - {name: mujoco, at: last, physics: mujoco}
    - {name: adam, at: last, optimizer: carried-adam, updates: 5}
# The rivals of the runs in other_rates.yaml get the same choice of alpha at the end as those do.
- <<: *paper
  seed: [1, 2, 3]
  method: [drs-ppo, promp]
  evaluate: {name: choice, at: last, split: [validation, test], alpha: [0.01, 0.1]}
