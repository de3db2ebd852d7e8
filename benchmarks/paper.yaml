# Use with `--preset paper`: its backbones but EfficientNet, and SimCLR cut to what two cores allow.
features: [resnet50, resnet50_simclr, vit, vit_simclr, convnext, convnext_simclr]
simclr: {epochs: 1, warmup_epochs: 0}
