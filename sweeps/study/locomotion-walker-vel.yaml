# Walker2DRandVel as in Gao & Sener's Figure 4: 320 M steps a run, at Table 1's rates.
problem: Walker2DRandVel
preset: paper
seed: [1, 2, 3, 4, 5]
method: [drs-ppo, promp]
evaluate:
  - {name: test}
  - {name: updates, every: 5, updates: 5}
  - {name: mujoco, at: last, physics: mujoco}
  - {name: adam, at: last, optimizer: carried-adam, updates: 5}
