# Both corpora as near as we can rebuild Chen et al.'s. chen-baselines.yaml has the same models on the usual editions.
metrics: [accuracy, mcc, macro_f1]
parts:
  - {data: mrda_archive, models: crf-asn, seeds: [0, 1, 2]}
  - {data: swda_archive, models: crf-asn, seeds: [0, 1, 2], settings: {preprocessing: paper, patience: 3}}
