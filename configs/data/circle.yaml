# Evenly spaced points on a circle.
_target_: nngp_torch.lab.data.sources.circle
points: 8
dimension_ratio: null
