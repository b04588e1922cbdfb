# The default model with no overrides, on 5% and on all of each corpus. Two rows with a setting stand apart.
models: default
settings: {recipe: 2}  # the default, named because this folder also holds runs of recipe 1
parts:
  - {data: [oasis, talkmoves, swda], fractions: 0.05, seeds: [0, 1, 2]}
  - data: {corpus: oasis, keep_uncoded: true, name: oasis with uncoded rows}
    models: [{model: default, settings: {uncoded: 5000, recipe: 1}}]
    fractions: 0.05
    seeds: [0, 1, 2]
  - {data: oasis, models: [{model: default, settings: {preset: best, recipe: 1}}], fractions: 0.05, seeds: [0, 1, 2]}
  - {data: [oasis, mrda, swda, talkmoves], fractions: 1}
