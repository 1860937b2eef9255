# Joint or MAML, average or worst case, on the cheetah with rare high speeds: 2 M steps a run.
# ProMP takes the rates at which it adapts in a short run; DRS+PPO keeps Table 1's.
- &maml
  problem: HalfCheetahRareVel
  preset: study
  seed: [1, 2, 3]
  checkpoints: 2
  evaluate: {at: last, by_task: true, episodes: 10, split: train}
  iterations: 100
  lr: 1e-3
  alpha: 0.1
  eta_p: 0.025
  method: promp
  sampling: [natural, uniform]
- {<<: *maml, method: tr-promp, sampling: uniform}
- &joint {<<: *maml, method: drs-ppo, iterations: 200, lr: 1e-2, alpha: 0}
- {<<: *joint, method: tr-drs-ppo, sampling: uniform}
