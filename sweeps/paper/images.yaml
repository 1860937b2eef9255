# Collins et al., J.2: Omniglot. MAML and TR-MAML, then MAML on uniformly drawn alphabets.
#   nbsrc sweep sweeps/paper/images.yaml --table mine/images.csv
# Table 4 came from the authors' weight update. To use it, add `weight_rule: authors` below.
- &ten_or_twenty_ways
  problem: omniglot
  preset: paper
  method: [maml, tr-maml]
  ways: [10, 20]
  N: [1, 5]
  seed: [1, 2, 3]
  evaluate:
    # 5,000 episodes for each split.
    - {name: final, at: last, by_task: true, split: train, episodes: 200}
    - {name: final, at: last, by_task: true, split: test, episodes: 250}
    - {name: curve, episodes: 10}
    - {name: weights, split: train, by_task: true, updates: 0, episodes: 1}
- {<<: *ten_or_twenty_ways, ways: 5, N: 1}
- {<<: *ten_or_twenty_ways, method: maml, sampling: uniform}
- {<<: *ten_or_twenty_ways, method: maml, sampling: uniform, ways: 5, N: 1}
