# Collins et al.'s Table 4 at 5 shots and the paper's budget, for a GPU. Few checkpoints are kept, so
# that unfinished runs are small enough to carry to another machine.
problem: omniglot
preset: paper
ways: 10
N: 5
checkpoints: 5
seed: [1, 2, 3]
method: [maml, tr-maml]
evaluate:
  # 5,000 episodes for each split.
  - {name: final, at: last, by_task: true, split: train, episodes: 200}
  - {name: final, at: last, by_task: true, split: test, episodes: 250}
  - {name: curve, episodes: 10}
  - {name: weights, split: train, by_task: true, updates: 0, episodes: 1}
