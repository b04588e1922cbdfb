# The two seeds of dp-ft5 that stop early on 5% of Oasis, trained for all ten rounds.
data: oasis
fractions: 0.05
models: dp-ft5
settings: {patience: 10}
seeds: [3, 4]
