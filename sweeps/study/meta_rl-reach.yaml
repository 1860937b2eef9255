# ML1-Reach: the four algorithms at Table 1's rates, for 300,000 steps a run.
problem: ML1-Reach
preset: study
seed: [1, 2, 3]
method: [drs-ppo, promp, drs-trpo, trpo-maml]
N: 2
evaluate: {episodes: 1, updates: 2}
