# The three strategies on 5%, 20% and all of Oasis, in the quick encoder form.
data: oasis
models:
  - ft5
  - r-ft5
  - model: dp-ft5
    name: dp-ft5, masked validation
    settings: {masked_validation: true, max_mask_rate: 0.3, stop_on: mcc}
baseline: ft5
parts:
  - {fractions: 0.05, seeds: [0, 1, 2]}
  - {fractions: 0.05, seeds: [0, 1, 2, 3, 4], models: [ft5, r-ft5, dp-ft5]}
  - {fractions: [0.2, 1]}
