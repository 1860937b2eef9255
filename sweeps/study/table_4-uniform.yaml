# Ours, not the paper's: Table 4's MAML on uniformly drawn alphabets, as TR-MAML draws them.
problem: omniglot
preset: paper
ways: 10
N: [1, 5]
checkpoints: 5
seed: [1, 2, 3]
method: maml
sampling: uniform
evaluate:
  # 5,000 episodes for each split.
  - {name: final, at: last, by_task: true, split: train, episodes: 200}
  - {name: final, at: last, by_task: true, split: test, episodes: 250}
  - {name: curve, episodes: 10}
  - {name: weights, split: train, by_task: true, updates: 0, episodes: 1}
