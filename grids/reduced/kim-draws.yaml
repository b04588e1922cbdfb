# The three strategies on 5% of TalkMoves and of SwDA. Each seed has its own draw of conversations, which the models share.
# Each classifier makes three passes and is kept as it ends, so all have the same updates.
data:
  - {corpus: talkmoves, name: TalkMoves, seed: each}
  - {corpus: swda, name: SwDA, seed: each}
models: [ft5, r-ft5, dp-ft5]
settings: {rounds: 3, stop_on: last}
fractions: 0.05
seeds: [0, 1, 2]
baseline: ft5
brief: true
