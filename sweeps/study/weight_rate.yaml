# How much the sinusoid's result hangs on eta_p: 10 shots, for half of the paper's iterations.
# The paper's rate is 2e-4, the authors' commands amount to 5e-6, and 0 is MAML.
problem: sinusoid
method: tr-maml
preset: study
seed: [1, 2, 3]
N: 10
iterations: 35000
checkpoints: 2
eta_p: [0, 5e-6, 3e-5, 2e-4, 1e-3]
evaluate: {at: last, tasks: 98}
