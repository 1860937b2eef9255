# The four robots and four algorithms at Table 1's rates: 192,000 steps a run, in small batches.
#   nbsrc sweep sweeps/study/meta_rl.yaml --table reports/results/meta_rl.csv.gz
- &common
  seed: [1, 2]
  problem: [HopperRandParams, Walker2DRandParams, HalfCheetahRandVel, Walker2DRandVel]
  preset: study
  M: 5
  N: 4
  checkpoints: 3
  evaluate: {tasks: 5, updates: 5}
  method: [promp, trpo-maml]
  iterations: 24
- <<: *common
  method: [drs-ppo, drs-trpo]
  iterations: 48
