# Chen et al.'s Table 7, on a tenth of SwDA. Each row is named for what it makes simple.
data: swda
fractions: 0.1
seeds: [0, 1, 2]
metrics: [accuracy, mcc, macro_f1]
baseline: full
models:
  - {model: crf-asn, name: full}
  - {model: crf-asn, name: crf, settings: {structured_attention: false}}
  - {model: crf-asn, name: svm, settings: {structured_attention: false, output: svm}}
  - {model: crf-asn, name: word-embedding, settings: {fine_grained: false}}
  - {model: crf-asn, name: context-state, settings: {context_state: neighbours}}
  - {model: crf-asn, name: memory-network, settings: {hops: 0}}
  - {model: crf-asn, name: utterance-embedding, settings: {residual: false}}
