# Random points on a sphere.
_target_: nngp_torch.lab.data.sources.sphere
points: 8
dimension: 64
seed: 0
dimension_ratio: null
