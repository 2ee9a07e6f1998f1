# Two inputs at a given correlation.
_target_: nngp_torch.lab.data.sources.pair
correlation: 0.5
dimension: 2
dimension_ratio: null
