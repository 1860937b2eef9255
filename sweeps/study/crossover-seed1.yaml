# Whether and when ProMP passes DRS+PPO on the cheetah, in 10 M steps a run. Each trains at
# Table 1's rates and at one other setting from the paper's grid. Both ends of the grid for alpha
# are on offer to every run at test time, and validation goals choose between them.
- &promp
  problem: HalfCheetahRandVel
  preset: study
  seed: 1
  N: 10
  checkpoints: 11
  evaluate:
    - {alpha: [0.01, 0.1]}
    - {name: choice, split: validation, at: last, alpha: [0.01, 0.1]}
  method: promp
  iterations: 250
- {<<: *promp, lr: 1e-3, alpha: 0.1}
- {<<: *promp, method: drs-ppo, iterations: 500, lr: [1e-2, 1e-3]}
