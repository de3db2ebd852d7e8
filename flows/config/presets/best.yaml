# The matcher for the clinic. docs/results.md shows what each part gains.
features:
  - name: dinov2
    model: "transformers:facebook/dinov2-small"
    layers: [6, 8]
    spread: true
    view: both
    image_size: 112
    framing: disc
    levelled: true
    turns: 5
grid:
  poolings: [whitened]
splits:
  folds: 5
