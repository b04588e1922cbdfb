# The three strategies on 5%, 20% and all of Oasis, in the quick encoder form.
data: oasis
models: [ft5, r-ft5, dp-ft5]
baseline: ft5
parts:
  - {fractions: 0.05, seeds: [0, 1, 2]}
  - {fractions: [0.2, 1]}
