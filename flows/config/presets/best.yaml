# A matcher of your own, on the built-in matcher's encoder. docs/method.md explains it.
features:
  - &built_in
    name: dinov2
    model: "transformers:facebook/dinov2-small"
    layers: [6, 8]
    centre: true
    view: both
    image_size: 112
    framing: disc
    levelled: true
    upright: true
  # The same with an adapter to your frames. It is chosen only if it matches better.
  - <<: *built_in
    name: dinov2_adapted
    adapter: true
adapter:
  pictures: 8000
grid:
  poolings: [whitened]
splits:
  folds: 5
