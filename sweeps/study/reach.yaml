# ML1-Reach in 240,000 steps: DRS+PPO at Table 1's rate, and at the largest of the paper's grid.
#   nbsrc sweep sweeps/study/reach.yaml --table reports/results/reach.csv.gz
problem: ML1-Reach
method: drs-ppo
preset: study
seed: 1
M: 10
N: 2
iterations: 80
checkpoints: 5
lr: [1e-4, 1e-3]
evaluate: {episodes: 1, updates: 0}
