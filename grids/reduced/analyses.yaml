# The models that nbs/experiments/mask_analyses.ipynb looks into, with their baselines. Examples come from the sample.
settings: {masked_validation: true, max_mask_rate: 0.3, stop_on: mcc}
parts:
  - {data: sample, models: ft5}
  - {data: sample, models: dp-ft5, save_models: true}
  - {data: oasis, fractions: [0.05, 0.2, 1], models: ft5}
  - {data: oasis, fractions: [0.05, 0.2], models: dp-ft5, save_models: true}
  - {data: oasis, models: dp-ft5, settings: {rounds: 3}, save_models: true}  # left to run ten, it keeps the third
