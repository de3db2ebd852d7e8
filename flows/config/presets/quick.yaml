# A first result in minutes. What is not named here has its default.
features: [resnet50]
grid:
  poolings: [mean, max, vema, dba_l1, dba_l2, whitened]
  heads: [2]
splits:
  folds: 5
