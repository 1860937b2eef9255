# HopperRandParams as in Gao & Sener's Figures 4 and 5: 320 M steps a run, at Table 1's rates.
problem: HopperRandParams
preset: paper
seed: [1, 2, 3, 4, 5]
method: [drs-ppo, promp, drs-trpo, trpo-maml]
evaluate:
  - {name: test}
  - {name: updates, every: 5, updates: 5}
  - {name: mujoco, at: last, physics: mujoco}
  - {name: adam, at: last, optimizer: carried-adam, updates: 5}
