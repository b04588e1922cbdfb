# The default on TalkMoves with its punctuation and notes. Each run has a twin on the cleaned text, in the grid that its comment names.
data: {corpus: talkmoves, name: TalkMoves as transcribed, clean: false}
models: default
brief: true
parts:
  - fractions: 0.05  # dialogue-weights.yaml
  - fractions: 1  # default.yaml
    settings: {dialogue_weights: false, max_tokens: 64, name_emoji: false, sliding_window: false}
