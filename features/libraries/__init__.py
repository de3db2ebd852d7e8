"""One module for each source of networks. All offer the same three functions.

`describe` gives the `EncoderSpec` fields that follow from a model's name, `weights_file` finds its
published weights, and `build` makes the network that maps (image, 3, size, size) to (image, width).
"""
