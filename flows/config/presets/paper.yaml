# The study of Sharma et al.: 8 feature sets × 17 heads × 10 folds.
features:
  - resnet50
  - resnet50_simclr
  - vit
  - vit_simclr
  - efficientnet
  - efficientnet_simclr
  - convnext
  - convnext_simclr
grid:
  poolings: [mean, max, vema, dba_l1, dba_l2]
  heads: [1, 2, 4, 8, 16]
splits:
  folds: 10
exemplars:
  per_polyp: 1
  frames_per_polyp: 5
  query: inner
  bag_sizes: [4, 4]
  negative_bags: mixed
  stable: false
simclr:
  keep: loss
