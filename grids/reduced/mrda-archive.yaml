# MRDA with the marks of interrupted speech, as Chen et al. had it. chen-baselines.yaml has the same models without them.
data: mrda_archive
metrics: [accuracy, mcc, macro_f1]
parts:
  - {models: [svm]}
  - {models: [crf-asn], seeds: [0, 1, 2]}
