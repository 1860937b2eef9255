# Omniglot at 10 ways and 1 shot: MAML, MAML on uniformly drawn alphabets, and TR-MAML.
- &maml
  problem: omniglot
  preset: study
  ways: 10
  seed: 1
  method: maml
  sampling: [natural, uniform]
  evaluate:
    - {name: final, at: last, by_task: true, split: [train, test]}
    - {name: curve, episodes: 4}
    - {name: weights, split: train, by_task: true, updates: 0, episodes: 1}
- {<<: *maml, method: tr-maml, sampling: uniform}
