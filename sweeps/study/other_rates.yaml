# Ours, not the paper's: the cheetah's PPO pair at full budget, at other rates from the paper's grid.
# Both ends of the grid for alpha are on offer at the end, and validation goals choose between them.
- &promp
  problem: HalfCheetahRandVel
  preset: paper
  seed: [1, 2, 3]
  evaluate:
    - {name: test}
    - {name: choice, at: last, split: [validation, test], alpha: [0.01, 0.1]}
    - {name: mujoco, at: last, physics: mujoco}
    - {name: adam, at: last, optimizer: carried-adam, updates: 5}
  method: promp
  lr: 1e-3
  alpha: 0.1
- {<<: *promp, method: drs-ppo, alpha: null}
