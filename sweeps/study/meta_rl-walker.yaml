# Walker2DRandParams: the four algorithms at Table 1's rates, for 1 M steps a run in batches of 10 × 5.
problem: Walker2DRandParams
preset: study
seed: [1, 2, 3, 4, 5]
method: [drs-ppo, promp, drs-trpo, trpo-maml]
evaluate: {tasks: 10, updates: 5}
