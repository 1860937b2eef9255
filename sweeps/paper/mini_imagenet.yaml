# Collins et al., J.2: mini-ImageNet. It needs your own copy of the images (docs/images.md).
#   nbsrc sweep sweeps/paper/mini_imagenet.yaml --table mine/mini_imagenet.csv
- &both_methods
  problem: mini-imagenet
  preset: paper
  method: [maml, tr-maml]
  N: [1, 5]
  seed: [1, 2, 3]
  evaluate:
    # 5,000 episodes for each split.
    - {name: final, at: last, by_task: true, split: train, episodes: 625}
    - {name: final, at: last, by_task: true, split: test, episodes: 1250}
    - {name: curve, episodes: 50}
    - {name: weights, split: train, by_task: true, updates: 0, episodes: 1}
- {<<: *both_methods, method: maml, sampling: uniform}
