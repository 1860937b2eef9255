# How much the cheetah's verdict hangs on alpha: ProMP at the two ends of the paper's grid for
# alpha, against DRS+PPO with both on offer at test time. 2.4 M steps a run.
#   nbsrc sweep sweeps/study/inner_rate.yaml --table reports/results/inner_rate.csv.gz
- &common
  problem: HalfCheetahRandVel
  preset: study
  seed: [1, 2]
  M: 10
  N: 10
  checkpoints: 4
  method: promp
  iterations: 60
  lr: 1e-3
  alpha: [0.01, 0.1]
  evaluate: {tasks: 30}
- <<: *common
  method: drs-ppo
  iterations: 120
  lr: 1e-2
  alpha: 0.01
  evaluate: {tasks: 30, alpha: [0.01, 0.1]}
