# CRF-ASN and Chen et al.'s eight baselines, on all of MRDA and a tenth of SwDA.
models: [crf-asn, bilstm-crf, drlm, lstm-softmax, rcnn, cnn, crf, hmm, svm]
metrics: [accuracy, mcc, macro_f1]
baseline: crf-asn
parts:
  - {data: mrda}
  - {data: swda, fractions: 0.1}
  - {data: swda, fractions: 0.1, seeds: [1, 2], models: [crf-asn, bilstm-crf]}
  - {data: swda, models: crf-asn}
