# Collins et al., J.1: the sinusoid, with every task scored at every 1,000th iteration.
problem: sinusoid
method: [maml, tr-maml]
N: [5, 10]
seed: [1, 2, 3, 4, 5]
preset: paper
evaluate:
  - {name: final, at: last, by_task: true}
  - {name: curve}
  - {name: weights, split: train, by_task: true, updates: 0, episodes: 1}
