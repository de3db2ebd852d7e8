# A matcher of your own, on the built-in matcher's encoder. docs/method.md explains it.
features:
  - name: dinov2
    model: "transformers:facebook/dinov2-small"
    layers: [6, 8]
    centre: true
    view: both
    image_size: 112
    framing: disc
    levelled: true
    upright: true
grid:
  poolings: [whitened]
splits:
  folds: 5
